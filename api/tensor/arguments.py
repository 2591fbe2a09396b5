"""What the functions of eager mode share in reading their arguments."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from newir.absent import missing as missing
from newir.absent import missing_from as missing_from
from newir.dygraph import Tensor, ops, rebind
from newir.support.errors import OpError, UnsupportedError, require

Name: TypeAlias = str | None  # Paddle's label for an op in a static graph, which changes no result
Int: TypeAlias = int | Tensor
Ints: TypeAlias = Int | Sequence[Int]
Axes: TypeAlias = int | Sequence[int] | None
Function: TypeAlias = Callable[..., Tensor]


def refuse(condition: object, what: str) -> None:
    if condition:
        raise UnsupportedError(f"newir does not support {what}")


def choice(name: str, value: Any, choices: Iterable[Any]) -> Any:
    if value not in (choices := list(choices)):
        raise OpError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


def named(function: Function, name: str) -> Function:
    """Make a function that a factory built look, and pickle, as if `newir.tensor` defined it."""
    function.__name__ = function.__qualname__ = name
    function.__module__ = "newir.tensor"
    return function


def in_place(function: Function) -> Function:
    """`add_` from `add`."""

    @functools.wraps(function)
    def changing(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        result = function(x, *args, **kwargs)
        before, after = x._type.shape, result._type.shape
        if before is not None and after is not None:
            fits = len(before) == len(after) and all(a == b or None in (a, b) for a, b in zip(before, after))
            require(fits, f"{changing.__name__} cannot change a {x._type} into a {result._type}")
        return rebind(x, result)

    changing.__name__ = changing.__qualname__ = f"{function.__name__}_"
    return changing


def int_list(given: Any) -> list[Any]:
    """An integer, a sequence or a vector as a list, which may hold tensors of one element."""
    if given is None:
        return []
    if isinstance(given, Tensor):
        return ops.unstack(given) if given.ndim else [given]  # type: ignore[return-value]
    return np.ravel(given).tolist() if isinstance(given, np.ndarray) else [*given] if is_list(given) else [given]


def tensor_list(given: Any, taker: str) -> list[Tensor]:
    if not (is_list(given) and all(isinstance(each, Tensor) for each in given)):
        kinds = [type(each).__name__ for each in given] if is_list(given) else type(given).__name__
        raise OpError(f"{taker} takes a list of tensors, got {kinds}")
    return list(given)


def is_list(given: Any) -> bool:
    return isinstance(given, (list, tuple, range))


def axis_list(given: Any) -> list[int]:
    """For an op whose axes are attributes. None is all of them, which ops spell as no axis."""
    return [operator.index(each) for each in int_list(given)]


def int_operand(given: Any) -> Any:
    """For an op that takes its sizes or axes as an operand."""
    return given if isinstance(given, Tensor) else int_list(given)


def per_axis(given: Any, count: int, name: str) -> list[Any]:
    """One value for all spatial axes, or one for each."""
    is_one = not is_list(given) and getattr(given, "ndim", 0) == 0
    values = [given] * count if is_one else int_list(given)
    require(len(values) == count, f"{name} must be one number or {count}, got {given!r}")
    return values


def stored(result: Tensor, out: Tensor | None) -> Tensor:
    return result if out is None else rebind(out, result)
