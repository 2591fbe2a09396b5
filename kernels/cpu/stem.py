"""The first convolution of a network, which has a few input channels. It takes the GEMM's weights and its tile.

Windows this small cost more to gather than to multiply. So the tile reads them from whole rows of the image, which may
still have its channels first, and then need not be transposed.
"""

from __future__ import annotations

from newir.kernels.cpu.epilogue import Epilogue, Output
from newir.kernels.cpu.gemm import finish_tile
from newir.kernels.cpu.kernel import CpuKernel, KernelCode
from newir.kernels.cpu.tile import STEM_INPUTS, Sums, filter_tiling, row_tiles, zero_sums
from newir.kernels.cpu.values import Int, Pointer, Span, View, ceil_div
from newir.kernels.windows import Filter

_WIDEST = 7  # taps along a row, which may be unrolled


def is_stem(f: Filter) -> bool:
    return f.dot == "f32" and f.groups == 1 and f.inputs <= STEM_INPUTS and 1 < f.x.size <= _WIDEST


def _copy_padded(k: KernelCode, source: Pointer, length: Int, target: Pointer, before: Int, total: Int) -> None:
    """Fill `total` elements: `before` zeros, as many of the source's as fit, and zeros. `before` may be negative."""
    start = before.at_least(0).at_most(total)
    skipped = (0 - before).at_least(0)
    stop = start + (length - skipped).at_most(total - start).at_least(0)
    k.clear(target, start)
    k.copy(source + skipped, target + start, stop - start)
    k.clear(target + stop, total - stop)


def _multiply_row(k: KernelCode, sums: Sums, pixels: Pointer, taps: Pointer, pitch: int, f: Filter) -> None:
    """Add one channel of one row of the windows. Its pixels are `pitch` apart."""
    widths = [each.value.width for each in sums[0]]
    is_tight = len(sums) * len(widths) > k.target.registers // 2  # unrolled, LLVM would keep pixels for later taps
    for tap in k.range(0, f.x.size) if is_tight else range(f.x.size):
        line = taps + tap * f.inputs * sum(widths)
        weights = [(line + sum(widths[:index])).load(Span(n, n)) for index, n in enumerate(widths)]
        for pixel, totals in enumerate(sums):
            x = (pixels + (pixel * f.x.stride + tap * f.x.dilation) * pitch).broadcast(widths[0])
            for weight, total in zip(weights, totals):
                total.value = x.narrowed(weight.width).fma(weight, total.value)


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
    planes, pitch = (f.inputs, 1) if is_planar else (1, f.inputs)
    layout = filter_tiling(f, k.target)
    result = Output(k, out.start, inputs, epilogue, f.outputs, stride)
    k.skip_if(out.size.equals(0))
    length = ((out_width - 1) * f.x.stride + f.x.span) * pitch  # of a padded row, in scratch
    cycles = batch * out_height * out_width * ((f.depth + 8) * ceil_div(f.outputs, k.lanes))
    for line in k.items(batch * out_height, cycles, scratch=f.y.size * planes * length):
        index, oy = divmod(line, out_height)
        for ky in k.range(0, f.y.size):
            y = oy * f.y.stride - top + ky * f.y.dilation
            present = y.within(height).select(width * pitch, k.int(0))
            for plane in k.range(0, planes):
                padded = k.scratch + (ky * planes + plane) * length
                _copy_padded(k, image.at(index, y, 0, plane), present, padded, left * pitch, length)
        for panel in k.range(0, layout.panels):
            for columns in layout.panel(k, panel):
                panel_width = sum(span.width for _, span in columns)
                for ox, tall in row_tiles(k, out_width, layout.rows):
                    corner = result.at(line * out_width + ox, panel * layout.width)
                    for pixel in range(tall):
                        corner.at(tall + pixel, 0).prefetch(panel_width)
                    window = image.at(index, oy * f.y.stride - top, ox * f.x.stride - left)
                    _prefetch_next_rows(window, image, tall, is_planar, f)
                    sums = zero_sums(k, tall, columns)
                    for ky in k.range(0, f.y.size):
                        for channel in k.range(0, f.inputs):
                            row = k.scratch + ky * planes * length + (channel * length if is_planar else channel)
                            tap = (ky * (f.x.size * f.inputs) + channel) * panel_width
                            taps = weights + panel * (f.depth * layout.width) + tap
                            _multiply_row(k, sums, row + ox * (f.x.stride * pitch), taps, pitch, f)
                    finish_tile(k, sums, columns, corner)
