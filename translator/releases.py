"""Differences between Paddle's releases that many ops share."""

from __future__ import annotations

import numpy as np

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.types import F64
from newir.translator.reader import OpReader


def never_0d(b: Builder, op: OpReader, value: Value) -> Value:
    """1.x has no 0-D tensors: where later releases give one, it gives the shape [1]."""
    if op.release > 1 or value.tensor.shape:
        return value
    return b.flatten(value, start_axis=0, stop_axis=0)


def complex_if_any(b: Builder, *values: Value) -> list[Value]:
    """Beside a complex operand, every release makes the others complex."""
    dtypes = [value.tensor.dtype for value in values]
    inexact = [dtype for dtype in dtypes if dtype is not None and dtype.kind in "fc"]
    if not any(dtype.kind == "c" for dtype in inexact):
        return list(values)
    common = np.result_type(*inexact)
    return [value if dtype == common else b.cast(value, dtype=common) for value, dtype in zip(values, dtypes)]


def promoted(b: Builder, op: OpReader, x: Value, y: Value) -> tuple[Value, Value]:
    """3.x widens the narrower of two floating-point operands. Earlier releases refuse them, unless one is complex."""
    x, y = complex_if_any(b, x, y)
    left, right = x.tensor.dtype, y.tensor.dtype
    if op.release < 3 or left is None or right is None or left == right or not {left.kind, right.kind} <= {"f", "c"}:
        return x, y
    dtype = np.promote_types(left, right)
    return b.cast(x, dtype=dtype), b.cast(y, dtype=dtype)


def equality_tolerance(op: OpReader, x: Value) -> float:
    """Before 3.x, floating-point numbers that are closer than this are equal."""
    return 1e-8 if op.release < 3 and x.tensor.kind == "f" else 0.0


def rank_above(b: Builder, x: Value, tolerance: Value | float | None, *, hermitian: bool) -> Value:
    """A matrix's rank as it was before 3.x added `rtol`: by one absolute tolerance, or None for the default."""
    zero = b.constant(0, F64)
    if tolerance is None:
        return b.matrix_rank_atol_rtol(x, zero, None, hermitian=hermitian)
    atol = b.constant(tolerance, F64) if isinstance(tolerance, (int, float)) else tolerance
    return b.matrix_rank_atol_rtol(x, atol, zero, hermitian=hermitian)
