"""Losses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from newir.dygraph import Tensor, expect_shape, ops
from newir.nn.functional.common import label_smooth, pairwise_distance
from newir.support.errors import require
from newir.tensor.arguments import Name, choice, refuse
from newir.tensor.promotion import as_type, promoted

__all__ = [
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "cosine_embedding_loss", "cross_entropy", "ctc_loss",
    "dice_loss", "hinge_embedding_loss", "kl_div", "l1_loss", "log_loss", "margin_ranking_loss", "mse_loss",
    "multi_label_soft_margin_loss", "nll_loss", "sigmoid_focal_loss", "smooth_l1_loss", "soft_margin_loss",
    "softmax_with_cross_entropy", "square_error_cost", "triplet_margin_loss", "triplet_margin_with_distance_loss",
]  # fmt: skip


def _reduced(loss: Tensor, reduction: str, weight: Tensor | None = None) -> Tensor:
    loss = loss if weight is None else loss * weight
    if choice("reduction", reduction, ["mean", "sum", "none"]) == "none":
        return loss
    return ops.mean(loss, []) if reduction == "mean" else ops.sum(loss, [])


def cross_entropy(
    input: Tensor, label: Tensor, weight: Tensor | None = None, ignore_index: int = -100, reduction: str = "mean",
    soft_label: bool = False, axis: int = -1, use_softmax: bool = True, label_smoothing: float = 0.0, name: Name = None,
) -> Tensor:  # fmt: skip
    """Of logits. The mean is over the labels that are not ignored, each counted by its class's `weight`."""
    if label_smoothing:
        refuse(axis not in (-1, input.ndim - 1), "label_smoothing along another axis than the last")
        if label._type.dims[input.ndim - 1 :] in ((), (1,)):
            label = ops.one_hot(label if label.ndim < input.ndim else ops.squeeze(label, [-1]), input.shape[-1])
        label = label_smooth(as_type(label, input.dtype), epsilon=label_smoothing)
        soft_label = True
    require(not soft_label or ignore_index < 0, "soft or smoothed labels cannot have an ignore_index")
    attrs = {"soft_label": soft_label, "use_softmax": use_softmax, "ignore_index": ignore_index, "axis": axis}
    loss = ops.cross_entropy_with_softmax(input, label, **attrs)[1]
    if weight is None and (soft_label or reduction != "mean"):
        return _reduced(loss, reduction)
    if weight is None:
        count = ops.sum(ops.cast(ops.not_equal(label, ignore_index), dtype=loss.dtype), [])
        return ops.sum(loss, []) / ops.where_less(0, count, count, 1)
    shares = _shares(input, label, as_type(weight, loss.dtype), soft_label, ignore_index, axis)
    loss = loss * shares
    count = ops.sum(shares, [])
    return (
        ops.sum(loss, []) / ops.where(ops.equal(count, 0), 1, count)
        if reduction == "mean"
        else _reduced(loss, reduction)
    )


def _shares(input: Tensor, label: Tensor, weight: Tensor, is_soft: bool, ignore_index: int, axis: int) -> Tensor:
    sizes = {} if (classes := input._type.dims[axis]) is None else {0: classes}
    expect_shape(weight, "there must be one weight for each class", (1,), sizes)
    if is_soft:
        along = [-1] + [1] * (input.ndim - 1 - axis % input.ndim)
        return ops.sum(label * ops.reshape(weight, along), [axis], keepdim=True)
    counts = ops.not_equal(label, ignore_index)
    return ops.where(counts, ops.gather_nd(weight, ops.unsqueeze(ops.where(counts, label, 0), [-1])), 0)


def softmax_with_cross_entropy(
    logits: Tensor, label: Tensor, soft_label: bool = False, ignore_index: int = -100, numeric_stable_mode: bool = True,
    return_softmax: bool = False, axis: int = -1,
) -> Any:  # fmt: skip
    label = label if label.ndim == logits.ndim else ops.unsqueeze(label, [axis])
    attrs = {"soft_label": soft_label, "ignore_index": ignore_index, "axis": axis}
    softmax, loss = ops.cross_entropy_with_softmax(logits, label, **attrs)
    return (loss, softmax) if return_softmax else loss


def nll_loss(
    input: Tensor, label: Tensor, weight: Tensor | None = None, ignore_index: int = -100, reduction: str = "mean",
    name: Name = None,
) -> Tensor:  # fmt: skip
    """Of logarithms of probabilities, with the classes along axis 1."""
    label = ops.squeeze(label, [1]) if label.ndim == input.ndim else label
    attrs = {"ignore_index": ignore_index, "reduction": reduction}
    if input.ndim in (2, 4):
        return ops.nll_loss(input, label, weight, **attrs)[0]
    loss = ops.nll_loss(ops.reshape(input, [0, 0, 1, -1]), ops.reshape(label, [0, 1, -1]), weight, **attrs)[0]
    return ops.reshape(loss, label.shape) if reduction == "none" else loss


def binary_cross_entropy(
    input: Tensor, label: Tensor, weight: Tensor | None = None, reduction: str = "mean", name: Name = None
) -> Tensor:
    return _reduced(ops.bce_loss(input, label), reduction, weight)


def binary_cross_entropy_with_logits(
    logit: Tensor, label: Tensor, weight: Tensor | None = None, reduction: str = "mean",
    pos_weight: Tensor | None = None, name: Name = None,
) -> Tensor:  # fmt: skip
    loss = ops.sigmoid_cross_entropy_with_logits(logit, label, None)
    if pos_weight is not None:
        loss = loss - (pos_weight - 1) * label * ops.logsigmoid(logit)
    return _reduced(loss, reduction, weight)


def sigmoid_focal_loss(
    logit: Tensor, label: Tensor, normalizer: Tensor | None = None, alpha: float = 0.25, gamma: float = 2.0,
    reduction: str = "sum", name: Name = None,
) -> Tensor:  # fmt: skip
    chance = ops.sigmoid(logit)
    missed = chance + label - 2 * chance * label
    share = alpha * label + (1 - alpha) * (1 - label)
    loss = ops.sigmoid_cross_entropy_with_logits(logit, label, None) * share * missed**gamma
    return _reduced(loss if normalizer is None else loss / normalizer, reduction)


def ctc_loss(
    log_probs: Tensor, labels: Tensor, input_lengths: Tensor, label_lengths: Tensor, blank: int = 0,
    reduction: str = "mean", norm_by_times: bool = False,
) -> Tensor:  # fmt: skip
    """Of logits, as [time, batch, classes]. For the mean, each loss is first divided by the length of its label."""
    losses = ops.warpctc(log_probs, labels, input_lengths, label_lengths, blank=blank, norm_by_times=norm_by_times)[0]
    losses = ops.squeeze(losses, [-1])
    return _reduced(losses / label_lengths if reduction == "mean" else losses, reduction)


def log_loss(input: Tensor, label: Tensor, epsilon: float = 1e-4, name: Name = None) -> Tensor:
    return ops.log_loss(input, label, epsilon=epsilon)


def kl_div(
    input: Tensor, label: Tensor, reduction: str = "mean", name: Name = None, *, log_target: bool = False
) -> Tensor:
    """`input` holds logarithms. "batchmean" divides the sum by the size of the batch."""
    return ops.kldiv_loss(*promoted(input, label), reduction=reduction, log_target=log_target)


def square_error_cost(input: Tensor, label: Tensor) -> Tensor:
    return ops.square(input - label)


def mse_loss(input: Tensor, label: Tensor, reduction: str = "mean", name: Name = None) -> Tensor:
    return _reduced(square_error_cost(input, label), reduction)


def l1_loss(input: Tensor, label: Tensor, reduction: str = "mean", name: Name = None) -> Tensor:
    return _reduced(abs(input - label), reduction)


def smooth_l1_loss(
    input: Tensor,
    label: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    name: Name = None,
    *,
    is_huber: bool = True,
) -> Tensor:
    """Beyond `delta`, its slope is `delta` if it `is_huber`, and otherwise 1."""
    loss = ops.huber_loss(input, label, delta=delta)[0]
    return _reduced(loss if is_huber else loss / delta, reduction)


def dice_loss(input: Tensor, label: Tensor, epsilon: float = 1e-5, name: Name = None) -> Tensor:
    """`input` has the chance of each class along its last axis, where `label` has the size 1."""
    truth = as_type(ops.one_hot(ops.squeeze(label, [-1]), input.shape[-1]), input.dtype)
    axes = list(range(1, input.ndim))
    overlap = ops.sum(input * truth, axes)
    return ops.mean(1 - 2 * overlap / (ops.sum(input + truth, axes) + epsilon), [])


def margin_ranking_loss(
    input: Tensor, other: Tensor, label: Tensor, margin: float = 0.0, reduction: str = "mean", name: Name = None
) -> Tensor:
    return _reduced(ops.relu((other - input) * label + margin), reduction)


def soft_margin_loss(input: Tensor, label: Tensor, reduction: str = "mean", name: Name = None) -> Tensor:
    return _reduced(-ops.logsigmoid(input * label), reduction)


def multi_label_soft_margin_loss(
    input: Tensor, label: Tensor, weight: Tensor | None = None, reduction: str = "mean", name: Name = None
) -> Tensor:
    losses = binary_cross_entropy_with_logits(input, as_type(label, input.dtype), weight, "none")
    return _reduced(ops.mean(losses, [-1]), reduction)


def _by_sign(label: Tensor, alike: Tensor, unlike: Tensor) -> Tensor:
    return ops.where(ops.equal(label, 1), alike, 0) + ops.where(ops.equal(label, -1), ops.relu(unlike), 0)


def hinge_embedding_loss(
    input: Tensor, label: Tensor, margin: float = 1.0, reduction: str = "mean", name: Name = None
) -> Tensor:
    return _reduced(_by_sign(label, input, margin - input), reduction)


def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, label: Tensor, margin: float = 0, reduction: str = "mean", name: Name = None
) -> Tensor:
    first, second = (ops.sum(ops.square(each), [-1]) + 1e-11 for each in (input1, input2))
    cosine = ops.sum(input1 * input2, [-1]) / ops.sqrt(first * second)
    return _reduced(_by_sign(label, 1 - cosine, cosine - margin), reduction)


def triplet_margin_with_distance_loss(
    input: Tensor, positive: Tensor, negative: Tensor, distance_function: Callable[..., Tensor] | None = None,
    margin: float = 1.0, swap: bool = False, reduction: str = "mean", name: Name = None,
) -> Tensor:  # fmt: skip
    distance = distance_function or pairwise_distance
    far = ops.minimum(distance(input, negative), distance(positive, negative)) if swap else distance(input, negative)
    return _reduced(ops.relu(distance(input, positive) - far + margin), reduction)


def triplet_margin_loss(
    input: Tensor, positive: Tensor, negative: Tensor, margin: float = 1.0, p: float = 2, epsilon: float = 1e-6,
    swap: bool = False, reduction: str = "mean", name: Name = None,
) -> Tensor:  # fmt: skip
    def distance(x: Tensor, y: Tensor) -> Tensor:
        return pairwise_distance(x, y, p, epsilon)

    return triplet_margin_with_distance_loss(input, positive, negative, distance, margin, swap, reduction)
