"""Paddle's `linalg`: factorisations, and what they tell of a matrix. Products are in `newir.tensor`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from newir.absent import missing_from
from newir.dygraph import Tensor, apply, ops
from newir.ir.rules.shapes import axes_in
from newir.ir.types import F32, F64, I32
from newir.support.errors import require
from newir.tensor import cholesky, cross, det, diagonal, matmul, matrix_power, multi_dot, norm, solve, triangular_solve
from newir.tensor import inverse as inv
from newir.tensor.arguments import Axes, Name, choice
from newir.tensor.promotion import as_type

__all__ = [
    "cholesky", "cholesky_inverse", "cholesky_solve", "cond", "corrcoef", "cov", "cross", "det", "diagonal", "eig",
    "eigh", "eigvals", "eigvalsh", "inv", "lstsq", "lu", "lu_solve", "lu_unpack", "matmul", "matrix_norm",
    "matrix_power", "matrix_rank", "matrix_transpose", "multi_dot", "norm", "pinv", "qr", "slogdet", "solve", "svd",
    "svdvals", "triangular_solve", "vecdot", "vector_norm",
]  # fmt: skip
__getattr__ = missing_from(__name__)

Tensors: TypeAlias = tuple[Tensor, ...]
Tolerance: TypeAlias = Tensor | float | None


def matrix_transpose(x: Tensor, name: Name = None) -> Tensor:
    require(x.ndim >= 2, f"x must have at least 2 dimensions, got {x._type}")
    return ops.transpose(x, perm=[*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def _conjugate(x: Tensor) -> Tensor:
    return ops.conj(x) if x.dtype.kind == "c" else x


def vecdot(x: Tensor, y: Tensor, axis: int = -1, name: Name = None) -> Tensor:
    return ops.sum(_conjugate(x) * y, [axis])


def svd(x: Tensor, full_matrices: bool = False, name: Name = None) -> Tensors:
    return tuple(apply("pd.svd", x, full_matrices=full_matrices))


def svdvals(x: Tensor, name: Name = None) -> Tensor:
    return ops.svdvals(x)


def qr(x: Tensor, mode: str = "reduced", name: Name = None) -> Tensor | Tensors:
    r: Tensor
    q, r = apply("pd.qr", x, mode="reduced" if mode == "r" else mode)
    return r if mode == "r" else (q, r)


def eig(x: Tensor, name: Name = None) -> Tensors:
    return tuple(apply("pd.eig", x))


def eigvals(x: Tensor, name: Name = None) -> Tensor:
    return ops.eigvals(x)


def eigh(x: Tensor, UPLO: str = "L", name: Name = None) -> Tensors:
    return tuple(apply("pd.eigh", x, UPLO=UPLO))


def eigvalsh(x: Tensor, UPLO: str = "L", name: Name = None) -> Tensor:
    return eigh(x, UPLO)[0]


def lu(x: Tensor, pivot: bool = True, get_infos: bool = False, name: Name = None) -> Tensors:
    return tuple(apply("pd.lu", x, pivot=pivot)[: 3 if get_infos else 2])


def lu_unpack(
    x: Tensor, y: Tensor, unpack_ludata: bool = True, unpack_pivots: bool = True, name: Name = None
) -> Tensors:
    return tuple(apply("pd.lu_unpack", x, y, unpack_ludata=unpack_ludata, unpack_pivots=unpack_pivots))


def lu_solve(b: Tensor, lu: Tensor, pivots: Tensor, trans: str = "N", name: Name = None) -> Tensor:
    return ops.lu_solve(b, lu, pivots, trans=trans)


def cholesky_solve(x: Tensor, y: Tensor, upper: bool = False, name: Name = None) -> Tensor:
    return ops.cholesky_solve(x, y, upper=upper)


def cholesky_inverse(x: Tensor, upper: bool = False, name: Name = None) -> Tensor:
    return inv(matmul(x, x, transpose_x=upper, transpose_y=not upper))


def slogdet(x: Tensor, name: Name = None) -> Tensor:
    return ops.slogdet(x)


def lstsq(x: Tensor, y: Tensor, rcond: float | None = None, driver: str | None = None, name: Name = None) -> Tensors:
    """The solution, the residuals, the rank and the singular values. What a driver does not find is empty."""
    require(x.ndim >= 2, f"x must have at least 2 dimensions, got {x._type}")
    if rcond is None:
        rcond = (1e-7 if x.dtype == F32 else 1e-15) * max(side or 1 for side in x._type.dims[-2:])
    driver = driver or "gelsy"
    solution, residuals, rank, values = apply("pd.lstsq", x, y, rcond, driver=driver)
    if driver == "gels":
        rank = ops.empty([0], dtype=I32)
    if driver in ("gels", "gelsy"):
        values = ops.empty([0], dtype=x.dtype)
    return solution, residuals, rank, values


def matrix_rank(
    x: Tensor,
    tol: Tolerance = None,
    hermitian: bool = False,
    atol: Tolerance = None,
    rtol: Tolerance = None,
    name: Name = None,
) -> Tensor:
    """An int32, as in Paddle 2.6."""
    if tol is not None:
        require(atol is None and rtol is None, "give either tol, or atol and rtol")
        atol = tol
        rtol = 0.0
    given = 0.0 if atol is None else atol, rtol
    tolerances = [each if each is None or isinstance(each, Tensor) else np.array(each, F64) for each in given]
    return ops.cast(ops.matrix_rank_atol_rtol(x, *tolerances, hermitian=hermitian), dtype=I32)


def pinv(x: Tensor, rcond: float | Tensor = 1e-15, hermitian: bool = False, name: Name = None) -> Tensor:
    if hermitian:
        values, u = eigh(x)
        v = u
    else:
        u, values, vh = svd(x)
        v = _conjugate(matrix_transpose(vh))
    sizes = ops.abs(values)
    counts = sizes > ops.max(sizes, [-1], keepdim=True) * rcond
    inverses = ops.where(counts, ops.reciprocal(ops.where(counts, values, 1)), 0)
    return matmul(v * as_type(ops.unsqueeze(inverses, [-2]), v.dtype), _conjugate(u), transpose_y=True)


def vector_norm(x: Tensor, p: float = 2.0, axis: Axes = None, keepdim: bool = False, name: Name = None) -> Tensor:
    x = ops.abs(x) if x.dtype.kind == "c" else x
    if p == 0:
        return ops.sum(ops.cast(ops.not_equal(x, 0), dtype=x.dtype), [] if axis is None else axis, keepdim=keepdim)
    return norm(x, p, axis, keepdim)


def matrix_norm(
    x: Tensor, p: float | str = "fro", axis: Sequence[int] = (-2, -1), keepdim: bool = False, name: Name = None
) -> Tensor:
    require(len(axis) == 2, f"axis must be two axes, got {axis}")
    rows, columns = axes_in(axis, x.ndim)
    if choice("p", p, ["fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf]) == "fro":
        return vector_norm(x, 2, axis, keepdim)
    others = [each for each in range(x.ndim) if each not in (rows, columns)]
    matrices = ops.transpose(x, perm=[*others, rows, columns])
    sizes = svdvals(matrices) if p in ("nuc", 2, -2) else ops.sum(ops.abs(matrices), [-2 if p in (1, -1) else -1])
    combine = ops.sum if isinstance(p, str) else ops.max if p > 0 else ops.min
    out = combine(sizes, [-1])
    return ops.unsqueeze(out, sorted((rows, columns))) if keepdim else out


def cond(x: Tensor, p: float | str | None = None, name: Name = None) -> Tensor:
    if p in (None, 2, -2):
        values = svdvals(x)
        largest = ops.max(values, [-1])
        least = ops.min(values, [-1])
        return ops.divide(least, largest) if p == -2 else ops.divide(largest, least)
    assert p is not None
    return ops.multiply(matrix_norm(x, p), matrix_norm(inv(x), p))


def cov(
    x: Tensor,
    rowvar: bool = True,
    ddof: bool = True,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
    name: Name = None,
) -> Tensor:
    """The covariances of variables. `fweights` counts each observation, and `aweights` says how much it matters."""
    require(x.ndim in (1, 2), f"x must have 1 or 2 dimensions, got {x._type}")
    if x.ndim == 1:
        x = ops.unsqueeze(x, [0])
    elif not rowvar and x._type.dims[0] != 1:
        x = matrix_transpose(x)
    ones = ops.full_like(x[0], 1)
    counts, importance = (ones if each is None else as_type(each, x.dtype) for each in (fweights, aweights))
    weights = counts * importance
    total = weights.sum()
    centred = x - (x * weights).sum(1, keepdim=True) / total
    freedom = ops.relu(total - (weights * importance).sum() / total) if ddof else total
    return ops.squeeze(matmul(centred, centred * weights, transpose_y=True) / freedom, [])


def corrcoef(x: Tensor, rowvar: bool = True, name: Name = None) -> Tensor:
    covariances = cov(x, rowvar)
    if covariances.ndim == 0:
        return ops.divide(covariances, covariances)
    deviations = ops.sqrt(diagonal(covariances))
    return ops.clip(covariances / ops.unsqueeze(deviations, [1]) / deviations, -1, 1)
