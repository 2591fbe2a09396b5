"""Norms and distances, and scaling by them."""

import math
import sys
from typing import TYPE_CHECKING, Any, Literal

from newir.ir.ops.reduction import kept, reduced_shape
from newir.ir.rules.adjoints import Gradients, reshape_like
from newir.ir.rules.shapes import axis_in, broadcast, same_dim, same_dtype, without
from newir.ir.rules.windows import Layout2d, from_channels_first, to_channels_first
from newir.ir.runtime.sums import total
from newir.ir.samples import f32, f64, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, InexactTensor, IntArray, Tensor, Xp
from newir.ir.types import Array, TensorType, product
from newir.support.errors import require
from newir.support.limits import require_countable, timed

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


@op(
    "pd.p_norm",
    unranked=True,
    samples=[sample(f32[2, 3], porder=order, axis=0, keepdim=True) for order in (0, 1, 2, 2.5, math.inf, -math.inf)]
    + [sample(f64[2, 3], asvector=True)],
)
def p_norm(
    x: FloatTensor,
    *,
    porder: float = 2.0,
    axis: int = -1,
    epsilon: float = 1e-12,
    keepdim: bool = False,
    asvector: bool = False,
) -> Tensor:
    """Order 0 counts the elements that are not zero. Only the gradient uses `epsilon`."""
    return x.with_shape(reduced_shape(x, () if asvector else (axis,), keepdim))


@p_norm.decomposition
def _p_norm_decomposition(
    b: "Builder", x: "Value", *, porder: float, axis: int, epsilon: float, keepdim: bool, asvector: bool
) -> "Value":
    axes = [] if asvector else [axis]
    if porder == 2:
        return b.sqrt(b.sum(b.square(x), axes, keepdim=keepdim))
    if porder == 1:
        return b.sum(b.abs(x), axes, keepdim=keepdim)
    if porder == 0:
        return b.sum(b.where(b.equal(x, 0), x, 1), axes, keepdim=keepdim)
    if math.isinf(porder):
        return (b.max if porder > 0 else b.min)(b.abs(x), axes, keepdim=keepdim)
    return b.pow(b.sum(b.pow(b.abs(x), y=porder), axes, keepdim=keepdim), y=1 / porder)


@p_norm.gradient
def _p_norm_gradient(
    b: "Builder", dout: "Value", out: "Value", x: "Value", *, porder: float, **attrs: Any
) -> Gradients:
    if porder == 0:
        return {}
    axes = () if attrs["asvector"] else (attrs["axis"],)
    dout, out = (kept(b, each, x, axes, attrs["keepdim"]) for each in (dout, out))
    signed = b.multiply(dout, b.sign(x))
    if math.isinf(porder):
        return {"x": b.where(b.equal(b.abs(x), out), signed, 0)}
    return {"x": b.multiply(signed, b.pow(b.divide(b.abs(x), b.add(out, attrs["epsilon"])), y=porder - 1))}


@op("pd.frobenius_norm", unranked=True, samples=[sample(f32[2, 3, 4], [1, 2]), sample(f32[2, 3], [0], reduce_all=True)])
def frobenius_norm(x: InexactTensor, axis: IntArray, *, keep_dim: bool = False, reduce_all: bool = False) -> Tensor:
    """As in Paddle, complex numbers are squared as they are, not by their sizes."""
    return x.with_shape(reduced_shape(x, () if reduce_all else axis.contents, keep_dim))


@frobenius_norm.decomposition
def _frobenius_norm_decomposition(
    b: "Builder", x: "Value", axis: "Value", *, keep_dim: bool, reduce_all: bool
) -> "Value":
    return b.sqrt(b.sum(b.square(x), [] if reduce_all else axis, keepdim=keep_dim))


@frobenius_norm.gradient
def _frobenius_norm_gradient(
    b: "Builder", dout: "Value", out: "Value", x: "Value", axis: "Value", **attrs: Any
) -> Gradients:
    share = b.divide(dout, b.add(out, 1e-12))
    return {"x": b.multiply(x, kept(b, share, x, () if attrs["reduce_all"] else axis, attrs["keep_dim"]))}


@op("pd.squared_l2_norm", unranked=True, samples=[sample(f32[2, 3])])
def squared_l2_norm(x: FloatTensor) -> Tensor:
    return x.with_shape((1,))


@squared_l2_norm.decomposition
def _squared_l2_norm_decomposition(b: "Builder", x: "Value") -> "Value":
    return b.reshape(b.sum(b.square(x), []), [1])


@op("pd.l1_norm", unranked=True, samples=[sample(f32[2, 3])])
def l1_norm(x: FloatTensor) -> Tensor:
    return x.with_shape(())


@l1_norm.decomposition
def _l1_norm_decomposition(b: "Builder", x: "Value") -> "Value":
    return b.sum(b.abs(x), [])


@op("pd.dist", unranked=True, samples=[sample(f32[2, 3], f32[3]), sample(f64[4], f64[4], p=1)])
def dist(x: FloatTensor, y: FloatTensor, *, p: float = 2.0) -> Tensor:
    broadcast(x.shape, y.shape)
    return TensorType(same_dtype(x, y), ())


@dist.decomposition
def _dist_decomposition(b: "Builder", x: "Value", y: "Value", *, p: float) -> "Value":
    return b.p_norm(b.subtract(x, y), porder=p, asvector=True)


@op("pd.norm", unranked=True, samples=[sample(f32[2, 3, 4], axis=1)])
def norm(x: FloatTensor, *, axis: int, epsilon: float = 1e-10, is_test: bool = False) -> tuple[Tensor, Tensor]:
    """`x` scaled to length one along `axis`, and the lengths that it had. `epsilon` is added to their squares."""
    return x.with_shape(x.shape), x.with_shape(reduced_shape(x, (axis,), keepdim=True))


@norm.decomposition
def _norm_decomposition(
    b: "Builder", x: "Value", *, axis: int, epsilon: float, is_test: bool
) -> tuple["Value", "Value"]:
    length = b.sqrt(b.scale(b.sum(b.square(x), [axis], keepdim=True), 1.0, bias=epsilon))
    return b.divide(x, length), length


@op("pd.clip_by_norm", unranked=True, samples=[sample(f32[2, 3], max_norm=1.5), sample(f64[2], max_norm=100)])
def clip_by_norm(x: FloatTensor, *, max_norm: float) -> Tensor:
    """`x` scaled down, if need be, to the length `max_norm`."""
    require(max_norm > 0, f"max_norm must be positive, got {max_norm}")
    return x.with_shape(x.shape)


@clip_by_norm.decomposition
def _clip_by_norm_decomposition(b: "Builder", x: "Value", *, max_norm: float) -> "Value":
    return b.divide(x, b.clip(b.scale(b.p_norm(x, asvector=True), 1 / max_norm), 1.0, math.inf))


@op("pd.renorm", samples=[sample(f32[2, 3, 4], p=2, axis=1, max_norm=4), sample(f64[3], p=1, axis=-1, max_norm=1)])
def renorm(x: FloatTensor, *, p: float, axis: int, max_norm: float) -> Tensor:
    """Scale down each slice along `axis` whose norm is above `max_norm`."""
    require(x.rank and p > 0, f"x needs an axis and p must be positive, got {x} and {p}")
    axis_in(axis, x.rank)
    return x.with_shape(x.shape)


@renorm.reference
def _renorm_reference(xp: Xp, x: Array, *, p: float, axis: int, max_norm: float) -> Array:
    others = tuple(each for each in range(x.ndim) if each != axis % x.ndim)
    norms = total(xp.abs(x) ** p, others, keepdims=True) ** (1 / p)
    return x * xp.where(norms > max_norm, max_norm / norms, 1)


@renorm.gradient
def _renorm_gradient(b: "Builder", dout: "Value", x: "Value", *, p: float, axis: int, max_norm: float) -> Gradients:
    def slice_sums(terms: "Value") -> "Value":
        others = [each for each in range(x.tensor.rank) if each != axis % x.tensor.rank]
        return b.sum(terms, others, keepdim=True) if others else terms

    powers = slice_sums(b.pow(b.abs(x), y=p))
    norms = b.pow(powers, y=1 / p)
    along = b.divide(slice_sums(b.multiply(dout, x)), powers)
    across = b.subtract(dout, b.multiply(along, b.multiply(b.sign(x), b.pow(b.abs(x), y=p - 1))))
    return {"x": b.where_less(max_norm, norms, b.multiply(across, b.divide(max_norm, norms)), dout)}


@op("pd.lrn", ranks={"x": 4}, samples=[sample(f32[2, 6, 2, 3]), sample(f64[1, 2, 3, 4], n=3, data_format="NHWC")])
def lrn(
    x: FloatTensor,
    *,
    n: int = 5,
    k: float = 2.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
    data_format: Literal[Layout2d, "AnyLayout"] = "AnyLayout",
) -> tuple[Tensor, Tensor]:
    """Local response normalisation: `x / mid ** beta`, and `mid = k + alpha * (the squares in n nearby channels)`."""
    require(n > 0 and n % 2 == 1, f"n must be positive and odd, got {n}")
    return x.with_shape(x.dims), x.with_shape(x.dims)


@lrn.reference
def _lrn_reference(
    xp: Xp, x: Array, *, n: int, k: float, alpha: float, beta: float, data_format: str
) -> tuple[Array, Array]:
    squares = xp.pad(xp.square(to_channels_first(xp, x, data_format)), [(0, 0), (n // 2, n // 2), (0, 0), (0, 0)])
    channels = squares.shape[1] - n + 1
    mid = from_channels_first(xp, k + alpha * sum(squares[:, i : i + channels] for i in range(n)), data_format)
    return x * mid**-beta, mid


@lrn.gradient_with("out", "mid_out")
def _lrn_gradient(
    b: "Builder", dout: "Value", out: "Value", mid_out: "Value", x: "Value", *, n: int, **attrs: Any
) -> Gradients:
    axis = 3 if attrs["data_format"] == "NHWC" else 1
    terms = b.pad(b.divide(b.multiply(dout, out), mid_out), 0, paddings=[n // 2 * (i // 2 == axis) for i in range(8)])
    nearby = b.add_n([b.slice(terms, [i], [i + 1 - n or sys.maxsize], axes=[axis]) for i in range(n)])
    direct = b.multiply(dout, b.pow(mid_out, y=-attrs["beta"]))
    return {"x": b.subtract(direct, b.scale(b.multiply(x, nearby), 2 * attrs["alpha"] * attrs["beta"]))}


@op("pd.spectral_norm", samples=[sample(f32[3, 4, 2].within(1, 2), f32[4], f32[6], dim=1, power_iters=6)])
def spectral_norm(
    weight: FloatTensor, u: FloatTensor, v: FloatTensor, *, dim: int = 0, power_iters: int = 1, eps: float = 1e-12
) -> Tensor:
    """Divide by the largest singular value of the matrix whose rows are along `dim`, estimated from `u` and `v`."""
    require(weight.rank >= 2 and power_iters >= 0, "needs a matrix at least, and power_iters cannot be negative")
    require_countable(10 * power_iters, "steps of the power iteration")
    axis = axis_in(dim, weight.rank)
    same_dim(u.size, weight.dims[axis], "the size of u and the matrix's rows")
    same_dim(v.size, product(without(weight.dims, axis)), "the size of v and the matrix's columns")
    return weight.with_shape(weight.dims)


@spectral_norm.reference
def _spectral_norm_reference(
    xp: Xp, weight: Array, u: Array, v: Array, *, dim: int, power_iters: int, eps: float
) -> Array:
    matrix = xp.moveaxis(weight, dim, 0).reshape(u.size, v.size)
    u = u.ravel()
    v = v.ravel()
    for _ in timed(range(power_iters)):
        v = u @ matrix
        v = v / (xp.linalg.norm(v) + eps)
        u = matrix @ v
        u = u / (xp.linalg.norm(u) + eps)
    return weight / (u @ matrix @ v)


@spectral_norm.gradient
def _spectral_norm_gradient(
    b: "Builder", dout: "Value", weight: "Value", u: "Value", v: "Value", *, dim: int, power_iters: int, eps: float
) -> Gradients:
    """The estimates of the singular vectors count as constants."""
    axis = axis_in(dim, weight.tensor.rank)
    rank = weight.tensor.rank
    order = [axis, *(other for other in range(rank) if other != axis)]
    moved = b.transpose(weight, perm=order)
    u = b.reshape(u, [-1])
    v = b.reshape(v, [-1])
    matrix = b.flatten(moved, stop_axis=-1)
    for _ in range(power_iters):
        v = b.divide(v := b.matmul(u, matrix), b.add(b.p_norm(v), eps))
        u = b.divide(u := b.matmul(matrix, v), b.add(b.p_norm(u), eps))
    outer = b.transpose(
        reshape_like(b, b.multiply(b.unsqueeze(u, [1]), v), moved), perm=[*map(order.index, range(rank))]
    )
    sigma, along = (b.sum(b.multiply(each, weight), []) for each in (outer, dout))
    return {"weight": b.divide(b.subtract(dout, b.multiply(outer, b.divide(along, sigma))), sigma)}
