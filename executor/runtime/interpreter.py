"""Run a lowered program, on the back end that it was lowered for."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from newir.executor.backends.choice import backend_of
from newir.executor.backends.protocol import Executable, Settings
from newir.executor.compiler.passes.buffers import free_buffers
from newir.executor.runtime.checks import running_on, settle
from newir.executor.runtime.failures import ShapeFailure
from newir.executor.runtime.frame import Frame, Weights
from newir.executor.runtime.results import Deliver, commit
from newir.executor.runtime.store import ParameterStore
from newir.ir.core import Program
from newir.ir.passes.manager import PassManager
from newir.ir.runtime.transfer import HOST, to_host
from newir.ir.types import Array
from newir.kernels.cpu.system import usable_cores
from newir.support.collector import collector_paused

if TYPE_CHECKING:
    from newir.executor.runtime.probe import Probe


class Interpreter:
    def __init__(
        self,
        program: Program,
        store: ParameterStore,
        threads: int | None = None,
        mode: str = "default",
        probe: Probe | None = None,
        recycles: bool = False,
    ) -> None:
        self._backend = backend_of(program)
        if probe and probe.isolates and program.source:
            exporting = self._backend.lower(program.source, exports_all=True)
            program = PassManager([each for each in self._backend.scheduling if each is free_buffers]).edit(exporting)
        self.program = program
        self._store = store
        self._settings = Settings(threads, mode, probe, recycles)
        self._outputs = program.output_ops
        names = [(op.name, op.attrs.get("name", "")) for op in program.walk() if op.name.startswith("builtin.")]
        self._frozen = {name for op_name, name in names if op_name == "builtin.frozen_parameter"}
        writes = any(op_name == "builtin.set_parameter" for op_name, _ in names)
        self._lock = store.lock if writes else nullcontext()
        self._ready = self._prepare()

    @collector_paused()
    def _prepare(self) -> tuple[int, Weights, Executable]:
        """Fold and pack the weights. Those of a region wait until it is entered, since it may never be."""
        frozen = self._store.as_of_now(self._frozen)  # another thread's program may be writing them
        weights = Weights(self._store, frozen)
        needed = [operand for op in self.program.block if not op.is_fixed for operand in op.inputs if operand.fixed]
        threads = self._settings.threads or usable_cores()
        with running_on(self._backend.device):
            weights.compute(needed, threads if self._backend.device == HOST else 1)
        return frozen.epoch, weights, self._backend.executable(self.program, weights, self._settings)

    def run(self, feeds: Mapping[str, Array], deliver: Deliver | None = None) -> list[Any]:
        with self._lock, np.errstate(all="ignore"), running_on(self._backend.device) as checks:
            epoch, weights, executable = self._ready
            if (now := self._store.epoch) != epoch:
                is_stale = any(self._store.versions.get(name, 0) > epoch for name in self._frozen)
                _, weights, executable = self._ready = self._prepare() if is_stale else (now, weights, executable)
            frame = Frame(weights, feeds, checks)
            try:
                executable(frame)
            except ShapeFailure as failure:
                raise failure.as_translated(self.program, feeds) from None
            outputs = [frame.outputs[op] for op in self._outputs]
            if checks:
                settle(checks)
                outputs = outputs if deliver else to_host(outputs)
            return commit(frame, outputs, deliver)
