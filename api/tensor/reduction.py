"""Reductions, statistics and scans."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from newir.dygraph import Tensor, apply, ops
from newir.ir.types import BOOL, F32, F64, I64
from newir.support.errors import require
from newir.tensor.arguments import Axes, Int, Name, axis_list, int_operand, is_list, refuse
from newir.tensor.dtypes import as_dtype
from newir.tensor.promotion import as_type

__all__ = [
    "all", "amax", "amin", "any", "count_nonzero", "cummax", "cummin", "cumprod", "cumsum", "diff", "logcumsumexp",
    "logsumexp", "max", "mean", "median", "min", "nanmean", "nansum", "prod", "quantile", "std", "sum", "var",
]  # fmt: skip


def _cast(x: Tensor, dtype: Any) -> Tensor:
    return x if dtype is None else ops.cast(x, dtype=as_dtype(dtype))


def sum(x: Tensor, axis: Axes = None, dtype: Any = None, keepdim: bool = False, name: Name = None) -> Tensor:
    return ops.sum(x, int_operand(axis), dtype=None if dtype is None else as_dtype(dtype), keepdim=keepdim)


def mean(x: Tensor, axis: Axes = None, keepdim: bool = False, name: Name = None) -> Tensor:
    return ops.mean(x, int_operand(axis), keepdim=keepdim)


def prod(x: Tensor, axis: Axes = None, keepdim: bool = False, dtype: Any = None, name: Name = None) -> Tensor:
    return ops.prod(_cast(x, dtype), int_operand(axis), keepdim=keepdim)


def max(x: Tensor, axis: Axes = None, keepdim: bool = False, name: Name = None) -> Tensor:
    return ops.max(x, int_operand(axis), keepdim=keepdim)


def min(x: Tensor, axis: Axes = None, keepdim: bool = False, name: Name = None) -> Tensor:
    return ops.min(x, int_operand(axis), keepdim=keepdim)


def amax(x: Tensor, axis: Axes = None, keepdim: bool = False, name: Name = None) -> Tensor:
    """Unlike `max`, it shares the gradient among equal maxima."""
    return ops.amax(x, axis=axis_list(axis), keepdim=keepdim)


def amin(x: Tensor, axis: Axes = None, keepdim: bool = False, name: Name = None) -> Tensor:
    return ops.amin(x, axis=axis_list(axis), keepdim=keepdim)


def all(x: Tensor, axis: Axes = None, keepdim: bool = False, name: Name = None) -> Tensor:
    return ops.all(x, axis=axis_list(axis), keepdim=keepdim)


def any(x: Tensor, axis: Axes = None, keepdim: bool = False, name: Name = None) -> Tensor:
    return ops.any(x, axis=axis_list(axis), keepdim=keepdim)


def logsumexp(x: Tensor, axis: Axes = None, keepdim: bool = False, name: Name = None) -> Tensor:
    return ops.logsumexp(x, axis=axis_list(axis), keepdim=keepdim)


def count_nonzero(x: Tensor, axis: Axes = None, keepdim: bool = False, name: Name = None) -> Tensor:
    return sum(ops.cast(x, dtype=BOOL), axis, I64, keepdim)


def nansum(x: Tensor, axis: Axes = None, dtype: Any = None, keepdim: bool = False, name: Name = None) -> Tensor:
    return sum(ops.where(ops.isnan(x), 0, x), axis, dtype, keepdim)


def nanmean(x: Tensor, axis: Axes = None, keepdim: bool = False, name: Name = None) -> Tensor:
    return nansum(x, axis, keepdim=keepdim) / sum(~ops.isnan(x), axis, x.dtype, keepdim)


def var(
    x: Tensor, axis: Axes = None, unbiased: bool = True, keepdim: bool = False, name: Name = None, *,
    correction: float | None = None,
) -> Tensor:  # fmt: skip
    """The squares are divided by their count less `correction`. Without that, a single value's is 0, as in Paddle."""
    squares = sum(ops.square(x - mean(x, axis, keepdim=True)), axis, keepdim=keepdim)
    count = ops.floor_divide(ops.numel(x), ops.maximum(ops.numel(squares), 1))
    if correction is not None:
        return squares / ops.maximum(ops.cast(count, dtype=x.dtype) - correction, 0)
    return squares / ops.cast(ops.maximum(count - 1, 1) if unbiased else count, dtype=x.dtype)


def std(x: Tensor, axis: Axes = None, unbiased: bool = True, keepdim: bool = False, name: Name = None) -> Tensor:
    return ops.sqrt(var(x, axis, unbiased, keepdim))


def quantile(x: Tensor, q: float | Sequence[float], axis: int | None = None, keepdim: bool = False) -> Tensor:
    """Between two values it is linear. Several `q` give a result each, along a new first axis."""
    if isinstance(q, Sequence):
        results = [quantile(x, each, axis, keepdim) for each in q]
        return ops.stack(results) if len(results) > 1 else results[0]
    require(0 <= q <= 1, f"q must be between 0 and 1, got {q}")
    refuse(is_list(axis), "a quantile over several axes; reshape them into one")
    values, along = (ops.reshape(x, [-1]), 0) if axis is None else (x, axis)
    ordered = values.sort(along)
    position = ops.cast(ops.shape64(values)[along] - 1, dtype=F64) * q
    low, high = (
        ops.gather(ordered, ops.reshape(ops.cast(each, dtype=I64), [1]), along)
        for each in (ops.floor(position), ops.ceil(position))
    )
    between = ops.lerp(low, high, ops.cast(position - ops.floor(position), dtype=x.dtype))
    found = ops.where(any(ops.isnan(ordered), along, keepdim=True), float("nan"), between)
    if axis is None:
        return ops.reshape(found, [1] * x.ndim if keepdim else [])
    return found if keepdim else ops.squeeze(found, [axis])


def median(x: Tensor, axis: int | None = None, keepdim: bool = False, name: Name = None) -> Tensor:
    """Of an even number of values, the mean of the middle two."""
    values, along = (ops.reshape(x, [-1]), 0) if axis is None else (x, axis)
    ordered = as_type(values.sort(along), F64 if x.dtype == F64 else F32)
    count = values.shape[along]
    low, high = (ops.slice(ordered, [at], [at + 1], axes=[along]) for at in ((count - 1) // 2, count // 2))
    middle = ops.where(any(ops.isnan(ordered), along, keepdim=True), float("nan"), (low + high) / 2)
    if axis is None:
        return ops.reshape(middle, [1] * x.ndim if keepdim else [])
    return middle if keepdim else ops.squeeze(middle, [axis])


def cumsum(x: Tensor, axis: Int | None = None, dtype: Any = None, name: Name = None) -> Tensor:
    return ops.cumsum(_cast(x, dtype), -1 if axis is None else axis, flatten=axis is None)


def cumprod(x: Tensor, dim: int | None = None, dtype: Any = None, name: Name = None) -> Tensor:
    return ops.cumprod(_cast(x, dtype), dim=dim)


def logcumsumexp(x: Tensor, axis: int | None = None, dtype: Any = None, name: Name = None) -> Tensor:
    return ops.logcumsumexp(_cast(x, dtype), axis=-1 if axis is None else axis, flatten=axis is None)


def cummax(x: Tensor, axis: int | None = None, dtype: Any = "int64", name: Name = None) -> Any:
    return apply("pd.cummax", ops.reshape(x, [-1]) if axis is None else x, axis=axis or 0, dtype=as_dtype(dtype))


def cummin(x: Tensor, axis: int | None = None, dtype: Any = "int64", name: Name = None) -> Any:
    return apply("pd.cummin", ops.reshape(x, [-1]) if axis is None else x, axis=axis or 0, dtype=as_dtype(dtype))


def diff(
    x: Tensor,
    n: int = 1,
    axis: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
    name: Name = None,
) -> Tensor:
    x = ops.concat([each for each in (prepend, x, append) if each is not None], axis)
    before = (slice(None),) * (axis % x.ndim)
    for _ in range(n):
        later = x[(*before, slice(1, None))]
        earlier = x[(*before, slice(-1))]
        x = ops.logical_xor(later, earlier) if x.dtype.kind == "b" else later - earlier
    return x
