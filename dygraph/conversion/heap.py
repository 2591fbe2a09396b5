"""All the Python state that some functions can reach: their cells and globals, and from there whatever they name.

No code of the user's runs to find it. It is what a branch may change, and what a converted program depends on.
"""

from __future__ import annotations

import enum
import functools
import operator
import os
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextvars import ContextVar
from types import BuiltinMethodType, CellType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from newir.dygraph import Tensor
from newir.dygraph.conversion import holders
from newir.dygraph.conversion.holders import Holder, dict_type, sequence_type, slots_of
from newir.dygraph.conversion.names import Names, names_in
from newir.dygraph.conversion.source import is_library, is_newir, is_users
from newir.nn.layer import Layer

PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...))
_LAYER_STATE = {"_parameters", "_sub_layers", "_buffers", "_forward_pre_hooks", "_forward_post_hooks", "forward"}
_LAYER_OWN = {"_full_name", "_converted"}
#: The modules whose objects are not looked into, and those whose objects' own state cannot change a result.
_MACHINERY = tuple(f"newir.{part}" for part in ("jit", "dygraph", "ir", "executor", "translator", "support", "model"))
_INERT = ("logging", "threading", "enum", "io", "_io", "pathlib", "typing", "unittest", "_pytest", "tqdm", "rich")
_AT_BIRTH = {"__init__", "__new__", "__post_init__"}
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


def is_plain(value: Any) -> bool:
    return type(value) in PLAIN or isinstance(value, (np.generic, np.dtype))


def same_plain(a: Any, b: Any) -> bool:
    """1 is not 1.0, 0.0 is not -0.0, and a NaN is itself."""
    return a is b or (type(a) is type(b) and (repr(a) == repr(b) if isinstance(a, (float, np.inexact)) else a == b))


class Route(NamedTuple):
    """How an object was reached: a variable of the guard that holds it, and a path for the user to read."""

    variable: str = ""
    path: str = ""


class Heap:
    """`expect` and `follow` are told each fact that the walk relies on. `Guards` turns those into code."""

    def __init__(self, roots: Iterable[tuple[Route, Any]], names: Names | None = None) -> None:
        self.names = names or Names()
        self.objects: dict[int, tuple[Route, Any]] = {}
        self.holders: dict[int, Holder] = {}
        self._queue = deque(roots)
        self._spaces: dict[Any, tuple[Route, Mapping[str, Any], Callable[[], Collection[str]], set[str]]] = {}
        self._global_names: dict[int, set[str]] = {}
        while self._queue:
            while self._queue:
                self.visit(*self._queue.popleft())
            for each in list(self._spaces.values()):
                self._read_space(*each)
        for route, _, wanted, found in self._spaces.values():
            self.expect(route, "{0}.keys().isdisjoint({1})", frozenset(wanted()) - found)

    def expect(self, route: Route, fact: str, *constants: Any) -> None:
        """A condition in Python on the object, `{0}`, and the constants."""

    def follow(self, route: Route, access: str, label: str, *constants: Any) -> Route:
        return route

    def entry(self, route: Route, space: Any, name: str, value: Any) -> None:
        """An attribute, a global or a cell."""
        self._queue.append((route, value))

    def tensor(self, route: Route, tensor: Tensor) -> None:
        pass

    def is_ignored(self, space: Any, name: str) -> bool:
        return False

    def _part(self, route: Route, value: Any, name: str) -> None:
        self._queue.append((self.follow(route, f"{{0}}.{name}", ""), getattr(value, name)))

    def _hold(self, route: Route, holder: Holder) -> None:
        self.holders.setdefault(id(holder.target), holder)
        self.objects.setdefault(id(holder.target), (route, holder.target))

    def visit(self, route: Route, value: Any) -> None:
        kind = type(value)
        if is_plain(value):
            fact = "{0} is {1}" if value is None or kind is bool else "{0} is {1} or {2}({0}, {1})"
            return self.expect(route, fact, value, same_plain)
        if id(value) in self.objects and kind not in (tuple, MethodType, BuiltinMethodType):
            return self.expect(route, f"{{0}} is {self.objects[id(value)][0].variable}")
        self.objects.setdefault(id(value), (route, value))
        if issubclass(kind, (type, ModuleType)):
            self.expect(route, "{0} is {1}", value)
            return self._class(route, value, _AT_BIRTH) if issubclass(kind, type) else self._module(route, value)
        self.expect(route, "type({0}) is {1}", kind)
        if issubclass(kind, Tensor):
            self.tensor(route, value)
            for name in vars(value).keys() & self.names.loads:
                if not name.startswith("_") and name != "inplace_version":
                    self._part(route, value, name)
        elif kind is FunctionType:
            self._function(route, value)
        elif parts := _PARTS.get(kind) or (is_newir(kind.__module__) and getattr(kind, "_parts", ())):
            for name in parts:
                self._part(route, value, name)
        else:
            self._instance(route, value, self._container(route, value))

    def _container(self, route: Route, value: Any) -> bool:
        kind = type(value)
        if issubclass(kind, (list, tuple, deque)):
            base = sequence_type(value)
            if base is not tuple:
                self._hold(route, holders.Items(value))
            self._elements(route, "{0}" if kind is base else "{1}.__iter__({0})", base, list(base.__iter__(value)))
        elif issubclass(kind, dict):
            self._hold(route, Holder(value))
            entries = self.holders[id(value)].read() if kind is not dict else value
            if kind is dict and not value:
                self.expect(route, "not {0}")
            else:
                self.expect(route, "[*{1}.keys({0})] == {2}", dict_type(value), list(entries))
                self._elements(route, "{1}.values({0})", dict_type(value), list(entries.values()), list(entries))
        elif kind is MappingProxyType:
            self._queue.append((self.follow(route, "dict({0})", ""), dict(value)))
        elif kind is ContextVar:
            self._queue.append((self.follow(route, "{0}.get(None)", ""), value.get(None)))
        elif issubclass(kind, (set, frozenset)):
            if kind is not frozenset:
                self._hold(route, holders.Members(value))
            self.expect(route, "{0} == {1}", frozenset(value))
        elif issubclass(kind, (np.ndarray, bytearray)):
            if kind is not bytearray:
                self._hold(route, holders.Elements(value))
            self.expect(route, "{1}({2}({0}), {3})", holders.same_array, np.asarray, np.array(value))
        else:
            return False
        return True

    def _elements(self, route: Route, access: str, base: type, items: list[Any], keys: Sequence[Any] = ()) -> None:
        listed = self.follow(route, f"[*{access}]", "", base)
        self.expect(listed, "len({0}) == {1}", len(items))
        if len(items) > 8 and all(map(is_plain, items)):
            return self.expect(
                listed, "all(map({1}, {0}, {3})) or all(map({2}, {0}, {3}))", operator.is_, same_plain, items
            )
        for index, item in enumerate(items):
            label = f"[{keys[index]!r}]" if keys and is_plain(keys[index]) else f"[{index}]"
            self._queue.append((self.follow(listed, f"{{0}}[{index}]", label), item))

    def _function(self, route: Route, function: FunctionType) -> None:
        code = function.__code__
        self.expect(route, "{0}.__code__ is {1} and {0}.__globals__ is {2}", code, function.__globals__)
        for index, (name, cell) in enumerate(zip(code.co_freevars, function.__closure__ or ())):
            self._cell(self.follow(route._replace(path=""), f"{{0}}.__closure__[{index}]", name), cell, name)
        if not is_users(function):
            return
        self.names.add(names := names_in(code))
        self._part(route, function, "__defaults__")
        self._part(route, function, "__kwdefaults__")
        self._attributes(route, function, self._named)
        wanted = self._globals(self.follow(route._replace(path=""), "{0}.__globals__", ""), function.__globals__)
        wanted |= names.global_loads | names.global_stores
        wanted |= function.__globals__.keys() if names.reflection & {"globals", "eval", "exec"} else set()
        for name in sorted(names.imports & sys.modules.keys()):
            self._queue.append((self.follow(Route(), "{1}[{2}]", name, sys.modules, name), sys.modules[name]))

    def _cell(self, route: Route, cell: CellType, name: str) -> None:
        if id(cell) in self.objects:
            return self.visit(route, cell)
        self._hold(route, holder := holders.Cell(cell, [name]))
        if not (contents := holder.read()):
            return self.expect(route, "{0} == {1}", CellType())
        self.entry(self.follow(route, "{0}.cell_contents", ""), cell, name, contents[holders.CONTENTS])

    def _globals(self, route: Route, space: dict[str, Any]) -> set[str]:
        """The names that are wanted of it, to which the caller adds."""
        wanted = self._global_names.setdefault(id(space), set())
        self._hold(route, Holder(space, wanted))
        self._spaces.setdefault(id(space), (route, space, lambda: wanted, set()))
        return wanted

    def _module(self, route: Route, module: ModuleType) -> None:
        if module is os:
            environment = {"environ": vars(os.environ)["_data"], "getenv": vars(os.environ)["_data"]}
            self._space(self.follow(route, "{1}", "", environment), environment, lambda: self.names.loads)
        elif not is_library(module.__name__):
            wanted = self._globals(self.follow(route, "{0}.__dict__", ""), space := vars(module))

            def named() -> set[str]:
                wanted.update(name for name in self._named(space) if not name.startswith("__"))
                return wanted

            self._spaces[id(space)] = (*self._spaces[id(space)][:2], named, self._spaces[id(space)][3])

    def _class(self, route: Route, kind: type, extra: Collection[str] = ()) -> None:
        for owner in kind.__mro__:
            if is_library(owner.__module__) or (owner, bool(extra)) in self._spaces:
                continue
            place = self.follow(Route(), "{1}", owner.__name__, owner)
            self._hold(place, holders.Class(owner))
            special = {
                name for name, each in vars(owner).items() if name.startswith("__") and type(each) is FunctionType
            }
            special = (special - _AT_BIRTH - {"__repr__", "__str__", "__annotate_func__"}) | {"forward", *extra}

            def named(space: Mapping[str, Any] = vars(owner), special: set[str] = special) -> set[str]:
                return special | {name for name in self._named(space) if not name.startswith(("__", "_abc_"))}

            space = self.follow(place, "{0}.__dict__", ""), vars(owner), named, set[str]()
            self._spaces[owner, bool(extra)] = space
            self._no_new_names(*space[:2])

    def _instance(self, route: Route, value: Any, is_container: bool) -> None:
        kind = type(value)
        bases = [each for each in kind.__mro__ if each is not object and is_library(each.__module__)]
        is_open = isinstance(value, (Layer, SimpleNamespace)) or all(
            each.__module__ in ("abc", "typing", "argparse") for each in bases
        )
        if not is_container and (kind is object or not is_open):  # it may have state that cannot be seen
            is_value = bases[:1] == [kind] and kind.__hash__ is not None and not isinstance(value, enum.Enum)
            self.expect(route, "{0} is {1} or {0} == {1}" if is_value else "{0} is {1}", value)
        if isinstance(value, Layer):
            is_stock = bases != [Layer]
            self._attributes(route, value, lambda own: self._named(own, is_stock) - _LAYER_OWN | _LAYER_STATE)
        elif not kind.__module__.startswith(_MACHINERY):  # a library's methods read what the user's code never names
            is_opaque = not is_open and not any(each.__module__.startswith(_INERT) for each in bases)
            self._attributes(route, value, lambda own: self._named(own, is_opaque))
        if bases[:1] != [kind] and (slots := slots_of(value)):
            self._hold(route, holders.Slots(value))
            self._space(self.follow(route, "{1}({0})", "", slots_of), slots, lambda: self._named(slots))
        self._class(route, kind)

    def _attributes(self, route: Route, value: Any, wanted: Callable[[Any], Collection[str]]) -> None:
        if type(value).__dictoffset__ and (own := object.__getattribute__(value, "__dict__")) is not value:
            plain = not isinstance(type(value).__getattribute__, FunctionType)
            place = self.follow(route, "{0}.__dict__" if plain else "object.__getattribute__({0}, '__dict__')", "")
            self._hold(place, Holder(own))
            self._space(place, own, lambda: wanted(own))
            self._no_new_names(place, own)

    def _no_new_names(self, route: Route, space: Mapping[str, Any]) -> None:
        """Code that computes a name may have looked for one that is not there yet."""
        if self.names.reflection:
            self.expect(route, "{0}.keys() <= {1}", frozenset(space) | self.names.stores | _LAYER_OWN)

    def _named(self, space: Mapping[str, Any], everything: bool = False) -> set[str]:
        named = self.names.loads | self.names.stores
        return named | set(space) if everything or self.names.reflection else named

    def _space(self, route: Route, space: Mapping[str, Any], wanted: Callable[[], Collection[str]]) -> None:
        self._spaces.setdefault(id(space), (route, space, wanted, set()))

    def _read_space(
        self, route: Route, space: Mapping[str, Any], wanted: Callable[[], Collection[str]], found: set[str]
    ) -> None:
        for name in sorted(set(wanted()) - found):
            if self.is_ignored(space, name):
                found.add(name)
            elif name in space:
                found.add(name)
                label = f".{name}" if route.path else name
                self.entry(self.follow(route, "{0}[{1}]", label, name), space, name, space[name])


class Snapshot:
    """The contents of every holder that some objects can reach, at one moment."""

    def __init__(self, roots: Sequence[Any]) -> None:
        self.heap = Heap((Route(), root) for root in roots)
        self.holders = self.heap.holders
        self.before = {key: holder.read() for key, holder in self.holders.items()}

    def __contains__(self, value: Any) -> bool:
        return id(value) in self.heap.objects

    def undo(self) -> dict[int, dict[Any, Any]]:
        """Put everything back. Returns what each holder that had changed held."""
        changes = {}
        for key, holder in self.holders.items():
            if holder.changed_keys(self.before[key], now := holder.read()):
                changes[key] = now
                holder.restore(self.before[key])
        return changes
