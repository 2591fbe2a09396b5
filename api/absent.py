"""The error for a name of Paddle's that newir lacks."""

from __future__ import annotations

import difflib
import sys
from collections.abc import Callable, Iterable
from typing import NoReturn

from newir.support.errors import UnsupportedError


class MissingNameError(UnsupportedError, AttributeError):
    """Newir has less than all of Paddle's API."""


def missing(owner: str, name: str, known: Iterable[str]) -> NoReturn:
    close = difflib.get_close_matches(name, [each for each in known if each[0] != "_"], 3, 0.8)
    hint = f" It has {', '.join(close)}." if close else ""
    raise MissingNameError(f"{owner} has no {name!r}: newir has the part of Paddle that docs/eager.md lists.{hint}")


def missing_from(module: str) -> Callable[[str], NoReturn]:
    """A module's `__getattr__`."""
    return lambda name: missing(module, name, sys.modules[module].__all__)
