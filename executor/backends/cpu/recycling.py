"""Large results that nobody holds any more are used again.

A training step frees all that it saved, the C library hands that back to the system, and the next step would fault
every page in again. For a small CNN that costs nearly as much as its kernels.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from newir.ir.types import Array, DType
from newir.support.locks import Lock

_SMALLEST = 2**17  # bytes; the C library keeps less than this itself
_BUDGET = 2**28  # bytes, in all

_kept: dict[tuple[tuple[int, ...], DType], list[Array]] = {}
_lock = Lock()


def _references(arrays: list[Array], index: int) -> int:
    return sys.getrefcount(arrays[index])


_UNHELD = _references([np.empty(0)], 0)


def allocator(shape: tuple[int, ...], dtype: DType, recycles: bool) -> Callable[[], Array]:
    """A function that gives an array with any contents."""
    is_worthwhile = recycles and _SMALLEST <= math.prod(shape) * dtype.itemsize <= _BUDGET // 4
    return partial(_recycled if is_worthwhile else np.empty, shape, dtype)


def _recycled(shape: tuple[int, ...], dtype: DType) -> Array:
    """A view holds its base, so an array that is seen through one is not taken."""
    kind = shape, dtype
    with _lock:
        arrays = _kept[kind] = _kept.pop(kind, [])  # the latest kind goes last
        for index in range(len(arrays)):
            if _references(arrays, index) == _UNHELD:
                arrays[index].flags.writeable = True
                return arrays[index]
        array = np.empty(shape, dtype)
        while sum(each.nbytes for group in _kept.values() for each in group) + array.nbytes > _BUDGET:
            del _kept[next(iter(_kept))]
        _kept.setdefault(kind, []).append(array)
        return array


def release_recycled() -> int:
    """Stop keeping any. Returns the bytes of those that nobody else held."""
    with _lock:
        groups = list(_kept.values())
        _kept.clear()
    return sum(group[at].nbytes for group in groups for at in range(len(group)) if _references(group, at) == _UNHELD)
