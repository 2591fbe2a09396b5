"""Functions of square matrices, over any leading axes."""

import contextlib
import importlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from newir.ir.rules.adjoints import Gradients, negated, refuse_complex, sum_to
from newir.ir.rules.shapes import broadcast, same_dim, same_dtype
from newir.ir.samples import f32, f64, sample
from newir.ir.schema import op
from newir.ir.signature import InexactTensor, Tensor, Xp
from newir.ir.types import Array, Shape, TensorType
from newir.support.errors import OpError, require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


def square_shape(x: TensorType) -> Shape:
    require(x.rank >= 2, f"x must have at least 2 dimensions, got {x}")
    require(x.dtype != "float16", "x cannot be a tensor of float16")
    side = same_dim(x.dims[-2], x.dims[-1], "the last two dimensions")
    return (*x.dims[:-2], side, side)


@contextlib.contextmanager
def _needing(xp: Xp, quality: str) -> Iterator[None]:
    """CuPy says nothing of a matrix that it cannot factorise unless it is told to, since it must wait to know."""
    try:
        with contextlib.nullcontext() if xp is np else importlib.import_module("cupyx").errstate(linalg="raise"):
            yield
    except np.linalg.LinAlgError:
        raise OpError(f"the matrix is not {quality}") from None


def transposed(b: "Builder", x: "Value") -> "Value":
    last = x.tensor.rank - 1
    return b.transpose(x, perm=[*range(last - 1), last, last - 1])


@op("pd.inverse", syncs=True, samples=[sample(f64[2, 3, 3])])
def inverse(x: InexactTensor) -> Tensor:
    return x.with_shape(square_shape(x))


@inverse.reference
def _inverse_reference(xp: Xp, x: Array) -> Array:
    with _needing(xp, "invertible"):
        return xp.linalg.inv(x)


@inverse.gradient
def _inverse_gradient(b: "Builder", dout: "Value", out: "Value") -> Gradients:
    return {"x": negated(b, b.matmul(b.matmul(out, dout, transpose_x=True), out, transpose_y=True))}


@op("pd.matrix_power", syncs=True, samples=[sample(f32[2, 3, 3], n=3), sample(f64[2, 2], n=-2)])
def matrix_power(x: InexactTensor, *, n: int) -> Tensor:
    return x.with_shape(square_shape(x))


@matrix_power.reference
def _matrix_power_reference(xp: Xp, x: Array, *, n: int) -> Array:
    with _needing(xp, "invertible"):
        return xp.linalg.matrix_power(x, n)


@matrix_power.gradient
def _matrix_power_gradient(b: "Builder", dout: "Value", x: "Value", *, n: int) -> Gradients:
    base = b.inverse(x) if n < 0 else x
    term = dout
    total = dout
    for _ in range(abs(n) - 1):
        term = b.matmul(term, base, transpose_y=True)
        total = b.add(term, b.matmul(base, total, transpose_x=True))
    if n < 0:
        total = negated(b, b.matmul(b.matmul(base, total, transpose_x=True), base, transpose_y=True))
    return {"x": total} if n else {}


@op("pd.det", samples=[sample(f32[2, 3, 3]), sample(f64[2, 2])])
def det(x: InexactTensor) -> Tensor:
    return x.with_shape(square_shape(x)[:-2])


@det.reference
def _det_reference(xp: Xp, x: Array) -> Array:
    return xp.linalg.det(x)


@det.gradient
def _det_gradient(b: "Builder", dout: "Value", out: "Value", x: "Value") -> Gradients:
    return {"x": b.multiply(b.unsqueeze(b.multiply(dout, out), [-1, -1]), transposed(b, b.inverse(x)))}


@op("pd.cholesky", syncs=True, samples=[sample(f32[3, 1, 1].within(1, 4), upper=True)])
def cholesky(x: InexactTensor, *, upper: bool = False) -> Tensor:
    return x.with_shape(square_shape(x))


@cholesky.reference
def _cholesky_reference(xp: Xp, x: Array, *, upper: bool) -> Array:
    with _needing(xp, "positive definite"):
        return xp.linalg.cholesky(x.swapaxes(-1, -2)).swapaxes(-1, -2) if upper else xp.linalg.cholesky(x)


@cholesky.gradient
def _cholesky_gradient(b: "Builder", dout: "Value", out: "Value", *, upper: bool) -> Gradients:
    """Along symmetric matrices, so the two triangles share it."""
    refuse_complex("pd.cholesky", out)
    lower, dlower = (transposed(b, each) if upper else each for each in (out, dout))
    inner = b.matmul(lower, dlower, transpose_x=True)
    inverted = b.inverse(lower)
    mirrored = b.add(b.tril(inner), transposed(b, b.tril(inner, diagonal=-1)))
    return {"x": b.scale(b.matmul(b.matmul(inverted, mirrored, transpose_x=True), inverted), 0.5)}


def solution_type(x: TensorType, y: TensorType) -> TensorType:
    """The type of the z for which x z = y, where y holds matrices."""
    require(y.rank >= 2, f"the right-hand side must have at least 2 dimensions, got {y}")
    square = square_shape(x)
    rows = same_dim(square[-1], y.dims[-2], "the rows of x and y")
    return TensorType(same_dtype(x, y), (*(broadcast(square[:-2], y.dims[:-2]) or ()), rows, y.dims[-1]))


def solved(xp: Xp, x: Array, y: Array) -> Array:
    # CuPy broadcasts neither operand, and NumPy 1 would take one of lower rank for vectors.
    batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    with _needing(xp, "invertible"):
        return xp.linalg.solve(*(xp.broadcast_to(each, batch + each.shape[-2:]) for each in (x, y)))


def _holds_vectors(x: Shape, y: Shape) -> bool | None:
    """Whether y is one vector, or one for each matrix of x. None if only the run can tell."""
    if len(y) == 1:
        return True
    if len(y) != len(x) - 1 or any(None not in pair and pair[0] != pair[1] for pair in zip(x, y)):
        return False
    if None not in x[:-1] + y:
        return True
    could_hold_matrices = None in (x[-1], y[-2]) or x[-1] == y[-2]
    return None if could_hold_matrices else True


@op(
    "pd.solve",
    syncs=True,
    samples=[sample(f64[2, 3, 3], f64[3, 4]), sample(f64[3, 3], f64[3]), sample(f64[3, 3, 3], f64[3, 3])],
)
def solve(x: InexactTensor, y: InexactTensor) -> Tensor:
    """The z for which x z = y. y is one vector, or has a vector for each matrix of x, or else holds matrices."""
    require(y.rank, "y cannot be 0-D")
    square = square_shape(x)
    holds_vectors = _holds_vectors(square, y.dims)
    if holds_vectors is None:
        return TensorType(same_dtype(x, y), None)
    if not holds_vectors:
        return solution_type(x, y)
    columns = solution_type(x, y.with_shape((*y.dims, 1)))
    return columns.with_shape(columns.dims[:-1])


@solve.reference
def _solve_reference(xp: Xp, x: Array, y: Array) -> Array:
    return solved(xp, x, y[..., None])[..., 0] if _holds_vectors(x.shape, y.shape) else solved(xp, x, y)


@solve.gradient
def _solve_gradient(b: "Builder", dout: "Value", out: "Value", x: "Value", y_like: "Value") -> Gradients:
    dy = b.solve(transposed(b, x), dout)
    if _holds_vectors(x.tensor.dims, y_like.tensor.dims) is False:
        left, right = dy, out
    else:  # as columns, in a way that leaves matrices as they are if the run should bring those
        shape = b.concat([b.slice(b.shape64(x), [0], [-1], axes=[0]), b.int_array([-1])], 0)
        left, right = (b.reshape(each, shape) for each in (dy, out))
    return {"x": sum_to(b, negated(b, b.matmul(left, right, transpose_y=True)), x), "y": sum_to(b, dy, y_like)}


@op("pd.triangular_solve", syncs=True, samples=[sample(f64[2, 3, 3], f64[3, 2], transpose=True, unitriangular=True)])
def triangular_solve(
    x: InexactTensor, y: InexactTensor, *, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Tensor:
    """`solve` with one triangle of x, whose diagonal counts as ones if it is `unitriangular`."""
    return solution_type(x, y)


@triangular_solve.reference
def _triangular_solve_reference(
    xp: Xp, x: Array, y: Array, *, upper: bool, transpose: bool, unitriangular: bool
) -> Array:
    x = xp.triu(x) if upper else xp.tril(x)
    x = xp.where(xp.eye(x.shape[-1], dtype=bool), 1, x) if unitriangular else x
    return solved(xp, x.swapaxes(-1, -2) if transpose else x, y)


@triangular_solve.gradient
def _triangular_solve_gradient(
    b: "Builder",
    dout: "Value",
    out: "Value",
    x: "Value",
    y_like: "Value",
    *,
    upper: bool,
    transpose: bool,
    unitriangular: bool,
) -> Gradients:
    dy = b.triangular_solve(x, dout, upper=upper, transpose=not transpose, unitriangular=unitriangular)
    whole = negated(b, b.matmul(*((out, dy) if transpose else (dy, out)), transpose_y=True))
    dx = b.triu(whole, diagonal=int(unitriangular)) if upper else b.tril(whole, diagonal=-unitriangular)
    return {"x": sum_to(b, dx, x), "y": sum_to(b, dy, y_like)}
