"""The context of a run. On a GPU it uses the caller's stream, and checks of data are read only before a download."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from newir.executor.backends.gpu.card import current, gist
from newir.executor.runtime.failures import failure
from newir.ir.runtime.checks import Pending, postponed
from newir.ir.runtime.transfer import HOST
from newir.support.errors import DeviceError, OpError

_NOTHING = nullcontext()


def running_on(device: str) -> AbstractContextManager[Pending | None]:
    """The context of one run. On a GPU it gives the checks that are to be settled."""
    return _NOTHING if device == HOST else _on_card(device)


@contextmanager
def _on_card(device: str) -> Iterator[Pending]:
    """A check that failed on the card is the cause of whatever goes wrong after it."""
    with current(device), postponed() as checks:
        try:
            yield checks
        except OpError:
            settle(checks)
            raise
        except Exception as error:
            if isinstance(error, MemoryError) or not type(error).__module__.startswith("cupy"):
                raise
            raise DeviceError(f"{device} failed: {gist(error)}") from error  # each library has a class of its own


def settle(checks: Pending | None) -> None:
    """Raise the error of the first op whose check has failed."""
    if checks and (failed := checks.settle()):
        op, error = failed
        raise failure(op, [value and value.type for value in op.operands], error) from error
