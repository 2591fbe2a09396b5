"""Everything that rewritten code calls. `syntax` writes those calls."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType, MethodType
from typing import Any, TypeVar, cast

from newir.dygraph.conversion.arrays import ArrayAttributes, HostArray
from newir.dygraph.conversion.calls import call_library, call_unconverted
from newir.dygraph.conversion.control import branch, for_loop, lazy_and, lazy_or, negation, truth, while_loop
from newir.dygraph.conversion.converter import Converter, current
from newir.dygraph.conversion.indexing import indexed, is_among, is_equal, is_same, multiplied
from newir.dygraph.conversion.objects import is_layer, is_library, is_users
from newir.dygraph.conversion.source import converted, is_converted
from newir.dygraph.modes import modes

__all__ = [
    "branch",
    "callee",
    "catching",
    "describing",
    "for_loop",
    "indexed",
    "is_among",
    "is_equal",
    "is_same",
    "lazy_and",
    "lazy_or",
    "multiplied",
    "negation",
    "reading",
    "setting",
    "truth",
    "while_loop",
]  # fmt: skip

T = TypeVar("T")

#: Those of newir's own functions that loop over a size, and so are converted like the user's. `newir.jit` adds them.
CONVERTED_LIBRARY_FUNCTIONS: set[Callable[..., Any]] = set()


def callee(function: Any) -> Any:
    """What a call of `function` in converted code really calls."""
    if not isinstance(modes.trace, Converter):
        return function
    kind = type(function)
    if _is_convertible(function):
        return _entered(function)
    if kind is MethodType and _is_convertible(function.__func__):
        return MethodType(_entered(function.__func__), function.__self__)
    if kind is functools.partial:
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if isinstance(function, type):
        return functools.partial(call_library if is_library(function.__module__) else call_unconverted, function)
    call = getattr(kind, "__call__", None)  # noqa: B004
    if type(call) is FunctionType:
        return MethodType(_entered(call), function) if is_users(call) else function
    return function if is_layer(function) else functools.partial(call_library, function)


def _is_convertible(function: object) -> bool:
    return type(function) is FunctionType and (is_users(function) or function in CONVERTED_LIBRARY_FUNCTIONS)


def _entered(function: FunctionType) -> Callable[..., Any]:
    """Rewrite a function that is about to be called, and let the snapshots see what it can reach."""
    rewritten = converted(function, sys.modules[__name__])
    if is_users(function):
        current().enter(function, rewritten.__code__)
    if is_converted(rewritten.__code__):
        return rewritten
    if rewritten is function:
        current().without_source.add(function.__code__)
    return functools.partial(call_unconverted, rewritten)


def reading(owner: object, name: str) -> object:
    """Comes before each read of an attribute, and gives the object to read it from."""
    if isinstance(modes.trace, Converter):
        modes.trace.note_attribute_read(owner, name)
    return ArrayAttributes(cast(HostArray, owner)) if issubclass(type(owner), HostArray) else owner


def setting(owner: T, name: str) -> T:
    """Comes before each assignment to an attribute."""
    if isinstance(modes.trace, Converter):
        modes.trace.note_attribute_set(owner, name)
    return owner


@contextmanager
def catching() -> Iterator[None]:
    """Surrounds the body of a `try` that has handlers."""
    trace = modes.trace
    if not isinstance(trace, Converter):
        yield
        return
    trace.catching += 1
    try:
        yield
    finally:
        trace.catching -= 1


def describing(make_error: Callable[[], T]) -> T:
    """Makes the exception of a `raise`, whose message may mention dynamic numbers."""
    trace = modes.trace
    if not isinstance(trace, Converter):
        return make_error()
    trace.describing += 1
    try:
        return make_error()
    finally:
        trace.describing -= 1
