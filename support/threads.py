"""Threads and locks of the operating system, even where gevent or eventlet has put greenlets in their place.

A worker spins inside generated code and never yields to an event loop, so as a greenlet it would stall the caller.
"""

from __future__ import annotations

import _thread
import threading
from collections.abc import Callable
from functools import cache
from importlib.machinery import BuiltinImporter
from importlib.util import module_from_spec
from types import BuiltinFunctionType, ModuleType


def start_native_thread(function: Callable[[], object], name: str) -> None:
    """Start a thread that does not keep Python from exiting. Raises `RuntimeError` if the system has none to give."""
    if _is_patched():
        _unpatched().start_new_thread(function, ())
    else:
        threading.Thread(target=function, name=name, daemon=True).start()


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
