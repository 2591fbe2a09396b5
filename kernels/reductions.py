"""The ways to combine the elements along some axes, for the kernels of every device."""

from __future__ import annotations

import math
from typing import Literal, TypeAlias

import numpy as np

from newir.ir.formulas import Expression, argument, at_least, at_most, constant, is_nan, where
from newir.ir.types import BOOL, DType

#: For bool, "max" is any and "min" is all.
Reduction: TypeAlias = Literal["sum", "prod", "max", "min"]


def combination(how: Reduction, dtype: DType) -> Expression:
    """The formula that adds a term, `x1`, to a total, `x0`. An extreme is NaN if any term is."""
    total, term = argument(0, dtype), argument(1, dtype)
    if dtype == BOOL:
        return total & term if how in ("min", "prod") else total | term
    if how in ("sum", "prod"):
        return total + term if how == "sum" else total * term
    extreme = at_least(total, term) if how == "max" else at_most(total, term)
    return where(is_nan(term), term, extreme) if dtype.kind == "f" else extreme


def neutral(how: Reduction, dtype: DType) -> Expression:
    """The total of no terms."""
    if how in ("sum", "prod") or dtype == BOOL:
        return constant(how in ("prod", "min"), dtype)
    low, high = (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return constant(low if how == "max" else high, dtype)
