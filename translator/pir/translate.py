"""Paddle 3's program into the IR.

Its ops are the IR's, but some work in place, and later ops may read the change through any number that the tensor
has had. So the numbers of one tensor are one variable, and a region hands on the outer variables that it changes.
"""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TypeAlias

import newir.translator.pir.ops  # fills the table
import newir.translator.pir.optimised  # noqa: F401  (likewise)
from newir.ir.builder import Builder
from newir.ir.core import Program, Value
from newir.ir.regions import build_if, build_while
from newir.ir.types import ListType, TensorType, Type
from newir.support.collector import collector_paused
from newir.support.errors import LimitError, OpError, TranslationError, UnsupportedError
from newir.translator.pir.program import INPUT_OPS, PARAMETER, SCRATCH, PirBlock, PirOp, PirProgram, value_name
from newir.translator.pir.table import WITHOUT_EFFECT, Variables, names_with_rules, overwritten, rule_for

Scope: TypeAlias = ChainMap[int, Value]

_STRUCTURAL = (PARAMETER, *INPUT_OPS, "builtin.split", "pd_op.if", "pd_op.while", "cf.yield")


def supported_ops() -> list[str]:
    return sorted({*_STRUCTURAL, *names_with_rules()})


def unsupported_ops(program: PirProgram) -> dict[str, int]:
    """The op types that have no translation, with how often each occurs."""
    counts = Counter(op.type for op in program.ops() if op.type != SCRATCH)
    return {name: count for name, count in sorted(counts.items()) if name not in _STRUCTURAL and not rule_for(name)}


@collector_paused()
def translate_pir(program: PirProgram, stored: Mapping[str, TensorType] | None = None) -> Program:
    """`stored` has the types of the saved parameters; without it, their declarations are trusted."""
    if missing := unsupported_ops(program):
        listed = ", ".join(f"{name!r} ({count})" for name, count in missing.items())
        raise UnsupportedError(f"newir does not support these ops of the model: {listed}")
    result = Program()
    PirTranslation(program, program.stored if stored is None else stored).run(Builder(result.block))
    return result


class PirTranslation:
    def __init__(self, program: PirProgram, stored: Mapping[str, TensorType]) -> None:
        self._program = program
        self._stored = stored
        self._variables = Variables(program.ops())
        self._loop_types: dict[PirOp, list[Type | None]] = {}
        self._absent = {0, *(op.results[0] for op in program.ops() if op.type == SCRATCH and op.results)}

    def run(self, b: Builder) -> None:
        ops = self._program.block.ops
        scope = ChainMap[int, Value]()
        inputs = [op for op in ops if op.type in INPUT_OPS]
        inputs.sort(key=lambda op: col if isinstance(col := op.attrs["col"], int) else len(ops))
        parameters = [op for op in self._program.ops() if op.type == PARAMETER]
        named: dict[tuple[bool, str], Value] = {}
        for op in inputs + parameters:
            if (key := (op.type == PARAMETER, op.attrs["name"])) not in named:
                named[key] = self._declare(Builder(b.block, location=op.location), op)
            scope[op.results[0]] = named[key]
        self._ops(b, ops, scope)
        for op in parameters:
            if (value := scope[op.results[0]]) is not named[True, op.attrs["name"]]:
                b.set_parameter(value, name=op.attrs["name"])

    def _declare(self, b: Builder, op: PirOp) -> Value:
        name = op.attrs["name"]
        make, type_ = (b.get_parameter, self._stored[name]) if op.type == PARAMETER else (b.data, op.declared)
        assert type_ is not None
        value = make(name=name, shape=[-1 if dim is None else dim for dim in type_.dims], dtype=type_.dtype)
        value.name = name
        return value

    def _ops(self, b: Builder, ops: Sequence[PirOp], scope: Scope) -> None:
        for op in ops:
            if op.declared is None and op.type != SCRATCH:
                operands: list[Value | None] = []
                try:
                    operands = [self._read(number, scope) for number in op.operands]
                    results = self._op(Builder(b.block, location=op.location), op, operands, scope)
                except (OpError, UnsupportedError, LimitError, TypeError, ValueError, OverflowError) as error:
                    kind = type(error) if isinstance(error, (UnsupportedError, LimitError)) else TranslationError
                    if op.blocks and kind is not TranslationError:  # it names the inner op already
                        raise
                    raise kind(f"{op.location}: {error}{_describe(op, operands)}") from error
                for number, value in zip(op.results, results):
                    scope[self._variables[number]], value.name = value, value.name or value_name(number)

    def _read(self, number: int, scope: Scope) -> Value | None:
        if (value := scope.get(self._variables[number])) is None and number not in self._absent:
            raise OpError(f"the value %{value_name(number)} is not defined here, or newir does not compute it")
        return value

    def _op(self, b: Builder, op: PirOp, operands: Sequence[Value | None], scope: Scope) -> Sequence[Value]:
        if op.type in ("pd_op.if", "pd_op.while"):
            return self._control(b, op, [value or b.undefined() for value in operands], scope)
        if op.type == "builtin.split":
            if len(operands) != 1 or operands[0] is None or not isinstance(operands[0].type, ListType):
                raise OpError("the operand must be a list")
            return b.elements(operands[0], len(op.results))
        if op.blocks or (rule := rule_for(op.type)) is None:
            raise OpError("it is out of place")
        attrs = {name: value for name, value in op.attrs.items() if name not in WITHOUT_EFFECT and value is not None}
        found = rule(b, *operands, **attrs)
        return [found] if isinstance(found, Value) else found

    def _control(self, b: Builder, op: PirOp, operands: Sequence[Value], scope: Scope) -> Sequence[Value]:
        written = (self._variables[number] for inner in op.walk() for number in overwritten(inner))
        changed = [variable for variable in dict.fromkeys(written) if variable in scope]
        bodies = [partial(self._body, block, scope, changed) for block in op.blocks]
        if op.type == "pd_op.if" and (len(operands), len(bodies)) == (1, 2):
            results = build_if(b, operands[0], *bodies)
        elif op.type == "pd_op.while" and len(bodies) == 1 and len(operands) == len(op.blocks[0].args) + 1:
            initial = [*operands[1:], *(scope[variable] for variable in changed)]
            results = build_while(b, operands[0], initial, bodies[0], self._loop_types.setdefault(op, []))
        else:
            raise OpError(f"it cannot have {len(operands)} operands and {len(bodies)} regions")
        if len(results) != len(op.results) + len(changed):
            raise OpError(f"it has {len(op.results)} results, but yields {len(results) - len(changed)}")
        scope.update(zip(changed, results[len(op.results) :]))
        return results

    def _body(self, block: PirBlock, outer: Scope, changed: Sequence[int], b: Builder, *args: Value) -> list[Value]:
        scope = outer.new_child(dict(zip([*block.args, *changed], args)))
        ends = bool(block.ops) and block.ops[-1].type == "cf.yield"
        self._ops(b, block.ops[:-1] if ends else block.ops, scope)
        yielded = [*(block.ops[-1].operands if ends else ()), *changed]
        return [self._read(number, scope) or b.undefined() for number in yielded]


def _describe(op: PirOp, operands: Sequence[Value | None]) -> str:
    lines = [f"\n  %{value_name(number)}: {value.type}" for number, value in zip(op.operands, operands) if value]
    return "".join(lines) + (f"\n  in the layer {op.attrs['struct_name']!r}" if "struct_name" in op.attrs else "")
