"""Translate a legacy program op by op, keeping each variable's latest SSA value."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from newir.ir.builder import Builder
from newir.ir.core import Program, Value
from newir.ir.passes.regions import merge_branches, prune_branch_results
from newir.ir.rewriter import apply_patterns
from newir.ir.rules.sequences import LOD
from newir.ir.types import ArrayType, TensorType, Type, is_vague
from newir.support.collector import collector_paused
from newir.support.errors import LimitError, OpError, TranslationError, UnsupportedError
from newir.support.locks import cached_property
from newir.translator.deferred import as_program, defer, legacy_op
from newir.translator.entries import ANY_TYPES, entry_for
from newir.translator.fusions import fused_entry
from newir.translator.legacy.blocks import GRADIENT_OPS, REGION_OPS, Blocks
from newir.translator.legacy.program import EMPTY, LegacyOp, LegacyProgram, VarKind
from newir.translator.lod import is_no_lod, uses_lod, with_lod_names
from newir.translator.ops.boundary import FETCH_OPS, INPUT_OPS, SHADOW_OPS
from newir.translator.ops.control_arrays import ON_ARRAYS
from newir.translator.reader import OpReader
from newir.translator.table import Entry, Outputs


def simplified(program: LegacyProgram) -> LegacyProgram:
    """The program as it is translated and run: with the gradient of each branch or loop as one of its own."""
    if not any(op.type in GRADIENT_OPS for op in Blocks(program).reachable()):
        return program
    from newir.translator.legacy.region_gradients import plain_regions

    return plain_regions(program)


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
        raise UnsupportedError(f"newir does not support these ops of the model: {listed}")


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
            return self.empty_array
        return None

    @cached_property
    def empty_array(self) -> Value:
        return self._top.create_array()

    @cached_property
    def uses_lod(self) -> bool:
        """Whether branches, loops and tensor arrays must carry LoD."""
        return uses_lod(self.program)

    @cached_property
    def no_lod(self) -> Value:
        """What a variable without LoD brings to a place where another may have some."""
        none: Value = self._top.call("lod.none")
        return none

    def lod(self, name: str) -> Value | None:
        """A variable's LoD, or None if it is known to have none."""
        lod = self.values.get(name + LOD)
        return None if lod is None or is_no_lod(lod) else lod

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
        local = with_lod_names(self.blocks.local(op))
        names = {*local, *with_lod_names(self.blocks.changed(op))}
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
        entry = fused_entry(op) or entry_for(op.type)
        reader = OpReader(op, self, b)
        assert entry is not None
        reads_lod = any(name + LOD in self.values for name in op.reads)
        outputs: Outputs | None
        if op.type in ON_ARRAYS and any(isinstance(type_, ArrayType) for type_ in types):
            entry = ON_ARRAYS[op.type]
            outputs = entry.translate(b, reader)
        elif reads_lod and (variant := _lod_variant(reader)):
            entry = variant
            outputs = entry.translate(b, reader)
        elif any(map(is_vague, types)) and not any(isinstance(type_, ArrayType) for type_ in types):
            outputs = _try_vague(b, entry, reader, types)
        else:
            outputs = entry.translate(b, reader)
        if outputs is None:
            results = iter(defer(b, self.program, op, [self.read(name) for name in op.reads]))
            outputs = {
                slot: [b.undefined() if name == EMPTY else next(results) for name in names]
                for slot, names in op.outputs.items()
            }
        else:
            reader.refuse_unread(entry.ignore)
        if op.type not in REGION_OPS:  # those assign what their bodies change, whatever their slots say
            lods = _output_lods(b, reader, outputs, reads_lod)
            self._bind(op, outputs)
            for name in op.writes:
                self.values.pop(name + LOD, None)
            self.assign(lods, lods.values())

    def _bind(self, op: LegacyOp, outputs: Outputs) -> None:
        for slot, names in op.outputs.items():
            values = _listed(outputs.get(slot), len(names))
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


def _lod_variant(op: OpReader) -> Entry | None:
    from newir.translator.lod_variants import variant_for

    return variant_for(op)


def _output_lods(b: Builder, op: OpReader, outputs: Outputs, reads_lod: bool) -> dict[str, Value]:
    """By name, the LoD that the handler gave, or else that which the op's rule keeps."""
    found = {}
    for slot, names in op.legacy.outputs.items():
        lods: Sequence[Value | None] = ()
        if slot + LOD in outputs:
            lods = _listed(outputs[slot + LOD], len(names))
        elif reads_lod:
            from newir.translator.lod_rules import kept_lods

            lods = kept_lods(b, op, slot, _listed(outputs.get(slot), len(names)))
        found.update({name + LOD: lod for name, lod in zip(names, lods) if lod is not None and name != EMPTY})
    return found


def _listed(found: Value | Sequence[Value] | None, count: int) -> Sequence[Value | None]:
    """The values of an output slot that names `count` variables."""
    return [None] * count if found is None else [found] if isinstance(found, Value) else found


def _try_vague(b: Builder, entry: Entry, reader: OpReader, types: list[Type]) -> Outputs | None:
    """Translate an op some of whose input types are not known, or build nothing and return None.

    A handler that needs a rank says so by an error, but one that compares element types would not notice.
    """
    if not entry.any_dtype and any(isinstance(t, TensorType) and t.dtype is None for t in types):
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
