"""What a call in converted code really calls."""

from __future__ import annotations

import datetime
import functools
import random
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from newir.dygraph import is_tracing
from newir.dygraph.conversion.builtins import REPLACEMENTS
from newir.dygraph.conversion.control import require_own, require_whole
from newir.dygraph.conversion.converter import refuse
from newir.dygraph.conversion.indexing import pop
from newir.dygraph.conversion.source import converted, is_library, is_users
from newir.dygraph.conversion.values import Choice, Unusable, is_spilled, may_be_missing, spill_in
from newir.nn import RNN, Layer

#: These only keep what they are given, or ask what it is.
_KEEPERS = {
    "append",
    "extend",
    "insert",
    "update",
    "setdefault",
    "setattr",
    "dict",
    "SimpleNamespace",
    "partial",
    "id",
    "type",
}
_ANY_LENGTH = {"append", "extend", "copy", "clear"}
#: Those of newir's own functions that loop over a size, and so are converted like the user's.
_LOOPING = {RNN.forward}
_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)


def callee(function: Any) -> Any:
    if not is_tracing():
        return function
    from newir.dygraph.conversion import runtime

    kind = type(function)
    if kind is FunctionType and (is_users(function) or function in _LOOPING):
        return converted(function, runtime)
    if (
        kind is MethodType
        and type(inner := function.__func__) is FunctionType
        and (is_users(inner) or inner in _LOOPING)
    ):
        return MethodType(callee(function.__func__), function.__self__)
    if kind is functools.partial:
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if not isinstance(function, type) and type(call := getattr(kind, "__call__", None)) is FunctionType:  # noqa: B004
        return MethodType(callee(call), function) if is_users(call) else function
    is_own_class = isinstance(function, type) and not is_library(function.__module__)
    return function if is_own_class or isinstance(function, Layer) else functools.partial(_call_library, function)


def _call_library(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Code that is not converted must not be handed anything that it would misread."""
    name = getattr(function, "__name__", "")
    owner: Any = getattr(function, "__self__", None)
    _require_repeatable(function, name, owner)
    if is_spilled(owner) and name not in _ANY_LENGTH and not (name == "insert" and repr(args[0]) == "0"):
        return pop(owner, *args) if name == "pop" else spill_in(owner).refuse()
    if name in _KEEPERS:
        return function(*args, **kwargs)
    for key, value in (*enumerate(args), *kwargs.items()):
        if type(value) is Choice and function is not isinstance:
            return value.each(lambda option: _call_with(function, args, kwargs, key, option))  # noqa: B023
    if (replacement := REPLACEMENTS.get(id(function))) and (
        found := replacement(*args, **kwargs)
    ) is not NotImplemented:
        return found
    if function in (hasattr, getattr) and may_be_missing(getattr(args[0], args[1], None)):
        refuse(f"whether there is a {args[1]!r} depends on a tensor", "set it on every path, to None if need be")
    for value in (owner, *args, *kwargs.values()):
        require_whole(value)
        if value is not owner or name in ("__next__", "send", "read", "readline"):
            require_own(value if function is not print else None)
        if isinstance(value, Unusable) or (value is not owner and is_spilled(value)):
            (value if isinstance(value, Unusable) else spill_in(value)).refuse()
    return function(*args, **kwargs)


def _call_with(function: Any, args: Any, kwargs: dict[str, Any], key: Any, value: Any) -> Any:
    if isinstance(key, str):
        return _call_library(function, *args, **{**kwargs, key: value})
    return _call_library(function, *args[:key], value, *args[key + 1 :], **kwargs)


def _require_repeatable(function: Any, name: str, owner: Any) -> None:
    """A program would keep for ever what such a call gave once."""
    module = owner.__name__ if isinstance(owner, ModuleType) else getattr(function, "__module__", None) or ""
    if isinstance(owner, _GENERATORS) or module in ("secrets", "uuid") or name == "urandom":
        refuse(f"{name}() would be drawn only once", "draw with newir.rand and its kin, or pass the value as a tensor")
    is_clock = (module == "time" and name != "sleep") or (
        owner in (datetime.datetime, datetime.date) if isinstance(owner, type) else False
    )
    if is_clock or function is input or function is open or (name == "seed" and module.startswith("newir")):
        refuse(f"{name}() would be called only once", "call it outside the converted function")
