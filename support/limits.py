"""How much a model may ask for, and how long a run may take. Open to all layers."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Real
from time import monotonic
from typing import Any, TypeVar

from newir.support.errors import LimitError, OptionError, RunTimeoutError

T = TypeVar("T")

MAX_RANK = 32  # as in NumPy 1

_DEFAULTS = {
    "graph_bytes": 256 << 20,
    "file_bytes": 64 << 30,
    "unpacked_bytes": 16 << 30,
    "compression_ratio": 100,
    "ops": 500_000,
    "nesting": 80,  # translation and every pass recurse once for each level
    "tensor_bytes": 8 << 30,
    "constant_bytes": 1 << 30,
}


def _variable(name: str) -> str:
    return f"NEWIR_MAX_{name.upper()}"


class _Limits(dict[str, int]):
    def __missing__(self, name: str) -> int:
        word = os.environ.get(_variable(name), "").strip() or str(_DEFAULTS[name])
        if not word.isdecimal() or not int(word):
            raise OptionError(f"{_variable(name)} must be a positive integer, got {word!r}")
        return self.setdefault(name, int(word))


#: Each is read from the environment when it is first needed, unless it has been set.
LIMITS = _Limits()


def get_limits() -> dict[str, int]:
    """The limits now in force, by name."""
    return {name: LIMITS[name] for name in _DEFAULTS}


def set_limits(limits: Mapping[str, int]) -> None:
    """Change limits for the whole process."""
    if not isinstance(limits, Mapping):
        raise OptionError(f"the limits must be a dict of integers by name, got {limits!r}")
    for name, value in limits.items():
        if name not in _DEFAULTS:
            raise OptionError(f"unknown limit {name!r}; the limits are {', '.join(_DEFAULTS)}")
        if type(value) is not int or value < 1:
            raise OptionError(f"the limit {name} must be a positive integer, got {value!r}")
    LIMITS.update(limits)


def require_within(name: str, amount: int, what: str) -> None:
    """`what` names the amount, as in "the size of model.json"."""
    if amount > LIMITS[name]:
        raise LimitError(
            f"{what} is {f'{amount:,}' if amount < 10**30 else 'vast'}, above the limit of {LIMITS[name]:,}; "
            f"if that is intended, raise it with newir.set_limits({{{name!r}: ...}}) or {_variable(name)}"
        )


def require_holdable(shape: Sequence[int | None], dtype: Any, what: str) -> None:
    """Sizes that are unknown count as 1. So does 0, since an empty tensor's other sizes still make loops."""
    size = math.prod(filter(None, shape)) * (1 if dtype is None else dtype.itemsize)
    if size > LIMITS["tensor_bytes"]:
        require_within("tensor_bytes", size, f"the size in bytes of {what}, with the shape {list(shape[:MAX_RANK])},")
    if len(shape) > MAX_RANK:
        raise LimitError(f"{what} has {len(shape)} dimensions, and a tensor can have {MAX_RANK}")


def require_countable(count: int, things: str) -> None:
    """For what one op makes or does many times over, each at about the cost of an op."""
    if count > LIMITS["ops"]:
        require_within("ops", count, f"the number of {things}")


@contextmanager
def enough_memory() -> Iterator[None]:
    """The machine's own limit may be lower than any of ours."""
    try:
        yield
    except MemoryError as error:
        raise out_of_memory(error) from error


def out_of_memory(cause: MemoryError) -> LimitError:
    return LimitError(f"the model needs more memory than this process can have{f': {cause}' * bool(str(cause))}")


#: When the run of this thread or task must end, and the timeout that it was given.
DEADLINE: ContextVar[tuple[float, float] | None] = ContextVar("deadline", default=None)


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Make `check_deadline` raise once this long has passed."""
    if isinstance(seconds, bool) or not isinstance(seconds, Real) or not seconds > 0:
        raise OptionError(f"timeout must be a positive number of seconds, or None, got {seconds!r}")
    token = DEADLINE.set((monotonic() + seconds, seconds))
    try:
        yield
    finally:
        DEADLINE.reset(token)


def check_deadline() -> None:
    if (deadline := DEADLINE.get()) and monotonic() > deadline[0]:
        raise RunTimeoutError(f"the run was stopped at its timeout of {deadline[1]:g} s")


def timed(items: Iterable[T]) -> Iterator[T]:
    """For a reference's loop whose length a model decides, so that a timeout can stop it."""
    for item in items:
        check_deadline()
        yield item
