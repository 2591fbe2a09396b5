"""Comparisons, logic, and questions about a tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from newir.dygraph import Number, Tensor, apply, is_tracing, ops
from newir.ir.types import I32
from newir.tensor.arguments import Function, Name, named, refuse, stored
from newir.tensor.creation import to_tensor
from newir.tensor.promotion import promoted

__all__ = [
    "allclose", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "broadcast_shape", "disable_static", "equal",
    "equal_all", "greater_equal", "greater_than", "in_dynamic_mode", "is_complex", "is_empty", "is_floating_point",
    "is_integer", "is_tensor", "isclose", "less_equal", "less_than", "logical_and", "logical_not", "logical_or",
    "logical_xor", "not_equal", "numel", "rank", "shape",
]  # fmt: skip


def _comparison(op: str) -> Function:
    def function(x: Tensor, y: Any, name: Name = None) -> Tensor:
        result: Tensor = apply(qualified, *promoted(x, y, exact=True))
        return result

    qualified = f"pd.{op}"
    return named(function, op)


def _connective(op: str) -> Function:
    def function(x: Tensor, y: Tensor, out: Tensor | None = None, name: Name = None) -> Tensor:
        return stored(apply(f"pd.{op}", *promoted(x, y, exact=True)), out)

    return named(function, op)


equal, less_than, less_equal = map(_comparison, ["equal", "less_than", "less_equal"])
not_equal, greater_than, greater_equal = map(_comparison, ["not_equal", "greater_than", "greater_equal"])
logical_and, logical_or, logical_xor = map(_connective, ["logical_and", "logical_or", "logical_xor"])
bitwise_and, bitwise_or, bitwise_xor = map(_connective, ["bitwise_and", "bitwise_or", "bitwise_xor"])


def logical_not(x: Tensor, out: Tensor | None = None, name: Name = None) -> Tensor:
    return stored(ops.logical_not(x), out)


def bitwise_not(x: Tensor, out: Tensor | None = None, name: Name = None) -> Tensor:
    return stored(ops.bitwise_not(x), out)


def equal_all(x: Tensor, y: Tensor, name: Name = None) -> Tensor:
    return ops.equal_all(x, y)


def isclose(
    x: Tensor, y: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False, name: Name = None
) -> Tensor:
    return ops.isclose(x, y, rtol, atol, equal_nan=equal_nan)


def allclose(
    x: Tensor, y: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False, name: Name = None
) -> Tensor:
    return ops.allclose(x, y, rtol, atol, equal_nan=equal_nan)


def is_empty(x: Tensor, name: Name = None) -> Tensor:
    return ops.is_empty(x)


def in_dynamic_mode() -> bool:
    """False while a function is being converted."""
    return not is_tracing()


def disable_static(place: None = None) -> None:
    """Tensors are always eager, so there is nothing to turn off."""
    refuse(place is not None, "a place here; call set_device")


def is_tensor(x: Any) -> bool:
    return isinstance(x, Tensor) and not isinstance(x, Number)


def is_floating_point(x: Tensor) -> bool:
    return x.dtype.kind == "f"


def is_integer(x: Tensor) -> bool:
    return x.dtype.kind in "iu"


def is_complex(x: Tensor) -> bool:
    return x.dtype.kind == "c"


def shape(input: Tensor) -> Tensor:
    """A vector of int32."""
    return ops.shape(input)


def rank(input: Tensor) -> Tensor:
    return to_tensor(input.ndim, I32)


def numel(x: Tensor, name: Name = None) -> Tensor:
    return ops.numel(x)


def broadcast_shape(x_shape: list[int], y_shape: list[int]) -> list[int]:
    return list(np.broadcast_shapes(tuple(x_shape), tuple(y_shape)))
