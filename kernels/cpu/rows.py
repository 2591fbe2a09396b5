"""Kernels that reduce along the last axis and then use the result: softmax and layer norm."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from newir.ir.types import F32
from newir.kernels.buffer import Buffer
from newir.kernels.cpu import vecmath
from newir.kernels.cpu.code import Code, Variable
from newir.kernels.cpu.elementwise import dense
from newir.kernels.cpu.kernel import CpuEmitter, CpuKernel, KernelCode
from newir.kernels.cpu.values import SCALAR, Index, Int, Pointer, Span, Vec, ceil_div
from newir.kernels.sizes import product

_SHORT = 8  # a softmax of at most this many goes down the columns
_FLOOR = -64.0  # as in Paddle, for a softmax's exponents


def reduce_row(
    k: Code, width: Int, term: Callable[[Index, Span], Vec], combine: Callable[[Vec, Vec], Vec], neutral: float
) -> Vec:
    """Combine `term` over a row. Every lane of the result has the total."""
    blank = k.constant(neutral, k.lanes)
    total = Variable(blank)
    for column, span in k.vectors(width):
        value = term(column, span)
        total.value = combine(total.value, value if span.is_whole else k.mask(span).select(value, blank))
    return total.value.across(combine)


def softmax_weight(below_peak: Vec) -> Vec:
    return vecmath.exp_bounded(below_peak.at_least(_FLOOR))


def _softmax_row(k: Code, x: Pointer, out: Pointer, width: Int, is_log: bool) -> None:
    peak = reduce_row(k, width, lambda column, span: (x + column).load(span), Vec.at_least, -math.inf)

    def weight(column: Index, span: Span) -> Vec:
        below_peak = (x + column).load(span) - peak
        value = softmax_weight(below_peak)
        (out + column).store(below_peak.at_least(_FLOOR) if is_log else value, span)
        return value

    total = reduce_row(k, width, weight, operator.add, 0.0)
    correction = vecmath.log(total) if is_log else 1.0 / total
    for column, span in k.vectors(width):
        stored = (out + column).load(span)
        (out + column).store(stored - correction if is_log else stored * correction, span)


@CpuKernel
def softmax(k: KernelCode, x: Pointer, out: Pointer, rows: Int, width: Int, *, is_log: bool = False) -> None:
    for row in k.items(rows, rows * (width * 20 // k.lanes + 60)):
        _softmax_row(k, x + row * width, out + row * width, width, is_log)


@CpuKernel
def softmax_down(k: KernelCode, x: Pointer, out: Pointer, rows: Int, width: Int) -> None:
    """Down the columns. An item is a vector of them."""
    vectors = ceil_div(width, k.lanes)
    for item in k.items(vectors, vectors * rows * 25):
        column = item * k.lanes
        for is_whole in k.either(column + k.lanes <= width):
            span = k.whole if is_whole else Span(k.lanes, width - column)
            peak = Variable(k.constant(-math.inf, k.lanes))
            for at in k.range(column, rows * width, width):
                peak.value = peak.value.at_least((x + at).load(span))
            total = Variable(k.constant(0.0, k.lanes))
            for at in k.range(column, rows * width, width):
                weight = softmax_weight((x + at).load(span) - peak.value)
                (out + at).store(weight, span)
                total.value += weight
            scale = 1.0 / total.value
            for at in k.range(column, rows * width, width):
                (out + at).store((out + at).load(span) * scale, span)


def _moments(k: Code, x: Pointer, width: Int) -> tuple[Vec, Vec]:
    """The mean and the variance of a row."""
    count = width.vector(k.lanes, F32)
    mean = reduce_row(k, width, lambda column, span: (x + column).load(span), operator.add, 0.0) / count

    def deviation(column: Index, span: Span) -> Vec:
        centred = (x + column).load(span) - mean
        return centred * centred

    return mean, reduce_row(k, width, deviation, operator.add, 0.0) / count


@CpuKernel
def layer_norm(
    k: KernelCode,
    x: Pointer,
    out: Pointer,
    scale: Pointer,
    bias: Pointer,
    rows: Int,
    width: Int,
    *statistics: Pointer,
    epsilon: float,
    has_scale: bool = True,
    has_bias: bool = True,
) -> None:
    """All are dense. `statistics` are the means and the variances, if they are wanted."""
    for row in k.items(rows, rows * (width * 12 // k.lanes + 80)):
        source = x + row * width
        target = out + row * width
        mean, variance = _moments(k, source, width)
        inverse = 1.0 / (variance + epsilon).intrinsic("sqrt")
        for column, span in k.vectors(width):
            normal = ((source + column).load(span) - mean) * inverse
            factor = (scale + column).load(span) if has_scale else 1.0
            (target + column).store(normal.fma(factor, (bias + column).load(span) if has_bias else 0.0), span)
        for place, statistic in zip(statistics, (mean, variance)):
            (place + row).store(statistic.narrowed(1), SCALAR)


def emit_softmax(e: CpuEmitter, x: Buffer, axis: int, is_log: bool = False) -> Buffer:
    """The result is a view. An axis too short to fill vectors goes first, and they run across the other axes."""
    count = x.shape[axis]
    others = product(x.picked(axis, 0).shape)
    has_few_rows = isinstance(others, int) and others < e.target.lanes
    goes_down = isinstance(count, int) and count <= _SHORT and not has_few_rows and not is_log
    place = 0 if goes_down else -1
    x = dense(e, x.moved(axis, place))
    out = e.empty(x.shape)
    if goes_down:
        e.launch(softmax_down, x, out, count, others)
    else:
        e.launch(softmax, x, out, others, count, is_log=is_log)
    return out.moved(place, axis)
