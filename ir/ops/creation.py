"""Tensors made from nothing but a shape."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from newir.ir.rules.shapes import axis_in, new_shape, show, with_dim
from newir.ir.runtime.portable import converted, scalar
from newir.ir.samples import f32, i32, i64, sample
from newir.ir.schema import op
from newir.ir.signature import AnyScalar, IntArray, Ints, Scalar, Tensor, Xp
from newir.ir.types import F32, I64, Array, DType, TensorType
from newir.support.errors import require
from newir.support.limits import require_holdable

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


def _filled(xp: Xp, shape: Ints, value: Any, dtype: DType) -> Array:
    return xp.full(shape, scalar(value, dtype), dtype)


def _require_number(value: Any) -> None:
    is_number = isinstance(value, float) or (isinstance(value, int) and -(2**63) <= value < 2**64)
    require(is_number, f"the value must be a number of 64 bits at most, got {value!r}")


@op("pd.full", samples=[sample(shape=[2, 3], value=1.5), sample(shape=[], value=2**53 + 1, dtype=I64)])
def full(*, shape: Ints, value: Any, dtype: DType = F32) -> Tensor:
    _require_number(value)
    return TensorType(dtype, new_shape(shape))


@full.reference
def _full_reference(xp: Xp, *, shape: Ints, value: Any, dtype: DType) -> Array:
    return _filled(xp, shape, value, dtype)


@op("pd.full_with_tensor", samples=[sample(f32[1], [2, 0])])
def full_with_tensor(value: AnyScalar, shape: IntArray, *, dtype: DType = F32) -> Tensor:
    return TensorType(dtype, new_shape(shape.items))


@full_with_tensor.reference
def _full_with_tensor_reference(xp: Xp, value: Any, shape: Ints, *, dtype: DType) -> Array:
    return _filled(xp, shape, value, dtype)


full_with_tensor.no_gradient()


@op("pd.full_like", unranked=True, shape_only=["x"], samples=[sample(f32[2, 3], 0.5), sample(i32[4], 7, dtype=F32)])
def full_like(x: Tensor, value: AnyScalar, *, dtype: DType | None = None) -> Tensor:
    return x.with_dtype(x.dtype if dtype is None else dtype)


@full_like.reference
def _full_like_reference(xp: Xp, x: Array, value: Any, *, dtype: DType | None) -> Array:
    return _filled(xp, x.shape, value, x.dtype if dtype is None else dtype)


full_like.no_gradient()


@op("pd.full_batch_size_like", samples=[sample(f32[5, 2], shape=[3, -1], value=1.5, output_dim_idx=1)])
def full_batch_size_like(
    input: Tensor, *, shape: Ints, dtype: DType = F32, value: Any, input_dim_idx: int = 0, output_dim_idx: int = 0
) -> Tensor:
    """One dimension of `shape` is replaced by one of the input's."""
    _require_number(value)
    require(input.rank > 0 and shape, "the input and the shape must each have a dimension")
    batch = input.dims[axis_in(input_dim_idx, input.rank)]
    return TensorType(dtype, new_shape(with_dim(shape, axis_in(output_dim_idx, len(shape)), batch)))


def batch_shape(b: "Builder", input: "Value", shape: Ints, input_dim_idx: int, output_dim_idx: int) -> "Value":
    dims: list[int | Value] = [*shape]
    dims[axis_in(output_dim_idx, len(shape))] = b.gather(b.shape64(input), input_dim_idx, 0)
    return b.int_array(dims)


@full_batch_size_like.decomposition
def _full_batch_size_like_decomposition(
    b: "Builder", input: "Value", *, shape: Ints, dtype: DType, value: Any, input_dim_idx: int, output_dim_idx: int
) -> "Value":
    return b.full_with_tensor(value, batch_shape(b, input, shape, input_dim_idx, output_dim_idx), dtype=dtype)


@op("pd.fill", unranked=True, samples=[sample(f32[2, 3], 1.5)])
def fill(x: Tensor, value: AnyScalar) -> Tensor:
    return x.with_shape(x.shape)


fill.decomposition(lambda b, x, value: b.full_like(x, value))


def listed_array(values: tuple[Any, ...], shape: Ints, dtype: DType | None = None) -> Array:
    """The tensor that an attribute spells out."""
    require_holdable(new_shape(shape) or (), dtype, "the result")
    require(len(values) == math.prod(shape), f"{len(values)} values do not fill the shape {show(shape)}")
    require(all(isinstance(value, (int, float, complex)) for value in values), "the values must be numbers")
    array = np.array(values).reshape(shape)
    require(array.dtype.kind in "biufc", "the values must fit in 64 bits")
    with np.errstate(all="ignore"):
        return array if dtype is None else converted(array, dtype)


@op("pd.assign_value", samples=[sample(shape=[2, 1], dtype=I64, values=[2**53 + 1, -2])])
def assign_value(*, shape: Ints, dtype: DType, values: tuple[Any, ...]) -> Tensor:
    return TensorType.of(listed_array(values, shape, dtype))


@assign_value.decomposition
def _assign_value_decomposition(b: "Builder", *, shape: Ints, dtype: DType, values: tuple[Any, ...]) -> "Value":
    return b.constant(listed_array(values, shape, dtype))


def _range_length(start: Any, end: Any, step: Any, dtype: DType) -> int:
    require(all(map(math.isfinite, (start, end, step))), f"the range from {start} to {end} by {step} is not finite")
    with np.errstate(all="ignore"):
        start, end, step = np.array([start, end, step]).astype(dtype)
        require(step != 0, "the step cannot be 0")
        if dtype.kind != "f":
            return max(0, -((int(start) - int(end)) // int(step)))
        require(np.isfinite(count := (end - start) / step), f"{dtype} cannot count from {start} to {end} by {step}")
    return max(0, math.ceil(count))


@op(
    "pd.arange",
    unranked=True,
    on_host=["start", "end", "step"],
    samples=[sample(i64[1], 9, 2), sample(1.0, -1.0, f32[()].within(-0.5, -0.2)), sample(4, 2, 1, dtype=I64)],
)
def arange(start: Tensor, end: Tensor, step: Tensor, *, dtype: DType | None = None) -> Tensor:
    """The element type is that of `start` unless one is given. As in Paddle, the step is added over and over."""
    for bound in (start, end, step):
        require(bound.size in (1, None) and bound.kind in "iuf", f"a bound must be a single number, got {bound}")
    dtype = start.dtype if dtype is None else dtype
    bounds = (start.item, end.item, step.item)
    assert dtype is not None
    require(dtype.kind in "iuf", f"there are no ranges of {dtype}")
    return TensorType(dtype, (None if None in bounds else _range_length(*bounds, dtype),))


@arange.reference
def _arange_reference(xp: Xp, start: Array, end: Array, step: Array, *, dtype: DType | None) -> Array:
    dtype = start.dtype if dtype is None else dtype
    xp = np if dtype.kind == "f" else xp  # a card would add the steps in another order
    steps = _filled(xp, (_range_length(start.item(), end.item(), step.item(), dtype),), step.item(), dtype)
    steps[:1] = scalar(start.item(), dtype)
    return xp.cumsum(steps, dtype=dtype)


arange.no_gradient()


def _points(number: TensorType, dtype: DType) -> TensorType:
    require(dtype.kind in "iuf", f"there are no ranges of {dtype}")
    valid = number.kind in "iu?" and (number.item is None or number.item >= 0)
    require(valid, f"the number of points must be an integer, not negative, got {number.item}")
    return TensorType(dtype, (None if number.item is None else int(number.item),))


def _spaced(xp: Xp, start: Any, stop: Any, number: int, dtype: DType) -> Array:
    """In float64, with each half counted from its own end, which decides how integers are truncated."""
    start, stop = (np.asarray(bound).astype(dtype) for bound in (start, stop))
    step = float(stop - start) / max(number - 1, 1)
    index = xp.arange(number)
    return xp.where(index < max(number // 2, 1), float(start) + step * index, float(stop) - step * index[::-1])


@op("pd.linspace", samples=[sample(f32[1], f32[1], 5), sample(0, 10, 4, dtype=I64)])
def linspace(start: Scalar, stop: Scalar, number: Scalar, *, dtype: DType = F32) -> Tensor:
    return _points(number, dtype)


@linspace.reference
def _linspace_reference(xp: Xp, start: Any, stop: Any, number: int, *, dtype: DType) -> Array:
    return _spaced(xp, start, stop, number, dtype)


linspace.no_gradient()


@op("pd.logspace", samples=[sample(f32[1], f32[1], 5, 2.0)])
def logspace(start: Scalar, stop: Scalar, num: Scalar, base: Scalar, *, dtype: DType = F32) -> Tensor:
    return _points(num, dtype)


@logspace.reference
def _logspace_reference(xp: Xp, start: Any, stop: Any, num: int, base: Any, *, dtype: DType) -> Array:
    return float(np.asarray(base).astype(dtype)) ** _spaced(xp, start, stop, num, dtype)


logspace.no_gradient()


@op("pd.cast_like", unranked=True, shape_only=["like"], samples=[sample(f32[2, 3], i32[1])])
def cast_like(x: Tensor, like: Tensor) -> Tensor:
    """A cast to another tensor's element type, which after a branch may not be known before the run."""
    return x.with_dtype(like.dtype)


@cast_like.reference
def _cast_like_reference(xp: Xp, x: Array, like: Array) -> Array:
    return converted(x, like.dtype)


cast_like.gradient(lambda b, dout, x_like: {"x": b.cast_like(dout, x_like)})
