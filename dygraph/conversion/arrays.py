"""`x.numpy()` and `x.tolist()` of a tensor whose elements are known only at run time.

Code written for Paddle tests `x.numpy() > 0` or loops to `n.numpy()[0]`. Such an array stays in the program, and has
the part of NumPy's behaviour that is spelt out here, with NumPy's element types. Any other use is refused.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from newir.dygraph import Number, Tensor, ops
from newir.dygraph.conversion.converter import current, refuse
from newir.dygraph.conversion.numbers import as_number, cast_to, example_number
from newir.ir.types import Array, DType

#: `tolist` makes an op for each element, so it is for sizes and counts.
_MAX_LISTED = 256
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


class HostArray(Tensor):
    """While tracing, a NumPy array. As a tensor, it is accepted wherever newir's functions take an array."""

    __hash__ = Tensor.__hash__

    def __getitem__(self, index: object) -> HostArray:
        return _result(_plain(self)[index])

    def __setitem__(self, index: object, value: object) -> None:
        _refuse_use("assignment")

    def __neg__(self) -> HostArray:
        return _result(-_plain(self))

    def __abs__(self) -> HostArray:
        return _result(abs(_plain(self)))

    def __invert__(self) -> HostArray:
        return _result(~_plain(self))


class HostScalar(HostArray):
    """What NumPy's operators, indexing and reductions give in place of a 0-D array."""


def to_numpy(tensor: Tensor) -> Array | HostArray:
    return tensor.numpy() if current().knows_contents(tensor) else HostArray(_plain(tensor)._data)


def to_list(tensor: Tensor) -> object:
    size = tensor._type.size
    if current().knows_contents(tensor) or size is None or size > _MAX_LISTED:
        return tensor.numpy().tolist()
    return [to_list(row) for row in _plain(tensor)] if tensor.ndim else as_number(tensor)


def example_of(array: HostArray) -> Array:
    """A NumPy object of the same class, rank and element type."""
    example = np.ones([1] * array.ndim, array.dtype)
    return example[()] if type(array) is HostScalar else example


class ArrayAttributes:
    """What converted code finds when it reads an attribute of a `HostArray`."""

    _parts = ("_array",)

    def __init__(self, array: HostArray) -> None:
        self._array = array

    def __getattr__(self, name: str) -> object:
        tensor = _plain(self._array)
        if name in ("ndim", "size", "dtype", "item"):
            return getattr(tensor, name)
        if name in ("all", "any", "sum", "mean", "max", "min"):
            return _reduction(self._array, name)
        _refuse_use(f"`{name}`")

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(self._array.shape)

    def astype(self, dtype: DTypeLike) -> HostArray:
        return _result(cast_to(_plain(self._array), np.dtype(dtype)))

    def reshape(self, *shape: Any) -> HostArray:
        is_packed = len(shape) == 1 and isinstance(shape[0], (list, tuple))
        return HostArray(_plain(self._array).reshape(list(shape[0] if is_packed else shape))._data)

    def flatten(self) -> HostArray:
        return self.reshape(-1)

    def tolist(self) -> object:
        return to_list(self._array)


def _refuse_use(use: str) -> NoReturn:
    refuse(f"NumPy's {use} needs the value of a tensor, which only the run will tell", "use tensor functions for it")


def _plain(tensor: Tensor) -> Tensor:
    """An ordinary tensor with the same elements and no gradient."""
    trace = current()
    trace.read(trace.builder("numpy"), tensor)  # which checks that it is not None on this path
    return trace.detached(tensor)


def _result(tensor: Tensor) -> HostArray:
    kind = HostArray if tensor.ndim else HostScalar
    return kind(_plain(tensor)._data)


def _reduction(array: HostArray, name: str) -> Callable[..., HostArray]:
    def reduce(axis: int | tuple[int, ...] | None = None, *, keepdims: bool = False) -> HostArray:
        dtype = getattr(example_of(array), name)().dtype
        return _result(getattr(cast_to(_plain(array), dtype), name)(axis=axis, keepdim=keepdims))

    return reduce


def _example(operand: object) -> Any:
    if isinstance(operand, HostArray):
        return example_of(operand)
    if isinstance(operand, Number):
        return example_number(operand)
    return np.asarray(operand) if isinstance(operand, (list, tuple)) else operand


def _operand(operand: object, dtype: DType) -> Tensor:
    return ops.cast(_plain(operand), dtype=dtype) if isinstance(operand, Tensor) else cast_to(operand, dtype)


def _operator(name: str, is_reflected: bool) -> Callable[[HostArray, Any], Any]:
    function = getattr(operator, f"__{name}__")

    def operate(self: HostArray, other: object) -> Any:
        if isinstance(other, Tensor) and not isinstance(other, (HostArray, Number)):  # then a tensor's rules hold
            own = as_number(self) if type(self) is HostScalar else _plain(self)
            return function(other, own) if is_reflected else function(own, other)
        if not isinstance(other, (Tensor, int, float, list, tuple, np.ndarray, np.generic)):
            return NotImplemented
        operands = (other, self) if is_reflected else (self, other)
        examples = [_example(each) for each in operands]
        dtype = np.result_type(*examples)
        if name == "truediv" and dtype.kind != "f":
            dtype = np.dtype("float64")
        return _result(function(*(_operand(each, dtype) for each in operands)))

    return operate


def _refuse_in_place(self: HostArray, other: object) -> object:
    """Refuse `array += x`. A scalar is immutable, so for one Python falls back on the plain operator."""
    return NotImplemented if type(self) is HostScalar else _refuse_use("assignment")


for _name in _ARITHMETIC:
    setattr(HostArray, f"__{_name}__", _operator(_name, is_reflected=False))
    setattr(HostArray, f"__r{_name}__", _operator(_name, is_reflected=True))
    setattr(HostArray, f"__i{_name}__", _refuse_in_place)
for _name in _COMPARISONS:
    setattr(HostArray, f"__{_name}__", _operator(_name, is_reflected=False))
