"""Calls from converted code to code that is not converted, which must not be handed anything that it would misread."""

from __future__ import annotations

import datetime
import random
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from newir.dygraph import Tensor
from newir.dygraph.conversion import builtins, mathematics  # noqa: F401  (they register replacements)
from newir.dygraph.conversion.arrays import to_list, to_numpy
from newir.dygraph.conversion.control import require_own, require_whole
from newir.dygraph.conversion.converter import current, refuse
from newir.dygraph.conversion.indexing import pop
from newir.dygraph.conversion.names import BY_NAME, READ_ARGUMENTS, Names
from newir.dygraph.conversion.objects import is_layer, is_plain
from newir.dygraph.conversion.replacements import call_replacement
from newir.dygraph.conversion.values import Choice, Unusable, has_dynamic_length, may_be_missing, segment_in, tensors_in

#: These only keep what they are given, or ask what it is.
_KEEPERS = frozenset({
    "append", "extend", "insert", "update", "setdefault", "setattr", "dict", "SimpleNamespace", "partial", "id", "type",
})  # fmt: skip
#: These never call what they are given.
_INSPECTORS = (isinstance, issubclass, callable, len, getattr, hasattr, enumerate, zip, list, tuple, print)
#: The methods of a list that work whatever its length is.
_ANY_LENGTH = frozenset({"append", "extend", "copy", "clear"})
#: The methods that advance an iterator or a file.
_ADVANCING = frozenset({"__next__", "send", "read", "readline"})
_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)


def call_unconverted(function: Callable[..., Any], /, *args: object, **kwargs: object) -> object:
    """Call a class of the user's, or a function whose source is not to be had."""
    current().escape([each for each in _leaves([function, args, kwargs]) if callable(each)])
    return function(*args, **kwargs)


def call_library(function: Callable[..., Any], /, *args: Any, **kwargs: object) -> object:
    """Call a library's function, or its replacement. A dynamic value that it would misread is refused."""
    name = getattr(function, "__name__", "")
    owner: Any = getattr(function, "__self__", None)
    _require_repeatable(function, name, owner)
    if has_dynamic_length(owner) and not _works_at_any_length(name, args):
        return pop(owner, *args) if name == "pop" else segment_in(owner).refuse()
    if name in BY_NAME and len(args) > 1 and type(args[1]) is str:
        _note_computed_name(name, args[0], args[1])
    if isinstance(owner, Tensor) and name in ("numpy", "tolist") and not args and not kwargs:
        return to_numpy(owner) if name == "numpy" else to_list(owner)
    if hasattr(type(function), "cache_info"):
        return _call_memoized(function, args, kwargs)
    if name in _KEEPERS:
        return function(*args, **kwargs)
    for key, value in (*enumerate(args), *kwargs.items()):
        if type(value) is Choice and function is not isinstance:
            return value.each(lambda option: _call_with(function, args, kwargs, key, option))  # noqa: B023
    result = call_replacement(function, args, kwargs)
    if result is not NotImplemented:
        return result
    if function in (hasattr, getattr) and may_be_missing(getattr(args[0], args[1], None)):
        refuse(f"whether there is a {args[1]!r} depends on a tensor", "set it on every path, to None if need be")
    require_whole(owner)
    if name in _ADVANCING:
        require_own(owner)
    if isinstance(owner, Unusable):
        owner.refuse()
    for value in (*args, *kwargs.values()):
        _require_ordinary(value)
        if function is not print:
            require_own(value)
    if function not in _INSPECTORS:
        _hand_over(name, [args, kwargs])
    return function(*args, **kwargs)


def _works_at_any_length(method: str, args: tuple[object, ...]) -> bool:
    inserts_at_front = method == "insert" and type(args[0]) is int and args[0] == 0
    return method in _ANY_LENGTH or inserts_at_front


def _call_memoized(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    """Call a `functools.lru_cache`, and keep traced tensors out of it, since it outlives the trace."""
    if list(tensors_in([args, kwargs])):
        return current().converted(function.__wrapped__)(*args, **kwargs)
    with current().suspended():
        return function(*args, **kwargs)


def _call_with(
    function: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object], key: object, value: object
) -> object:
    """Call it with one argument replaced."""
    if isinstance(key, int):
        return call_library(function, *args[:key], value, *args[key + 1 :], **kwargs)
    return call_library(function, *args, **{**kwargs, str(key): value})


def _note_computed_name(function_name: str, owner: object, attribute: str) -> None:
    """Record a call such as `getattr(owner, attribute)`, whose name the bytecode does not show."""
    trace = current()
    if function_name in ("setattr", "delattr"):
        trace.add_names(Names(stores={attribute}))
        trace.note_attribute_set(owner, attribute)
    else:
        trace.add_names(Names(loads={attribute}, used={attribute}))
        trace.note_attribute_read(owner, attribute)


def _hand_over(function_name: str, arguments: object) -> None:
    """Record what a library may do unseen: call the functions that it is given or, for a few, read every attribute."""
    objects = list(_leaves(arguments))
    if objects and function_name in READ_ARGUMENTS:
        current().add_names(Names(reflection={function_name}))
    current().escape([each for each in objects if callable(each) and not is_layer(each)])


def _leaves(tree: object, depth: int = 4) -> Iterator[object]:
    """The objects in some arguments that are neither data nor containers. `depth` ends a container's cycle."""
    if type(tree) is dict:
        tree = list(tree.values())
    if type(tree) is list or type(tree) is tuple:
        if depth > 0:
            for each in tree:
                yield from _leaves(each, depth - 1)
    elif not is_plain(tree) and not isinstance(tree, (Tensor, np.ndarray)):
        yield tree


def _require_ordinary(value: object) -> None:
    require_whole(value)
    if isinstance(value, Unusable):
        value.refuse()
    if has_dynamic_length(value):
        segment_in(value).refuse()


def _require_repeatable(function: object, name: str, owner: object) -> None:
    """Refuse a call that gives something new each time, since the program would keep its first result for ever."""
    module = owner.__name__ if isinstance(owner, ModuleType) else getattr(function, "__module__", None) or ""
    if isinstance(owner, _GENERATORS) or module in ("secrets", "uuid") or name == "urandom":
        refuse(f"{name}() would be drawn only once", "draw with newir.rand and its kin, or pass the value as a tensor")
    is_clock = (module == "time" and name != "sleep") or owner is datetime.datetime or owner is datetime.date
    if is_clock or function is input or function is open or (name == "seed" and module.startswith("newir")):
        refuse(f"{name}() would be called only once", "call it outside the converted function")
