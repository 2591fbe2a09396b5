"""Python's arithmetic on `Number`. Beside a real tensor, a number leaves the operator to that."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from newir.dygraph import Number, Tensor, ops
from newir.dygraph.conversion.converter import current
from newir.dygraph.conversion.values import choice_of
from newir.dygraph.trace import NUMBER_TYPES
from newir.ir.types import BOOL, F64, I64, DType

KINDS = "bif"  # from the narrowest
_OF_EQUAL_INTEGERS = {
    **dict.fromkeys(("equal", "less_equal", "greater_equal"), True),
    **dict.fromkeys(("not_equal", "less_than", "greater_than"), False),
    "subtract": 0,
}


def kind_of(value: Any) -> str | None:
    """Which of `KINDS` a number is, or None for anything else."""
    if isinstance(value, Number):
        return value._data.type.kind  # type: ignore[no-any-return]
    if isinstance(value, (bool, np.bool_)):
        return "b"
    if isinstance(value, (int, np.integer)) and type(value).__module__ in ("builtins", "numpy"):
        return "i" if -(2**63) <= value < 2**63 else None
    return "f" if isinstance(value, (float, np.floating)) else None


def widest(*numbers: Any) -> DType:
    return NUMBER_TYPES[max((kind_of(each) or "b" for each in numbers), key=KINDS.index)]


def as_number(value: Any) -> Any:
    """A tensor of one element as a number: Python's own, if it is known."""
    return current().number(value) if isinstance(value, Tensor) else value


def held_as(number: Any, dtype: DType) -> Tensor:
    if not isinstance(number, Tensor):
        return Tensor(np.array(number, dtype))
    return number if number.dtype == dtype else ops.cast(number, dtype=dtype)


def unary(name: str, x: Any, dtype: DType) -> Any:
    return as_number(getattr(ops, name)(held_as(as_number(x), dtype)))


def _arithmetic(name: str, x: Any, y: Any) -> Any:
    """Equal expressions give one value, so that code which compares a size with itself needs no branch."""
    trace = current()
    if not all(choice_of(each) is None for each in (x, y)):
        return _computed(name, x, y)
    left, right = (trace.value(each) if isinstance(each, Tensor) else repr(each) for each in (x, y))
    if left is right and kind_of(x) == "i" and name in _OF_EQUAL_INTEGERS:
        return _OF_EQUAL_INTEGERS[name]
    known = trace.computed.get((name, left, right))
    if known is not None and trace.is_visible(known):
        return Number(known)
    result = _computed(name, x, y)
    if isinstance(result, Number):
        trace.computed[name, left, right] = trace.value(result)
    return result


def _computed(name: str, x: Any, y: Any) -> Any:
    dtype = widest(x, y, 0.0 if name == "divide" else False if name.startswith("bitwise") else 0)
    if name == "elementwise_pow" and dtype == I64 and not isinstance(y, Tensor) and y < 0:
        dtype = F64
    x, y = held_as(x, dtype), held_as(y, dtype)
    if name in ("divide", "floor_divide", "remainder"):
        current().apply("pd.assert", [ops.not_equal(y, 0), None], {"message": "division by zero"})
    return as_number(getattr(ops, name.replace("bitwise", "logical") if dtype == BOOL else name)(x, y))


def _operator(name: str, is_reflected: bool) -> Callable[[Number, Any], Any]:
    def operate(self: Number, other: Any) -> Any:
        if kind_of(other) is None:
            return NotImplemented
        return _arithmetic(name, other, self) if is_reflected else _arithmetic(name, self, other)

    return operate


def _comparison(name: str, method: str) -> Callable[[Number, Any], Any]:
    def compare(self: Number, other: Any) -> Any:
        if kind_of(other) is not None:
            return _arithmetic(name, self, other)
        return getattr(Tensor, method)(self, other) if isinstance(other, Tensor) else NotImplemented

    return compare


def _rounded(self: Any, digits: None = None) -> Any:
    """A tie goes to the even neighbour."""
    if digits is not None:
        current().refuse("a number that depends on a tensor cannot be rounded to digits", "scale it, and round that")
    low = math.floor(self)
    return low + ((self - low > 0.5) | ((self - low == 0.5) & (low % 2 == 1)))


def _as_text(self: Number, spec: str = "") -> str:
    if not current().describing:
        current().refuse("a number that depends on a tensor cannot be made into text", "pass the number itself")
    return "?"


def _as_key(self: Number) -> int:
    current().refuse("a number that depends on a tensor cannot be a key", "index a list or a tensor with it")


_METHODS: dict[str, Any] = {
    "__neg__": lambda self: 0 - self,
    "__pos__": lambda self: 0 + self,
    "__invert__": lambda self: -1 - self,
    "__abs__": lambda self: unary("abs", self, widest(self, 0)),
    "__floor__": lambda self: as_number(held_as(unary("floor", self, F64), I64)),
    "__ceil__": lambda self: as_number(held_as(unary("ceil", self, F64), I64)),
    "__round__": _rounded,
    "__divmod__": lambda self, other: (self // other, self % other),
    "__str__": _as_text,
    "__format__": _as_text,
    "__hash__": _as_key,
}
for _method, _name in {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide"},
    **{"mod": "remainder", "pow": "elementwise_pow", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"},
}.items():
    _METHODS |= {f"__{_method}__": _operator(_name, False), f"__r{_method}__": _operator(_name, True)}
for _method, _name in {
    **{"lt": "less_than", "le": "less_equal", "gt": "greater_than", "ge": "greater_equal"},
    **{"eq": "equal", "ne": "not_equal"},
}.items():
    _METHODS[f"__{_method}__"] = _comparison(_name, f"__{_method}__")
for _method, _function in _METHODS.items():
    setattr(Number, _method, _function)
