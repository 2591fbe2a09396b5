"""Batches of sequences of different lengths, which Paddle calls tensors with LoD."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from newir.executor.runtime.lod_tensor import LoDTensor, integer_levels
from newir.ir.rules.sequences import LOD
from newir.ir.types import Array
from newir.support.errors import FeedError

__all__ = ["LoDTensor", "create_lod_tensor"]


def create_lod_tensor(data: ArrayLike, recursive_seq_lens: Sequence[Sequence[int]], place: object = None) -> LoDTensor:
    """A copy of `data` with LoD that is given by lengths, not offsets: [[2, 3]] makes sequences of two and three rows.

    A list stands for a list of sequences, whose elements become a column. `place` has no effect.
    """
    if isinstance(data, list):
        lengths = [level.tolist() for level in integer_levels(recursive_seq_lens)]
        try:
            found = [len(sequence) for sequence in data]
            array = np.array([element for sequence in data for element in sequence])[..., None]
        except (TypeError, ValueError) as error:
            raise FeedError(f"a list must hold sequences whose elements have one shape: {error}") from error
        if lengths[-1:] != [found]:
            raise FeedError(f"the sequences in the list have the lengths {found}, but {lengths} are given")
    else:
        array = np.array(data)
    tensor = LoDTensor(array)
    tensor.set_recursive_sequence_lengths(recursive_seq_lens)
    return tensor


def joined(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """A feed from a file's arrays, where `x@LOD0`, `x@LOD1` and so on are the offsets of `x`. `x@LOD` is `x@LOD0`."""
    feed: dict[str, Array] = {}
    levels: dict[str, dict[int, Array]] = {}
    for name, array in arrays.items():
        if match := re.fullmatch(rf"(.+){LOD}(\d?)", name):
            levels.setdefault(match[1], {})[int(match[2] or 0)] = array
        else:
            feed[name] = array
    for name, found in levels.items():
        if name not in feed:
            raise FeedError(f"there are offsets for {name!r}, but no array of that name")
        if missing := sorted(set(range(len(found))) - found.keys()):
            raise FeedError(f"the offsets {name}{LOD}{missing[0]} are missing")
        try:
            feed[name] = LoDTensor(feed[name], [found[depth] for depth in range(len(found))])
        except FeedError as error:
            raise FeedError(f"in the input {name!r}, {error}") from None
    return feed


def apart(name: str, array: Array) -> Iterator[tuple[str, Array]]:
    """The inverse of `joined`, for one array."""
    yield name, array
    for depth, offsets in enumerate(array.lod() if isinstance(array, LoDTensor) else ()):
        yield f"{name}{LOD}{depth}", np.array(offsets, np.int64)


def one_sequence(array: Array, depth: int) -> LoDTensor:
    """All the rows as a single sequence, at each of `depth` levels."""
    return LoDTensor(array, [*[[0, 1]] * (depth - 1), [0, len(array)]])
