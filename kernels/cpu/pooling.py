"""Pooling by sliding or adaptive windows, and its gradient."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from newir.kernels.cpu.code import Variable, spans
from newir.kernels.cpu.kernel import CpuKernel, KernelCode
from newir.kernels.cpu.values import Int, Pointer, View, ceil_div
from newir.kernels.windows import Bins

_VECTORS = 8  # summed side by side
_MOST_IN_ONE_SUM = 256  # pixels; a larger window sums each of its rows first, so that rounding errors stay small


class _Window(NamedTuple):
    """The pixels of one bin along one axis, and its factor in the divisor of an average."""

    start: Int
    stop: Int
    divisor: Int


def _window(bins: Bins, index: Int, extent: Int, count: Int, before: Int) -> _Window:
    if not bins.size:
        start, stop = index * extent // count, ceil_div((index + 1) * extent, count)
        return _Window(start, stop, stop - start)
    first = index * bins.stride - before
    start, stop = first.at_least(0), (first + bins.size).at_most(extent)
    return _Window(start, stop, stop - start if bins.exclusive else (extent + before - first).at_most(bins.size))


@CpuKernel
def pool(
    k: KernelCode, image: View, out: View, top: Int, left: Int, *, y: Bins, x: Bins, channels: int, is_max: bool
) -> None:
    """Both are dense, and hold floats or, for a maximum, levels. An item is a row of the result."""
    batch, height, width, _ = image.shape
    _, out_height, out_width, _ = out.shape
    lanes = 4 * k.lanes // image.dtype.itemsize
    group = _VECTORS * lanes
    start = 0.0 if not is_max else float(np.finfo(np.float32).min) if y.size else -math.inf  # as in Paddle
    start = start if image.dtype.kind == "f" else np.iinfo(image.dtype).min
    sums_rows = not is_max and not 0 < y.size * x.size <= _MOST_IN_ONE_SUM
    pixels = out_height * out_width * (y.size * x.size) if y.size else height * width
    for line in k.items(batch * out_height, batch * pixels * (2 * ceil_div(channels, lanes))):
        index, oy = divmod(line, out_height)
        rows = _window(y, oy, height, out_height, top)
        for ox in k.range(0, out_width):
            columns = _window(x, ox, width, out_width, left)
            target = out.start + (line * out_width + ox) * channels
            for channel in k.range(0, channels, group):
                has_tail = channels % group != 0
                for is_whole in k.either(channels > group and channel + group <= channels if has_tail else True):
                    vectors = spans(group if is_whole else channels % group, lanes)
                    totals = [Variable(k.constant(start, span.width, image.dtype)) for _, span in vectors]
                    for row in k.range(rows.start, rows.stop):
                        parts = [Variable(k.constant(0.0, span.width)) for _, span in vectors] if sums_rows else totals
                        for column in k.range(columns.start, columns.stop):
                            pixel = image.start + ((index * height + row) * width + column) * channels + channel
                            for (offset, span), part in zip(vectors, parts):
                                value = (pixel + offset).load(span)
                                part.value = part.value.maximum(value) if is_max else part.value + value
                        for total, part in zip(totals, parts if sums_rows else ()):
                            total.value += part.value
                    for (offset, span), total in zip(vectors, totals):
                        divisor = (rows.divisor * columns.divisor).vector(span.width, total.value.dtype)
                        (target + channel + offset).store(total.value if is_max else total.value / divisor, span)


@CpuKernel
def unpool(
    k: KernelCode, image: View, dout: View, dx: Pointer, top: Int, left: Int, *, y: Bins, x: Bins, is_max: bool
) -> None:
    """Pooling's gradient. All are dense. Windows overlap, so an item is a whole image."""
    batch, height, width, channels = image.shape
    _, out_height, out_width, _ = dout.shape
    zero = k.constant(0.0, k.lanes)

    def pixels(index: Int, rows: _Window, columns: _Window) -> Iterator[Int]:
        for row in k.range(rows.start, rows.stop):
            for column in k.range(columns.start, columns.stop):
                yield ((index * height + row) * width + column) * channels

    for index in k.items(batch, image.size * 12 // k.lanes):
        size = height * width * channels
        k.clear(dx + index * size, size)
        for oy in k.range(0, out_height):
            rows = _window(y, oy, height, out_height, top)
            for ox in k.range(0, out_width):
                columns = _window(x, ox, width, out_width, left)
                for channel, span in k.vectors(channels):
                    unspent = Variable((dout.at(index, oy, ox) + channel).load(span))
                    peak = Variable(k.constant(-math.inf, k.lanes))
                    if is_max:
                        for pixel in pixels(index, rows, columns):
                            peak.value = peak.value.maximum((image.start + pixel + channel).load(span))
                    else:
                        unspent.value /= (rows.divisor * columns.divisor).vector(k.lanes, zero.dtype)
                    for pixel in pixels(index, rows, columns):
                        share = unspent.value
                        if is_max:  # the first maximum takes it all
                            takes = (image.start + pixel + channel).load(span).compare("eq", peak.value)
                            unspent.value = takes.select(zero, share)
                            share = takes.select(share, zero)
                        place = dx + pixel + channel
                        place.store(place.load(span) + share, span)
