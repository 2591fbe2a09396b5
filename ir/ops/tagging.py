"""Turn scores over time into tags or text: conditional random fields and CTC. And count the chunks that tags mark.

The first row of a field's `transition` scores the first tag, the second the last tag, and the rest each pair of tags.
"""

from typing import Literal

import numpy as np

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.ops.lod import NESTED
from newir.ir.ops.sequence_layers import time_steps
from newir.ir.rules.adjoints import Gradients
from newir.ir.rules.sequences import (
    check_levels,
    lengths_of,
    lod_type,
    offsets_of,
    packed,
    required_levels,
    row_offsets,
    sequence_count,
)
from newir.ir.rules.shapes import same_dim, same_dtype, same_shape
from newir.ir.samples import f32, f64, i32, i64, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, Ints, IntTensor, Tensor, Xp
from newir.ir.types import F32, I64, Array, TensorType
from newir.support.errors import require

_OFFSETS = [0, 2, 2, 5]


def _check_field(emission: TensorType, transition: TensorType) -> None:
    same_dtype(emission, transition)
    tags = emission.dims[1]
    require(tags != 0, "there must be at least one tag")
    same_shape([transition.dims, (tags and tags + 2, tags)], "the shape of the transitions and (tags + 2, tags)")


@op(
    "lod.crf_decoding",
    ranks={"emission": 2, "transition": 2, "offsets": 1},
    host=True,
    samples=[sample(f32[5, 3], f32[5, 3], _OFFSETS)],
)
def crf_decoding(emission: FloatTensor, transition: FloatTensor, offsets: IntTensor) -> Tensor:
    """The best tag for each row, by Viterbi's algorithm, as a column."""
    _check_field(emission, transition)
    return TensorType(I64, (emission.dims[0], 1))


@crf_decoding.reference
def _crf_decoding(xp: Xp, emission: Array, transition: Array, offsets: Array) -> Array:
    steps = list(time_steps(np, offsets, len(emission), reverse=False))
    into = np.ascontiguousarray(transition[2:].T)
    scores = np.tile(transition[0], (len(offsets) - 1, 1))
    origins = np.zeros(emission.shape, I64)
    for time, (live, rows) in enumerate(steps):
        if time:
            moves = scores[live, None, :] + into
            origins[rows] = best = moves.argmax(axis=-1)
            scores[live] = np.take_along_axis(moves, best[..., None], axis=-1)[..., 0]
        scores[live] += emission[rows]
    tags = (scores + transition[1]).argmax(axis=-1)
    path = np.empty((len(emission), 1), I64)
    for live, rows in reversed(steps):
        path[rows, 0] = tags[live]
        tags[live] = origins[rows, tags[live]]
    return path


@op(
    "lod.linear_chain_crf",
    ranks={"emission": 2, "transition": 2, "offsets": 1},
    host=True,
    samples=[sample(f64[5, 3], f64[5, 3], i64[5, 1].within(0, 3), _OFFSETS)],
)
def linear_chain_crf(
    emission: FloatTensor, transition: FloatTensor, label: IntTensor, offsets: IntTensor
) -> tuple[Tensor, Tensor]:
    """The negative log-likelihood of each sequence's labels, as a column, and each tag's share of the paths so far."""
    _check_field(emission, transition)
    same_dim(emission.dims[0], label.size, "the numbers of rows and of labels")
    return emission.with_shape((sequence_count(offsets), 1)), emission.with_shape(emission.dims)


def _prefix_scores(emission: Array, first: Array, moves: Array, offsets: Array, reverse: bool) -> Array:
    """For each row and tag, the log of the summed weight of the paths that lead there, without the row's own score."""
    scores = np.empty_like(emission)
    for time, (_, rows) in enumerate(time_steps(np, offsets, len(emission), reverse)):
        if time:
            earlier = rows + 1 if reverse else rows - 1
            scores[rows] = np.logaddexp.reduce((scores[earlier] + emission[earlier])[:, :, None] + moves, axis=1)
        else:
            scores[rows] = first
    return scores


def _labels(label: Array, tags: int) -> Array:
    require(((label >= 0) & (label < tags)).all(), f"a label is not between 0 and {tags - 1}")
    return label.ravel()


@linear_chain_crf.reference
def _linear_chain_crf(xp: Xp, emission: Array, transition: Array, label: Array, offsets: Array) -> tuple[Array, Array]:
    label = _labels(label, emission.shape[1])
    filled = lengths_of(offsets, len(emission)) > 0
    firsts = offsets[:-1][filled]
    lasts = offsets[1:][filled] - 1
    forward = _prefix_scores(emission, transition[0], transition[2:], offsets, reverse=False) + emission
    arrivals = transition[2 + np.roll(label, 1), label]
    arrivals[firsts] = transition[0, label[firsts]]
    labelled = np.add.reduceat(arrivals + emission[np.arange(len(label)), label], firsts) + transition[1, label[lasts]]
    loss = np.zeros((len(filled), 1), emission.dtype)
    loss[filled, 0] = np.logaddexp.reduce(forward[lasts] + transition[1], axis=1) - labelled
    return loss, np.exp(forward - np.logaddexp.reduce(forward, axis=1, keepdims=True))


@linear_chain_crf.gradient
def _field_gradient(
    b: Builder, dout: Value, emission: Value, transition: Value, label: Value, offsets: Value
) -> Gradients:
    demission, dtransition = b.call("lod.linear_chain_crf_grad", dout, emission, transition, label, offsets)
    return {"emission": demission, "transition": dtransition}


@op(
    "lod.linear_chain_crf_grad",
    ranks={"emission": 2, "transition": 2, "offsets": 1},
    host=True,
    samples=[sample(f64[3, 1], f64[5, 3], f64[5, 3], i64[5, 1].within(0, 3), _OFFSETS)],
)
def linear_chain_crf_grad(
    dout: FloatTensor, emission: FloatTensor, transition: FloatTensor, label: IntTensor, offsets: IntTensor
) -> tuple[Tensor, Tensor]:
    """The gradients of the emissions and of the transitions: how often each is expected, less how often it occurs."""
    loss, _ = linear_chain_crf.rule(emission, transition, label, offsets)
    same_dim(dout.size, loss.size, "the sizes of the loss and of its gradient")
    return emission.with_shape(emission.dims), transition.with_shape(transition.dims)


@linear_chain_crf_grad.reference
def _linear_chain_crf_grad(
    xp: Xp, dout: Array, emission: Array, transition: Array, label: Array, offsets: Array
) -> tuple[Array, Array]:
    label = _labels(label, emission.shape[1])
    lengths = lengths_of(offsets, len(emission))
    firsts = offsets[:-1][lengths > 0]
    lasts = offsets[1:][lengths > 0] - 1
    forward = _prefix_scores(emission, transition[0], transition[2:], offsets, reverse=False) + emission
    backward = _prefix_scores(emission, transition[1], transition[2:].T, offsets, reverse=True)
    backward -= np.logaddexp.reduce(forward + backward, axis=1, keepdims=True)
    weights = dout.ravel().repeat(lengths)
    occurred = np.eye(emission.shape[1])[label]
    demission = (np.exp(forward + backward) - occurred) * weights[:, None]

    later = np.setdiff1d(np.arange(len(label)), firsts)
    pairs = np.exp(forward[later - 1, :, None] + transition[2:] + (emission + backward)[later, None, :])
    pairs -= occurred[later - 1, :, None] * occurred[later, None, :]
    dmoves = np.tensordot(weights[later], pairs, 1)
    return demission, np.vstack([demission[firsts].sum(axis=0), demission[lasts].sum(axis=0), dmoves])


def _is_kept(tokens: Array, starts: Array, blank: int, merge_repeated: bool) -> Array:
    previous = np.roll(tokens, 1)
    previous[starts[starts < len(tokens)]] = -1
    return (tokens != blank) & ((tokens != previous) | (not merge_repeated))


@op("lod.ctc_align", ranks={"lod": 2}, host=True, samples=[sample(i64[5, 1].within(0, 3), NESTED)])
def ctc_align(x: IntTensor, lod: IntTensor, *, blank: int = 0, merge_repeated: bool = True) -> tuple[Tensor, Tensor]:
    """A column of tokens without repeats and blanks, and its LoD. If none is left in any sequence, it is [[-1]]."""
    same_dim(x.size, x.dims[0] if x.rank else None, "the elements and the rows of a column")
    return x.with_shape((None, 1)), lod_type(1)


@ctc_align.reference
def _ctc_align(xp: Xp, x: Array, lod: Array, *, blank: int, merge_repeated: bool) -> tuple[Array, Array]:
    levels = required_levels(lod)
    check_levels(levels, x.size)
    offsets = row_offsets(levels)
    is_kept = _is_kept(x.ravel(), offsets, blank, merge_repeated)
    tokens = x.reshape(-1, 1)[is_kept]
    return tokens if len(tokens) else np.full((1, 1), -1), packed([offsets_of(is_kept)[offsets]])


@op("pd.ctc_align", host=True, samples=[sample(i32[3, 4].within(0, 3), i32[3, 1].within(0, 5), padding_value=7)])
def padded_ctc_align(
    input: IntTensor, input_length: IntTensor, *, blank: int = 0, merge_repeated: bool = True, padding_value: int = 0
) -> tuple[Tensor, Tensor]:
    """Each row of [batch, steps] without repeats and blanks, filled up with `padding_value`, and the new lengths."""
    require(input.rank > 1 and all(dim in (1, None) for dim in input.dims[2:]), f"expected [batch, steps], got {input}")
    batch = same_dim(input.dims[0], input_length.size, "the batch and the number of lengths")
    return input.with_shape(input.dims), input.with_shape((batch, 1))


@padded_ctc_align.reference
def _padded_ctc_align(
    xp: Xp, input: Array, input_length: Array, *, blank: int, merge_repeated: bool, padding_value: int
) -> tuple[Array, Array]:
    batch, steps = input.shape[:2]
    tokens = input.reshape(batch, steps)
    lengths = input_length.reshape(batch, 1)
    require(((lengths >= 0) & (lengths <= steps)).all(), f"a sequence's length is not between 0 and {steps}")
    is_kept = _is_kept(tokens.ravel(), np.arange(batch) * steps, blank, merge_repeated).reshape(batch, steps)
    is_kept &= np.arange(steps) < lengths
    counts = is_kept.sum(axis=1, keepdims=True)
    out = np.full_like(tokens, padding_value)
    out[np.arange(steps) < counts] = tokens[is_kept]
    return out.reshape(input.shape), counts


#: The part that each tag plays in a chunk: it begins, is inside or ends one, or is one alone.
_SCHEMES = {"IOB": "BI", "IOE": "IE", "IOBES": "BIES", "plain": "I"}


@op(
    "lod.chunk_eval",
    ranks={"offsets": 1},
    host=True,
    samples=[sample(i64[5, 1].within(0, 5), i64[5, 1].within(0, 5), _OFFSETS, num_chunk_types=2)],
)
def chunk_eval(
    inference: IntTensor,
    label: IntTensor,
    offsets: IntTensor,
    *,
    num_chunk_types: int,
    chunk_scheme: Literal["IOB", "IOE", "IOBES", "plain"] = "IOB",
    excluded_chunk_types: Ints = (),
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Precision, recall and F1 over chunks, and the numbers of those that are inferred, labelled, and both.

    A tag is its chunk's type times the number of parts in the scheme, plus its part. The type after the last is none.
    """
    same_dim(inference.size, label.size, "the numbers of inferred and of true tags")
    rate, count = TensorType(F32, (1,)), TensorType(I64, (1,))
    return rate, rate, rate, count, count, count


def _chunks(tags: Array, offsets: Array, scheme: str, types: int) -> set[tuple[int, int, int]]:
    """The first row, the last row and the type of each."""
    require(((tags >= 0) & (tags <= types * len(scheme))).all(), f"a tag is not between 0 and {types * len(scheme)}")
    kinds = tags // len(scheme)
    parts = np.array(list(scheme))[tags % len(scheme)]
    begins = (kinds != np.roll(kinds, 1)) | np.isin(parts, ["B", "S"]) | np.isin(np.roll(parts, 1), ["E", "S"])
    begins[offsets[offsets < len(tags)]] = True
    firsts = np.flatnonzero(begins).tolist()
    return {(first, end - 1, kinds[first]) for first, end in zip(firsts, [*firsts[1:], len(tags)])}


@chunk_eval.reference
def _chunk_eval(
    xp: Xp,
    inference: Array,
    label: Array,
    offsets: Array,
    *,
    num_chunk_types: int,
    chunk_scheme: str,
    excluded_chunk_types: Ints,
) -> tuple[list[float], ...]:
    def counted(tags: Array) -> set[tuple[int, int, int]]:
        chunks = _chunks(tags.ravel(), offsets, _SCHEMES[chunk_scheme], num_chunk_types)
        return {chunk for chunk in chunks if chunk[2] not in (num_chunk_types, *excluded_chunk_types)}

    check_levels([offsets], label.size)
    inferred, labelled = counted(inference), counted(label)
    right = len(inferred & labelled)
    rates = [
        right / total if right else 0 for total in (len(inferred), len(labelled), (len(inferred) + len(labelled)) / 2)
    ]
    return tuple([each] for each in (*rates, len(inferred), len(labelled), right))
