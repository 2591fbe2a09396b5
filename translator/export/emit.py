"""Leave SSA: give each value a variable, and turn regions into sub-blocks that assign outer variables."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count, islice
from typing import Any

from newir.ir.core import Block, Operation, Program, Value
from newir.ir.ops.builtin import PARAMETER_READS
from newir.ir.rules.sequences import LOD, SequenceSpec, caller_inputs
from newir.ir.types import BOOL, F32, I32, I64, UNKNOWN, ArrayType, ListType, TensorType, Type
from newir.support.collector import collector_paused
from newir.support.errors import UnsupportedError
from newir.translator.export.carriers import attach_to_outputs
from newir.translator.export.demands import VERSION
from newir.translator.export.legalize import Legal, Legalizer
from newir.translator.legacy.program import (
    DTYPE_CODES,
    EMPTY,
    BlockRef,
    LegacyBlock,
    LegacyOp,
    LegacyProgram,
    LegacyVar,
    VarKind,
    VarRef,
)


def parameter_names(program: Program) -> list[str]:
    """Those that it reads or writes, in the order of a params file."""
    return sorted({op.attrs["name"] for op in program.walk() if op.name in (*PARAMETER_READS, "builtin.set_parameter")})


@collector_paused()
def to_legacy(program: Program, parameters: Mapping[str, TensorType]) -> LegacyProgram:
    """`parameters` has the type of each one's value. Those that turn out to be unused are not declared."""
    program = program.clone()
    legalizer = Legalizer()
    attach_to_outputs(program)
    legalizer.block(program.block)
    return _Emitter(legalizer.forms).program(program, {name: parameters[name] for name in parameter_names(program)})


@collector_paused()
def to_legacy_half(program: Program, parameters: Mapping[str, TensorType]) -> LegacyProgram:
    """One of a forward and a backward program, which meet by name. It is to be run, and cannot be saved."""
    program = program.clone()
    legalizer = Legalizer(embeds=True)
    legalizer.block(program.block)
    return _Emitter(legalizer.forms).half(program, parameters)


class _Emitter:
    def __init__(self, forms: Mapping[Operation, Legal]) -> None:
        self._forms = forms
        self._has_lod = any(op.name.startswith("lod.") for op in forms)
        self._blocks = [LegacyBlock()]
        self._current = 0
        self._names: dict[Value, str] = {}
        self._lists: dict[Value, list[str]] = {}
        self._taken: set[str] = set()
        self._wanted: dict[Value, str] = {}  # the outputs' names
        self._serial = count()

    def program(self, program: Program, parameters: Mapping[str, TensorType]) -> LegacyProgram:
        inputs = caller_inputs(program.inputs)
        outputs = program.output_ops
        self._taken = {*parameters, *(spec.name for spec in inputs)}
        fresh = {op.attrs["name"]: op.inputs[0] for op in outputs if op.attrs["name"] not in self._taken}
        self._wanted = {value: name for name, value in fresh.items()}
        self._taken |= fresh.keys()
        feed, fetch = self._unique("feed"), self._unique("fetch")
        for name, kind in ((feed, VarKind.FEED_HOLDER), (fetch, VarKind.FETCH_HOLDER)):
            self._blocks[0].vars[name] = LegacyVar(name, kind, persistable=True)
        for name, type_ in parameters.items():
            self._declare(name, type_).persistable = True
        for col, spec in reversed(list(enumerate(inputs))):  # as Paddle writes them, which its jit.load counts on
            if spec.shape is None:
                raise UnsupportedError(f"the input {spec.name!r} cannot be saved: it needs a rank")
            var = self._declare(spec.name, TensorType(spec.dtype, spec.shape))
            var.lod_level = spec.lod_level if isinstance(spec, SequenceSpec) else 0
            self._add("feed", {"X": [feed]}, {"Out": [spec.name]}, col=col)
        self._block(program.block)

        final = {op.attrs["name"]: op.inputs[0] for op in program.block if op.name == "builtin.set_parameter"}
        for op in outputs:
            name = op.attrs["name"]
            value = op.inputs[0]
            if name not in self._blocks[0].vars:
                self._declare(name, value.type)
            is_stale = name in parameters and name not in final and self._names[value] != name
            if is_stale or self._names[final.setdefault(name, value)] != self._names[value]:
                raise UnsupportedError(f"the output {name!r} cannot be saved: another value has that name")
        self._assign_all(final.items())
        for col, op in enumerate(outputs):
            self._add("fetch", {"X": [op.attrs["name"]]}, {"Out": [fetch]}, col=col)
        return LegacyProgram(self._blocks, VERSION)

    def half(self, program: Program, parameters: Mapping[str, TensorType]) -> LegacyProgram:
        inputs = [op for op in program.input_ops if op not in self._forms]
        self._taken = {*parameters, *(op.attrs["name"] for op in inputs)}
        for name, type_ in parameters.items():
            self._declare(name, type_).persistable = True
        for index, op in enumerate(inputs):
            name = self._declare(op.attrs["name"], op.result.type).name
            place = op.attrs["place"] or "cpu"
            self._add("feed_with_place", {}, {"out": [name]}, name=name, index=index, place=1 if place == "cpu" else 2)
        self._block(program.block)
        for op in program.output_ops:
            self._add("shadow_output", {"x": [self._names[op.inputs[0]]]}, {"out": [EMPTY]}, name=op.attrs["name"])
        self._assign_all((op.attrs["name"], op.inputs[0]) for op in program.block if op.name == "builtin.set_parameter")
        return LegacyProgram(self._blocks, VERSION)

    def _unique(self, hint: str) -> str:
        name = hint = hint.replace(LOD, ".lod")  # a reader keeps LoD under such names
        while name in self._taken:
            name = f"{hint}_{next(self._serial)}"
        self._taken.add(name)
        return name

    def _declare(self, name: str, type_: Type) -> LegacyVar:
        """Only the types of inputs and parameters bind, so what is unknown is declared as anything."""
        kind = VarKind.TENSOR_ARRAY if isinstance(type_, ArrayType) else VarKind.TENSOR
        tensor = type_.element if isinstance(type_, ArrayType) else type_
        tensor = tensor if isinstance(tensor, TensorType) else UNKNOWN
        code = DTYPE_CODES[F32 if tensor.dtype is None else tensor.dtype]
        var = LegacyVar(name, kind, code, (None,) if tensor.shape is None else tensor.shape)
        self._blocks[self._current].vars[name] = var
        return var

    def _temporary(self, hint: str, type_: Type) -> str:
        return self._declare(self._unique(hint), type_).name

    def _define(self, value: Value, hint: str) -> list[str]:
        """The new variable of a tensor or an array, or those of a list."""
        if isinstance(value.type, ListType):
            if value.type.elements is None:
                raise UnsupportedError(f"{hint} cannot be saved: the number of its results is not known before the run")
            names = [self._temporary(f"{hint}.tmp", element) for element in value.type.elements]
            return self._lists.setdefault(value, names)
        name = self._wanted.get(value) or self._unique(value.name or f"{hint}.tmp")
        self._names[value] = self._declare(name, value.type).name
        return [name]

    def _add(self, op_type: str, inputs: dict[str, list[str]], outputs: dict[str, list[str]], /, **attrs: Any) -> None:
        ops = self._blocks[self._current].ops
        ops.append(LegacyOp(op_type, inputs, outputs, attrs, self._current, len(ops)))
        if op_type == "assign" and self._has_lod and self._is_array(*outputs["Out"]):
            self._copy_with_lod(*outputs["Out"], *inputs["X"])

    def _is_array(self, name: str) -> bool:
        var = LegacyProgram(self._blocks).var(name, self._current)
        return var is not None and var.kind == VarKind.TENSOR_ARRAY

    def _copy_with_lod(self, target: str, source: str) -> None:
        """Paddle 2.6's `assign` drops the LoD of an array's elements. Its `slice` keeps it, but needs an element."""
        length = self._temporary("length.tmp", TensorType(I64, (1,)))
        is_filled = self._temporary("cast.tmp", TensorType(BOOL, (1,)))
        self._add("lod_array_length", {"X": [source]}, {"Out": [length]})
        self._add("cast", {"X": [length]}, {"Out": [is_filled]}, in_dtype=DTYPE_CODES[I64], out_dtype=DTYPE_CODES[BOOL])
        with self._sub_block() as index:
            self._add("slice", {"Input": [source]}, {"Out": [target]}, axes=[0], starts=[0], ends=[2**31 - 1])
        self._conditional_block(is_filled, index)

    def _assign(self, target: str, source: str) -> str:
        self._add("assign", {"X": [source]}, {"Out": [target]})
        return target

    def _assign_all(self, pairs: Iterable[tuple[str, Value]]) -> None:
        """All at once: a source that is also a target is set aside first."""
        moves = {target: value for target, value in pairs if self._names[value] != target}
        sources = [
            self._assign(self._temporary(name, value.type), name) if (name := self._names[value]) in moves else name
            for value in moves.values()
        ]
        for target, source in zip(moves, sources):
            self._assign(target, source)

    def _block(self, block: Block) -> None:
        for op in block:
            if op in self._forms:
                self._op(op, self._forms[op])
            elif op.name in ("pd.data", *PARAMETER_READS):
                name = op.attrs["name"]  # an input's LoD has no variable but the input's
                self._names[op.result] = name if name in self._blocks[0].vars else name.removesuffix(LOD)
            elif op.name == "builtin.slice":
                self._names[op.result] = self._lists[op.inputs[0]][op.attrs["index"]]
            elif op.name == "pd.create_array":  # an array is empty until it is written
                self._define(op.result, "array")
            elif op.name == "pd.if":
                self._if(op)
            elif op.name == "pd.while":
                self._while(op)
            elif self._current and op.name != "cf.yield":
                raise UnsupportedError(f"{op.name} cannot be saved inside a branch or a loop")

    def _op(self, op: Operation, legal: Legal) -> None:
        form = legal.form
        names = (self._names[value] for value in op.inputs)
        inputs = {slot: list(islice(names, size)) for slot, size in legal.counts.items()}
        attrs = {name: VarRef((next(names),)) if isinstance(v, Value) else v for name, v in form.attrs.items()}
        outputs: dict[str, list[str]] = {}
        carriers: dict[Value, str] = {}
        for position, slot in enumerate(form.outputs):
            if not slot:
                continue
            if slot.endswith(LOD):
                carried = slot.removesuffix(LOD)
                if carried not in outputs:
                    outputs[carried] = [self._temporary(f"{form.type}.{carried}", UNKNOWN)]
                carriers[op.results[position]] = outputs[carried][0]
                continue
            if position >= len(op.results):
                written = [self._temporary(f"{form.type}.{slot}", UNKNOWN)]
            elif source := form.in_place.get(slot):
                written = inputs.pop(slot) if source == slot else inputs[source]
                self._names[op.results[position]] = written[0]
            else:
                written = self._define(op.results[position], form.type)
            outputs.setdefault(slot, []).extend(written)
        if any(result.users for result in op.results[len(form.outputs) :]):
            raise UnsupportedError(f"{op.name} cannot be saved: {form.type} lacks one of its results")
        self._add(form.type, inputs, outputs, **attrs)
        if form.type == "lod_rank_table":
            self._blocks[self._current].vars[outputs["Out"][0]].kind = VarKind.RANK_TABLE
        for lod, name in carriers.items():  # an array is copied, since it may be written in place
            is_copied = isinstance(lod.type, ArrayType) and lod.users
            self._names[lod] = self._assign(self._temporary(name, lod.type), name) if is_copied else name

    @contextmanager
    def _sub_block(self) -> Iterator[int]:
        outer = self._current
        self._current = len(self._blocks)
        self._blocks.append(LegacyBlock(outer))
        yield self._current
        self._current = outer

    def _traffic(self, index: int) -> tuple[list[str], list[str]]:
        """The outer variables that a sub-block reads, and those that it writes. Paddle frees any not listed."""
        block = self._blocks[index]

        def outer(names: Iterable[str]) -> list[str]:
            return [name for name in dict.fromkeys(names) if name not in block.vars]

        return outer(name for op in block.ops for name in op.reads), outer(n for op in block.ops for n in op.writes)

    def _scopes(self) -> list[str]:
        name = self._unique("step_scopes")
        self._blocks[self._current].vars[name] = LegacyVar(name, VarKind.STEP_SCOPES)
        return [name]

    def _if(self, op: Operation) -> None:
        """As Paddle's `cond` writes it, which is the pattern that other tools know."""
        condition = self._names[op.inputs[0]]
        shape = op.inputs[0].tensor.shape
        then = self._branch(condition, op.regions[0].block, op.results)
        negated = self._temporary("logical_not.tmp", TensorType(BOOL, shape))
        self._add("logical_not", {"X": [condition]}, {"Out": [negated]})
        otherwise = self._branch(negated, op.regions[1].block, op.results)
        if op.results:
            mask = self._temporary("cast.tmp", TensorType(I32, shape))
            self._add(
                "cast", {"X": [condition]}, {"Out": [mask]}, in_dtype=DTYPE_CODES[BOOL], out_dtype=DTYPE_CODES[I32]
            )
            for result, *choices in zip(op.results, otherwise, then):
                self._add("select_input", {"Mask": [mask], "X": choices}, {"Out": self._define(result, "select_input")})

    def _branch(self, condition: str, body: Block, results: Sequence[Value]) -> list[str]:
        targets = [self._temporary("branch.tmp", result.type) for result in results]
        with self._sub_block() as index:
            self._block(body)
            self._assign_all(zip(targets, body.yielded))
        self._conditional_block(condition, index)
        return targets

    def _conditional_block(self, condition: str, index: int) -> None:
        reads, writes = self._traffic(index)
        slots = {"Cond": [condition], "Input": reads}, {"Out": writes, "Scope": self._scopes()}
        self._add("conditional_block", *slots, sub_block=BlockRef(index), is_scalar_condition=True)

    def _while(self, op: Operation) -> None:
        """One variable holds a carried value before, in and after the loop."""
        body = op.regions[0].block
        condition = self._temporary("while.condition", op.inputs[0].type)
        carried = [self._define(result, "while")[0] for result in op.results]
        self._assign_all(zip([condition, *carried], op.inputs))
        self._names.update(zip(body.args, carried))
        with self._sub_block() as index:
            self._block(body)
            self._assign_all(zip([condition, *carried], body.yielded))
        reads, writes = self._traffic(index)
        inputs = {"Condition": [condition], "X": list(dict.fromkeys([*reads, *carried]))}
        self._add(
            "while", inputs, {"Out": writes, "StepScopes": self._scopes()}, sub_block=BlockRef(index), is_test=True
        )
