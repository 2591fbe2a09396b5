"""Round a layer's weights so that their errors cancel in its sums.

This is GPTQ: weights are rounded one at a time, and those whose inputs vary with that one's make up for its error. The
covariance of a window's inputs is taken to be that of the channels times that of the pixels, so each is handled apart.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from newir.ir.types import F64, Array

TOP = 127

_DAMPING = 0.01  # of the mean variance, added to each, as in the GPTQ paper
_BLOCK = 64  # inputs whose errors are passed on to the rest in one product
_NEIGHBOURS = 0.5  # the correlation of adjacent pixels; a higher one gains little on pictures, and costs on noise


def rounded(weights: Array, covariance: Array | None, observations: int) -> Array:
    """The levels of `[outputs, inputs, height, width]`. `covariance` is that of the inputs, if it is known."""
    round_tap = _nearest if covariance is None else _compensating(covariance, observations)
    height, width = weights.shape[2:]
    taps = np.array(weights.transpose(2, 3, 0, 1), F64, order="C")
    for y, x in np.ndindex(height, width):
        levels = round_tap(taps[y, x])
        error = taps[y, x] - levels
        taps[y, x] = levels
        taps[y, x + 1 : x + 2] += _NEIGHBOURS * error
        taps[y + 1 : y + 2, x] += _NEIGHBOURS * error
        taps[y + 1 : y + 2, x + 1 : x + 2] -= _NEIGHBOURS**2 * error
    return taps.transpose(2, 3, 0, 1)


def _nearest(weights: Array) -> Array:
    return np.clip(np.rint(weights), -TOP, TOP)


def _compensating(covariance: Array, observations: int) -> Callable[[Array], Array]:
    """The inputs that vary most go first, while most others are left to make up for them.

    A covariance from few observations is trusted less.
    """
    inputs = len(covariance)
    variances = np.abs(np.diag(covariance))
    order = np.argsort(-variances, kind="stable")
    damping = max(_DAMPING, inputs / max(observations, 1)) * variances.mean()
    damped = covariance[np.ix_(order, order)] + damping * np.eye(inputs)
    try:
        factor = np.linalg.cholesky(np.linalg.inv(damped)).T
    except np.linalg.LinAlgError:  # rounding has swamped the variances, as it does beside a large mean
        return _nearest
    return partial(_compensated, order=order, factor=factor)


def _compensated(weights: Array, order: Array, factor: Array) -> Array:
    """Round `[outputs, inputs]`. `factor` is the upper Cholesky factor of the inverse covariance, in `order`."""
    rows = weights.T[order]
    for start in range(0, len(rows), _BLOCK):
        stop = min(start + _BLOCK, len(rows))
        errors = np.empty((stop - start, len(weights)))
        for row in range(start, stop):
            rows[row] -= factor[start:row, row] @ errors[: row - start]
            levels = _nearest(rows[row])
            errors[row - start] = (rows[row] - levels) / factor[row, row]
            rows[row] = levels
        rows[stop:] -= factor[start:stop, stop:].T @ errors
    return rows[np.argsort(order)].T
