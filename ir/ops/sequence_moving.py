"""Ops that copy the rows of packed sequences. One that changes their lengths gives the new LoD as its last result."""

import numpy as np

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.ops.lod import FLAT, NESTED
from newir.ir.rules.adjoints import Gradients, moved_back, reshape_like
from newir.ir.rules.sequences import (
    check_levels,
    lengths_of,
    levels_of,
    lod_type,
    offsets_of,
    owners_of,
    packed,
    picked,
    ranges,
    required_levels,
    sequence_count,
)
from newir.ir.rules.shapes import same_dim, same_dtype, same_shape, total
from newir.ir.samples import f32, f64, i32, i64, sample
from newir.ir.schema import op
from newir.ir.signature import Ints, IntTensor, Tensor, TensorList, Xp
from newir.ir.types import I64, Array, Dim, TensorType
from newir.support.errors import require
from newir.support.limits import require_holdable

_OFFSETS = [0, 2, 2, 5]


def with_rows(x: TensorType, rows: Dim = None) -> TensorType:
    require(x.rank > 0, "a 0-D tensor has no sequences")
    return x.with_shape((rows, *x.dims[1:]))


def rows_at(xp: Xp, x: Array, rows: Array) -> Array:
    require_holdable((len(rows), *x.shape[1:]), x.dtype, "the result")
    return x[xp.asarray(rows)]


@op("lod.sequence_reverse", ranks={"offsets": 1}, on_host=["offsets"], samples=[sample(f32[5, 2], _OFFSETS)])
def sequence_reverse(x: Tensor, offsets: IntTensor) -> Tensor:
    """Each sequence backwards."""
    return with_rows(x, x.dims[0] if x.rank else None)


@sequence_reverse.reference
def _sequence_reverse(xp: Xp, x: Array, offsets: Array) -> Array:
    first_and_last = np.repeat(offsets[:-1] + offsets[1:] - 1, lengths_of(offsets, len(x)))
    return rows_at(xp, x, first_and_last - np.arange(len(x)))


sequence_reverse.gradient(lambda b, dout, offsets: {"x": b.call("lod.sequence_reverse", dout, offsets)})


@op("lod.sequence_expand_as", ranks={"offsets": 1}, on_host=["offsets"], samples=[sample(f32[3, 2], _OFFSETS)])
def sequence_expand_as(x: Tensor, offsets: IntTensor) -> Tensor:
    """Each row, as many times as its sequence is long."""
    out = with_rows(x)
    same_dim(x.dims[0], sequence_count(offsets), "the numbers of rows and of sequences")
    return out


@sequence_expand_as.reference
def _sequence_expand_as(xp: Xp, x: Array, offsets: Array) -> Array:
    return rows_at(xp, x, owners_of(lengths_of(offsets, offsets[-1])))


sequence_expand_as.gradient(lambda b, dout, offsets: {"x": b.call("lod.sequence_pool", dout, offsets, pooltype="SUM")})


@op(
    "lod.sequence_expand",
    ranks={"lod": 2, "repeats": 2},
    on_host=["lod", "repeats"],
    samples=[sample(f32[5, 2], FLAT, NESTED), sample(f32[2, 1], None, NESTED, ref_level=0)],
)
def sequence_expand(
    x: Tensor, lod: IntTensor | None, repeats: IntTensor, *, ref_level: int = -1
) -> tuple[Tensor, Tensor]:
    """Repeat each sequence, or with no `lod` each row, by a length in the level `ref_level` of the LoD `repeats`."""
    return with_rows(x), lod_type(lod.dims[0] if lod else 0)


@sequence_expand.reference
def _sequence_expand(xp: Xp, x: Array, lod: Array | None, repeats: Array, *, ref_level: int) -> tuple[Array, Array]:
    levels, references = levels_of(lod), required_levels(repeats)
    require(len(levels) < 2, f"it repeats sequences of one level, got {len(levels)}")
    require(-1 <= ref_level < len(references), f"ref_level is {ref_level}, but the LoD has {len(references)} levels")
    counts = np.diff(references[ref_level])
    if not len(counts):
        return x, packed(levels)
    check_levels(levels, len(x))
    same_dim(len(levels[0]) - 1 if levels else len(x), len(counts), "the numbers of items to repeat and of counts")
    rows, levels = picked(levels, owners_of(counts))
    return rows_at(xp, x, rows), packed(levels)


@sequence_expand.gradient
def _expand_gradient(
    b: Builder, dout: Value, x_like: Value, lod: Value | None, repeats: Value, *, ref_level: int
) -> Gradients:
    def move(x: Value) -> Value:
        moved: Value = b.call("lod.sequence_expand", x, lod, repeats, ref_level=ref_level)[0]
        return moved

    return {"x": moved_back(b, dout, x_like, move)}


@op("lod.sequence_concat", on_host=["offsets"], samples=[sample([f32[5, 2], f32[5, 2]], _OFFSETS, [0, 1, 4, 5])])
def sequence_concat(x: TensorList, *offsets: IntTensor) -> tuple[Tensor, Tensor]:
    """The first sequences of all the tensors joined into one, then the second ones, and so on."""
    require(x and len(x) == len(offsets), "it takes at least one tensor, and offsets for each")
    require(all(each.rank == 1 for each in offsets), "offsets must be vectors")
    same_shape([(sequence_count(each),) for each in offsets], "the numbers of sequences")
    _, *row = same_shape([with_rows(each).dims for each in x], "the shapes of rows")
    return TensorType(same_dtype(*x), (total(each.dims[0] for each in x), *row)), lod_type(1)


@sequence_concat.reference
def _sequence_concat(xp: Xp, x: list[Array], *offsets: Array) -> tuple[Array, Array]:
    lengths = [lengths_of(each, len(part)) for part, each in zip(x, offsets)]
    order = np.argsort(np.concatenate([owners_of(each) for each in lengths]), kind="stable")
    return rows_at(xp, xp.concatenate(x), order), packed([offsets_of(np.sum(lengths, axis=0))])


@sequence_concat.gradient
def _concat_gradient(b: Builder, dout: Value, x_like: list[Value], offsets: list[Value]) -> Gradients:
    def gradient_of(wanted: Value) -> Value:
        def move(x: Value) -> Value:
            parts = [x if like is wanted else b.full_like(like, 0, dtype=I64) for like in x_like]
            moved: Value = b.call("lod.sequence_concat", parts, *offsets)[0]
            return moved

        return moved_back(b, dout, wanted, move)

    return {"x": [gradient_of(like) for like in x_like]}


@op(
    "lod.sequence_slice",
    ranks={"offsets": 1},
    on_host=["offsets", "starts", "lengths"],
    samples=[sample(f32[5, 2], _OFFSETS, [[1], [0], [1]], [[1], [0], [2]])],
)
def sequence_slice(x: Tensor, offsets: IntTensor, starts: IntTensor, lengths: IntTensor) -> tuple[Tensor, Tensor]:
    """A span of each sequence."""
    sizes = [(sequence_count(offsets),), (starts.size,), (lengths.size,)]
    same_shape(sizes, "the numbers of sequences, of starts and of lengths")
    return with_rows(x), lod_type(1)


@sequence_slice.reference
def _sequence_slice(xp: Xp, x: Array, offsets: Array, starts: Array, lengths: Array) -> tuple[Array, Array]:
    starts, lengths = starts.ravel(), lengths.ravel()
    is_inside = (starts >= 0) & (lengths >= 0) & (lengths <= lengths_of(offsets, len(x)) - starts)
    require(is_inside.all(), "a slice is not inside its sequence")
    return rows_at(xp, x, ranges(offsets[:-1] + starts, lengths)), packed([offsets_of(lengths)])


@sequence_slice.gradient
def _slice_gradient(b: Builder, dout: Value, x_like: Value, offsets: Value, starts: Value, lengths: Value) -> Gradients:
    return {"x": moved_back(b, dout, x_like, lambda x: b.call("lod.sequence_slice", x, offsets, starts, lengths)[0])}


@op(
    "lod.sequence_reshape",
    ranks={"x": 2, "offsets": 1},
    on_host=["offsets"],
    samples=[sample(f32[5, 4], _OFFSETS, new_dim=2)],
)
def sequence_reshape(x: Tensor, offsets: IntTensor, *, new_dim: int) -> tuple[Tensor, Tensor]:
    """Each sequence's elements, in rows of `new_dim`."""
    require(new_dim > 0, f"new_dim must be positive, got {new_dim}")
    return x.with_shape((None, new_dim)), lod_type(1)


@sequence_reshape.reference
def _sequence_reshape(xp: Xp, x: Array, offsets: Array, *, new_dim: int) -> tuple[Array, Array]:
    lengths, left_over = np.divmod(lengths_of(offsets, len(x)) * x.shape[1], new_dim)
    require(not left_over.any(), f"a sequence does not fill whole rows of {new_dim}")
    return x.reshape(x.size // new_dim, new_dim), packed([offsets_of(lengths)])


sequence_reshape.gradient(lambda b, dout, x_like: {"x": reshape_like(b, dout, x_like)})


@op(
    "lod.sequence_pad",
    ranks={"offsets": 1},
    on_host=["offsets"],
    samples=[
        sample(f32[5, 2], np.array([0], "f4"), _OFFSETS),
        sample(f64[5, 2], np.array([1, 2], "f8"), _OFFSETS, padded_length=4),
    ],
)
def sequence_pad(x: Tensor, pad_value: Tensor, offsets: IntTensor, *, padded_length: int = -1) -> tuple[Tensor, Tensor]:
    """[sequences, steps, ...], filled up with one number or one row, and the lengths. -1 steps is the longest's."""
    require(padded_length >= -1, f"padded_length must be -1 or a length, got {padded_length}")
    row = with_rows(x).dims[1:]
    count = sequence_count(offsets)
    if pad_value.size not in (1, None):
        same_shape([pad_value.dims, row], "the shapes of the padding and of a row")
    steps = None if padded_length == -1 else padded_length
    return TensorType(same_dtype(x, pad_value), (count, steps, *row)), TensorType(I64, (count,))


@sequence_pad.reference
def _sequence_pad(xp: Xp, x: Array, pad_value: Array, offsets: Array, *, padded_length: int) -> tuple[Array, Array]:
    lengths = lengths_of(offsets, len(x))
    longest = int(lengths.max(initial=0))
    steps = longest if padded_length == -1 else padded_length
    require(steps >= longest, f"padded_length is {steps}, but a sequence has {longest} rows")
    require_holdable((len(lengths), steps, *x.shape[1:]), x.dtype, "the result")
    out = xp.empty((len(lengths) * steps, *x.shape[1:]), x.dtype)
    out[...] = pad_value.reshape(()) if pad_value.size == 1 else pad_value
    out[xp.asarray(ranges(np.arange(len(lengths)) * steps, lengths))] = x
    return out.reshape(len(lengths), steps, *x.shape[1:]), lengths


@sequence_pad.gradient_with("out", "lengths")
def _pad_gradient(b: Builder, dout: Value, x_like: Value, lengths: Value) -> Gradients:
    return {"x": reshape_like(b, b.call("lod.sequence_unpad", dout, lengths)[0], x_like)}


@op("lod.sequence_unpad", on_host=["lengths"], samples=[sample(f32[3, 4, 2], [2, 0, 3]), sample(f32[2, 3], [3, 1])])
def sequence_unpad(x: Tensor, lengths: IntTensor) -> tuple[Tensor, Tensor]:
    """The first steps of each sequence in [sequences, steps, ...]. A matrix gives a column."""
    require(x.rank > 1, f"x must have sequences and steps, got {x}")
    same_dim(x.dims[0], lengths.size, "the numbers of sequences and of lengths")
    return x.with_shape((None, *(x.dims[2:] or [1]))), lod_type(1)


@sequence_unpad.reference
def _sequence_unpad(xp: Xp, x: Array, lengths: Array) -> tuple[Array, Array]:
    count, steps, *row = x.shape
    lengths = lengths.ravel()
    require(((lengths >= 0) & (lengths <= steps)).all(), f"a sequence's length is not between 0 and {steps}")
    rows = x.reshape(count * steps, *(row or [1]))
    return rows_at(xp, rows, ranges(np.arange(count) * steps, lengths)), packed([offsets_of(lengths)])


@sequence_unpad.gradient
def _unpad_gradient(b: Builder, dout: Value, x_like: Value, lengths: Value) -> Gradients:
    return {"x": moved_back(b, dout, x_like, lambda x: b.call("lod.sequence_unpad", x, lengths)[0])}


@op("lod.sequence_erase", ranks={"lod": 2}, host=True, samples=[sample(i32[5, 1].within(0, 3), NESTED, tokens=[1, 7])])
def sequence_erase(x: IntTensor, lod: IntTensor, *, tokens: Ints) -> tuple[Tensor, Tensor]:
    """A column of tokens without those that are listed."""
    same_dim(x.size, x.dims[0] if x.rank else None, "the elements and the rows of a column")
    return x.with_shape((None, 1)), lod_type(lod.dims[0])


@sequence_erase.reference
def _sequence_erase(xp: Xp, x: Array, lod: Array, *, tokens: Ints) -> tuple[Array, Array]:
    *outer, offsets = required_levels(lod)
    check_levels([offsets], x.size)
    is_kept = ~np.isin(x.ravel(), tokens)
    return x.reshape(-1, 1)[is_kept], packed([*outer, offsets_of(is_kept)[offsets]])


def window_rows(offsets: Array, rows: int, start: int, length: int) -> Array:
    """For each row, the `length` rows from `start` rows after it.

    Numbers from `rows` up stand for padding: first the places before a sequence, then those after it.
    """
    require_holdable((rows, length), I64, "the windows")
    lengths = lengths_of(offsets, rows)
    first = np.repeat(offsets[:-1], lengths)[:, None]
    end = np.repeat(offsets[1:], lengths)[:, None]
    reached = np.arange(rows)[:, None] + np.arange(start, start + length)
    beyond = np.where(reached < first, reached - first, reached - end)
    return np.where((first <= reached) & (reached < end), reached, rows + max(-start, 0) + beyond)


@op(
    "lod.sequence_enumerate",
    ranks={"offsets": 1},
    host=True,
    samples=[sample(i64[5, 1], _OFFSETS, win_size=2, pad_value=9)],
)
def sequence_enumerate(x: IntTensor, offsets: IntTensor, *, win_size: int, pad_value: int = 0) -> Tensor:
    """Each token of a column with those that follow it in its sequence, or `pad_value` past the end."""
    require(win_size > 0, f"win_size must be positive, got {win_size}")
    return x.with_shape(
        (same_dim(x.size, x.dims[0] if x.rank else None, "the elements and rows of a column"), win_size)
    )


@sequence_enumerate.reference
def _sequence_enumerate(xp: Xp, x: Array, offsets: Array, *, win_size: int, pad_value: int) -> Array:
    return np.append(x, pad_value)[np.minimum(window_rows(offsets, x.size, 0, win_size), x.size)]
