"""Decompose an op during the run, once the types that were unknown before it are there to see."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from newir.ir.builder import Builder
from newir.ir.core import Block, Operation, Value
from newir.ir.runtime.reference import Reference, Undefined, operand_type, signature_of
from newir.ir.runtime.transfer import SIZE_OPS, moved, reading
from newir.ir.schema import OpDef
from newir.ir.signature import Xp
from newir.ir.types import Type

#: An op with its attributes, from arrays to arrays.
Evaluator: TypeAlias = Callable[[Sequence[Any]], list[Any]]


def evaluator(definition: OpDef, attrs: Mapping[str, Any], operand_count: int, xp: Xp = np) -> Evaluator:
    """A function that computes an op on arrays: its reference or, if it has none, its decomposition."""
    kind = Reference if definition.compute else _Expanding
    return kind(definition, attrs, operand_count, xp)


class Steps:
    """Ops without regions, which no lowering has placed, ready to run on their references.

    On a GPU, each operand is moved to where its op reads it, and arithmetic on sizes stays on the host.
    """

    def __init__(self, ops: Iterable[Operation], xp: Xp) -> None:
        self._steps: list[tuple[Operation, Evaluator, list[Xp]]] = []
        self._constants: dict[Value, Any] = {}  # on the GPU
        sizes: set[Value] = set()
        for op in ops:
            ways = [] if xp is np else [reading(op.definition, s) for s in op.definition.slots(len(op.operands))]
            data = [value for value, way in zip(op.operands, ways) if value and way == "data"]
            if op.name in SIZE_OPS or op.name == "builtin.pack_ints" or _is_arithmetic_on(sizes, op, data):
                sizes.update(op.results)
            is_on_host = op.definition.host or op.name == "builtin.constant" or not sizes.isdisjoint(op.results)
            on = np if is_on_host else xp
            homes = [{"shape": None, "host": np, "data": on}[way] for way in ways]
            self._steps.append((op, evaluator(op.definition, op.attrs, len(op.operands), on), homes))

    def run(self, values: dict[Any, Any]) -> dict[Any, Any]:
        """`values` gains the results. It must map None, the absent operand, to None."""
        for op, reference, homes in self._steps:
            if homes:
                operands = [self._brought(xp, value, values[value]) for xp, value in zip(homes, op.operands)]
            else:
                operands = [values[value] for value in op.operands]
            values.update(zip(op.results, reference(operands)))
        return values

    def _brought(self, xp: Xp, value: Value | None, held: Any) -> Any:
        if xp is None or value is None:
            return held
        if xp is np or not value.producer("builtin.constant"):
            return moved(xp, held)
        if value not in self._constants:
            self._constants[value] = moved(xp, held)
        return self._constants[value]


def _is_arithmetic_on(sizes: set[Value], op: Operation, data: Sequence[Value]) -> bool:
    from_sizes = any(value in sizes for value in data) or op.name == "builtin.combine"
    return from_sizes and all(value in sizes or value.producer("builtin.constant") for value in data)


class Expansion:
    """An op's decomposition for operands of exactly these types, callable on arrays."""

    def __init__(self, definition: OpDef, attrs: Mapping[str, Any], types: Sequence[Type | None], xp: Xp) -> None:
        assert definition.expand is not None, f"{definition.name} has no meaning"
        count = len(definition.infer(types, attrs))
        block = Block()
        self._operands = [None if type_ is None else Value(type_, block) for type_ in types]
        found = definition.expand(Builder(block), *self._operands, **attrs)
        given = [found] if isinstance(found, Value) else list(found)
        self._results: list[Value | None] = given + [None] * (count - len(given))
        self._steps = Steps(block, xp)
        self._xp = xp

    def __call__(self, operands: Sequence[Any]) -> list[Any]:
        values = self._steps.run({None: None, **dict(zip(self._operands, operands))})
        return [Undefined() if result is None else moved(self._xp, values[result]) for result in self._results]


class _Expanding:
    """Decomposes an op again whenever its operands' types change."""

    def __init__(self, definition: OpDef, attrs: Mapping[str, Any], operand_count: int, xp: Xp) -> None:
        self._definition = definition
        self._attrs = attrs
        self._xp = xp
        self._slots = definition.slots(operand_count)
        self._latest: tuple[Any, Expansion] | None = None

    def __call__(self, operands: Sequence[Any]) -> list[Any]:
        key = [signature_of(slot, value) for slot, value in zip(self._slots, operands)]
        latest = self._latest
        if latest is None or latest[0] != key:
            types = [operand_type(slot, value) for slot, value in zip(self._slots, operands)]
            latest = self._latest = key, Expansion(self._definition, self._attrs, types, self._xp)
        return latest[1](operands)
