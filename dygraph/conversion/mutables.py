"""The Python objects that code can change. Each is seen as a dict of entries, which can be read and put back."""

from __future__ import annotations

import operator
from collections import OrderedDict, deque
from collections.abc import Collection
from contextlib import suppress
from types import MemberDescriptorType
from typing import Any, TypeAlias

import numpy as np

from newir.ir.types import Array

#: What a mutable object holds. The keys and the values are the user's own objects.
Entries: TypeAlias = dict[Any, Any]


class _Missing:
    def __repr__(self) -> str:
        return "nothing"


#: The value of an entry that is not there.
MISSING = _Missing()
#: The only key of a mutable that changes as a whole.
CONTENTS = "contents"


class Mutable:
    """A mutable object, `target`. This base class is for a dict: the user's own, or the attributes of an object.

    For the globals of a module, `names` has the only entries that matter.
    """

    def __init__(self, target: Any, names: Collection[str] | None = None) -> None:
        self.target = target
        self.names = names

    def read(self) -> Entries:
        if self.names is not None:
            return {name: self.target[name] for name in self.names if name in self.target}
        return dict(dict_type(self.target).items(self.target))

    def put(self, target: Any, key: Any, value: object) -> None:
        """Set an entry, or delete it if `value` is `MISSING`. A later call may have another `target`."""
        if value is not MISSING:
            dict_type(target).__setitem__(target, key, value)
        elif dict.__contains__(target, key):
            dict_type(target).__delitem__(target, key)

    def is_same(self, a: object, b: object) -> bool:
        return a is b

    def changed_keys(self, before: Entries, after: Entries) -> list[Any]:
        return [key for key in before | after if not self.is_same(before.get(key, MISSING), after.get(key, MISSING))]

    def restore(self, contents: Entries) -> None:
        """Give the target these entries again. A dict gets their order too."""
        for key in self.changed_keys(self.read(), contents):
            self.put(self.target, key, contents.get(key, MISSING))
        is_whole_dict = type(self) is Mutable and self.names is None
        if is_whole_dict and list(self.read()) != list(contents):
            for key, value in contents.items():
                self.put(self.target, key, MISSING)
                self.put(self.target, key, value)


def dict_type(mapping: object) -> Any:
    """The built-in class whose methods to call on a dict, so that no method of a user's subclass runs."""
    return OrderedDict if isinstance(mapping, OrderedDict) else dict


def sequence_type(sequence: object) -> Any:
    """As `dict_type`, for a list, a tuple or a deque."""
    return next(kind for kind in (list, tuple, deque) if isinstance(sequence, kind))


class Cell(Mutable):
    """A variable that functions share. `names` has its name."""

    def read(self) -> Entries:
        try:
            return {CONTENTS: self.target.cell_contents}
        except ValueError:
            return {}

    def put(self, target: Any, key: object, value: Any) -> None:
        target.cell_contents = value
        if value is MISSING:
            del target.cell_contents


class Class(Mutable):
    """The attributes of a class."""

    def read(self) -> Entries:
        return {name: value for name, value in vars(self.target).items() if not name.startswith("__")}

    def put(self, target: Any, key: Any, value: Any) -> None:
        type.__setattr__(target, key, value)
        if value is MISSING:
            type.__delattr__(target, key)


class Slots(Mutable):
    """The attributes that an instance keeps in `__slots__`."""

    def read(self) -> Entries:
        return slots_of(self.target)

    def put(self, target: Any, key: Any, value: Any) -> None:
        object.__setattr__(target, key, value)
        if value is MISSING:
            object.__delattr__(target, key)


def slots_of(instance: object) -> dict[str, object]:
    """The slots of an instance that are set."""
    values = {}
    for owner in type(instance).__mro__:
        if "__slots__" not in vars(owner):
            continue
        for name, member in vars(owner).items():
            if isinstance(member, MemberDescriptorType):
                with suppress(AttributeError):
                    values[name] = member.__get__(instance)
    return values


class ListItems(Mutable):
    """A list or a deque."""

    def read(self) -> Entries:
        return {CONTENTS: list(sequence_type(self.target).__iter__(self.target))}

    def put(self, target: object, key: object, value: object) -> None:
        sequence_type(target).clear(target)
        sequence_type(target).extend(target, value)

    def is_same(self, a: Any, b: Any) -> bool:
        return len(a) == len(b) and all(map(operator.is_, a, b))


class SetMembers(Mutable):
    """A set."""

    def read(self) -> Entries:
        return {CONTENTS: set(self.target)}

    def put(self, target: Any, key: object, value: Any) -> None:
        set.clear(target)
        set.update(target, value)

    def is_same(self, a: object, b: object) -> bool:
        return bool(a == b)


class ArrayElements(Mutable):
    """A NumPy array."""

    def read(self) -> Entries:
        return {CONTENTS: self.target.copy()}

    def put(self, target: Any, key: object, value: object) -> None:
        target[...] = value

    def is_same(self, a: object, b: object) -> bool:
        return same_array(a, b)


def same_array(a: object, b: Array) -> bool:
    return isinstance(a, np.ndarray) and (a.dtype, a.shape) == (b.dtype, b.shape) and a.tobytes() == b.tobytes()
