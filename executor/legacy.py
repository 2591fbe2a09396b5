"""The flag-off executor: one legacy op at a time over a scope of names, with no whole-program IR and no passes.

Each op is translated alone, for the types that its variables have at that moment, and runs on reference kernels.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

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
from newir.ir.runtime.checks import Pending
from newir.ir.runtime.reference import RunValue, type_of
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


class Scope(dict[str, RunValue]):
    """The variables of one run, with its feeds and, on a GPU, the checks that it has yet to read."""

    def __init__(self, feeds: Mapping[str, Array], checks: Pending | None) -> None:
        self.feeds = feeds
        self.checks = checks


class _Compiled(NamedTuple):
    """One legacy op, translated for these types of the variables that it reads."""

    types: dict[str, Type]
    body: Body
    writes: list[str]
    weights: Weights


class LegacyExecutor:
    """Runs a legacy program. `stored` has the types of the variables that live in the store."""

    def __init__(
        self,
        program: LegacyProgram,
        stored: Mapping[str, TensorType],
        store: ParameterStore,
        probe: Probe | None = None,
        device: str = HOST,
    ) -> None:
        program = simplified(program)
        require_supported(program)
        self._program = program
        self._stored = stored
        self._store = store
        self._probe = probe
        self._device = device
        self._blocks = Blocks(program)
        self._compiled: dict[LegacyOp, _Compiled] = {}
        self._output_ops = [op for op in output_ops(program) if op.reads]
        inputs_by_name = {op.writes[0]: self._input(op) for op in input_ops(program) if op.writes}
        self.inputs = list(inputs_by_name.values())
        self.outputs = [self._output(op) for op in self._output_ops]

    def _input(self, op: LegacyOp) -> TensorSpec:
        b = Builder(Block())
        Translation(self._program, b, self._stored).op(b, op)
        return caller_inputs(Program(b.block).inputs)[0]

    def _output(self, op: LegacyOp) -> TensorSpec:
        """What the file declares of an output."""
        name = op.attrs.get("name") or op.reads[0]
        var = self._program.var(op.reads[0])
        if var is None:
            return TensorSpec(name, None, None)
        return TensorSpec(name, DTYPES.get(var.dtype_code), var.shape)

    def run(self, feeds: Mapping[str, Array], deliver: Deliver | None = None) -> list[Array]:
        """Run the program once, as `Interpreter.run` does. If any output has LoD, that of each follows them all."""
        with self._store.lock, np.errstate(all="ignore"), running_on(self._device) as checks:
            scope = Scope(feeds, checks)
            fetched = {op: self._run(op, scope) for op in self._program.blocks[0].ops}
            settle(checks)
            outputs = _values_then_lod([fetched[op] for op in self._output_ops])
            results = deliver(outputs) if deliver else hand_over(to_host(outputs))
            written = {name: value for name, value in scope.items() if name in self._stored}
            if written:
                self._store.update(written)
        return results

    def _run(self, op: LegacyOp, scope: Scope) -> list[RunValue]:
        """Run one op. Returns what it fetched, if anything: a value, and perhaps its LoD."""
        if op.type not in REGION_OPS:
            return self._run_plain(op, scope)
        while self._enters(op, scope):
            check_deadline()
            self._run_body(op, scope)
            if op.type != "while":
                break
        return []

    def _run_body(self, op: LegacyOp, scope: Scope) -> None:
        """Run the body of a branch or a loop once. Meanwhile its own variables hide outer ones of the same names."""
        local = with_lod_names(self._blocks.local(op))
        hidden = {name: scope.pop(name) for name in local if name in scope}
        for inner in self._blocks.body(op).ops:
            self._run(inner, scope)
        for name in local:
            scope.pop(name, None)
        scope.update(hidden)

    def _enters(self, op: LegacyOp, scope: Scope) -> bool:
        """Whether the body of a branch or a loop is to run now."""
        settle(scope.checks)
        if op.type == "while":
            tensors = self._conditions(op, "Condition", scope)
        elif op.attrs.get("is_scalar_condition"):
            tensors = self._conditions(op, "Cond", scope)
        else:
            return all(tensor.size for tensor in self._conditions(op, "Input", scope))
        if len(tensors) != 1 or tensors[0].size != 1 or tensors[0].dtype != bool:
            raise OpError(f"{op.location}: a condition must be a single bool")
        return bool(tensors[0].item())

    def _conditions(self, op: LegacyOp, slot: str, scope: Scope) -> list[Array]:
        """The tensors of one of the op's inputs, on the host."""
        tensors = []
        for name in op.inputs.get(slot, []):
            is_parameter = name not in scope and name in self._stored
            value = self._store[name] if is_parameter else to_host(scope.get(name))
            if not isinstance(value, np.ndarray):
                raise OpError(f"{op.location}: the condition has no value, or is not a tensor")
            tensors.append(value)
        return tensors

    def _run_plain(self, op: LegacyOp, scope: Scope) -> list[RunValue]:
        """Run an op that has no body. It is translated again whenever the types of its variables change."""
        reads = [*op.reads, *op.writes] if op.type == "write_to_array" else op.reads
        types = {name: self._type_of(scope[name]) for name in with_lod_names(reads) if name in scope}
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

    def _type_of(self, value: RunValue) -> Type:
        """The value's type, which on a GPU also says where it is."""
        type_ = type_of(value)
        if self._device == HOST:
            return type_
        return placed(type_, place_of(value) if isinstance(type_, TensorType) else self._device)

    def _compile(self, op: LegacyOp, types: dict[str, Type]) -> _Compiled:
        """Translate one op into a block that takes the variables that it reads, and yields those that it writes."""
        block = Block(types.values())
        b = Builder(block)
        translation = Translation(self._program, b, self._stored)
        for name, arg in zip(types, block.args):
            arg.name = name
            translation.values[name] = arg
        translation.op(b, op)
        written = {name: value for name in with_lod_names(op.writes) if (value := translation.values.get(name))}
        b.call("cf.yield", *written.values())
        program = Program(block)
        decompose(program)
        if self._device != HOST:
            program = lower(program, self._device)
        return _Compiled(types, Body(program.block, self._probe), list(written), Weights(self._store))


def _values_then_lod(fetched: Sequence[Sequence[RunValue]]) -> list[RunValue]:
    """Each output's value, and then the LoD of each if any has one."""
    values = [value for value, *_ in fetched]
    lods = [lod for _, *lod in fetched]
    if not any(lods):
        return values
    return values + [lod[0] if lod else packed([]) for lod in lods]


def exported_half(program: Program, store: ParameterStore, device: str) -> LegacyExecutor:
    """Export a forward or a backward program to the legacy format, and make the executor that runs that."""
    from newir.translator.export.emit import parameter_names, to_legacy_half

    stored = {name: TensorType.of(store.read(name), contents=False) for name in parameter_names(program)}
    return LegacyExecutor(to_legacy_half(program, stored), stored, store, device=device)
