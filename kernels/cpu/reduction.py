"""Reductions over any axes, and arg-max. The operand is seen as `[outer, count, inner]`, of which `count` is reduced.

A sum adds short runs in its own type and those in float64, so its error does not grow with its length. How it is cut
up depends only on `count` and `inner`, so an image gives the same bits in any batch and on any number of threads.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import reduce as fold

from newir.ir.types import F32, F64, I64, DType
from newir.kernels.buffer import Buffer
from newir.kernels.cpu.code import Variable
from newir.kernels.cpu.elementwise import copied
from newir.kernels.cpu.formulas import evaluate
from newir.kernels.cpu.kernel import CpuEmitter, CpuKernel, KernelCode
from newir.kernels.cpu.values import SCALAR, Int, Pointer, Span, Vec, View, ceil_div, coordinates
from newir.kernels.reductions import Reduction, combination, neutral
from newir.kernels.sizes import Size, maximum, minimum, product

_ROWS = 8  # in one run, where vectors lie across the reduced axis
_ELEMENTS = 512  # in one run, where they lie along it
_COLUMNS = 512  # in one item
_PART = 1 << 15  # elements; a longer reduction is cut into parts, for the threads to share
_MOST_PARTS = 16


class _Totals:
    """How one kind of reduction combines vectors."""

    def __init__(self, k: KernelCode, how: Reduction, dtype: DType) -> None:
        self._k = k
        self._how = how
        self.dtype = dtype
        self.wide = F64 if how == "sum" and dtype == F32 else dtype

    def neutral(self, dtype: DType) -> Vec:
        return evaluate(self._k, neutral(self._how, dtype), [], self._k.whole)[0]

    def combine(self, total: Vec, term: Vec) -> Vec:
        formula = combination(self._how, total.dtype)
        return evaluate(self._k, formula, [total, term.cast(total.dtype)], self._k.whole)[0]

    def finish(self, total: Vec, divisor: Int) -> Vec:
        return total / divisor.vector(total.width, total.dtype) if total.dtype.kind == "f" else total


@CpuKernel
def reduce_along(k: KernelCode, x: View, out: View, divisor: Int, *, how: Reduction) -> None:
    """For an `inner` of 1. `out` is `[outer, parts, 1]`, and an item is a part."""
    outer, count, _ = x.shape
    parts = out.shape[1]
    totals = _Totals(k, how, out.dtype)
    for item in k.items(outer * parts, outer * (count * 3 // k.lanes + 30)):
        line, part = divmod(item, parts)
        stop = (part + 1) * count // parts
        total = Variable(totals.neutral(totals.wide))
        for start in k.range(part * count // parts, stop, _ELEMENTS):
            blank = totals.neutral(totals.dtype)
            run = Variable(blank)
            for offset, span in k.vectors((stop - start).at_most(_ELEMENTS)):
                term = (x.at(line) + start + offset).load(span).cast(totals.dtype)
                run.value = totals.combine(run.value, term if span.is_whole else k.mask(span).select(term, blank))
            total.value = totals.combine(total.value, run.value)
        result = total.value.across(totals.combine).narrowed(1)
        (out.start + item).store(totals.finish(result, divisor), SCALAR)


@CpuKernel
def reduce_across(k: KernelCode, x: View, out: View, divisor: Int, *, how: Reduction) -> None:
    """`out` is `[outer, parts, inner]`. An item is a part, and a block of columns."""
    outer, count, inner = x.shape
    parts = out.shape[1]
    totals = _Totals(k, how, out.dtype)
    running = k.allocate(f"[{_COLUMNS} x i64]").to(totals.wide)
    blocks = ceil_div(inner, _COLUMNS)

    def add_rows(first: Pointer, rows: int, width: Int) -> None:
        for column, span in k.vectors(width):
            terms = [(first + inner * row + column).load(span).cast(totals.dtype) for row in range(rows)]
            place = running + column
            place.store(totals.combine(place.load(k.whole), fold(totals.combine, terms)), k.whole)

    for item in k.items(outer * parts * blocks, x.size * 2 // k.lanes + out.size):
        line, part, block = coordinates(item, [outer, parts, blocks])
        corner = x.at(line) + block * _COLUMNS
        width = (inner - block * _COLUMNS).at_most(_COLUMNS)
        for column in k.range(0, width, k.lanes):
            (running + column).store(totals.neutral(totals.wide), k.whole)
        start, stop = part * count // parts, (part + 1) * count // parts
        last_runs = stop - (stop - start) % _ROWS
        for row in k.range(start, last_runs, _ROWS):
            add_rows(corner + row * inner, _ROWS, width)
        for row in k.range(last_runs, stop):
            add_rows(corner + row * inner, 1, width)
        for offset, span in k.vectors(width):
            result = totals.finish((running + offset).load(k.whole), divisor)
            (out.at(line, part) + block * _COLUMNS + offset).store(result, span)


def _beats(term: Vec, best: Vec, how: Reduction) -> Vec:
    """The better of the two. A NaN is passed over."""
    return best.at_least(term) if how == "max" else best.at_most(term)


@CpuKernel
def arg_along(k: KernelCode, x: View, out: Pointer, *, how: Reduction) -> None:
    """For an `inner` of 1: find the extreme of a line, and then its first position."""
    outer, count, _ = x.shape
    totals = _Totals(k, how, x.dtype)
    for line in k.items(outer, outer * (count * 4 // k.lanes + 30)):
        row = x.at(line)
        blank = totals.neutral(x.dtype)
        best = Variable(blank)
        for offset, span in k.vectors(count):
            term = (row + offset).load(span)
            best.value = _beats(term if span.is_whole else k.mask(span).select(term, blank), best.value, how)
        extreme = best.value.across(lambda a, b: _beats(a, b, how))
        position = Variable(k.int(0))
        with k.when(extreme.compare("ne", blank).any()):
            for again in k.repeat():
                span = Span(k.lanes, count - position.value)
                hits = (row + position.value).load(span).compare("eq", extreme) & k.mask(span)
                position.value += hits.first().at_most(k.lanes)
                again.value = ~hits.any() & (position.value < count)
        (out + line).store_integer(position.value)


@CpuKernel
def arg_across(k: KernelCode, x: View, out: Pointer, *, how: Reduction) -> None:
    """An item is a vector of columns."""
    outer, count, inner = x.shape
    vectors = ceil_div(inner, k.lanes)
    for item in k.items(outer * vectors, outer * vectors * count * 6):
        line, vector = divmod(item, vectors)
        column = vector * k.lanes
        span = Span(k.lanes, inner - column)
        best = Variable(_Totals(k, how, x.dtype).neutral(x.dtype))
        position = Variable(k.constant(0, k.lanes, I64))
        for row in k.range(0, count):
            term = (x.at(line, row) + column).load(span)
            wins = term.compare("gt" if how == "max" else "lt", best.value)
            best.value = wins.select(term, best.value)
            position.value = wins.select(row.vector(k.lanes), position.value)
        (out + line * inner + column).store(position.value, span)


def _lines(e: CpuEmitter, x: Buffer, axes: Collection[int]) -> tuple[Buffer, list[int]]:
    """`x` as dense `[outer, count, inner]`, and the order in which that has the other axes.

    It is copied only if the reduced axes do not lie side by side in memory.
    """
    order = [axis for axis in x.memory_order() or range(x.rank) if x.shape[axis] != 1]
    reduced = [axis for axis in order if axis in axes]
    end = order.index(reduced[-1]) + 1 if reduced else len(order)
    before = [axis for axis in order[:end] if axis not in axes]
    after = order[end:]
    source = x.transposed([*before, *reduced, *after])
    source = source if source.is_dense else copied(e, source)
    return source.view([product(x.shape[axis] for axis in group) for group in (before, reduced, after)]), before + after


def _restored(totals: Buffer, shape: Sequence[Size], order: Sequence[int]) -> Buffer:
    """The dense totals, whose axes are `order`, as a view of the rank of `shape`. The other axes are 1."""
    steps = dict(zip(order, totals.view([shape[axis] for axis in order]).strides))
    axes = range(len(shape))
    return totals.view([shape[axis] if axis in steps else 1 for axis in axes], [steps.get(axis, 0) for axis in axes])


def emit_reduce(
    e: CpuEmitter, x: Buffer, axes: Collection[int], how: Reduction, dtype: DType, is_mean: bool = False
) -> Buffer:
    """Terms are cast to `dtype`. The result is a view that keeps the reduced axes, as 1."""
    lines, order = _lines(e, x, axes)
    outer, count, inner = lines.shape
    kernel = reduce_along if inner == 1 else reduce_across
    per_image = x.rank == 4 and order[:1] == [0] and outer == x.shape[0]
    parts = minimum(maximum(count * minimum(inner, _COLUMNS) // _PART, 1), _MOST_PARTS)
    if parts != 1:
        partial = e.empty((outer, parts, inner), dtype)
        e.launch(kernel, lines, partial, 1, per_image=per_image, how=how)
        lines = partial
    totals = e.empty((outer, 1, inner), dtype)
    e.launch(kernel, lines, totals, count if is_mean else 1, per_image=per_image, how=how)
    return _restored(totals, x.shape, order)


def emit_arg_extreme(e: CpuEmitter, x: Buffer, axis: int, how: Reduction, dtype: DType) -> Buffer:
    """The result is a view that keeps the axis, as 1."""
    lines, order = _lines(e, x, [axis])
    outer, _, inner = lines.shape
    positions = e.empty((outer, 1, inner), dtype)
    e.launch(arg_along if inner == 1 else arg_across, lines, positions, how=how)
    return _restored(positions, x.shape, order)


@CpuKernel
def cumulative_sum(k: KernelCode, x: View, out: View, *, width: int, exclusive: bool) -> None:
    """Along the second of three axes. An item is `width` columns, which lie side by side."""
    outer, count, inner = x.shape
    vectors = ceil_div(inner, width)
    for item in k.items(outer * vectors, outer * vectors * count * 4):
        line, vector = divmod(item, vectors)
        column = vector * width
        span = SCALAR if width == 1 else Span(width, inner - column)
        total = Variable(k.constant(0, width, x.dtype))
        for row in k.range(0, count):
            before = total.value
            term = (x.at(line, row) + column).load(span)
            (total.value,) = evaluate(k, combination("sum", x.dtype), [before, term], span)
            (out.at(line, row) + column).store(before if exclusive else total.value, span)
