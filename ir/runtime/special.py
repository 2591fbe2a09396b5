"""Special functions that NumPy lacks, in terms of `xp`."""

import math

import numpy as np

from newir.ir.runtime.portable import table
from newir.ir.signature import Xp
from newir.ir.types import Array

_STEPS = 64  # entries of the table for each unit
_LIMIT = 6  # erf(6) is 1 in float64
_GRID = np.array([math.erf(index / _STEPS) for index in range(_STEPS * _LIMIT + 1)])


def logistic(xp: Xp, x: Array) -> Array:
    return 1 / (1 + xp.exp(-x))


def erf(xp: Xp, x: Array) -> Array:
    """In float64: the nearest entry of a table, plus a Taylor series whose coefficients are Hermite polynomials."""
    magnitude = xp.minimum(xp.abs(x.astype("float64")), _LIMIT)
    index = xp.rint(xp.nan_to_num(magnitude) * _STEPS)
    centre = index / _STEPS
    step = magnitude - centre
    earlier = 0.0
    hermite = 1.0
    power = series = step
    for order in range(1, 7 if x.dtype.itemsize == 8 else 4):
        earlier, hermite = hermite, 2 * (centre * hermite - (order - 1) * earlier)
        power = power * -step / (order + 1)
        series = series + hermite * power
    slope = 2 / math.sqrt(math.pi) * xp.exp(-centre * centre)
    return xp.copysign(table(xp, _GRID)[index.astype("int64")] + slope * series, x)
