"""Factorisations of matrices, over any leading axes. They run on NumPy's LAPACK."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from newir.ir.ops.matrices import square_shape, transposed
from newir.ir.rules.adjoints import (
    Gradients,
    dim_of,
    fitted,
    refuse_complex,
)
from newir.ir.rules.shapes import (
    complex_dtype,
    real_dtype,
    same_shape,
)
from newir.ir.samples import f32, f64, i32, sample
from newir.ir.schema import op
from newir.ir.signature import InexactTensor, IntTensor, Tensor, Xp
from newir.ir.types import F64, I32, Array, Dim, Shape, TensorType
from newir.support.errors import GradientError, OpError, require
from newir.support.limits import timed

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value

Triangle: TypeAlias = Literal["L", "U"]


def matrix_dims(x: TensorType) -> tuple[Shape, Dim, Dim, Dim]:
    """The leading axes, the rows, the columns, and the lesser of those two."""
    require(x.rank >= 2, f"x must have at least 2 dimensions, got {x}")
    require(x.dtype != "float16", "x cannot be a tensor of float16")
    rows, columns = x.dims[-2:]
    return x.dims[:-2], rows, columns, None if rows is None or columns is None else min(rows, columns)


def factorised(function: Callable[..., Any], x: Array, **settings: Any) -> Any:
    require(np.isfinite(x).all(), "a matrix that holds a NaN or an infinity cannot be factorised")
    try:
        return function(x, **settings)
    except np.linalg.LinAlgError as error:
        raise OpError(f"the matrix cannot be factorised: {error}") from None


def _inverse_gaps(b: Builder, values: Value) -> Value:
    """At row i and column j, 1 / (values[j] - values[i]); and 0 on the diagonal."""
    inverses = b.reciprocal(b.subtract(b.unsqueeze(values, [-2]), b.unsqueeze(values, [-1])))
    return b.add(b.tril(inverses, diagonal=-1), b.triu(inverses, diagonal=1))


def _as_diagonal(b: Builder, values: Value) -> Value:
    return b.diag_embed(values, offset=0, dim1=-2, dim2=-1)


@op("pd.svd", host=True, samples=[sample(f32[2, 4, 3]), sample(f64[2, 3]), sample(f32[3, 2], full_matrices=True)])
def svd(x: InexactTensor, *, full_matrices: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """U, the singular values in falling order, and the conjugate transpose of V."""
    batch, rows, columns, least = matrix_dims(x)
    u = x.with_shape((*batch, rows, rows if full_matrices else least))
    vh = x.with_shape((*batch, columns if full_matrices else least, columns))
    return u, TensorType(real_dtype(x.dtype), (*batch, least)), vh


svd.reference(lambda xp, x, *, full_matrices: factorised(np.linalg.svd, x, full_matrices=full_matrices))


def _through_singular_vectors(b: Builder, u: Value, s: Value, du: Value) -> Value:
    """The gradient that U passes to the matrix, but for a factor of the transpose of V on the right."""
    row = b.unsqueeze(s, [-2])
    inside = b.matmul(u, du, transpose_x=True)
    rotation = b.multiply(_inverse_gaps(b, b.square(s)), b.subtract(inside, transposed(b, inside)))
    outside = b.subtract(du, b.matmul(u, inside))
    return b.add(b.matmul(u, b.multiply(rotation, row)), b.divide(outside, row))


@svd.gradient_with("u", "s", "vh")
def _svd_gradient(
    b: Builder,
    u: Value,
    s: Value,
    vh: Value,
    ds: Value,
    du: Value | None = None,
    dvh: Value | None = None,
    *,
    full_matrices: bool,
) -> Gradients:
    refuse_complex("pd.svd", u)
    if full_matrices:
        if du or dvh:
            raise GradientError("pd.svd has no gradient for the vectors of full matrices, which are not unique")
        rank = u.tensor.rank
        least = dim_of(b, s, rank - 2)
        u = b.slice(u, [0], [least], axes=[rank - 1])
        vh = b.slice(vh, [0], [least], axes=[rank - 2])
    left = b.multiply(u, b.unsqueeze(ds, [-2]))
    if du:
        left = b.add(left, _through_singular_vectors(b, u, s, du))
    dx = b.matmul(left, vh)
    if dvh:
        right = _through_singular_vectors(b, transposed(b, vh), s, transposed(b, dvh))
        dx = b.add(dx, b.matmul(u, right, transpose_y=True))
    return {"x": dx}


@op("pd.svdvals", host=True, samples=[sample(f32[2, 4, 3])])
def svdvals(x: InexactTensor) -> Tensor:
    batch, _, _, least = matrix_dims(x)
    return TensorType(real_dtype(x.dtype), (*batch, least))


svdvals.reference(lambda xp, x: factorised(np.linalg.svd, x, compute_uv=False))


@svdvals.gradient
def _svdvals_gradient(b: Builder, dout: Value, x: Value) -> Gradients:
    u, s, vh = b.call("pd.svd", x)
    return _svd_gradient(b, u, s, vh, dout, full_matrices=False)


@op(
    "pd.qr",
    host=True,
    samples=[sample(f32[2, 4, 3]), sample(f64[2, 4]), sample(f64[3, 2], mode="complete"), sample(f32[2, 3], mode="r")],
)
def qr(x: InexactTensor, *, mode: Literal["reduced", "complete", "r"] = "reduced") -> tuple[Tensor, Tensor]:
    """Orthonormal columns, and an upper triangle. With the mode "r" the first is empty."""
    batch, rows, columns, least = matrix_dims(x)
    inner = rows if mode == "complete" else least
    return x.with_shape((0,) if mode == "r" else (*batch, rows, inner)), x.with_shape((*batch, inner, columns))


@qr.reference
def _qr(xp: Xp, x: Array, *, mode: Literal["reduced", "complete", "r"]) -> tuple[Array, Array]:
    q, r = np.linalg.qr(x, "reduced" if mode == "r" else mode)
    return np.empty(0) if mode == "r" else q, r


@qr.gradient_with("q", "r")
def _qr_gradient(b: Builder, q: Value, r: Value, dq: Value, dr: Value, x: Value, *, mode: str) -> Gradients:
    """A wide matrix is a square one, which decides Q, beside columns that are only multiplied by Q's transpose."""
    refuse_complex("pd.qr", r)
    if mode != "reduced":
        raise GradientError(f"pd.qr has no gradient in the mode {mode!r}")
    last = r.tensor.rank - 1
    least = dim_of(b, r, last - 1)
    columns = dim_of(b, r, last)
    extra, dextra = (b.slice(each, [least], [columns], axes=[last]) for each in (x, dr))
    r, dr = (b.slice(each, [0], [least], axes=[last]) for each in (r, dr))
    dq = b.add(dq, b.matmul(extra, dextra, transpose_y=True))
    inner = b.subtract(b.matmul(r, dr, transpose_y=True), b.matmul(dq, q, transpose_x=True))
    mirrored = b.add(b.tril(inner), transposed(b, b.tril(inner, diagonal=-1)))
    dsquare = transposed(b, b.triangular_solve(r, transposed(b, b.add(dq, b.matmul(q, mirrored)))))
    return {"x": b.concat([dsquare, b.matmul(q, dextra)], last)}


@op("pd.eigh", host=True, samples=[sample(f32[3, 1, 1], UPLO="U")])
def eigh(x: InexactTensor, *, UPLO: Triangle = "L") -> tuple[Tensor, Tensor]:
    """The rising eigenvalues of the Hermitian matrix that has this triangle, and its eigenvectors as columns."""
    square = square_shape(x)
    return TensorType(real_dtype(x.dtype), square[:-1]), x.with_shape(square)


@eigh.reference
def _eigh(xp: Xp, x: Array, *, UPLO: Triangle) -> Any:
    return factorised(np.linalg.eigh, np.tril(x) if UPLO == "L" else np.triu(x), UPLO=UPLO)


@eigh.gradient_with("values", "vectors")
def _eigh_gradient(
    b: Builder, values: Value, vectors: Value, dvalues: Value, dvectors: Value | None = None
) -> Gradients:
    """As in Paddle, it is right along symmetric matrices."""
    refuse_complex("pd.eigh", vectors)
    inner = _as_diagonal(b, dvalues)
    if dvectors:
        inner = b.add(inner, b.multiply(_inverse_gaps(b, values), b.matmul(vectors, dvectors, transpose_x=True)))
    return {"x": b.matmul(b.matmul(vectors, inner), vectors, transpose_y=True)}


@op("pd.eig", host=True, samples=[sample(f32[2, 3, 3])])
def eig(x: InexactTensor) -> tuple[Tensor, Tensor]:
    """The complex eigenvalues of any square matrix, and its eigenvectors as columns."""
    square = square_shape(x)
    return TensorType(complex_dtype(x.dtype), square[:-1]), TensorType(complex_dtype(x.dtype), square)


eig.reference(lambda xp, x: factorised(np.linalg.eig, x))


@op("pd.eigvals", host=True, samples=[sample(f32[2, 3, 3])])
def eigvals(x: InexactTensor) -> Tensor:
    return TensorType(complex_dtype(x.dtype), square_shape(x)[:-1])


eigvals.reference(lambda xp, x: factorised(np.linalg.eigvals, x))


@op("pd.lu", host=True, samples=[sample(f32[2, 4, 3]), sample(f64[2, 3])])
def lu(x: InexactTensor, *, pivot: Literal[True] = True) -> tuple[Tensor, Tensor, Tensor]:
    """L and U in one matrix; the row that each was swapped with, from 1; and the first zero on U's diagonal, from 1."""
    batch, _, _, least = matrix_dims(x)
    return x.with_shape(x.dims), TensorType(I32, (*batch, least)), TensorType(I32, batch)


@lu.reference
def _gaussian_elimination(xp: Xp, x: Array, *, pivot: bool) -> tuple[Array, Array, Array]:
    """NumPy has no LU. The pivot is chosen as LAPACK does, by the sum of the sizes of a number's parts."""
    batch = x.shape[:-2]
    least = min(x.shape[-2:])
    matrices = x.reshape(math.prod(batch), *x.shape[-2:]).astype(np.promote_types(x.dtype, F64))
    every = np.arange(len(matrices))
    pivots = np.zeros((len(matrices), least), I32)
    first_zero = np.zeros(len(matrices), I32)
    for k in timed(range(least)):
        column = matrices[:, k:, k]
        best = k + (np.abs(column.real) + np.abs(column.imag)).argmax(1)
        matrices[every, k], matrices[every, best] = matrices[every, best], matrices[every, k]
        pivots[:, k] = best + 1
        is_zero = matrices[:, k, k] == 0
        first_zero[is_zero & (first_zero == 0)] = k + 1
        matrices[:, k + 1 :, k] /= np.where(is_zero, 1, matrices[:, k, k])[:, None]
        matrices[:, k + 1 :, k + 1 :] -= matrices[:, k + 1 :, k, None] * matrices[:, None, k, k + 1 :]
    return matrices.reshape(x.shape), pivots.reshape(*batch, least), first_zero.reshape(batch)


@op(
    "pd.lu_unpack",
    host=True,
    samples=[sample(f32[2, 4, 3], i32[2, 3].within(3, 5)), sample(f64[2, 3], i32[2].within(2, 3))],
)
def lu_unpack(
    x: InexactTensor, y: IntTensor, *, unpack_ludata: bool = True, unpack_pivots: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    """The P, L and U whose product `lu` was given, from its first two results. Those not asked for are empty."""
    batch, rows, columns, least = matrix_dims(x)
    same_shape([(*batch, least), y.dims], "the shapes that the pivots should have and have")
    shapes = (*batch, rows, rows), (*batch, rows, least), (*batch, least, columns)
    p, lower, upper = (
        x.with_shape(shape if is_wanted else (0,))
        for shape, is_wanted in zip(shapes, (unpack_pivots, unpack_ludata, unpack_ludata))
    )
    return p, lower, upper


def _permutation_matrix(pivots: Array, rows: int) -> Array:
    require(((pivots >= 1) & (pivots <= rows)).all(), f"a pivot must be from 1 to {rows}")
    swaps = pivots.reshape(math.prod(pivots.shape[:-1]), pivots.shape[-1]) - 1
    every = np.arange(len(swaps))
    order = np.tile(np.arange(rows), (len(swaps), 1))
    for k, other in enumerate(swaps.T):
        order[every, k], order[every, other] = order[every, other], order[every, k]
    return np.arange(rows)[:, None] == order.reshape(*pivots.shape[:-1], 1, rows)


@lu_unpack.reference
def _unpacked(xp: Xp, x: Array, y: Array, *, unpack_ludata: bool, unpack_pivots: bool) -> tuple[Array, Array, Array]:
    rows = x.shape[-2]
    least = y.shape[-1]
    empty = np.empty(0)
    p = _permutation_matrix(y, rows) if unpack_pivots else empty
    if not unpack_ludata:
        return p, empty, empty
    return p, np.tril(x[..., :least], -1) + np.eye(rows, least), np.triu(x[..., :least, :])


@lu_unpack.gradient_with("p", "lower", "upper")
def _unpacked_gradient(b: Builder, dlower: Value, dupper: Value, x_like: Value, *, unpack_ludata: bool) -> Gradients:
    if not unpack_ludata:
        return {}
    last = x_like.tensor.rank - 1
    below = fitted(b, b.tril(dlower, diagonal=-1), last, dim_of(b, x_like, last))
    return {"x": b.add(below, fitted(b, b.triu(dupper), last - 1, dim_of(b, x_like, last - 1)))}
