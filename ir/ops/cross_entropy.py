"""Losses that pick each example's class from a distribution, or weigh the classes by soft labels."""

from typing import TYPE_CHECKING, Any

from newir.ir.ops.indexing import check_indices
from newir.ir.ops.losses import CHANCES, Reduction, paired
from newir.ir.rules.adjoints import Gradients, dim_of, negated
from newir.ir.rules.shapes import axis_in, same_dtype, same_shape, with_dim, without
from newir.ir.samples import f32, f64, i32, i64, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, IntTensor, Tensor, Xp
from newir.ir.types import I64, Array, TensorType
from newir.support.errors import require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


def _picked(xp: Xp, x: Array, label: Array, axis: int, ignore_index: int) -> tuple[Array, Array]:
    """The element that each label names along `axis`, and whether the label counts. Both have the labels' shape."""
    counts = label != ignore_index
    index = xp.where(counts, label, 0)
    check_indices(xp, index, 0, x.shape[axis])
    index = index if index.ndim == x.ndim else xp.expand_dims(index, axis)
    return xp.take_along_axis(x, index, axis).reshape(label.shape), counts


def _entropy(x: TensorType, label: TensorType, soft_label: bool, axis: int) -> TensorType:
    require(x.rank, "a 0-D tensor has no axis of classes")
    along = axis_in(axis, x.rank)
    if soft_label:
        return x.with_shape(with_dim(paired(x, label).dims, along, 1))
    require(label.kind in "iu", f"hard labels must be integers, got {label}")
    wanted = with_dim(x.dims, along, 1) if label.rank == x.rank else without(x.dims, along)
    return x.with_shape(same_shape([wanted, label.dims], "the shapes of the losses and the labels"))


def _is_label(b: "Builder", label: "Value", like: "Value", axis: int, ignore_index: int) -> tuple["Value", "Value"]:
    """Masks that broadcast against `like`: of the class that each label names, and of the labels that count."""
    rank = like.tensor.rank
    label = b.cast(label, dtype=I64)
    label = label if label.tensor.rank == rank else b.unsqueeze(label, [axis])
    classes = b.arange(b.constant(0, I64), dim_of(b, like, axis), 1)
    classes = b.reshape(classes, [-1] + [1] * (rank - 1 - axis_in(axis, rank)))
    return b.equal(label, classes), b.not_equal(label, ignore_index)


def _entropy_gradient(
    b: "Builder", dloss: "Value", x: "Value", label: "Value", *, from_logits: bool, **attrs: Any
) -> "Value":
    """`x` holds probabilities. For the logits, as in Paddle, soft labels are taken to sum to one."""
    dloss = dloss if dloss.tensor.rank == x.tensor.rank else b.unsqueeze(dloss, [attrs["axis"]])
    if not attrs["soft_label"]:
        named, counts = _is_label(b, label, x, attrs["axis"], attrs["ignore_index"])
        if not from_logits:
            return b.where(b.logical_and(named, counts), negated(b, b.divide(dloss, x)), 0)
        label, counts = (b.cast(mask, dtype=x.tensor.dtype) for mask in (named, counts))
        dloss = b.where_less(0, counts, dloss, 0)
    return b.multiply(dloss, b.subtract(x, label) if from_logits else negated(b, b.divide(label, x)))


@op(
    "pd.cross_entropy",
    samples=[sample(CHANCES, i64[2].within(0, 3), ignore_index=1), sample(CHANCES, CHANCES, soft_label=True)],
)
def cross_entropy(
    x: FloatTensor, label: Tensor, *, soft_label: bool = False, ignore_index: int = -100, axis: int = -1
) -> Tensor:
    """`x` holds probabilities. As in Paddle, the logarithm of 0 is -1e20."""
    return _entropy(x, label, soft_label, axis)


@cross_entropy.reference
def _cross_entropy_reference(
    xp: Xp, x: Array, label: Array, *, soft_label: bool, ignore_index: int, axis: int
) -> Array:
    if soft_label:
        return xp.sum(label * xp.minimum(-xp.log(x), 1e20), axis=axis, keepdims=True)
    chance, counts = _picked(xp, x, label, axis, ignore_index)
    return xp.where(counts, xp.minimum(-xp.log(chance), 1e20), 0)


cross_entropy.gradient(
    lambda b, dout, x, label, **attrs: {"x": _entropy_gradient(b, dout, x, label, from_logits=False, **attrs)}
)


@op(
    "pd.cross_entropy_with_softmax",
    samples=[
        sample(f32[2, 3, 4], i32[2, 1, 4].within(0, 3), axis=1),
        sample(f32[2, 2], [[0.25, 0.75], [1, 0]], soft_label=True),
    ],
)
def cross_entropy_with_softmax(
    input: FloatTensor,
    label: Tensor,
    *,
    soft_label: bool = False,
    use_softmax: bool = True,
    numeric_stable_mode: bool = True,
    ignore_index: int = -100,
    axis: int = -1,
) -> tuple[Tensor, Tensor]:
    """The probabilities and the losses. The computation is the stable one, whatever `numeric_stable_mode` says."""
    return input.with_shape(input.shape), _entropy(input, label, soft_label, axis)


@cross_entropy_with_softmax.decomposition
def _cross_entropy_with_softmax_decomposition(
    b: "Builder",
    input: "Value",
    label: "Value",
    *,
    soft_label: bool,
    use_softmax: bool,
    numeric_stable_mode: bool,
    ignore_index: int,
    axis: int,
) -> tuple["Value", "Value"]:
    chances = b.softmax(input, axis=axis) if use_softmax else input
    return chances, b.cross_entropy(chances, label, soft_label=soft_label, ignore_index=ignore_index, axis=axis)


@cross_entropy_with_softmax.gradient_with("softmax", "loss")
def _cross_entropy_with_softmax_gradient(
    b: "Builder", dloss: "Value", softmax: "Value", label: "Value", *, use_softmax: bool, **attrs: Any
) -> Gradients:
    return {"input": _entropy_gradient(b, dloss, softmax, label, from_logits=use_softmax, **attrs)}


@op(
    "pd.nll_loss",
    samples=[
        sample(f32[4, 3], i64[4].within(0, 3), f32[3].within(1, 2), ignore_index=1),
        sample(f64[2, 3, 2, 2], i64[2, 2, 2].within(0, 3), None, reduction="none"),
    ],
)
def nll_loss(
    input: FloatTensor,
    label: IntTensor,
    weight: FloatTensor | None,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
) -> tuple[Tensor, Tensor]:
    """The loss, and the sum of the labels' weights (0 if nothing is reduced). Classes lie along axis 1."""
    require(input.rank >= 2, f"the input must have at least 2 dimensions, got {input}")
    shape = same_shape([without(input.dims, 1), label.dims], "the shapes of the losses and the labels")
    if weight is not None:
        same_shape([input.dims[1:2], weight.dims], "the numbers of classes and of weights")
    dtype = same_dtype(input, weight)
    return TensorType(dtype, shape if reduction == "none" else ()), TensorType(dtype, ())


@nll_loss.reference
def _nll_loss_reference(
    xp: Xp, input: Array, label: Array, weight: Array, *, ignore_index: int, reduction: str
) -> tuple[Array, Array]:
    picked, counts = _picked(xp, input, label, 1, ignore_index)
    weights = counts if weight is None else counts * weight[xp.where(counts, label, 0)]
    losses = xp.where(counts, -picked * weights, 0)
    if reduction == "none":
        return losses, 0
    total = weights.sum()
    return losses.sum() / (xp.where(total == 0, 1, total) if reduction == "mean" else 1), total


@nll_loss.gradient_with("out", "total_weight")
def _nll_loss_gradient(
    b: "Builder",
    dout: "Value",
    total_weight: "Value",
    input_like: "Value",
    label: "Value",
    weight: "Value | None",
    *,
    ignore_index: int,
    reduction: str,
) -> Gradients:
    if reduction != "sum":
        dout = b.divide(dout, b.reshape(total_weight, [])) if reduction == "mean" else b.unsqueeze(dout, [1])
    if weight is not None:
        dout = b.multiply(dout, b.reshape(weight, [-1] + [1] * (input_like.tensor.rank - 2)))
    return {"input": b.where(b.logical_and(*_is_label(b, label, input_like, 1, ignore_index)), negated(b, dout), 0)}
