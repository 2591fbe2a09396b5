"""Softmax and its logarithm."""

from typing import TYPE_CHECKING

from newir.ir.rules.adjoints import Gradients
from newir.ir.rules.shapes import axis_in
from newir.ir.runtime.sums import total
from newir.ir.samples import f32, f64, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, Tensor, Xp
from newir.ir.types import Array

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


def _shifted(xp: Xp, x: Array, axis: int) -> Array:
    """Less its maximum, so that exp cannot overflow."""
    return x - xp.max(x, axis=axis if x.ndim else None, keepdims=True) if x.size else x


@op("pd.softmax", unranked=True, samples=[sample(f32[2, 5]), sample(f32[3, 2, 4], axis=0), sample(f64[()])])
def softmax(x: FloatTensor, *, axis: int = -1) -> Tensor:
    """Exponentiate `x`, scaled so that it sums to one along `axis`. As in Paddle, exponents stop at -64."""
    if x.shape is not None:
        axis_in(axis, x.rank)
    return x.with_shape(x.shape)


@softmax.reference
def _softmax_reference(xp: Xp, x: Array, *, axis: int) -> Array:
    weights = xp.exp(xp.maximum(_shifted(xp, x, axis), -64))
    return weights / total(weights, [axis] if x.ndim else [], keepdims=True)


@softmax.gradient
def _softmax_gradient(b: "Builder", dout: "Value", out: "Value", *, axis: int) -> Gradients:
    return {"x": b.multiply(out, b.subtract(dout, b.sum(b.multiply(dout, out), [axis], keepdim=True)))}


@op("pd.log_softmax", samples=[sample(f32[2, 5]), sample(f64[3, 4], axis=0)])
def log_softmax(x: FloatTensor, *, axis: int = -1) -> Tensor:
    axis_in(axis, x.rank)
    return x.with_shape(x.shape)


@log_softmax.reference
def _log_softmax_reference(xp: Xp, x: Array, *, axis: int) -> Array:
    shifted = xp.maximum(_shifted(xp, x, axis), -64)
    return shifted - xp.log(total(xp.exp(shifted), [axis] if x.ndim else [], keepdims=True))


@log_softmax.gradient
def _log_softmax_gradient(b: "Builder", dout: "Value", out: "Value", *, axis: int) -> Gradients:
    return {"x": b.subtract(dout, b.multiply(b.exp(out), b.sum(dout, [axis], keepdim=True)))}
