"""The `fused.*` ops between floats and the levels of a quantised tensor. `ir/levels.py` says how those are held."""

from typing import Any, Literal

import numpy as np

from newir.ir.formulas import Expression, argument, call, clamp
from newir.ir.levels import LEVEL_TYPES, held, level_of
from newir.ir.ops.pooling import pool2d, pool_type
from newir.ir.rules.shapes import broadcast
from newir.ir.rules.windows import Padding
from newir.ir.runtime.formulas import evaluate
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, Ints, Tensor, Xp
from newir.ir.types import F32, I8, Array, DType, TensorType
from newir.support.errors import require

_BELOW_HALF = float(np.nextafter(np.float32(0.5), np.float32(0)))  # adding 0.5 itself would round 0.49999997 up


@op("fused.quantize", elementwise=True)
def quantize(
    x: FloatTensor, *factor: FloatTensor, low: int, high: int, ties: Literal["even", "away"], dtype: DType
) -> Tensor:
    """The level nearest to `x` times a factor, if there is one. That is one number, and not negative."""
    require(dtype in LEVEL_TYPES and -128 <= low <= high <= 127, f"{dtype} cannot hold the levels {low} to {high}")
    require(len(factor) <= 1 and all(each.size == 1 for each in factor), "the factor must be one number")
    return TensorType(dtype, broadcast(x.shape, *[each.shape for each in factor]))


@quantize.formula
def _nearest_level(x: Expression, *factor: Expression, low: int, high: int, ties: str, dtype: DType) -> Expression:
    within = clamp(x * factor[0] if factor else x, low, high)
    if ties == "even":
        return held(call("rint", within), dtype)
    return held(within + (_BELOW_HALF if low >= 0 else call("copysign", _BELOW_HALF, within)), dtype)


@quantize.reference
def _quantize_reference(xp: Xp, *inputs: Array, **attrs: Any) -> Array:
    return evaluate(xp, _nearest_level(*map(argument, range(len(inputs))), **attrs), inputs)


@op("fused.levels", elementwise=True)
def levels(x: Tensor) -> Tensor:
    """The levels that an integer tensor holds, as float32."""
    require(x.dtype in LEVEL_TYPES, f"{x} does not hold levels")
    return x.with_dtype(F32)


levels.formula(level_of)


@levels.reference
def _levels_reference(xp: Xp, x: Array) -> Array:
    return x if x.dtype.kind == "i" else (x ^ 128).view(I8)


def are_levels(x: Array) -> bool:
    with np.errstate(all="ignore"):
        return bool((x.astype(I8) == x).all())


@op("fused.weight_levels")
def weight_levels(x: FloatTensor) -> Tensor:
    """As int8, a weight whose elements are whole numbers that fit."""
    return x.with_dtype(I8)


@weight_levels.reference
def _weight_levels_reference(xp: Xp, x: Array) -> Array:
    require(are_levels(x), "a quantised weight must hold whole numbers from -128 to 127, and no NaN")
    return x


@op("fused.checked_scale")
def checked_scale(scale: FloatTensor) -> Tensor:
    """The stored scale of a quantiser. Rounding can be moved past `relu` and `max` only if it is not negative."""
    return scale.with_shape(scale.shape)


@checked_scale.reference
def _checked_scale_reference(xp: Xp, scale: Array) -> Array:
    require(bool((scale >= 0).all()), f"a quantiser's scale cannot be negative or NaN, got {scale.min()}")
    return scale


@op("fused.max_pool", ranks={"x": 4})
def max_pool(
    x: Tensor, *, window: Ints, strides: Ints, paddings: Ints, padding_algorithm: Padding = "EXPLICIT"
) -> Tensor:
    """`pd.pool2d` of levels, with channels last."""
    require(x.dtype in LEVEL_TYPES, f"{x} does not hold levels")
    attrs = {"strides": strides, "paddings": paddings, "padding_algorithm": padding_algorithm, "data_format": "NHWC"}
    return pool_type(x, window, pool2d.complete(attrs))
