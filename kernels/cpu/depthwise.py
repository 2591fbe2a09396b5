"""Convolution with one filter for each channel. A vector is a run of channels, and a tile is a run of pixels.

It also serves groups of a few channels that lie within a vector. Each turn swaps the lanes within every group.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from newir.ir.formulas import argument
from newir.ir.levels import level_of, level_offset
from newir.ir.types import F32, I32, DType
from newir.kernels.cpu.code import Variable
from newir.kernels.cpu.dots import DOTS
from newir.kernels.cpu.epilogue import Epilogue, Output
from newir.kernels.cpu.formulas import evaluate
from newir.kernels.cpu.geometry import Geometry
from newir.kernels.cpu.kernel import CpuKernel, KernelCode
from newir.kernels.cpu.values import Int, Pointer, Span, Vec, View, ceil_div, element_type, round_up
from newir.kernels.windows import Filter

_TILE = 8
_BAND = 6  # rows in one item. On Ice Lake, from 4 to 8 are alike, and a fifth faster than 1
_MOST_INTERLEAVED = 49  # taps, all of which are unrolled
_MOST_BLANK = 1 << 14  # channels; the padding's pixel is on the stack


class _Rows(NamedTuple):
    """Of the result, in one image."""

    image: Int
    first: Int
    stop: Int


def interleaves_rows(f: Filter) -> bool:
    """Whether it multiplies bytes, four rows of the window at a time. Otherwise it computes in float32.

    Sums of levels are exact in float32 too, up to 1,024 taps.
    """
    return DOTS[f.dot].depth == 4 and f.inputs == 1 and f.depth <= _MOST_INTERLEAVED and f.channels <= _MOST_BLANK


def row_groups(f: Filter) -> int:
    return ceil_div(f.y.size, 4)


def _meetings(f: Filter) -> dict[int, list[tuple[int, int]]]:
    """For each input column of a tile, the pixels and the taps that meet in it. It is loaded once for them all."""
    meetings: dict[int, list[tuple[int, int]]] = {}
    for pixel in range(_TILE):
        for tap in range(f.x.size):
            meetings.setdefault(pixel * f.x.stride + tap * f.x.dilation, []).append((pixel, tap))
    return meetings


def _tile_sums(
    k: KernelCode,
    corner: Pointer,
    taps: Pointer,
    zeros: Pointer,
    span: Span,
    top: Int,
    left: Int,
    g: Geometry,
    f: Filter,
) -> list[Vec]:
    """For one vector of channels. `corner` is the first pixel of the first window, which may be in the padding."""
    first_tap = ceil_div((0 - top).at_least(0), f.y.dilation)
    last_tap = ceil_div((g.height - top).at_least(0), f.y.dilation).at_most(f.y.size)
    meetings = _meetings(f)
    sums = [Variable(k.constant(0.0, span.width)) for _ in range(_TILE)]
    for is_inside in k.either((left >= 0) & (left + max(meetings) < g.width)):
        for ky in k.range(first_tap, last_tap):
            row = corner + ky * g.width * (f.y.dilation * f.channels)
            for turn in range(f.inputs):
                line = taps + (ky * f.inputs + turn) * (f.x.size * k.lanes)
                factors = [(line + tap * k.lanes).load(Span(span.width, span.width)) for tap in range(f.x.size)]
                for column, pairs in sorted(meetings.items()):
                    source = row + column * f.channels
                    source = source if is_inside else (left + column).within(g.width).select(source, zeros)
                    (x,) = evaluate(k, level_of(argument(0, corner.dtype)), [source.load(span)], span)
                    x = x.shuffle([lane ^ turn for lane in range(x.width)]) if turn else x
                    for pixel, tap in pairs:
                        sums[pixel].value = x.fma(factors[tap], sums[pixel].value)
    return [total.value for total in sums]


def _band(
    k: KernelCode, image: Pointer, weights: Pointer, zeros: Pointer, out: Output, rows: _Rows, g: Geometry, f: Filter
) -> None:
    """A tile goes down the rows with one vector of channels, so that its windows stay in the first-level cache."""
    for ox in k.range(0, g.out_width, _TILE):
        left = ox * f.x.stride - g.left
        for channel, span in k.vectors(f.channels):
            for oy in k.range(rows.first, rows.stop):
                top = oy * f.y.stride - g.top
                corner = image + ((rows.image * g.height + top) * g.width + left) * f.channels + channel
                sums = _tile_sums(k, corner, weights + channel * f.depth, zeros, span, top, left, g, f)
                place = out.at((rows.image * g.out_height + oy) * g.out_width + ox, channel)
                for pixel, total in enumerate(sums):
                    with k.when(ox + pixel < g.out_width):
                        place.at(pixel, 0).write(total, span)


def _regrouped(x: Vec, dtype: DType) -> Vec:
    """The same bits, in lanes of another size."""
    shaped = Vec(x.code, dtype, x.width * x.dtype.itemsize // dtype.itemsize, "")
    return shaped.like(f"bitcast {x} to {shaped.type}")


def _interleaved(rows: Sequence[Vec]) -> Vec:
    """For each channel, a word with its byte of each of up to four rows. Any other byte meets a weight of zero."""
    width = rows[0].width
    first, second, third, fourth = [*rows, *[Vec(rows[0].code, rows[0].dtype, width, "undef")] * (4 - len(rows))]
    halves = first.shuffle(range(2 * width), second), third.shuffle(range(2 * width), fourth)
    if width < 16:
        order = [row * width + channel for channel in range(width) for row in range(4)]
        return _regrouped(halves[0].shuffle(order, halves[1]), I32)
    # Two transposes of 4 by 4, of words and then of bytes, are an instruction each. Merged, LLVM makes four of them.
    square = [row * 4 + column for column in range(4) for row in range(4)]
    joined = _regrouped(halves[0].shuffle(range(4 * width), halves[1]), I32)
    words = joined.assembly("").shuffle(square).assembly("")
    bytes_ = _regrouped(words, first.dtype).shuffle([16 * part + at for part in range(4) for at in square])
    return _regrouped(bytes_, I32)


def _interleaved_row(
    k: KernelCode, image: Pointer, weights: Pointer, zeros: Pointer, out: Output, line: Int, g: Geometry, f: Filter
) -> None:
    """One row, with the filter's dot product. A vector of channels has words for each group of rows and each
    column of the window, and then the sums' first value."""
    batch, oy = divmod(line, g.out_height)
    top = oy * f.y.stride - g.top
    meetings = _meetings(f)
    ys = [top + ky * f.y.dilation for ky in range(f.y.size)]
    words = row_groups(f) * f.x.size
    for ox in k.range(0, g.out_width, _TILE):
        left = ox * f.x.stride - g.left
        starts = [image + ((batch * g.height + y) * g.width + left) * f.channels for y in ys]
        is_clear = (left >= 0) & (left + max(meetings) < g.width) & (top >= 0) & (ys[-1] < g.height)
        for is_inside in k.either(is_clear & (ox + _TILE <= g.out_width)):
            pixels = {column: [start + column * f.channels for start in starts] for column in sorted(meetings)}
            for column, sources in pixels.items() if not is_inside else ():
                present = [(left + column).within(g.width) & y.within(g.height) for y in ys]
                sources[:] = [test.select(source, zeros) for test, source in zip(present, sources)]
            for channel, span in k.vectors(f.channels):
                whole = Span(span.width, span.width)
                taps = weights + channel * (words + 1)
                sums = [(taps + words * k.lanes).load(whole)] * _TILE
                for group in range(row_groups(f)):
                    factors = [(taps + (group * f.x.size + tap) * k.lanes).load(whole) for tap in range(f.x.size)]
                    for column, sources in pixels.items():
                        x = _interleaved([(source + channel).load(span) for source in sources[4 * group :][:4]])
                        for pixel, tap in meetings[column]:
                            sums[pixel] = DOTS[f.dot].multiply_add(sums[pixel], x, factors[tap])
                place = out.at(ox, channel)
                for pixel, total in enumerate(sums):
                    for exists in k.either(is_inside or ox + pixel < g.out_width):
                        if exists:
                            place.at(pixel, 0).write(total.cast(F32), span)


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
    """An item is a band of rows of the result, or one row if they are interleaved."""
    g = Geometry.of(image, out, top, left)
    blank = f.channels if interleaves_rows(f) else k.lanes
    zeros = k.allocate(f"[{blank} x {element_type(image.dtype)}]").to(image.dtype)
    for offset, span in k.vectors(blank):
        (zeros + offset).store(k.constant(level_offset(image.dtype), span.width, image.dtype), span)
    result = Output(k, out.start, inputs, epilogue, f.channels, stride)
    lines = out.shape[0] * g.out_height
    steps = f.x.size * (row_groups(f) + 1) if interleaves_rows(f) else f.depth
    cycles = lines * g.out_width * (ceil_div(f.channels, k.lanes) * (steps + 6))
    k.skip_if(lines.equals(0))
    bands = g.out_height if interleaves_rows(f) else ceil_div(g.out_height, _BAND)
    bands = (out.shape[0] < 4 * k.threads).select(round_up(bands, k.threads).at_most(g.out_height), bands)
    for item in k.items(out.shape[0] * bands, cycles):
        if interleaves_rows(f):
            _interleaved_row(k, image.start, weights, zeros, result.at(item * g.out_width, 0), item, g, f)
        else:
            index, band = divmod(item, bands)
            rows = _Rows(index, band * g.out_height // bands, (band + 1) * g.out_height // bands)
            _band(k, image.start, weights, zeros, result, rows, g, f)
