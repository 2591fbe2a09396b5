"""Translate a legacy program op by op, keeping each variable's latest SSA value."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from newir.ir.builder import Builder
from newir.ir.core import Program, Value
from newir.ir.passes.regions import merge_branches, prune_branch_results
from newir.ir.rewriter import apply_patterns
from newir.ir.types import ArrayType, TensorType, Type, is_vague
from newir.support.collector import collector_paused
from newir.support.errors import LimitError, OpError, TranslationError, UnsupportedError
from newir.translator.deferred import as_program, defer, legacy_op
from newir.translator.entries import ANY_TYPES, entry_for
from newir.translator.legacy.blocks import BRANCH_GRADIENT, REGION_OPS, Blocks
from newir.translator.legacy.program import EMPTY, LegacyOp, LegacyProgram, VarKind
from newir.translator.ops.boundary import FETCH_OPS, INPUT_OPS, SHADOW_OPS
from newir.translator.ops.control_arrays import ON_ARRAYS
from newir.translator.reader import OpReader
from newir.translator.table import Entry, Outputs, Row

# These need sequences whose lengths travel with the tensor. So does every `sequence_*` op that has no translation.
_LOD_OPS = frozenset(
    """array_to_lod_tensor beam_search beam_search_decode gru lod_rank_table lod_reset lod_tensor_to_array lstm lstmp
    max_sequence_len merge_lod_tensor reorder_lod_tensor_by_rank shrink_rnn_memory split_lod_tensor""".split()  # noqa: SIM905
)


def simplified(program: LegacyProgram) -> LegacyProgram:
    """The program as it is translated and run: with the gradient of each branch as a branch of its own."""
    if len(program.blocks) == 1 or not any(op.type == BRANCH_GRADIENT for op in Blocks(program).reachable()):
        return program
    from newir.translator.legacy.branch_gradients import plain_branches

    return plain_branches(program)


def unsupported_ops(program: LegacyProgram) -> dict[str, int]:
    """The op types that have no translation, with how often each occurs."""
    ops = Blocks(simplified(program)).reachable()
    return dict(sorted(Counter(op.type for op in ops if not entry_for(op.type)).items()))


def require_supported(program: LegacyProgram) -> None:
    for op in Blocks(program).reachable():
        if op.block and op.type in (*INPUT_OPS, *FETCH_OPS, *SHADOW_OPS):
            raise UnsupportedError(f"{op.location}: newir does not support an input or an output in a sub-block")
    if missing := unsupported_ops(program):
        listed = ", ".join(f"{name!r} ({count})" for name, count in missing.items())
        lod = [repr(name) for name in missing if name.startswith("sequence_") or name in _LOD_OPS]
        reason = f". Tensors with LoD are not supported, and these need them: {', '.join(lod)}" if lod else ""
        raise UnsupportedError(f"newir does not support these ops of the model: {listed}{reason}")


def input_ops(program: LegacyProgram) -> list[LegacyOp]:
    """The feeds by column, which is not the order that they are written in, and then the other inputs."""
    return _by_column(program, INPUT_OPS)


def output_ops(program: LegacyProgram) -> list[LegacyOp]:
    """The fetches by column or, in a program with none, the shadow outputs in order."""
    return _by_column(program, FETCH_OPS) or _by_column(program, SHADOW_OPS)


def _by_column(program: LegacyProgram, op_types: Iterable[str]) -> list[LegacyOp]:
    found = [op for op in program.blocks[0].ops if op.type in op_types]
    return sorted(found, key=lambda op: col if isinstance(col := op.attrs.get("col"), int) else len(found))


@collector_paused()
def translate(program: LegacyProgram, stored: Mapping[str, TensorType] | None = None) -> Program:
    """`stored` has the types of the saved parameters; without it, their declarations are trusted."""
    require_supported(program := simplified(program))
    result = Program()
    b = Builder(result.block)
    translation = Translation(program, b, stored)
    translation.ops(b, [*input_ops(program), *(op for op in program.blocks[0].ops if op.type not in INPUT_OPS)])
    translation.write_back(b)
    if len(program.blocks) > 1:  # an if/else is still its two halves, and one more branch for each result
        apply_patterns(result, [merge_branches, prune_branch_results])
    return result


class Translation:
    """The state of one translation: which value each variable's name stands for."""

    def __init__(self, program: LegacyProgram, top: Builder, stored: Mapping[str, TensorType] | None = None) -> None:
        self.program = program
        self.values: dict[str, Value | None] = {}  # None: last written by an op that gives it no value
        self.blocks = Blocks(program)
        self.loop_types: dict[LegacyOp, list[Type | None]] = defaultdict(list)  # see `build_while`
        self._top = top
        self._block = 0  # of the op being translated
        self._empty_array: Value | None = None
        self._stored = {name: var.type for name, var in program.stored.items()} if stored is None else stored
        self._parameters: dict[str, Value] = {}

    def apart(self, b: Builder) -> Translation:
        """Another translation of ops of this program, in which no variable has a value yet."""
        return Translation(self.program, b, {})

    def find(self, name: str) -> Value | None:
        """A variable's value. Before any op writes it, a parameter has its saved one and a tensor array is empty."""
        if name in self.values:
            return self.values[name]
        if name in self._stored:
            return self._parameter(name)
        if (var := self.program.var(name, self._block)) and var.kind == VarKind.TENSOR_ARRAY:
            self._empty_array = self._empty_array or self._top.create_array()
            return self._empty_array
        return None

    def read(self, name: str) -> Value:
        if (value := self.find(name)) is None:
            cause = "newir does not compute it" if name in self.values else "no earlier op writes it"
            raise OpError(f"the variable {name!r} has no value: {cause}")
        return value

    def assign(self, names: Iterable[str], values: Iterable[Value | None]) -> None:
        for name, value in zip(names, values):
            if value is None or name in self.values or value is not self._parameters.get(name):
                self.values[name] = value
            if value is not None:
                value.name = value.name or name

    @contextmanager
    def inside(self, op: LegacyOp) -> Iterator[list[LegacyOp]]:
        """Enter the body of a branch or a loop, and give its ops. Afterwards every variable is as it was."""
        local = self.blocks.local(op)
        names = {*local, *self.blocks.changed(op)}
        outer = {name: self.values[name] for name in names if name in self.values}
        for name in local:
            self.values.pop(name, None)
        try:
            yield self.blocks.body(op).ops
        finally:
            for name in names - outer.keys():
                self.values.pop(name, None)
            self.values.update(outer)
            self._block = op.block

    def _parameter(self, name: str) -> Value:
        if name not in self._parameters:
            type_ = self._stored[name]
            shape = [-1 if dim is None else dim for dim in type_.dims]
            self._parameters[name] = self._top.get_parameter(name=name, shape=shape, dtype=type_.dtype)
            self._parameters[name].name = name
        return self._parameters[name]

    def ops(self, b: Builder, ops: Iterable[LegacyOp]) -> None:
        for op in ops:
            self.op(b, op)

    def op(self, b: Builder, op: LegacyOp) -> None:
        try:
            self.expand(Builder(b.block, b.before, op.location), op)
        except (OpError, UnsupportedError, LimitError) as error:
            if not isinstance(error, OpError) and op.type in REGION_OPS:
                raise  # it names the op of the body already
            kind = TranslationError if isinstance(error, OpError) else type(error)
            source = f"\n  written at {op.location.source}" if op.location.source else ""
            raise kind(f"{op.location}: {error}{self._describe_inputs(op)}{source}") from error

    def expand(self, b: Builder, op: LegacyOp) -> None:
        """Like `op`, for a caller that says where an error came from."""
        self._block = op.block
        types = [] if op.type in ANY_TYPES else [value.type for name in op.reads if (value := self.find(name))]
        entry, reader = entry_for(op.type), OpReader(op, self, b)
        assert entry is not None
        outputs: Outputs | None
        if op.type in ON_ARRAYS and any(isinstance(type_, ArrayType) for type_ in types):
            entry = ON_ARRAYS[op.type]
            outputs = entry.translate(b, reader)
        elif any(map(is_vague, types)) and not any(isinstance(type_, ArrayType) for type_ in types):
            outputs = _try_vague(b, entry, reader, types)
        else:
            outputs = entry.translate(b, reader)
        if outputs is None:
            self.assign(op.writes, defer(b, self.program, op, [self.read(name) for name in op.reads]))
            return
        reader.refuse_unread(entry.ignore)
        if op.type not in REGION_OPS:  # those assign what their bodies change, whatever their slots say
            self._bind(op, outputs)

    def _bind(self, op: LegacyOp, outputs: Outputs) -> None:
        for slot, names in op.outputs.items():
            found = outputs.get(slot)
            values = [None] * len(names) if found is None else [found] if isinstance(found, Value) else found
            if names and len(values) != len(names):
                raise OpError(f"the output {slot} has {len(values)} values, but names {len(names)} variables")
            for name, value in zip(names, values):
                if value is None and name in self._stored:
                    raise UnsupportedError(f"newir does not compute the output {slot}, which is a parameter here")
                if name != EMPTY:
                    self.assign([name], [value])

    def _describe_inputs(self, op: LegacyOp) -> str:
        known = self._parameters | self.values
        return "".join(
            f"\n  {slot} = {name!r}: {value.type}"
            for slot, names in op.inputs.items()
            for name in names
            if (value := known.get(name)) is not None
        )

    def write_back(self, b: Builder) -> None:
        """Ops never change a value in place, so each parameter that has a new value is stored at the end."""
        for name, value in self.values.items():
            if name in self._stored and value is not None and value is not self._parameters.get(name):
                b.set_parameter(value, name=name)


def _try_vague(b: Builder, entry: Entry, reader: OpReader, types: list[Type]) -> Outputs | None:
    """Translate an op some of whose input types are not known, or build nothing and return None.

    A handler that needs a rank says so by an error, but one that compares element types would not notice.
    """
    if not isinstance(entry.translate, Row) and any(isinstance(t, TensorType) and t.dtype is None for t in types):
        return None
    assert b.before is None
    last = b.block.last
    try:
        return entry.translate(b, reader)
    except (OpError, UnsupportedError):
        while b.block.last is not None and b.block.last is not last:
            b.block.last.erase()
        return None


@legacy_op.decomposition
def translate_deferred(b: Builder, *reads: Value, **attrs: Any) -> list[Value]:
    """Translate an op that has waited for the types of its inputs."""
    program = as_program(**attrs)
    (op,) = program.ops()
    translation = Translation(program, b)
    translation.values.update(zip(op.reads, reads, strict=True))
    translation.expand(b, op)
    return [translation.values[name] or b.undefined() for name in op.writes]
