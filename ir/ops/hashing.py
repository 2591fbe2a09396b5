"""Hash rows of ids into buckets, as click-through and text models do before an embedding."""

import numpy as np

from newir.ir.samples import i32, i64, sample
from newir.ir.schema import op
from newir.ir.signature import IntTensor, Tensor, Xp
from newir.ir.types import I32, I64, Array
from newir.support.errors import require
from newir.support.limits import timed

#: The five primes of xxHash's specification.
_P1, _P2, _P3, _P4, _P5 = np.array(
    [0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5], np.uint64
)


@op(
    "pd.hash",
    host=True,
    samples=[sample(i32[3, 11].within(0, 99), num_hash=2, mod_by=1000), sample(i64[2, 1].within(0, 99))],
)
def hash_rows(x: IntTensor, *, num_hash: int = 1, mod_by: int = 100000) -> Tensor:
    """The XXH64 of each row's bytes modulo `mod_by`, with each seed below `num_hash`: [rows, num_hash, 1]."""
    require(x.rank == 2 and x.dtype in (I32, I64), f"x must be a matrix of int32 or int64, got {x}")
    require(num_hash > 0 and mod_by > 0, f"num_hash and mod_by must be positive, got {num_hash} and {mod_by}")
    return x.with_shape((x.dims[0], num_hash, 1))


@hash_rows.reference
def _buckets(xp: Xp, x: Array, *, num_hash: int, mod_by: int) -> Array:
    words = np.ascontiguousarray(x).view("<u4").astype(np.uint64)
    return (_xxh64(words, np.arange(num_hash, dtype=np.uint64)) % np.uint64(mod_by))[..., None]


def _rotated(x: Array, bits: int) -> Array:
    return (x << np.uint64(bits)) | (x >> np.uint64(64 - bits))


def _round(accumulator: Array | np.uint64, lane: Array) -> Array:
    return _rotated(accumulator + lane * _P2, 31) * _P1


def _xxh64(words: Array, seeds: Array) -> Array:
    """The hash of each row of 32-bit words with each seed: [rows, seeds]."""
    count = words.shape[1]
    zero = np.uint64(0)
    lanes = (words[:, : count - 1 : 2] | (words[:, 1::2] << np.uint64(32))).T[..., None]
    in_stripes = len(lanes) - len(lanes) % 4
    if in_stripes:
        accumulators = [seeds + _P1 + _P2, seeds + _P2, seeds, seeds - _P1]
        for position in timed(range(in_stripes)):
            accumulators[position % 4] = _round(accumulators[position % 4], lanes[position])
        state = np.add.reduce([_rotated(*each) for each in zip(accumulators, (1, 7, 12, 18))])
        for accumulator in accumulators:
            state = (state ^ _round(zero, accumulator)) * _P1 + _P4
    else:
        state = np.tile(seeds + _P5, (len(words), 1))
    state = state + np.uint64(4 * count)

    for lane in lanes[in_stripes:]:
        state = _rotated(state ^ _round(zero, lane), 27) * _P1 + _P4
    if count % 2:
        state = _rotated(state ^ (words[:, -1:] * _P1), 23) * _P2 + _P3

    state = (state ^ (state >> np.uint64(33))) * _P2
    state = (state ^ (state >> np.uint64(29))) * _P3
    return state ^ (state >> np.uint64(32))
