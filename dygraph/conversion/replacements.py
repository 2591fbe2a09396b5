"""The registry of replacements: functions that converted code calls in place of a library's.

A replacement handles dynamic arguments. For any others it returns NotImplemented, and the original runs.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, TypeAlias

from newir.dygraph import Tensor
from newir.dygraph.conversion.objects import is_newir

Function: TypeAlias = Callable[..., Any]

#: By the id of the function that each replaces.
_REPLACEMENTS: dict[int, Function] = {}


def replaces(*originals: Function) -> Callable[[Function], Function]:
    def register(replacement: Function) -> Function:
        _REPLACEMENTS.update({id(_unwrapped(each)): replacement for each in originals})
        return replacement

    return register


def call_replacement(function: Function, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    """What the function's replacement gives, or NotImplemented if the function itself is to run."""
    if type(function) is MethodType:  # a tensor's methods are newir's functions
        return call_replacement(function.__func__, (function.__self__, *args), kwargs)
    replacement = _REPLACEMENTS.get(id(_unwrapped(function)))
    return NotImplemented if replacement is None else replacement(*args, **kwargs)


def has_tensor(*values: object) -> bool:
    return any(isinstance(each, Tensor) for each in values)


def _unwrapped(function: Function) -> Function:
    """Take off the wrapper by which a function of newir's accepts other spellings of its arguments."""
    return inspect.unwrap(function) if type(function) is FunctionType and is_newir(function.__module__) else function
