"""Convolution with one filter for each channel. A vector is a run of channels, and a tile is a run of pixels."""

from __future__ import annotations

from newir.ir.formulas import argument
from newir.ir.levels import level_of, level_offset
from newir.kernels.cpu.code import Variable
from newir.kernels.cpu.epilogue import Epilogue, Output
from newir.kernels.cpu.formulas import evaluate
from newir.kernels.cpu.geometry import Geometry
from newir.kernels.cpu.kernel import CpuKernel, KernelCode
from newir.kernels.cpu.values import Int, Pointer, Span, View, ceil_div
from newir.kernels.windows import Filter

_TILE = 8


def _row(
    k: KernelCode, image: Pointer, weights: Pointer, zeros: Pointer, out: Output, line: Int, g: Geometry, f: Filter
) -> None:
    """One row of one image: `line` counts output rows through the batch."""
    batch, oy = divmod(line, g.out_height)
    top = oy * f.y.stride - g.top
    first_tap = ((0 - top).at_least(0) + (f.y.dilation - 1)) // f.y.dilation
    last_tap = (((g.height - top).at_least(0) + (f.y.dilation - 1)) // f.y.dilation).at_most(f.y.size)
    # Each input column is loaded once, for all the pixels and taps that meet in it.
    meetings: dict[int, list[tuple[int, int]]] = {}
    for pixel in range(_TILE):
        for tap in range(f.x.size):
            meetings.setdefault(pixel * f.x.stride + tap * f.x.dilation, []).append((pixel, tap))

    for ox in k.range(0, g.out_width, _TILE):
        left = ox * f.x.stride - g.left
        corner = image + ((batch * g.height + top) * g.width + left) * f.channels
        is_clear = (left >= 0) & (left + max(meetings) < g.width)
        for channel, span in k.vectors(f.channels):
            sums = [Variable(k.constant(0.0, span.width)) for _ in range(_TILE)]
            for is_inside in k.either(is_clear):
                for ky in k.range(first_tap, last_tap):
                    row = corner + ky * g.width * (f.y.dilation * f.channels) + channel
                    taps = weights + (channel * f.y.size + ky * k.lanes) * f.x.size
                    factors = [(taps + tap * k.lanes).load(Span(span.width, span.width)) for tap in range(f.x.size)]
                    for column, pairs in sorted(meetings.items()):
                        source = row + column * f.channels
                        x = (source if is_inside else (left + column).within(g.width).select(source, zeros)).load(span)
                        (x,) = evaluate(k, level_of(argument(0, x.dtype)), [x], span)
                        for pixel, tap in pairs:
                            sums[pixel].value = x.fma(factors[tap], sums[pixel].value)
            for below in range(f.y.stride if f.x.stride * f.y.stride <= 4 else 0):  # what the next output row adds
                row = corner + g.width * (((f.y.size - 1) * f.y.dilation + 1 + below) * f.channels) + channel
                for column in range(_TILE * f.x.stride):
                    (row + column * f.channels).prefetch()
            place = out.at(ox, channel)
            for pixel, total in enumerate(sums):
                with k.when(ox + pixel < g.out_width):
                    place.at(pixel, 0).write(total.value, span)


@CpuKernel
def depthwise(
    k: KernelCode,
    image: View,
    weights: Pointer,
    out: View,
    top: Int,
    left: Int,
    *inputs: Pointer,
    f: Filter,
    epilogue: Epilogue,
    stride: int,
) -> None:
    """An item is a row of the result."""
    g = Geometry.of(image, out, top, left)
    zeros = k.zeros().to(image.dtype)
    zeros.store(k.constant(level_offset(image.dtype), k.lanes, image.dtype), k.whole)
    result = Output(k, out.start, inputs, epilogue, f.channels, stride)
    lines = out.shape[0] * g.out_height
    for line in k.items(lines, lines * g.out_width * (ceil_div(f.channels, k.lanes) * (f.depth + 6))):
        _row(k, image.start, weights, zeros, result.at(line * g.out_width, 0), line, g, f)
