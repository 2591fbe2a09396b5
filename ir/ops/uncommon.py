"""Arithmetic and views that few programs use."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from newir.ir.ops.creation import arange
from newir.ir.rules.adjoints import (
    count_up_to,
)
from newir.ir.rules.shapes import (
    axis_in,
    broadcast,
    same_dtype,
    with_dim,
)
from newir.ir.samples import f32, i32, i64, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, Tensor, Xp
from newir.ir.types import F32, F64, I32, I64, Array, DType, TensorType, product
from newir.support.errors import require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


@op(
    "pd.trunc_divide",
    elementwise=True,
    samples=[sample(f32[2, 3], f32[3].within(0.2, 1)), sample(i64[4], i64[()].within(1, 3))],
)
def trunc_divide(x: Tensor, y: Tensor) -> Tensor:
    """The quotient, rounded toward zero."""
    require(x.kind in "fiu", f"x and y cannot be tensors of {x.dtype}")
    return TensorType(same_dtype(x, y), broadcast(x.shape, y.shape))


@trunc_divide.decomposition
def _truncated_quotient(b: Builder, x: Value, y: Value) -> Value:
    return b.trunc(b.divide(x, y)) if x.tensor.kind == "f" else b.divide(x, y)


@op("pd.range_v2", samples=[sample(i64[1], 9, 2, dtype=I32), sample(1.0, -1.0, -0.25, dtype=F32)])
def closed_range(start: Tensor, end: Tensor, step: Tensor, *, dtype: DType) -> Tensor:
    """`arange`, with `end` itself if a step falls on it."""
    arange.rule(start, end, step, dtype=dtype)
    return TensorType(dtype, (None,))


@closed_range.decomposition
def _up_to_and_including(b: Builder, start: Value, end: Value, step: Value, *, dtype: DType) -> Value:
    start, end, step = (
        b.cast(b.cast(b.reshape(each, []), dtype=dtype), dtype=F64 if dtype.kind != "f" else dtype)
        for each in (start, end, step)
    )
    count = b.cast(b.add(b.floor(b.divide(b.subtract(end, start), step)), 1), dtype=I64)
    steps = b.cast(count_up_to(b, count), dtype=start.tensor.dtype)
    return b.cast(b.add(start, b.multiply(steps, step)), dtype=dtype)


@op("pd.round_bfloat16", unranked=True, samples=[sample(f32[2, 3]), sample(f32[4], truncates=True)])
def round_bfloat16(x: FloatTensor, *, truncates: bool = False) -> Tensor:
    """The nearest float32 that a bfloat16 can hold or, if it `truncates` as Paddle 2 does, the next toward zero."""
    return x.with_dtype(F32)


@round_bfloat16.reference
def _upper_halves(xp: Xp, x: Array, *, truncates: bool) -> Array:
    bits = x.astype(F32).ravel().view("uint32")
    if not truncates:  # a tie goes to the even neighbour
        bits = bits + (0x7FFF + ((bits >> 16) & 1))
    return xp.where(xp.isnan(x), x, (bits >> 16 << 16).view(F32).reshape(x.shape))


@op("pd.tensor_unfold", samples=[sample(f32[2, 7, 3], axis=1, size=3, step=2)])
def tensor_unfold(input: Tensor, *, axis: int, size: int, step: int) -> Tensor:
    """Windows along an axis, which then counts them. Their elements make a new last axis."""
    require(input.rank, "a 0-D tensor has no axis")
    along = axis_in(axis, input.rank)
    length = input.dims[along]
    require(
        size > 0 and step > 0 and size <= (size if length is None else length),
        f"no windows of {size} by {step} fit in {input}",
    )
    return input.with_shape((*with_dim(input.dims, along, length and (length - size) // step + 1), size))


@tensor_unfold.decomposition
def _windows(b: Builder, input: Value, *, axis: int, size: int, step: int) -> Value:
    rank = input.tensor.rank
    along = axis % rank
    moved = b.transpose(input, perm=[*range(along), *range(along + 1, rank), along])
    frames = b.frame(moved, frame_length=size, hop_length=step)
    return b.transpose(frames, perm=[*range(along), rank, *range(along, rank)])


@op("pd.view_dtype", host=True, samples=[sample(f32[2, 4], dtype=I64), sample(i32[3], dtype=np.dtype("uint8"))])
def view_dtype(input: Tensor, *, dtype: DType) -> Tensor:
    """The same bytes, read as another element type. The last axis grows or shrinks to fit."""
    assert input.dtype is not None
    if input.dtype.itemsize == dtype.itemsize:
        return input.with_dtype(dtype)
    require(input.rank, "a 0-D tensor cannot change the size of its element")
    row_bytes = product((input.dims[-1], input.dtype.itemsize))
    require((row_bytes or 0) % dtype.itemsize == 0, f"a row of {input} is no whole number of {dtype}")
    return TensorType(dtype, (*input.dims[:-1], row_bytes and row_bytes // dtype.itemsize))


view_dtype.reference(lambda xp, input, *, dtype: input.copy("C").view(dtype))
view_dtype.no_gradient()
