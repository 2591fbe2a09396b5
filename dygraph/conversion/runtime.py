"""All that converted code calls. See `syntax`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from newir.dygraph.conversion.calls import callee
from newir.dygraph.conversion.control import both, branch, either, for_loop, negation, truth, while_loop
from newir.dygraph.conversion.indexing import indexed, is_among, is_equal, is_same
from newir.dygraph.modes import modes

__all__ = [
    "both", "branch", "callee", "catching", "describing", "either", "for_loop", "indexed", "is_among", "is_equal",
    "is_same", "negation", "truth", "while_loop",
]  # fmt: skip


@contextmanager
def _counting(what: str) -> Iterator[None]:
    counts = vars(modes.trace) if modes.trace else {what: 0}
    counts[what] += 1
    try:
        yield
    finally:
        counts[what] -= 1


def catching() -> Any:
    return _counting("catching")


def describing(make_error: Callable[[], Any]) -> Any:
    with _counting("describing"):
        return make_error()
