"""The other ways in which Paddle 3 lets arguments be written. The functions themselves have Paddle 2's."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from types import FunctionType
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from newir.dygraph import Number, Tensor, rebind
from newir.support.errors import require

Arguments: TypeAlias = tuple[Any, ...]
F = TypeVar("F", bound=Callable[..., Any])

#: For each newer keyword, the parameters that it may mean. It is the first of these that the function has.
_KEYWORDS = {
    "input": ("x", "arr"),
    "tensors": ("x",),
    "other": ("y",),
    "exponent": ("y",),
    "target": ("label",),
    "dim": ("axis",),
    "dims": ("axis", "perm", "repeat_times"),
    "start_dim": ("start_axis",),
    "end_dim": ("stop_axis",),
    "size": ("shape",),
    "sizes": ("shape",),
    "end": ("stop",),
    "steps": ("num",),
    "eps": ("epsilon",),
    "ord": ("p",),
    "lambd": ("threshold",),
    "return_indices": ("return_mask",),
    "device": ("place",),
}
#: These say what to do with the result.
_FOR_THE_RESULT = ("out", "device", "requires_grad", "pin_memory")
_NEWER = frozenset([*_KEYWORDS, *_FOR_THE_RESULT])
#: With `dim`, other libraries return something else from these, so Paddle 3 refuses it too.
_AMBIGUOUS = ("max", "min", "split")


def renamed(keywords: Mapping[str, Any], parameters: Collection[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for keyword, value in keywords.items():
        meanings = () if keyword in parameters else _KEYWORDS.get(keyword, ())
        name = next((each for each in meanings if each in parameters), keyword)
        if name in found:
            raise TypeError(f"the argument {name!r} is given twice, once under another name")
        found[name] = value
    return found


def _is_integer(value: object) -> bool:
    return isinstance(value, (int, np.integer, Number))


def _with_sizes_listed(start: int, arguments: Arguments) -> Arguments:
    """`x.reshape(2, 3)` is `x.reshape([2, 3])`."""
    sizes = arguments[start:]
    is_spread = any(map(_is_integer, sizes)) and all(_is_integer(each) or isinstance(each, Tensor) for each in sizes)
    return (*arguments[:start], list(sizes)) if is_spread else arguments


def _with_all_axes(arguments: Arguments) -> Arguments:
    """`x.transpose(0, 1)` swaps two axes."""
    if len(arguments) != 3 or not _is_integer(arguments[1]):
        return arguments
    x, first, second = arguments
    order = list(range(x.ndim))
    require(all(-x.ndim <= axis < x.ndim for axis in (first, second)), f"a {x._type} has no axes {first} and {second}")
    order[first], order[second] = order[second], order[first]
    return x, order


_POSITIONAL: dict[str, Callable[[Arguments], Arguments]] = {
    **dict.fromkeys(["empty", "ones", "rand", "randn", "zeros"], functools.partial(_with_sizes_listed, 0)),
    **dict.fromkeys(["expand", "permute", "reshape", "tile", "view"], functools.partial(_with_sizes_listed, 1)),
    "transpose": _with_all_axes,
}


def _call_with_newer_keywords(function: Callable[..., Any], arguments: Arguments, keywords: dict[str, Any]) -> Any:
    parameters = inspect.signature(function).parameters
    if function.__name__ not in _AMBIGUOUS:
        keywords = renamed(keywords, parameters)
    options = {key: keywords.pop(key) for key in _FOR_THE_RESULT if key in keywords and key not in parameters}
    result = function(*arguments, **keywords)
    if not any(each is not None for each in options.values()):
        return result
    require(
        isinstance(result, Tensor), f"{function.__name__} gives no single tensor, so it takes no {', '.join(options)}"
    )
    if options.get("device") is not None:
        result = result.to(options["device"])
    if options.get("requires_grad"):
        result.stop_gradient = False
    return result if options.get("out") is None else rebind(options["out"], result)


def respelled(function: F, name: str | None = None) -> F:
    """The function, which also takes Paddle 3's spellings."""
    adapt = _POSITIONAL.get(name or function.__name__)

    @functools.wraps(function)
    def either(*arguments: Any, **keywords: Any) -> Any:
        if adapt is not None:
            arguments = adapt(arguments)
        if _NEWER.isdisjoint(keywords):
            return function(*arguments, **keywords)
        return _call_with_newer_keywords(function, arguments, keywords)

    return cast(F, either)


def respell_exports(space: dict[str, Any], names: Iterable[str]) -> None:
    """Replace the functions of a package's globals. Each new one is named for its place there, so that it pickles."""
    for name in names:
        if isinstance(space[name], FunctionType):
            function = space[name] = respelled(space[name], name)
            function.__name__ = function.__qualname__ = name
            function.__module__ = space["__name__"]
