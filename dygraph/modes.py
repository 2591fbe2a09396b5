"""What each thread is doing: recording gradients or not, and tracing or not."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from newir.dygraph.trace import Trace


class _Modes(threading.local):
    grad = True
    trace: Trace | None = None


modes = _Modes()


def is_grad_enabled() -> bool:
    return modes.grad


def is_tracing() -> bool:
    return modes.trace is not None


class set_grad_enabled:
    """Turn the recording of gradients on or off at once. As a context manager, it restores the setting at the end."""

    def __init__(self, mode: bool) -> None:
        self._earlier = modes.grad
        modes.grad = bool(mode)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        modes.grad = self._earlier


class _GradMode:
    """A setting of `modes.grad`, for `with no_grad():`, `@no_grad()` and `@no_grad`."""

    _mode: bool

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        return super().__new__(cls) if function is None else cls()(function)

    def __init__(self) -> None:
        self._earlier: list[bool] = []

    def __enter__(self) -> None:
        self._earlier.append(modes.grad)
        modes.grad = self._mode

    def __exit__(self, *error: object) -> None:
        modes.grad = self._earlier.pop()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        mode = self._mode

        @functools.wraps(function)
        def in_mode(*args: Any, **kwargs: Any) -> Any:
            with set_grad_enabled(mode):
                callee = function if modes.trace is None else modes.trace.converted(function)
                return callee(*args, **kwargs)

        return in_mode


class no_grad(_GradMode):
    """Record no gradients. A context manager or a decorator."""

    _mode = False


class enable_grad(_GradMode):
    """Record gradients again inside `no_grad`. A context manager or a decorator."""

    _mode = True
