"""Threads and locks of the operating system, even where gevent or eventlet has put greenlets in their place.

A worker spins inside generated code and never yields to an event loop, so as a greenlet it would stall the caller.
"""

from __future__ import annotations

import _thread
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import copy_context
from functools import cache
from importlib.machinery import BuiltinImporter
from importlib.util import module_from_spec
from itertools import islice
from types import BuiltinFunctionType, ModuleType
from typing import Generic, TypeVar

Item = TypeVar("Item")

_POLL_SECONDS = 0.05  # on Windows, Ctrl-C does not interrupt a wait


def start_native_thread(function: Callable[[], object], name: str) -> None:
    """Start a thread that does not keep Python from exiting. Raises `RuntimeError` if the system has none to give."""
    if _is_patched():
        _unpatched().start_new_thread(function, ())
    else:
        threading.Thread(target=function, name=name, daemon=True).start()


def for_each_on_threads(function: Callable[[Item], object], items: Iterator[Item], threads: int) -> None:
    """Call the function on every item. The threads take from `items` one at a time, and end with this call.

    After an error or Ctrl-C, no further item is begun. The caller only waits, so a signal never finds it holding a lock
    that the others need. Where locks are those of greenlets, which other threads cannot wait for, it works alone.
    """
    crew = _Crew(function, items)
    started = 0
    try:
        with suppress(RuntimeError):  # the system has no more threads to give
            for _ in range(threads if threads > 1 and not _is_patched() else 0):
                _thread.start_new_thread(copy_context().run, (crew.work,))
                started += 1
        crew.wait_for(started)
    except BaseException as error:
        crew.errors.append(error)
        crew.wait_for(started)
        raise
    if crew.errors:
        raise crew.errors[0]
    for item in items:  # if no thread was started
        function(item)


class _Crew(Generic[Item]):
    def __init__(self, function: Callable[[Item], object], items: Iterator[Item]) -> None:
        self.errors: list[BaseException] = []
        self._function = function
        self._items = items
        self._taking = native_lock()
        self._ended: list[None] = []
        self._progress = native_lock()  # released whenever a thread ends

    def work(self) -> None:
        try:
            while not self.errors:
                with self._taking:
                    taken = list(islice(self._items, 1))
                if not taken:
                    break
                self._function(taken[0])
        except BaseException as error:
            self.errors.append(error)
        self._ended.append(None)
        with suppress(RuntimeError):  # it is released already
            self._progress.release()

    def wait_for(self, threads: int) -> None:
        while len(self._ended) < threads:
            self._progress.acquire(timeout=_POLL_SECONDS)


def native_lock() -> _thread.LockType:
    return _unpatched().allocate_lock() if _is_patched() else _thread.allocate_lock()


def _is_patched() -> bool:
    return not isinstance(_thread.start_new_thread, BuiltinFunctionType)


@cache
def _unpatched() -> ModuleType:
    """A second instance of the built-in module, which no monkey patch has seen."""
    spec = BuiltinImporter.find_spec("_thread")
    assert spec is not None
    module = module_from_spec(spec)
    BuiltinImporter.exec_module(module)
    return module
