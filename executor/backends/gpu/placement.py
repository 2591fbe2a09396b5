"""Which values of a GPU program stay on the host.

Sizes are known there, and conditions and sizes are read there. So small arithmetic stays there too if it starts from
sizes alone, or if the host needs its result and can work that out without waiting for the card.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from newir.ir.core import Operation, Program, Value
from newir.ir.runtime.transfer import HOST, SIZE_OPS, reading
from newir.ir.types import MAX_KNOWN, ArrayType, ListType, TensorType, Type

#: Beside elementwise ops, these keep small operands small even where the result's size is not known.
_KEEPS_SMALL = """builtin.combine builtin.slice fused.map pd.assign pd.cast pd.cast_like pd.concat pd.gather pd.prod
    pd.reshape pd.select_input pd.slice pd.split pd.squeeze pd.stack pd.strided_slice pd.sum pd.unsqueeze""".split()  # noqa: SIM905


class _Level(enum.IntEnum):
    """A value has the highest level of those that it comes from."""

    CONSTANT = 0
    SIZE = 1  # on the host
    EITHER = 2  # small, and from inputs or state: on the card unless the host needs it
    CARD = 3


#: A value, its lowest level, and the values that it comes from.
_Flow: TypeAlias = tuple[Value, _Level, Sequence[Value]]


def readings(op: Operation) -> list[str]:
    """How the op reads each operand, as `reading` says."""
    ways: list[str] = [reading(op.definition, slot) for slot in op.definition.slots(len(op.operands))]
    is_next_condition = op.name == "cf.yield" and op.parent is not None and op.parent.name == "pd.while"
    return ["host", *ways[1:]] if op.regions or is_next_condition else ways


def _read(op: Operation, way: str) -> list[Value]:
    return [value for value, each in zip(op.operands, readings(op)) if value and each == way]


def host_values(program: Program) -> set[Value]:
    """All the others are on the card."""
    flows = [(arg, _Level.SIZE if _is_host_size(arg.type) else _Level.CARD, ()) for arg in program.block.args]
    every = [*flows, *(flow for op in program.walk() for flow in _flows(op))]
    levels, sources = _levels(every), {value: origins for value, _, origins in every}
    pending = [value for value, level in levels.items() if level is _Level.SIZE]
    pending += [value for op in program.walk() for value in _read(op, "host")]
    found = {arg for arg in program.block.args if isinstance(arg.type, TensorType) and arg.type.place == HOST}
    while pending:
        if (value := pending.pop()) not in found and levels[value] is not _Level.CARD:
            found.add(value)
            pending += sources[value]
    found.update(value for op in program.walk() if op.definition.host for value in op.results)
    _add_fixed([op for op in program.walk() if op.is_fixed], found)
    return found


def _add_fixed(ops: Sequence[Operation], on_host: set[Value]) -> None:
    """Arithmetic on weights is done on the host. What is made from nothing is made on the card, if used only there."""
    for op in ops:
        if op.name in ("builtin.constant", "builtin.frozen_parameter") or not on_host.isdisjoint(_read(op, "data")):
            on_host.update(op.results)
    for op in reversed(ops):
        if any(user.results and user.result in on_host for value in op.results for user in value.users):
            on_host.update(op.results)


def _levels(flows: Sequence[_Flow]) -> dict[Value, _Level]:
    """Loops carry levels backwards, so this goes round until nothing rises."""
    levels, has_risen = {value: lowest for value, lowest, _ in flows}, True
    while has_risen:
        has_risen = False
        for value, _, sources in flows:
            if (level := max(map(levels.__getitem__, sources), default=_Level.CONSTANT)) > levels[value]:
                levels[value], has_risen = level, True
    return levels


def _flows(op: Operation) -> Iterator[_Flow]:
    if op.name == "pd.if":
        for result, *yielded in zip(op.results, *(region.block.yielded for region in op.regions)):
            yield result, _joined(result), yielded
    elif op.name == "pd.while":
        body = op.regions[0].block
        for arg, result, first, following in zip(body.args, op.results, op.inputs[1:], body.yielded[1:]):
            yield arg, _joined(arg), [first, following, result]
            yield result, _joined(result), [arg]
    elif op.results:
        data = [] if op.result.fixed else _read(op, "data")
        lowest, siblings = _lowest(op, data), op.results if op.results[1:] else ()
        yield from ((result, lowest, [*data, *siblings]) for result in op.results)


def _joined(value: Value) -> _Level:
    return _Level.CARD if _is_small(value.type) is False else _Level.CONSTANT


def _lowest(op: Operation, data: Sequence[Value]) -> _Level:
    if op.name in SIZE_OPS:
        return _Level.SIZE
    small = [_is_small(result.type) for result in op.results]
    keeps_small = bool(data) and (op.definition.elementwise or op.name in _KEEPS_SMALL)
    needs_card = bool(data) and not (op.definition.compute or op.definition.expand)  # it has only a tuned kernel
    if needs_card or False in small or (None in small and not keeps_small):
        return _Level.CARD
    if op.result.fixed or data:
        return _Level.CONSTANT
    return _Level.SIZE if op.definition.host else _Level.EITHER


def _is_small(type_: Type) -> bool | None:
    """None if that is not known."""
    if isinstance(type_, TensorType):
        return None if type_.size is None else type_.size <= MAX_KNOWN
    if isinstance(type_, ListType):
        each = [None] if type_.elements is None else [*map(_is_small, type_.elements)]
        return False if False in each else None if None in each else True
    return not isinstance(type_, ArrayType)


def _is_host_size(type_: Type) -> bool:
    return isinstance(type_, TensorType) and type_.place == HOST and bool(_is_small(type_))
