"""Convolution by Winograd's minimal filters. A block of tiles is transformed and multiplied while it is in cache.

The weights are transformed ahead. To do that here would save their memory, but on Ice Lake it took longer than to
fetch them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from newir.kernels.cpu.bfloat16 import store_rounded
from newir.kernels.cpu.code import Variable
from newir.kernels.cpu.epilogue import Epilogue, Output
from newir.kernels.cpu.kernel import CpuKernel, KernelCode
from newir.kernels.cpu.minimal_filters import Scheme
from newir.kernels.cpu.tile import Columns, accumulate_panel, filter_tiling, row_tiles, share_of, zero_sums
from newir.kernels.cpu.values import Index, Int, Pointer, Span, View, ceil_div, round_up
from newir.kernels.windows import Filter

_PREFETCH_TILES = 4  # between them they fetch the next point's weights, at about the rate at which memory gives those
_LEAD = 2  # tiles; how far ahead of its transform a pixel is prefetched


class _Corner(NamedTuple):
    """A tile's first output."""

    image: Int
    y: Int
    x: Int


class _Stage(NamedTuple):
    """A piece of the window and a run of input channels, by their first taps and first channel."""

    number: Int
    tap_y: Int
    tap_x: Int
    channel: Int


class _Weights(NamedTuple):
    """Those of one panel, stage and point, and where the next ones are."""

    start: Pointer
    columns: Columns
    following: Pointer


class _Convolution(Scheme):
    """Writes the steps of the kernel."""

    def __init__(self, k: KernelCode, image: View, out: View, before: Sequence[Int], f: Filter) -> None:
        super().__init__(f, filter_tiling(f, k.target))
        self.k = k
        self.image = image
        self.out = out
        self.before = before
        self.down = self.y.tiles(out.shape[1], f.y)
        self.across = self.x.tiles(out.shape[2], f.x)
        self.tiles = out.shape[0] * self.down * self.across
        self.zeros = k.zeros()

    def split(self) -> tuple[Int, Int]:
        """The tiles and the panels of one item.

        Each block of tiles fetches the weights, and each group of panels transforms the pixels, so both are as large
        as the cache allows. Where the blocks do not share out evenly, threads part the panels if they can.
        """
        k = self.k
        panels = self.layout.panels
        blocks = ceil_div(self.tiles, self.most_tiles(k.target))
        for_products = (self.room(k.target) // ceil_div(self.tiles, blocks) - self.pixels_step).at_least(0)
        fitting = k.int(panels) if self.stages == 1 else (for_products // self.products_step).at_least(1)
        groups = ceil_div(k.int(panels), fitting)

        is_even = (blocks * groups % k.threads).equals(0)
        panels_share_well = (panels % k.threads).equals(0) | (k.threads * 4 < panels)
        parts_panels = panels_share_well & (blocks < (2 if self.is_resident(k.target) else 4) * k.threads)
        groups = (parts_panels & ~is_even).select(round_up(groups, k.threads), groups)
        blocks = (parts_panels | is_even).select(blocks, round_up(blocks, k.threads))
        block = ceil_div(self.tiles, blocks)
        block = (blocks > 2 * k.threads).select(round_up(block, self.layout.rows), block)
        return block, ceil_div(k.int(panels), groups)

    def corners(self, first: Int, count: Int) -> Iterator[tuple[Int, _Corner]]:
        """Each tile of a block, with its number there."""
        line, column = divmod(first, self.across)
        image, row = divmod(line, self.down)
        images = Variable(image)
        rows = Variable(row)
        columns = Variable(column)
        for index in self.k.range(0, count):
            y = self.y.first_output(rows.value, self.f.y)
            x = self.x.first_output(columns.value, self.f.x)
            yield index, _Corner(images.value, y, x)
            columns.value += 1
            with self.k.when(columns.value.equals(self.across)):
                columns.value = self.k.int(0)
                rows.value += 1
                with self.k.when(rows.value.equals(self.down)):
                    rows.value = self.k.int(0)
                    images.value += 1

    def stage(self, number: Int) -> _Stage:
        piece, run = divmod(number, self.runs)
        down, across = divmod(piece, self.x.pieces(self.f.x))
        return _Stage(number, down * self.y.taps, across * self.x.taps, run * self.depth)

    def channels(self, stage: _Stage) -> Index:
        return self.depth if self.f.inputs % self.depth == 0 else (self.f.inputs - stage.channel).at_most(self.depth)

    def transform_pixels(self, to: Pointer, first: Int, count: Int, stage: _Stage) -> None:
        k = self.k
        f = self.f
        image = self.image
        for index, corner in self.corners(first, count):
            top = corner.y * f.y.stride + stage.tap_y * f.y.dilation - self.before[0]
            left = corner.x * f.x.stride + stage.tap_x * f.x.dilation - self.before[1]
            ys = [top + point * f.y.dilation for point in range(self.y.points)]
            xs = [left + point * f.x.dilation for point in range(self.x.points)]
            start = image.at(corner.image, top, left) + stage.channel
            tile = (to + index * self.pixels_step).to(self.dot.row)
            is_clear = (top >= 0) & (left >= 0) & (ys[-1] < image.shape[1]) & (xs[-1] < image.shape[2])
            for is_inside in k.either(is_clear):
                for channel, span in k.vectors(self.channels(stage)):
                    lines = []
                    for down, y in enumerate(ys):
                        row = start + channel + image.strides[1] * (down * f.y.dilation)
                        sources = [row + image.strides[2] * (across * f.x.dilation) for across in range(len(xs))]
                        if not is_inside:
                            present = [y.within(image.shape[1]) & x.within(image.shape[2]) for x in xs]
                            sources = [test.select(source, self.zeros) for test, source in zip(present, sources)]
                        for across in range(self.x.points - self.x.outputs, self.x.points):
                            (row + image.strides[2] * ((across + _LEAD * self.x.outputs) * f.x.dilation)).prefetch()
                        lines.append(self.x.of_pixels([source.load(span) for source in sources]))
                    for x_point, column in enumerate(zip(*lines)):
                        for y_point, value in enumerate(self.y.of_pixels(column)):
                            store_rounded(tile + channel + (y_point * len(xs) + x_point) * self.depth, value, span)

    def transform_products(self, products: Pointer, columns: Columns, out: Output, first: Int, count: Int) -> None:
        k = self.k
        f = self.f
        _, height, width, _ = self.out.shape
        x_points = range(self.x.points)
        half = k.allocate(f"[{self.y.outputs * self.x.points} x <{k.lanes} x float>]")
        for index, corner in self.corners(first, count):
            rows = ceil_div((height - corner.y).at_least(0), f.y.dilation).at_most(self.y.outputs)
            for channel, span in k.vectors(sum(span.active for _, span in columns)):
                whole = Span(span.width, span.width)
                tile = products + index * self.products_step + channel
                for x in x_points:
                    column = [tile + (y * self.x.points + x) * self.layout.width for y in range(self.y.points)]
                    for y, value in enumerate(self.y.of_products([each.load(whole) for each in column])):
                        (half + (y * self.x.points + x) * k.lanes).store(value, whole)
                for row in k.range(0, rows):
                    line = half + row * (self.x.points * k.lanes)
                    place = out.at((corner.image * height + corner.y + row * f.y.dilation) * width + corner.x, channel)
                    for x, value in enumerate(self.x.of_products([(line + x * k.lanes).load(whole) for x in x_points])):
                        with k.when(corner.x + x * f.x.dilation < width):
                            place.at(x * f.x.dilation, 0).write(value, span)

    def multiply(self, pixels: Pointer, weights: _Weights, products: Pointer, count: Int, stage: _Stage) -> None:
        """At one point, for every tile of the block. The products of a later stage add to those of the earlier."""
        k = self.k
        for row, height in row_tiles(k, count, self.layout.rows, (2, 1)):
            sums = zero_sums(k, height, weights.columns)
            corner = products + row * self.products_step
            totals = [
                (corner + (index * self.products_step + offset), Span(span.width, span.width), total)
                for index, line in enumerate(sums)
                for (offset, span), total in zip(weights.columns, line)
            ]
            for resumes in k.either(self.stages > 1 and stage.number > 0):
                for place, span, total in totals if resumes else ():
                    total.value = place.load(span)
            rows = [pixels + (row + index) * self.pixels_step for index in range(height)]
            ahead = share_of(weights.following, self.words, self.layout.width, row // self.layout.rows, _PREFETCH_TILES)
            accumulate_panel(k, sums, rows, weights.start, self.channels(stage) // self.dot.depth, [ahead], self.f)
            for place, span, total in totals:
                place.store(total.value, span)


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
    """The image's channels lie side by side. An item is a block of tiles and a group of panels."""
    c = _Convolution(k, image, out, (top, left), f)
    layout = c.layout
    k.skip_if(c.tiles.equals(0))
    block, group = c.split()
    groups = ceil_div(k.int(layout.panels), group)
    result = Output(k, out.start, inputs, epilogue, f.outputs, stride)

    pixels = k.scratch.to(c.dot.word)
    products = k.scratch + block * c.pixels_step
    scratch = block * (c.pixels_step + (1 if c.stages == 1 else group) * c.products_step)
    cycles = (c.tiles + 8) * (c.rows * layout.padded // k.lanes)
    for item in k.items(ceil_div(c.tiles, block) * groups, cycles, scratch=scratch):
        first = item // groups * block
        count = (c.tiles - first).at_most(block)
        first_panel = item % groups * group
        last_panel = (first_panel + group).at_most(layout.panels)
        for number in k.range(0, c.stages):
            stage = c.stage(number)
            is_last = number.equals(c.stages - 1)
            c.transform_pixels(pixels, first, count, stage)
            # Weights are used in the order of stages and then of panels, and lie in that of panels and then of stages.
            after_stage = is_last.select((item + 1) % groups * group * c.stages, first_panel * c.stages + number + 1)
            for panel in k.range(first_panel, last_panel):
                after_panel = (panel + 1 < last_panel).select((panel + 1) * c.stages + number, after_stage)
                after = weights + after_panel * (c.points * c.words * layout.width)
                sums = products if c.stages == 1 else products + (panel - first_panel) * block * c.products_step
                for columns in layout.panel(k, panel):
                    size = c.words * layout.stored(columns)
                    for point in k.range(0, c.points):
                        start = weights + panel * (c.rows * layout.width) + (number * c.points + point) * size
                        matrix = _Weights(start, columns, (point < c.points - 1).select(start + size, after))
                        c.multiply(pixels + point * c.words, matrix, sums + point * layout.width, count, stage)
                    with k.when(is_last):
                        c.transform_products(sums, columns, result.at(0, panel * layout.width), first, count)
