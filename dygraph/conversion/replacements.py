"""The functions of libraries that converted code calls others in place of.

A replacement takes the arguments that only the run will tell, and returns NotImplemented to let the original run.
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


def call_replacement(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What the function's replacement gives, or NotImplemented if the function itself is to run."""
    if type(function) is MethodType:  # a tensor's methods are newir's functions
        return call_replacement(function.__func__, (function.__self__, *args), kwargs)
    replacement = _REPLACEMENTS.get(id(_unwrapped(function)))
    return NotImplemented if replacement is None else replacement(*args, **kwargs)


def has_tensor(*values: object) -> bool:
    return any(isinstance(each, Tensor) for each in values)


def _unwrapped(function: Function) -> Function:
    """newir's functions are exported in wrappers, which accept other spellings of their arguments."""
    return inspect.unwrap(function) if type(function) is FunctionType and is_newir(function.__module__) else function
