"""A batch of sequences as a caller sees it, and the way that it crosses a program's boundary."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from newir.ir.core import Program, TensorSpec
from newir.ir.rules.sequences import LOD, SequenceSpec, check_levels, levels_of, offsets_of, packed
from newir.ir.types import I64, Array
from newir.support.errors import FeedError, OpError


class LoDTensor(np.ndarray[Any, Any]):
    """A NumPy array whose rows are divided into sequences.

    `lod` has a list of offsets for each level: [[0, 2, 5]] makes sequences of the first two rows and the next three.
    The offsets of an earlier level count sequences of the next. What is computed or sliced from it has no LoD.
    """

    _levels: Sequence[Array] = ()

    def __new__(cls, array: ArrayLike, lod: Sequence[Sequence[int]] = ()) -> LoDTensor:
        tensor = np.asarray(array).view(cls)
        tensor.set_lod(lod)
        return tensor

    def lod(self) -> list[list[int]]:
        """The offsets of each level."""
        return [level.tolist() for level in self._levels]

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        self._levels = _fitting(integer_levels(lod), self)

    def recursive_sequence_lengths(self) -> list[list[int]]:
        """The length of each sequence of each level."""
        return [np.diff(level).tolist() for level in self._levels]

    def set_recursive_sequence_lengths(self, lengths: Sequence[Sequence[int]]) -> None:
        self._levels = _fitting([offsets_of(level) for level in integer_levels(lengths)], self)

    def sequences(self) -> list[Array]:
        """The rows of each sequence of the last level."""
        return [self[start:end] for start, end in pairwise(self.lod()[-1])] if self._levels else [self[...]]

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array if array is self else np.asarray(array)[()]

    def __copy__(self) -> LoDTensor:
        return _unchecked(np.array(self), self._levels)

    def __deepcopy__(self, memo: Any) -> LoDTensor:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unchecked, (np.asarray(self), self._levels)

    def __repr__(self) -> str:
        return f"LoDTensor({np.asarray(self)!r}, {self.lod()})"


def _unchecked(array: Array, levels: Sequence[Array]) -> LoDTensor:
    """Paddle's mark of an empty result is one row that no sequence covers."""
    tensor: LoDTensor = array.view(LoDTensor)
    tensor._levels = levels
    return tensor


def integer_levels(lod: Sequence[Sequence[int]]) -> list[Array]:
    problem = "LoD is a list with a list of integers for each level, as in [[0, 2, 5]]"
    try:
        levels = [np.array(level) for level in lod]
    except (TypeError, ValueError) as error:
        raise FeedError(problem) from error
    if any(level.ndim != 1 or (level.size and level.dtype.kind not in "iu") for level in levels):
        raise FeedError(problem)
    return [level.astype(I64) for level in levels]


def _fitting(levels: Sequence[Array], array: Array) -> Sequence[Array]:
    if levels and not array.ndim:
        raise FeedError("a 0-D array has no rows to divide into sequences")
    try:
        check_levels(levels, len(array) if levels else 0)
    except OpError as error:
        raise FeedError(f"the LoD does not fit data of {len(array)} rows: {error}") from None
    return levels


def fed_lod(spec: TensorSpec, value: object) -> Array | None:
    """What to feed beside an input, if it is declared with LoD or is given some."""
    if isinstance(value, LoDTensor) and value._levels:
        return packed(_fitting(value._levels, value))
    return packed([]) if isinstance(spec, SequenceSpec) else None


def fetching_lods(program: Program) -> Program:
    """If any output has LoD, a copy that gives the LoD of each output after them all."""
    fetches = [op for op in program.output_ops if op.name == "pd.fetch"]
    if not fetches or not any(
        op.name == "builtin.shadow_output" and op.attrs["name"].endswith(LOD) for op in program.block
    ):
        return program
    from newir.ir.builder import Builder  # it imports the ops, which a compiled model does without

    program = program.clone()
    b = Builder(program.block)
    lods = {op.attrs["name"]: op.inputs[0] for op in program.block if op.name == "builtin.shadow_output"}
    for col, fetch in enumerate(fetches, fetches[-1].attrs["col"] + 1):
        name = fetch.attrs["name"] + LOD
        b.fetch(lods.get(name) or b.constant(packed([])), name=name, col=col)
    return program


def with_lods(results: list[Any], count: int) -> list[Any]:
    """The `count` outputs of a run, of which those on the host that have LoD are `LoDTensor`s."""
    return [_with_lod(*pair) for pair in zip(results[:count], results[count:])] if results[count:] else results


def _with_lod(output: Any, lod: Any) -> Any:
    if isinstance(output, list) and isinstance(lod, list):  # a tensor array
        return [_with_lod(*pair) for pair in zip(output, lod, strict=True)]
    return _unchecked(output, levels_of(lod)) if isinstance(output, np.ndarray) and len(lod) else output
