"""The attributes and methods that Paddle's own layers and optimizers read, and that real code sets or overrides.

Each is either honoured, under an `alias` if newir has another name for it, or declared `Unsupported`.
"""

from __future__ import annotations

import functools
import inspect
from typing import Any, NoReturn

from newir.absent import MissingNameError
from newir.support.errors import UnsupportedError


def alias(target: str) -> Any:
    """A second name for an attribute, to read and to set."""
    return property(lambda self: getattr(self, target), lambda self, value: setattr(self, target, value))


class Unsupported(property):
    """A name that Paddle reads and newir does not. Reading or setting it raises, and so does overriding it."""

    def __init__(self, instead: str) -> None:
        super().__init__(self._refuse_use, self._refuse_use)
        self._instead = instead

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def problem(self, owner: type) -> str:
        return f"newir does not support {owner.__name__}.{self._name}; {self._instead}"

    def _refuse_use(self, instance: object, value: object = None) -> NoReturn:
        raise MissingNameError(self.problem(type(instance)))


@functools.lru_cache(maxsize=1024)
def _ignored_overrides(cls: Any) -> list[Unsupported]:
    return [
        member
        for base in cls.__mro__
        for name, member in vars(base).items()
        if isinstance(member, Unsupported) and not isinstance(inspect.getattr_static(cls, name), Unsupported)
    ]


def refuse_ignored_overrides(instance: Any) -> None:
    """Call this when an object is made, not its class, so that a library which has such a class can be imported."""
    for member in _ignored_overrides(instance.__class__):
        raise UnsupportedError(member.problem(type(instance)))


def overrides(instance: object, base: type, method: str) -> bool:
    """Whether a subclass, or the object itself, has its own version of one of the methods of `base`."""
    return method in vars(instance) or getattr(type(instance), method) is not getattr(base, method)
