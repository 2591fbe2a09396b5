"""Make and read the LoD that travels beside a tensor. `newir.ir.rules.sequences` describes the value."""

import numpy as np

from newir.ir.rules.sequences import (
    check_levels,
    concatenated,
    levels_of,
    lod_type,
    offsets_of,
    packed,
    required_levels,
)
from newir.ir.samples import f32, i32, sample
from newir.ir.schema import Effect, op
from newir.ir.signature import IntArray, Ints, IntTensor, Tensor, Xp
from newir.ir.types import I32, I64, Array, TensorType
from newir.support.errors import require

#: LoDs of five rows, for samples.
FLAT = packed([np.array([0, 2, 2, 5])])
NESTED = packed([np.array([0, 1, 3]), np.array([0, 2, 2, 5])])


# Not pure, so that an op which needs LoD and is given this fails when it runs, and not when the model is loaded.
@op("lod.none", effects=Effect.READS, host=True, samples=[sample()])
def none() -> Tensor:
    """The LoD of a tensor that has none."""
    return lod_type(0)


@none.reference
def _none(xp: Xp) -> Array:
    return packed([])


@op("lod.from_lengths", host=True, samples=[sample(i32[3].within(0, 4)), sample([0, 0], marker=True)])
def from_lengths(lengths: IntTensor, *, marker: bool = False) -> Tensor:
    """One level. With `marker`, a tensor of no rows has become one row that says so, which is a single sequence."""
    return lod_type(1)


@from_lengths.reference
def _from_lengths(xp: Xp, lengths: Array, *, marker: bool) -> Array:
    require((lengths >= 0).all(), "a sequence's length cannot be negative")
    return offsets_of([1] if marker and not lengths.any() else lengths.ravel())[None]


@op("lod.offsets", ranks={"lod": 2}, host=True, samples=[sample(FLAT), sample(NESTED, nested=True)])
def offsets(lod: IntTensor, *, nested: bool = False) -> Tensor:
    """The last level. Unless the LoD may be `nested`, that must be the only one."""
    return TensorType(I64, (None,))


@offsets.reference
def _offsets(xp: Xp, lod: Array, *, nested: bool) -> Array:
    require(nested or len(lod) < 2, f"it takes one level of LoD, got {len(lod)}")
    return required_levels(lod)[-1]


@op("lod.lengths", ranks={"lod": 2}, host=True, samples=[sample(NESTED)])
def lengths(lod: IntTensor) -> Tensor:
    """The length of each sequence of the last level."""
    return TensorType(I64, (None,))


@lengths.reference
def _lengths(xp: Xp, lod: Array) -> Array:
    return np.diff(required_levels(lod)[-1])


@op("lod.covered_shape", ranks={"lod": 2}, host=True, samples=[sample(NESTED)])
def covered_shape(lod: IntTensor) -> Tensor:
    """The shape of some tensor that the LoD fits. Only its first number, the rows, has a meaning."""
    return TensorType(I32, (None,))


@covered_shape.reference
def _covered_shape(xp: Xp, lod: Array) -> Array:
    return required_levels(lod)[-1][-1:]


@op("lod.batch_size", ranks={"lod": 2}, host=True, samples=[sample(NESTED, [5, 2]), sample(packed([]), [5, 2])])
def batch_size(lod: IntTensor, shape: IntArray) -> Tensor:
    """The number of sequences in the last level of a tensor of this shape, or of its rows if it has no LoD."""
    return TensorType(I64, (1,))


@batch_size.reference
def _batch_size(xp: Xp, lod: Array, shape: Ints) -> list[int]:
    return [len(levels_of(lod)[-1]) - 1 if len(lod) else shape[0]]


@op("lod.first_levels", ranks={"lod": 2}, host=True, samples=[sample(NESTED, stop=-1), sample(FLAT, stop=0)])
def first_levels(lod: IntTensor, *, stop: int) -> Tensor:
    """The levels before `stop`, which may count from the end."""
    depth = lod.dims[0]
    return lod_type(None if depth is None else len(range(depth)[:stop]))


@first_levels.reference
def _first_levels(xp: Xp, lod: Array, *, stop: int) -> Array:
    return packed(levels_of(lod)[:stop])


@op(
    "lod.if_same_rows",
    ranks={"lod": 2},
    host=True,
    samples=[sample(FLAT, [5, 2], [5, 1, 2]), sample(FLAT, [5, 2], [10])],
)
def if_same_rows(lod: IntTensor, shape: IntArray, new_shape: IntArray) -> Tensor:
    """The LoD of a tensor after it is reshaped: the same if it has as many rows as before, and otherwise none."""
    return lod_type(None)


@if_same_rows.reference
def _if_same_rows(xp: Xp, lod: Array, shape: Ints, new_shape: Ints) -> Array:
    return lod if shape[:1] == new_shape[:1] else packed([])


@op("lod.concat", host=True, samples=[sample(FLAT, FLAT)])
def concat(*lods: IntTensor) -> Tensor:
    """The LoD of tensors whose rows are concatenated. If some have none, Paddle keeps that of the first."""
    require(lods and all(each.rank == 2 for each in lods), "it takes at least one LoD, and each is a matrix")
    return lod_type(lods[0].dims[0])


@concat.reference
def _concat(xp: Xp, *lods: Array) -> Array:
    return packed(concatenated([levels_of(lod) for lod in lods])) if all(map(len, lods)) else lods[0]


@op(
    "lod.reset",
    unranked=True,
    on_host=["lod", "offsets", "outer"],
    samples=[sample(f32[5, 2], NESTED, None, None), sample(f32[5], None, [0, 1, 2, 3, 4, 5], FLAT)],
)
def reset(
    x: Tensor, lod: IntTensor | None, offsets: IntTensor | None, outer: IntTensor | None
) -> tuple[Tensor, Tensor]:
    """`x`, and a new LoD that is seen to fit it: `lod` if that has levels, or else those of `outer` and `offsets`."""
    require(x.shape != (), "a 0-D tensor has no sequences")
    depth, outer_depth = (0 if each is None else each.shape[0] if each.shape else None for each in (lod, outer))
    if offsets is None or depth != 0:
        return x, lod_type(depth or None)
    return x, lod_type(None if outer_depth is None else outer_depth + 1)


@reset.reference
def _reset(xp: Xp, x: Array, lod: Array | None, offsets: Array | None, outer: Array | None) -> tuple[Array, Array]:
    levels = levels_of(lod)
    if not levels:
        require(offsets is not None, "the tensor whose LoD it is to copy has none")
        assert offsets is not None
        require(offsets.size > 1, f"a level needs at least two offsets, got {offsets.tolist()}")
        levels = [*levels_of(outer), offsets.ravel()]
    check_levels(levels[-1:], len(x))
    return x, packed(levels)


reset.gradient(lambda b, dout: {"x": dout})
