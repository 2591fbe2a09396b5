"""Checks of a tensor's contents that do not make the host wait for a GPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from newir.ir.types import BOOL, Array
from newir.support.errors import OpError

if TYPE_CHECKING:
    from newir.ir.signature import Xp

#: A function is called only if the check has failed, so it may read arrays to name the offending value.
Message: TypeAlias = str | Callable[[], str]

_MOST_PENDING = 1024  # a loop that reads nothing back must not hold every iteration's operands


class _Check(NamedTuple):
    failed: Array
    #: Gives the culprit and the message.
    report: Callable[[], tuple[Any, Message]]


class Pending:
    """The checks that one run has made on a GPU, and has yet to read."""

    def __init__(self) -> None:
        #: Whatever the caller wants back if a check made from now on fails.
        self.culprit: Any = None
        self._checks: list[_Check] = []
        self._failure: tuple[Any, OpError] | None = None
        self._xp: Xp = np

    def add(self, xp: Xp, failed: Array, message: Message) -> None:
        culprit = self.culprit
        self.add_report(xp, failed, lambda: (culprit, message))

    def add_report(self, xp: Xp, failed: Array, report: Callable[[], tuple[Any, Message]]) -> None:
        """One check for several culprits. If it has failed, `report` says whose fault that is."""
        self._xp = xp
        self._checks.append(_Check(failed, report))
        if len(self._checks) >= _MOST_PENDING:
            self.settle()

    def settle(self) -> tuple[Any, OpError] | None:
        """The first check that failed, as its culprit and its error. It waits for the GPU once, if any is pending."""
        checks = self._checks
        self._checks = []
        if checks and self._failure is None:
            failed = [check.failed for check in checks]
            flags = self._xp.stack(failed).tolist() if len(failed) > 1 else [failed[0].item()]
            if True in flags:
                culprit, message = checks[flags.index(True)].report()
                self._failure = culprit, _error(message)
        return self._failure


_pending: ContextVar[Pending | None] = ContextVar("pending", default=None)


@contextmanager
def postponed() -> Iterator[Pending]:
    """Collect the checks on a GPU. The caller settles them before any result reaches the host."""
    pending = Pending()
    token = _pending.set(pending)
    try:
        yield pending
    finally:
        _pending.reset(token)


@contextmanager
def at_once() -> Iterator[None]:
    """Suspend `postponed`, for a result that outlives the run."""
    token = _pending.set(None)
    try:
        yield
    finally:
        _pending.reset(token)


def _error(message: Message) -> OpError:
    return OpError(message if isinstance(message, str) else message())


def refuse_any(xp: Xp, bad: Array, message: Message) -> None:
    """Fail if any element of `bad` is not zero: at once, unless it is on a GPU and checks are `postponed`.

    Then the caller goes on, so what follows must be harmless on bad values.
    """
    if xp is not np and (pending := _pending.get()) is not None:
        pending.add(xp, bad.any() if bad.ndim else bad.astype(BOOL, copy=False), message)
    elif bad.any():
        raise _error(message)
