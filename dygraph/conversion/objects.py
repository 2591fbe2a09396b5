"""What kind of Python object something is: plain data, the user's own, a library's, or a layer."""

from __future__ import annotations

import functools
import sys
import sysconfig
from abc import ABC
from collections.abc import Mapping
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

_PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...)})
#: The objects that are made of others, by the attributes that hold those.
_PARTS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    BuiltinMethodType: ("__name__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),  # noqa: TID251
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
}
#: The modules whose classes add no state to a subclass.
_STATELESS = ("abc", "typing", "argparse")
#: The dicts in which a layer keeps those of its attributes that are parameters, layers and buffers.
LAYER_TABLES = ("_parameters", "_sub_layers", "_buffers")


class AnyLayer(ABC):  # noqa: B024
    """Stands for `newir.nn.Layer`, which lies above this package. `newir.jit` registers it."""


def is_layer(value: object) -> bool:
    return issubclass(type(value), AnyLayer)


def is_plain(value: object) -> bool:
    """Whether it is immutable, and refers to no other object."""
    return type(value) in _PLAIN or issubclass(type(value), (np.generic, np.dtype))


def same_plain(a: object, b: object) -> bool:
    """Equality by which 1 is not 1.0, 0.0 is not -0.0, and a NaN is itself."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    return repr(a) == repr(b) if isinstance(a, (float, np.inexact)) else bool(a == b)


def part_names(kind: type) -> tuple[str, ...]:
    """The attributes that are all there is to such an object. A class of newir's lists them as `_parts`."""
    return _PARTS.get(kind) or (getattr(kind, "_parts", ()) if is_newir(kind.__module__) else ())


def is_newir(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] == "newir"


@functools.lru_cache(maxsize=4096)
def is_library(module: str | None) -> bool:
    """Whether a module is newir, Python's own, or an installed one that makes no use of newir."""
    if is_newir(module) or module in sys.builtin_module_names:
        return True
    loaded = sys.modules.get(module or "")
    if is_newir(type(loaded).__module__):  # one of those that `import paddle` gives
        return True
    space = getattr(loaded, "__dict__", {})
    file = space.get("__file__") or ""
    if "site-packages" not in file and "dist-packages" not in file:
        return file.startswith(sysconfig.get_path("stdlib"))
    return not any(map(_comes_from_newir, list(space.values())))


def _comes_from_newir(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, ModuleType):
        return is_newir(value.__name__) or is_newir(kind.__module__)
    if issubclass(kind, type):
        return any(is_newir(base.__module__) for base in value.__mro__)
    return kind is FunctionType and is_newir(value.__module__)


def is_users(function: FunctionType) -> bool:
    return not is_library(function.__globals__.get("__name__"))


def is_record(kind: type) -> bool:
    """Whether the attributes of an instance are all its state."""
    return kind is SimpleNamespace or all(base.__module__ in _STATELESS for base in library_bases(kind))


def sorted_keys(mapping: Mapping[object, object]) -> list[Any]:
    """The order in which Paddle flattens a dict. Keys that cannot be compared keep their order."""
    try:
        return sorted(mapping)
    except TypeError:
        return list(mapping)


def library_bases(kind: type) -> list[type]:
    """The classes of libraries that it inherits from, or is. `object` does not count."""
    return [each for each in kind.__mro__[:-1] if is_library(each.__module__)]
