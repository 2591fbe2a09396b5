"""Bessel functions, the inverse error function and the incomplete gamma function, worked out in float64."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING

import numpy as np

from newir.ir.ops.gamma import log_gamma
from newir.ir.ops.unary import POSITIVE, UNIT, unary
from newir.ir.rules.adjoints import (
    Gradients,
    negated,
)
from newir.ir.rules.shapes import (
    broadcast,
    same_dtype,
)
from newir.ir.runtime.special import erf
from newir.ir.samples import f32, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, Tensor, Xp
from newir.ir.types import BOOL, F64, Array, TensorType
from newir.support.limits import timed

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value

_BESSEL_FAR = 20  # beyond it the asymptotic series is as exact as float64, and up to it the power series is short
_ERF_TAIL = 0.999  # beyond it, erf is too flat to be solved for
_GAMMA_FAR = 1e7  # from this shape on, the cube root of a gamma variable is normal to within 1e-9
_WIDE = f32[2, 5].within(-30, 30)


def _scaled_bessel(xp: Xp, x: Array, order: int) -> Array:
    """The modified Bessel function of order 0 or 1, times exp(-|x|)."""
    size = xp.abs(x.astype(F64))
    near = xp.minimum(size, _BESSEL_FAR)
    far = xp.maximum(size, _BESSEL_FAR)
    quarter_square = near * near / 4
    power_series = asymptotic_series = 1.0
    for k in range(36, 0, -1):
        power_series = 1 + power_series * quarter_square / (k * (k + order))
    for k in range(24, 0, -1):
        asymptotic_series = 1 + asymptotic_series * (((2 * k - 1) ** 2 - 4 * order) / (8 * k)) / far
    from_near = power_series * xp.exp(-near) * (near / 2) ** order
    out = xp.where(size < _BESSEL_FAR, from_near, asymptotic_series / xp.sqrt(2 * math.pi * far))
    return xp.copysign(out, x) if order else out


def _bessel(xp: Xp, x: Array, order: int) -> Array:
    return _scaled_bessel(xp, x, order) * xp.exp(xp.abs(x.astype(F64)))


def _over_x(b: Builder, first_order: Value, x: Value) -> Value:
    """A Bessel function of order 1 divided by its argument, which tends to a half at zero."""
    return b.where_less(0, b.abs(x), b.divide(first_order, x), 0.5)


i0 = unary("pd.i0", lambda xp, x: _bessel(xp, x, 0))
i0.gradient(lambda b, dout, x: {"x": b.multiply(dout, b.i1(x))})

i1 = unary("pd.i1", lambda xp, x: _bessel(xp, x, 1))
i1.gradient(lambda b, dout, out, x: {"x": b.multiply(dout, b.subtract(b.i0(x), _over_x(b, out, x)))})

i0e = unary("pd.i0e", lambda xp, x: _scaled_bessel(xp, x, 0), domain=_WIDE)
i0e.gradient(lambda b, dout, out, x: {"x": b.multiply(dout, b.subtract(b.i1e(x), b.multiply(b.sign(x), out)))})

i1e = unary("pd.i1e", lambda xp, x: _scaled_bessel(xp, x, 1), domain=_WIDE)


@i1e.gradient
def _i1e_gradient(b: Builder, dout: Value, out: Value, x: Value) -> Gradients:
    return {"x": b.multiply(dout, b.subtract(b.i0e(x), b.add(b.abs(out), _over_x(b, out, x))))}


def _erfinv(xp: Xp, y: Array) -> Array:
    """Newton's method from Winitzki's guess. As in Paddle, all beyond -1 and 1 gives an infinity."""
    size = xp.abs(y.astype(F64))
    log_rest = xp.log1p(-size * size)
    centre = 2 / (math.pi * 0.147) + log_rest / 2
    guess = xp.sqrt(xp.sqrt(centre * centre - log_rest / 0.147) - centre)

    root = guess
    for _ in range(4):
        root = root - (erf(xp, root) - size) * (math.sqrt(math.pi) / 2) * xp.exp(root * root)

    tail = guess  # here the method solves for log erfc, by Laplace's continued fraction
    for _ in range(3):
        fraction = tail
        for k in range(40, 0, -1):
            fraction = tail + (k / 2) / fraction
        log_erfc = -tail * tail - xp.log(math.sqrt(math.pi) * fraction)
        tail = tail + (log_erfc - xp.log1p(-size)) / (2 * fraction)
    return xp.copysign(xp.where(size >= 1, math.inf, xp.where(size > _ERF_TAIL, tail, root)), y)


erfinv = unary("pd.erfinv", _erfinv, domain=UNIT)
erfinv.gradient(lambda b, dout, out: {"x": b.multiply(b.scale(dout, math.sqrt(math.pi) / 2), b.exp(b.square(out)))})


@op("pd.gammaincc", elementwise=True, host=True, samples=[sample(POSITIVE, POSITIVE[5].within(0.1, 9))])
def gammaincc(x: FloatTensor, y: FloatTensor) -> Tensor:
    """The regularised upper incomplete gamma function of shape `x` at `y`. It is 1 unless both are positive."""
    return TensorType(same_dtype(x, y), broadcast(x.shape, y.shape))


def _lower_gamma_series(shape: Array, point: Array) -> Array:
    term = total = 1 / shape
    for k in timed(itertools.count(1)):
        term = term * point / (shape + k)
        total = total + term
        if not (term > 1e-16 * total).any():
            break
    return total


def _upper_gamma_fraction(shape: Array, point: Array) -> Array:
    """Legendre's continued fraction, by Lentz's method."""
    denominator = point + 1 - shape
    ahead = np.full_like(point, np.inf)
    behind = 1 / denominator
    total = behind
    is_open = np.ones(point.shape, BOOL)
    for k in timed(itertools.count(1)):
        numerator = k * (shape - k)
        denominator = denominator + 2
        behind = 1 / (denominator + numerator * behind)
        ahead = denominator + numerator / ahead
        total = total * ahead * behind
        is_open &= np.abs(ahead * behind - 1) > 1e-15
        if not is_open.any():
            break
    return total


@gammaincc.reference
def _upper_gamma(xp: Xp, x: Array, y: Array) -> Array:
    shape, point = np.broadcast_arrays(x.astype(F64), y.astype(F64))
    spread = 1 / (9 * shape)
    deviations = (np.cbrt(point / shape) - 1 + spread) / np.sqrt(2 * spread)
    out = np.where((shape <= 0) | (point <= 0), 1.0, (1 - erf(np, np.asarray(deviations))) / 2)

    is_exact = (shape > 0) & (shape < _GAMMA_FAR) & (point > 0) & (point < np.inf)
    weight = np.asarray(np.exp(shape * np.log(point) - point - log_gamma(np, shape)))
    low, high = is_exact & (point < shape + 1), is_exact & (point >= shape + 1)
    out[low] = 1 - weight[low] * _lower_gamma_series(shape[low], point[low])
    out[high] = weight[high] * _upper_gamma_fraction(shape[high], point[high])
    return out


@gammaincc.gradient
def _upper_gamma_gradient(b: Builder, dout: Value, x: Value, y: Value) -> Gradients:
    """As in Paddle, the shape gets none."""
    log_density = b.subtract(b.multiply(b.subtract(x, 1), b.log(y)), b.add(y, b.lgamma(x)))
    return {"y": negated(b, b.multiply(dout, b.exp(log_density)))}
