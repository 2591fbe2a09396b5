"""Ops that find and count values."""

from typing import Any

from newir.ir.rules.shapes import axis_in, same_shape, with_dim
from newir.ir.samples import f32, i32, i64, sample
from newir.ir.schema import op
from newir.ir.signature import Ints, IntTensor, Scalar, Tensor, Xp
from newir.ir.types import F32, F64, I32, I64, Array, DType, TensorType
from newir.support.errors import require
from newir.support.limits import timed


def _distinct_types(x: TensorType, axis: Ints, dtype: DType) -> tuple[TensorType, TensorType, TensorType]:
    """The distinct items, a number for each of them, and a number for each item of `x`."""
    require(len(axis) <= 1, f"there can be one axis at most, got {list(axis)}")
    require(dtype.kind in "iu", f"positions cannot be of {dtype}")
    if not axis or x.rank == 0:
        return x.with_shape((None,)), TensorType(dtype, (None,)), TensorType(dtype, (x.size,))
    along = axis_in(axis[0], x.rank)
    return x.with_shape(with_dim(x.dims, along, None)), TensorType(dtype, (None,)), TensorType(dtype, (x.dims[along],))


def _items(xp: Xp, x: Array, axis: Ints) -> Array:
    """A row for each item: an element or, given an axis, a slice across it."""
    if not axis or x.ndim == 0:
        return x.reshape(-1, 1)
    count = x.shape[axis[0]]
    return xp.moveaxis(x, axis[0], 0).reshape(count, x.size // max(count, 1))


def _runs(xp: Xp, rows: Array) -> tuple[Array, Array, Array]:
    """Where each run of equal rows starts, which run each row is in, and how long each run is."""
    fresh = xp.ones(len(rows), bool)
    fresh[1:] = (rows[1:] != rows[:-1]).any(axis=1)
    starts = xp.flatnonzero(fresh)
    return starts, xp.cumsum(fresh) - 1, xp.diff(starts, append=len(rows))


def _take_items(xp: Xp, x: Array, axis: Ints, picked: Array) -> Array:
    return xp.take(x, picked, axis[0] if axis and x.ndim else None)


@op(
    "pd.unique",
    syncs=True,
    samples=[sample(i64[3, 4]), sample(i32[2, 9].within(0, 2), axis=[1], dtype=I32, is_sorted=False)],
)
def unique(
    x: Tensor,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Ints = (),
    dtype: DType = I64,
    is_sorted: bool = True,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The distinct items, where each first occurs, which of them each item is, and their counts.

    All four are given, whichever the `return_*` switches ask for. Unsorted items come in the order that they occur in.
    """
    out, each_distinct, each_item = _distinct_types(x, axis, dtype)
    return out, each_distinct, each_item, each_distinct


@unique.reference
def _unique_reference(xp: Xp, x: Array, *, axis: Ints, is_sorted: bool, **_: Any) -> tuple[Array, Array, Array, Array]:
    rows = _items(xp, x, axis)
    order = xp.lexsort(rows.T[::-1]) if rows.size else xp.arange(len(rows))
    starts, run, counts = _runs(xp, rows[order])
    first = order[starts]
    inverse = run[xp.argsort(order)]
    if not is_sorted:
        by_occurrence = xp.argsort(first)
        first = first[by_occurrence]
        inverse = xp.argsort(by_occurrence)[inverse]
        counts = counts[by_occurrence]
    return _take_items(xp, x, axis, first), first, inverse, counts


@op(
    "pd.unique_consecutive", syncs=True, samples=[sample(i64[9].within(0, 2)), sample(i32[6, 2].within(0, 2), axis=[0])]
)
def unique_consecutive(
    x: Tensor, *, return_inverse: bool = False, return_counts: bool = False, axis: Ints = (), dtype: DType = I64
) -> tuple[Tensor, Tensor, Tensor]:
    """One item of each run of equal ones, which run each item is in, and the runs' lengths."""
    out, each_distinct, each_item = _distinct_types(x, axis, dtype)
    return out, each_item, each_distinct


@unique_consecutive.reference
def _unique_consecutive_reference(xp: Xp, x: Array, *, axis: Ints, **_: Any) -> tuple[Array, Array, Array]:
    starts, run, counts = _runs(xp, _items(xp, x, axis))
    return _take_items(xp, x, axis, starts), run, counts


@op("pd.searchsorted", samples=[sample(f32[1], f32[2, 3]), sample(i64[2, 1], i64[2, 4], right=True, out_int32=True)])
def searchsorted(sorted_sequence: Tensor, values: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """Where each value would go in the one sequence, or in that of its row."""
    require(sorted_sequence.rank > 0, "a 0-D tensor is no sequence")
    if sorted_sequence.rank > 1:
        same_shape([sorted_sequence.dims[:-1], values.dims[:-1]], "the leading dimensions")
    return values.with_dtype(I32 if out_int32 else I64)


@searchsorted.reference
def _searchsorted_reference(xp: Xp, sequence: Array, values: Array, *, out_int32: bool, right: bool) -> Array:
    out = xp.empty(values.shape, I64)
    for row in timed(xp.ndindex(sequence.shape[:-1])):
        out[row] = xp.searchsorted(sequence[row], values[row], "right" if right else "left")
    return out


@op(
    "pd.bincount",
    syncs=True,
    ranks={"x": 1, "weights": 1},
    samples=[sample(i64[9].within(0, 4), None, 6), sample(i32[5].within(0, 3), f32[5], 0)],
)
def bincount(x: IntTensor, weights: Tensor | None, minlength: Scalar) -> Tensor:
    """How often each number occurs, or the sum of its weights."""
    require(minlength.item is None or minlength.item >= 0, f"minlength cannot be negative, got {minlength.item}")
    if weights is None:
        return TensorType(I64, (None,))
    require(weights.kind != "c", f"the weights cannot be complex, got {weights}")
    same_shape([x.dims, weights.dims], "the shapes of x and of the weights")
    return TensorType(F32 if weights.dtype == F32 else F64, (None,))


@bincount.reference
def _bincount_reference(xp: Xp, x: Array, weights: Array | None, minlength: Any) -> Array:
    require(not (x < 0).any(), "a negative number has no bin")
    return xp.bincount(x.astype(I64, copy=False), weights, int(minlength))


@op(
    "pd.histogram",
    syncs=True,
    samples=[sample(f32[4, 5], None, bins=4), sample(f32[9], f32[9], bins=3, min=-2, max=2, density=True)],
)
def histogram(
    input: Tensor, weight: Tensor | None, *, bins: int = 100, min: float = 0, max: float = 0, density: bool = False
) -> Tensor:
    """Equal bins from `min` to `max` or, if those are equal, over the input's range."""
    require("c" not in (input.kind, weight and weight.kind), "the input and the weights cannot be complex")
    require(input.kind != "b", "the input cannot be a tensor of bool")
    require(bins > 0 and min <= max, f"there cannot be {bins} bins from {min} to {max}")
    if weight is not None:
        same_shape([input.dims, weight.dims], "the shapes of the input and of the weights")
    return TensorType(I64 if weight is None and not density else F32, (bins,))


@histogram.reference
def _histogram_reference(
    xp: Xp, input: Array, weight: Array | None, *, bins: int, min: float, max: float, density: bool
) -> Array:
    low, high = (input.min(), input.max()) if min == max and input.size else xp.asarray([min, max]).astype(input.dtype)
    low, high = (low - 1, high + 1) if low == high else (low, high)
    require(xp.isfinite(low) and xp.isfinite(high), f"the range from {low} to {high} is not finite")
    inside = (input >= low) & (input <= high)
    scaled = (input[inside] - low) * input.dtype.type(bins) / (high - low)
    counts = xp.bincount(xp.minimum(scaled.astype(I64), bins - 1), None if weight is None else weight[inside], bins)
    return counts / counts.sum() * bins / (high - low) if density else counts
