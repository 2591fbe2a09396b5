"""Elementary functions on vectors of float32, to a few units in the last place. NaN and infinity are NumPy's."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from newir.ir.types import F32, I32
from newir.kernels.cpu.values import Vec


class _OddRational(NamedTuple):
    """x P(x^2) / Q(x^2), fitted by reweighted least squares for relative error. Coefficients start at the constant."""

    #: Beyond it, the function rounds to 1.
    limit: float
    numerator: Sequence[float]
    denominator: Sequence[float]


_ERF = _OddRational(
    limit=3.9,
    numerator=(1.1283791, 0.18966614, 0.052667994, 0.003738317, 0.00028506154, 2.0664788e-06),
    denominator=(1.0, 0.50142, 0.113818675, 0.014914219, 0.001157369, 3.8270042e-05),
)
_TANH = _OddRational(
    limit=9.0,
    numerator=(1.0, 0.13381034, 0.0034955973, 2.060922e-05, 1.3354832e-08),
    denominator=(1.0, 0.4671435, 0.025877018, 0.00032856493, 7.776633e-07),
)

_FRACTION_BITS = 23
_EXPONENT_BIAS = 127
_LEAST_NORMAL = 2.0**-126
_SUBNORMAL_SHIFT = 24  # binary places that make any subnormal a normal number
_EXP_IS_ZERO = -104.0  # from here down
_EXP_IS_INFINITE = 89.0  # from here up
_LN2_HIGH = 355 / 512  # few enough bits that its product with the exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # adding this leaves the nearest integer in the low bits
_ROUNDER_BITS = 0x4B400000
_ROOT_HALF_BITS = 0x3F3504F3  # of the square root of 1/2


def _polynomial(x: Vec, coefficients: Sequence[float]) -> Vec:
    total = x.lift(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.fma(x, coefficient)
    return total


def exp(x: Vec) -> Vec:
    mantissa, n = _reduced(x.at_least(_EXP_IS_ZERO).at_most(_EXP_IS_INFINITE))
    if _has_scalef(x):
        return _scalef(mantissa, n)
    exponent = _as_integer(n)
    half = exponent.binary("ashr", 1)  # in two factors, so that both ends can be reached
    rest = exponent.binary("sub", half)
    return mantissa * _power_of_two(half) * _power_of_two(rest)


def exp_bounded(x: Vec) -> Vec:
    """A faster `exp`, for x from -87 to 88."""
    mantissa, n = _reduced(x)
    return _scalef(mantissa, n) if _has_scalef(x) else mantissa * _power_of_two(_as_integer(n))


def expm1(x: Vec) -> Vec:
    """exp(x) - 1. Near zero, where the subtraction would cancel, it is the Taylor series."""
    series = x * _polynomial(x, [1 / math.factorial(order) for order in range(1, 9)])
    return (x.intrinsic("fabs") < 0.5).select(series, exp(x) - 1.0)


def log(x: Vec) -> Vec:
    """The natural logarithm. With x = m 2^n and m near 1, log m is 2 atanh((m - 1) / (m + 1))."""
    m, n = _split(x)
    excess = m - 1.0
    ratio = excess / (excess + 2.0)
    log_m = ratio * _polynomial(ratio * ratio, [2 / order for order in range(1, 11, 2)])
    ordinary = n.fma(_LN2_HIGH, n.fma(_LN2_LOW, log_m))
    unless_zero = (x < 0.0).select(x.lift(math.nan), x)  # infinity and NaN are their own logarithms
    special = x.compare("eq", 0.0).select(x.lift(-math.inf), unless_zero)
    is_ordinary = (x > 0.0) & (x < math.inf)
    return is_ordinary.select(ordinary, special)


def _split(x: Vec) -> tuple[Vec, Vec]:
    """Split a positive x as m 2^n, with m between the square roots of 1/2 and 2. Both are floats."""
    is_subnormal = x < _LEAST_NORMAL
    normal = is_subnormal.select(x * 2.0**_SUBNORMAL_SHIFT, x)
    shift = is_subnormal.select(x.lift(float(_SUBNORMAL_SHIFT)), x.lift(0.0))
    bits = normal.convert("bitcast", I32)
    exponent = bits.binary("sub", _ROOT_HALF_BITS).binary("ashr", _FRACTION_BITS)
    mantissa_bits = bits.binary("sub", exponent.binary("shl", _FRACTION_BITS))
    return mantissa_bits.convert("bitcast", F32), exponent.cast(F32) - shift


def log1p(x: Vec) -> Vec:
    """log(1 + x). The last factor undoes the rounding of 1 + x."""
    rounded = x + 1.0
    is_own_logarithm = rounded.compare("eq", 1.0) | x.compare("eq", math.inf)
    return is_own_logarithm.select(x, log(rounded) * (x / (rounded - 1.0)))


def erf(x: Vec) -> Vec:
    return _odd_rational(x, _ERF)


def tanh(x: Vec) -> Vec:
    return _odd_rational(x, _TANH)


def _odd_rational(x: Vec, fit: _OddRational) -> Vec:
    square = x * x
    ratio = x * _polynomial(square, fit.numerator) / _polynomial(square, fit.denominator)
    is_saturated = square > fit.limit * fit.limit
    return is_saturated.select(x, ratio).at_least(-1.0).at_most(1.0)  # clamping x gives its sign


class _Whole(NamedTuple):
    """A whole number as a float, and as the low bits of its sum with `_ROUNDER`."""

    value: Vec
    shifted: Vec


def _reduced(x: Vec) -> tuple[Vec, _Whole]:
    """Split x as r + n ln 2, with r near zero. Returns exp(r), and n."""
    shifted = x.fma(1 / math.log(2), _ROUNDER)
    n = shifted - _ROUNDER
    r = n.fma(-_LN2_LOW, n.fma(-_LN2_HIGH, x))
    return _polynomial(r, [1 / math.factorial(order) for order in range(7)]), _Whole(n, shifted)


def _as_integer(n: _Whole) -> Vec:
    return n.shifted.convert("bitcast", I32).binary("sub", _ROUNDER_BITS)


def _has_scalef(x: Vec) -> bool:
    return x.width >= 4 and x.code.target.has_avx512


def _scalef(mantissa: Vec, n: _Whole) -> Vec:
    """`mantissa * 2**n`, in AVX-512's one instruction."""
    return mantissa.assembly("vscalefps $2, $0, $0", n.value)


def _power_of_two(exponent: Vec) -> Vec:
    return exponent.binary("add", _EXPONENT_BIAS).binary("shl", _FRACTION_BITS).convert("bitcast", F32)


#: By the name of the primitive. The others call the C library, a lane at a time.
FUNCTIONS: dict[str, Callable[[Vec], Vec]] = {each.__name__: each for each in (erf, exp, expm1, log, log1p, tanh)}
