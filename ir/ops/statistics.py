"""Medians, variances and other reductions that are made of plainer ops."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Literal

from newir.ir.ops.reduction import reduced_axes, reduced_shape, sum_
from newir.ir.rules.adjoints import (
    dims_of,
    scalar_like,
)
from newir.ir.samples import f32, f64, i32, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, IntArray, Ints, Tensor
from newir.ir.types import I64, DType, TensorType
from newir.support.errors import require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value

_MEDIANS = [sample(f32[2, 4, 3], axis=[0, 2]), sample(f64[3, 4], axis=[-1], keepdim=False, mode="min"), sample(i32[4])]


def _median_type(
    x: Tensor, *, axis: Ints = (), keepdim: bool = True, mode: Literal["avg", "min"] = "avg"
) -> tuple[Tensor, Tensor]:
    """Of an even count, the mean or the lesser of the middle two; and the flat positions of both, or of that one."""
    require(x.kind in "fi", f"x cannot be a tensor of {x.dtype}")
    shape = reduced_shape(x, axis, keepdim) or ()
    return x.with_shape(shape), TensorType(I64, (*shape, 2) if mode == "avg" else shape)


def _median(b: Builder, x: Value, axis: Ints, keepdim: bool, mode: str, *, skips_nan: bool) -> tuple[Value, Value]:
    dims = dims_of(b, x)
    axes = reduced_axes(axis, len(dims))
    others = [each for each in range(len(dims)) if each not in axes]
    shape = [1 if each in axes else dims[each] for each in (range(len(dims)) if keepdim else others)]
    index_shape = [*shape, 2] if mode == "avg" else shape
    if x.tensor.size == 0:
        nothing = math.nan if x.tensor.kind == "f" else 0
        return b.full_with_tensor(nothing, shape, dtype=x.tensor.dtype), b.full_with_tensor(0, index_shape, dtype=I64)

    moved = b.transpose(x, perm=[*others, *axes]) if dims else b.unsqueeze(x, [0])
    lines = b.flatten(moved, start_axis=len(others), stop_axis=-1)
    ordered, order = b.call("pd.argsort", lines, axis=-1)  # NaNs come last
    nans = b.sum(b.cast(b.isnan(lines), dtype=I64), [-1], keepdim=True)
    numbers = b.subtract(b.sum(b.full_like(order, 1), [-1], keepdim=True), nans)
    middles = [b.divide(b.subtract(numbers, 1), 2), b.divide(numbers, 2)]
    ranks = b.concat(middles, -1) if mode == "avg" else middles[0]
    if not skips_nan:
        ranks = b.where(b.equal(nans, 0), ranks, numbers)
    values = b.take_along_axis(ordered, ranks, axis=-1)
    positions = b.take_along_axis(order, ranks, axis=-1)
    if skips_nan:
        positions = b.where(b.equal(numbers, 0), -1, positions)
    if mode == "avg":
        values = b.divide(b.sum(values, [-1], dtype=x.tensor.dtype), 2)
    return b.reshape(values, shape), b.reshape(positions, index_shape)


median = op("pd.median", samples=_MEDIANS)(_median_type)
median.decomposition(lambda b, x, *, axis, keepdim, mode: _median(b, x, axis, keepdim, mode, skips_nan=False))

nanmedian = op("pd.nanmedian", samples=_MEDIANS)(_median_type)
nanmedian.decomposition(lambda b, x, *, axis, keepdim, mode: _median(b, x, axis, keepdim, mode, skips_nan=True))


def _spread_type(
    x: FloatTensor, *, axis: Ints = (), keepdim: bool = False, unbiased: bool = True, correction: float = 1.0
) -> Tensor:
    """The squares are divided by their count less `correction`. As in Paddle's kernel, `unbiased` changes nothing."""
    return x.with_shape(reduced_shape(x, axis, keepdim))


_SPREADS = [sample(f32[3, 4], axis=[1], keepdim=True), sample(f64[2, 3], correction=0)]
var = op("pd.var", samples=_SPREADS)(_spread_type)
std = op("pd.std", samples=_SPREADS)(_spread_type)


@var.decomposition
def _variance(b: Builder, x: Value, *, axis: Ints, keepdim: bool, unbiased: bool, correction: float) -> Value:
    squares = b.sum(b.square(b.subtract(x, b.mean(x, axis, keepdim=True))), axis, keepdim=keepdim)
    count = scalar_like(b, b.floor_divide(b.numel(x), b.maximum(b.numel(squares), 1)), x)
    return b.divide(squares, b.relu(b.subtract(count, correction)))


std.decomposition(lambda b, x, **attrs: b.sqrt(b.var(x, **attrs)))


@op("pd.nansum", samples=[sample(f32[2, 3], [1], keepdim=True), sample(i32[4], [])])
def nansum(x: Tensor, axis: IntArray, *, dtype: DType | None = None, keepdim: bool = False) -> Tensor:
    """`sum`, in which a NaN counts as 0."""
    found: TensorType = sum_.rule(x, axis, dtype=dtype, keepdim=keepdim)
    return found


@nansum.decomposition
def _sum_of_numbers(b: Builder, x: Value, axis: Value, *, dtype: DType | None, keepdim: bool) -> Value:
    numbers = b.where(b.isnan(x), 0, x) if x.tensor.kind in "fc" else x
    return b.sum(numbers, axis, dtype=dtype, keepdim=keepdim)
