"""What CuPy lacks or does differently, done so that it gives NumPy's answer. Nothing here waits for a GPU."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from newir.ir.signature import Xp
from newir.ir.types import I64, Array, DType

Write: TypeAlias = Literal["assign", "add", "multiply", "maximum", "minimum"]

_MOST_KEPT_BYTES = 1 << 18  # of one table
_ATOMIC_SUMS = ("f2", "f4", "f8", "i4", "i8", "u4", "u8")


def converted(x: Array, dtype: DType) -> Array:
    """Cast an array.

    As in C, a NaN or a number beyond the range of an integer type gives whatever the processor does.
    """
    return (x.real if x.dtype.kind == "c" and dtype.kind in "fiu" else x).astype(dtype, copy=False)


def scalar(value: Any, dtype: DType) -> Any:
    """A number of this type, cast as an array would be. It reaches a GPU as a kernel's argument."""
    return converted(np.asarray(value), dtype)[()]


def table(xp: Xp, values: Any, dtype: DType | str | None = None) -> Array:
    """An array worked out on the host, which must not be written into. A GPU keeps the recent ones."""
    array = np.asarray(values, dtype)
    if xp is np or array.nbytes > _MOST_KEPT_BYTES:
        return xp.asarray(array)
    # Another stream could read a table before the one that is uploading it has finished.
    where = xp.cuda.runtime.getDevice(), xp.cuda.get_current_stream().ptr
    return _uploaded(xp, where, array.tobytes(), array.dtype, array.shape).view()


@functools.lru_cache(256)
def _uploaded(xp: Xp, where: tuple[int, int], data: bytes, dtype: DType, shape: tuple[int, ...]) -> Array:
    return xp.asarray(np.frombuffer(data, dtype).reshape(shape))


def open_grid(xp: Xp, shape: Sequence[int]) -> list[Array]:
    """`np.indices(shape, sparse=True)`."""
    return [xp.arange(n).reshape(n, *[1] * (len(shape) - axis - 1)) for axis, n in enumerate(shape)]


def _doublings(length: int) -> list[int]:
    return [1 << power for power in range(max(length - 1, 0).bit_length())]


def accumulate(xp: Xp, function: Any, x: Array) -> Array:
    """`function.accumulate` along the last axis. On a GPU, each round doubles how far back an element has seen."""
    if xp is np:
        return function.accumulate(x, -1)
    x = x.copy()
    for step in _doublings(x.shape[-1]):
        x[..., step:] = function(x[..., :-step], x[..., step:])
    return x


def write_at(xp: Xp, how: Write, out: Array, where: tuple[Array, ...], values: Array) -> None:
    """`out[where] = values`, in which the last of several writers wins, or `ufunc.at`. `where` is integer arrays.

    CuPy lets any writer win, and has atomic operations for few types. So the writes are sorted by their target, each
    run of them is combined, and all the writers to one element write the same value.
    """
    if xp is np and how == "assign":
        out[where] = values
    elif xp is np or (how == "add" and out.dtype.str[1:] in _ATOMIC_SUMS):
        getattr(xp, how).at(out, where, values)
    else:
        targets = xp.zeros((), I64)
        for index, extent in zip(where, out.shape):
            targets = targets * extent + index.astype(I64, copy=False) % max(extent, 1)
        shape = (*targets.shape, *out.shape[len(where) :])
        targets = targets.ravel()
        order = xp.argsort(targets, kind="stable")
        rows = xp.broadcast_to(xp.asarray(values, out.dtype), shape)
        keys = targets[order]
        rows = rows.reshape(len(targets), math.prod(out.shape[len(where) :]))[order]
        for step in _doublings(len(keys) if how != "assign" else 0):
            joined = getattr(xp, how)(rows[:-step], rows[step:])
            rows[step:] = xp.where((keys[:-step] == keys[step:])[:, None], joined, rows[step:])
        totals = rows[xp.searchsorted(keys, targets, "right") - 1].reshape(shape)
        out[where] = totals if how == "assign" else getattr(xp, how)(out[where], totals)


def _signs_differ(rest: Array, y: Array) -> Array:
    return (rest != 0) & ((rest < 0) != (y < 0))


def fmod(xp: Xp, x: Array, y: Array) -> Array:
    """The remainder with the sign of `x`. CuPy takes integers through float64, which is too short for 64 bits."""
    if xp is np or x.dtype.kind == "f" or x.dtype.itemsize < 8:
        return xp.fmod(x, y)
    rest = x % y
    return xp.where(_signs_differ(rest, x), rest - y, rest)


def remainder(xp: Xp, x: Array, y: Array) -> Array:
    """The remainder with the sign of `y`.

    CuPy's is x - floor(x / y) y, which for floats is far out if the quotient is large, or rounds to an integer.
    """
    if xp is np or x.dtype.kind != "f":
        return xp.remainder(x, y)
    rest = xp.fmod(x, y)
    return xp.where(_signs_differ(rest, y), rest + y, rest)


def floor_divide(xp: Xp, x: Array, y: Array) -> Array:
    """The quotient that goes with `remainder`."""
    if xp is np or x.dtype.kind != "f":
        return xp.floor_divide(x, y)
    rest = xp.fmod(x, y)
    return xp.where(y == 0, x / y, xp.rint((x - rest) / y - _signs_differ(rest, y)))
