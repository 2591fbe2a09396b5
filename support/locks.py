"""Locks for a process that may fork. Open to all layers.

A child has only the thread that forked, so a plain lock that another thread held would stay held there for ever.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar, overload

T = TypeVar("T")


def in_forked_child(function: Callable[[], object]) -> None:
    """Call this in every child from now on, before `fork` returns there."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=function)


def fork_barrier() -> threading.RLock:
    """A lock that `fork` waits for, for a module's state that a child must not see half changed.

    Take no other lock while holding it.
    """
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


class Lock:
    """Re-entrant. It is free in a forked child, and so is a copy. What it guards must be whole at every moment."""

    __slots__ = ("__weakref__", "_lock")

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *error: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[Any, ...]:
        return Lock, ()


_locks: weakref.WeakSet[Lock] = weakref.WeakSet()


@in_forked_child
def _free_locks() -> None:
    for each in _locks:
        if each._lock.acquire(blocking=False):  # free already, or held by the thread that forked
            each._lock.release()
        else:
            each._lock = threading.RLock()


class cached_property(Generic[T]):
    """Before Python 3.12, that of `functools` holds one plain lock for all the objects of a class."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    @overload
    def __get__(self, instance: None, owner: type) -> cached_property[T]: ...
    @overload
    def __get__(self, instance: object, owner: type) -> T: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else vars(instance).setdefault(self._compute.__name__, self._compute(instance))
