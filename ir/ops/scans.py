"""Running sums, products and extremes along an axis."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from newir.ir.ops.sorting import picked_gradient
from newir.ir.rules.adjoints import Gradients, negated, reshape_like
from newir.ir.rules.shapes import axis_in
from newir.ir.runtime.portable import accumulate
from newir.ir.runtime.sums import accumulator
from newir.ir.samples import f32, f64, i32, i64, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, Scalar, Tensor, Xp
from newir.ir.types import I32, I64, Array, DType, TensorType
from newir.support.errors import require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


def _scanned(x: TensorType, axis: int | None, flatten: bool) -> TensorType:
    shape = (x.size,) if flatten else x.shape
    if axis is not None and shape is not None:
        axis_in(axis, len(shape))
    return x.with_shape(shape)


def _scan(
    xp: Xp, along: Callable[[Array], Array], identity: float, x: Array, axis: int, exclusive: bool, reverse: bool
) -> Array:
    """`along` accumulates along the last axis."""
    step = -1 if reverse else 1
    line = xp.moveaxis(xp.atleast_1d(x), axis, -1)[..., ::step]
    if exclusive:
        line = xp.concatenate([xp.full_like(line[..., :1], identity), line[..., :-1]], axis=-1)
    return xp.moveaxis(along(line)[..., ::step], -1, axis).reshape(x.shape)


@op(
    "pd.cumsum",
    unranked=True,
    samples=[sample(f32[2, 3], 0), sample(i32[2, 3], -1, flatten=True, exclusive=True, reverse=True)],
)
def cumsum(x: Tensor, axis: Scalar, *, flatten: bool = False, exclusive: bool = False, reverse: bool = False) -> Tensor:
    require(axis.kind in "iu?", f"the axis must be an integer, got {axis}")
    return _scanned(x, axis.item, flatten)


@cumsum.reference
def _cumsum_reference(xp: Xp, x: Array, axis: int, *, flatten: bool, exclusive: bool, reverse: bool) -> Array:
    x = x.ravel() if flatten else x
    return _scan(
        xp, lambda line: xp.cumsum(line, -1, accumulator(x.dtype, line.shape[-1])), 0, x, axis, exclusive, reverse
    )


@cumsum.gradient
def _cumsum_gradient(b: "Builder", dout: "Value", x_like: "Value", axis: "Value", **attrs: Any) -> Gradients:
    sums = b.cumsum(dout, axis, exclusive=attrs["exclusive"], reverse=not attrs["reverse"])
    return {"x": reshape_like(b, sums, x_like) if attrs["flatten"] else sums}


@op("pd.cumprod", unranked=True, samples=[sample(f32[2, 3], dim=0), sample(i64[4], dim=-1, exclusive=True)])
def cumprod(x: Tensor, *, dim: int, exclusive: bool = False, reverse: bool = False) -> Tensor:
    return _scanned(x, dim, flatten=False)


@cumprod.reference
def _cumprod_reference(xp: Xp, x: Array, *, dim: int, exclusive: bool, reverse: bool) -> Array:
    return _scan(xp, lambda line: xp.cumprod(line, -1, x.dtype), 1, x, dim, exclusive, reverse)


@cumprod.gradient
def _cumprod_gradient(
    b: "Builder", dout: "Value", out: "Value", x: "Value", *, dim: int, exclusive: bool, reverse: bool
) -> Gradients:
    """Each product that an element is in, divided by it. For the first zero, the products are taken without it."""
    is_zero = b.equal(x, 0)
    first = b.logical_and(is_zero, b.equal(b.cumsum(b.cast(is_zero, dtype=I64), dim, reverse=reverse), 1))
    spared = b.cumprod(b.where(first, 1, x), dim=dim, exclusive=exclusive, reverse=reverse)
    sums = [b.cumsum(b.multiply(dout, each), dim, exclusive=exclusive, reverse=not reverse) for each in (spared, out)]
    return {"x": b.where(first, sums[0], b.divide(sums[1], b.where(is_zero, 1, x)))}


@op("pd.logcumsumexp", unranked=True, samples=[sample(f32[2, 3], axis=0), sample(f64[2, 2], flatten=True)])
def logcumsumexp(
    x: FloatTensor, *, axis: int = -1, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    """As in Paddle, the empty sum gives the lowest finite number."""
    return _scanned(x, axis, flatten)


@logcumsumexp.reference
def _logcumsumexp_reference(xp: Xp, x: Array, *, axis: int, flatten: bool, exclusive: bool, reverse: bool) -> Array:
    x = x.ravel() if flatten else x
    return _scan(
        xp, lambda line: accumulate(xp, xp.logaddexp, line), xp.finfo(x.dtype).min, x, axis, exclusive, reverse
    )


@logcumsumexp.gradient
def _logcumsumexp_gradient(
    b: "Builder", dout: "Value", out: "Value", x: "Value", *, axis: int, exclusive: bool, reverse: bool
) -> Gradients:
    """Each sign of the gradient is summed in logarithms, so that nothing overflows."""

    def share(part: "Value") -> "Value":
        sums = b.logcumsumexp(b.subtract(b.log(b.relu(part)), out), axis=axis, exclusive=exclusive, reverse=not reverse)
        return b.exp(b.add(x, reshape_like(b, sums, x)))

    return {"x": b.subtract(share(dout), share(negated(b, dout)))}


def _running_extreme(name: str, function: str) -> None:
    @op(name, unranked=True, samples=[sample(f32[2, 5]), sample(i64[6, 2], axis=0, dtype=I32)])
    def rule(x: Tensor, *, axis: int = -1, dtype: DType = I64) -> tuple[Tensor, Tensor]:
        """The extremes so far, and the last position of each. A NaN outranks every number."""
        require(dtype in (I32, I64), f"positions must be int32 or int64, got {dtype}")
        return _scanned(x, axis, flatten=False), x.with_dtype(dtype)

    @rule.reference
    def reference(xp: Xp, x: Array, *, axis: int, dtype: DType) -> tuple[Array, Array]:
        line = xp.moveaxis(xp.atleast_1d(x), axis, -1)
        values = accumulate(xp, getattr(xp, function), line)
        records = xp.where((line == values) | xp.isnan(line), xp.arange(line.shape[-1]), 0)
        positions = accumulate(xp, xp.maximum, records)
        return xp.moveaxis(values, -1, axis).reshape(x.shape), xp.moveaxis(positions, -1, axis).reshape(x.shape)

    rule.gradient_with("out", "indices")(picked_gradient)


_running_extreme("pd.cummax", "maximum")
_running_extreme("pd.cummin", "minimum")
