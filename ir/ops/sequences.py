"""Ops on batches of padded sequences."""

from typing import Any

from newir.ir.ops.indexing import check_indices
from newir.ir.rules.shapes import known_size, same_shape
from newir.ir.samples import i32, i64, sample
from newir.ir.schema import op
from newir.ir.signature import IntTensor, Scalar, Tensor, Xp
from newir.ir.types import BOOL, I64, Array, DType, TensorType
from newir.support.errors import require
from newir.support.limits import timed


@op("pd.sequence_mask", syncs=True, samples=[sample(i64[2, 3].within(0, 5), -1), sample(i32[4], 2, out_dtype=BOOL)])
def sequence_mask(x: Tensor, max_len: Scalar, *, out_dtype: DType = I64) -> Tensor:
    """For each length, which positions are inside it. A negative `max_len` stands for the greatest length."""
    require(x.kind != "c", f"lengths cannot be complex, got {x}")
    length = known_size(max_len)
    require(max_len.item != 0, "max_len cannot be 0")
    return TensorType(out_dtype, (*x.dims, None if length is None or length < 0 else length))


@sequence_mask.reference
def _sequence_mask_reference(xp: Xp, x: Array, max_len: Any, *, out_dtype: DType) -> Array:
    if max_len < 0:
        max_len = x.max() if x.size else 0
    return xp.arange(int(max_len)) < x[..., None]


@op("pd.gather_tree", ranks={"ids": 3, "parents": 3}, samples=[sample(i64[4, 2, 3], i64[4, 2, 3].within(0, 3))])
def gather_tree(ids: IntTensor, parents: IntTensor) -> Tensor:
    """The whole sequences of a beam search, traced back from the last step. The axes are time, batch and beam."""
    return ids.with_shape(same_shape([ids.dims, parents.dims]))


@gather_tree.reference
def _gather_tree_reference(xp: Xp, ids: Array, parents: Array) -> Array:
    out = xp.empty_like(ids)
    beams = xp.broadcast_to(xp.arange(ids.shape[2]), ids.shape[1:])
    for step in timed(reversed(range(len(ids)))):
        check_indices(xp, beams, 0, ids.shape[2])
        out[step], beams = xp.take_along_axis(ids[step], beams, 1), xp.take_along_axis(parents[step], beams, 1)
    return out
