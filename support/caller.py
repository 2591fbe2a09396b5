"""Warnings that point at the user's own line, however deep in newir they arise."""

from __future__ import annotations

import inspect
import warnings

#: `contextlib` stands between a caller and a function that has a context manager as its decorator.
_PASSED_OVER = ("newir", "contextlib")


def warn_caller(message: str) -> None:
    frame = inspect.currentframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _PASSED_OVER:
        frame = frame.f_back
        level += 1
    warnings.warn(message, stacklevel=level)
