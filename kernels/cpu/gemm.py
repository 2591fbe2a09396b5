"""Rows times packed weights: fully connected layers, and convolutions that gather their windows into rows first.

Depths count 32-bit words, each of which holds as many elements as the filter's `dot` multiplies in one step.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Literal, TypeAlias

from newir.ir.formulas import cost
from newir.ir.types import F32
from newir.kernels.buffer import Buffer
from newir.kernels.cpu import amx
from newir.kernels.cpu.code import Code, Variable
from newir.kernels.cpu.dots import DOTS, row_pitch, row_words
from newir.kernels.cpu.epilogue import Epilogue, Output, destinations
from newir.kernels.cpu.gather import gather_gated, gather_pixels, gather_windows
from newir.kernels.cpu.geometry import Geometry
from newir.kernels.cpu.kernel import CpuEmitter, CpuKernel, KernelCode
from newir.kernels.cpu.packing import packed_words
from newir.kernels.cpu.tile import (
    Columns,
    Stream,
    Sums,
    accumulate_panel,
    filter_tiling,
    is_streamed,
    row_tiles,
    share_of,
    zero_sums,
)
from newir.kernels.cpu.values import Bool, Int, Pointer, Span, View, ceil_div, product_of, round_up
from newir.kernels.emitter import Fused
from newir.kernels.sizes import Size, equal, product
from newir.kernels.windows import Filter

#: The rows are the pixels as they lie, or copied into whole words, or times their image's gates, or the windows.
Rows: TypeAlias = Literal["pixels", "copied", "gated", "windows"]

_PREFETCH_TILES = 8  # between them, they fetch the next panel
_MAX_STAGE = 1024  # of the depth
_SHORT_DEPTH = 64  # a product this short ends before its own results' lines could arrive
_INLINE_COST = 12  # a longer epilogue is written once, in a loop, and not for each register


def _stage_depth(f: Filter, out: Pointer) -> int:
    """A long product goes in equal stages, so that a panel and the rows stay in cache together.

    Between stages the sums wait in the output, which must be of their type.
    """
    return _equal_stage(row_words(f)) if out.dtype == DOTS[f.dot].total else row_words(f)


def is_staged(f: Filter) -> bool:
    return _equal_stage(row_words(f)) < row_words(f)


@cache
def _equal_stage(depth: int) -> int:
    step = math.gcd(depth, 4)  # a stage is whole steps of a folded panel
    fitting = (size for size in range(_MAX_STAGE, _MAX_STAGE // 4, -step) if depth % size == 0)
    return depth if depth <= _MAX_STAGE else next(fitting, depth)


def finish_tile(k: Code, sums: Sums, columns: Columns, out: Output, is_last: Bool | bool = True) -> None:
    """Before the last stage, the output holds the partial sums."""
    is_inline = is_last is True and cost(out.epilogue.formula) <= _INLINE_COST
    parked, stride = out.start, out.stride  # where the sums wait for a long epilogue
    if parked.dtype != F32 and not is_inline:
        stride = len(columns) * k.lanes
        parked = k.allocate(f"[{len(sums) * stride} x float]")
    for row, line in enumerate(sums):
        for (offset, span), total in zip(columns, line):
            if is_inline:
                out.at(row, offset).write(total.value.cast(F32), span)
            else:
                (parked + (row * stride + offset)).store(total.value, span)
    for goes_on in k.either(not is_inline and is_last):
        for index in k.range(0, len(sums)) if goes_on else ():
            for offset, span in columns:
                out.at(index, offset).write((parked + (index * stride + offset)).load(span), span)


def first_sums(k: Code, height: int, columns: Columns, corrections: Pointer, f: Filter) -> Sums:
    """Zeros, or what makes up for the offset of the rows' levels."""
    dot = DOTS[f.dot]
    sums = zero_sums(k, height, columns, dot)
    for index, (offset, span) in enumerate(columns if dot.offset else ()):
        correction = (corrections + offset).load(Span(span.width, span.width))
        for line in sums:
            line[index].value = correction
    return sums


def _start(
    k: Code, height: int, columns: Columns, out: Output, corrections: Pointer, f: Filter, resumes: Bool | bool
) -> Sums:
    sums = first_sums(k, height, columns, corrections, f)
    for has_partial_sums in k.either(resumes):
        for row, line in enumerate(sums if has_partial_sums else ()):
            for (offset, span), total in zip(columns, line):
                total.value = (out.start + (row * out.stride + offset)).load(span)
    return sums


def multiply_panels(
    k: Code,
    rows: Pointer,
    count: Int,
    weights: Pointer,
    panels: tuple[Int, Int],
    out: Output,
    f: Filter,
    upcoming: Pointer | None,
    tallest: int,
) -> None:
    """`out = rows @ weights`, for a range of panels. Each tile prefetches its own row's worth of `upcoming`."""
    layout = filter_tiling(f, k.target)
    depth = row_words(f)
    size = _stage_depth(f, out.start)
    first, last = panels
    for stage in k.range(0, depth, size):
        for panel in k.range(first, last):
            wrapped = (stage + size < depth).select(first * depth + stage + size, last * depth)
            following = weights + (panel + 1 < last).select((panel + 1) * depth + stage, wrapped) * layout.width
            for columns in layout.panel(k, panel):
                width = layout.stored(columns)
                block = weights + panel * (depth * layout.width) + stage * width
                corrections = weights + depth * layout.padded + panel * layout.width
                for row, height in row_tiles(k, count, tallest):
                    corner = out.at(row, panel * layout.width)
                    ahead = []
                    if height == layout.rows:
                        if is_streamed(depth * f.outputs, k.target):
                            ahead.append(share_of(following, size, layout.width, row // height, _PREFETCH_TILES))
                        if upcoming is not None and size == depth:
                            ahead.append(Stream(upcoming + row * depth, height))
                        lead = height if size < _SHORT_DEPTH else 0  # then it fetches for the next tile
                        for index in range(height):
                            corner.at(index + lead, 0).prefetch(width)
                    sums = _start(k, height, columns, corner, corrections, f, size < depth and stage > 0)
                    top = rows + row * depth + stage
                    accumulate_panel(k, sums, [top + index * depth for index in range(height)], block, size, ahead, f)
                    finish_tile(k, sums, columns, corner, size == depth or stage + size >= depth)


@CpuKernel
def gemm(
    k: KernelCode,
    image: View,
    weights: Pointer,
    gates: Pointer,
    out: View,
    top: Int,
    left: Int,
    *inputs: Pointer,
    f: Filter,
    rows: Rows,
    epilogue: Epilogue,
    stride: int,
    one_row: bool = False,
) -> None:
    """An item is a group, a block of pixels and a block of panels. With `one_row`, so is every tile."""
    layout = filter_tiling(f, k.target)
    dot = DOTS[f.dot]
    depth = row_words(f)
    pixels = product_of(k, out.shape[:-1])
    k.skip_if(pixels.equals(0))
    block_rows, block_panels = _split_work(k, pixels, f, _stage_depth(f, out.start), is_gathered=rows != "pixels")
    panel_blocks = ceil_div(k.int(layout.panels), block_panels)
    items = ceil_div(pixels, block_rows) * panel_blocks * f.groups
    cycles = (pixels + 4) * (f.groups * (depth + 4) * ceil_div(f.outputs, k.lanes))
    result = Output(k, out.start, inputs, epilogue, f.outputs * f.groups, stride)
    ready = Variable(k.int(-1))  # the rows that are in scratch
    for item in k.items(items, cycles, scratch=0 if rows == "pixels" else block_rows * row_pitch(f)):
        number, panel_block = divmod(item, panel_blocks)
        row_block, group = divmod(number, f.groups)
        first = row_block * block_rows
        count = (pixels - first).at_most(block_rows)
        if rows != "pixels":
            with k.when(ready.value < number):
                ready.value = number
                gathered = k.scratch.to(dot.row)
                if rows == "copied":
                    gather_pixels(k, image.start, gathered, first, count, f)
                elif rows == "gated":
                    gather_gated(k, image.start, gates, gathered, first, count, Geometry.of(image, out, top, left), f)
                else:
                    g = Geometry.of(image, out, top, left)
                    gather_windows(k, image.start + group * f.inputs, gathered, first, count, g, f)
        matrix = (image.start + first * f.depth if rows == "pixels" else k.scratch).to(dot.word)
        first_panel = panel_block * block_panels
        panels = first_panel, (first_panel + block_panels).at_most(layout.panels)
        lead = 2 * layout.rows if rows == "pixels" else count
        upcoming = None if rows == "windows" else (image.start + (first + lead) * f.depth).to(dot.word)
        packed = weights + group * packed_words(f, layout)
        corner = result.at(first, group * f.outputs)
        if f.dot == "amx":
            amx.multiply_tiles(k, amx.Rows(matrix, count, row_pitch(f)), packed, panels, corner, f)
        else:
            multiply_panels(k, matrix, count, packed, panels, corner, f, upcoming, 1 if one_row else layout.rows)


def _even_blocks(total: Int, limit: Int, unit: int = 1) -> Int:
    """The size of equal blocks, in whole units, of about `limit` at most."""
    count = ceil_div(total, limit.at_least(unit))
    return ceil_div(total, count * unit) * unit


def _split_work(k: KernelCode, rows: Int, f: Filter, stage: int, is_gathered: bool) -> tuple[Int, Int]:
    """The rows and the panels of one item.

    A block of rows stays in the second-level cache while streamed weights pass it, and otherwise in the first.
    Threads part the rows, which they mostly wrote themselves, unless each would get too few to hide the weights' fetch.
    """
    layout = filter_tiling(f, k.target)
    depth = row_words(f)
    threads = k.threads
    panels = k.int(layout.panels)
    streams = is_streamed(depth * f.outputs, k.target)
    least = layout.rows * (_PREFETCH_TILES if streams else 2)
    most = k.target.cache_bytes // 8 // (depth if is_gathered else stage) if streams else 4096 // depth
    blocks = ceil_div(rows, max(most, least + 2 * layout.rows))

    panels_share_well = (panels % threads).equals(0) | (panels > 4 * threads)
    by_rows = (panels_share_well.select(rows, 2 * rows) >= threads * least) | panels.equals(1)
    shared_blocks = round_up(blocks.at_least((rows // (2 * least)).at_most(4 * threads)), threads)
    blocks = ((threads > 1) & by_rows).select(shared_blocks, blocks)
    # Each item gathers its rows again, and a staged product reads them again.
    items = (threads > 1).select(threads * (1 if is_gathered else 2 if stage < depth else 8), k.int(1))
    return _even_blocks(rows, ceil_div(rows, blocks), layout.rows), _even_blocks(
        panels, ceil_div(panels * blocks, items)
    )


def emit_gemm(
    e: CpuEmitter,
    x: Buffer,
    weights: Buffer,
    f: Filter,
    shape: Sequence[Size],
    fused: Fused,
    *,
    before: Sequence[Size] | None = None,
    gates: Buffer | None = None,
    per_image: bool = True,
) -> None:
    """`x` is dense. Given the padding `before`, its windows are the rows, and otherwise its pixels."""
    dot = DOTS[f.dot]
    lies_in_words = x.dtype == dot.row and f.depth % dot.depth == 0 and f.dot != "amx"  # a tile would read past the end
    rows = "windows" if before else "gated" if gates else "pixels" if lies_in_words else "copied"
    # One row, as in squeeze-and-excite, needs no tall tile, which is most of the time to compile.
    is_one_row = equal(product(shape[:-1]), 1) if product(shape[1:-1]) == 1 else 0
    if len(shape) == 4 and product(shape[1:-1]) == 1 and not is_streamed(f.depth * f.outputs, e.target):
        is_one_row = 1  # beside the rest of such a block, this costs nothing at any batch
    for out, inputs, epilogue, stride in destinations(e, shape, fused):
        operands = x, weights, gates or weights, out, *(before or (0, 0)), *inputs
        for one_row in e.branches(is_one_row):
            e.launch(
                gemm, *operands, per_image=per_image, f=f, rows=rows, epilogue=epilogue, stride=stride, one_row=one_row
            )
