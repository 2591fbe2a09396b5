"""The logarithm of the gamma function, and its derivatives, worked out in float64. Integers give float32.

Each reflects a negative argument, steps up by its recurrence, and ends with Stirling's series.
"""

import math

from newir.ir.samples import f32, f64, i64, sample
from newir.ir.schema import op
from newir.ir.signature import Tensor, Xp
from newir.ir.types import F32, Array, TensorType
from newir.support.errors import require

_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
_STEPS = 10  # from here up, those terms are enough for float64
_MAX_ORDER = 100  # the factorials must fit
_POSITIVE = f32[2, 5].within(0.5, 9)
_NEGATIVE = f64[4].within(-2.8, -2.2)


def _real_function_of(x: TensorType) -> TensorType:
    require(x.kind in "fiub", f"x cannot be a tensor of {x.dtype}")
    return x.with_dtype(x.dtype if x.kind == "f" else F32)


def _is_pole(xp: Xp, x: Array) -> Array:
    return (x <= 0) & (x == xp.rint(x))


def _cotangent_derivative(xp: Xp, x: Array, order: int) -> Array:
    """Of cot(pi x). It is a polynomial in that, since the derivative of cot is -(1 + cot^2)."""
    coefficients = [0.0, 1.0]
    for _ in range(order):
        slopes = [power * each for power, each in enumerate(coefficients)][1:]
        coefficients = [-math.pi * (low + high) for low, high in zip([*slopes, 0, 0], [0, 0, *slopes])]
    offset = x - xp.rint(x)
    cotangent = xp.where(xp.abs(offset) == 0.5, 0.0, 1 / xp.tan(math.pi * offset))
    total: Array = coefficients.pop()
    for each in reversed(coefficients):
        total = total * cotangent + each
    return total


def _polygamma(xp: Xp, x: Array, n: int) -> Array:
    """The derivative of order `n + 1` of lgamma, away from its poles."""
    start = xp.where(x < 0, 1 - x, x)
    factorial = float(math.factorial(n))
    far = start + (_STEPS + n)
    total = (factorial / n * far**-n if n else -xp.log(far)) + factorial / 2 * far ** -(n + 1)
    for k, bernoulli in _BERNOULLI.items():
        total = total + bernoulli * (math.factorial(k + n - 1) / math.factorial(k)) * far ** -(k + n)
    for step in range(_STEPS + n):
        total = total + factorial * (start + step) ** -(n + 1)
    return xp.where(x < 0, -total - math.pi * _cotangent_derivative(xp, x, n), (-1) ** (n + 1) * total)


@op("pd.polygamma", elementwise=True, samples=[sample(_POSITIVE, n=1), sample(_NEGATIVE, n=2), sample(i64[3], n=1)])
def polygamma(x: Tensor, *, n: int) -> Tensor:
    """The derivative of order `n` of digamma."""
    require(1 <= n <= _MAX_ORDER, f"n must be from 1 to {_MAX_ORDER}, got {n}")
    return _real_function_of(x)


@polygamma.reference
def _polygamma_reference(xp: Xp, x: Array, *, n: int) -> Array:
    x = x.astype("float64")
    return xp.where(_is_pole(xp, x), (-1) ** (n + 1) * math.inf, _polygamma(xp, x, n))


polygamma.gradient(lambda b, dout, x, *, n: {"x": b.multiply(dout, b.polygamma(x, n=n + 1))})


@op("pd.digamma", elementwise=True, samples=[sample(_POSITIVE), sample(_NEGATIVE, nan_at_zero=True)])
def digamma(x: Tensor, *, nan_at_zero: bool = False) -> Tensor:
    """The derivative of lgamma. It is NaN at negative integers, and at a zero the limit from that side."""
    return _real_function_of(x)


@digamma.reference
def _digamma_reference(xp: Xp, x: Array, *, nan_at_zero: bool) -> Array:
    x = x.astype("float64")
    undefined = _is_pole(xp, x) if nan_at_zero else _is_pole(xp, x) & (x != 0)
    return xp.where(undefined, math.nan, xp.where(x == 0, -1 / x, _polygamma(xp, x, 0)))


digamma.gradient(lambda b, dout, x: {"x": b.multiply(dout, b.polygamma(x, n=1))})


@op("pd.lgamma", elementwise=True, samples=[sample(_POSITIVE), sample(_NEGATIVE)])
def lgamma(x: Tensor) -> Tensor:
    """The logarithm of the magnitude of the gamma function."""
    return _real_function_of(x)


@lgamma.reference
def log_gamma(xp: Xp, x: Array) -> Array:
    x = x.astype("float64")
    start = xp.where(x < 0, 1 - x, x)
    far = start + _STEPS
    total = (far - 0.5) * xp.log(far) - far + math.log(2 * math.pi) / 2
    for k, bernoulli in _BERNOULLI.items():
        total = total + bernoulli / (k * (k - 1)) * far ** (1 - k)
    for step in range(_STEPS):
        total = total - xp.log(start + step)
    reflected = math.log(math.pi) - xp.log(xp.abs(xp.sin(math.pi * (x - xp.rint(x))))) - total
    total = xp.where((x == 1) | (x == 2), 0.0, xp.where(x < 0, reflected, total))
    return xp.where(xp.isinf(x), math.inf, total)


lgamma.gradient(lambda b, dout, x: {"x": b.multiply(dout, b.digamma(x))})
