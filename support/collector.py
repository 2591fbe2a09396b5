"""Keep Python's garbage collector out of the way while a program is built."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from newir.support.locks import in_forked_child

_pauses: list[None] = []


@in_forked_child
def _resume() -> None:
    """The thread that would have ended the pause is not in the child."""
    if _pauses:
        _pauses.clear()
        gc.enable()


@contextmanager
def collector_paused() -> Iterator[None]:
    """Building IR makes many objects that all stay alive. Scanning them again and again costs more than linear time."""
    if not gc.isenabled():  # by the user, or by another pause, whose end this one must not undo
        yield
        return
    _pauses.append(None)
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        del _pauses[-1:]
