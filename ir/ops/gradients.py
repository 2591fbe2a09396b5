"""Ops that autodiff itself builds."""

from dataclasses import replace

from newir.ir.rules.shapes import new_shape, require_expandable
from newir.ir.runtime.sums import total
from newir.ir.samples import f32, i64, sample
from newir.ir.schema import op
from newir.ir.signature import IntArray, Ints, Tensor, Xp
from newir.ir.types import F32, MAX_KNOWN, Array, DType, TensorType


@op("builtin.blank", samples=[sample([2, 3], dtype=F32)])
def blank(shape: IntArray, *, dtype: DType) -> Tensor:
    """Stands for a tensor of which only the shape and the element type matter. It takes no memory."""
    result = TensorType(dtype, new_shape(shape.items))
    # Said to be unknown, or inference would work out that they are zeros.
    return result if result.size is None or result.size > MAX_KNOWN else replace(result, known=result.items)


@blank.reference
def _blank_reference(xp: Xp, shape: Ints, *, dtype: DType) -> Array:
    return xp.broadcast_to(xp.zeros((), dtype), shape)


blank.decomposition(lambda b, shape, *, dtype: b.empty(shape, dtype=dtype))


@op(
    "pd.reduce_as",
    unranked=True,
    shape_only=["target"],
    samples=[sample(f32[2, 3, 4], f32[3, 1]), sample(f32[2], f32[2])],
)
def reduce_as(x: Tensor, target: Tensor) -> Tensor:
    """Sum over the axes along which `target` would be broadcast. Only its shape is read."""
    if x.shape is not None and target.shape is not None:
        require_expandable(target.shape, x.shape)
    return x.with_shape(target.shape)


@reduce_as.reference
def _reduce_as_reference(xp: Xp, x: Array, target: Array) -> Array:
    extra = x.ndim - target.ndim
    axes = tuple(axis for axis in range(x.ndim) if axis < extra or target.shape[axis - extra] != x.shape[axis])
    return total(x, axes).reshape(target.shape) if axes else x


reduce_as.gradient(lambda b, dout, x_like: {"x": b.expand(dout, b.shape64(x_like))})


@op("builtin.stop_gradient", unranked=True, samples=[sample(i64[2, 3])])
def stop_gradient(x: Tensor) -> Tensor:
    """`x`, through which no gradient passes."""
    return x


stop_gradient.decomposition(lambda b, x: b.assign(x))
stop_gradient.no_gradient()


@op("builtin.with_gradient_of", unranked=True, samples=[sample(i64[2], i64[2])])
def with_gradient_of(x: Tensor, source: Tensor) -> Tensor:
    """`x`, whose gradient goes to `source`: a tensor that was changed in place while gradients were off."""
    return x


with_gradient_of.decomposition(lambda b, x, source: b.assign(x))
with_gradient_of.gradient(lambda b, dout: {"source": dout})
