"""The flag-off executor: one legacy op at a time over a scope of names, with no whole-program IR and no passes.

Each op is translated alone, for the types that its variables have at that moment, and runs on reference kernels.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from newir.executor.compiler.pipeline import lower
from newir.executor.runtime.body import Body
from newir.executor.runtime.checks import running_on, settle
from newir.executor.runtime.frame import Frame, Weights
from newir.executor.runtime.results import Deliver, hand_over
from newir.executor.runtime.store import ParameterStore
from newir.ir.builder import Builder
from newir.ir.core import Block, Program, TensorSpec
from newir.ir.passes.decompose import decompose
from newir.ir.rules.sequences import caller_inputs, packed
from newir.ir.runtime.reference import type_of
from newir.ir.runtime.transfer import HOST, place_of, to_host
from newir.ir.types import Array, TensorType, Type, placed
from newir.support.errors import OpError
from newir.support.limits import check_deadline
from newir.translator.legacy.blocks import REGION_OPS, Blocks
from newir.translator.legacy.program import DTYPES, LegacyOp, LegacyProgram
from newir.translator.lod import with_lod_names
from newir.translator.translate import Translation, input_ops, output_ops, require_supported, simplified

if TYPE_CHECKING:
    from newir.executor.runtime.probe import Probe


class Scope(dict[str, Any]):
    """The variables of one run, with its feeds and, on a GPU, the checks that it has yet to read."""

    def __init__(self, feeds: Mapping[str, Array], checks: Any) -> None:
        self.feeds, self.checks = feeds, checks


class _Compiled(NamedTuple):
    """One legacy op, translated for these types of the variables that it reads."""

    types: dict[str, Type]
    body: Body
    writes: list[str]
    weights: Weights


class LegacyExecutor:
    def __init__(
        self,
        program: LegacyProgram,
        stored: Mapping[str, TensorType],
        store: ParameterStore,
        probe: Probe | None = None,
        device: str = HOST,
    ) -> None:
        require_supported(program := simplified(program))
        self._probe, self._device = probe, device
        self._program, self._stored, self._store = program, stored, store
        self._blocks = Blocks(program)
        self._compiled: dict[LegacyOp, _Compiled] = {}
        self._output_ops = [op for op in output_ops(program) if op.reads]
        self.inputs = list({op.writes[0]: self._input(op) for op in input_ops(program) if op.writes}.values())
        self.outputs = [self._declared(op) for op in self._output_ops]

    def _input(self, op: LegacyOp) -> TensorSpec:
        b = Builder(Block())
        Translation(self._program, b, self._stored).op(b, op)
        return caller_inputs(Program(b.block).inputs)[0]

    def _declared(self, op: LegacyOp) -> TensorSpec:
        var = self._program.var(op.reads[0])
        return TensorSpec(
            op.attrs.get("name") or op.reads[0], *((DTYPES.get(var.dtype_code), var.shape) if var else (None, None))
        )

    def run(self, feeds: Mapping[str, Array], deliver: Deliver | None = None) -> list[Any]:
        """As `Interpreter.run`. If any output has LoD, that of each follows them all."""
        results: dict[LegacyOp, list[Any]] = {}
        with self._store.lock, np.errstate(all="ignore"), running_on(self._device) as checks:
            scope = Scope(feeds, checks)
            for op in self._program.blocks[0].ops:
                results[op] = self._run(op, scope)
            if checks:
                settle(checks)
            fetched = [results[op] for op in self._output_ops]
            outputs = [value for value, *_ in fetched]
            if any(lod for _, *lod in fetched):
                outputs += [lod[0] if lod else packed([]) for _, *lod in fetched]
            outputs = deliver(outputs) if deliver else hand_over(to_host(outputs))
            if written := {name: value for name, value in scope.items() if name in self._stored}:
                self._store.update(written)
        return outputs

    def _run(self, op: LegacyOp, scope: Scope) -> list[Any]:
        """Returns what the op fetched, if anything: a value, and perhaps its LoD."""
        if op.type not in REGION_OPS:
            return self._run_plain(op, scope)
        while self._enters(op, scope):
            check_deadline()
            local = with_lod_names(self._blocks.local(op))
            hidden = {name: scope.pop(name) for name in local if name in scope}
            for inner in self._blocks.body(op).ops:
                self._run(inner, scope)
            for name in local:
                scope.pop(name, None)
            scope.update(hidden)
            if op.type != "while":
                break
        return []

    def _enters(self, op: LegacyOp, scope: Scope) -> bool:
        """Whether the body of a branch or a loop is to run now."""
        scalar = op.type == "while" or op.attrs.get("is_scalar_condition")
        names = op.inputs.get("Condition" if op.type == "while" else "Cond" if scalar else "Input", [])
        if scope.checks:
            settle(scope.checks)
        found = [self._store[n] if n not in scope and n in self._stored else to_host(scope.get(n)) for n in names]
        if not all(isinstance(each, np.ndarray) for each in found):
            raise OpError(f"{op.location}: the condition has no value, or is not a tensor")
        tensors: list[Array] = found
        if not scalar:
            return all(tensor.size for tensor in tensors)
        if len(tensors) != 1 or tensors[0].size != 1 or tensors[0].dtype != bool:
            raise OpError(f"{op.location}: a condition must be a single bool")
        return bool(tensors[0].item())

    def _run_plain(self, op: LegacyOp, scope: Scope) -> list[Any]:
        reads = [*op.reads, *op.writes] if op.type == "write_to_array" else op.reads
        types = {name: type_of(scope[name]) for name in with_lod_names(reads) if name in scope}
        if scope.checks:
            types = {
                name: placed(type_, place_of(scope[name]) if isinstance(type_, TensorType) else self._device)
                for name, type_ in types.items()
            }
        compiled = self._compiled.get(op)
        if compiled is None or compiled.types != types:
            compiled = self._compiled[op] = self._compile(op, types)
        frame = Frame(compiled.weights, scope.feeds, scope.checks)
        values = compiled.body.run(frame, [scope[name] for name in types])
        for name in with_lod_names(op.writes):
            if name not in self._stored:
                scope.pop(name, None)
        scope.update(zip(compiled.writes, values))
        return list(frame.outputs.values())

    def _compile(self, op: LegacyOp, types: dict[str, Type]) -> _Compiled:
        block = Block(types.values())
        b = Builder(block)
        translation = Translation(self._program, b, self._stored)
        for name, arg in zip(types, block.args):
            translation.values[name], arg.name = arg, name
        translation.op(b, op)
        written = {name: value for name in with_lod_names(op.writes) if (value := translation.values.get(name))}
        b.call("cf.yield", *written.values())
        decompose(program := Program(block))
        if self._device != HOST:
            block = lower(program, self._device).block
        return _Compiled(types, Body(block, self._probe), list(written), Weights(self._store))


def exported_half(program: Program, store: ParameterStore, device: str) -> LegacyExecutor:
    """Runs one of a forward and a backward program by way of the legacy format."""
    from newir.translator.export.emit import parameter_names, to_legacy_half

    stored = {name: TensorType.of(store.read(name), contents=False) for name in parameter_names(program)}
    return LegacyExecutor(to_legacy_half(program, stored), stored, store, device=device)
