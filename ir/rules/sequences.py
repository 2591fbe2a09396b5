"""The arithmetic of offsets, which ops on packed sequences share. Offsets are always on the host."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from newir.ir.types import I64, Array, Dim, TensorType
from newir.support.errors import OpError, require


def sequence_count(offsets: TensorType) -> Dim:
    require(offsets.size != 0, "offsets cannot be empty: they start with 0")
    return None if offsets.size is None else offsets.size - 1


def lengths_of(offsets: Array, rows: int) -> Array:
    """The length of each sequence, once the offsets are seen to cover exactly `rows` rows."""
    lengths = np.diff(offsets.astype(I64, copy=False))
    if offsets[0] != 0 or offsets[-1] != rows or (lengths < 0).any():
        shown = np.array2string(offsets, separator=", ", threshold=12)
        raise OpError(f"offsets must rise from 0 to the number of rows, {rows}, got {shown}")
    return lengths


def offsets_of(lengths: Array | Sequence[int]) -> Array:
    offsets = np.zeros(len(lengths) + 1, I64)
    np.cumsum(lengths, out=offsets[1:], dtype=I64)
    return offsets


def owners_of(lengths: Array) -> Array:
    """The sequence that each row is in."""
    return np.repeat(np.arange(len(lengths)), lengths)


def ranges(starts: Array, lengths: Array) -> Array:
    """The rows of these spans, one span after another."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)
