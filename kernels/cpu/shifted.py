"""A convolution of stride 1 on AMX, whose products are so fast that gathering each window would take as long.

Scratch holds a band of the padded image once, in bfloat16, as one long row of pixels. A tap's operand is that same row,
shifted. The positions that fall in the padding between two lines are computed too, and dropped.
"""

from __future__ import annotations

from collections.abc import Iterator

from newir.kernels.cpu import amx
from newir.kernels.cpu.code import Variable
from newir.kernels.cpu.dots import DOTS, TILE, row_words
from newir.kernels.cpu.epilogue import Epilogue, Output
from newir.kernels.cpu.gather import copy_pixel
from newir.kernels.cpu.geometry import Geometry
from newir.kernels.cpu.kernel import CpuKernel, KernelCode
from newir.kernels.cpu.tile import filter_tiling
from newir.kernels.cpu.values import Index, Int, Pointer, View, ceil_div, coordinates, odd_lines, round_up
from newir.kernels.windows import Filter

_PAIR = DOTS["amx"].depth
_WIDEST = 7  # pixels under a window; beyond it, too many positions would be dropped
_LEAST_PIXELS = 256  # of a thread's own band; fewer would not hide the fetch of all the weights


def can_shift(f: Filter) -> bool:
    """Each tap must be whole tiles deep."""
    is_plain = f.groups == 1 and f.y.stride == f.x.stride == 1 and f.x.span <= _WIDEST
    return f.dot == "amx" and is_plain and f.depth > f.inputs and f.inputs % (_PAIR * TILE) == 0


def _pixel_pitch(f: Filter) -> int:
    """In words."""
    return odd_lines(f.inputs // _PAIR)


def _padded_width(out_width: Int, f: Filter) -> Int:
    return out_width + (f.x.span - 1)


class _Band(amx.Rows):
    """A row for each position of `lines` lines of the padded image, but for those after the last result."""

    def __init__(self, start: Pointer, lines: Int, out_width: Int, f: Filter) -> None:
        self._f = f
        self._out_width = out_width
        self._width = _padded_width(out_width, f)
        super().__init__(start, lines * self._width - (f.x.span - 1), _pixel_pitch(f))

    def at(self, row: Index, depth: Int) -> Pointer:
        f = self._f
        tap, word = divmod(depth, f.inputs // _PAIR)
        down, across = divmod(tap, f.x.size)
        return super().at(down * f.y.dilation * self._width + across * f.x.dilation + row, word)

    def results(self, first: Int, count: Int) -> Iterator[tuple[Int, Int]]:
        k = self.start.code
        first_line, first_column = divmod(first, self._width)
        line_start = Variable(first_line * self._out_width)
        column = Variable(first_column)
        for row in k.range(0, count):
            with k.when(column.value < self._out_width):
                yield row, line_start.value + column.value
            column.value += 1
            with k.when(column.value.equals(self._width)):
                column.value = k.int(0)
                line_start.value += self._out_width


def _copy_padded(k: KernelCode, image: Pointer, first_line: Int, lines: Int, g: Geometry, f: Filter) -> None:
    """Into scratch, all that the windows of some lines of one image's result cover."""
    width = _padded_width(g.out_width, f)
    for line in k.range(0, lines + (f.y.span - 1)):
        y = first_line + line - g.top
        for column in k.range(0, width):
            x = column - g.left
            target = (k.scratch + (line * width + column) * _pixel_pitch(f)).to(DOTS[f.dot].row)
            source = image + (y * g.width + x) * f.inputs
            copy_pixel(k, source, target, y.within(g.height) & x.within(g.width), f)


def _split_work(k: KernelCode, batch: Int, g: Geometry, f: Filter) -> tuple[Int, Int]:
    """The lines and the panels of one item. Both stay in the second-level cache."""
    layout = filter_tiling(f, k.target)
    room = k.target.cache_bytes // 4  # in words
    line_words = _padded_width(g.out_width, f) * _pixel_pitch(f)
    bands = ceil_div(g.out_height, (room // 4 // line_words).at_least(f.y.span))
    by_lines = (batch < k.threads) & (g.out_height * g.out_width >= k.threads * _LEAST_PIXELS)
    bands = by_lines.select(round_up(bands, k.threads), bands)
    groups = k.int(ceil_div(row_words(f) * layout.padded, room // 2))
    groups = (batch * bands < k.threads).select(round_up(groups, k.threads), groups)
    return ceil_div(g.out_height, bands), ceil_div(k.int(layout.panels), groups)


@CpuKernel
def shifted(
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
    """The image is dense, and the weights are the GEMM's. An item is a group of panels and a band of one image."""
    g = Geometry.of(image, out, top, left)
    batch = out.shape[0]
    panels = filter_tiling(f, k.target).panels
    k.skip_if(out.size.equals(0))
    band, group = _split_work(k, batch, g, f)
    bands = ceil_div(g.out_height, band)
    groups = ceil_div(k.int(panels), group)
    result = Output(k, out.start, inputs, epilogue, f.outputs, stride)
    positions = (band + (f.y.span - 1)) * _padded_width(g.out_width, f) + TILE
    cycles = out.size // k.lanes * (row_words(f) // 4)
    ready = Variable(k.int(-1))  # the band that is in scratch
    for item in k.items(groups * batch * bands, cycles, scratch=positions * _pixel_pitch(f)):
        group_number, index, band_number = coordinates(item, [groups, batch, bands])
        first_line = band_number * band
        lines = (g.out_height - first_line).at_most(band)
        with k.when(~ready.value.equals(index * bands + band_number)):
            ready.value = index * bands + band_number
            _copy_padded(k, image.start + index * g.height * g.width * f.inputs, first_line, lines, g, f)
        rows = _Band(k.scratch.to(DOTS[f.dot].word), lines, g.out_width, f)
        own = group_number * group, ((group_number + 1) * group).at_most(panels)
        corner = result.at((index * g.out_height + first_line) * g.out_width, 0)
        amx.multiply_tiles(k, rows, weights, own, corner, f)
