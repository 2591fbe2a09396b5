"""Interpolation of NHWC images. A table for each axis gives each output position's sources and their weights."""

from __future__ import annotations

import math
from collections.abc import Sequence

from newir.ir.types import I32
from newir.kernels.cpu.code import Variable
from newir.kernels.cpu.epilogue import Epilogue, Output
from newir.kernels.cpu.kernel import CpuKernel, KernelCode
from newir.kernels.cpu.transpose import transposed
from newir.kernels.cpu.values import Int, Pointer, Span, Vec, View, ceil_div, round_up

_LEAD = 256  # elements; how far ahead of its store a result is prefetched


def _blend(values: Sequence[Vec], weights: Pointer) -> Vec:
    if len(values) == 1:
        return values[0]
    total = values[0] * weights.broadcast(values[0].width)
    for tap, value in enumerate(values[1:], 1):
        total = value.fma((weights + tap).broadcast(value.width), total)
    return total


@CpuKernel
def resize(
    k: KernelCode,
    image: View,
    out: View,
    ys: Pointer,
    y_weights: Pointer,
    xs: Pointer,
    x_weights: Pointer,
    *inputs: Pointer,
    channels: int,
    taps: int,
    epilogue: Epilogue,
    stride: int,
) -> None:
    """The image is dense, and each table is `[positions, taps]`. An item is a row of the result."""
    batch, out_height, out_width, _ = out.shape
    result = Output(k, out.start, inputs, epilogue, channels, stride)
    lines = batch * out_height
    for line in k.items(lines, lines * out_width * (ceil_div(channels, k.lanes) * (3 + taps * taps))):
        index, oy = divmod(line, out_height)
        rows = [image.at(index, ys[oy * taps + tap]) for tap in range(taps)]
        for ox in k.range(0, out_width):
            columns = [xs[ox * taps + tap] * channels for tap in range(taps)]
            for channel, span in k.vectors(channels):
                result.at(line * out_width + ox + ceil_div(_LEAD, channels), channel).prefetch(1)
                across = [
                    _blend([(row + at + channel).load(span) for at in columns], x_weights + ox * taps) for row in rows
                ]
                result.at(line * out_width + ox, channel).write(_blend(across, y_weights + oy * taps), span)


@CpuKernel
def resize_argmax(
    k: KernelCode,
    image: View,
    out: View,
    ys: Pointer,
    y_weights: Pointer,
    xs: Pointer,
    x_weights: Pointer,
    *,
    channels: int,
    taps: int,
) -> None:
    """The greatest channel of each pixel that `resize` would give. An item is a vector of columns of one image.

    Scratch holds a few rows of the source, resized along x, with the columns as lanes. Going down, they change seldom.
    """
    batch, out_height, out_width = out.shape
    strips = ceil_div(out_width, k.lanes)
    row_size = round_up(channels, k.lanes) * k.lanes
    held = k.allocate(f"[{taps} x i64]")  # the row that is in each slot of scratch

    def fill(slot: Pointer, row: Pointer, first: Int) -> None:
        positions = [(first + lane).at_most(out_width - 1) * taps for lane in range(k.lanes)]
        for channel in k.range(0, channels, k.lanes):
            span = k.whole if channels % k.lanes == 0 else Span(k.lanes, channels - channel)
            pixels = []
            for position in positions:
                sources = [(row + xs[position + tap] * channels + channel).load(span) for tap in range(taps)]
                pixels.append(_blend(sources, x_weights + position))
            for lane, columns in enumerate(transposed(pixels)):
                (slot + (channel + lane) * k.lanes).store(columns, k.whole)

    cycles = batch * strips * (out_height + 4 * image.shape[1]) * (channels * (taps + 1) + 10)
    for item in k.items(batch * strips, cycles, scratch=taps * row_size):
        index, strip = divmod(item, strips)
        first = strip * k.lanes
        for tap in range(taps):
            held[tap] = -1
        for oy in k.range(0, out_height):
            for number in k.range(0, taps):
                y = ys[oy * taps + number]
                with k.when(~held[y % taps].equals(y)):
                    held[y % taps] = y
                    fill(k.scratch + y % taps * row_size, image.at(index, y), first)
            slots = [k.scratch + ys[oy * taps + tap] % taps * row_size for tap in range(taps)]
            best = Variable(k.constant(-math.inf, k.lanes))
            winner = Variable(k.constant(0, k.lanes, I32))
            for channel in k.range(0, channels):
                value = _blend([(slot + channel * k.lanes).load(k.whole) for slot in slots], y_weights + oy * taps)
                winner.value = (value > best.value).select(channel.vector(k.lanes, I32), winner.value)
                best.value = best.value.at_least(value)
            for is_whole in k.either(first + k.lanes <= out_width):
                (out.at(index, oy) + first).store(
                    winner.value, k.whole if is_whole else Span(k.lanes, out_width - first)
                )
