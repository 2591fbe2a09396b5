"""Elementary functions on vectors of float32, to a few units in the last place. NaN and infinity are NumPy's."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from newir.ir.types import F32, I32
from newir.kernels.cpu.values import Vec

# x * P(x^2) / Q(x^2), fitted by reweighted least squares for relative error, up to where the function rounds to 1.
_ERF = (
    3.9,
    (1.1283791, 0.18966614, 0.052667994, 0.003738317, 0.00028506154, 2.0664788e-06),
    (1.0, 0.50142, 0.113818675, 0.014914219, 0.001157369, 3.8270042e-05),
)
_TANH = (
    9.0,
    (1.0, 0.13381034, 0.0034955973, 2.060922e-05, 1.3354832e-08),
    (1.0, 0.4671435, 0.025877018, 0.00032856493, 7.776633e-07),
)

_LN2_HIGH = 355 / 512  # few enough bits that its product with the exponent is exact
_ROUNDER = 1.5 * 2**23  # adding this leaves the nearest integer in the low bits
_ROUNDER_BITS = 0x4B400000
_ROOT_HALF_BITS = 0x3F3504F3  # of the square root of 1/2


def _polynomial(x: Vec, coefficients: Sequence[float]) -> Vec:
    total = x.lift(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.fma(x, coefficient)
    return total


def exp(x: Vec) -> Vec:
    mantissa, exponent = _reduced(x.at_least(-104.0).at_most(89.0))
    half = exponent.binary("ashr", 1)  # in two factors, so that both ends can be reached
    return mantissa * _power_of_two(half) * _power_of_two(exponent.binary("sub", half))


def exp_bounded(x: Vec) -> Vec:
    """For x from -87 to 88."""
    mantissa, exponent = _reduced(x)
    return mantissa * _power_of_two(exponent)


def expm1(x: Vec) -> Vec:
    """Near zero, where subtracting 1 would cancel, it is the series."""
    series = x * _polynomial(x, [1 / math.factorial(order) for order in range(1, 9)])
    return (x.intrinsic("fabs") < 0.5).select(series, exp(x) - 1.0)


def log(x: Vec) -> Vec:
    """With x = m 2^n and m near 1, log m is 2 atanh((m - 1) / (m + 1))."""
    is_subnormal = x < 2.0**-126
    bits = is_subnormal.select(x * 2.0**24, x).convert("bitcast", I32)
    exponent = bits.binary("sub", _ROOT_HALF_BITS).binary("ashr", 23)
    excess = bits.binary("sub", exponent.binary("shl", 23)).convert("bitcast", F32) - 1.0
    n = exponent.cast(F32) - is_subnormal.select(x.lift(24.0), x.lift(0.0))
    ratio = excess / (excess + 2.0)
    of_mantissa = ratio * _polynomial(ratio * ratio, [2 / order for order in range(1, 11, 2)])
    ordinary = n.fma(_LN2_HIGH, n.fma(math.log(2) - _LN2_HIGH, of_mantissa))
    special = x.compare("eq", 0.0).select(x.lift(-math.inf), (x < 0.0).select(x.lift(math.nan), x))
    return ((x > 0.0) & (x < math.inf)).select(ordinary, special)


def log1p(x: Vec) -> Vec:
    """The last factor undoes the rounding of 1 + x."""
    rounded = x + 1.0
    is_own_logarithm = rounded.compare("eq", 1.0) | x.compare("eq", math.inf)
    return is_own_logarithm.select(x, log(rounded) * (x / (rounded - 1.0)))


def erf(x: Vec) -> Vec:
    return _odd_rational(x, *_ERF)


def tanh(x: Vec) -> Vec:
    return _odd_rational(x, *_TANH)


def _odd_rational(x: Vec, limit: float, above: Sequence[float], below: Sequence[float]) -> Vec:
    square = x * x
    ratio = x * _polynomial(square, above) / _polynomial(square, below)
    return (square > limit * limit).select(x, ratio).at_least(-1.0).at_most(1.0)


def _reduced(x: Vec) -> tuple[Vec, Vec]:
    """exp(r), and n as integer lanes, where x = r + n ln 2."""
    shifted = x.fma(1 / math.log(2), _ROUNDER)
    n = shifted - _ROUNDER
    r = n.fma(_LN2_HIGH - math.log(2), n.fma(-_LN2_HIGH, x))
    exponent = shifted.convert("bitcast", I32).binary("sub", _ROUNDER_BITS)
    return _polynomial(r, [1 / math.factorial(order) for order in range(7)]), exponent


def _power_of_two(exponent: Vec) -> Vec:
    return exponent.binary("add", 127).binary("shl", 23).convert("bitcast", F32)


#: By the name of the primitive. The others call the C library, a lane at a time.
FUNCTIONS: dict[str, Callable[[Vec], Vec]] = {each.__name__: each for each in (erf, exp, expm1, log, log1p, tanh)}
