"""Ops that keep a tensor's elements and change how they are indexed, and ops that read its shape."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from newir.ir.rules.adjoints import Gradients, negated, reshape_like
from newir.ir.rules.shapes import axis_in, show, without
from newir.ir.samples import f32, i64, sample
from newir.ir.schema import op
from newir.ir.signature import IntArray, Ints, Tensor, Xp
from newir.ir.types import BOOL, I32, I64, Array, Dim, DType, Shape, TensorType, product
from newir.support.errors import OpError, require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


def _shape_vector(x: TensorType, dtype: DType) -> TensorType:
    return TensorType(dtype, (None,)) if x.shape is None else TensorType(dtype, (x.rank,), x.shape)


@op("pd.shape", unranked=True, shape_only=["input"], samples=[sample(f32[2, 0, 3]), sample(f32[()])])
def shape(input: Tensor) -> Tensor:
    return _shape_vector(input, I32)


@op("pd.shape64", unranked=True, shape_only=["input"], samples=[sample(f32[2, 3])])
def shape64(input: Tensor) -> Tensor:
    return _shape_vector(input, I64)


@shape.reference
@shape64.reference
def _shape_reference(xp: Xp, input: Array) -> Array:
    return input.shape


@op("pd.numel", unranked=True, shape_only=["x"], samples=[sample(f32[2, 3]), sample(f32[()])])
def numel(x: Tensor) -> Tensor:
    return TensorType(I64, (), (x.size,))


@numel.reference
def _numel_reference(xp: Xp, x: Array) -> Array:
    return x.size


@op("pd.is_empty", unranked=True, samples=[sample(f32[2, 0]), sample(i64[1])])
def is_empty(x: Tensor) -> Tensor:
    return TensorType(BOOL, ())


is_empty.decomposition(lambda b, x: b.equal(b.numel(x), 0))


@op("pd.share_data", unranked=True, samples=[sample(f32[2])])
def share_data(x: Tensor) -> Tensor:
    return x


share_data.decomposition(lambda b, x: b.assign(x))


@op("pd.xshape", shape_only=["x"], samples=[sample(f32[2, 3])])
def xshape(x: Tensor) -> Tensor:
    """An empty tensor of shape `[0, *x.shape]`: how legacy programs pass a shape to a gradient op."""
    return x.with_shape((0, *x.dims))


@xshape.reference
def _xshape_reference(xp: Xp, x: Array) -> Array:
    return xp.empty((0, *x.shape), x.dtype)


xshape.no_gradient()


def _reshaped(source: Shape | None, target: Sequence[Dim]) -> Shape:
    if target.count(-1) > 1 or any(dim is not None and dim < -1 for dim in target):
        raise OpError(f"a target shape may hold one -1 and no other negative number, got {show(target)}")
    if source is None:
        return tuple(None if dim in (0, -1) else dim for dim in target)
    copied = [axis for axis, dim in enumerate(target) if dim == 0 and axis < len(source)]
    if 0 in target[len(source) :] and product(source) not in (0, None):
        raise OpError(f"a 0 in {show(target)} has no dimension of {show(source)} to copy")
    dims = [source[axis] if axis in copied else dim for axis, dim in enumerate(target)]
    # Copied dimensions cancel out, so -1 can be found even where they are unknown.
    unknown = [axis for axis in copied if source[axis] is None]
    size = product(without(source, *unknown))
    rest = product([dim for dim in without(tuple(dims), *unknown) if dim != -1])
    if size is None or rest is None:
        return tuple(None if dim == -1 else dim for dim in dims)
    if (rest == 0 or size % rest) if -1 in dims else size != rest:
        if 0 in source and 0 in target and -1 not in target:
            return tuple(target)
        raise OpError(f"cannot reshape {show(source)} to {show(target)}")
    return tuple(size // rest if dim == -1 else dim for dim in dims)


@op("pd.reshape", unranked=True, moves_data=True, samples=[sample(f32[2, 3, 4], [0, -1, 2]), sample(i64[1], [])])
def reshape(x: Tensor, shape: IntArray) -> Tensor:
    """0 copies the dimension at that position, unless an empty tensor needs it to be 0. -1 takes what is left."""
    return x.with_shape(None if shape.items is None else _reshaped(x.shape, shape.items))


@reshape.reference
def _reshape_reference(xp: Xp, x: Array, shape: Ints) -> Array:
    return x.reshape(_reshaped(x.shape, shape))


@op(
    "pd.flatten",
    moves_data=True,
    samples=[sample(f32[2, 3, 4], stop_axis=-1), sample(f32[()], start_axis=0, stop_axis=0)],
)
def flatten(x: Tensor, *, start_axis: int = 1, stop_axis: int = 1) -> Tensor:
    start, stop = axis_in(start_axis, x.rank), axis_in(stop_axis, x.rank)
    require(start <= stop, f"start_axis {start_axis} is after stop_axis {stop_axis}")
    return x.with_shape((*x.dims[:start], product(x.dims[start : stop + 1]), *x.dims[stop + 1 :]))


@flatten.reference
def _flatten_reference(xp: Xp, x: Array, *, start_axis: int, stop_axis: int) -> Array:
    start, stop = axis_in(start_axis, x.ndim), axis_in(stop_axis, x.ndim) + 1
    return x.reshape(*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:])


def _squeezed(shape: Shape, axes: Ints, strict: bool) -> Shape | None:
    listed = [axis_in(axis, len(shape)) for axis in axes] if axes else range(len(shape))
    if strict and axes and shape:
        require(
            all(shape[axis] in (1, None) for axis in listed), f"the axes {list(axes)} of {show(shape)} are not all 1"
        )
        return without(shape, *listed)
    if shape and any(shape[axis] is None for axis in listed):
        return None
    return without(shape, *(axis for axis in listed if shape and shape[axis] == 1))


@op("pd.squeeze", unranked=True, moves_data=True, samples=[sample(f32[1, 3, 1], []), sample(f32[2, 1, 1], [0, -1])])
def squeeze(x: Tensor, axis: IntArray, *, strict: bool = False) -> Tensor:
    """Drop the listed axes (all, if none is listed) that have size 1. If `strict`, a listed axis must have."""
    return x.with_shape(None if x.shape is None or axis.contents is None else _squeezed(x.shape, axis.contents, strict))


@squeeze.reference
def _squeeze_reference(xp: Xp, x: Array, axis: Ints, *, strict: bool) -> Array:
    return x.reshape(_squeezed(x.shape, axis, strict))


def _unsqueezed(shape: Shape, axes: Ints) -> Shape:
    dims = list(shape)
    for axis in axes:
        dims.insert(axis_in(axis, len(dims) + 1), 1)
    return tuple(dims)


@op("pd.unsqueeze", unranked=True, moves_data=True, samples=[sample(f32[2, 3], [2, 0]), sample(i64[()], [-1])])
def unsqueeze(x: Tensor, axis: IntArray) -> Tensor:
    """Insert axes of size 1, one by one in the given order."""
    if x.shape is None or axis.items is None:
        return x.with_shape(None)
    return x.with_shape((None,) * (x.rank + len(axis.items)) if None in axis.items else _unsqueezed(x.dims, axis.items))


@unsqueeze.reference
def _unsqueeze_reference(xp: Xp, x: Array, axis: Ints) -> Array:
    return x.reshape(_unsqueezed(x.shape, axis))


@reshape.gradient
@flatten.gradient
@squeeze.gradient
@unsqueeze.gradient
def _reshape_gradient(b: "Builder", dout: "Value", x_like: "Value") -> Gradients:
    return {"x": reshape_like(b, dout, x_like)}


@op("pd.transpose", unranked=True, moves_data=True, samples=[sample(f32[2, 3, 4], perm=[2, 0, 1])])
def transpose(x: Tensor, *, perm: Ints) -> Tensor:
    dims = (None,) * len(perm) if x.shape is None else x.shape
    if sorted(perm) != list(range(len(dims))):
        raise OpError(f"{list(perm)} is not a permutation of the axes of {show(dims)}")
    return x.with_shape([dims[axis] for axis in perm])


@transpose.reference
def _transpose_reference(xp: Xp, x: Array, *, perm: Ints) -> Array:
    return x.transpose(perm)


transpose.gradient(lambda b, dout, *, perm: {"x": b.transpose(dout, perm=[*map(perm.index, range(len(perm)))])})


def _listed(axes: Ints, rank: int) -> Ints:
    return tuple({axis_in(axis, rank) for axis in axes})


@op("pd.reverse", moves_data=True, samples=[sample(f32[2, 3, 4], [0, -1]), sample(i64[()], [])])
def reverse(x: Tensor, axis: IntArray) -> Tensor:
    """An axis that is listed twice is reversed once."""
    _listed(axis.contents or (), x.rank)
    return x.with_shape(x.shape)


@reverse.reference
def _reverse_reference(xp: Xp, x: Array, axis: Ints) -> Array:
    return xp.flip(x, _listed(axis, x.ndim)) if x.ndim else x


reverse.gradient(lambda b, dout, axis: {"x": b.reverse(dout, axis)})


@op("pd.flip", samples=[sample(f32[2, 3], axis=[1])])
def flip(x: Tensor, *, axis: Ints) -> Tensor:
    _listed(axis, x.rank)
    return x.with_shape(x.shape)


flip.decomposition(lambda b, x, *, axis: b.reverse(x, axis))


@op("pd.roll", moves_data=True, samples=[sample(f32[3, 4], [1, -6], axis=[0, -1]), sample(i64[2, 3], [2])])
def roll(x: Tensor, shifts: IntArray, *, axis: Ints = ()) -> Tensor:
    """With no axis, the elements move in row order."""
    require(shifts.size in (len(axis) or 1, None), f"there are {shifts.size} shifts for the axes {list(axis)}")
    _listed(axis, x.rank)
    return x.with_shape(x.shape)


@roll.reference
def _roll_reference(xp: Xp, x: Array, shifts: Ints, *, axis: Ints) -> Array:
    return xp.roll(x, shifts, axis or None) if x.size > 1 else x


roll.gradient(lambda b, dout, shifts, *, axis: {"x": b.roll(dout, negated(b, shifts), axis=axis)})
