"""Symbolic sizes: which of the sizes that are known only at run time are the same.

A type says only that a size is unknown. Model code reads sizes again and again and compares them, and each read would
be a few ops and each comparison a branch. So a size is traced back to the value that it first appeared in, and is read
from there once. An op that has no rule here simply gives new sizes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from newir.ir.builder import Builder
from newir.ir.core import Operation, Value
from newir.ir.rules.adjoints import dim_of
from newir.ir.types import TensorType


class Symbol(NamedTuple):
    """The size of one axis of a value."""

    value: Value
    axis: int


#: None where a rule cannot tell.
Size: TypeAlias = int | Symbol | None

_KEEP_SHAPE = frozenset({"pd.assign", "pd.batch_norm", "pd.dropout", "pd.group_norm", "pd.layer_norm", "pd.softmax"})
_KEEP_BATCH = frozenset({
    "pd.bilinear_interp", "pd.conv2d", "pd.conv2d_transpose", "pd.depthwise_conv2d", "pd.nearest_interp", "pd.pool2d",
})  # fmt: skip


class Sizes:
    def __init__(self, is_visible: Callable[[Value], bool]) -> None:
        self._is_visible = is_visible
        self._inherited: dict[Value, Sequence[Size]] = {}
        #: The 0-D value that holds each size which has been read, and the other way round.
        self._scalars: dict[Symbol, Value] = {}
        self._symbols: dict[Value, Symbol] = {}

    def of(self, value: Value) -> list[int | Symbol]:
        """The sizes of a tensor whose rank is known."""
        while cut := value.producer("builtin.stop_gradient"):
            value = cut.inputs[0]
        sizes = [Symbol(value, axis) if dim is None else dim for axis, dim in enumerate(value.tensor.dims)]
        for axis, inherited in enumerate(self._inherited.get(value, ())):
            if isinstance(sizes[axis], Symbol) and isinstance(inherited, Symbol):
                sizes[axis] = inherited
        return sizes

    def scalar(self, b: Builder, symbol: Symbol) -> Value:
        """The 0-D value that holds a size. It is built unless an earlier one can be used here."""
        found = self._scalars.get(symbol)
        if found is None or not self._is_visible(found):
            found = self._scalars[symbol] = b.reshape(dim_of(b, *symbol), [])
            self._symbols[found] = symbol
        return found

    def note(self, op: Operation, results: Sequence[Value]) -> None:
        """Record which sizes an op passes on. `results` are its first result, or the elements of that."""
        if all(_has_rank(each) and None in each.tensor.dims for each in results):
            sizes = self._rule(op, results[0].tensor.rank)
            self._inherited.update(dict.fromkeys(results, sizes))

    def _rule(self, op: Operation, rank: int) -> Sequence[Size]:
        """The sizes of the result, from the first axis and as far as they are known."""
        if not op.inputs or not _has_rank(op.inputs[0]):
            return ()
        first = self.of(op.inputs[0])
        are_ranked = all(map(_has_rank, op.inputs))
        if op.name in _KEEP_SHAPE:
            return first
        if op.name in ("pd.conv2d", "pd.depthwise_conv2d") and _keeps_image_size(op):
            channels = 1 if op.attrs["data_format"] == "NCHW" else 3
            return [None if axis == channels else size for axis, size in enumerate(first)]
        if op.name in _KEEP_BATCH:
            return first[:1]
        if op.definition.elementwise and are_ranked:
            return _broadcast([self.of(each) for each in op.inputs], rank)
        match op.name:
            case "pd.transpose":
                return [first[axis] for axis in op.attrs["perm"]]
            case "pd.embedding" if rank == len(first) + 1:
                return first
            case "pd.flatten" if first:
                return first[: op.attrs["start_axis"] % len(first)]
            case "pd.split" | "pd.split_with_num" if op.operand("axis").tensor.contents is not None:
                return first[: op.operand("axis").tensor.item % rank]
            case "pd.matmul" if are_ranked:
                return self._product(op, rank)
            case "pd.reshape":
                return self._reshaped(op)
        return ()

    def _product(self, op: Operation, rank: int) -> Sequence[Size]:
        x, y = map(self.of, op.inputs)
        if len(x) < 2 or len(y) < 2:
            return ()
        rows = x[-1] if op.attrs["transpose_x"] else x[-2]
        columns = y[-2] if op.attrs["transpose_y"] else y[-1]
        return [*_broadcast([x[:-2], y[:-2]], rank - 2), rows, columns]

    def _reshaped(self, op: Operation) -> Sequence[Size]:
        """The entries of the new shape that are sizes themselves. Any other number might be -1."""
        packed = op.operand("shape").producer("builtin.pack_ints")
        entries = packed.inputs[0].producer("builtin.combine") if packed else None
        return [self._symbols.get(entry) for entry in entries.inputs] if entries else ()


def _has_rank(value: Value) -> bool:
    return isinstance(value.type, TensorType) and value.type.shape is not None


def _keeps_image_size(conv: Operation) -> bool:
    attrs = conv.attrs
    window = conv.operand("filter").tensor.shape
    if window is None or None in window or attrs["padding_algorithm"] != "EXPLICIT" or set(attrs["strides"]) != {1}:
        return False
    paddings = attrs["paddings"]
    totals = [2 * each for each in paddings] if len(paddings) == 2 else [sum(paddings[:2]), sum(paddings[2:])]
    spans = [spacing * (taps - 1) for spacing, taps in zip(attrs["dilations"], window[2:]) if taps is not None]
    return totals == spans


def _broadcast(shapes: Sequence[Sequence[int | Symbol]], rank: int) -> list[Size]:
    found: list[Size] = []
    for axis in range(-rank, 0):
        sizes = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        found.append(sizes.pop() if len(sizes) == 1 else None)
    return found
