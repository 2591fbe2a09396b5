"""Products of matrices and vectors."""

import functools
import math
from typing import TYPE_CHECKING

from newir.ir.rules.adjoints import Gradients, expand_like, moved_back, reshape_like, sum_to
from newir.ir.rules.shapes import (
    axes_in,
    axis_in,
    broadcast,
    same_dim,
    same_dtype,
    same_shape,
    show,
    with_rank,
    without,
)
from newir.ir.samples import f32, f64, i32, i64, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, Tensor, TensorList, Xp
from newir.ir.types import I64, Array, Shape, TensorType, product
from newir.support.errors import require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


def _swapped(shape: Shape, swap: bool) -> Shape:
    return (*shape[:-2], shape[-1], shape[-2]) if swap and len(shape) > 1 else shape


@op(
    "pd.matmul",
    unranked=True,
    samples=[
        sample(f32[2, 1, 3, 4], f32[5, 2, 4], transpose_y=True),
        sample(f32[4, 3], f32[4], transpose_x=True),
        sample(f64[3], f64[3]),
    ],
)
def matmul(x: Tensor, y: Tensor, *, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    """As NumPy's. A vector is not transposed."""
    dtype = same_dtype(x, y)
    if x.shape is None or y.shape is None:
        return TensorType(dtype, None)
    require(x.rank and y.rank, "a 0-D tensor has no axis to contract")
    left, right = _swapped(x.shape, transpose_x), _swapped(y.shape, transpose_y)
    same_dim(left[-1], right[-2:][0], "contracted dimensions")
    return TensorType(dtype, (*(broadcast(left[:-2], right[:-2]) or ()), *left[-2:-1], *right[1:][-1:]))


@matmul.reference
def _matmul_reference(xp: Xp, x: Array, y: Array, *, transpose_x: bool, transpose_y: bool) -> Array:
    x = x.swapaxes(-1, -2) if transpose_x and x.ndim > 1 else x
    y = y.swapaxes(-1, -2) if transpose_y and y.ndim > 1 else y
    # NumPy 1 leaves BLAS for a slow loop unless a matrix has dense rows or columns.
    x, y = (each if min(each.strides[-2:]) == each.itemsize else xp.ascontiguousarray(each) for each in (x, y))
    if x.ndim > 2 and y.ndim == 2:  # one large product is faster than a batch of them
        return xp.matmul(x.reshape(math.prod(x.shape[:-1]), x.shape[-1]), y).reshape(*x.shape[:-1], y.shape[1])
    return xp.matmul(x, y)


@matmul.gradient
def _matmul_gradient(
    b: "Builder", dout: "Value", x: "Value", y: "Value", *, transpose_x: bool, transpose_y: bool
) -> Gradients:
    left, right = x, y
    if y.tensor.rank == 1:
        right = b.unsqueeze(y, [1])
        dout = b.unsqueeze(dout, [-1])
        transpose_y = False
    if x.tensor.rank == 1:
        left = b.unsqueeze(x, [0])
        dout = b.unsqueeze(dout, [-2])
        transpose_x = False
    if left.tensor.rank > 2 == right.tensor.rank and not transpose_x:  # one large product, and no sum over a batch
        left, dout = (b.flatten(each, start_axis=0, stop_axis=-2) for each in (left, dout))
    if transpose_x:
        dx = b.matmul(right, dout, transpose_x=transpose_y, transpose_y=True)
    else:
        dx = b.matmul(dout, right, transpose_y=not transpose_y)
    if transpose_y:
        dy = b.matmul(dout, left, transpose_x=True, transpose_y=transpose_x)
    else:
        dy = b.matmul(left, dout, transpose_x=not transpose_x)
    dx, dy = (sum_to(b, *pair) if dout.tensor.rank > 2 else pair[0] for pair in ((dx, left), (dy, right)))
    return {"x": dx if left is x else reshape_like(b, dx, x), "y": dy if right is y else reshape_like(b, dy, y)}


def _product(x: TensorType, y: TensorType) -> TensorType:
    found: TensorType = matmul.rule(x, y)
    return found


@op("pd.bmm", ranks={"x": 3, "y": 3}, samples=[sample(f32[2, 3, 4], f32[2, 4, 5])])
def bmm(x: Tensor, y: Tensor) -> Tensor:
    same_dim(x.dims[0], y.dims[0], "batch sizes")
    return _product(x, y)


@op("pd.mv", ranks={"x": 2, "vec": 1}, samples=[sample(f32[3, 4], f32[4])])
def mv(x: Tensor, vec: Tensor) -> Tensor:
    return _product(x, vec)


@bmm.decomposition
@mv.decomposition
def _product_decomposition(b: "Builder", x: "Value", y: "Value") -> "Value":
    return b.matmul(x, y)


def _added_to(input: TensorType, product: TensorType) -> TensorType:
    same_shape([product.dims, broadcast(product.dims, input.dims) or ()], "the shapes of the product and the sum")
    return product.with_dtype(same_dtype(input, product))


@op("pd.addmm", ranks={"x": 2, "y": 2}, samples=[sample(f32[5], f32[3, 4], f32[4, 5], beta=0.5, alpha=2)])
def addmm(input: Tensor, x: Tensor, y: Tensor, *, beta: float = 1.0, alpha: float = 1.0) -> Tensor:
    """beta input + alpha x y."""
    return _added_to(input, _product(x, y))


@op("pd.baddbmm", ranks={"x": 3, "y": 3}, samples=[sample(f32[3, 1], f32[2, 3, 4], f32[2, 4, 5], beta=0.5)])
def baddbmm(input: Tensor, x: Tensor, y: Tensor, *, beta: float = 1.0, alpha: float = 1.0) -> Tensor:
    return _added_to(input, bmm.rule(x, y))


@addmm.decomposition
@baddbmm.decomposition
def _addmm_decomposition(b: "Builder", input: "Value", x: "Value", y: "Value", *, beta: float, alpha: float) -> "Value":
    out = b.scale(b.matmul(x, y), alpha)
    return b.add(out, b.scale(input, beta)) if beta else out


@op("pd.multi_dot", samples=[sample([f32[3], f32[3, 4], f32[4, 2]])])
def multi_dot(x: TensorList) -> Tensor:
    """The product of a chain of matrices. The first and the last may be vectors."""
    valid = len(x) > 1 and all(each.rank == 2 for each in x[1:-1]) and {x[0].rank, x[-1].rank} <= {1, 2}
    require(valid, f"cannot multiply the chain {', '.join(map(str, x))}")
    return functools.reduce(_product, x)


@multi_dot.decomposition
def _multi_dot_decomposition(b: "Builder", x: "Value") -> "Value":
    return functools.reduce(b.matmul, b.elements(x))


@op("pd.dot", samples=[sample(f32[4], f32[4]), sample(i32[2, 3], i32[2, 3])])
def dot(x: Tensor, y: Tensor) -> Tensor:
    """Of two vectors, or of two matrices row by row."""
    require(x.rank in (1, 2), f"x must have 1 or 2 dimensions, got {x}")
    return TensorType(same_dtype(x, y), same_shape([x.dims, y.dims])[:-1])


@dot.decomposition
def _dot_decomposition(b: "Builder", x: "Value", y: "Value") -> "Value":
    return b.sum(b.multiply(x, y), [-1], dtype=x.tensor.dtype)


@op(
    "pd.bilinear",
    ranks={"x": 2, "y": 2, "weight": 3, "bias": 2},
    samples=[sample(f32[2, 3], f32[2, 4], f32[5, 3, 4], f32[1, 5])],
)
def bilinear(x: FloatTensor, y: FloatTensor, weight: FloatTensor, bias: FloatTensor | None) -> Tensor:
    """For each row of x and y, and each matrix W in `weight`: x W y."""
    same_shape([(x.dims[1], y.dims[1]), weight.dims[1:]], "the widths of x and y, and the weight's matrices")
    if bias is not None:
        same_shape([(1, weight.dims[0]), bias.dims], "the shapes of a row and the bias")
    return TensorType(same_dtype(x, y, weight, bias), (same_dim(x.dims[0], y.dims[0], "batch sizes"), weight.dims[0]))


@bilinear.decomposition
def _bilinear_decomposition(b: "Builder", x: "Value", y: "Value", weight: "Value", bias: "Value | None") -> "Value":
    out = b.einsum([x, weight, y], equation="bi,oij,bj->bo")
    return out if bias is None else b.add(out, bias)


@bilinear.gradient
def _bilinear_gradient(b: "Builder", dout: "Value", x: "Value", y: "Value", weight: "Value") -> Gradients:
    return {
        "x": b.einsum([dout, weight, y], equation="bo,oij,bj->bi"),
        "y": b.einsum([dout, weight, x], equation="bo,oij,bi->bj"),
        "weight": b.einsum([dout, x, y], equation="bo,bi,bj->oij"),
        "bias": b.sum(dout, [0], keepdim=True),
    }


@op("pd.kron", samples=[sample(f32[2, 3], f32[2, 1, 2]), sample(i64[()], i64[3])])
def kron(x: Tensor, y: Tensor) -> Tensor:
    rank = max(x.rank, y.rank)
    return TensorType(same_dtype(x, y), tuple(map(product, zip(with_rank(x.dims, rank), with_rank(y.dims, rank)))))


@kron.reference
def _kron_reference(xp: Xp, x: Array, y: Array) -> Array:
    return xp.kron(x, y)


@kron.gradient
def _kron_gradient(b: "Builder", dout: "Value", x: "Value", y: "Value") -> Gradients:
    return {
        "x": moved_back(b, b.multiply(dout, b.kron(b.full_like(x, 1), y)), x, lambda each: b.kron(each, _ones(b, y))),
        "y": moved_back(b, b.multiply(dout, b.kron(x, b.full_like(y, 1))), y, lambda each: b.kron(_ones(b, x), each)),
    }


def _ones(b: "Builder", like: "Value") -> "Value":
    return b.full_like(like, 1, dtype=I64)


_FIRST_OF_THREE = 9  # Paddle's tensors have at most 9 axes


def _cross_axis(shape: Shape, axis: int) -> int | None:
    if axis == _FIRST_OF_THREE:
        require(3 in shape or None in shape, f"no dimension of {show(shape)} is 3")
        return None if None in shape else shape.index(3)
    require(shape and shape[axis_in(axis, len(shape))] in (3, None), f"axis {axis} of {show(shape)} must have size 3")
    return axis


@op("pd.cross", samples=[sample(f32[2, 3, 3], f32[2, 3, 3]), sample(i64[3, 3], i64[3, 3], axis=-1)])
def cross(x: Tensor, y: Tensor, *, axis: int = _FIRST_OF_THREE) -> Tensor:
    """The cross product along `axis`, by default the first of size 3."""
    shape = same_shape([x.dims, y.dims])
    _cross_axis(shape, axis)
    require(x.kind != "b", "x and y cannot be tensors of bool")
    return TensorType(same_dtype(x, y), shape)


@cross.reference
def _cross_reference(xp: Xp, x: Array, y: Array, *, axis: int) -> Array:
    return xp.cross(x, y, axis=_cross_axis(x.shape, axis))


cross.gradient(lambda b, dout, x, y, *, axis: {"x": b.cross(y, dout, axis=axis), "y": b.cross(dout, x, axis=axis)})


@op("pd.trace", samples=[sample(f32[3, 4], offset=1), sample(i32[2, 3, 4], offset=-1, axis1=-1, axis2=0)])
def trace(x: Tensor, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return x.with_shape(without(x.dims, *axes_in((axis1, axis2), x.rank)))


@trace.reference
def _trace_reference(xp: Xp, x: Array, *, offset: int, axis1: int, axis2: int) -> Array:
    return xp.trace(x, offset, axis1, axis2, x.dtype)


@trace.gradient
def _trace_gradient(b: "Builder", dout: "Value", x_like: "Value", *, offset: int, axis1: int, axis2: int) -> Gradients:
    zeros = b.full_like(x_like, 0)
    line = expand_like(b, b.unsqueeze(dout, [-1]), b.diagonal(zeros, offset=offset, axis1=axis1, axis2=axis2))
    return {"x": b.fill_diagonal_tensor(zeros, line, offset=offset, dim1=axis1, dim2=axis2)}
