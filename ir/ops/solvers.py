"""What a factorisation tells: solutions of linear systems, ranks and determinants."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np

from newir.ir.ops.factorizations import factorised, matrix_dims
from newir.ir.ops.matrices import solution_type, square_shape, transposed
from newir.ir.rules.adjoints import (
    Gradients,
    dims_of,
    refuse_complex,
)
from newir.ir.rules.shapes import (
    broadcast,
    real_dtype,
    same_dim,
    same_dtype,
    same_shape,
)
from newir.ir.samples import f32, f64, i32, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, InexactTensor, IntTensor, Scalar, Tensor, Xp
from newir.ir.types import F64, I32, I64, Array, Shape, TensorType
from newir.support.errors import require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


@op(
    "pd.cholesky_solve",
    samples=[sample(f64[2, 3, 2], f64[3, 3].within(1, 2)), sample(f64[2, 1], f64[2, 2].within(1, 2), upper=True)],
)
def cholesky_solve(x: FloatTensor, y: FloatTensor, *, upper: bool = False) -> Tensor:
    """The z for which A z = x, where y is the Cholesky factor of A."""
    return solution_type(y, x)


@cholesky_solve.decomposition
def _two_triangles(b: Builder, x: Value, y: Value, *, upper: bool) -> Value:
    halfway = b.triangular_solve(y, x, upper=upper, transpose=upper)
    return b.triangular_solve(y, halfway, upper=upper, transpose=not upper)


@op(
    "pd.lu_solve",
    samples=[sample(f64[2, 3, 2], f64[2, 3, 3].within(1, 2), i32[2, 3].within(3, 4), trans=each) for each in "NT"],
)
def lu_solve(b: InexactTensor, lu: InexactTensor, pivots: IntTensor, *, trans: Literal["N", "T", "C"] = "N") -> Tensor:
    """The z for which A z = b, given `pd.lu` of A. "T" takes A's transpose, and "C" its conjugate transpose."""
    same_shape([square_shape(lu)[:-1], pivots.dims], "the shapes that the pivots should have and have")
    return solution_type(lu, b)


@lu_solve.decomposition
def _substituted(b: Builder, sides: Value, lu: Value, pivots: Value, *, trans: str) -> Value:
    p, _, _ = b.call("pd.lu_unpack", lu, pivots, unpack_ludata=False)
    if trans == "N":
        halfway = b.triangular_solve(lu, b.matmul(p, sides, transpose_x=True), upper=False, unitriangular=True)
        return b.triangular_solve(lu, halfway, upper=True)
    lu = b.conj(lu) if trans == "C" else lu
    halfway = b.triangular_solve(lu, sides, upper=True, transpose=True)
    return b.matmul(p, b.triangular_solve(lu, halfway, upper=False, transpose=True, unitriangular=True))


@op(
    "pd.lstsq",
    host=True,
    samples=[sample(f32[2, 4, 2], f32[2, 4, 3], 1e-6, driver="gelsd"), sample(f64[2, 3], f64[2, 1], 0.0)],
)
def lstsq(
    x: FloatTensor,
    y: FloatTensor,
    rcond: Scalar,
    *,
    driver: Literal["gels", "gelsy", "gelsd", "gelss"] = "gels",
    full_rank_residuals: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The shortest z that brings x z closest to y; the squares that remain; x's rank; and its singular values.

    Singular values up to `rcond` times the largest count as zero, except with "gels". The squares are empty unless x
    is tall. With `full_rank_residuals`, as in Paddle 3, they are also empty if a rank is short, or with "gelsy".
    """
    batch, rows, columns, least = matrix_dims(x)
    require(y.rank >= 2, f"y must have at least 2 dimensions, got {y}")
    batch = same_shape([batch, y.dims[:-2]], "the leading axes of x and y")
    rows = same_dim(rows, y.dims[-2], "the rows of x and y")
    count = y.dims[-1]
    residuals: Shape | None = None if batch else (None,)
    if rows is not None and columns is not None and (rows <= columns or not full_rank_residuals):
        residuals = (*batch, count) if rows > columns else (0,)
    solution = TensorType(same_dtype(x, y), (*batch, columns, count))
    return solution, x.with_shape(residuals), TensorType(I32, batch), x.with_shape((*batch, least))


@lstsq.reference
def _least_squares(
    xp: Xp, x: Array, y: Array, rcond: float, *, driver: str, full_rank_residuals: bool
) -> tuple[Array, ...]:
    u, s, vh = factorised(np.linalg.svd, x.astype(F64), full_matrices=False)
    if driver == "gels":
        rcond = 0
    elif rcond <= 0:
        rcond = float(np.finfo(x.dtype).eps) / 2
    counts = s > rcond * s[..., :1]
    rank = counts.sum(-1)
    is_full = (rank == s.shape[-1]).all()
    require(is_full or driver != "gels", "the driver 'gels' needs a matrix of full rank")
    inverses = np.where(counts, 1 / s, 0)
    solution = vh.swapaxes(-1, -2) @ (inverses[..., None] * (u.swapaxes(-1, -2) @ y))
    has_residuals = x.shape[-2] > x.shape[-1] and (not full_rank_residuals or (is_full and driver != "gelsy"))
    residuals = np.square(x @ solution - y).sum(-2) if has_residuals else np.empty(0)
    return solution, residuals, rank, s


@op(
    "pd.matrix_rank_atol_rtol",
    samples=[sample(f32[2, 3, 4], f32[2], None), sample(f64[3, 3], f64[()], f64[()].within(0, 1), hermitian=True)],
)
def matrix_rank(x: InexactTensor, atol: FloatTensor, rtol: FloatTensor | None, *, hermitian: bool = False) -> Tensor:
    """How many singular values are above both `atol`, and `rtol` times the largest.

    Without `rtol`, that is 0 where `atol` is positive, and elsewhere the longer side times the element type's epsilon.
    """
    batch = square_shape(x)[:-2] if hermitian else matrix_dims(x)[0]
    return TensorType(I64, broadcast(batch, atol.dims, rtol.dims if rtol else ()))


@matrix_rank.decomposition
def _rank(b: Builder, x: Value, atol: Value, rtol: Value | None, *, hermitian: bool) -> Value:
    values = b.abs(b.call("pd.eigh", x)[0]) if hermitian else b.svdvals(x)
    dtype = real_dtype(x.tensor.dtype)
    atol = b.cast(atol, dtype=dtype)
    if rtol is None:
        longer = b.max(b.int_array(dims_of(b, x)[-2:]), [])
        rtol = b.where_less(0, atol, 0, b.scale(b.cast(longer, dtype=dtype), float(np.finfo(dtype).eps)))
    largest = b.max(values, [-1]) if values.tensor.dims[-1] != 0 else b.sum(values, [-1])
    tolerance = b.maximum(atol, b.multiply(b.cast(rtol, dtype=dtype), largest))
    return b.sum(b.cast(b.greater_than(values, b.unsqueeze(tolerance, [-1])), dtype=I64), [-1])


@op("pd.slogdet", host=True, samples=[sample(f32[2, 3, 3]), sample(f64[2, 2])])
def slogdet(x: InexactTensor) -> Tensor:
    """The determinant's sign and the logarithm of its size, stacked along a new first axis."""
    return x.with_shape((2, *square_shape(x)[:-2]))


slogdet.reference(lambda xp, x: np.stack(np.linalg.slogdet(x)))


@slogdet.gradient
def _slogdet_gradient(b: Builder, dout: Value, x: Value) -> Gradients:
    refuse_complex("pd.slogdet", x)
    return {"x": b.multiply(b.unsqueeze(b.gather(dout, 1, 0), [-1, -1]), transposed(b, b.inverse(x)))}
