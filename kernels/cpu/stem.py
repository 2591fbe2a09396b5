"""The first convolution of a network, which has a few input channels. It takes the GEMM's weights and its tile.

Windows this small cost more to gather than to multiply. So the tile reads them from whole rows of the image, which may
still have its channels first, and then need not be transposed. Levels must: several planes of them make one of words.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from newir.ir.types import I32
from newir.kernels.cpu.dots import DOTS, row_words
from newir.kernels.cpu.epilogue import Epilogue, Output
from newir.kernels.cpu.gemm import finish_tile, first_sums
from newir.kernels.cpu.kernel import CpuKernel, KernelCode
from newir.kernels.cpu.tile import STEM_INPUTS, Sums, filter_tiling, row_tiles
from newir.kernels.cpu.values import Int, Pointer, Span, View, ceil_div, round_up
from newir.kernels.windows import Filter

_WIDEST = 7  # taps along a row, which may be unrolled


def is_stem(f: Filter) -> bool:
    return f.dot not in ("bf16", "amx") and f.groups == 1 and f.inputs <= STEM_INPUTS and 1 < f.x.size <= _WIDEST


def in_whole_words(f: Filter) -> Filter:
    """As a stem's weights are packed: with channels of zeros, so that no word holds parts of two pixels."""
    return f._replace(inputs=round_up(f.inputs, DOTS[f.dot].depth))


def _pixel_words(f: Filter) -> int:
    return ceil_div(f.inputs, DOTS[f.dot].depth)


def _clear(k: KernelCode, words: Pointer, count: Int, f: Filter) -> None:
    dot = DOTS[f.dot]
    (blank,) = np.full(dot.depth, dot.offset, dot.row).view(dot.word)
    for index, span in k.vectors(count):
        (words + index).store(k.constant(blank, span.width, dot.word), span)


def _interleave(k: KernelCode, planes: Sequence[Pointer], words: Pointer, count: Int) -> None:
    """Each word takes an element of each plane."""
    bits = 8 * planes[0].dtype.itemsize
    for index, span in k.vectors(count):
        word = k.constant(0, span.width, I32)
        for position, plane in enumerate(planes):
            element = (plane + index).load(span).convert("zext", I32)
            word = word.binary("or", element.binary("shl", bits * position))
        (words + index).store(word, span)


def _copy_padded(
    k: KernelCode, sources: Sequence[Pointer], length: Int, target: Pointer, before: Int, total: Int, f: Filter
) -> None:
    """Fill `total` words: `before` zeros, as many of the sources' as fit, and zeros. `before` may be negative."""
    start = before.at_least(0).at_most(total)
    skipped = (0 - before).at_least(0)
    stop = start + (length - skipped).at_most(total - start).at_least(0)
    _clear(k, target, start, f)
    if f.dot == "f32":
        k.copy(sources[0] + skipped, target + start, stop - start)
    else:
        _interleave(k, [source + skipped for source in sources], target + start, stop - start)
    _clear(k, target + stop, total - stop, f)


def _multiply_row(k: KernelCode, sums: Sums, pixels: Pointer, taps: Pointer, pitch: int, f: Filter) -> None:
    """Add one word of each pixel of one row of the windows. Its pixels are `pitch` apart."""
    widths = [each.value.width for each in sums[0]]
    is_tight = len(sums) * len(widths) > k.target.registers // 2  # unrolled, LLVM would keep pixels for later taps
    for tap in k.range(0, f.x.size) if is_tight else range(f.x.size):
        line = taps + tap * _pixel_words(f) * sum(widths)
        weights = [(line + sum(widths[:index])).load(Span(n, n)) for index, n in enumerate(widths)]
        for pixel, totals in enumerate(sums):
            x = (pixels + (pixel * f.x.stride + tap * f.x.dilation) * pitch).broadcast(widths[0])
            for weight, total in zip(weights, totals):
                total.value = DOTS[f.dot].multiply_add(total.value, x.narrowed(weight.width), weight)


def _prefetch_next_rows(corner: Pointer, image: View, pixels: int, is_planar: bool, f: Filter) -> None:
    """Under a tile whose windows start at `corner`, what the next row of the result adds to them."""
    for row in range(max(f.y.span, f.y.stride), f.y.span + f.y.stride):
        for plane in range(f.inputs if is_planar else 1):
            start = corner + image.strides[1] * row + image.strides[3] * plane
            start.prefetch(pixels * f.x.stride * (1 if is_planar else f.inputs))


@CpuKernel
def stem(
    k: KernelCode,
    image: View,
    weights: Pointer,
    out: View,
    top: Int,
    left: Int,
    *inputs: Pointer,
    f: Filter,
    is_planar: bool,
    epilogue: Epilogue,
    stride: int,
) -> None:
    """Each row of the image is dense: one for each channel if it `is_planar`. An item is a row of the result."""
    batch, out_height, out_width, _ = out.shape
    _, height, width, _ = image.shape
    dot = DOTS[f.dot]
    words = _pixel_words(f)
    depth = row_words(in_whole_words(f))
    planes, pitch = (words, 1) if is_planar else (1, words)
    rows = k.scratch.to(dot.word)
    layout = filter_tiling(f, k.target)
    result = Output(k, out.start, inputs, epilogue, f.outputs, stride)
    k.skip_if(out.size.equals(0))
    length = ((out_width - 1) * f.x.stride + f.x.span) * pitch  # of a padded row, in scratch
    cycles = batch * out_height * out_width * ((depth + 8) * ceil_div(f.outputs, k.lanes))
    for line in k.items(batch * out_height, cycles, scratch=f.y.size * planes * length):
        index, oy = divmod(line, out_height)
        for ky in k.range(0, f.y.size):
            y = oy * f.y.stride - top + ky * f.y.dilation
            present = y.within(height).select(width * pitch, k.int(0))
            for plane in k.range(0, planes):
                channels = [(plane * dot.depth + each).at_most(f.inputs - 1) for each in range(dot.depth)][: f.inputs]
                sources = [image.at(index, y, 0, channel) for channel in channels]
                _copy_padded(k, sources, present, rows + (ky * planes + plane) * length, left * pitch, length, f)
        for panel in k.range(0, layout.panels):
            for columns in layout.panel(k, panel):
                panel_width = sum(span.width for _, span in columns)
                for ox, tall in row_tiles(k, out_width, layout.rows):
                    corner = result.at(line * out_width + ox, panel * layout.width)
                    for pixel in range(tall):
                        corner.at(tall + pixel, 0).prefetch(panel_width)
                    window = image.at(index, oy * f.y.stride - top, ox * f.x.stride - left)
                    _prefetch_next_rows(window, image, tall, is_planar, f)
                    sums = first_sums(k, tall, columns, weights + (depth * layout.padded + panel * layout.width), f)
                    for ky in k.range(0, f.y.size):
                        for word in k.range(0, words):
                            row = rows + ky * planes * length + (word * length if is_planar else word)
                            tap = (ky * (f.x.size * words) + word) * panel_width
                            taps = weights + panel * (depth * layout.width) + tap
                            _multiply_row(k, sums, row + ox * (f.x.stride * pitch), taps, pitch, f)
                    finish_tile(k, sums, columns, corner)
