"""Python's arithmetic on dynamic numbers. Where the other operand is a real tensor, the tensor's operator runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeGuard, TypeVar

import numpy as np

from newir.dygraph import Number, Tensor, ops
from newir.dygraph.conversion.converter import current, refuse
from newir.dygraph.conversion.values import Scalar, choice_of
from newir.dygraph.trace import NUMBER_TYPES
from newir.ir.types import BOOL, F64, I64, DType

T = TypeVar("T")

#: NumPy's letters for bool, int and float, from the narrowest.
KINDS = "bif"
#: The op for each of Python's operators.
_ARITHMETIC = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide",
    "mod": "remainder", "pow": "elementwise_pow", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor",
}  # fmt: skip
_COMPARISONS = {
    "lt": "less_than", "le": "less_equal", "gt": "greater_than", "ge": "greater_equal",
    "eq": "equal", "ne": "not_equal",
}  # fmt: skip
#: The ops that give a bool for two bools.
_LOGICAL = {"bitwise_and": "logical_and", "bitwise_or": "logical_or", "bitwise_xor": "logical_xor"}
#: What an op gives when both operands are the same integer.
_OF_EQUAL_INTEGERS = {
    **dict.fromkeys(("equal", "less_equal", "greater_equal"), True),
    **dict.fromkeys(("not_equal", "less_than", "greater_than"), False),
    "subtract": 0,
}


def kind_of(value: object) -> str | None:
    """Which of `KINDS` a number is, or None for anything else."""
    if isinstance(value, Number):
        return str(value._data.type.kind)
    if isinstance(value, (bool, np.bool_)):
        return "b"
    if isinstance(value, (int, np.integer)) and type(value).__module__ in ("builtins", "numpy"):
        return "i" if -(2**63) <= value < 2**63 else None
    return "f" if isinstance(value, (float, np.floating)) else None


def is_number(value: object) -> TypeGuard[Scalar]:
    """Whether it is a number of Python's, of NumPy's, or a dynamic one."""
    return kind_of(value) is not None


def example_number(number: Number) -> Any:
    """Some Python number of the same type, on which to try what Python would do."""
    return number._data.type.dtype.type(1).item()


def widest(*numbers: object) -> DType:
    """The element type that holds all these numbers."""
    return NUMBER_TYPES[max((kind_of(each) or "b" for each in numbers), key=KINDS.index)]


def as_number(value: object) -> Any:
    """Turn a tensor of one element into a number, which is Python's own if it is known. Leave anything else."""
    return current().number(value) if isinstance(value, Tensor) else value


def cast_to(number: object, dtype: DType) -> Tensor:
    """A number or a tensor, as a tensor of this element type."""
    if not isinstance(number, Tensor):
        return Tensor(np.array(number, dtype))
    return number if number.dtype == dtype else ops.cast(number, dtype=dtype)


def range_bounds(arguments: Sequence[T]) -> tuple[T | int, T, T | int]:
    """The start, the stop and the step that the arguments of `range` stand for."""
    if len(arguments) == 1:
        return 0, arguments[0], 1
    step = arguments[2] if len(arguments) == 3 else 1
    return arguments[0], arguments[1], step


def unary(name: str, x: Scalar, dtype: DType) -> Any:
    """Apply the op of that name to a number, in this element type."""
    return as_number(getattr(ops, name)(cast_to(as_number(x), dtype)))


def _binary(name: str, x: Scalar, y: Scalar) -> object:
    """Apply an op to two numbers. Equal expressions give one value, so comparing a size with itself needs no branch."""
    if choice_of(x) is not None or choice_of(y) is not None:
        return _computed(name, x, y)
    trace = current()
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


def _computed(name: str, x: Scalar, y: Scalar) -> object:
    """Record the op, in the type that Python would compute it in."""
    is_negative_power = name == "elementwise_pow" and not isinstance(y, Tensor) and y < 0
    if name == "divide" or is_negative_power:
        dtype = F64
    elif name in _LOGICAL and widest(x, y) == BOOL:
        name = _LOGICAL[name]
        dtype = BOOL
    else:
        dtype = widest(x, y, 0)  # in arithmetic, a bool is an int
    may_be_zero = isinstance(y, Tensor) or y == 0
    x, y = cast_to(x, dtype), cast_to(y, dtype)
    if name in ("divide", "floor_divide", "remainder") and may_be_zero:
        current().apply("pd.assert", [ops.not_equal(y, 0), None], {"message": "division by zero"})
    return as_number(getattr(ops, name)(x, y))


def _operator(name: str, is_reflected: bool) -> Callable[[Number, object], Any]:
    def operate(self: Number, other: object) -> Any:
        if not is_number(other):
            return NotImplemented
        return _binary(name, other, self) if is_reflected else _binary(name, self, other)

    return operate


def _comparison(name: str, method: str) -> Callable[[Number, object], Any]:
    def compare(self: Number, other: object) -> object:
        if is_number(other):
            return _binary(name, self, other)
        return getattr(Tensor, method)(self, other) if isinstance(other, Tensor) else NotImplemented

    return compare


def _rounded(self: Number, digits: None = None) -> object:
    """`round(number)`, which takes a tie to the even neighbour."""
    if digits is not None:
        refuse("a number that depends on a tensor cannot be rounded to digits", "scale it, and round that")
    low = math.floor(self)
    fraction = self - low
    return low + ((fraction > 0.5) | ((fraction == 0.5) & (low % 2 == 1)))


def _as_text(self: Number, spec: str = "") -> str:
    if not current().describing:
        refuse("a number that depends on a tensor cannot be made into text", "pass the number itself")
    return "?"


def _as_key(self: Number) -> NoReturn:
    refuse("a number that depends on a tensor cannot be a key", "index a list or a tensor with it")


def _install_methods() -> None:
    methods: dict[str, Callable[..., Any]] = {
        "neg": lambda self: 0 - self,
        "pos": lambda self: 0 + self,
        "invert": lambda self: -1 - self,
        "abs": lambda self: unary("abs", self, widest(self, 0)),
        "floor": lambda self: as_number(cast_to(unary("floor", self, F64), I64)),
        "ceil": lambda self: as_number(cast_to(unary("ceil", self, F64), I64)),
        "round": _rounded,
        "divmod": lambda self, other: (self // other, self % other),
        "lshift": lambda self, bits: self * 2**bits,
        "rshift": lambda self, bits: self // 2**bits,
        "str": _as_text,
        "format": _as_text,
        "hash": _as_key,
    }
    for method, name in _ARITHMETIC.items():
        methods[method] = _operator(name, is_reflected=False)
        methods[f"r{method}"] = _operator(name, is_reflected=True)
    for method, name in _COMPARISONS.items():
        methods[method] = _comparison(name, f"__{method}__")
    for method, function in methods.items():
        setattr(Number, f"__{method}__", function)


_install_methods()
