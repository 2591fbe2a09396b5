"""Sort, search, and pick or change elements by position."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from newir.dygraph import Tensor, apply, ops
from newir.ir.rules.shapes import axis_in
from newir.ir.types import new_array
from newir.support.errors import require
from newir.tensor.arguments import Int, Ints, Name, axis_list, choice
from newir.tensor.creation import full_like, zeros
from newir.tensor.dtypes import as_dtype
from newir.tensor.promotion import as_type, promoted

__all__ = [
    "argmax", "argmin", "argsort", "bincount", "bucketize", "gather", "gather_nd", "histogram", "index_add",
    "index_fill", "index_put", "index_sample", "index_select", "isin", "kthvalue", "masked_fill", "masked_select",
    "mode", "multiplex", "nonzero", "put_along_axis", "scatter", "scatter_nd", "scatter_nd_add", "searchsorted", "sort",
    "take", "take_along_axis", "topk", "unique", "unique_consecutive", "where",
]  # fmt: skip


def argmax(
    x: Tensor, axis: Int | None = None, keepdim: bool = False, dtype: Any = "int64", name: Name = None
) -> Tensor:
    return ops.argmax(x, 0 if axis is None else axis, keepdims=keepdim, flatten=axis is None, dtype=as_dtype(dtype))


def argmin(
    x: Tensor, axis: Int | None = None, keepdim: bool = False, dtype: Any = "int64", name: Name = None
) -> Tensor:
    return ops.argmin(x, 0 if axis is None else axis, keepdims=keepdim, flatten=axis is None, dtype=as_dtype(dtype))


def sort(x: Tensor, axis: int = -1, descending: bool = False, name: Name = None, *, stable: bool = False) -> Tensor:
    return ops.argsort(x, axis=axis, descending=descending, stable=stable)[0]


def argsort(x: Tensor, axis: int = -1, descending: bool = False, name: Name = None, *, stable: bool = False) -> Tensor:
    return ops.argsort(x, axis=axis, descending=descending, stable=stable)[1]


def topk(
    x: Tensor, k: Int, axis: int | None = None, largest: bool = True, sorted: bool = True, name: Name = None
) -> Any:
    return apply("pd.topk", x, k, axis=-1 if axis is None else axis, largest=largest, sorted=sorted)


def kthvalue(x: Tensor, k: int, axis: int | None = None, keepdim: bool = False, name: Name = None) -> Any:
    return apply("pd.kthvalue", x, k=k, axis=-1 if axis is None else axis, keepdim=keepdim)


def mode(x: Tensor, axis: int = -1, keepdim: bool = False, name: Name = None) -> Any:
    return apply("pd.mode", x, axis=axis, keepdim=keepdim)


def searchsorted(
    sorted_sequence: Tensor, values: Tensor, out_int32: bool = False, right: bool = False, name: Name = None
) -> Tensor:
    return ops.searchsorted(sorted_sequence, values, out_int32=out_int32, right=right)


def bucketize(
    x: Tensor, sorted_sequence: Tensor, out_int32: bool = False, right: bool = False, name: Name = None
) -> Tensor:
    return searchsorted(sorted_sequence, x, out_int32, right)


def _distinct(op: str, x: Tensor, axis: int | None, dtype: Any, **wanted: bool) -> Any:
    values, *others = apply(op, x, axis=axis_list(axis), dtype=as_dtype(dtype), **wanted)
    kept = [other for other, is_wanted in zip(others, wanted.values()) if is_wanted]
    return (values, *kept) if kept else values


def unique(
    x: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: Any = "int64",
    name: Name = None,
) -> Any:
    wanted = {"return_index": return_index, "return_inverse": return_inverse, "return_counts": return_counts}
    return _distinct("pd.unique", x, axis, dtype, **wanted)


def unique_consecutive(
    x: Tensor,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: Any = "int64",
    name: Name = None,
) -> Any:
    return _distinct(
        "pd.unique_consecutive", x, axis, dtype, return_inverse=return_inverse, return_counts=return_counts
    )


def bincount(x: Tensor, weights: Tensor | None = None, minlength: Int = 0, name: Name = None) -> Tensor:
    return ops.bincount(x, weights, minlength)


def histogram(input: Tensor, bins: int = 100, min: float = 0, max: float = 0, name: Name = None) -> Tensor:
    return ops.histogram(input, None, bins=bins, min=min, max=max)


def nonzero(x: Tensor, as_tuple: bool = False) -> Any:
    """A row for each element that is not zero, or a column of shape [n, 1] for each axis."""
    rows = ops.nonzero(x)
    return tuple(ops.split_with_num(rows, 1, num=x.ndim)) if as_tuple else rows


def where(condition: Tensor, x: Any = None, y: Any = None, name: Name = None) -> Any:
    if x is None and y is None:
        return nonzero(condition, as_tuple=True)
    if np.isscalar(x) and np.isscalar(y):  # these keep all their digits in Paddle
        x = new_array(x)
    return ops.where(condition, *promoted(x, y, exact=True))


def masked_select(x: Tensor, mask: Tensor, name: Name = None) -> Tensor:
    return ops.masked_select(x, mask)


def masked_fill(x: Tensor, mask: Tensor, value: Any, name: Name = None) -> Tensor:
    return ops.where(as_type(mask, np.dtype(bool)), as_type(value, x.dtype), x)


def gather(x: Tensor, index: Tensor, axis: Int | None = None, name: Name = None) -> Tensor:
    return ops.gather(x, index, 0 if axis is None else axis)


def gather_nd(x: Tensor, index: Tensor, name: Name = None) -> Tensor:
    return ops.gather_nd(x, index)


def index_select(x: Tensor, index: Tensor, axis: int = 0, name: Name = None) -> Tensor:
    return ops.index_select(x, index, axis=axis)


def take(x: Tensor, index: Tensor, mode: str = "raise", name: Name = None) -> Tensor:
    """By position in row order. `mode` says what becomes of a position that is out of range."""
    count = as_type(ops.numel(x), index.dtype)
    if choice("mode", mode, ["raise", "wrap", "clip"]) == "wrap":
        index = index % count
    elif mode == "clip":
        index = ops.minimum(ops.maximum(index, 0), count - 1)
    else:
        index = ops.where(index < 0, index + count, index)
    return ops.reshape(ops.index_select(ops.reshape(x, [-1]), ops.reshape(index, [-1]), axis=0), ops.shape64(index))


def isin(x: Tensor, test_x: Tensor, assume_unique: bool = False, invert: bool = False, name: Name = None) -> Tensor:
    found = ops.any(ops.equal(*promoted(ops.unsqueeze(x, [-1]), ops.reshape(test_x, [-1]), exact=True)), axis=[-1])
    return ops.logical_not(found) if invert else found


def index_fill(x: Tensor, index: Tensor, axis: int, value: Any, name: Name = None) -> Tensor:
    filled = ops.assign(x)
    filled[(slice(None),) * axis_in(axis, x.ndim) + (index,)] = value
    return filled


def index_sample(x: Tensor, index: Tensor) -> Tensor:
    return ops.index_sample(x, index)


def multiplex(inputs: Sequence[Tensor], index: Tensor, name: Name = None) -> Tensor:
    return ops.multiplex(inputs, index)


def _spanning(arr: Tensor, indices: Tensor, axis: int) -> Tensor:
    """The indices, broadcast over the other axes of `arr`."""
    require(arr.ndim == indices.ndim, f"arr and indices must have one rank, got {arr._type} and {indices._type}")
    axis = axis_in(axis, arr.ndim)
    return ops.expand(indices, [-1 if at == axis else size for at, size in enumerate(arr.shape)])


def take_along_axis(arr: Tensor, indices: Tensor, axis: int, broadcast: bool = True) -> Tensor:
    return ops.take_along_axis(arr, _spanning(arr, indices, axis) if broadcast else indices, axis=axis)


def put_along_axis(
    arr: Tensor,
    indices: Tensor,
    values: Any,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Tensor:
    indices = _spanning(arr, indices, axis) if broadcast else indices
    if not isinstance(values, Tensor):
        values = full_like(indices, values, arr.dtype)
    elif broadcast or values._type.size == 1:
        values = ops.expand(as_type(values, arr.dtype), indices.shape)
    return ops.put_along_axis(arr, indices, values, axis=axis, reduce=reduce, include_self=include_self)


def scatter(x: Tensor, index: Tensor, updates: Tensor, overwrite: bool = True, name: Name = None) -> Tensor:
    return ops.scatter(x, index, updates, overwrite=overwrite)


def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor, name: Name = None) -> Tensor:
    return ops.scatter_nd_add(x, index, updates)


def scatter_nd(index: Tensor, updates: Tensor, shape: Ints, name: Name = None) -> Tensor:
    return scatter_nd_add(zeros(shape, updates.dtype), index, updates)


def index_add(x: Tensor, index: Tensor, axis: int, value: Tensor, name: Name = None) -> Tensor:
    return ops.index_add(x, index, value, axis=axis)


def index_put(
    x: Tensor, indices: Sequence[Tensor], value: Tensor, accumulate: bool = False, name: Name = None
) -> Tensor:
    return ops.index_put(x, indices, value, accumulate=accumulate)
