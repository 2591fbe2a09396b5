"""Reshape, join, split and repeat."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Sequence
from typing import Any

from newir.dygraph import Tensor, ops
from newir.ir.rules.shapes import axes_in, axis_in
from newir.support.errors import require
from newir.tensor.arguments import Axes, Int, Ints, Name, axis_list, int_list, int_operand, is_list, refuse, tensor_list
from newir.tensor.creation import to_tensor
from newir.tensor.dtypes import as_dtype
from newir.tensor.sharing import is_dense, reshaped_view, scattered_view

__all__ = [
    "as_strided", "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_tensors", "broadcast_to", "cast", "chunk",
    "concat", "crop", "expand", "expand_as", "flatten", "flip", "hstack", "moveaxis", "narrow", "ravel",
    "repeat_interleave", "reshape", "reverse", "roll", "rot90", "slice", "split", "squeeze", "stack", "strided_slice",
    "swapaxes", "t", "tile", "tolist", "transpose", "unbind", "unflatten", "unsqueeze", "unstack", "view", "view_as",
    "vstack",
]  # fmt: skip


def cast(x: Tensor, dtype: Any) -> Tensor:
    return ops.cast(x, dtype=as_dtype(dtype))


def tolist(x: Tensor) -> Any:
    return x.tolist()


def reshape(x: Tensor, shape: Ints, name: Name = None) -> Tensor:
    """0 copies the dimension at that position, and -1 takes what is left."""
    sizes = int_operand(shape)
    return reshaped_view(x, lambda base: ops.reshape(base, sizes)) if is_dense(x) else ops.reshape(x, sizes)


def view(x: Tensor, shape_or_dtype: Ints, name: Name = None) -> Tensor:
    refuse(
        not (is_list(shape_or_dtype) or isinstance(shape_or_dtype, (int, Tensor))),
        "viewing a tensor as another element type",
    )
    return reshape(x, shape_or_dtype)


def view_as(x: Tensor, other: Tensor, name: Name = None) -> Tensor:
    return reshape(x, other.shape)


def ravel(input: Tensor) -> Tensor:
    return reshape(input, [-1])


def _at_least(inputs: Sequence[Any], new_axes: Sequence[Sequence[int]]) -> Any:
    """`new_axes` has those to add for each rank that is too low."""
    tensors = [each if isinstance(each, Tensor) else to_tensor(each) for each in inputs]
    found = [unsqueeze(x, new_axes[x.ndim]) if x.ndim < len(new_axes) else x for x in tensors]
    return found[0] if len(found) == 1 else found


def atleast_1d(*inputs: Any, name: Name = None) -> Any:
    return _at_least(inputs, [[0]])


def atleast_2d(*inputs: Any, name: Name = None) -> Any:
    return _at_least(inputs, [[0, 1], [0]])


def atleast_3d(*inputs: Any, name: Name = None) -> Any:
    return _at_least(inputs, [[0, 1, 2], [0, 2], [2]])


def flatten(x: Tensor, start_axis: int = 0, stop_axis: int = -1, name: Name = None) -> Tensor:
    def take(base: Tensor) -> Tensor:
        return ops.flatten(base, start_axis=start_axis, stop_axis=stop_axis)

    return reshaped_view(x, take) if is_dense(x) else take(x)


def unflatten(x: Tensor, axis: int, shape: Ints, name: Name = None) -> Tensor:
    axis = axis_in(axis, x.ndim)
    return reshape(x, [*x.shape[:axis], *int_list(shape), *x.shape[axis + 1 :]])


def squeeze(x: Tensor, axis: Axes = None, name: Name = None) -> Tensor:
    axes = int_operand(axis)
    return reshaped_view(x, lambda base: ops.squeeze(base, axes))


def unsqueeze(x: Tensor, axis: Ints, name: Name = None) -> Tensor:
    axes = int_operand(axis)
    return reshaped_view(x, lambda base: ops.unsqueeze(base, axes))


def transpose(x: Tensor, perm: Sequence[int], name: Name = None) -> Tensor:
    require(is_list(perm), "transpose takes a list of all the axes")
    order = [axis + len(perm) if axis < 0 else axis for axis in axis_list(perm)]
    back = sorted(range(len(order)), key=order.__getitem__)
    return scattered_view(x, lambda base: ops.transpose(base, perm=order), lambda _, new: ops.transpose(new, perm=back))


def t(input: Tensor, name: Name = None) -> Tensor:
    require(input.ndim <= 2, f"t takes at most 2 dimensions, got {input._type}; use transpose")
    return transpose(input, [1, 0]) if input.ndim == 2 else input


def swapaxes(x: Tensor, axis0: int, axis1: int, name: Name = None) -> Tensor:
    order = list(range(x.ndim))
    first, second = axis_in(axis0, x.ndim), axis_in(axis1, x.ndim)
    order[first], order[second] = second, first
    return transpose(x, order)


def moveaxis(x: Tensor, source: Axes, destination: Axes, name: Name = None) -> Tensor:
    sources, places = ([axis_in(axis, x.ndim) for axis in axis_list(each)] for each in (source, destination))
    require(len(sources) == len(places), f"there are {len(sources)} sources, but {len(places)} destinations")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources)):
        order.insert(place, axis)
    return transpose(x, order)


def as_strided(x: Tensor, shape: Sequence[int], stride: Sequence[int], offset: int = 0, name: Name = None) -> Tensor:
    """A copy. Strides count the elements of `x` in row order, and `offset` counts bytes."""
    return ops.as_strided(x, dims=axis_list(shape), stride=axis_list(stride), offset=offset)


def concat(x: Sequence[Tensor], axis: Int = 0, name: Name = None) -> Tensor:
    return ops.concat(tensor_list(x, "concat"), axis)


def stack(x: Sequence[Tensor], axis: int = 0, name: Name = None) -> Tensor:
    return ops.stack(tensor_list(x, "stack"), axis=operator.index(axis))


def hstack(x: Sequence[Tensor], name: Name = None) -> Tensor:
    parts = [atleast_1d(each) for each in tensor_list(x, "hstack")]
    return concat(parts, 0 if all(each.ndim == 1 for each in parts) else 1)


def vstack(x: Sequence[Tensor], name: Name = None) -> Tensor:
    return concat([atleast_2d(each) for each in tensor_list(x, "vstack")])


def split(x: Tensor, num_or_sections: Ints, axis: Int = 0, name: Name = None) -> Any:
    """A list of equal parts, or of parts of the given sizes, of which one may be -1."""
    if is_list(num_or_sections):
        return ops.split(x, int_list(num_or_sections), axis)
    return chunk(x, num_or_sections, axis)


def chunk(x: Tensor, chunks: Any, axis: Int = 0, name: Name = None) -> Any:
    return ops.split_with_num(x, axis, num=operator.index(chunks))


def unstack(x: Tensor, axis: int = 0, num: int | None = None) -> Any:
    return ops.unstack(x, axis=axis, num=num or 0)


def unbind(input: Tensor, axis: int = 0) -> Any:
    return unstack(input, axis)


def tile(x: Tensor, repeat_times: Ints, name: Name = None) -> Tensor:
    return ops.tile(x, int_operand(repeat_times))


def expand(x: Tensor, shape: Ints, name: Name = None) -> Tensor:
    return ops.expand(x, int_operand(shape))


broadcast_to = expand


def expand_as(x: Tensor, y: Tensor, name: Name = None) -> Tensor:
    return ops.expand(x, y.shape)


def broadcast_tensors(input: Sequence[Tensor], name: Name = None) -> Any:
    return ops.broadcast_tensors(tensor_list(input, "broadcast_tensors"))


def repeat_interleave(x: Tensor, repeats: Int, axis: int | None = None, name: Name = None) -> Tensor:
    x, axis = (flatten(x), 0) if axis is None else (x, axis)
    if not isinstance(repeats, Tensor):
        return ops.repeat_interleave(x, repeats=repeats, axis=axis)
    counts = repeats if repeats.ndim else ops.expand(repeats, [x.shape[axis]])
    return ops.repeat_interleave_with_tensor_index(x, counts, axis=axis)


def flip(x: Tensor, axis: Axes, name: Name = None) -> Tensor:
    return ops.flip(x, axis=axis_list(axis))


reverse = flip


def roll(x: Tensor, shifts: Ints, axis: Axes = None, name: Name = None) -> Tensor:
    return ops.roll(x, int_operand(shifts), axis=axis_list(axis))


def rot90(x: Tensor, k: int = 1, axes: Sequence[int] = (0, 1), name: Name = None) -> Tensor:
    require(len(axes) == len(axes_in(tuple(axes), x.ndim)) == 2, f"a rotation takes two axes, got {axes}")
    x = ops.assign(x)
    for _ in range(k % 4):
        x = moveaxis(flip(x, axes[1]), axes, axes[::-1])
    return x


def slice(input: Tensor, axes: Sequence[int], starts: Ints, ends: Ints) -> Tensor:
    return ops.slice(input, int_operand(starts), int_operand(ends), axes=axis_list(axes))


def narrow(input: Tensor, dim: int, start: Int, length: Int) -> Tensor:
    size = input.shape[dim]
    if not any(isinstance(each, Tensor) for each in (start, length, size)):
        fits = -size <= start <= size and 0 <= length <= (size - start if start >= 0 else -start)
        require(fits, f"axis {dim} of a {input._type} has no {length} elements from {start} on")
    before = (builtins.slice(None),) * axis_in(dim, input.ndim)
    return input[(*before, builtins.slice(start, None))][(*before, builtins.slice(length))]


def strided_slice(x: Tensor, axes: Sequence[int], starts: Ints, ends: Ints, strides: Ints, name: Name = None) -> Tensor:
    return ops.strided_slice(x, *map(int_operand, (starts, ends, strides)), axes=axis_list(axes))


def crop(x: Tensor, shape: Ints | None = None, offsets: Ints | None = None, name: Name = None) -> Tensor:
    return ops.crop(x, int_operand(x.shape if shape is None else shape), int_operand(offsets))
