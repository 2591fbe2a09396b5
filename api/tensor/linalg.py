"""Products, norms and small linear algebra."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from newir.dygraph import Tensor, ops
from newir.ir.rules.shapes import axis_in
from newir.support.errors import require
from newir.tensor.arguments import Axes, Name, axis_list, is_list, refuse
from newir.tensor.promotion import promoted

__all__ = [
    "addmm", "bmm", "cholesky", "cross", "det", "diagonal", "dist", "dot", "einsum", "inner", "inverse", "kron",
    "matmul", "matrix_power", "mm", "multi_dot", "mv", "norm", "outer", "renorm", "solve", "tensordot", "trace",
    "triangular_solve",
]  # fmt: skip


def matmul(x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False, name: Name = None) -> Tensor:
    return ops.matmul(*promoted(x, y), transpose_x=transpose_x, transpose_y=transpose_y)


def mm(input: Tensor, mat2: Tensor, name: Name = None) -> Tensor:
    return matmul(input, mat2)


def bmm(x: Tensor, y: Tensor, name: Name = None) -> Tensor:
    return ops.bmm(x, y)


def mv(x: Tensor, vec: Tensor, name: Name = None) -> Tensor:
    return ops.mv(x, vec)


def dot(x: Tensor, y: Tensor, name: Name = None) -> Tensor:
    return ops.dot(x, y)


def addmm(input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0, name: Name = None) -> Tensor:
    return ops.addmm(input, x, y, beta=beta, alpha=alpha)


def outer(x: Tensor, y: Tensor, name: Name = None) -> Tensor:
    return x.reshape([-1, 1]) * y.reshape([1, -1])  # type: ignore[no-any-return]


def inner(x: Tensor, y: Tensor, name: Name = None) -> Tensor:
    return tensordot(x, y, [[-1], [-1]]) if x.ndim and y.ndim else x * y


def tensordot(x: Tensor, y: Tensor, axes: Any = 2, name: Name = None) -> Tensor:
    """`axes` is a count, the axes of both tensors, or a list of axes for each."""
    if not is_list(axes):
        axes = [range(x.ndim - axes, x.ndim), range(axes)]
    left, right = (axes[0], axes[-1]) if axes and is_list(axes[0]) else (axes, axes)
    require(len(left) == len(right), f"x and y need as many axes each, got {axes}")
    first, second = ([chr(ord(start) + axis) for axis in range(each.ndim)] for start, each in (("a", x), ("n", y)))
    for mine, theirs in zip(left, right):
        second[axis_in(theirs, y.ndim)] = first[axis_in(mine, x.ndim)]
    kept = [letter for letter in first + second if (first + second).count(letter) == 1]
    return einsum(f"{''.join(first)},{''.join(second)}->{''.join(kept)}", x, y)


def einsum(equation: str, *operands: Tensor) -> Tensor:
    return ops.einsum(list(operands), equation=equation)


def multi_dot(x: Sequence[Tensor], name: Name = None) -> Tensor:
    return ops.multi_dot(x)


def kron(x: Tensor, y: Tensor, name: Name = None) -> Tensor:
    return ops.kron(x, y)


def cross(x: Tensor, y: Tensor, axis: int | None = 9, name: Name = None) -> Tensor:
    return ops.cross(x, y, axis=9 if axis is None else axis)


def trace(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, name: Name = None) -> Tensor:
    return ops.trace(x, offset=offset, axis1=axis1, axis2=axis2)


def diagonal(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, name: Name = None) -> Tensor:
    return ops.diagonal(x, offset=offset, axis1=axis1, axis2=axis2)


def norm(x: Tensor, p: Any = "fro", axis: Axes = None, keepdim: bool = False, name: Name = None) -> Tensor:
    """As in Paddle 2.6, the elements along all of `axis` count as one vector."""
    refuse(isinstance(p, str) and p != "fro", f"the norm {p!r}")
    order = 2.0 if p == "fro" else float(p)
    axes = axis_list(axis)
    if len(axes) < 2:
        return ops.p_norm(x, porder=order, axis=axes[0] if axes else -1, keepdim=keepdim, asvector=not axes)
    require(order, "the norm of order 0 takes one axis")
    if math.isinf(order):
        return (ops.max if order > 0 else ops.min)(ops.abs(x), axes, keepdim=keepdim)
    return ops.sum(ops.abs(x) ** order, axes, keepdim=keepdim) ** (1 / order)


def renorm(x: Tensor, p: float, axis: int, max_norm: float) -> Tensor:
    return ops.renorm(x, p=p, axis=axis, max_norm=max_norm)


def dist(x: Tensor, y: Tensor, p: float = 2, name: Name = None) -> Tensor:
    return ops.dist(x, y, p=p)


def inverse(x: Tensor, name: Name = None) -> Tensor:
    return ops.inverse(x)


def det(x: Tensor, name: Name = None) -> Tensor:
    return ops.det(x)


def cholesky(x: Tensor, upper: bool = False, name: Name = None) -> Tensor:
    return ops.cholesky(x, upper=upper)


def matrix_power(x: Tensor, n: int, name: Name = None) -> Tensor:
    return ops.matrix_power(x, n=n)


def solve(x: Tensor, y: Tensor, name: Name = None) -> Tensor:
    return ops.solve(x, y)


def triangular_solve(
    x: Tensor, y: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False, name: Name = None
) -> Tensor:
    return ops.triangular_solve(x, y, upper=upper, transpose=transpose, unitriangular=unitriangular)
