"""Where persistable variables live between runs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from newir.executor.runtime.store import ParameterStore
from newir.ir.runtime.transfer import to_host
from newir.ir.types import DTYPE_NAMES, Array
from newir.support.errors import FeedError, OptionError


class Scope:
    """Every program that runs in it shares its values, by name, on either executor."""

    def __init__(self) -> None:
        self._store = ParameterStore()
        self._declared: set[str] = set()
        self._runners: WeakKeyDictionary[Any, dict[Any, Any]] = WeakKeyDictionary()  # see `Executor`

    def var(self, name: str) -> ScopeVariable:
        """The variable of this name, which is made if need be."""
        self._declared.add(name)
        return ScopeVariable(self, name)

    def find_var(self, name: str) -> ScopeVariable | None:
        return ScopeVariable(self, name) if name in self._declared or name in self._store.versions else None

    def local_var_names(self) -> list[str]:
        return sorted({*self._declared, *self._store.versions})

    def __getstate__(self) -> dict[str, Any]:
        """A copy compiles its programs anew."""
        return {"_store": self._store, "_declared": self._declared}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _runners=WeakKeyDictionary())

    def _values(self, names: Iterable[str]) -> dict[str, Array]:
        return {name: to_host(value) for name, value in self._held(names).items()}

    def _held(self, names: Iterable[str]) -> dict[str, Array]:
        """All from between the same two steps, each on the device that wrote it."""
        with self._store.lock:
            if missing := [name for name in names if name not in self._store.versions]:
                others = f" and {len(missing) - 1} more" if missing[1:] else ""
                raise FeedError(
                    f"the scope has no value for {missing[0]!r}{others}; run the startup program, or load parameters"
                )
            return {name: self._store.peek(name) for name in names}


class ScopeVariable:
    """Paddle's variable and its tensor in one. `np.array(it)` is a copy of the value."""

    def __init__(self, scope: Scope, name: str) -> None:
        self._scope = scope
        self._name = name

    def get_tensor(self) -> ScopeVariable:
        return self

    def set(self, array: Array, place: object = None) -> None:
        """The next run sees it, in packed and folded weights too."""
        if not isinstance(array, (np.ndarray, np.generic)) or array.dtype not in DTYPE_NAMES:
            raise FeedError(f"the value of {self._name!r} must be a NumPy array of numbers")
        self._scope._store.update({self._name: array})

    def shape(self) -> list[int]:
        return list(self._scope._held([self._name])[self._name].shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._value(), dtype)

    def _value(self) -> Array:
        return self._scope._values([self._name])[self._name]


_GLOBAL = Scope()
_current: ContextVar[Scope] = ContextVar("scope")


def require_scope(scope: object) -> Scope:
    if not isinstance(scope, Scope):
        raise OptionError(f"scope must be a newir.static.Scope, got {type(scope).__name__}")
    return scope


def global_scope() -> Scope:
    """That of the innermost `scope_guard`, or else the process's."""
    return _current.get(_GLOBAL)


@contextmanager
def scope_guard(scope: Scope) -> Iterator[None]:
    """Make this the global scope inside a `with` block, for this thread or task alone."""
    token = _current.set(require_scope(scope))
    try:
        yield
    finally:
        _current.reset(token)
