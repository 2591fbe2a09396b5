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

from newir.ir.types import F32, Array
from newir.support.locks import Lock

_SMALLEST = 2**15  # elements; the C library keeps less than this itself
_BUDGET = 2**26  # elements, in all

_kept: dict[tuple[int, ...], list[Array]] = {}
_lock = Lock()


def _references(arrays: list[Array], index: int) -> int:
    return sys.getrefcount(arrays[index])


_UNHELD = _references([np.empty(0)], 0)


def allocator(shape: tuple[int, ...], recycles: bool) -> Callable[[], Array]:
    """A function that gives a float32 array of this shape, with any contents."""
    is_worthwhile = recycles and _SMALLEST <= math.prod(shape) <= _BUDGET // 4
    return partial(_recycled, shape) if is_worthwhile else partial(np.empty, shape, F32)


def _recycled(shape: tuple[int, ...]) -> Array:
    """A view holds its base, so an array that is seen through one is not taken."""
    with _lock:
        arrays = _kept[shape] = _kept.pop(shape, [])  # the latest shape goes last
        for index in range(len(arrays)):
            if _references(arrays, index) == _UNHELD:
                arrays[index].flags.writeable = True
                return arrays[index]
        while sum(each.size for group in _kept.values() for each in group) + math.prod(shape) > _BUDGET:
            del _kept[next(iter(_kept))]
        _kept.setdefault(shape, []).append(array := np.empty(shape, F32))
        return array
