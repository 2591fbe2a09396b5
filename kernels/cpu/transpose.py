"""Copies of float32 between views whose fastest axes differ."""

from __future__ import annotations

from newir.kernels.buffer import Buffer
from newir.kernels.cpu.code import Code
from newir.kernels.cpu.kernel import CpuEmitter, CpuKernel, KernelCode
from newir.kernels.cpu.values import Int, Pointer, Span, Vec, View, ceil_div, coordinates, product_of

_BLOCK = 256  # columns in one item


def transposed(rows: list[Vec]) -> list[Vec]:
    """A square of vectors. Zipping the top half with the bottom half, log2(n) times, transposes it."""
    n = len(rows)
    zips = [[lane // 2 + start + n * (lane % 2) for lane in range(n)] for start in (0, n // 2)]
    for _ in range(n.bit_length() - 1):
        rows = [rows[index].shuffle(lanes, rows[index + n // 2]) for index in range(n // 2) for lanes in zips]
    return rows


def transpose_square(
    k: Code, source: Pointer, source_step: Int, target: Pointer, target_step: Int, rows: Int, columns: Int
) -> None:
    """At most a vector's worth of the rows, and of the columns."""
    for is_whole in k.either((rows >= k.lanes) & (columns >= k.lanes)):
        read, written = (k.whole, k.whole) if is_whole else (Span(k.lanes, columns), Span(k.lanes, rows))
        lines = [
            (source + source_step * (row if is_whole else (rows - 1).at_most(row))).load(read) for row in range(k.lanes)
        ]
        for column, line in enumerate(transposed(lines)):
            for is_inside in k.either(is_whole or columns > column):
                if is_inside:
                    (target + target_step * column).store(line, written)


def _interleave(k: Code, source: Pointer, source_step: Int, target: Pointer, rows: int, columns: Int) -> None:
    """A few rows into a dense target, as when an image's planes become pixels."""
    for column, span in k.vectors(columns):
        a, b, c, d = ((source + source_step * min(row, rows - 1) + column).load(span) for row in range(4))
        top, bottom = a.shuffle(range(2 * k.lanes), b), c.shuffle(range(2 * k.lanes), d)
        for start in range(0, rows * k.lanes, k.lanes):
            line = top.shuffle([at % rows * k.lanes + at // rows for at in range(start, start + k.lanes)], bottom)
            (target + column * rows + start).store(
                line, span if span.is_whole else Span(k.lanes, span.active * rows - start)
            )


@CpuKernel
def transpose(k: KernelCode, source: View, target: View, *, few_rows: int = 0) -> None:
    """The source's columns lie side by side, and the target's rows. An item is a block of columns."""
    *outer, rows, columns = source.shape
    source_step = source.strides[-2]
    target_step = target.strides[-1]
    k.skip_if(source.size.equals(0))
    blocks = ceil_div(columns, _BLOCK)
    for item in k.items(product_of(k, outer) * blocks, source.size // 2):
        *plane, block = coordinates(item, [*outer, blocks])
        read = source.at(*plane) + block * _BLOCK
        write = target.at(*plane) + block * _BLOCK * target_step
        width = (columns - block * _BLOCK).at_most(_BLOCK)
        if few_rows:
            _interleave(k, read, source_step, write, few_rows, width)
            continue
        for column in k.range(0, width, k.lanes):
            for row in k.range(0, rows, k.lanes):
                corner = read + row * source_step + column
                goal = write + column * target_step + row
                transpose_square(k, corner, source_step, goal, target_step, rows - row, width - column)


def emit_transpose(e: CpuEmitter, source: Buffer, target: Buffer, per_image: bool) -> None:
    """The target's last axis has stride 1, and so has another of the source's."""
    axis = max(axis for axis, stride in enumerate(source.strides) if stride == 1)
    source, target = source.moved(axis, -1), target.moved(axis, -1)
    rows = source.shape[-2]
    few_rows = rows if isinstance(rows, int) and rows <= 4 and target.strides[-1] == rows else 0
    e.launch(transpose, source, target, per_image=per_image and axis > 0, few_rows=few_rows)
