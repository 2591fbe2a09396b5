"""Special functions, and others that few models use."""

from __future__ import annotations

import math

from newir.dygraph import Tensor, apply, ops
from newir.support.errors import require
from newir.tensor.arguments import Axes, Name, axis_list, is_list
from newir.tensor.promotion import inexact, promoted

__all__ = [
    "binomial", "copysign", "diagonal_scatter", "erfinv", "gammainc", "gammaincc", "gammaln", "i0", "i0e", "i1", "i1e",
    "multigammaln", "nanmedian", "poisson", "polygamma", "signbit", "standard_gamma",
]  # fmt: skip


def erfinv(x: Tensor, name: Name = None) -> Tensor:
    return ops.erfinv(inexact(x))


def i0(x: Tensor, name: Name = None) -> Tensor:
    return ops.i0(inexact(x))


def i0e(x: Tensor, name: Name = None) -> Tensor:
    return ops.i0e(inexact(x))


def i1(x: Tensor, name: Name = None) -> Tensor:
    return ops.i1(inexact(x))


def i1e(x: Tensor, name: Name = None) -> Tensor:
    return ops.i1e(inexact(x))


def gammaln(x: Tensor, name: Name = None) -> Tensor:
    return ops.lgamma(inexact(x))


def poisson(x: Tensor, name: Name = None) -> Tensor:
    return ops.poisson(x.detach())


def standard_gamma(x: Tensor, name: Name = None) -> Tensor:
    return ops.standard_gamma(x.detach())


def binomial(count: Tensor, prob: Tensor, name: Name = None) -> Tensor:
    return ops.binomial(count.astype(prob.dtype), prob)


def gammaincc(x: Tensor, y: Tensor, name: Name = None) -> Tensor:
    return ops.gammaincc(x, y)


def gammainc(x: Tensor, y: Tensor, name: Name = None) -> Tensor:
    return ops.subtract(1, gammaincc(x, y))


def multigammaln(x: Tensor, p: int, name: Name = None) -> Tensor:
    require(p >= 1, f"p must be at least 1, got {p}")
    terms = [ops.lgamma(inexact(x) - index / 2) for index in range(p)]
    return ops.add(ops.add_n(terms), p * (p - 1) / 4 * math.log(math.pi))


def polygamma(x: Tensor, n: int, name: Name = None) -> Tensor:
    return ops.polygamma(x, n=n) if n else ops.digamma(x)


def copysign(x: Tensor, y: Tensor | float, name: Name = None) -> Tensor:
    return ops.copysign(*promoted(x, y))


def signbit(x: Tensor, name: Name = None) -> Tensor:
    return ops.less_than(ops.copysign(1, x), 0)


def diagonal_scatter(
    x: Tensor, y: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, name: Name = None
) -> Tensor:
    return ops.fill_diagonal_tensor(x, y, offset=offset, dim1=axis1, dim2=axis2)


def nanmedian(
    x: Tensor, axis: Axes = None, keepdim: bool = False, mode: str = "avg", name: Name = None
) -> Tensor | tuple[Tensor, Tensor]:
    """With the mode "min" and one axis, it gives the positions too."""
    values: Tensor
    values, positions = apply("pd.nanmedian", x, axis=axis_list(axis), keepdim=keepdim, mode=mode)
    return (values, positions) if mode == "min" and axis is not None and not is_list(axis) else values
