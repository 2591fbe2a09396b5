"""The Python state that a trace can reach. A branch may change it, and a converted program depends on it.

The walk starts from some roots and goes into containers, but follows only the attributes and globals that code names.
It grows as the trace runs: a function adds its names just before it is first called, when nothing that only it can
reach has been changed yet. So a function that is never called costs nothing, and each entry is visited once.

Conversion sees the calls of converted code alone. A function that *escapes* to other code, as a property, an operator
or a callback does, may be called unseen. It adds its names at once, and whatever it finds under them escapes too.

No code of the user's runs during the walk.
"""

from __future__ import annotations

import enum
import functools
import operator
import os
import sys
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np

from newir.dygraph import Tensor
from newir.dygraph.conversion import mutables
from newir.dygraph.conversion.mutables import Mutable, dict_type, sequence_type, slots_of
from newir.dygraph.conversion.names import Names, names_in
from newir.dygraph.conversion.objects import (
    LAYER_TABLES,
    AnyLayer,
    is_layer,
    is_library,
    is_plain,
    is_record,
    is_users,
    library_bases,
    part_names,
    same_plain,
)
from newir.dygraph.conversion.source import is_converted

#: What calling a layer reads of it, and the attributes that cannot change what it gives.
_LAYER_STATE = frozenset({*LAYER_TABLES, "_forward_pre_hooks", "_forward_post_hooks", "forward"})
LAYER_BOOKKEEPING = frozenset({"_full_name", "_converted", "_weight_attr", "_bias_attr", "_param_attr", "_name"})
#: The modules whose objects are not looked into, and those whose objects' own state cannot change a result.
_MACHINERY = tuple(f"newir.{part}" for part in ("jit", "dygraph", "ir", "executor", "translator", "support", "model"))
_INERT = ("logging", "threading", "enum", "io", "_io", "pathlib", "typing", "unittest", "_pytest", "tqdm", "rich")
_CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__"})
#: The special methods that do not escape: conversion sees a call, and text is not worth guarding.
_SEEN_METHODS = _CONSTRUCTORS | {"forward", "__call__", "__repr__", "__str__", "__annotate_func__", "__init_subclass__"}
#: A list of more plain values than this is checked by one line of the guard.
_LONG = 8


class Route(NamedTuple):
    """How an object was reached: a variable of the guard that holds it, and a path for the user to read."""

    variable: str = ""
    path: str = ""


@dataclass
class Namespace:
    """The attributes of an object or a class, or the globals of a module."""

    route: Route
    entries: Mapping[str, Any]
    #: Whether reflection skips the functions, classes and modules in it, which would lead to all of a project.
    is_code: bool = False
    #: The names that the walk has looked up, whether or not they were there.
    visited: set[str] = field(default_factory=set)


class Heap:
    """The walk. It reports each fact that it relies on to `expect` and `follow`, which `Guards` turns into code."""

    def __init__(self, roots: Iterable[tuple[Route, object]]) -> None:
        self.names = Names(loads={"forward", "__call__"})
        self.objects: dict[int, tuple[Route, Any]] = {}
        self.mutables: dict[int, Mutable] = {}
        #: The namespaces whose entries are reached as attributes, by the id of their owner.
        self.namespaces: dict[int, list[Namespace]] = {}
        #: The globals of modules, by the id of their dict.
        self.globals: dict[int, Namespace] = {}
        #: The ids of the dicts that hold the attributes of an instance.
        self.attribute_tables: set[int] = set()
        #: The ids of those that the instance's own special methods may read any entry of.
        self.exposed: set[int] = set()
        #: By name: the namespaces that have an entry which no code has named yet, and the values that were visited.
        self._unnamed: dict[str, list[Namespace]] = defaultdict(list)
        self._named: dict[str, list[object]] = defaultdict(list)
        self._entered: set[tuple[int, CodeType]] = set()
        self._escaped: dict[int, object] = {}
        self._to_visit = deque(roots)
        self._to_escape: list[object] = []
        self._walk()

    # What the trace reports.

    def enter(self, function: FunctionType, code: CodeType) -> None:
        """Before a function is called. `code` is what will run: its own, or the rewritten function's."""
        self._enter(function, code)
        self._walk()

    def add_names(self, names: Names) -> None:
        """Before converted code uses names that it has computed."""
        self._add_names(names)
        self._walk()

    def escape(self, value: object) -> None:
        """Before a function or a class, or a container of those, is handed to code that is not converted."""
        self._to_escape.append(value)
        self._walk()

    # What a subclass is told.

    def expect(self, route: Route, fact: str, *constants: object) -> None:
        """Report a condition, in Python. In its text `{0}` is the object, and `{1}` and so on are the constants."""

    def follow(self, route: Route, access: str, label: str, *constants: object) -> Route:
        """Report an expression that leads from the object, `{0}`, to another. Returns the route of that one."""
        return route

    def entry(self, route: Route, owner: object, name: str, value: object) -> None:
        """Reach the value of an attribute, a global or a cell."""
        self._to_visit.append((route, value))

    def tensor(self, route: Route, tensor: Tensor) -> None:
        """Reach a tensor."""

    def track(self, route: Route, mutable: Mutable) -> None:
        """Reach a mutable object."""
        self.mutables.setdefault(id(mutable.target), mutable)
        self.objects.setdefault(id(mutable.target), (route, mutable.target))

    def is_ignored(self, entries: Mapping[str, object], name: str) -> bool:
        return False

    # Names.

    def _walk(self) -> None:
        while self._to_visit or self._to_escape:
            if self._to_visit:
                self._visit(*self._to_visit.popleft())
            else:
                self._escape(self._to_escape.pop())

    def _add_names(self, names: Names) -> None:
        """Follow some more names, in every namespace that has been met."""
        starts_reflecting = names.reflection and not self.names.reflection
        for name in sorted(names.unconverted - self.names.unconverted):
            self._to_escape += self._named.get(name, ())
        self.names.add(names)
        for name in sorted(self._unnamed.keys() & (names.loads | names.stores)):
            for namespace in self._unnamed.pop(name):
                self._look_up(namespace, name)
        if starts_reflecting:
            for name, namespaces in self._unnamed.items():
                for namespace in namespaces:
                    self._reflect(namespace, name)

    def _add_namespace(self, owner: object, namespace: Namespace, skipped: Collection[str] = ()) -> None:
        """Follow the entries that code has named, and keep the others until some code does."""
        self.namespaces.setdefault(id(owner), []).append(namespace)
        for name in list(namespace.entries):
            if name in self.names.loads or name in self.names.stores:
                self._look_up(namespace, name)
            elif name not in skipped:
                self._unnamed[name].append(namespace)
                if self.names.reflection:
                    self._reflect(namespace, name)

    def _reflect(self, namespace: Namespace, name: str) -> None:
        """Follow an entry that code may reach by a computed name."""
        value = namespace.entries.get(name)
        is_definition = callable(value) or isinstance(value, (ModuleType, property, staticmethod, classmethod))
        if not (namespace.is_code and is_definition):
            self._look_up(namespace, name)

    def _look_up(self, namespace: Namespace, name: str) -> None:
        if name in namespace.visited:
            return
        namespace.visited.add(name)
        entries = namespace.entries
        if name not in entries or self.is_ignored(entries, name):
            return
        label = f".{name}" if namespace.route.path else name
        self.entry(self.follow(namespace.route, "{0}[{1}]", label, name), entries, name, entries[name])
        self._named[name].append(entries[name])
        if name in self.names.unconverted:
            self._to_escape.append(entries[name])

    # Functions.

    def _function(self, route: Route, function: FunctionType) -> None:
        code = function.__code__
        self.expect(route, "{0}.__code__ is {1} and {0}.__globals__ is {2}", code, function.__globals__)
        for index, (name, cell) in enumerate(zip(code.co_freevars, function.__closure__ or ())):
            self._cell(self.follow(route._replace(path=""), f"{{0}}.__closure__[{index}]", name), cell, name)
        if is_users(function):
            self._part(route, function, "__defaults__")
            self._part(route, function, "__kwdefaults__")
            self._attributes(route, function)
            if is_converted(code):
                self._enter(function, code)
        elif not function.__globals__.get("__name__", "").startswith("newir.dygraph"):  # as a decorator's wrapper
            self._to_escape += _captured(function)

    def _enter(self, function: FunctionType, code: CodeType) -> None:
        """Follow what a function's code names: attributes, its globals, and the modules that it imports."""
        if not is_converted(code):
            self._to_escape += _captured(function)
        space = function.__globals__
        if (id(space), code) in self._entered:
            return
        self._entered.add((id(space), code))
        names = names_in(code)
        self._add_names(replace(names, reflection=set()) if _reflects_on_itself(code) else names)
        namespace = self._globals(space)
        wanted = names.global_loads | names.global_stores
        if names.reads_any_global:
            wanted |= {name for name in space if not name.startswith("__")}
            self._to_escape += [space[name] for name in wanted if name in space and not is_converted(code)]
        for name in sorted(wanted):
            self._look_up(namespace, name)
        for name in sorted(names.imports & sys.modules.keys()):
            self._to_visit.append((self.follow(Route(), "{1}[{2}]", name, sys.modules, name), sys.modules[name]))

    def _escape(self, value: Any) -> None:
        """Follow all that unconverted code may reach by calling this value, or anything in it."""
        kind = type(value)
        if is_plain(value) or issubclass(kind, (Tensor, ModuleType)) or id(value) in self._escaped:
            return
        self._escaped[id(value)] = value
        if kind is FunctionType:
            if is_users(value):
                self._enter(value, value.__code__)
            else:
                self._to_escape += _captured(value)
        elif issubclass(kind, type):
            self._class(value)
            self._escape_methods(value, {*_CONSTRUCTORS, *_called_unseen(value), "__call__"})
        elif parts := part_names(kind):
            self._to_escape += [getattr(value, name) for name in parts]
        elif issubclass(kind, (list, tuple, deque)):
            self._to_escape += sequence_type(value).__iter__(value)
        elif issubclass(kind, dict):
            self._to_escape += dict.values(value)
        else:
            self._escape_methods(kind, {"__call__"})

    def _escape_methods(self, kind: type, names: Collection[str]) -> None:
        for owner in kind.__mro__:
            for namespace in self.namespaces.get(id(owner), ()):
                for name in sorted(names):
                    self._look_up(namespace, name)
                    self._to_escape.append(namespace.entries.get(name))

    def _cell(self, route: Route, cell: CellType, name: str) -> None:
        if id(cell) in self.objects:
            return self._visit(route, cell)
        mutable = mutables.Cell(cell, [name])
        self.track(route, mutable)
        contents = mutable.read()
        if not contents:
            return self.expect(route, "{0} == {1}", CellType())
        self.entry(self.follow(route, "{0}.cell_contents", ""), cell, name, contents[mutables.CONTENTS])

    # Objects.

    def _visit(self, route: Route, value: Any) -> None:
        """Report an object's identity or its type, and go on to its parts."""
        kind = type(value)
        if is_plain(value):
            fact = "{0} is {1}" if value is None or kind is bool else "{0} is {1} or {2}({0}, {1})"
            return self.expect(route, fact, value, same_plain)
        if id(value) in self.objects and kind not in (tuple, MethodType, BuiltinMethodType):
            return self.expect(route, f"{{0}} is {self.objects[id(value)][0].variable}")
        self.objects.setdefault(id(value), (route, value))
        if issubclass(kind, (type, ModuleType)):
            self.expect(route, "{0} is {1}", value)
            return self._class(value) if issubclass(kind, type) else self._module(value)
        self.expect(route, "type({0}) is {1}", kind)
        if issubclass(kind, Tensor):
            self._tensor(route, value)
        elif kind is FunctionType:
            self._function(route, value)
        elif parts := part_names(kind):
            for name in parts:
                self._part(route, value, name)
            if kind in (property, functools.cached_property):  # noqa: TID251
                self._to_escape.append(value)
        else:
            self._instance(route, value, self._container(route, value))

    def _part(self, route: Route, value: object, name: str) -> None:
        self._to_visit.append((self.follow(route, f"{{0}}.{name}", ""), getattr(value, name)))

    def _tensor(self, route: Route, tensor: Tensor) -> None:
        """Visit a tensor, and those of its public attributes that code names. Most tensors have none."""
        self.tensor(route, tensor)
        for name in vars(tensor):
            if not name.startswith("_") and name != "inplace_version":
                namespace = Namespace(route._replace(variable=f"{route.variable}.__dict__"), vars(tensor))
                if name in self.names.loads:
                    self._look_up(namespace, name)
                else:
                    self._unnamed[name].append(namespace)

    def _container(self, route: Route, value: Any) -> bool:
        """Visit its elements. Returns whether it is a container."""
        kind = type(value)
        if issubclass(kind, (list, tuple, deque)):
            base = sequence_type(value)
            if base is not tuple:
                self.track(route, mutables.ListItems(value))
            self._elements(route, "{0}" if kind is base else "{1}.__iter__({0})", base, list(base.__iter__(value)))
        elif issubclass(kind, dict):
            self._dict(route, value)
        elif kind is MappingProxyType:
            self._to_visit.append((self.follow(route, "dict({0})", ""), dict(value)))
        elif kind is ContextVar:
            self._to_visit.append((self.follow(route, "{0}.get(None)", ""), value.get(None)))
        elif issubclass(kind, (set, frozenset)):
            if kind is not frozenset:
                self.track(route, mutables.SetMembers(value))
            self.expect(route, "{0} == {1}", frozenset(value))
        elif issubclass(kind, (np.ndarray, bytearray)):
            if kind is not bytearray:
                self.track(route, mutables.ArrayElements(value))
            self.expect(route, "{1}({2}({0}), {3})", mutables.same_array, np.asarray, np.array(value))
        else:
            return False
        return True

    def _dict(self, route: Route, value: dict[object, object]) -> None:
        mutable = Mutable(value)
        self.track(route, mutable)
        if type(value) is dict and not value:
            return self.expect(route, "not {0}")
        entries = mutable.read()
        self.expect(route, "[*{1}.keys({0})] == {2}", dict_type(value), list(entries))
        self._elements(route, "{1}.values({0})", dict_type(value), list(entries.values()), list(entries))

    def _elements(
        self, route: Route, access: str, base: type, items: list[object], keys: Sequence[object] = ()
    ) -> None:
        listed = self.follow(route, f"[*{access}]", "", base)
        self.expect(listed, "len({0}) == {1}", len(items))
        if len(items) > _LONG and all(map(is_plain, items)):
            fact = "all(map({1}, {0}, {3})) or all(map({2}, {0}, {3}))"
            return self.expect(listed, fact, operator.is_, same_plain, items)
        for index, item in enumerate(items):
            label = f"[{keys[index]!r}]" if keys and is_plain(keys[index]) else f"[{index}]"
            self._to_visit.append((self.follow(listed, f"{{0}}[{index}]", label), item))

    def _globals(self, space: dict[str, object]) -> Namespace:
        if id(space) not in self.globals:
            namespace = Namespace(self.follow(Route(), "{1}", "", space), space, is_code=True)
            self.globals[id(space)] = namespace
            self.track(namespace.route, Mutable(space, namespace.visited))
        return self.globals[id(space)]

    def _module(self, module: ModuleType) -> None:
        if module is os:  # of the libraries' globals, only the environment is watched
            environment = dict.fromkeys(("environ", "getenv"), os.environ)
            namespace = Namespace(self.follow(Route(), "{1}", "os", environment), environment)
            self._add_namespace(module, namespace)
        elif not is_library(module.__name__):
            special = [name for name in vars(module) if name.startswith("__")]
            self._add_namespace(module, self._globals(vars(module)), special)

    def _class(self, kind: type) -> None:
        for owner in kind.__mro__:
            if id(owner) in self.namespaces or is_library(owner.__module__):
                continue
            route = self.follow(Route(), "{1}", owner.__name__, owner)
            self.track(route, mutables.Class(owner))
            special = [name for name in vars(owner) if name.startswith(("__", "_abc_"))]
            namespace = Namespace(self.follow(route, "{0}.__dict__", ""), vars(owner), is_code=True)
            self._add_namespace(owner, namespace, special)

    def _instance(self, route: Route, value: object, is_container: bool) -> None:
        kind = type(value)
        bases = library_bases(kind)
        is_transparent = is_layer(value) or is_record(kind)
        if not is_container and (kind is object or not is_transparent):  # it may have state that cannot be seen
            is_value = bases[:1] == [kind] and kind.__hash__ is not None and not isinstance(value, enum.Enum)
            self.expect(route, "{0} is {1} or {0} == {1}" if is_value else "{0} is {1}", value)
        if is_layer(value):
            self._layer(route, value, is_stock=any(_is_stock_layer(each) for each in bases))
        elif not kind.__module__.startswith(_MACHINERY):
            namespace = self._attributes(route, value)
            is_inert = any(each.__module__.startswith(_INERT) for each in bases)
            if namespace and not is_transparent and not is_inert:
                self._expose(namespace, namespace.entries)
        if bases[:1] != [kind]:
            self._users_instance(route, value)

    def _users_instance(self, route: Route, value: object) -> None:
        if slots := slots_of(value):
            self.track(route, mutables.Slots(value))
            self._add_namespace(value, Namespace(self.follow(route, "{1}({0})", "", slots_of), slots))
        self._class(type(value))
        kind: Any = type(value)
        methods = _called_unseen(kind)
        self._escape_methods(kind, methods)
        if any(_reflects_on_itself(method.__code__) for method in methods.values()):
            for namespace in self.namespaces.get(id(value), ()):
                self.exposed.add(id(namespace.entries))
                self._expose(namespace, namespace.entries.keys() - _LAYER_STATE - LAYER_BOOKKEEPING)

    def _layer(self, route: Route, layer: object, *, is_stock: bool) -> None:
        namespace = self._attributes(route, layer, LAYER_BOOKKEEPING)
        assert namespace is not None
        for name in sorted(_LAYER_STATE):
            self._look_up(namespace, name)
        self.attribute_tables.update(id(namespace.entries.get(table)) for table in LAYER_TABLES)
        if is_stock:
            self._expose(namespace, namespace.entries.keys() - _LAYER_STATE - LAYER_BOOKKEEPING)

    def _expose(self, namespace: Namespace, names: Iterable[str]) -> None:
        """Follow attributes that the user's code never names, since a library's methods may read and call them."""
        for name in sorted(names):
            self._look_up(namespace, name)
            self._to_escape.append(namespace.entries[name])

    def _attributes(self, route: Route, value: object, skipped: Collection[str] = ()) -> Namespace | None:
        """Add the `__dict__` of an object as a namespace, if it has one."""
        if not type(value).__dictoffset__:
            return None
        own = object.__getattribute__(value, "__dict__")
        if own is value:  # a dict whose entries are its attributes
            return None
        is_intercepted = isinstance(type(value).__getattribute__, FunctionType)
        access = "object.__getattribute__({0}, '__dict__')" if is_intercepted else "{0}.__dict__"
        namespace = Namespace(self.follow(route, access, ""), own)
        self.track(namespace.route, Mutable(own))
        self.attribute_tables.add(id(own))
        self._add_namespace(value, namespace, skipped)
        return namespace


def _captured(function: FunctionType) -> list[object]:
    """What a function holds besides its globals."""
    cells = [mutables.Cell(cell).read() for cell in function.__closure__ or ()]
    return [*cells, function.__defaults__, function.__kwdefaults__]


def _is_stock_layer(kind: type) -> bool:
    """Whether a library's class is some kind of layer, and not the base of them all."""
    return any(issubclass(base, AnyLayer) for base in kind.__bases__)


@functools.lru_cache(maxsize=4096)
def _called_unseen(kind: type) -> Mapping[str, FunctionType]:
    """The methods that Python or a library calls on an instance: special ones, and those that override a library's."""
    bases = library_bases(kind)
    if issubclass(kind, AnyLayer):
        bases = [each for each in bases if _is_stock_layer(each)]
    inherited = {name for base in bases for name in vars(base)}
    return {
        name: member
        for owner in reversed(kind.__mro__)
        if not is_library(owner.__module__)
        for name, member in vars(owner).items()
        if type(member) is FunctionType and name not in _SEEN_METHODS and (name.startswith("__") or name in inherited)
    }


def _reflects_on_itself(code: CodeType) -> bool:
    """Whether it is a method such as `__getattr__` or `__eq__` that computes names. Those are of its own instance."""
    is_special = code.co_name.startswith("__") and code.co_name.endswith("__") and code.co_name not in _SEEN_METHODS
    return is_special and bool(names_in(code).reflection) and not names_in(code).reads_any_global
