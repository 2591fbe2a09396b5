"""Losses that pair each element with its label, and accuracy."""

from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from newir.ir.rules.adjoints import Gradients, negated, scalar_like
from newir.ir.rules.shapes import same_dim, same_dtype, same_shape
from newir.ir.runtime.checks import refuse_any
from newir.ir.samples import f32, f64, i64, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, IntTensor, Tensor, Xp
from newir.ir.types import F32, I32, Array, TensorType
from newir.support.errors import require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value

Reduction: TypeAlias = Literal["none", "mean", "sum"]

CHANCES = f32[2, 3].within(0.05, 0.95)


def paired(x: TensorType, label: TensorType) -> TensorType:
    return TensorType(same_dtype(x, label), same_shape([x.dims, label.dims], "the shapes of the input and the label"))


@op("pd.bce_loss", samples=[sample(CHANCES, CHANCES)])
def bce_loss(input: FloatTensor, label: FloatTensor) -> Tensor:
    """Binary cross entropy. Logarithms stop at -100."""
    return paired(input, label)


@bce_loss.reference
def _bce_loss_reference(xp: Xp, input: Array, label: Array) -> Array:
    refuse_any(xp, ~((input >= 0) & (input <= 1)), "probabilities must be between 0 and 1")
    return (label - 1) * xp.maximum(xp.log(1 - input), -100) - label * xp.maximum(xp.log(input), -100)


@bce_loss.gradient
def _bce_loss_gradient(b: "Builder", dout: "Value", input: "Value", label: "Value") -> Gradients:
    spread = b.maximum(b.multiply(input, b.subtract(1, input)), 1e-12)
    return {"input": b.divide(b.multiply(dout, b.subtract(input, label)), spread)}


@op("pd.log_loss", samples=[sample(CHANCES, CHANCES, epsilon=1e-4)])
def log_loss(input: FloatTensor, label: FloatTensor, *, epsilon: float) -> Tensor:
    return paired(input, label)


@log_loss.decomposition
def _log_loss_decomposition(b: "Builder", input: "Value", label: "Value", *, epsilon: float) -> "Value":
    yes, no = (b.log(b.scale(each, 1.0, bias=epsilon)) for each in (input, b.scale(input, -1.0, bias=1.0)))
    return b.subtract(b.multiply(b.scale(label, 1.0, bias=-1.0), no), b.multiply(label, yes))


@op(
    "pd.sigmoid_cross_entropy_with_logits",
    samples=[sample(f32[2, 3], CHANCES, None, normalize=True), sample(f32[2, 3], CHANCES, CHANCES)],
)
def sigmoid_cross_entropy_with_logits(
    x: FloatTensor,
    label: FloatTensor,
    pos_weight: FloatTensor | None,
    *,
    normalize: bool = False,
    ignore_index: int = -100,
    weigh_tail: bool = False,
) -> Tensor:
    """(1 - label) x - pos_weight log(sigmoid(x)). With `weigh_tail`, only the term log(1 + exp(-|x|)) is weighed.

    `normalize` divides by the number of labels that are not ignored.
    """
    return paired(paired(x, label), pos_weight or x)


@sigmoid_cross_entropy_with_logits.reference
def _sigmoid_cross_entropy_with_logits_reference(
    xp: Xp, x: Array, label: Array, pos_weight: Array, *, normalize: bool, ignore_index: int, weigh_tail: bool
) -> Array:
    tail = xp.log1p(xp.exp(-xp.abs(x)))
    losses = xp.maximum(x, 0) - x * label + tail
    if pos_weight is not None:
        losses = losses + (pos_weight - 1) * (tail if weigh_tail else tail + xp.maximum(-x, 0))
    losses = xp.where(xp.trunc(label) == ignore_index, 0, losses)
    return losses / xp.maximum(xp.sum(label != ignore_index), 1e-5) if normalize else losses


@sigmoid_cross_entropy_with_logits.gradient
def _sigmoid_cross_entropy_with_logits_gradient(
    b: "Builder", dout: "Value", x: "Value", label: "Value", pos_weight: "Value | None", **attrs: Any
) -> Gradients:
    slope = b.subtract(b.sigmoid(x), label)
    if pos_weight is not None:
        # With `weigh_tail` this is what Paddle 2 trains by, though it is the derivative only where x is negative.
        tail = b.sigmoid(x) if attrs["weigh_tail"] else b.subtract(b.sigmoid(x), 1)
        slope = b.add(slope, b.multiply(b.subtract(pos_weight, 1), tail))
    if attrs["normalize"]:
        count = b.sum(b.not_equal(label, attrs["ignore_index"]), [], dtype=x.tensor.dtype)
        dout = b.divide(dout, b.maximum(count, 1e-5))
    return {"x": b.where(b.equal(b.trunc(label), attrs["ignore_index"]), 0, b.multiply(dout, slope))}


@op(
    "pd.kldiv_loss",
    samples=[sample(f32[2, 3], f32[2, 3], reduction=each) for each in ("none", "batchmean", "mean", "sum")]
    + [sample(f64[4], f64[4], log_target=True)],
)
def kldiv_loss(
    x: FloatTensor,
    label: FloatTensor,
    *,
    reduction: Literal["none", "batchmean", "mean", "sum"] = "mean",
    log_target: bool = False,
) -> Tensor:
    """`x` holds logarithms. A label that is not positive adds nothing."""
    losses = paired(x, label)
    return losses if reduction == "none" else losses.with_shape(())


@kldiv_loss.reference
def _kldiv_loss_reference(xp: Xp, x: Array, label: Array, *, reduction: str, log_target: bool) -> Array:
    losses = xp.exp(label) * (label - x) if log_target else xp.where(label <= 0, 0, label * (xp.log(label) - x))
    if reduction == "none":
        return losses
    return losses.sum() / {"sum": 1, "mean": x.size, "batchmean": max([1, *x.shape[:1]])}[reduction]


@kldiv_loss.gradient
def _kldiv_loss_gradient(b: "Builder", dout: "Value", label: "Value", *, reduction: str, log_target: bool) -> Gradients:
    if reduction == "mean" or (reduction == "batchmean" and label.tensor.rank):
        count = b.numel(label) if reduction == "mean" else b.gather(b.shape64(label), 0, 0)
        dout = b.divide(dout, scalar_like(b, count, dout))
    return {"x": b.multiply(negated(b, dout), b.exp(label) if log_target else b.relu(label))}


@op("pd.huber_loss", samples=[sample(f32[4, 2], f32[4, 2], delta=1.5)])
def huber_loss(input: FloatTensor, label: FloatTensor, *, delta: float) -> tuple[Tensor, Tensor]:
    """The loss, which is quadratic up to `delta` and linear beyond, and the label less the input."""
    require(delta >= 0, f"delta cannot be negative, got {delta}")
    return paired(input, label), paired(input, label)


@huber_loss.decomposition
def _huber_loss_decomposition(b: "Builder", input: "Value", label: "Value", *, delta: float) -> tuple["Value", "Value"]:
    residual = b.subtract(label, input)
    near = b.clip(b.abs(residual), 0.0, delta)
    return b.multiply(near, b.subtract(b.abs(residual), b.scale(near, 0.5))), residual


@huber_loss.gradient_with("out", "residual")
def _huber_loss_gradient(b: "Builder", dout: "Value", residual: "Value", *, delta: float) -> Gradients:
    dlabel = b.multiply(dout, b.clip(residual, -delta, delta))
    return {"input": negated(b, dlabel), "label": dlabel}


@op("pd.hinge_loss", samples=[sample(f32[4, 1], f32[4, 1].within(0, 1))])
def hinge_loss(logits: FloatTensor, labels: FloatTensor) -> Tensor:
    """Labels are 0 or 1."""
    return paired(logits, labels)


@hinge_loss.decomposition
def _hinge_loss_decomposition(b: "Builder", logits: "Value", labels: "Value") -> "Value":
    return b.relu(b.scale(b.multiply(logits, b.scale(labels, -2.0, bias=1.0)), 1.0, bias=1.0))


@op("pd.label_smooth", samples=[sample(CHANCES, None, epsilon=0.1), sample(CHANCES, f32[1, 3], epsilon=0.2)])
def label_smooth(label: FloatTensor, prior_dist: FloatTensor | None, *, epsilon: float = 0.0) -> Tensor:
    """Mix each row with `prior_dist`, or with the uniform distribution."""
    require(label.rank, "a 0-D tensor has no axis of classes")
    if prior_dist is not None:
        same_dim(label.dims[-1], prior_dist.size, "the numbers of classes in the label and the prior")
    return TensorType(same_dtype(label, prior_dist), label.shape)


@label_smooth.reference
def _label_smooth_reference(xp: Xp, label: Array, prior_dist: Array, *, epsilon: float) -> Array:
    return (1 - epsilon) * label + epsilon * (1 / max(label.shape[-1], 1) if prior_dist is None else prior_dist.ravel())


label_smooth.gradient(lambda b, dout, *, epsilon: {"label": b.scale(dout, 1 - epsilon)})


@op(
    "pd.accuracy",
    ranks={"indices": 2},
    shape_only=["x"],
    samples=[sample(f32[5, 2], i64[5, 2].within(0, 3), i64[5, 1].within(0, 3))],
)
def accuracy(x: Tensor, indices: IntTensor, label: IntTensor) -> tuple[Tensor, Tensor, Tensor]:
    """The share of rows whose label is among their `indices`, the number of them, and the number of all rows."""
    same_dim(indices.dims[0], label.size, "the numbers of rows and of labels")
    return TensorType(F32, ()), TensorType(I32, ()), TensorType(I32, ())


@accuracy.reference
def _accuracy_reference(xp: Xp, x: Array, indices: Array, label: Array) -> tuple[Array, Array, Array]:
    refuse_any(xp, label < 0, "a label cannot be negative")
    correct = xp.sum(xp.any(indices == label.reshape(label.size, 1), axis=1))
    return correct / max(label.size, 1), correct, label.size


accuracy.no_gradient()
