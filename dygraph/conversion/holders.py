"""The Python objects that code can change, each as a table that can be read and put back."""

from __future__ import annotations

import operator
from collections import OrderedDict, deque
from collections.abc import Collection
from types import MemberDescriptorType
from typing import Any

import numpy as np

#: The value of an entry that is not there.
MISSING: Any = type("Missing", (), {"__repr__": lambda self: "nothing"})()
#: The only key of a holder that changes as a whole.
CONTENTS = "contents"


class Holder:
    """A plain one is a dict: one of the user's, an object's attributes, or those `names` of a module's globals."""

    def __init__(self, target: Any, names: Collection[str] | None = None) -> None:
        self.target, self.names = target, names

    def read(self) -> dict[Any, Any]:
        if self.names is not None:
            return {name: self.target[name] for name in self.names if name in self.target}
        return dict(dict_type(self.target).items(self.target))

    def put(self, target: Any, key: Any, value: Any) -> None:
        """`target` may be another object of the same kind, which a later call has in its place."""
        if value is not MISSING:
            dict_type(target).__setitem__(target, key, value)
        elif dict.__contains__(target, key):
            dict_type(target).__delitem__(target, key)

    def is_same(self, a: Any, b: Any) -> bool:
        return a is b

    def changed_keys(self, before: dict[Any, Any], after: dict[Any, Any]) -> list[Any]:
        return [key for key in before | after if not self.is_same(before.get(key, MISSING), after.get(key, MISSING))]

    def restore(self, contents: dict[Any, Any]) -> None:
        for key in self.changed_keys(self.read(), contents):
            self.put(self.target, key, contents.get(key, MISSING))
        if type(self) is Holder and self.names is None and list(self.read()) != list(contents):
            for key, value in contents.items():
                self.put(self.target, key, MISSING)
                self.put(self.target, key, value)


def dict_type(mapping: Any) -> Any:
    """Whose methods to call, so that none of a user's subclass runs."""
    return OrderedDict if isinstance(mapping, OrderedDict) else dict


def sequence_type(sequence: Any) -> Any:
    return next(kind for kind in (list, tuple, deque) if isinstance(sequence, kind))


class Cell(Holder):
    """A variable that functions share. `names` has its name."""

    def read(self) -> dict[Any, Any]:
        try:
            return {CONTENTS: self.target.cell_contents}
        except ValueError:
            return {}

    def put(self, target: Any, key: Any, value: Any) -> None:
        target.cell_contents = value
        if value is MISSING:
            del target.cell_contents


class Class(Holder):
    def read(self) -> dict[Any, Any]:
        return {name: value for name, value in vars(self.target).items() if not name.startswith("__")}

    def put(self, target: Any, key: Any, value: Any) -> None:
        type.__setattr__(target, key, value)
        if value is MISSING:
            type.__delattr__(target, key)


class Slots(Holder):
    def read(self) -> dict[Any, Any]:
        return slots_of(self.target)

    def put(self, target: Any, key: Any, value: Any) -> None:
        object.__setattr__(target, key, value)
        if value is MISSING:
            object.__delattr__(target, key)


def slots_of(instance: Any) -> dict[str, Any]:
    found = {}
    for owner in type(instance).__mro__:
        for name, member in vars(owner).items() if "__slots__" in vars(owner) else ():
            if isinstance(member, MemberDescriptorType):
                try:
                    found[name] = member.__get__(instance)
                except AttributeError:
                    continue
    return found


class Items(Holder):
    """A list or a deque."""

    def read(self) -> dict[Any, Any]:
        return {CONTENTS: list(sequence_type(self.target).__iter__(self.target))}

    def put(self, target: Any, key: Any, value: Any) -> None:
        sequence_type(target).clear(target)
        sequence_type(target).extend(target, value)

    def is_same(self, a: Any, b: Any) -> bool:
        return len(a) == len(b) and all(map(operator.is_, a, b))


class Members(Holder):
    """A set."""

    def read(self) -> dict[Any, Any]:
        return {CONTENTS: set(self.target)}

    def put(self, target: Any, key: Any, value: Any) -> None:
        set.clear(target)
        set.update(target, value)

    def is_same(self, a: Any, b: Any) -> bool:
        return bool(a == b)


class Elements(Holder):
    """A NumPy array."""

    def read(self) -> dict[Any, Any]:
        return {CONTENTS: self.target.copy()}

    def put(self, target: Any, key: Any, value: Any) -> None:
        target[...] = value

    def is_same(self, a: Any, b: Any) -> bool:
        return same_array(a, b)


def same_array(a: Any, b: Any) -> bool:
    return isinstance(a, np.ndarray) and (a.dtype, a.shape) == (b.dtype, b.shape) and a.tobytes() == b.tobytes()
