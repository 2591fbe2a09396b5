"""Batched products of two computed tensors, as in attention. Every size is told at run time."""

from __future__ import annotations

from newir.kernels.buffer import Buffer, merge_axes
from newir.kernels.cpu.code import Variable, spans
from newir.kernels.cpu.elementwise import copied
from newir.kernels.cpu.kernel import CpuEmitter, CpuKernel, KernelCode
from newir.kernels.cpu.tile import accumulate, row_tiles, tiling, zero_sums
from newir.kernels.cpu.values import Span, View, ceil_div, coordinates, product_of

_BLOCK = 16  # tiles in one item
_BATCH_AXES = 2  # fewer are padded to this many, so that most products share one kernel


@CpuKernel
def matmul(k: KernelCode, x: View, y: View, out: View, *, width: int) -> None:
    """An item is a matrix, a panel of `width` columns, which is first copied to scratch, and a block of rows."""
    *batch, rows, columns = out.shape
    depth = x.shape[-1]
    x_step = x.strides[-2]
    y_step = y.strides[-2]
    out_step = out.strides[-2]
    k.skip_if(out.size.equals(0))
    height = min(tiling(width, k.target).rows, 6)
    vectors = spans(width, k.lanes)
    block = height * _BLOCK
    row_blocks = ceil_div(rows, block)
    panels = ceil_div(columns, width)
    all_panels = product_of(k, batch) * panels
    cycles = all_panels * rows * (depth + 4) * len(vectors)
    ready = Variable(k.int(-1))  # the panel that is in scratch
    for item in k.items(all_panels * row_blocks, cycles, scratch=depth * width):
        number, row_block = divmod(item, row_blocks)
        *matrix, panel = coordinates(number, [*batch, panels])
        first = row_block * block
        column = panel * width
        left = x.at(*matrix, first)
        right = y.at(*matrix) + column
        corner = out.at(*matrix, first) + column
        partial = [(offset, Span(k.lanes, columns - column - offset)) for offset, _ in vectors]
        with k.when(ready.value < number):
            ready.value = number
            for index in k.range(0, depth):
                for offset, span in partial:
                    line = (right + index * y_step + offset).load(span)
                    (k.scratch + index * width + offset).store(line, k.whole)
        for row, count in row_tiles(k, (rows - first).at_most(block), height):
            sums = zero_sums(k, count, vectors)
            accumulate(k, sums, [left + (row + index) * x_step for index in range(count)], k.scratch, depth)
            for is_whole in k.either(not k.target.has_avx512 and column + width <= columns):
                for at, totals in enumerate(sums):
                    for (offset, span), total in zip(vectors if is_whole else partial, totals):
                        (corner + (row + at) * out_step + offset).store(total.value, span)


def emit_matmul(e: CpuEmitter, out: Buffer, x: Buffer, y: Buffer) -> None:
    """All three have at least two axes, and the last axis of `out` has stride 1."""
    *batch, _, columns = out.shape
    x, y = (each if 1 in (each.strides[-1], each.shape[-1]) else copied(e, each) for each in (x, y))
    views = [each.broadcast((*batch, *each.shape[-2:])) for each in (x, y, out)]
    extents, strides = merge_axes(batch, [view.strides[:-2] for view in views])
    spare = _BATCH_AXES - len(extents)
    views = [
        view.view((*[1] * spare, *extents, *view.shape[-2:]), (*[0] * spare, *steps, *view.strides[-2:]))
        for view, steps in zip(views, strides)
    ]
    lanes = e.target.lanes
    is_narrow = isinstance(columns, int) and columns <= 2 * lanes
    width = (lanes if columns in range(lanes + 1) else 2 * lanes) if is_narrow else tiling(12 * lanes, e.target).width
    e.launch(matmul, *views, width=width)
