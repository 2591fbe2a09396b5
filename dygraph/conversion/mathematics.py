"""Replacements for the functions of `math` and NumPy, for dynamic numbers. Most such numbers are sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import DTypeLike

from newir.dygraph import Tensor, ops
from newir.dygraph.conversion.arrays import to_numpy
from newir.dygraph.conversion.numbers import as_number, cast_to, kind_of, range_bounds, unary, widest
from newir.dygraph.conversion.replacements import Function, has_tensor, replaces
from newir.dygraph.conversion.values import Scalar
from newir.ir.types import F64, I64, DType

_FUNCTIONS = ("exp", "log2", "log10", "sin", "cos", "tanh")


def _are_traced_numbers(values: object) -> TypeGuard[Sequence[Scalar]]:
    """Whether it is a list of numbers, some of which are dynamic."""
    if type(values) is not list and type(values) is not tuple:
        return False
    return all(map(kind_of, values)) and has_tensor(*values)


def _on_scalars(original: Function, function: Function) -> None:
    """Replace a function that takes any tensor of one element as a number, as those of `math` do."""

    @replaces(original)
    def replacement(*args: object, **keywords: object) -> object:
        if keywords or not has_tensor(*args):
            return NotImplemented
        numbers = [as_number(each) for each in args]
        return function(*numbers) if has_tensor(*numbers) else original(*numbers)


def _on_numbers(original: Function, function: Function) -> None:
    """Replace a function for dynamic numbers alone. It would take any other tensor as an array, as NumPy's do."""

    @replaces(original)
    def replacement(*args: object, **keywords: object) -> object:
        return function(*args) if _are_traced_numbers(args) and not keywords else NotImplemented


def _cast(dtype: DType, x: Tensor) -> object:
    return as_number(cast_to(x, dtype))


def _log(x: Scalar, base: Scalar | None = None) -> object:
    natural = unary("log", x, F64)
    return natural if base is None else natural / unary("log", base, F64)


def _in_common_type(function: Callable[[Tensor, Tensor], Tensor], x: Scalar, y: Scalar) -> object:
    dtype = widest(x, y)
    return as_number(function(cast_to(x, dtype), cast_to(y, dtype)))


_on_scalars(int, partial(_cast, I64))
_on_scalars(float, partial(_cast, F64))
_on_scalars(math.trunc, partial(_cast, I64))
_on_scalars(math.floor, math.floor)
_on_scalars(math.ceil, math.ceil)
_on_scalars(math.fabs, partial(unary, "abs", dtype=F64))
_on_scalars(math.pow, lambda x, y: (1.0 * x) ** y)
_on_scalars(math.log, _log)
_on_scalars(np.sqrt, partial(unary, "sqrt", dtype=F64))
for _name in (*_FUNCTIONS, "sqrt", "isnan", "isinf", "isfinite"):
    _on_scalars(getattr(math, _name), partial(unary, _name, dtype=F64))

_on_numbers(np.abs, abs)
_on_numbers(np.mod, operator.mod)
_on_numbers(np.power, operator.pow)
_on_numbers(np.round, lambda x: 1.0 * round(x) if kind_of(x) == "f" else x)
_on_numbers(np.maximum, partial(_in_common_type, ops.maximum))
_on_numbers(np.minimum, partial(_in_common_type, ops.minimum))
for _name in (*_FUNCTIONS, "log", "floor", "ceil"):
    _on_numbers(getattr(np, _name), partial(unary, _name, dtype=F64))


@replaces(np.prod)
def _prod(sizes: object = None, *args: object, **keywords: object) -> object:
    if args or keywords or not _are_traced_numbers(sizes):
        return NotImplemented
    return math.prod(sizes)


@replaces(np.array, np.asarray)
def _array(data: object = None, dtype: DTypeLike | None = None, **keywords: object) -> Any:
    """`np.array` of a tensor, or of a list of sizes."""
    if keywords or not (isinstance(data, Tensor) or _are_traced_numbers(data)):
        return NotImplemented
    whole = data if isinstance(data, Tensor) else ops.stack([cast_to(each, widest(*data)) for each in data])
    return to_numpy(whole if dtype is None else cast_to(whole, np.dtype(dtype)))


@replaces(np.arange)
def _arange(*bounds: object, dtype: DTypeLike | None = None, **keywords: object) -> object:
    if keywords or not _are_traced_numbers(bounds) or len(bounds) > 3 or widest(*bounds) != I64:
        return NotImplemented
    return _array(ops.arange(*(cast_to(each, I64) for each in range_bounds(bounds))), dtype)


def _filled(
    value: float, shape: object = None, dtype: DTypeLike | None = float, *args: object, **keywords: object
) -> object:
    sizes = [shape] if kind_of(shape) else shape
    if args or keywords or not _are_traced_numbers(sizes):
        return NotImplemented
    return to_numpy(ops.expand(cast_to(value, np.dtype(dtype)), list(sizes)))


replaces(np.zeros)(partial(_filled, 0))
replaces(np.ones)(partial(_filled, 1))
