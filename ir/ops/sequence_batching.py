"""How Paddle 1.x loops over sequences and branches on rows: regroup a batch by time step, or divide it by a mask.

A rank table has a row (position, length) for each sequence, longest first. So the sequences that are still running at
a step are always the first ones. An *item* is a sequence of a tensor's first level or, with no LoD, a row.
"""

import numpy as np

from newir.ir.ops.lod import FLAT, NESTED
from newir.ir.ops.sequence_moving import rows_at, with_rows
from newir.ir.rules.sequences import (
    concatenated,
    item_count,
    levels_of,
    lod_type,
    offsets_of,
    packed,
    picked,
    required_levels,
)
from newir.ir.rules.shapes import same_dim, total
from newir.ir.runtime.reference import Tensors, Undefined
from newir.ir.samples import f32, sample
from newir.ir.schema import op
from newir.ir.signature import Anything, BoolTensor, IntTensor, Scalar, Tensor, TensorArray, Xp
from newir.ir.types import I64, UNDEFINED, UNKNOWN, Array, ArrayType, Dim, TensorType, join_tensors
from newir.support.errors import require
from newir.support.limits import timed

_TABLE = np.array([[2, 3], [0, 2], [1, 0]])
_MASK = np.array([[True], [False], [True]])


def _depth(lod: TensorType | None) -> Dim:
    return lod.dims[0] if lod else 0


def _entries(table: Array) -> tuple[Array, Array]:
    """The positions and the lengths."""
    positions, lengths = table.astype(I64).T
    require((np.sort(positions) == np.arange(len(table))).all(), "a rank table must list each sequence once")
    return positions, lengths


def _items_at(xp: Xp, x: Array, levels: list[Array], items: Array) -> tuple[Array, Array]:
    rows, levels = picked(levels, items)
    return rows_at(xp, x, rows), packed(levels)


@op("lod.rank_table", ranks={"lod": 2}, host=True, samples=[sample(NESTED, level=1)])
def rank_table(lod: IntTensor, *, level: int = 0) -> Tensor:
    """The rank table of one level."""
    return TensorType(I64, (None, 2))


@rank_table.reference
def _rank_table(xp: Xp, lod: Array, *, level: int) -> Array:
    levels = required_levels(lod)
    require(0 <= level < len(levels), f"level is {level}, but the LoD has {len(levels)} levels")
    lengths = np.diff(levels[level])
    order = np.argsort(-lengths, kind="stable")
    return np.stack([order, lengths[order]], axis=1)


@op("lod.max_sequence_len", ranks={"table": 2}, host=True, samples=[sample(_TABLE)])
def max_sequence_len(table: IntTensor) -> Tensor:
    """The number of steps."""
    return TensorType(I64, (1,))


@max_sequence_len.reference
def _max_sequence_len(xp: Xp, table: Array) -> list[int]:
    return [table[:, 1].max(initial=0)]


@op("lod.array_of_steps", ranks={"lod": 2, "table": 2, "outer": 2}, on_host=["lod", "table", "outer"])
def array_of_steps(
    x: Tensor, lod: IntTensor, table: IntTensor, outer: IntTensor | None
) -> tuple[TensorArray, TensorArray]:
    """For each step, what the running sequences hold there, and its LoD. `outer` has the levels above the table's."""
    depth = lod.dims[0]
    above = _depth(outer)
    below = None if depth is None or above is None else max(depth - above - 1, 0)
    return ArrayType(with_rows(x)), ArrayType(lod_type(below))


@array_of_steps.reference
def _array_of_steps(xp: Xp, x: Array, lod: Array, table: Array, outer: Array | None) -> tuple[Tensors, Tensors]:
    levels = required_levels(lod)[len(levels_of(outer)) :]
    require(levels and item_count(levels, len(x)) == len(table), "the tensor and the rank table have other sequences")
    positions, lengths = _entries(table)
    require((np.diff(levels[0])[positions] >= lengths).all(), "a sequence is shorter than the rank table says")
    starts = levels[0][positions]
    steps = [
        _items_at(xp, x, levels[1:], starts[lengths > time] + time) for time in timed(range(lengths.max(initial=0)))
    ]
    return Tensors([rows for rows, _ in steps]), Tensors([xp.asarray(inner) for _, inner in steps])


@op("lod.array_to_sequences", ranks={"table": 2, "outer": 2}, host=True)
def array_to_sequences(
    steps: TensorArray, lods: TensorArray, table: IntTensor, outer: IntTensor | None
) -> tuple[Tensor, Tensor]:
    """The inverse of `lod.array_of_steps`."""
    element, inner = steps.element or UNKNOWN, lods.element or UNKNOWN
    below = inner.shape[0] if inner.shape else None
    above = _depth(outer)
    depth = None if below is None or above is None else above + 1 + below
    return element if element.shape is None else with_rows(element), lod_type(depth)


@array_to_sequences.reference
def _array_to_sequences(
    xp: Xp, steps: Tensors, lods: Tensors, table: Array, outer: Array | None
) -> tuple[Array, Array]:
    positions, lengths = _entries(table)
    times = range(lengths.max(initial=0))
    require(times, "every sequence is empty, so there is no step that gives the result's shape")
    parts = [steps[time] for time in times]
    inner = [levels_of(lods[time]) for time in times]
    counts = [item_count(levels, len(part)) for part, levels in zip(parts, inner)]
    require(all(counts[time] >= (lengths > time).sum() for time in times), "a step lacks a sequence that is running")
    firsts = offsets_of(counts)
    ranks = np.argsort(positions)
    items = np.concatenate([firsts[: lengths[rank]] + rank for rank in ranks])
    rows, below = picked(concatenated(inner), items)
    return np.concatenate(parts)[rows], packed([*levels_of(outer), offsets_of(lengths[ranks]), *below])


@op(
    "lod.running",
    ranks={"lod": 2, "table": 2},
    on_host=["lod", "table"],
    samples=[sample(f32[3, 2], None, _TABLE, 2), sample(f32[5, 2], FLAT, _TABLE, 0)],
)
def running(x: Tensor, lod: IntTensor | None, table: IntTensor, step: Scalar) -> tuple[Tensor, Tensor]:
    """The items of the sequences that are running at a step, and their LoD. `x` is in the table's order."""
    return with_rows(x), lod_type(_depth(lod))


@running.reference
def _running(xp: Xp, x: Array, lod: Array | None, table: Array, step: int) -> tuple[Array, Array]:
    levels = levels_of(lod)
    count = int((table[:, 1] > step).sum())
    require(count <= item_count(levels, len(x)), f"{count} sequences are running, but the memory holds fewer")
    return _items_at(xp, x, levels, np.arange(count))


@op(
    "lod.reorder",
    ranks={"lod": 2, "table": 2},
    on_host=["lod", "table"],
    samples=[sample(f32[3, 2], None, _TABLE), sample(f32[5, 2], FLAT, _TABLE, inverse=True)],
)
def reorder(x: Tensor, lod: IntTensor | None, table: IntTensor, *, inverse: bool = False) -> tuple[Tensor, Tensor]:
    """The items in the table's order, or with `inverse` back in their own, and their LoD."""
    return with_rows(x), lod_type(_depth(lod))


@reorder.reference
def _reorder(xp: Xp, x: Array, lod: Array | None, table: Array, *, inverse: bool) -> tuple[Array, Array]:
    levels = levels_of(lod)
    same_dim(item_count(levels, len(x)), len(table), "the numbers of items in the tensor and in the rank table")
    positions, _ = _entries(table)
    return _items_at(xp, x, levels, np.argsort(positions) if inverse else positions)


@op(
    "lod.split",
    ranks={"lod": 2},
    on_host=["lod", "mask"],
    samples=[sample(f32[3, 2], None, _MASK), sample(f32[5, 2], NESTED, _MASK, level=1)],
)
def split(
    x: Tensor, lod: IntTensor | None, mask: BoolTensor, *, level: int = 0
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The items of one level where the mask holds, their LoD, and the same where it does not."""
    require(level >= 0, f"level cannot be negative, got {level}")
    depth = _depth(lod)
    return (with_rows(x), lod_type(None if depth is None else max(depth - level, 0))) * 2


@split.reference
def _split(xp: Xp, x: Array, lod: Array | None, mask: Array, *, level: int) -> tuple[Array, ...]:
    levels = levels_of(lod)[level:]
    same_dim(item_count(levels, len(x)), mask.size, "the numbers of items in the tensor and in the mask")
    return *_items_at(xp, x, levels, np.flatnonzero(mask)), *_items_at(xp, x, levels, np.flatnonzero(~mask))


@op("lod.merge", host=True, samples=[sample(f32[2, 2], None, f32[1, 2], None, _MASK, None)])
def merge(
    true: Anything,
    true_lod: Anything | None,
    false: Anything,
    false_lod: Anything | None,
    mask: BoolTensor,
    outer: IntTensor | None,
) -> tuple[Tensor, Tensor]:
    """The inverse of `lod.split`. `outer` has the levels above. A side that got no items need have no value."""
    sides = [(part, lod) for part, lod in ((true, true_lod), (false, false_lod)) if part != UNDEFINED]
    parts = [part if part.shape is None else with_rows(part) for part, _ in sides if isinstance(part, TensorType)]
    require(parts and len(parts) == len(sides), "one side must be a tensor, and the other a tensor or undefined")
    depths = {(lod.shape or [None])[0] if isinstance(lod, TensorType) else 0 for _, lod in sides}
    return join_tensors(parts[0], parts[-1]), lod_type(total([_depth(outer), *depths]) if len(depths) == 1 else None)


@merge.reference
def _merge(
    xp: Xp,
    true: Array,
    true_lod: Array | None,
    false: Array,
    false_lod: Array | None,
    mask: Array,
    outer: Array | None,
) -> tuple[Array, Array]:
    parts: list[Array] = []
    inner = []
    for part, lod, count in ((true, true_lod, int(mask.sum())), (false, false_lod, int((~mask).sum()))):
        if count or not (mask.size or parts or isinstance(part, Undefined)):
            inner.append(levels_of(None if isinstance(lod, Undefined) else lod))
            same_dim(item_count(inner[-1], part.shape[0]), count, "the numbers of items in a side and in the mask")
            parts.append(part)
    rows, below = picked(concatenated(inner), np.argsort(np.argsort(~mask.ravel(), kind="stable")))
    return np.concatenate(parts)[rows], packed([*levels_of(outer), *below])
