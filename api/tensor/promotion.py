"""Bring two operands to one element type, as Paddle 2.6 does."""

from __future__ import annotations

from typing import Any

import numpy as np

from newir.dygraph import Number, Tensor, ops
from newir.ir.types import F32, I64, DType
from newir.support.caller import warn_caller
from newir.support.errors import OpError
from newir.tensor.creation import to_tensor
from newir.tensor.dtypes import as_dtype

_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}
_PYTHON = {bool: "b", int: "i", float: "f", complex: "c"}


def promoted(x: Any, y: Any, *, exact: bool = False, widens: bool = False) -> tuple[Any, Any]:
    """Two tensors of one element type, or a tensor and a Python number, which an op gives the tensor's type.

    Of two tensors the left one decides, unless it holds bools or the values must be kept `exact`, as for a comparison.
    An op that `widens` takes the wider of two floating-point types.
    """
    x, y = _operand(x), _operand(y)
    if not isinstance(x, Tensor) and not isinstance(y, Tensor):
        x = to_tensor(x)
    if _is_number(x) == _is_number(y) and isinstance(x, Tensor) and isinstance(y, Tensor):
        dtype = _common(x.dtype, y.dtype, exact or _is_number(x), widens)
    else:
        tensor, number = (y, x) if isinstance(y, Tensor) and _is_number(x) else (x, y)
        dtype = _holding(tensor.dtype, number.dtype.kind if isinstance(number, Tensor) else _PYTHON[type(number)])
    return as_type(x, dtype), as_type(y, dtype)


def as_type(x: Any, dtype: DType) -> Any:
    """Casts only if it must. A Python number stays one, but that ops lift none to bool."""
    if isinstance(x, Tensor):
        return x if x.dtype == dtype else ops.cast(x, dtype=dtype)
    return np.array(x, dtype) if dtype.kind == "b" else x


def inexact(x: Any) -> Any:
    """Integers as float32."""
    return as_type(x, F32) if isinstance(x, Tensor) and x.dtype.kind in "biu" and not _is_number(x) else x


def _is_number(x: Any) -> bool:
    return type(x) in _PYTHON or isinstance(x, Number)


def _operand(x: Any) -> Any:
    if isinstance(x, Tensor) or type(x) in _PYTHON:
        return x
    if isinstance(x, (np.number, np.bool_)):
        return x.item()
    if isinstance(x, (np.ndarray, list, tuple)):
        return to_tensor(x)
    raise OpError(f"an operand must be a tensor or a number, got {x!r}")


def _holding(dtype: DType, kind: str) -> DType:
    """A number changes a tensor's type only if it is of a wider kind."""
    if _RANKS[kind] <= _RANKS[dtype.kind]:
        return dtype
    return I64 if kind == "i" else as_dtype(None) if kind == "f" else np.promote_types(dtype, "complex64")


def _common(left: DType, right: DType, exact: bool, widens: bool) -> DType:
    if left == right or _RANKS[left.kind] > _RANKS[right.kind] < 2:
        return left
    if _RANKS[left.kind] == 1 and not exact:
        if _RANKS[right.kind] > 1:
            message = f"as in Paddle 2.6, the {right} on the right is truncated to the {left} on the left; cast that"
            warn_caller(message)
        return left
    if left.kind == right.kind == "f" and not (exact or widens):
        return left
    return right if _RANKS[left.kind] < 2 <= _RANKS[right.kind] else np.promote_types(left, right)
