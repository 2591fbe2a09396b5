"""Comparisons, logical and bitwise ops, and selection by a mask."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from newir.ir import formulas
from newir.ir.formulas import Expression, call, cast, constant, differ, equal, is_nan
from newir.ir.ops.binary import binary, routed
from newir.ir.ops.unary import unary
from newir.ir.rules.shapes import broadcast, same_dtype
from newir.ir.samples import boolean, f32, i32, i64, sample
from newir.ir.schema import op
from newir.ir.signature import BoolTensor, IntTensor, Scalar, Tensor, Xp
from newir.ir.types import BOOL, Array, TensorType

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


def _truth(x: Array) -> Array:
    """CuPy's logical functions of two arrays take no complex numbers."""
    return x != 0 if x.dtype.kind == "c" else x


equal_ = binary("pd.equal", lambda xp, x, y: x == y, result=BOOL)
equal_.formula(equal)
not_equal = binary("pd.not_equal", lambda xp, x, y: x != y, result=BOOL)
not_equal.formula(differ)
# Complex numbers are ordered by their real parts, and then by their imaginary ones.
less_than = binary("pd.less_than", lambda xp, x, y: x < y, result=BOOL)
less_than.formula(lambda x, y: x < y)
less_equal = binary("pd.less_equal", lambda xp, x, y: x <= y, result=BOOL)
less_equal.formula(lambda x, y: x <= y)
greater_than = binary("pd.greater_than", lambda xp, x, y: x > y, result=BOOL)
greater_than.formula(lambda x, y: x > y)
greater_equal = binary("pd.greater_equal", lambda xp, x, y: x >= y, result=BOOL)
greater_equal.formula(lambda x, y: x >= y)

logical_and = binary("pd.logical_and", lambda xp, x, y: xp.logical_and(_truth(x), _truth(y)), result=BOOL)
logical_and.formula(lambda x, y: cast(x, BOOL) & cast(y, BOOL))
logical_or = binary("pd.logical_or", lambda xp, x, y: xp.logical_or(_truth(x), _truth(y)), result=BOOL)
logical_or.formula(lambda x, y: cast(x, BOOL) | cast(y, BOOL))
logical_xor = binary("pd.logical_xor", lambda xp, x, y: xp.logical_xor(_truth(x), _truth(y)), result=BOOL)
logical_xor.formula(lambda x, y: cast(x, BOOL) ^ cast(y, BOOL))
logical_not = unary(
    "pd.logical_not", lambda xp, x: xp.logical_not(x), kinds="bfiuc", domain=boolean[4], result=lambda _: BOOL
)
logical_not.formula(lambda x: ~cast(x, BOOL))

bitwise_and = binary("pd.bitwise_and", lambda xp, x, y: x & y, kinds="biu")
bitwise_and.formula(lambda x, y: x & y)
bitwise_or = binary("pd.bitwise_or", lambda xp, x, y: x | y, kinds="biu")
bitwise_or.formula(lambda x, y: x | y)
bitwise_xor = binary("pd.bitwise_xor", lambda xp, x, y: x ^ y, kinds="biu")
bitwise_xor.formula(lambda x, y: x ^ y)
bitwise_not = unary("pd.bitwise_not", lambda xp, x: ~x, kinds="biu", domain=i32[4])
bitwise_not.formula(lambda x: ~x)

isfinite = unary("pd.isfinite", lambda xp, x: xp.isfinite(x), kinds="bfiuc", result=lambda _: BOOL)
isfinite.formula(lambda x: abs(x) < math.inf if x.dtype.kind == "f" else constant(True, BOOL))
isinf = unary("pd.isinf", lambda xp, x: xp.isinf(x), kinds="bfiuc", result=lambda _: BOOL)
isinf.formula(lambda x: equal(abs(x), math.inf) if x.dtype.kind == "f" else constant(False, BOOL))
isnan = unary("pd.isnan", lambda xp, x: xp.isnan(x), kinds="bfiuc", result=lambda _: BOOL)
isnan.formula(is_nan)


def _shift(name: str, function: Callable[[Array, Array, bool], Array]) -> None:
    """`function` takes counts below the width. One that is not, or is negative, shifts every bit out."""

    @op(name, elementwise=True, samples=[sample(i32[2, 3], i32[3]), sample(i64[4], i64[4], is_arithmetic=False)])
    def rule(x: IntTensor, y: IntTensor, *, is_arithmetic: bool = True) -> Tensor:
        return TensorType(same_dtype(x, y), broadcast(x.shape, y.shape))

    @rule.reference
    def reference(xp: Xp, x: Array, y: Array, *, is_arithmetic: bool) -> Array:
        last = xp.asarray(x.dtype.itemsize * 8 - 1, x.dtype)
        spent = function(function(x, last, is_arithmetic), xp.ones_like(last), is_arithmetic)
        return xp.where((y < 0) | (y > last), spent, function(x, xp.clip(y, 0, last).astype(x.dtype), is_arithmetic))

    @rule.formula
    def shift_formula(x: Expression, y: Expression, *, is_arithmetic: bool) -> Expression:
        is_left = name.endswith("left_shift")
        dtype = x.dtype if is_arithmetic or is_left else np.dtype(f"u{x.dtype.itemsize}")
        primitive = "shift_left" if is_left else "shift_right"
        last = 8 * dtype.itemsize - 1
        spent = call(primitive, call(primitive, cast(x, dtype), last), 1)
        return formulas.where((y < 0) | (y > last), spent, call(primitive, cast(x, dtype), cast(y, dtype)))


def _shifted_right(x: Array, count: Array, is_arithmetic: bool) -> Array:
    unsigned = f"u{x.dtype.itemsize}"
    return x >> count if is_arithmetic else (x.astype(unsigned) >> count.astype(unsigned)).astype(x.dtype)


_shift("pd.bitwise_left_shift", lambda x, count, _: x << count)
_shift("pd.bitwise_right_shift", _shifted_right)


@op(
    "pd.where",
    elementwise=True,
    samples=[sample(boolean[2, 3], f32[2, 3], f32[2, 3]), sample(boolean[2, 1], i64[3], i64[()])],
)
def where(condition: BoolTensor, x: Tensor, y: Tensor) -> Tensor:
    return TensorType(same_dtype(x, y), broadcast(condition.shape, x.shape, y.shape))


@where.reference
def _where_reference(xp: Xp, condition: Array, x: Array, y: Array) -> Array:
    return xp.where(condition, x, y)


where.formula(formulas.where)


where.gradient(lambda b, dout, condition: routed(b, dout, condition))


@op("pd.where_less", elementwise=True, samples=[sample(f32[2, 3], f32[3], f32[2, 3], f32[()])])
def where_less(left: Tensor, right: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """`x` where `left < right`, else `y`. It makes no mask, so it fuses with the arithmetic around it."""
    return TensorType(same_dtype(left, right, x, y), broadcast(left.shape, right.shape, x.shape, y.shape))


@where_less.reference
def _where_less_reference(xp: Xp, left: Array, right: Array, x: Array, y: Array) -> Array:
    return xp.where(left < right, x, y)


where_less.formula(lambda left, right, x, y: formulas.where(left < right, x, y))


where_less.gradient(lambda b, dout, left, right: routed(b, dout, b.less_than(left, right)))


@op("pd.equal_all", unranked=True, samples=[sample(i32[2, 3], i32[2, 3]), sample(f32[2], f32[1, 2])])
def equal_all(x: Tensor, y: Tensor, *, tolerance: float = 0.0) -> Tensor:
    """Whether the shapes are equal, and the elements are equal or closer than `tolerance`."""
    same_dtype(x, y)
    return TensorType(BOOL, ())


@equal_all.reference
def _equal_all_reference(xp: Xp, x: Array, y: Array, *, tolerance: float) -> Array:
    return x.shape == y.shape and xp.all((x == y) | (xp.abs(x - y) < tolerance) if tolerance else x == y)


@op("pd.isclose", elementwise=True, samples=[sample(f32[2, 3], f32[2, 3], 0.5, 1.0, equal_nan=True)])
def isclose(x: Tensor, y: Tensor, rtol: Scalar, atol: Scalar, *, equal_nan: bool = False) -> Tensor:
    """Whether |x - y| <= atol + rtol |y|."""
    same_dtype(x, y)
    return TensorType(BOOL, broadcast(x.shape, y.shape))


@isclose.reference
def _isclose_reference(xp: Xp, x: Array, y: Array, rtol: float, atol: float, *, equal_nan: bool) -> Array:
    distance = x != y if x.dtype == BOOL else xp.abs(x - y)
    close = (x == y) | (distance <= atol + rtol * xp.abs(y))
    return close | (xp.isnan(x) & xp.isnan(y)) if equal_nan else close


@isclose.formula
def _isclose_formula(
    x: Expression, y: Expression, rtol: Expression, atol: Expression, *, equal_nan: bool
) -> Expression | None:
    if x.dtype.kind != "f":
        return None
    close = equal(x, y) | (abs(x - y) <= cast(atol, x.dtype) + formulas.rounded(abs(y), cast(rtol, x.dtype)))
    return close | (is_nan(x) & is_nan(y)) if equal_nan else close


@op("pd.allclose", unranked=True, samples=[sample(f32[2, 3], f32[2, 3], 0.5, 9.0)])
def allclose(x: Tensor, y: Tensor, rtol: Scalar, atol: Scalar, *, equal_nan: bool = False) -> Tensor:
    isclose.rule(x, y, rtol, atol)
    return TensorType(BOOL, ())


@allclose.decomposition
def _allclose_decomposition(
    b: "Builder", x: "Value", y: "Value", rtol: "Value", atol: "Value", *, equal_nan: bool
) -> "Value":
    return b.all(b.isclose(x, y, rtol, atol, equal_nan=equal_nan))
