"""The arithmetic of offsets and of LoD, which ops on packed sequences share. Both are always on the host.

A LoD ("level of detail") divides a tensor's rows into sequences, those into longer sequences, and so on. A level is a
vector of offsets into the next level or, for the last, into the rows. As one value, a LoD is an int64 matrix with a
row for each level, filled up with -1. So its type says how deep it is, and a matrix of no rows is no LoD.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from newir.ir.core import TensorSpec
from newir.ir.types import I64, Array, Dim, TensorType
from newir.support.errors import OpError, require

#: Ends the name under which a variable's LoD is kept, fed or fetched.
LOD = "@LOD"

Levels: TypeAlias = Sequence[Array]


@dataclass(frozen=True, slots=True)
class SequenceSpec(TensorSpec):
    """An input that is declared with `lod_level` levels of LoD."""

    lod_level: int


def caller_inputs(specs: Sequence[TensorSpec]) -> list[TensorSpec]:
    """A program's inputs as its caller gives them: each with its LoD."""
    lods = {spec.name: spec for spec in specs if spec.name.endswith(LOD) and spec.shape}
    found: list[TensorSpec] = []
    for spec in specs:
        if (lod := lods.get(spec.name + LOD)) and lod.shape:
            found.append(SequenceSpec(spec.name, spec.dtype, spec.shape, lod.shape[0] or 0))
        elif spec.name not in lods:
            found.append(spec)
    return found


def lod_type(depth: Dim) -> TensorType:
    return TensorType(I64, (depth, 0 if depth == 0 else None))


def packed(levels: Levels) -> Array:
    lod = np.full((len(levels), max(map(len, levels), default=0)), -1, I64)
    for row, offsets in zip(lod, levels):
        row[: len(offsets)] = offsets
    return lod


def levels_of(lod: Array | None) -> list[Array]:
    return [] if lod is None else [row[row >= 0] for row in lod]


def required_levels(lod: Array) -> list[Array]:
    require(len(lod), "it needs a tensor with LoD; feed sequences as newir.LoDTensor(array, [offsets])")
    return levels_of(lod)


def sequence_count(offsets: TensorType) -> Dim:
    require(offsets.size != 0, "offsets cannot be empty: they start with 0")
    return None if offsets.size is None else offsets.size - 1


def lengths_of(offsets: Array, rows: int) -> Array:
    """The length of each sequence, once the offsets are seen to cover exactly `rows` rows."""
    lengths = np.diff(offsets.astype(I64, copy=False))
    if not len(offsets) or offsets[0] != 0 or offsets[-1] != rows or (lengths < 0).any():
        shown = np.array2string(offsets, separator=", ", threshold=12)
        raise OpError(f"offsets must rise from 0 to {rows}, got {shown}")
    return lengths


def check_levels(levels: Levels, rows: int) -> None:
    """Raise unless each level of offsets covers the next, and the last covers the rows."""
    for offsets in reversed(levels):
        rows = len(lengths_of(offsets, rows))


def offsets_of(lengths: Array | Sequence[int]) -> Array:
    offsets = np.zeros(len(lengths) + 1, I64)
    np.cumsum(lengths, out=offsets[1:], dtype=I64)
    return offsets


def row_offsets(levels: Levels) -> Array:
    """The row at which each sequence of the first level begins, and the end."""
    offsets = levels[0]
    for deeper in levels[1:]:
        offsets = deeper[offsets]
    return offsets


def owners_of(lengths: Array) -> Array:
    """The sequence that each row is in."""
    return np.repeat(np.arange(len(lengths)), lengths)


def ranges(starts: Array, lengths: Array) -> Array:
    """The rows of these spans, one span after another."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)


def item_count(levels: Levels, rows: int) -> int:
    """The number of items in a tensor: the sequences of its first level or, if it has none, its rows."""
    check_levels(levels, rows)
    return len(levels[0]) - 1 if levels else rows


def picked(levels: Levels, items: Array) -> tuple[Array, list[Array]]:
    """The rows of these items, in this order, and the levels that they then have."""
    found = []
    for offsets in levels:
        lengths = offsets[items + 1] - offsets[items]
        found.append(offsets_of(lengths))
        items = ranges(offsets[items], lengths)
    return items, found


def concatenated(parts: Sequence[Levels]) -> list[Array]:
    """The levels of some tensors that are put one after another."""
    require(len({len(levels) for levels in parts}) < 2, "the tensors have different numbers of LoD levels")
    return [offsets_of(np.concatenate([np.diff(offsets) for offsets in level])) for level in zip(*parts)]
