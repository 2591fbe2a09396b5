"""Ops that give a copy of a tensor with the elements at some indices changed. Of several assignments, the last wins."""

import functools
from typing import TYPE_CHECKING, Literal

import numpy as np

from newir.ir.ops.indexing import along_axis, check_along_axis, coordinates, picked_shape, positions, row_index_shape
from newir.ir.rules.adjoints import Gradients, moved_back, sum_to
from newir.ir.rules.shapes import axis_in, broadcast, require_expandable, same_dtype, same_shape, show, with_dim
from newir.ir.runtime.portable import Write, fmod, write_at
from newir.ir.samples import boolean, f32, i32, i64, sample
from newir.ir.schema import op
from newir.ir.signature import BoolTensor, IntTensor, Tensor, TensorList, Xp
from newir.ir.types import I64, Array, Shape, TensorType
from newir.support.errors import OpError, require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


@op(
    "pd.scatter",
    samples=[sample(f32[3, 2], i64[4], f32[4, 2], overwrite=False), sample(i32[3], i32[()], i32[()])],
)
def scatter(x: Tensor, index: IntTensor, updates: Tensor, *, overwrite: bool = True, wrap: bool = True) -> Tensor:
    """Replace rows. Without `overwrite`, a row becomes the sum of its updates. Updates beyond the index are unused."""
    require(x.rank > 0, "a 0-D tensor has no rows")
    count = row_index_shape(index.dims)
    same_shape([(*(None for _ in count), *x.dims[1:]), updates.dims], "the shapes of the rows and of the updates")
    if count and count[0] is not None and updates.dims[0] is not None:
        require(count[0] <= updates.dims[0], f"there are {count[0]} indices, but only {updates.dims[0]} updates")
    return TensorType(same_dtype(x, updates), x.shape)


@scatter.reference
def _scatter_reference(xp: Xp, x: Array, index: Array, updates: Array, *, overwrite: bool, wrap: bool) -> Array:
    rows = positions(xp, index.ravel(), len(x), wrap)
    out = x.copy()
    updates = updates[: len(rows)] if index.ndim else updates[None]
    if not overwrite:
        out[rows] = 0
    write_at(xp, "assign" if overwrite else "add", out, (rows,), updates)
    return out


@scatter.gradient
def _scatter_gradient(b: "Builder", dout: "Value", index: "Value", updates_like: "Value", *, wrap: bool) -> Gradients:
    """As in Paddle, an update that a later one overwrites gets the row's gradient too."""
    zeros = b.full_like(updates_like, 0)
    rows = b.gather(dout, index, 0, wrap=wrap)
    return {"x": b.scatter(dout, index, zeros, wrap=wrap), "updates": b.pad_constant_like(zeros, rows)}


@op("pd.scatter_nd_add", samples=[sample(f32[3, 4, 2], i64[5, 2], f32[5, 2]), sample(i64[3], i32[2, 0], i64[2, 3])])
def scatter_nd_add(x: Tensor, index: IntTensor, updates: Tensor, *, wrap: bool = True) -> Tensor:
    """Add to the parts that `pd.gather_nd` would pick."""
    if (picked := picked_shape(x, index)) is not None:
        same_shape([picked, updates.dims], "the shapes of the indexed parts and of the updates")
    return TensorType(same_dtype(x, updates), x.shape)


@scatter_nd_add.reference
def _scatter_nd_add_reference(xp: Xp, x: Array, index: Array, updates: Array, *, wrap: bool) -> Array:
    out = x.copy()
    write_at(xp, "add", out[None], coordinates(xp, x, index, wrap), updates)
    return out


scatter_nd_add.gradient(lambda b, dout, index, *, wrap: {"x": dout, "updates": b.gather_nd(dout, index, wrap=wrap)})


@op("pd.index_add", ranks={"index": 1}, samples=[sample(f32[2, 3], i32[4], f32[2, 4], axis=-1)])
def index_add(x: Tensor, index: IntTensor, add_value: Tensor, *, axis: int = 0, wrap: bool = True) -> Tensor:
    require(x.rank > 0, "a 0-D tensor has no axis")
    picked = with_dim(x.dims, axis_in(axis, x.rank), index.dims[0])
    same_shape([picked, add_value.dims], "the shapes of the indexed parts and of add_value")
    return TensorType(same_dtype(x, add_value), x.shape)


@index_add.reference
def _index_add_reference(xp: Xp, x: Array, index: Array, add_value: Array, *, axis: int, wrap: bool) -> Array:
    where = (positions(xp, index, x.shape[axis], wrap),)
    out = x.copy()
    write_at(xp, "add", xp.moveaxis(out, axis, 0), where, xp.moveaxis(add_value, axis, 0))
    return out


index_add.gradient(
    lambda b, dout, index, *, axis, wrap: {"x": dout, "add_value": b.gather(dout, index, axis, wrap=wrap)}
)


@op(
    "pd.index_put",
    syncs=True,
    samples=[
        sample(f32[3, 4, 2], [i64[5], i32[1]], f32[2], accumulate=True),
        sample(i64[2, 3], [boolean[2, 3]], i64[()]),
    ],
)
def index_put(x: Tensor, indices: TensorList, value: Tensor, *, accumulate: bool = False) -> Tensor:
    """`x[indices] = value`, or `+=`, as in NumPy: an index holds integers or is a mask."""
    require(indices, "there are no indices")
    axis = 0
    for index in indices:
        require(index.kind in "iu" or (index.kind == "b" and index.rank), f"cannot index by {index}")
        used = index.rank if index.kind == "b" else 1
        require(axis + used <= x.rank, f"there are too many indices for {show(x.dims)}")
        if index.kind == "b":
            same_shape([index.dims, x.dims[axis : axis + used]], "the shapes of a mask and of its axes")
        axis += used
    return TensorType(same_dtype(x, value), x.shape)


@index_put.reference
def _index_put_reference(xp: Xp, x: Array, indices: list[Array], value: Array, *, accumulate: bool) -> Array:
    if xp is not np and len(indices) == value.size == 1 and (mask := indices[0]).dtype.kind == "b":  # with no wait
        mask = mask.reshape(*mask.shape, *[1] * (x.ndim - mask.ndim))
        value = value.reshape(())
        return xp.where(mask, x + value if accumulate else value, x)
    columns = [each for index in indices for each in (xp.nonzero(index) if index.dtype.kind == "b" else [index])]
    where = tuple(positions(xp, column, extent) for column, extent in zip(columns, x.shape))
    target: Shape = (*(broadcast(*(column.shape for column in columns)) or ()), *x.shape[len(columns) :])
    require_expandable(value.shape, (1,) * (value.ndim - len(target)) + target)
    value = value.reshape(value.shape[max(value.ndim - len(target), 0) :])
    out = x.copy()
    write_at(xp, "add" if accumulate else "assign", out, where, xp.broadcast_to(value, target))
    return out


@index_put.gradient
def _index_put_gradient(
    b: "Builder", dout: "Value", indices: list["Value"], value_like: "Value", *, accumulate: bool
) -> Gradients:
    """As in Paddle, a value that a later one overwrites gets the element's gradient too."""
    columns: list[Value] = []
    for index in indices:
        is_mask = index.tensor.kind == "b"
        columns += b.elements(b.unstack(b.nonzero(index), axis=1)) if is_mask else [b.cast(index, dtype=I64)]
    picked = b.gather_nd(dout, b.stack(b.broadcast_tensors(columns), axis=-1))
    return {
        "x": dout if accumulate else b.index_put(dout, indices, 0),
        "value": sum_to(b, b.unsqueeze(picked, [0] * (value_like.tensor.rank - picked.tensor.rank)), value_like),
    }


_REDUCERS: dict[str, Write] = {
    "add": "add",
    "mean": "add",
    "mul": "multiply",
    "multiply": "multiply",
    "amax": "maximum",
    "amin": "minimum",
}


@op(
    "pd.put_along_axis",
    samples=[
        sample(f32[3, 4], i64[2, 4], f32[2, 4], axis=0),
        sample(i32[2, 3], i32[2, 5], i32[2, 5], axis=1, reduce="mean", include_self=False),
    ],
)
def put_along_axis(
    arr: Tensor,
    indices: IntTensor,
    values: Tensor,
    *,
    axis: int,
    reduce: Literal["assign", "add", "mul", "multiply", "mean", "amax", "amin"] = "assign",
    include_self: bool = True,
    wrap: bool = True,
) -> Tensor:
    """Change the elements that `pd.take_along_axis` would pick. The mean of integers is truncated."""
    check_along_axis(arr, indices, axis)
    pairs = zip(indices.dims, values.dims)
    if values.rank != indices.rank or any(a is not None and b is not None and a > b for a, b in pairs):
        raise OpError(f"values of shape {show(values.dims)} do not cover indices of shape {show(indices.dims)}")
    return TensorType(same_dtype(arr, values), arr.shape)


@put_along_axis.reference
def _put_along_axis_reference(
    xp: Xp, arr: Array, indices: Array, values: Array, *, axis: int, reduce: str, include_self: bool, wrap: bool
) -> Array:
    where = along_axis(xp, arr, indices, axis, wrap)
    out = arr.copy()
    values = values[tuple(map(slice, indices.shape))]
    if reduce == "assign":
        write_at(xp, "assign", out, where, values)
        return out
    if not include_self:
        write_at(xp, "assign", out, where, {"add": 0, "multiply": 1}.get(_REDUCERS[reduce], values))
    write_at(xp, _REDUCERS[reduce], out, where, values)
    if reduce != "mean":
        return out
    counts = xp.full(arr.shape, int(include_self), arr.dtype)
    write_at(xp, "add", counts, where, 1)
    counts = xp.maximum(counts, 1)
    return (out - fmod(xp, out, counts)) // counts if arr.dtype.kind in "iu" else out / counts


@put_along_axis.gradient
def _put_along_axis_gradient(
    b: "Builder",
    dout: "Value",
    out: "Value",
    arr: "Value",
    indices: "Value",
    values: "Value",
    *,
    axis: int,
    reduce: str,
    include_self: bool,
    wrap: bool,
) -> Gradients:
    """Equal extremes share the gradient."""
    put = functools.partial(b.put_along_axis, indices=indices, axis=axis, wrap=wrap)
    take = functools.partial(b.take_along_axis, indices=indices, axis=axis, wrap=wrap)
    zeros = b.full_like(indices, 0, dtype=dout.tensor.dtype)
    if reduce == "assign":
        nowhere = b.full_like(dout, 0, dtype=I64)
        return {"arr": put(dout, values=zeros), "values": moved_back(b, dout, values, lambda v: put(nowhere, values=v))}
    used = b.crop(values, b.shape64(indices), [])
    ones = b.add(zeros, 1)
    counted = b.full_like(dout, 1) if include_self else put(b.full_like(dout, 1), values=zeros)
    if _REDUCERS[reduce] == "multiply":  # the product of the other factors, found without dividing by zero
        own = b.where(b.equal(counted, 0), 1, arr)
        nil, nils = (b.cast_like(b.equal(each, 0), dout) for each in (own, used))
        factor = b.add(own, nil)
        factors = b.add(used, nils)
        missing = put(nil, values=nils, reduce="add")
        whole = b.multiply(dout, put(factor, values=factors, reduce="mul"))
        darr = b.where(b.equal(missing, nil), b.divide(whole, factor), 0)
        dused = b.where(b.equal(take(missing), nils), b.divide(take(whole), factors), 0)
    else:
        if reduce in ("amax", "amin"):
            counted = b.where(b.equal(arr, out), counted, 0)
            ones = b.where(b.equal(used, take(out)), ones, 0)
        darr = dout if reduce == "add" else b.divide(dout, put(counted, values=ones, reduce="add"))
        dused = b.multiply(take(darr), ones)
    return {"arr": b.multiply(darr, counted), "values": b.pad_constant_like(values, dused)}


@op("pd.masked_fill", samples=[sample(f32[2, 3], boolean[3], f32[()])])
def masked_fill(x: Tensor, mask: BoolTensor, value: Tensor) -> Tensor:
    return TensorType(same_dtype(x, value), broadcast(x.shape, mask.shape, value.shape))


masked_fill.decomposition(lambda b, x, mask, value: b.where(mask, value, x))
