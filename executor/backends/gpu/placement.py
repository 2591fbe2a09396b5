"""Which values of a GPU program stay on the host.

Sizes are known there, and conditions and sizes are read there. So small arithmetic stays there too if it starts from
sizes alone, or if the host needs its result and can work that out without waiting for the GPU.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from typing import NamedTuple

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
    EITHER = 2  # small, and from inputs or state: on the GPU unless the host needs it
    GPU = 3


class _Flow(NamedTuple):
    """A value, the least level that it can have, and the values that it comes from."""

    value: Value
    lowest: _Level
    sources: Sequence[Value] = ()


def readings(op: Operation) -> list[str]:
    """How the op reads each operand: for its "shape", on the "host", or as "data". A condition is read on the host."""
    ways: list[str] = [reading(op.definition, slot) for slot in op.definition.slots(len(op.operands))]
    yields_condition = op.name == "cf.yield" and op.parent is not None and op.parent.name == "pd.while"
    return ["host", *ways[1:]] if op.regions or yields_condition else ways


def _read(op: Operation, way: str) -> list[Value]:
    """The operands that the op reads in this way."""
    return [value for value, each in zip(op.operands, readings(op)) if value and each == way]


def host_values(program: Program) -> set[Value]:
    """The values that stay on the host. All the others are on the GPU."""
    ops = list(program.walk())
    host_args = {arg for arg in program.block.args if isinstance(arg.type, TensorType) and arg.type.place == HOST}
    flows = [
        _Flow(arg, _Level.SIZE if arg in host_args and _is_small(arg.type) else _Level.GPU)
        for arg in program.block.args
    ]
    flows += [flow for op in ops for flow in _flows(op)]
    levels = _levels(flows)
    sources = {flow.value: flow.sources for flow in flows}

    # From the sizes and from what the host reads, go back through all that need not be on the GPU.
    found = set(host_args)
    pending = [value for value, level in levels.items() if level is _Level.SIZE]
    pending += [value for op in ops for value in _read(op, "host")]
    while pending:
        value = pending.pop()
        if value not in found and levels[value] is not _Level.GPU:
            found.add(value)
            pending += sources[value]
    found.update(value for op in ops if op.definition.host for value in op.results)
    _add_fixed([op for op in ops if op.is_fixed], found)
    return found


def _add_fixed(ops: Sequence[Operation], on_host: set[Value]) -> None:
    """Put arithmetic on weights on the host. What is made from nothing is made on the GPU, if it is used only there."""
    for op in ops:
        is_weight = op.name in ("builtin.constant", "builtin.frozen_parameter")
        if is_weight or not on_host.isdisjoint(_read(op, "data")):
            on_host.update(op.results)
    for op in reversed(ops):
        users = [user for value in op.results for user in value.users]
        if any(user.results and user.result in on_host for user in users):
            on_host.update(op.results)


def _levels(flows: Sequence[_Flow]) -> dict[Value, _Level]:
    """Each value's level. Loops carry levels backwards, so this goes round until none rises."""
    levels = {flow.value: flow.lowest for flow in flows}
    has_risen = True
    while has_risen:
        has_risen = False
        for value, _, sources in flows:
            level = max((levels[source] for source in sources), default=_Level.CONSTANT)
            if level > levels[value]:
                levels[value] = level
                has_risen = True
    return levels


def _flows(op: Operation) -> Iterator[_Flow]:
    """One for each value that the op defines. An op's results have one level, and so have a loop's forms of a value."""
    if op.name == "pd.if":
        for result, *yielded in zip(op.results, *(region.block.yielded for region in op.regions)):
            yield _Flow(result, _lowest_if_carried(result), yielded)
    elif op.name == "pd.while":
        body = op.regions[0].block
        for arg, result, first, following in zip(body.args, op.results, op.inputs[1:], body.yielded[1:]):
            yield _Flow(arg, _lowest_if_carried(arg), [first, following, result])
            yield _Flow(result, _lowest_if_carried(result), [arg])
    elif op.results:
        data = [] if op.result.fixed else _read(op, "data")
        lowest = _lowest(op, data)
        siblings = op.results if len(op.results) > 1 else ()
        for result in op.results:
            yield _Flow(result, lowest, [*data, *siblings])


def _lowest_if_carried(value: Value) -> _Level:
    return _Level.GPU if _is_small(value.type) is False else _Level.CONSTANT


def _lowest(op: Operation, data: Sequence[Value]) -> _Level:
    """The least level of a plain op's results. `data` are the operands whose elements it reads."""
    if op.name in SIZE_OPS:
        return _Level.SIZE
    small = [_is_small(result.type) for result in op.results]
    keeps_small = bool(data) and (op.definition.elementwise or op.name in _KEEPS_SMALL)
    needs_kernel = bool(data) and not (op.definition.compute or op.definition.expand)  # it has no reference
    if needs_kernel or False in small or (None in small and not keeps_small):
        return _Level.GPU
    if op.result.fixed or data:
        return _Level.CONSTANT
    return _Level.SIZE if op.definition.host else _Level.EITHER


def _is_small(type_: Type) -> bool | None:
    """Whether it has few enough elements for the host, or None if that is not known."""
    if isinstance(type_, TensorType):
        return None if type_.size is None else type_.size <= MAX_KNOWN
    if isinstance(type_, ListType):
        if type_.elements is None:
            return None
        answers = [_is_small(element) for element in type_.elements]
        if False in answers:
            return False
        return None if None in answers else True
    return not isinstance(type_, ArrayType)
