"""3x3 convolution by Winograd's F(4x4, 3x3): 36 products for 16 pixels, in place of 144.

A block of tiles is transformed, multiplied and transformed back while it is in cache.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from newir.kernels.cpu.code import Code, Variable
from newir.kernels.cpu.epilogue import Epilogue, Output
from newir.kernels.cpu.gemm import is_streamed
from newir.kernels.cpu.geometry import Geometry
from newir.kernels.cpu.kernel import CpuKernel, KernelCode
from newir.kernels.cpu.tile import Columns, accumulate, filter_tiling, row_tiles, share_of, zero_sums
from newir.kernels.cpu.values import Int, Pointer, Span, Vec, View, ceil_div, round_up
from newir.kernels.windows import Filter

POINTS = 36


def _spread(d: Sequence[Vec]) -> list[Vec]:
    """Six pixels in a line, at the points 0, 1, -1, 2, -2 and infinity."""
    even, odd, near, far = d[2].fma(-4.0, d[4]), d[1].fma(-4.0, d[3]), d[4] - d[2], d[3] - d[1]
    first, last = d[0].fma(4.0, d[2].fma(-5.0, d[4])), d[1].fma(4.0, d[3].fma(-5.0, d[5]))
    return [first, even + odd, even - odd, far.fma(2.0, near), far.fma(-2.0, near), last]


def _collect(m: Sequence[Vec]) -> list[Vec]:
    """Four pixels from the products at the six points."""
    plus, minus, plus2, minus2 = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return [m[0] + plus + plus2, minus2.fma(2.0, minus), plus2.fma(4.0, plus), minus2.fma(8.0, minus) + m[5]]


def _tile_stride(channels: int) -> int:
    """Whole cache lines, and an odd number of them, so that tiles do not fall in the same cache sets."""
    return (-(-POINTS * channels // 16) | 1) * 16


def _tiles(k: Code, first: Int, count: Int, g: Geometry) -> Iterator[tuple[Int, Int, Int, Int]]:
    """Each tile's number in the block, its image, and its first output row and column."""
    across, down = (g.out_width + 3) // 4, (g.out_height + 3) // 4
    for index in k.range(0, count):
        rest, x = divmod(first + index, across)
        batch, y = divmod(rest, down)
        yield index, batch, y * 4, x * 4


def _transform_input(
    k: Code, image: Pointer, zeros: Pointer, to: Pointer, first: Int, count: Int, g: Geometry, channels: int
) -> None:
    for index, batch, oy, ox in _tiles(k, first, count, g):
        top, left = oy - g.top, ox - g.left
        corner = image + ((batch * g.height + top) * g.width + left) * channels
        tile = to + index * _tile_stride(channels)
        for is_inside in k.either((top >= 0) & (top + 6 <= g.height) & (left >= 0) & (left + 6 <= g.width)):
            for channel, span in k.vectors(channels):
                lines = []
                for y in range(6):
                    row = corner + g.width * (y * channels) + channel
                    sources = [row + x * channels for x in range(6)]
                    if not is_inside:
                        present = [(top + y).within(g.height) & (left + x).within(g.width) for x in range(6)]
                        sources = [test.select(source, zeros) for test, source in zip(present, sources)]
                    for x in range(10, 14):  # what is new in the tile after the next
                        (row + x * channels).prefetch()
                    lines.append(_spread([source.load(span) for source in sources]))
                for x, column in enumerate(zip(*lines)):
                    for y, value in enumerate(_spread(column)):
                        (tile + channel + (y * 6 + x) * channels).store(value, span)


def _transform_output(
    k: Code, products: Pointer, width: int, columns: Columns, out: Output, first: Int, count: Int, g: Geometry
) -> None:
    half = k.allocate(f"[24 x <{k.lanes} x float>]")
    for index, batch, oy, ox in _tiles(k, first, count, g):
        for channel, span in k.vectors(sum(span.active for _, span in columns)):
            tile, whole = products + index * _tile_stride(width) + channel, Span(span.width, span.width)
            for x in range(6):
                for y, value in enumerate(_collect([(tile + (y * 6 + x) * width).load(whole) for y in range(6)])):
                    (half + (y * 6 + x) * k.lanes).store(value, whole)
            for row in k.range(0, (g.out_height - oy).at_most(4)):
                place = out.at((batch * g.out_height + oy + row) * g.out_width + ox, channel)
                for x, value in enumerate(
                    _collect([(half + row * (6 * k.lanes) + x * k.lanes).load(whole) for x in range(6)])
                ):
                    with k.when(ox + x < g.out_width):
                        place.at(x, 0).write(value, span)


def _tiles_in_block(k: KernelCode, tiles: Int, f: Filter) -> Int:
    """Weights that fit in the cache share it with the tiles. Others pass through, once for each block."""
    layout = filter_tiling(f, k.target)
    tile_size = _tile_stride(f.inputs) + _tile_stride(layout.width)
    room = k.target.cache_bytes // 4 - POINTS * f.inputs * layout.padded
    room = room // 2 if room > tile_size * layout.rows else k.target.cache_bytes // 3
    blocks = ceil_div(tiles, max(room // tile_size, layout.rows))
    blocks = (blocks * layout.panels % k.threads).equals(0).select(blocks, round_up(blocks, k.threads))
    block = ceil_div(tiles, blocks)
    return (blocks > 2 * k.threads).select(round_up(block, layout.rows), block)


@CpuKernel
def winograd(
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
    """An item is a block of tiles and a panel of output channels."""
    layout = filter_tiling(f, k.target)
    g = Geometry.of(image, out, top, left)
    tiles = out.shape[0] * ceil_div(g.out_height, 4) * ceil_div(g.out_width, 4)
    k.skip_if(tiles.equals(0))
    block = _tiles_in_block(k, tiles, f)
    blocks = ceil_div(tiles, block)
    step = _tile_stride(f.inputs)
    transformed = k.scratch
    products = k.scratch + block * step
    zeros = k.zeros()
    result = Output(k, out.start, inputs, epilogue, f.outputs, stride)
    cycles = tiles * (POINTS * f.inputs * layout.padded // k.lanes)
    scratch = block * (step + _tile_stride(layout.width))
    # Threads that share a block each transform it.
    most_chunks = blocks.at_least(k.threads)
    ready = Variable(k.int(-1))  # the block that is in scratch
    for item in k.items(blocks * layout.panels, cycles, scratch=scratch, most_chunks=most_chunks):
        tile_block, panel = divmod(item, layout.panels)
        first = tile_block * block
        count = (tiles - first).at_most(block)
        with k.when(ready.value < tile_block):
            ready.value = tile_block
            _transform_input(k, image.start, zeros, transformed, first, count, g, f.inputs)
        for columns in layout.panel(k, panel):
            size = f.inputs * sum(span.width for _, span in columns)
            for point in k.range(0, POINTS):
                matrix = weights + panel * (POINTS * f.inputs * layout.width) + point * size
                for row, height in row_tiles(k, count, layout.rows):
                    sums = zero_sums(k, height, columns)
                    rows = transformed + row * step + point * f.inputs
                    is_cold = height == layout.rows and is_streamed(POINTS * f.inputs * f.outputs // 4, k.target)
                    ahead = [share_of(matrix + size, f.inputs, size // f.inputs, row // height, 2)] if is_cold else []
                    accumulate(k, sums, [rows + index * step for index in range(height)], matrix, f.inputs, ahead)
                    corner = products + row * _tile_stride(layout.width) + point * layout.width
                    for index, line in enumerate(sums):
                        for (offset, span), total in zip(columns, line):
                            (corner + (index * _tile_stride(layout.width) + offset)).store(
                                total.value, Span(span.width, span.width)
                            )
            _transform_output(k, products, layout.width, columns, result.at(0, panel * layout.width), first, count, g)
