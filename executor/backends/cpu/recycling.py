"""The memory of large results that nobody holds any more is used again.

A training step frees all that it saved, the C library hands that back to the system, and the next step would fault
every page in again. For a small CNN that costs nearly as much as its kernels.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from newir.ir.types import Array, DType

_SMALLEST = 2**17  # bytes; the C library keeps less than this itself
_BUDGET = 2**28  # bytes that may lie idle

#: By size, with the latest size last. Memory comes back on any thread at any moment, so there is no lock to wait for.
_idle: dict[int, list[Array]] = {}


class _Loan:
    """The base of one array. Every view of that array keeps it alive, and when it goes, its memory is idle again."""

    def __init__(self, memory: Array, shape: tuple[int, ...], dtype: DType) -> None:
        self._memory = memory
        self.__array_interface__ = {"version": 3, "shape": shape, "typestr": dtype.str, "data": (memory.ctypes.data, 0)}
        weakref.finalize(self, _take_back, memory).atexit = False


def allocator(shape: tuple[int, ...], dtype: DType, recycles: bool) -> Callable[[], Array]:
    """A function that gives an array with any contents."""
    is_worthwhile = recycles and _SMALLEST <= math.prod(shape) * dtype.itemsize <= _BUDGET // 4
    return partial(_recycled if is_worthwhile else np.empty, shape, dtype)


def is_owner(array: Array) -> bool:
    """Whether a NumPy array is no view of another's memory."""
    return array.flags.owndata or type(array.base) is _Loan


def _recycled(shape: tuple[int, ...], dtype: DType) -> Array:
    size = math.prod(shape) * dtype.itemsize
    try:
        memory = _idle[size].pop()
    except LookupError:
        memory = np.empty(size, np.uint8)
    return np.asarray(_Loan(memory, shape, dtype))


def _take_back(memory: Array) -> None:
    group = _idle[memory.nbytes] = _idle.pop(memory.nbytes, [])
    group.append(memory)
    with suppress(LookupError):  # another thread is trimming too
        while _idle_bytes() > _BUDGET:
            oldest = [*_idle][0]  # noqa: RUF015  (an iterator would fail if another thread changed the dict)
            _idle[oldest][-1:] = []
            if not _idle[oldest]:
                del _idle[oldest]


def _idle_bytes() -> int:
    return sum([size * len(group) for size, group in _idle.copy().items()])


def release_recycled() -> int:
    """Free the memory that is idle. Returns its bytes."""
    released = _idle_bytes()
    _idle.clear()
    return released
