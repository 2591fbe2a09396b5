"""How wrong a quantised model's results are, beside the float model's."""

from __future__ import annotations

import math

import numpy as np

from newir.ir.types import F64, Array

_BEST_CANDIDATES = 100  # as many detections as COCO scores in an image


def flat(output: Array | list[Array]) -> Array:
    return np.concatenate([[], *map(np.ravel, output)]) if isinstance(output, list) else np.ravel(output)


def _relative(error: Array, whole: Array) -> float:
    """The norm of one over that of the other."""
    if not np.isfinite(error).all():
        return math.inf
    unit = float(np.abs(whole).max(initial=0)) or 1.0  # so that no square overflows
    error_norm = float(np.linalg.norm(error / unit))
    norm = float(np.linalg.norm(whole.astype(F64) / unit))
    return error_norm / norm if norm else float(error_norm > 0)


def output_error(got: Array | list[Array], wanted: Array | list[Array]) -> float:
    """The norm of the error over that of the output. Integers are labels, so for them it is the share that differ.

    A result of another size is wholly wrong. An infinity in both, as a mask leaves, does not count.
    """
    got, wanted = flat(got), flat(wanted)
    if got.size != wanted.size:
        return 1.0
    if wanted.dtype.kind != "f":
        return float(np.count_nonzero(got != wanted) / max(wanted.size, 1))
    counts = ~(np.isinf(wanted) & (got == wanted))
    return _relative(got[counts].astype(F64) - wanted[counts], wanted[counts])


def detection_error(got: list[Array], wanted: list[Array], background: int) -> float:
    """Of the boxes and the scores that NMS is given.

    Nearly all candidates are no object, so only those count that either model scores best. A box that moves by its
    own size is as wrong as one that loses its score.
    """
    (boxes, scores), (true_boxes, true_scores) = got, wanted
    if scores.shape != true_scores.shape:
        return 1.0
    higher = np.maximum(scores, true_scores)
    if 0 <= background < higher.shape[1]:
        higher[:, background] = -np.inf
    order = np.argsort(higher, axis=None)[-_BEST_CANDIDATES:]
    best = np.unravel_index(order[higher.flat[order] != -np.inf], higher.shape)
    box = best[::2] if scores.ndim == 3 else best  # an image's classes share its boxes, and a region's do not
    lost = np.hypot(scores[best] - true_scores[best], true_scores[best] * _displacement(boxes[box], true_boxes[box]))
    return _relative(lost, true_scores[best])


def _displacement(boxes: Array, true_boxes: Array) -> Array:
    """For each row of coordinates, how far its corners have moved as a share of its diagonal; at most 1."""
    corners = (len(boxes), boxes.shape[1] // 2, 2)
    with np.errstate(all="ignore"):  # an empty or infinite box gives a NaN, which `fmin` takes for 1
        moved = np.linalg.norm((boxes - true_boxes).reshape(corners), axis=2).mean(axis=1)
        diagonal = np.linalg.norm(np.ptp(true_boxes.reshape(corners), axis=1), axis=1)
        return np.where((boxes == true_boxes).all(axis=1), 0, np.fmin(moved / diagonal, 1))
