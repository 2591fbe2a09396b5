"""`x[index]` and `x[index] = value`.

As in Paddle 2.6, and unlike NumPy, the integers, slices and Nones of an index apply first. Its lists, masks and tensors
of positions then pick from what is left.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from newir.dygraph import Tensor, apply, is_tracing, ops, rebind, view
from newir.ir.types import I64
from newir.support.errors import OpError
from newir.tensor.arguments import is_list
from newir.tensor.creation import to_tensor
from newir.tensor.promotion import as_type
from newir.tensor.sharing import scattered_view

_FAR = 2**31 - 1  # legacy ops hold their bounds in 32 bits


class IndexingError(OpError, IndexError):
    """An index does not fit its tensor."""


def get_item(x: Tensor, index: Any) -> Tensor:
    parsed = _Index(x, index)
    if not parsed.picks:
        return (view if parsed.is_dense else scattered_view)(x, parsed.take, parsed.put)
    return _Picks(parsed.take(x) if parsed.axes or parsed.new_axes else x, parsed.picks).get()


def set_item(x: Tensor, index: Any, value: Any) -> None:
    parsed = _Index(x, index)
    value = as_type(value, x.dtype) if isinstance(value, Tensor) else to_tensor(value, x.dtype)
    if parsed.picks:
        value = _Picks(parsed.take(x), parsed.picks).set(value)
    rebind(x, parsed.put(x, value))


def _position(item: Any) -> Any:
    """An integer or, if only the run will tell it, a tensor that no later change to `item` reaches."""
    if isinstance(item, Tensor) and is_tracing() and item.dtype.kind in "iu":
        return ops.cast(item, dtype=I64)
    try:
        return max(-_FAR, min(operator.index(item), _FAR))
    except TypeError:
        raise IndexingError(f"an index must be made of integers, slices, None, ... and masks, got {item!r}") from None


def _normal(item: Any) -> Any:
    """None, an ellipsis, a slice, a position, or a tensor in a list, which picks."""
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, (bool, np.bool_, np.ndarray)) or is_list(item):
        item = to_tensor(item, I64 if is_list(item) and not len(item) else None)
    if isinstance(item, Tensor) and (item.dtype.kind == "b" or (item.dtype.kind in "iu" and item.ndim)):
        return [item]
    return _position(item)


def _width(item: Any) -> int:
    """How many axes of the tensor an item stands for."""
    if isinstance(item, list) and item[0].dtype.kind == "b":
        return int(item[0].ndim)
    return item is not None and item is not ...


def _after(position: Any) -> Any:
    """The end of the slice that holds just this position. Paddle's ops do not all take 0 for that of -1."""
    return (
        ops.where(ops.equal(position, -1), _FAR, position + 1) if isinstance(position, Tensor) else position + 1 or _FAR
    )


def _bounds(item: slice) -> tuple[Any, Any, Any]:
    step = 1 if item.step is None else _position(item.step)
    backward = ops.cast(step < 0, dtype=I64) if isinstance(step, Tensor) else int(step < 0)
    start = -backward if item.start is None else _position(item.start)
    return start, (1 - 2 * backward) * _FAR if item.stop is None else _position(item.stop), step


class _Index:
    def __init__(self, x: Tensor, index: Any) -> None:
        self.axes: list[int] = []
        self.bounds: list[tuple[Any, Any, Any]] = []
        self.dropped: list[int] = []
        self.new_axes: dict[int, int] = {}  # by its place in the result, the axis of `x` that each comes before
        self.picks: dict[int, Tensor] = {}  # by axis of the result
        items = [_normal(item) for item in (index if isinstance(index, tuple) else (index,))]
        dims = x._type.shape
        axis = 0
        out = 0
        if sum(item is ... for item in items) > 1 or (dims is not None and sum(map(_width, items)) > len(dims)):
            raise IndexingError(f"the index has too many entries for a {x._type}")
        for item in items:
            width = x.ndim - sum(map(_width, items)) if item is ... else _width(item)
            if item is None or (isinstance(item, list) and not width):
                self.new_axes[out] = axis
            if isinstance(item, list):
                self.picks[out] = item[0] if width else ops.reshape(item[0], [1])
            elif isinstance(item, slice):
                if any(each is not None for each in (item.start, item.stop, item.step)):
                    self._add(axis, _bounds(item))
            elif item is not None and item is not ...:
                size = None if dims is None else dims[axis]
                if isinstance(item, int) and size is not None and not -size <= item < size:
                    raise IndexingError(f"the index {item} is out of range for axis {axis} of a {x._type}")
                self._add(axis, (item, _after(item), 1))
                self.dropped.append(axis)
                out -= 1
            axis = axis + width
            out = out + (width if item is ... else width or 1)

    def _add(self, axis: int, bounds: tuple[Any, Any, Any]) -> None:
        self.axes.append(axis)
        self.bounds.append(bounds)

    @property
    def _is_stepless(self) -> bool:
        return all(isinstance(step, int) and step == 1 for _, _, step in self.bounds)

    @property
    def is_dense(self) -> bool:
        leading = list(range(len(self.axes)))
        return self._is_stepless and self.axes == leading and self.dropped in (leading, leading[:-1])

    def _columns(self) -> list[list[Any]]:
        return [[each[column] for each in self.bounds] for column in range(3)]

    def take(self, x: Tensor) -> Tensor:
        starts, ends, steps = self._columns()
        if not self.axes:
            return ops.unsqueeze(x, list(self.new_axes)) if self.new_axes else ops.assign(x)
        if self._is_stepless:
            x = ops.slice(x, starts, ends, axes=self.axes, decrease_axis=self.dropped)
        else:
            x = ops.strided_slice(x, starts, ends, steps, axes=self.axes, decrease_axis=self.dropped)
        return ops.unsqueeze(x, list(self.new_axes)) if self.new_axes else x

    def put(self, x: Tensor, value: Tensor) -> Tensor:
        if not self.axes:
            return ops.reshape(ops.expand(value, self.take(x).shape), x.shape)
        if is_tracing():
            _require_inside(x, {axis: self.bounds[self.axes.index(axis)][0] for axis in self.dropped})
        attrs = {"axes": self.axes, "decrease_axes": self.dropped, "none_axes": list(self.new_axes.values())}
        return ops.set_value_with_tensor(x, value, *self._columns(), **attrs)


def _require_inside(x: Tensor, positions: dict[int, Any]) -> None:
    """The op that assigns skips a position that is out of range, which is an error here."""
    for axis, position in positions.items():
        if isinstance(position, Tensor) or isinstance(x.shape[axis], Tensor):
            inside = ops.logical_and(position >= -x.shape[axis], position < x.shape[axis])
            apply("pd.assert", inside, None, message=f"an index is out of range for axis {axis}")


class _Picks:
    """Tensors of positions along some axes of `x`, which are broadcast together."""

    def __init__(self, x: Tensor, picks: dict[int, Tensor]) -> None:
        self._x = x
        self._picks = picks
        for axis, mask in picks.items():
            sizes = zip(x._type.dims[axis:], mask._type.dims) if mask.dtype.kind == "b" else ()
            if any(size != other and None not in (size, other) for size, other in sizes):
                raise IndexingError(f"a mask {mask._type} does not fit a {x._type} from axis {axis} on")

    def _positions(self) -> dict[int, Tensor]:
        positions: dict[int, Tensor] = {}
        for axis, pick in self._picks.items():
            columns = ops.unstack(ops.nonzero(pick), axis=1) if pick.dtype.kind == "b" else [as_type(pick, I64)]
            positions.update(enumerate(columns, axis))
        return positions

    def _orders(self, positions: dict[int, Tensor]) -> tuple[list[int], list[int]]:
        """The transposes that put the picked axes first, and that put their broadcast shape in their place."""
        axes = list(positions)
        count = max(each.ndim for each in positions.values())
        rest = [axis for axis in range(self._x.ndim) if axis not in axes]
        at = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0  # it stays first if they are not neighbours
        return axes + rest, [*range(count, count + at), *range(count), *range(count + at, count + len(rest))]

    def get(self) -> Tensor:
        positions = self._positions()
        (axis, first), *others = positions.items()
        if not others and first.ndim == 1:
            return ops.gather(self._x, first, axis)
        front, place = self._orders(positions)
        index = ops.stack(ops.broadcast_tensors(list(positions.values())) if others else [first], axis=-1)
        return _permuted(ops.gather_nd(_permuted(self._x, front), index), place)

    def set(self, value: Tensor) -> Tensor:
        (axis, mask), *others = self._picks.items()
        if not others and mask.dtype.kind == "b" and value._type.size == 1:  # no size then depends on the mask
            trailing = range(mask.ndim, self._x.ndim - axis)
            mask = ops.expand(ops.unsqueeze(mask, list(trailing)) if trailing else mask, self._x.shape)
            return ops.where(mask, ops.reshape(value, []), self._x)
        positions = self._positions()
        front, place = self._orders(positions)
        if place != sorted(place):
            value = ops.reshape(value, [1] * (len(place) - value.ndim) + value.shape)
            value = _permuted(value, np.argsort(place).tolist())
        changed = ops.index_put(_permuted(self._x, front), list(positions.values()), value)
        return _permuted(changed, np.argsort(front).tolist())


def _permuted(x: Tensor, order: list[int]) -> Tensor:
    return x if order == sorted(order) else ops.transpose(x, perm=order)
