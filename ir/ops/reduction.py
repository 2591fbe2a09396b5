"""Reductions over some or all of a tensor's axes."""

from typing import TYPE_CHECKING, Any

from newir.ir.rules.adjoints import Gradients, expand_like, reshape_like, spread_mean
from newir.ir.rules.shapes import axis_in, without
from newir.ir.runtime.sums import total
from newir.ir.samples import boolean, f32, i32, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, IntArray, Ints, Tensor, Xp
from newir.ir.types import BOOL, I32, I64, Array, DType, Shape, TensorType
from newir.support.errors import require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


def reduced_axes(axes: Ints, rank: int) -> Ints:
    """No axes means all of them."""
    return tuple(sorted({axis_in(axis, rank) for axis in axes}))[:rank] if axes else tuple(range(rank))


def reduced_shape(x: TensorType, axes: Ints | None, keepdim: bool) -> Shape | None:
    """`axes` is None if they are not known before the run."""
    if x.shape is None:
        return () if axes == () and not keepdim else None
    if axes is None:
        return (None,) * x.rank if keepdim else None
    found = reduced_axes(axes, x.rank)
    return tuple(1 if axis in found else dim for axis, dim in enumerate(x.dims)) if keepdim else without(x.dims, *found)


def kept(b: "Builder", reduced: "Value", like: "Value", axis: "Value | Ints", keepdim: bool) -> "Value":
    """A reduction of `like`, or its gradient, in a shape that broadcasts against `like`."""
    axes = axis if isinstance(axis, tuple) else axis.tensor.contents
    if keepdim or reduced.tensor.shape == ():
        return reduced
    if axes is None or like.tensor.shape is None:
        return reshape_like(b, reduced, b.sum(b.full_like(like, 0), axis, keepdim=True))
    return b.unsqueeze(reduced, reduced_axes(axes, like.tensor.rank))


def _sum_dtype(given: DType | None, asked: DType | None) -> DType | None:
    return asked if asked is not None else I64 if given in (BOOL, I32) else given


@op(
    "pd.sum",
    unranked=True,
    samples=[sample(f32[2, 3, 4], [0, -1], keepdim=True), sample(i32[5], []), sample(boolean[2, 3], [1])],
)
def sum_(x: Tensor, axis: IntArray, *, dtype: DType | None = None, keepdim: bool = False) -> Tensor:
    """Unless `dtype` says otherwise, bool and int32 are summed as int64."""
    return TensorType(_sum_dtype(x.dtype, dtype), reduced_shape(x, axis.contents, keepdim))


@sum_.reference
def _sum_reference(xp: Xp, x: Array, axis: Ints, *, dtype: DType | None, keepdim: bool) -> Array:
    return total(x, reduced_axes(axis, x.ndim), dtype=_sum_dtype(x.dtype, dtype), keepdims=keepdim)


@sum_.gradient
def _sum_gradient(
    b: "Builder", dout: "Value", x_like: "Value", axis: "Value", *, dtype: DType | None, keepdim: bool
) -> Gradients:
    dout = dout if dtype is None else b.cast(dout, dtype=x_like.tensor.dtype)
    return {"x": expand_like(b, kept(b, dout, x_like, axis, keepdim), x_like)}


@op(
    "pd.mean",
    unranked=True,
    samples=[sample(f32[2, 3, 4], [1]), sample(f32[()], [0]), sample(f32[2, 3], [], keepdim=True)],
)
def mean(x: Tensor, axis: IntArray, *, keepdim: bool = False) -> Tensor:
    return x.with_shape(reduced_shape(x, axis.contents, keepdim))


@mean.reference
def _mean_reference(xp: Xp, x: Array, axis: Ints, *, keepdim: bool) -> Array:
    wide = x.astype("float32") if x.dtype == "float16" else x
    sums = total(wide, reduced_axes(axis, x.ndim), dtype=None if x.dtype.kind in "fc" else I64, keepdims=keepdim)
    return sums / (x.size // max(sums.size, 1))


@mean.gradient
def _mean_gradient(b: "Builder", dout: "Value", x_like: "Value", axis: "Value", *, keepdim: bool) -> Gradients:
    return {"x": spread_mean(b, kept(b, dout, x_like, axis, keepdim), x_like)}


def _filled(x: Array, axes: Ints) -> Ints:
    """The axes of a reduction that has no identity."""
    found = reduced_axes(axes, x.ndim)
    require(all(x.shape[axis] for axis in found), f"there is no extreme of an empty axis, got shape {list(x.shape)}")
    return found


def _extreme(name: str) -> None:
    """Declare `max` and `amax`, or `min` and `amin`. The two differ in their gradients alone."""

    @op(f"pd.{name}", unranked=True, samples=[sample(f32[2, 3, 4], [0, -1], keepdim=True), sample(i32[5], [])])
    def by_operand(x: Tensor, axis: IntArray, *, keepdim: bool = False) -> Tensor:
        return x.with_shape(reduced_shape(x, axis.contents, keepdim))

    @by_operand.reference
    def reference(xp: Xp, x: Array, axis: Ints, *, keepdim: bool) -> Array:
        return getattr(xp, name)(x, axis=_filled(x, axis), keepdims=keepdim)

    @by_operand.gradient
    def whole_gradient(
        b: "Builder", dout: "Value", out: "Value", x: "Value", axis: "Value", *, keepdim: bool
    ) -> Gradients:
        """Each of equal extremes gets all of it."""
        dout, out = (kept(b, each, x, axis, keepdim) for each in (dout, out))
        return {"x": b.where(b.equal(x, out), dout, 0)}

    @op(f"pd.a{name}", unranked=True, samples=[sample(f32[2, 3], axis=[1])])
    def by_attribute(x: Tensor, *, axis: Ints = (), keepdim: bool = False) -> Tensor:
        return x.with_shape(reduced_shape(x, axis, keepdim))

    @by_attribute.decomposition
    def decomposition(b: "Builder", x: "Value", *, axis: Ints, keepdim: bool) -> Any:
        return b.call(f"pd.{name}", x, axis, keepdim=keepdim)

    @by_attribute.gradient
    def shared_gradient(
        b: "Builder", dout: "Value", out: "Value", x: "Value", *, axis: Ints, keepdim: bool
    ) -> Gradients:
        """Equal extremes share it."""
        dout, out = (kept(b, each, x, axis, keepdim) for each in (dout, out))
        hits = b.cast_like(b.equal(x, out), dout)
        return {"x": b.multiply(hits, b.divide(dout, b.sum(hits, axis, keepdim=True)))}


def _logical(name: str) -> None:
    @op(f"pd.{name}", unranked=True, samples=[sample(boolean[2, 3], axis=[1], keepdim=True), sample(i32[4])])
    def rule(x: Tensor, *, axis: Ints = (), keepdim: bool = False) -> Tensor:
        return TensorType(BOOL, reduced_shape(x, axis, keepdim))

    @rule.reference
    def reference(xp: Xp, x: Array, *, axis: Ints, keepdim: bool) -> Array:
        return getattr(xp, name)(x, axis=reduced_axes(axis, x.ndim), keepdims=keepdim)


_extreme("max")
_extreme("min")
_logical("all")
_logical("any")


@op("pd.prod", unranked=True, samples=[sample(f32[2, 3], [1], keepdim=True), sample(i32[2, 2], [0], reduce_all=True)])
def prod(x: Tensor, axis: IntArray, *, keepdim: bool = False, reduce_all: bool = False) -> Tensor:
    return x.with_shape(reduced_shape(x, () if reduce_all else axis.contents, keepdim))


@prod.reference
def _prod_reference(xp: Xp, x: Array, axis: Ints, *, keepdim: bool, reduce_all: bool) -> Array:
    return xp.prod(x, axis=reduced_axes(() if reduce_all else axis, x.ndim), dtype=x.dtype, keepdims=keepdim)


@prod.gradient
def _prod_gradient(
    b: "Builder", dout: "Value", x: "Value", axis: "Value", *, keepdim: bool, reduce_all: bool
) -> Gradients:
    """The product of the other elements, found without dividing by zero."""
    axes = () if reduce_all else axis
    is_zero = b.equal(x, 0)
    factors = b.where(is_zero, 1, x)
    zeros = b.cast(is_zero, dtype=I64)
    others = b.divide(b.prod(factors, axes, keepdim=True), factors)
    alone = b.equal(b.sum(zeros, axes, keepdim=True), zeros)
    return {"x": b.where(alone, b.multiply(kept(b, dout, x, axes, keepdim), others), 0)}


@op("pd.mean_all", unranked=True, samples=[sample(f32[2, 3])])
def mean_all(x: Tensor) -> Tensor:
    return x.with_shape(())


@mean_all.decomposition
def _mean_all_decomposition(b: "Builder", x: "Value") -> "Value":
    return b.mean(x, [])


@op("pd.logsumexp", unranked=True, samples=[sample(f32[2, 3], axis=[1]), sample(f32[4], keepdim=True, reduce_all=True)])
def logsumexp(x: FloatTensor, *, axis: Ints = (), keepdim: bool = False, reduce_all: bool = False) -> Tensor:
    return x.with_shape(reduced_shape(x, () if reduce_all else axis, keepdim))


@logsumexp.reference
def _logsumexp_reference(xp: Xp, x: Array, *, axis: Ints, keepdim: bool, reduce_all: bool) -> Array:
    axes = reduced_axes(() if reduce_all else axis, x.ndim)
    peak = xp.nan_to_num(xp.max(x, axis=axes, keepdims=True), posinf=0, neginf=0) if x.size else 0
    out = xp.log(total(xp.exp(x - peak), axes, keepdims=True)) + peak
    return out if keepdim else out.squeeze(axes)


@logsumexp.gradient
def _logsumexp_gradient(
    b: "Builder", dout: "Value", out: "Value", x: "Value", *, axis: Ints, keepdim: bool, reduce_all: bool
) -> Gradients:
    dout, out = (kept(b, each, x, () if reduce_all else axis, keepdim) for each in (dout, out))
    return {"x": b.multiply(dout, b.exp(b.subtract(x, out)))}
