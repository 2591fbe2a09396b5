"""Run a program of the kernel dialect."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from newir.executor.backends.cpu.runtime import Runtime
from newir.executor.backends.cpu.stretch import Stretch, group_stretches, is_planned
from newir.executor.backends.gpu.steps import gpu_step, running_on, settle
from newir.executor.runtime.frame import Frame, Step, Weights, failure
from newir.executor.runtime.results import Deliver, hand_over
from newir.executor.runtime.store import ParameterStore, read_only
from newir.ir.core import Block, Operation, Program, Value
from newir.ir.ops.copies import COPIES
from newir.ir.runtime.reference import Reference
from newir.ir.runtime.transfer import HOST, to_host
from newir.ir.types import Array
from newir.support.errors import FAILURES, OpError
from newir.support.limits import DEADLINE, check_deadline

if TYPE_CHECKING:
    from newir.executor.runtime.probe import Probe

_SERIAL = Runtime()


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
        self.program, self._store = program, store
        self.runtime = replace(Runtime.of(threads, mode, probe), recycles=recycles)
        self._outputs = program.output_ops
        self._device = next((op.kernel.backend for op in program.walk() if op.kernel and _is_on_gpu(op)), HOST)
        self._frozen = {op.attrs["name"] for op in program.walk() if op.name == "builtin.frozen_parameter"}
        writes = any(op.name == "builtin.set_parameter" for op in program.walk())
        self._lock = store.lock if writes else nullcontext()
        self._ready = self._prepare()

    def _prepare(self) -> tuple[int, Weights, Body]:
        """Fold and pack the weights. Those of a region wait until it is entered, since it may never be."""
        frozen = self._store.as_of_now(self._frozen)  # another thread's program may be writing them
        weights = Weights(self._store, frozen)
        with running_on(self._device):
            for op in self.program.block:
                if not op.is_fixed:
                    for operand in op.inputs:
                        if operand.fixed:
                            weights[operand]
        return frozen.epoch, weights, Body(self.program.block, self.runtime)

    def run(self, feeds: Mapping[str, Array], deliver: Deliver | None = None) -> list[Any]:
        with self._lock, np.errstate(all="ignore"), running_on(self._device) as checks:
            epoch, weights, body = self._ready
            if (now := self._store.epoch) != epoch:
                is_stale = any(self._store.versions.get(name, 0) > epoch for name in self._frozen)
                _, weights, body = self._ready = self._prepare() if is_stale else (now, weights, body)
            frame = Frame(weights, feeds, checks)
            body.run(frame)
            outputs = [frame.outputs[op] for op in self._outputs]
            if checks:
                settle(checks)
                outputs = outputs if deliver else to_host(outputs)
            # The store takes its arrays first, so that an output which is also written gets copied.
            written = dict(zip(frame.written, map(read_only, hand_over([*frame.written.values()]))))
            results = (deliver or hand_over)(outputs)
            if written:
                self._store.adopt(written)
        return results


def _is_on_gpu(op: Operation) -> bool:
    return op.kernel is not None and op.kernel.backend != HOST


class Body:
    """A block as steps, each followed by the release of the values that no later step needs."""

    def __init__(self, block: Block, runtime: Runtime = _SERIAL) -> None:
        self._args = block.args
        self._yielded = block.yielded if block.last and block.last.name == "cf.yield" else []
        ops = [op for op in block if not op.is_fixed and op.name != "cf.yield"]
        groups = [[op] for op in ops] if runtime.probe and runtime.probe.isolates else _grouped(ops)
        steps = [_step(group, runtime) for group in groups]
        if runtime.probe:
            steps = list(map(runtime.probe.following, steps, groups))
        self._steps = list(zip(steps, _last_uses(block, groups, self._yielded)))
        self._kept = [value for value in dict.fromkeys(self._yielded) if value.block is block]

    def run(self, frame: Frame, args: Sequence[Any] = ()) -> list[Any]:
        frame.update(zip(self._args, args))
        if is_timed := DEADLINE.get():
            check_deadline()
        for step, dead in self._steps:
            step(frame)
            if is_timed:
                check_deadline()
            for value in dead:
                frame.pop(value, None)
        results = [frame[value] for value in self._yielded]
        for value in self._kept:
            frame.pop(value, None)
        return results


def _grouped(ops: Sequence[Operation]) -> list[list[Operation]]:
    """The ops of each step. A training step has dozens of inputs and outputs, so those in a row share one."""
    groups: list[list[Operation]] = []
    for group in group_stretches(ops):
        if groups and (kind := _boundary(group[0])) and kind is _boundary(groups[-1][0]):
            groups[-1] += group
        else:
            groups.append(group)
    return groups


def _boundary(op: Operation) -> Callable[[Sequence[Operation]], Step] | None:
    return None if _is_on_gpu(op) and op.results else _BOUNDARY_STEPS.get(op.name)


def _last_uses(block: Block, groups: Sequence[Sequence[Operation]], yielded: Sequence[Value]) -> list[list[Value]]:
    seen, dead = set(yielded), []
    for group in reversed(groups):
        touched = [value for op in group for inner in op.walk() for value in (*inner.inputs, *inner.results)]
        dead.append([v for v in dict.fromkeys(touched) if v not in seen and not v.fixed and v.block is block])
        seen.update(touched)
    return dead[::-1]


def _step(ops: Sequence[Operation], runtime: Runtime) -> Step:
    if is_planned(op := ops[0]):
        return Stretch(ops, runtime)
    if boundary := _boundary(op):
        return boundary(ops)
    if op.regions:
        return _REGION_STEPS[op.name](op, *(Body(region.block, runtime) for region in op.regions))
    if op.definition in COPIES or _is_on_gpu(op):
        return gpu_step(op)
    reference = Reference(op.definition, op.attrs, len(op.operands))

    def step(frame: Frame) -> None:
        operands = [frame[value] for value in op.operands]
        try:
            frame.update(zip(op.results, reference(operands)))
        except FAILURES as error:
            raise failure(op, operands, error) from error

    return step


def _holds(op: Operation, condition: Any) -> bool:
    if not isinstance(condition, np.ndarray) or condition.size != 1:
        raise failure(op, [condition], OpError("a condition must be a single bool"))
    return bool(condition.item())


def _if_step(op: Operation, then: Body, otherwise: Body) -> Step:
    def step(frame: Frame) -> None:
        frame.update(zip(op.results, (then if _holds(op, frame[op.operands[0]]) else otherwise).run(frame)))

    return step


def _while_step(op: Operation, body: Body) -> Step:
    def step(frame: Frame) -> None:
        condition, *carried = [frame[value] for value in op.operands]
        while _holds(op, condition):
            condition, *carried = body.run(frame, carried)
        frame.update(zip(op.results, carried))

    return step


def _read_feeds(ops: Sequence[Operation]) -> Step:
    values, names = [op.results[0] for op in ops], [op.attrs["name"] for op in ops]
    return lambda frame: frame.update(zip(values, map(frame.feeds.__getitem__, names)))


def _read_parameters(ops: Sequence[Operation]) -> Step:
    values, names = [op.result for op in ops], [op.attrs["name"] for op in ops]
    return lambda frame: frame.update(zip(values, map(frame.store.__getitem__, names)))


def _write_parameters(ops: Sequence[Operation]) -> Step:
    values, names = [op.inputs[0] for op in ops], [op.attrs["name"] for op in ops]
    return lambda frame: frame.written.update(zip(names, map(frame.__getitem__, values)))


def _write_outputs(ops: Sequence[Operation]) -> Step:
    values = [op.inputs[0] for op in ops]
    return lambda frame: frame.outputs.update(zip(ops, map(frame.__getitem__, values)))


_REGION_STEPS: dict[str, Callable[..., Step]] = {"pd.if": _if_step, "pd.while": _while_step}
_BOUNDARY_STEPS: dict[str, Callable[[Sequence[Operation]], Step]] = {
    "pd.data": _read_feeds,
    "cf.saved": _read_feeds,
    "pd.fetch": _write_outputs,
    "builtin.shadow_output": _write_outputs,
    "builtin.get_parameter": _read_parameters,
    "builtin.set_parameter": _write_parameters,
}
