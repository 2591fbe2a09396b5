"""Read the sizes and the views of a lowered program back as symbols, for a pass to reason about."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Collection, Iterable, Mapping

from newir.executor.compiler.lowering.emitter import ProgramEmitter
from newir.executor.dialect import ARITHMETIC
from newir.ir.core import Operation, Value
from newir.ir.types import BufferType, SizeType
from newir.kernels import sizes
from newir.kernels.buffer import Buffer
from newir.kernels.sizes import Size

_POLYNOMIAL: dict[object, Callable[[Size, Size], Size]] = {
    ARITHMETIC["add"]: operator.add,
    ARITHMETIC["subtract"]: operator.sub,
    ARITHMETIC["multiply"]: operator.mul,
}
_MOVABLE = ("mem.alloc", "mem.view", "mem.import", "kernel.check", "builtin.get_parameter")
_DEEPEST = 24  # ops; beyond it a size is taken as an unknown


class Symbols:
    """It sees through sums and products. Any other size is an unknown, so equal symbols still mean equal sizes."""

    def __init__(self) -> None:
        self._sizes: dict[Value, Size] = {}

    def size(self, value: Value, depth: int = 0) -> Size:
        assert isinstance(value.type, SizeType)
        if value.type.known is not None:
            return value.type.known
        if value not in self._sizes:
            op = value.producer()
            found: Size | None = None
            if op and op.definition in _POLYNOMIAL and depth < _DEEPEST:
                found = _POLYNOMIAL[op.definition](*(self.size(operand, depth + 1) for operand in op.inputs))
            if found is None or sizes.weight(found) > _DEEPEST**2:
                found = sizes.variable(len(self._sizes), -math.inf)
            self._sizes[value] = found
        return self._sizes[value]

    def buffer(self, value: Value) -> Buffer | None:
        return describe(value, self.size)


def describe(buffer: Value, symbol: Callable[[Value], Size]) -> Buffer | None:
    """None for a buffer whose extents no op spells out: one that comes from control flow."""
    assert isinstance(buffer.type, BufferType)
    extents = extents_of(buffer)
    if extents is None:
        return None
    shape = [*map(symbol, extents)]
    if view := buffer.producer("mem.view"):
        base, offset, *rest = view.inputs
        return Buffer(base, buffer.type.dtype, shape, [*map(symbol, rest[len(shape) :])], symbol(offset))
    return Buffer(buffer, buffer.type.dtype, shape)


def extents_of(buffer: Value) -> list[Value] | None:
    assert isinstance(buffer.type, BufferType)
    op = buffer.producer("mem.alloc", "mem.import", "mem.resize", "mem.undefined", "mem.view")
    if op is None:
        return None
    rank = len(buffer.type.shape)
    return op.inputs[2 : 2 + rank] if op.name == "mem.view" else op.inputs[len(op.inputs) - rank :]


class Variables:
    """The sizes and the buffers of a program, as the symbols of an emitter that adds ops to it."""

    def __init__(self, e: ProgramEmitter[None], copies: Mapping[Value, Value] | None = None) -> None:
        self._e = e
        self._copies = {} if copies is None else copies
        self._symbols: dict[Value, Size] = {}

    def size(self, value: Value) -> Size:
        assert isinstance(value.type, SizeType)
        if value not in self._symbols:
            known = value.type.known
            self._symbols[value] = self._e.variable(self._copies.get(value, value)) if known is None else known
        return self._symbols[value]

    def buffer(self, value: Value) -> Buffer:
        described = describe(value, self.size)
        assert described is not None
        return described


def is_movable(op: Operation) -> bool:
    """Whether it may stand between launches, and can as well come before all of them."""
    return op.name in _MOVABLE or op.is_fixed or (op.name.startswith("size.") and op.name != "size.items")


def is_only_used_by(base: Value, ops: Collection[Operation]) -> bool:
    views = [base, *(user.result for user in base.users if user.name == "mem.view")]
    return all(user in ops or user.name == "mem.view" for view in views for user in view.users)


def erase_unused(buffers: Iterable[Value]) -> None:
    """Those that are views or allocations. List a view before its base."""
    for buffer in buffers:
        unused = buffer.producer("mem.view", "mem.alloc")
        if unused and unused.block and not unused.is_used:
            unused.erase()
