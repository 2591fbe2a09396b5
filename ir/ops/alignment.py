"""Losses that sum over every alignment of labels with frames, and the edit distance of two sequences."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from newir.ir.rules.adjoints import (
    Gradients,
)
from newir.ir.rules.shapes import (
    same_dim,
)
from newir.ir.runtime.sums import accumulator
from newir.ir.samples import f32, f64, i32, i64, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, IntTensor, Tensor, Xp
from newir.ir.types import F32, F64, I64, Array, Dim, TensorType
from newir.support.errors import require
from newir.support.limits import timed

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value

_LENGTHS = np.array([4, 3]), np.array([2, 1])


def _require_between(values: Array, low: int, high: int, what: str) -> None:
    outside = values[(values < low) | (values > high)]
    require(not outside.size, f"{what} must be from {low} to {high}, got {outside[:1].tolist()}")


def _used_labels(label: Array, lengths: Array, blank: int, classes: int) -> Array:
    """The labels, with blanks in place of whatever pads them."""
    _require_between(lengths, 0, label.shape[1], "a label's length")
    label = np.where(np.arange(label.shape[1]) < lengths[:, None], label, blank)
    _require_between(label, 0, classes - 1, "a label")
    return label


def _batch_size(batch: Dim, classes: Dim, blank: int, *per_sequence: TensorType) -> Dim:
    require(blank >= 0 and (classes is None or blank < classes), f"the blank {blank} is not among {classes} classes")
    for each in per_sequence:
        batch = same_dim(batch, each.dims[0], "the batch sizes")
    return batch


@op(
    "pd.warpctc",
    host=True,
    ranks={"logits": 3, "label": 2, "logits_length": 1, "labels_length": 1},
    samples=[
        sample(f32[4, 2, 3], i32[2, 2].within(1, 3), *_LENGTHS),
        sample(f64[5, 2, 2], i64[2, 2].within(0, 1), *_LENGTHS, blank=1),
    ],
)
def warpctc(
    logits: FloatTensor,
    label: IntTensor,
    logits_length: IntTensor,
    labels_length: IntTensor,
    *,
    blank: int = 0,
    norm_by_times: bool = False,
) -> tuple[Tensor, Tensor]:
    """The CTC loss of `[time, batch, classes]`, before softmax, as a column; and its gradient.

    As in Paddle, a label that is too long for its frames has a loss of 0, and `norm_by_times` only scales gradients.
    """
    batch = _batch_size(logits.dims[1], logits.dims[2], blank, label, logits_length, labels_length)
    return logits.with_shape((batch, 1)), logits.with_shape(logits.dims)


def _path_scores(emissions: Array, states: Array, blank: int) -> Array:
    """For each frame and state, the log of the chance of all the paths that lead there, before it emits."""
    can_skip = (states[2:] != blank) & (states[2:] != states[:-2])
    scores = np.full(emissions.shape, -np.inf)
    scores[0, :2] = 0
    for time in range(1, len(scores)):
        earlier = scores[time - 1] + emissions[time - 1]
        now = scores[time]
        now[0] = earlier[0]
        now[1:] = np.logaddexp(earlier[1:], earlier[:-1])
        np.logaddexp(now[2:], earlier[:-2], out=now[2:], where=can_skip)
    return scores


@warpctc.reference
def _ctc(
    xp: Xp, logits: Array, label: Array, logits_length: Array, labels_length: Array, *, blank: int, norm_by_times: bool
) -> tuple[Array, Array]:
    _require_between(logits_length, 0, len(logits), "a number of frames")
    label = _used_labels(label, labels_length, blank, logits.shape[2])
    least = math.log(np.finfo(accumulator(logits.dtype, 1)).tiny)  # Paddle lets no chance fall to 0
    losses = np.zeros((len(label), 1))
    slopes = np.zeros_like(logits)
    for row, (frames, length) in timed(enumerate(zip(logits_length.tolist(), labels_length.tolist()))):
        symbols = label[row, :length]
        if frames < max(length + np.count_nonzero(symbols[1:] == symbols[:-1]), 1):
            continue
        states = np.full(2 * length + 1, blank)
        states[1::2] = symbols
        shifted = logits[:frames, row] - logits[:frames, row].max(1, keepdims=True)
        chances = np.exp(shifted)
        totals = chances.sum(1, keepdims=True)
        emissions = np.maximum(shifted[:, states].astype(F64) - np.log(totals), least)
        before = _path_scores(emissions, states, blank)
        after = _path_scores(emissions[::-1, ::-1], states[::-1], blank)[::-1, ::-1]
        through = before + emissions + after
        likelihood = np.logaddexp.reduce(through[0])
        chances /= totals
        np.subtract.at(chances.T, states, np.exp(through - likelihood).T)
        losses[row], slopes[:frames, row] = -likelihood, chances
    return losses, slopes


@warpctc.gradient_with("loss", "slopes")
def ctc_gradient(b: Builder, dloss: Value, slopes: Value, logits_length: Value, *, norm_by_times: bool) -> Gradients:
    if norm_by_times:
        frames = b.cast(b.maximum(logits_length, 1), dtype=dloss.tensor.dtype)
        dloss = b.divide(dloss, b.unsqueeze(frames, [1]))
    return {"logits": b.multiply(slopes, dloss)}


@op(
    "pd.warprnnt",
    host=True,
    ranks={"input": 4, "label": 2, "input_lengths": 1, "label_lengths": 1},
    samples=[sample(f32[2, 4, 3, 3], i32[2, 2].within(1, 3), *_LENGTHS)],
)
def warprnnt(
    input: FloatTensor,
    label: IntTensor,
    input_lengths: IntTensor,
    label_lengths: IntTensor,
    *,
    blank: int = 0,
    fastemit_lambda: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """The transducer loss of the log chances `[batch, time, labels + 1, classes]`, and its gradient."""
    batch = _batch_size(input.dims[0], input.dims[3], blank, label, input_lengths, label_lengths)
    return input.with_shape((batch,)), input.with_shape(input.dims)


def _lattice_scores(waits: Array, emits: Array) -> Array:
    """For each node, the log of the chance of reaching it from the first, by steps down (`waits`) and across."""
    scores = np.full((len(emits), waits.shape[1]), -np.inf)
    scores[0, 0] = 0
    for diagonal in range(1, sum(scores.shape) - 1):
        times = np.arange(max(diagonal - scores.shape[1] + 1, 0), min(diagonal + 1, len(scores)))
        down, across = times[times > 0], times[times < diagonal]
        scores[down, diagonal - down] = scores[down - 1, diagonal - down] + waits[down - 1, diagonal - down]
        left = across, diagonal - across - 1
        here = across, diagonal - across
        scores[here] = np.logaddexp(scores[here], scores[left] + emits[left])
    return scores


@warprnnt.reference
def _transducer(
    xp: Xp,
    input: Array,
    label: Array,
    input_lengths: Array,
    label_lengths: Array,
    *,
    blank: int,
    fastemit_lambda: float,
) -> tuple[Array, Array]:
    _require_between(input_lengths, 1, input.shape[1], "a number of frames")
    _require_between(label_lengths, 0, input.shape[2] - 1, "a label's length")
    label = _used_labels(label, label_lengths, blank, input.shape[3])
    losses = np.zeros(len(input))
    slopes = np.zeros_like(input)
    for row, (frames, length) in timed(enumerate(zip(input_lengths.tolist(), label_lengths.tolist()))):
        emitted = slice(frames), np.arange(length), label[row, :length]
        waits = input[row, :frames, : length + 1, blank].astype(F64)
        emits = input[row][emitted].astype(F64)
        before = _lattice_scores(waits[:-1], emits)
        after = _lattice_scores(waits[:-1][::-1, ::-1], emits[::-1, ::-1])[::-1, ::-1] + waits[-1, -1]
        likelihood = after[0, 0]
        slopes[row, : frames - 1, : length + 1, blank] = -np.exp(before[:-1] + waits[:-1] + after[1:] - likelihood)
        slopes[row, frames - 1, length, blank] = -1
        slopes[row][emitted] -= (1 + fastemit_lambda) * np.exp(before[:, :-1] + emits + after[:, 1:] - likelihood)
        losses[row] = -likelihood
    return losses, slopes


@warprnnt.gradient_with("loss", "slopes")
def _transducer_gradient(b: Builder, dloss: Value, slopes: Value) -> Gradients:
    return {"input": b.multiply(slopes, b.reshape(dloss, [-1, 1, 1, 1]))}


@op(
    "pd.edit_distance",
    host=True,
    ranks={"hyps": 2, "refs": 2},
    samples=[sample(i64[2, 4].within(0, 3), i64[2, 3].within(0, 3), *_LENGTHS, normalized=True)],
)
def edit_distance(
    hyps: IntTensor, refs: IntTensor, hypslength: IntTensor, refslength: IntTensor, *, normalized: bool = False
) -> tuple[Tensor, Tensor]:
    """The number of rows, and each one's Levenshtein distance. `normalized` divides by the reference's length."""
    batch = hyps.dims[0]
    for size in (refs.dims[0], hypslength.size, refslength.size):
        batch = same_dim(batch, size, "the batch sizes")
    return TensorType(I64, (1,)), TensorType(F32, (batch, 1))


@edit_distance.reference
def _levenshtein(
    xp: Xp, hyps: Array, refs: Array, hypslength: Array, refslength: Array, *, normalized: bool
) -> tuple[Array, Array]:
    _require_between(hypslength, 0, hyps.shape[1], "a length")
    _require_between(refslength, int(normalized), refs.shape[1], "a reference's length")
    steps = np.arange(refs.shape[1] + 1)
    costs = np.tile(steps, (len(refs), 1))  # of turning the hypothesis so far into each prefix of the reference
    for position in timed(range(hyps.shape[1])):
        edited = costs + 1
        edited[:, 1:] = np.minimum(edited[:, 1:], costs[:, :-1] + (refs != hyps[:, position, None]))
        with_insertions = np.minimum.accumulate(edited - steps, 1) + steps
        costs = np.where(position < hypslength.reshape(-1, 1), with_insertions, costs)
    lengths = refslength.reshape(-1, 1)
    distances = np.take_along_axis(costs, lengths, 1)
    return np.array([len(refs)]), distances / lengths if normalized else distances
