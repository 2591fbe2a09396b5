"""The annotations that an op's declaration is written in, and what each demands."""

from __future__ import annotations

import numbers
import types
from collections.abc import Callable
from functools import cache, partial
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, Union, get_args, get_origin, get_type_hints

import numpy as np

from newir.ir.formula_parser import parse_formula
from newir.ir.formulas import Expression
from newir.ir.types import DTYPE_NAMES, ArrayType, DType, ListType, TensorType, Type
from newir.support.errors import OpError


class Kind(NamedTuple):
    """What an operand may be."""

    description: str
    form: type | None = TensorType
    dtypes: str | None = None  # NumPy's kind letters
    #: Read on the host: a reference receives a number (`Scalar`) or a tuple of them (`IntArray`), not an array.
    host: Literal["scalar", "ints"] | None = None


Tensor: TypeAlias = Annotated[TensorType, Kind("a tensor")]
FloatTensor: TypeAlias = Annotated[TensorType, Kind("a floating-point tensor", dtypes="f")]
InexactTensor: TypeAlias = Annotated[TensorType, Kind("a floating-point or complex tensor", dtypes="fc")]
IntTensor: TypeAlias = Annotated[TensorType, Kind("an integer tensor", dtypes="iu")]
BoolTensor: TypeAlias = Annotated[TensorType, Kind("a bool tensor", dtypes="b")]
IntArray: TypeAlias = Annotated[TensorType, Kind("a list of integers", dtypes="iu", host="ints")]
Scalar: TypeAlias = Annotated[TensorType, Kind("a single real number", dtypes="biuf", host="scalar")]
AnyScalar: TypeAlias = Annotated[TensorType, Kind("a single number", host="scalar")]
#: The type rule receives the elements' types and the reference their arrays.
TensorList: TypeAlias = Annotated[list[TensorType], Kind("a list of tensors", ListType)]
TensorArray: TypeAlias = Annotated[ArrayType, Kind("a tensor array", ArrayType)]
Anything: TypeAlias = Annotated[Type, Kind("any value", None)]
#: The results of an op that has any number of them.
Results: TypeAlias = Annotated[tuple[Type, ...], Kind("any values", None)]

Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
Xp: TypeAlias = Any  # the `numpy` or `cupy` module

Coercion: TypeAlias = Callable[[Any], Any]


def split_optional(annotation: Any) -> tuple[Any, bool]:
    """`T | None` as `(T, True)`, and anything else as `(T, False)`."""
    args = get_args(annotation)
    if get_origin(annotation) in (Union, types.UnionType) and len(args) == 2 and args[1] is type(None):
        return args[0], True
    return annotation, False


@cache
def operand_kind(annotation: Any) -> tuple[Kind, bool]:
    """The kind of an operand, and whether it is optional."""
    annotation, optional = split_optional(annotation)
    kind: Kind = annotation.__metadata__[0]
    return kind, optional


@cache
def coercion(annotation: Any) -> Coercion:
    """A function that gives an attribute its one canonical, hashable form, or refuses it."""
    annotation, optional = split_optional(annotation)
    if optional:
        inner = coercion(annotation)
        return lambda value: None if value is None else inner(value)
    if get_origin(annotation) is Literal:
        return partial(_choice, get_args(annotation))
    if get_origin(annotation) is tuple:
        element = coercion(get_args(annotation)[0])
        return lambda value: tuple(map(element, _typed(value, (list, tuple), "a list")))
    if hasattr(annotation, "_fields"):
        return lambda value: _record(value, annotation)
    return _PLAIN[annotation]


def _record(value: Any, kind: Any) -> Any:
    """A named tuple, which text gives as a list."""
    if type(value) is kind:
        return value
    fields = get_type_hints(kind)
    if not isinstance(value, (list, tuple)) or len(value) != len(fields):
        raise OpError(f"must list {', '.join(fields)}, got {value!r}")
    return kind(*(coercion(annotation)(item) for annotation, item in zip(fields.values(), value)))


def _formula(value: Any) -> Expression:
    return value if isinstance(value, Expression) else parse_formula(_typed(value, str, "a formula"))


def _typed(value: Any, kinds: type | tuple[type, ...], description: str) -> Any:
    if not isinstance(value, kinds):
        raise OpError(f"must be {description}, got {value!r}")
    return value


def _choice(choices: tuple[Any, ...], value: Any) -> Any:
    if isinstance(value, np.ndarray) or value not in choices:
        raise OpError(f"must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return choices[choices.index(value)]


def _int(value: Any) -> int:
    number = value if type(value) is int else int(_typed(value, numbers.Integral, "an integer"))
    if not -(2**63) <= number < 2**63:
        raise OpError("must fit in 64 bits")
    return number


def _float(value: Any) -> float:
    try:
        return float(_typed(value, (float, int, numbers.Real), "a number"))
    except OverflowError:
        raise OpError("is too large for a floating-point number") from None


def _dtype(value: Any) -> DType:
    if not isinstance(value, np.dtype) or value not in DTYPE_NAMES:
        raise OpError(f"must be an element type, got {value!r}")
    return value


def _array(value: Any) -> Any:
    array = np.array(_typed(value, np.ndarray, "an array"), order="C")
    _dtype(array.dtype)
    array.flags.writeable = False
    return array


def _any(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return tuple(map(_any, value)) if isinstance(value, (list, tuple)) else value


_PLAIN: dict[Any, Coercion] = {
    bool: partial(_choice, (False, True)),  # old files store some switches as 0 and 1
    int: _int,
    float: _float,
    str: lambda value: _typed(value, str, "a string"),
    DType: _dtype,
    np.ndarray: _array,
    Expression: _formula,
    Any: _any,
}
