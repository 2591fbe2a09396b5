"""Choose the levels of a layer's input and weights.

An integer kernel has one scale for its whole input, and channels differ widely in range. So each channel is first
shifted and stretched by ordinary ops, which the layer before applies in its epilogue, and the weights and the bias undo
that. The stretch is SmoothQuant's: it shares a channel's range out between the input and the weights.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from newir.ir.types import F32, F64, I8, Array
from newir.quantizing.layers import Layer, Ranges
from newir.quantizing.rounding import TOP, rounded

# Of a channel's range, the power that is taken out of the input. In PP-OCRv4's recogniser, a higher one clips inputs
# that calibration did not see, and a lower one rounds them more coarsely; the two errors were least in sum at 0.7.
_INPUT_SHARE = 0.7
_LEAST_HEADROOM = 1.1  # the recogniser's error was a little lower with it than with none
_MANY = 100_000  # observations of a channel, which are taken to show its whole range
_NARROWEST = 0.01  # of the widest channel's range; one that was dead in calibration may yet come to life


class InputGrid(NamedTuple):
    """For each channel, an element is `centre + step * level`."""

    centre: Array
    step: Array


class QuantizedWeights(NamedTuple):
    """`levels` has the shape of a layer's `filter`. The others have a number for each output channel."""

    levels: Array
    scale: Array
    bias: Array


def _floored(ranges: Array) -> Array:
    return np.maximum(ranges, _NARROWEST * ranges.max())


def _headroom(observations: int) -> float:
    """How far beyond the calibrated range to reach. The greatest of n normal numbers grows as the root of log n."""
    return max(_LEAST_HEADROOM, math.sqrt(math.log(_MANY) / math.log(observations + 2)))


def input_grid(layers: Sequence[Layer], ranges: Ranges) -> InputGrid:
    """For layers that read one tensor. Padding is zero, so the input of a padded layer cannot be shifted."""
    is_padded = any(layer.is_padded for layer in layers)
    reach = np.maximum(ranges.high, -ranges.low) if is_padded else (ranges.high - ranges.low) / 2
    if all(layer.is_depthwise for layer in layers):  # each channel's weights have a scale of their own
        stretch = _floored(reach)
    else:
        weights = np.max([_relative_weights(layer) for layer in layers], axis=0)
        stretch = _floored(reach) ** _INPUT_SHARE / _floored(weights) ** (1 - _INPUT_SHARE)
    step = stretch * (reach / stretch).max() * _headroom(ranges.positions) / TOP
    centre = np.zeros_like(step) if is_padded else _centre(ranges, step)
    return InputGrid(centre.astype(F32), step.astype(F32))


def _centre(ranges: Ranges, step: Array) -> Array:
    """The spare levels go to the side with the longer tail, since an activation often bounds the other.

    Zero falls on a level, since after a `relu` most elements are zero, and would all be rounded the same way.
    """
    low, high, mean = (each / step for each in (ranges.low, ranges.high, ranges.mean))
    spare = TOP - (high - low) / 2
    above, below = np.square(high - mean), np.square(mean - low)
    lean = (above - below) / np.maximum(above + below, 1)
    return np.rint((low + high) / 2 + lean * spare) * step


def _relative_weights(layer: Layer) -> Array:
    """For each input channel, the root mean square of its weights, with those of each output scaled alike."""
    squares = np.square(layer.filter, dtype=F64).sum(axis=3)  # decay leaves dead weights whose squares underflow
    totals = squares.sum(axis=2, keepdims=True)
    return np.sqrt((squares / np.where(totals > 0, totals, 1)).mean(axis=1)).ravel()


def quantized_weights(layer: Layer, grid: InputGrid, ranges: Ranges) -> QuantizedWeights:
    """The bias undoes the shift, and also the mean error that rounding the weights would leave."""
    groups, _, inputs, _ = layer.filter.shape
    centre, step, mean = (each.reshape(groups, 1, inputs, 1) for each in (*grid, ranges.mean))
    stretched = layer.filter * step
    scale = np.abs(stretched).max(axis=(2, 3), keepdims=True)
    exact = stretched / np.where(scale > 0, scale, 1) * TOP
    covariance = None if ranges.covariance is None else ranges.covariance / np.outer(grid.step, grid.step)
    levels = rounded(exact.reshape(-1, inputs, *layer.window), covariance, ranges.positions).reshape(exact.shape)
    wanted = (layer.filter * mean).sum(axis=(2, 3))
    found = (levels * scale / TOP * ((mean - centre) / step)).sum(axis=(2, 3))
    return QuantizedWeights(levels.astype(I8), scale.ravel().astype(F32), (wanted - found).ravel().astype(F32))
