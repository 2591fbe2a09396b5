"""Diagonals and triangles of matrices. A positive offset is above the main diagonal."""

from typing import TYPE_CHECKING, Any

import numpy as np

from newir.ir.rules.adjoints import Gradients, moved_back
from newir.ir.rules.shapes import axes_in, known_size, new_shape, same_dtype, same_shape, without
from newir.ir.runtime.portable import open_grid, scalar
from newir.ir.samples import f32, i32, i64, sample
from newir.ir.schema import op
from newir.ir.signature import Scalar, Tensor, Xp
from newir.ir.types import F32, I32, I64, Array, Dim, DType, Shape, TensorType
from newir.support.errors import require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


@op("pd.eye", samples=[sample(3, 5), sample(2, -1, dtype=I64)])
def eye(num_rows: Scalar, num_columns: Scalar, *, dtype: DType = F32) -> Tensor:
    """-1 columns make it square."""
    sizes = known_size(num_rows), known_size(num_columns)
    return TensorType(dtype, new_shape([sizes[0], sizes[0] if sizes[1] == -1 else sizes[1]]))


@eye.reference
def _eye_reference(xp: Xp, num_rows: Any, num_columns: Any, *, dtype: DType) -> Array:
    return xp.eye(int(num_rows), None if num_columns == -1 else int(num_columns), dtype=dtype)


def _diagonal_shape(x: TensorType, offset: int, first: int, second: int) -> Shape:
    """The other axes, and then the diagonal."""
    require(x.rank >= 2, f"a diagonal needs at least 2 dimensions, got {x}")
    axes = axes_in((first, second), x.rank)
    rows, columns = (x.dims[axis] for axis in axes)
    length = None if rows is None or columns is None else max(0, min(rows + min(offset, 0), columns - max(offset, 0)))
    return (*without(x.dims, *axes), length)


def _side(length: Dim, offset: int) -> Dim:
    return None if length is None else length + abs(offset)


def _set_diagonal(xp: Xp, out: Array, values: Array, offset: int, first: int, second: int) -> Array:
    steps = xp.arange(values.shape[-1])
    xp.moveaxis(out, (first, second), (-2, -1))[..., steps + max(-offset, 0), steps + max(offset, 0)] = values
    return out


@op("pd.diagonal", samples=[sample(f32[3, 2, 4], offset=1, axis2=-1), sample(i32[2, 2], offset=-3)])
def diagonal(x: Tensor, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return x.with_shape(_diagonal_shape(x, offset, axis1, axis2))


@diagonal.reference
def _diagonal_reference(xp: Xp, x: Array, *, offset: int, axis1: int, axis2: int) -> Array:
    return xp.diagonal(x, offset, axis1, axis2)


@diagonal.gradient
def _diagonal_gradient(
    b: "Builder", dout: "Value", x_like: "Value", *, offset: int, axis1: int, axis2: int
) -> Gradients:
    return {"x": b.fill_diagonal_tensor(b.full_like(x_like, 0), dout, offset=offset, dim1=axis1, dim2=axis2)}


@op("pd.diag", samples=[sample(f32[3], offset=-1, padding_value=2.0), sample(i64[3, 4], offset=2)])
def diag(x: Tensor, *, offset: int = 0, padding_value: float = 0.0) -> Tensor:
    """The diagonal of a matrix, or the matrix that has a vector as its diagonal."""
    require(x.rank <= 2, f"x must be a vector or a matrix, got {x}")
    return x.with_shape(_diagonal_shape(x, offset, 0, 1) if x.rank == 2 else (_side(x.size, offset),) * 2)


@diag.reference
def _diag_reference(xp: Xp, x: Array, *, offset: int, padding_value: float) -> Array:
    if x.ndim == 2:
        return xp.diagonal(x, offset)
    padding = xp.full((_side(x.size, offset),) * 2, scalar(padding_value, x.dtype))
    return _set_diagonal(xp, padding, x.ravel(), offset, 0, 1)


diag.gradient(lambda b, dout, x_like, *, offset: {"x": moved_back(b, dout, x_like, lambda x: b.diag(x, offset=offset))})


def _embedded(shape: Shape, offset: int, dim1: int, dim2: int) -> Shape:
    require(shape, "a 0-D tensor is no diagonal")
    dims = list(shape[:-1])
    for axis in sorted(axes_in((dim1, dim2), len(shape) + 1)):
        dims.insert(axis, _side(shape[-1], offset))
    return tuple(dims)


@op("pd.diag_embed", samples=[sample(f32[2, 3], offset=1, dim1=2, dim2=0)])
def diag_embed(input: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """The last axis becomes a diagonal across the result's axes `dim1` and `dim2`."""
    return input.with_shape(_embedded(input.dims, offset, dim1, dim2))


@diag_embed.reference
def _diag_embed_reference(xp: Xp, input: Array, *, offset: int, dim1: int, dim2: int) -> Array:
    zeros = xp.zeros(_embedded(input.shape, offset, dim1, dim2), input.dtype)
    return _set_diagonal(xp, zeros, input, offset, dim1, dim2)


@diag_embed.gradient
def _diag_embed_gradient(b: "Builder", dout: "Value", *, offset: int, dim1: int, dim2: int) -> Gradients:
    return {"input": b.diagonal(dout, offset=offset, axis1=dim1, axis2=dim2)}


@op(
    "pd.fill_diagonal_tensor", samples=[sample(f32[3, 2, 4], f32[2, 3], offset=1, dim2=2), sample(f32[3, 3], f32[1, 3])]
)
def fill_diagonal_tensor(x: Tensor, y: Tensor, *, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """`y` has the diagonal's shape. For a matrix it may also be one row, as Paddle's Python makes it."""
    line = _diagonal_shape(x, offset, dim1, dim2)
    same_shape([(1, *line) if x.rank == y.rank == 2 else line, y.dims], "the shapes of the diagonal and of y")
    return TensorType(same_dtype(x, y), x.shape)


@fill_diagonal_tensor.reference
def _fill_diagonal_tensor_reference(xp: Xp, x: Array, y: Array, *, offset: int, dim1: int, dim2: int) -> Array:
    return _set_diagonal(xp, x.copy(), y.ravel() if x.ndim == 2 else y, offset, dim1, dim2)


@fill_diagonal_tensor.gradient
def _fill_diagonal_tensor_gradient(
    b: "Builder", dout: "Value", y_like: "Value", *, offset: int, dim1: int, dim2: int
) -> Gradients:
    line = b.diagonal(dout, offset=offset, axis1=dim1, axis2=dim2)
    dx = b.fill_diagonal_tensor(dout, b.full_like(line, 0), offset=offset, dim1=dim1, dim2=dim2)
    return {"x": dx, "y": b.unsqueeze(line, [0]) if y_like.tensor.rank == dout.tensor.rank == 2 else line}


@op("pd.fill_diagonal", samples=[sample(f32[7, 3], value=2.0, offset=1, wrap=True), sample(i32[2, 2, 2], value=1.0)])
def fill_diagonal(x: Tensor, *, value: float = 0.0, offset: int = 0, wrap: bool = False) -> Tensor:
    """`offset` moves along the last axis. With `wrap`, the diagonal of a tall matrix starts again after a gap."""
    require(x.rank >= 2, f"a diagonal needs at least 2 dimensions, got {x}")
    require(x.rank == 2 or len(set(x.dims) - {None}) <= 1, f"beyond a matrix all dimensions must be equal, got {x}")
    return x.with_shape(x.shape)


@fill_diagonal.reference
def _fill_diagonal_reference(xp: Xp, x: Array, *, value: float, offset: int, wrap: bool) -> Array:
    first, *middle, last = open_grid(xp, x.shape)
    step = first % (x.shape[-1] + 1) if wrap else first
    chosen = (last == step + offset) & (step < x.shape[-1])
    for coordinate in middle:
        chosen = chosen & (coordinate == step)
    return xp.where(chosen, scalar(value, x.dtype), x)


fill_diagonal.gradient(lambda b, dout, *, offset, wrap: {"x": b.fill_diagonal(dout, offset=offset, wrap=wrap)})


def _declare_triangle(name: str) -> None:
    @op(f"pd.{name}", samples=[sample(f32[2, 3, 4], diagonal=1), sample(i64[3, 3], diagonal=-1)])
    def rule(x: Tensor, *, diagonal: int = 0) -> Tensor:
        require(x.rank >= 2, f"a triangle needs at least 2 dimensions, got {x}")
        return x.with_shape(x.shape)

    rule.reference(lambda xp, x, *, diagonal: getattr(xp, name)(x, diagonal))
    rule.gradient(lambda b, dout, *, diagonal: {"x": b.call(f"pd.{name}", dout, diagonal=diagonal)})


_declare_triangle("tril")
_declare_triangle("triu")


@op("pd.tril_indices", samples=[sample(rows=3, cols=4, offset=-1)])
def tril_indices(*, rows: int, cols: int, offset: int = 0, dtype: DType = I64) -> Tensor:
    new_shape((rows, cols))
    return TensorType(dtype, (2, None))


@tril_indices.reference
def _tril_indices_reference(xp: Xp, *, rows: int, cols: int, offset: int, dtype: DType) -> Array:
    return np.stack(np.tril_indices(rows, offset, cols))


@op("pd.triu_indices", samples=[sample(row=3, col=2, dtype=I32)])
def triu_indices(*, row: int, col: int, offset: int = 0, dtype: DType = I64) -> Tensor:
    new_shape((row, col))
    return TensorType(dtype, (2, None))


@triu_indices.reference
def _triu_indices_reference(xp: Xp, *, row: int, col: int, offset: int, dtype: DType) -> Array:
    return np.stack(np.triu_indices(row, offset, col))
