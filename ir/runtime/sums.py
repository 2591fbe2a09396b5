"""Sums that stay right on long axes, and weighted sums that an infinity does not leak out of."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from newir.ir.signature import Xp
from newir.ir.types import F32, F64, Array, DType

_LONG = 1024  # added one by one, this many float32 terms can be off by 6e-5


def accumulator(dtype: DType, count: int) -> DType:
    """The element type in which `count` terms can be added one by one."""
    if dtype.kind not in "fc":
        return dtype
    return np.promote_types(dtype, F64 if count > _LONG else F32)


def total(x: Array, axes: Sequence[int], *, keepdims: bool = False, dtype: DType | None = None) -> Array:
    """An accurate sum. Plain `x.sum` drifts along any axis but the one that is dense in memory."""
    dtype = x.dtype if dtype is None else dtype
    count = math.prod(x.shape[axis] for axis in axes)
    return x.sum(tuple(axes), dtype=accumulator(dtype, count), keepdims=keepdims).astype(dtype, copy=False)


def skipping_zeros(xp: Xp, product: Callable[[Array, Array], Array], x: Array, weights: Array) -> Array:
    """The matrix product `product(x, weights)`, in which a weight of zero means that the element takes no part.

    A plain product would make NaN of every result, since zero times an infinity is NaN.
    """
    if xp is np and np.isfinite(out := product(x, weights)).all():
        return out

    def reached(elements: Array, through: Array) -> Array:
        return product(elements.astype(x.dtype), through.astype(x.dtype)) > 0

    # A NaN counts as both infinities, whose sum it is.
    high = ~(x < math.inf)
    low = ~(x > -math.inf)
    rises = reached(high, weights > 0) | reached(low, weights < 0)
    falls = reached(low, weights > 0) | reached(high, weights < 0)
    out = product(xp.where(high | low, 0, x), weights)
    out = xp.where(rises, out + math.inf, out)
    return xp.where(falls, out - math.inf, out)
