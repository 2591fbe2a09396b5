"""Convolutions and softmax along packed sequences."""

import numpy as np

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.ops.sequence_moving import window_rows
from newir.ir.rules.adjoints import Gradients, reshape_like
from newir.ir.rules.sequences import lengths_of
from newir.ir.rules.shapes import same_dim, same_dtype, same_shape
from newir.ir.samples import f32, f64, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, IntArray, Ints, IntTensor, Tensor, Xp
from newir.ir.types import I64, Array, TensorType
from newir.support.errors import require

_OFFSETS = [0, 2, 2, 5]


@op("lod.sequence_softmax", ranks={"offsets": 1}, host=True, samples=[sample(f32[5, 1], _OFFSETS)])
def sequence_softmax(x: FloatTensor, offsets: IntTensor) -> Tensor:
    """The softmax of each sequence of a column."""
    require(x.rank > 0, "a 0-D tensor has no sequences")
    same_dim(x.size, x.dims[0], "the elements and the rows of a column")
    return x.with_shape(x.dims)


@sequence_softmax.reference
def _sequence_softmax(xp: Xp, x: Array, offsets: Array) -> Array:
    lengths = lengths_of(offsets, len(x))
    starts = offsets[:-1][lengths > 0]
    lengths = lengths[lengths > 0]
    powers = np.exp(x - np.maximum.reduceat(x, starts).repeat(lengths, axis=0))
    return powers / np.add.reduceat(powers, starts).repeat(lengths, axis=0)


@sequence_softmax.gradient
def _softmax_gradient(b: Builder, dout: Value, out: Value, offsets: Value) -> Gradients:
    sums = b.call("lod.sequence_pool", b.multiply(dout, out), offsets, pooltype="SUM")
    return {"x": b.multiply(out, b.subtract(dout, b.call("lod.sequence_expand_as", sums, offsets)))}


@op("lod.windows", ranks={"offsets": 1}, host=True, samples=[sample(_OFFSETS, [5, 2], start=-1, length=3)])
def windows(offsets: IntTensor, shape: IntArray, *, start: int, length: int) -> Tensor:
    """The rows in the window of each row of a tensor of this shape, as one vector. Padding follows the real rows."""
    require(length > 0 and shape.size != 0, "a window needs a length, and a tensor that has rows")
    return TensorType(I64, (None,))


@windows.reference
def _windows(xp: Xp, offsets: Array, shape: Ints, *, start: int, length: int) -> Array:
    return window_rows(offsets, shape[0], start, length).ravel()


def _padding_rows(start: int, length: int) -> int:
    return max(-start, 0) + max(start + length - 1, 0)


def _gathered(b: Builder, x: Value, offsets: Value, padding: Value | None, start: int, length: int) -> Value:
    """The rows of each window, one window after another."""
    shape = b.shape64(x)
    if padding is None:
        padding = b.full_with_tensor(0, [_padding_rows(start, length), b.gather(shape, 1, 0)], dtype=x.tensor.dtype)
    return b.gather(b.concat([x, padding], 0), b.call("lod.windows", offsets, shape, start=start, length=length), 0)


@op(
    "lod.sequence_conv",
    ranks={"x": 2, "offsets": 1, "filter": 2, "padding": 2},
    samples=[
        sample(f32[5, 2], _OFFSETS, f32[6, 4], None, start=-1, length=3),
        sample(f64[5, 2], _OFFSETS, f64[8, 1], f64[3, 2], start=-2, length=4),
    ],
)
def sequence_conv(
    x: FloatTensor, offsets: IntTensor, filter: FloatTensor, padding: FloatTensor | None, *, start: int, length: int
) -> Tensor:
    """The `length` rows from `start` rows after each row, side by side, times the filter.

    Outside a sequence are zeros, or the rows of `padding`: those that come before it, and then those after it.
    """
    require(length > 0, f"the window's length must be positive, got {length}")
    rows, width = x.dims
    same_dim(filter.dims[0], width and width * length, "the rows of the filter and the elements of a window")
    if padding:
        same_shape([padding.dims, (_padding_rows(start, length), width)], "the shapes of the padding and of its places")
    return TensorType(same_dtype(x, filter, padding), (rows, filter.dims[1]))


@sequence_conv.decomposition
def _sequence_conv(
    b: Builder, x: Value, offsets: Value, filter: Value, padding: Value | None, *, start: int, length: int
) -> Value:
    shape = [b.gather(b.shape64(x), 0, 0), b.gather(b.shape64(filter), 0, 0)]
    return b.matmul(b.reshape(_gathered(b, x, offsets, padding, start, length), shape), filter)


@op(
    "lod.row_conv",
    ranks={"offsets": 1, "filter": 2},
    samples=[
        sample(f32[5, 2], _OFFSETS, np.array([[1, 2], [3, -1], [0.5, 4]], "f4")),
        sample(f32[2, 4, 2], None, np.array([[1, 2], [3, -1]], "f4")),
    ],
)
def row_conv(x: FloatTensor, offsets: IntTensor | None, filter: FloatTensor) -> Tensor:
    """Each channel's weighted sum over a row and the next ones. With no offsets, `x` is [batch, steps, channels]."""
    require(x.rank == (2 if offsets else 3), f"x must be a matrix with LoD, or have 3 dimensions, got {x}")
    require(filter.dims[0], "the number of the filter's rows must be positive, and known before the run")
    same_dim(x.dims[-1], filter.dims[1], "the channels of x and of the filter")
    return TensorType(same_dtype(x, filter), x.dims)


@row_conv.decomposition
def _row_conv(b: Builder, x: Value, offsets: Value | None, filter: Value) -> Value:
    length = filter.tensor.dims[0]
    channels = b.gather(b.shape64(filter), 1, 0)
    assert length is not None
    if offsets is None:
        batch, steps = (b.gather(b.shape64(x), axis, 0) for axis in (0, 1))
        offsets = b.multiply(b.arange(b.constant(0, I64), b.add(batch, 1), 1), steps)
    rows = _gathered(b, b.reshape(x, [-1, channels]), offsets, None, 0, length)
    return reshape_like(b, b.sum(b.multiply(b.reshape(rows, [-1, length, channels]), filter), [1]), x)
