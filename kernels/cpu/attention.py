"""Attention in one kernel: `softmax(formula(q @ k.T)) @ v`. The scores of a few queries never leave the cache."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from newir.ir.formulas import Expression
from newir.kernels.buffer import Buffer
from newir.kernels.cpu.code import Variable, spans
from newir.kernels.cpu.elementwise import Row, Steps, copied, steps_of
from newir.kernels.cpu.kernel import CpuEmitter, CpuKernel, KernelCode
from newir.kernels.cpu.rows import reduce_row, softmax_weight
from newir.kernels.cpu.tile import Tiling, accumulate, row_tiles, tiling, zero_sums
from newir.kernels.cpu.transpose import transpose_square
from newir.kernels.cpu.values import (
    LINE,
    SCALAR,
    Index,
    Int,
    Pointer,
    Span,
    Vec,
    View,
    ceil_div,
    coordinates,
    product_of,
    round_up,
)
from newir.kernels.sizes import is_condition

_VECTORS = 2  # across a tile of scores; a wider one would waste much of a short sequence
_MOST_POINTERS = 6  # to rows of scores, whose pitch only the run knows, for x86 to keep in registers
# Each item may have to pack its head's keys and values, so a head is cut only as far as the threads need.
_ITEMS_EACH = 4
_LEAST_TILES = 4  # of queries, in one item


def _prefetch_rows(k: KernelCode, matrices: View, head: Sequence[Int], count: Int, length: int) -> None:
    """A head's rows are short and far apart, so the processor does not foresee them."""
    for row in k.range(0, count):
        matrices.at(*head, row).prefetch(length)


def _pack_keys(k: KernelCode, keys: Pointer, step: Int, to: Pointer, count: Int, depth: int, width: int) -> None:
    """Transposed, in panels of `width` keys. The last is filled up with zeros."""
    with k.when(count % width > 0):
        k.clear(to + count // width * (width * depth), width * depth)
    for key in k.range(0, count, k.lanes):
        corner = to + key // width * (width * depth) + key % width
        for feature in k.range(0, depth, k.lanes):
            source = keys + key * step + feature
            transpose_square(k, source, step, corner + feature * width, k.int(width), count - key, depth - feature)


def _pack_values(k: KernelCode, values: Pointer, step: Int, to: Pointer, count: Int, layout: Tiling) -> None:
    for panel in k.range(0, layout.panels):
        for columns in layout.panel(k, panel):
            width = sum(span.width for _, span in columns)
            for key in k.range(0, count):
                for offset, span in columns:
                    line = (values + key * step + panel * layout.width + offset).load(span)
                    (to + panel * count * layout.width + key * width + offset).store(line, Span(span.width, span.width))


def _weigh_row(k: KernelCode, formula: Row, scores: Pointer, count: Int) -> Vec:
    """Turn one query's scores into the numerators of their softmax. Returns the denominator."""

    def score(column: Index, span: Span) -> Vec:
        (value,) = formula.results(column, span)
        (scores + column).store(value, k.whole)
        return value

    peak = reduce_row(k, count, score, Vec.at_least, -math.inf)

    def weight(column: Index, span: Span) -> Vec:
        value = softmax_weight((scores + column).load(k.whole) - peak)
        (scores + column).store(value, k.whole)
        return value

    return reduce_row(k, count, weight, operator.add, 0.0)


@CpuKernel
def attention(
    k: KernelCode,
    queries: View,
    keys: View,
    values: View,
    out: View,
    *inputs: View,
    depth: int,
    features: int,
    formula: Expression,
    steps: Steps,
) -> None:
    """`depth` is the length of a query or a key, and `features` that of a value. The inputs have the scores' shape.

    An item is a head and a block of queries.
    """
    *heads, rows, _ = out.shape
    count = keys.shape[-2]
    k.skip_if(out.size.equals(0))
    width = _VECTORS * k.lanes
    height = tiling(width, k.target, _VECTORS).rows
    layout = tiling(features, k.target)
    padded = ceil_div(count, width) * width
    pitch = padded + LINE  # of the scores; a power of two would put every row in the same cache sets
    packed_keys = k.scratch
    packed_values = packed_keys + padded * depth
    scores = packed_values + padded * layout.padded
    own_queries = scores + height * pitch  # at a constant pitch, one register finds all the rows of a tile
    scales = k.allocate(f"[{height} x float]")
    wanted = ceil_div(k.threads * _ITEMS_EACH, product_of(k, heads))
    block_rows = round_up(ceil_div(rows, wanted).at_least(height * _LEAST_TILES), height)
    blocks = ceil_div(rows, block_rows)
    cycles = product_of(k, heads) * (rows + 16) * padded * (depth + layout.padded + 24) // k.lanes
    scratch = padded * (depth + layout.padded) + height * (pitch + depth)
    ready = Variable(k.int(-1))  # the head whose keys and values are in scratch

    for item in k.items(product_of(k, heads) * blocks, cycles, scratch=scratch):
        number, block = divmod(item, blocks)
        head = coordinates(number, heads)
        with k.when(ready.value < number):
            ready.value = number
            _prefetch_rows(k, keys, head, count, depth)
            _prefetch_rows(k, values, head, count, features)
            _pack_keys(k, keys.at(*head), keys.strides[-2], packed_keys, count, depth, width)
            _pack_values(k, values.at(*head), values.strides[-2], packed_values, count, layout)
        stop = ((block + 1) * block_rows).at_most(rows)
        for first in k.range(block * block_rows, stop, height):
            present = (stop - first).at_most(height)
            for row in k.range(0, present):
                k.copy(queries.at(*head, first + row), own_queries + row * depth, depth)
            for row, tall in row_tiles(k, present, height):
                for key in k.range(0, count, width):
                    sums = zero_sums(k, tall, spans(width, k.lanes))
                    lines = [own_queries + (row + index) * depth for index in range(tall)]
                    accumulate(k, sums, lines, packed_keys + key * depth, depth)
                    for index, line in enumerate(sums):
                        for vector, total in enumerate(line):
                            (scores + (row + index) * pitch + key + vector * k.lanes).store(total.value, k.whole)

            for row in k.range(0, present):
                queries.at(*head, first + row + height).prefetch(depth)
                out.at(*head, first + row).prefetch(features, to_write=True)
                own = View(scores + row * pitch, [], [k.int(0)] * (len(heads) + 1))
                adjusted = Row(k, formula, [own, *inputs], "1" + steps, len(heads) + 2)
                adjusted.begin([*head, first + row])
                denominator = _weigh_row(k, adjusted, own.start, count).narrowed(1)
                (scales + row).store((count > 0).select(1.0 / denominator, denominator), SCALAR)

            for panel in k.range(0, layout.panels):
                for columns in layout.panel(k, panel):
                    for row, tall in row_tiles(k, present, min(layout.rows, _MOST_POINTERS)):
                        sums = zero_sums(k, tall, columns)
                        lines = [scores + (row + index) * pitch for index in range(tall)]
                        accumulate(k, sums, lines, packed_values + panel * count * layout.width, count)
                        for index, line in enumerate(sums):
                            place = out.at(*head, first + row + index) + panel * layout.width
                            for (offset, span), total in zip(columns, line):
                                scale = (scales + row + index).broadcast(span.width)
                                (place + offset).store(total.value * scale, span)


def emit_attention(
    e: CpuEmitter, out: Buffer, operands: Sequence[Buffer], inputs: Sequence[Buffer], formula: Expression
) -> None:
    """`operands` are the queries, the keys and the values, each with one to a row. `out`'s last axis has stride 1."""
    *heads, rows, features = out.shape
    operands = [each if each.strides[-1] == 1 else copied(e, each) for each in operands]
    queries, keys, values = (each.broadcast((*heads, *each.shape[-2:])) for each in operands)
    shape = (*heads, rows, keys.shape[-2])
    inputs = [each if is_condition(each.broadcast(shape).strides[-1]) else copied(e, each) for each in inputs]
    inputs = [each.broadcast(shape) for each in inputs]
    settings = {"depth": queries.shape[-1], "features": features, "steps": steps_of(inputs)}
    e.launch(attention, queries, keys, values, out, *inputs, per_image=False, formula=formula, **settings)
