"""Functions of tensors, element by element."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from newir.dygraph import Tensor, apply, ops, rebind
from newir.tensor.arguments import Function, Name, choice, named
from newir.tensor.creation import to_tensor
from newir.tensor.promotion import as_type, inexact, promoted

__all__ = [
    "abs",
    "acos",
    "acosh",
    "add",
    "add_n",
    "angle",
    "as_complex",
    "as_real",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "ceil",
    "clip",
    "conj",
    "cos",
    "cosh",
    "deg2rad",
    "digamma",
    "divide",
    "erf",
    "exp",
    "expm1",
    "floor",
    "floor_divide",
    "floor_mod",
    "fmax",
    "fmin",
    "frac",
    "heaviside",
    "hypot",
    "imag",
    "increment",
    "isfinite",
    "isinf",
    "isnan",
    "isneginf",
    "isposinf",
    "lerp",
    "lgamma",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logit",
    "maximum",
    "minimum",
    "mod",
    "multiply",
    "nan_to_num",
    "neg",
    "nextafter",
    "pow",
    "rad2deg",
    "real",
    "reciprocal",
    "remainder",
    "round",
    "rsqrt",
    "scale",
    "sgn",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "stanh",
    "subtract",
    "tan",
    "tanh",
    "true_divide",
    "trunc",
]  # fmt: skip

_ACTIVATIONS = [
    "elu", "gelu", "hard_swish", "hardswish", "leaky_relu", "mish", "relu", "relu6", "sigmoid", "silu", "softmax",
    "swish", "tanh",
]  # fmt: skip


def _unary(op: str) -> Function:
    def function(x: Tensor, name: Name = None) -> Tensor:
        result: Tensor = apply(qualified, x if isinstance(x, Tensor) else to_tensor(x))
        return result

    qualified = f"pd.{op}"
    return named(function, op)


def _binary(op: str) -> Function:
    def function(x: Tensor, y: Tensor, name: Name = None) -> Tensor:
        result: Tensor = apply(qualified, *promoted(x, y, widens=widens))
        return result

    qualified = f"pd.{op}"
    widens = op == "multiply"
    return named(function, op)


abs, sign, ceil, floor, reciprocal = map(_unary, ["abs", "sign", "ceil", "floor", "reciprocal"])
sqrt, rsqrt, square, erf, sigmoid = map(_unary, ["sqrt", "rsqrt", "square", "erf", "sigmoid"])
exp, expm1, log, log1p, log2, log10 = map(_unary, ["exp", "expm1", "log", "log1p", "log2", "log10"])
sin, cos, tan, asin, acos, atan = map(_unary, ["sin", "cos", "tan", "asin", "acos", "atan"])
sinh, cosh, tanh, asinh, acosh, atanh = map(_unary, ["sinh", "cosh", "tanh", "asinh", "acosh", "atanh"])
lgamma, digamma = map(_unary, ["lgamma", "digamma"])
isfinite, isinf, isnan = map(_unary, ["isfinite", "isinf", "isnan"])
real, imag, conj, angle, as_real, as_complex = map(_unary, ["real", "imag", "conj", "angle", "as_real", "as_complex"])

multiply = _binary("multiply")
floor_divide, remainder, atan2 = map(_binary, ["floor_divide", "remainder", "atan2"])
maximum, minimum, fmax, fmin = map(_binary, ["maximum", "minimum", "fmax", "fmin"])
heaviside, nextafter = map(_binary, ["heaviside", "nextafter"])
mod = floor_mod = remainder


def add(x: Tensor, y: Any, name: Name = None, *, alpha: float = 1) -> Tensor:
    return ops.add(*promoted(x, y if alpha == 1 else y * alpha, widens=True))


def subtract(x: Tensor, y: Any, name: Name = None, *, alpha: float = 1) -> Tensor:
    return ops.subtract(*promoted(x, y if alpha == 1 else y * alpha, widens=True))


def divide(x: Tensor, y: Any, name: Name = None, *, rounding_mode: str | None = None) -> Tensor:
    """Integers stay integers, and are truncated unless the mode is "floor"."""
    if choice("rounding_mode", rounding_mode, [None, "trunc", "floor"]) == "floor":
        return floor_divide(x, y)
    quotient = ops.divide(*promoted(x, y))
    return ops.trunc(quotient) if rounding_mode and quotient.dtype.kind == "f" else quotient


def true_divide(x: Tensor, y: Any, name: Name = None, *, rounding_mode: str | None = None) -> Tensor:
    """Unless they are to be rounded, integers are divided as float32."""
    return divide(x, y, rounding_mode=rounding_mode) if rounding_mode else divide(inexact(x), inexact(y))


def pow(x: Tensor, y: Any, name: Name = None) -> Tensor:
    x, y = promoted(x, y)
    return ops.pow(x, y=y) if isinstance(y, (int, float)) else ops.elementwise_pow(x, y)


def neg(x: Tensor, name: Name = None) -> Tensor:
    return multiply(x, -1)


def round(x: Tensor, name: Name = None, *, decimals: int = 0) -> Tensor:
    """A half goes away from zero."""
    return ops.round(x, decimals=decimals, ties="away")


def trunc(input: Tensor, name: Name = None) -> Tensor:
    return ops.trunc(input)


def sgn(x: Tensor, name: Name = None) -> Tensor:
    """The sign, which for a complex number is its direction."""
    if x.dtype.kind != "c":
        return sign(x)
    length = abs(x)
    return x / ops.where(ops.equal(length, 0), 1, length)


def isposinf(x: Tensor, name: Name = None) -> Tensor:
    return ops.logical_and(isinf(x), x > 0)


def isneginf(x: Tensor, name: Name = None) -> Tensor:
    return ops.logical_and(isinf(x), x < 0)


def frac(x: Tensor, name: Name = None) -> Tensor:
    return x - trunc(x)


def activated(x: Tensor, act: str | None) -> Tensor:
    """For the arguments that name a legacy op, which then has that op's defaults."""
    if act is None:
        return x
    result: Tensor = apply(f"pd.{choice('act', act, _ACTIVATIONS).replace('hard_', 'hard')}", x)
    return result


def scale(
    x: Tensor,
    scale: Any = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: Name = None,
) -> Tensor:
    return activated(ops.scale(x, scale, bias=bias, bias_after_scale=bias_after_scale), act)


def clip(x: Tensor, min: Any = None, max: Any = None, name: Name = None) -> Tensor:
    """As in Paddle, a bound that is left out is the greatest finite number."""
    limits: Any = np.iinfo(x.dtype) if x.dtype.kind in "iu" else np.finfo(x.dtype)
    return ops.clip(x, limits.min if min is None else min, limits.max if max is None else max)


def increment(x: Tensor, value: float = 1.0, name: Name = None) -> Tensor:
    """In place."""
    return rebind(x, ops.increment(x, value=value))


def add_n(inputs: Tensor | Sequence[Tensor], name: Name = None) -> Tensor:
    return ops.add_n([inputs] if isinstance(inputs, Tensor) else inputs)


def lerp(x: Tensor, y: Tensor, weight: Any, name: Name = None) -> Tensor:
    return ops.lerp(x, y, as_type(weight, x.dtype))


def logit(x: Tensor, eps: float | None = None, name: Name = None) -> Tensor:
    return ops.logit(x, eps=eps or 0.0)


def stanh(x: Tensor, scale_a: float = 0.67, scale_b: float = 1.7159, name: Name = None) -> Tensor:
    return ops.stanh(x, scale_a=scale_a, scale_b=scale_b)


def logaddexp(x: Tensor, y: Tensor, name: Name = None) -> Tensor:
    return maximum(x, y) + log1p(exp(-abs(x - y)))


def hypot(x: Tensor, y: Tensor, name: Name = None) -> Tensor:
    return sqrt(square(x) + square(y))


def deg2rad(x: Tensor, name: Name = None) -> Tensor:
    return x * (math.pi / 180)


def rad2deg(x: Tensor, name: Name = None) -> Tensor:
    return x * (180 / math.pi)


def nan_to_num(
    x: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None, name: Name = None
) -> Tensor:
    greatest = float(np.finfo(x.dtype).max)
    x = ops.where(ops.equal(x, math.inf), greatest if posinf is None else posinf, x)
    x = ops.where(ops.equal(x, -math.inf), -greatest if neginf is None else neginf, x)
    return ops.where(isnan(x), nan, x)
