"""Match two batches of texts word by word. A sequence of the result holds [channels, rows, columns], flattened.

Its rows are the words of one text and its columns those of the other, so their offsets give its size.
"""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from newir.ir.rules.sequences import lengths_of, lod_type, offsets_of, packed
from newir.ir.rules.shapes import same_dim, same_dtype, same_shape
from newir.ir.samples import f32, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, Ints, IntTensor, Tensor, Xp
from newir.ir.types import Array, DType, TensorType, product
from newir.support.errors import require
from newir.support.limits import require_holdable, timed

_MAPS = f32[16, 1], [0, 12, 16], [0, 2, 3], [0, 3, 5]
_RANKS = {"offsets": 1, "rows": 1, "columns": 1}


def _maps(x: Array, offsets: Array, rows: Array, columns: Array, channels: int) -> Iterator[Array]:
    heights = lengths_of(rows, rows[-1])
    widths = lengths_of(columns, columns[-1])
    fits = lengths_of(offsets, x.size) == channels * heights * widths
    require(fits.all(), "a sequence must have an element for each channel, row and column")
    for start, end, height, width in timed(zip(offsets, offsets[1:], heights, widths)):
        yield x.ravel()[start:end].reshape(channels, height, width)


def _as_column(maps: list[Array], dtype: DType) -> tuple[Array, Array]:
    column = np.concatenate([np.zeros(0, dtype), *(each.ravel() for each in maps)])[:, None]
    return column, packed([offsets_of([each.size for each in maps])])


@op(
    "lod.match_matrix_tensor",
    ranks={"x": 2, "rows": 1, "y": 2, "columns": 1, "weight": 3},
    host=True,
    samples=[sample(f32[3, 2], [0, 2, 3], f32[5, 2], [0, 3, 5], f32[2, 3, 2])],
)
def match_matrix_tensor(
    x: FloatTensor, rows: IntTensor, y: FloatTensor, columns: IntTensor, weight: FloatTensor
) -> tuple[Tensor, Tensor]:
    """`x[row] @ weight[:, channel] @ y[column]` for each pair of sequences, as a column, and its LoD."""
    same_dim(rows.size, columns.size, "the numbers of offsets")
    same_shape([weight.dims, (x.dims[1], None, y.dims[1])], "the shape of the weight and (x's width, channels, y's)")
    return TensorType(same_dtype(x, y, weight), (None, 1)), lod_type(1)


@match_matrix_tensor.reference
def _match_matrix_tensor(xp: Xp, x: Array, rows: Array, y: Array, columns: Array, weight: Array) -> tuple[Array, Array]:
    pairs = int(lengths_of(rows, len(x)) @ lengths_of(columns, len(y)))
    require_holdable((pairs, weight.shape[1]), x.dtype, "the result")
    projected = np.tensordot(x, weight, 1).swapaxes(0, 1)
    spans = zip(map(slice, rows, rows[1:]), map(slice, columns, columns[1:]))
    return _as_column([projected[:, left] @ y[right].T for left, right in timed(spans)], x.dtype)


@op(
    "lod.var_conv_2d",
    ranks={**_RANKS, "filter": 2},
    host=True,
    samples=[sample(*_MAPS, f32[3, 12], channels=2, kernel=[2, 3], strides=[1, 2])],
)
def var_conv_2d(
    x: FloatTensor,
    offsets: IntTensor,
    rows: IntTensor,
    columns: IntTensor,
    filter: FloatTensor,
    *,
    channels: int,
    kernel: Ints,
    strides: Ints,
) -> tuple[Tensor, Tensor]:
    """A convolution of each sequence, with windows centred on its elements, as a column, and its LoD."""
    require(len(kernel) == len(strides) == 2 and min(channels, *kernel, *strides) > 0, "sizes must be positive pairs")
    same_shape([offsets.dims, rows.dims, columns.dims], "the numbers of offsets")
    same_dim(filter.dims[1], product([channels, *kernel]), "the columns of the filter and the elements of a window")
    return TensorType(same_dtype(x, filter), (None, 1)), lod_type(1)


@var_conv_2d.reference
def _var_conv_2d(
    xp: Xp,
    x: Array,
    offsets: Array,
    rows: Array,
    columns: Array,
    filter: Array,
    *,
    channels: int,
    kernel: Ints,
    strides: Ints,
) -> tuple[Array, Array]:
    def convolved(maps: Array) -> Array:
        padded = np.pad(maps, [(0, 0), *((size // 2, (size - 1) // 2) for size in kernel)])
        windows = sliding_window_view(padded, (channels, *kernel))[0, :: strides[0], :: strides[1]]
        return np.tensordot(filter.reshape(len(filter), channels, *kernel), windows, ((1, 2, 3), (2, 3, 4)))

    found = [convolved(maps) if maps.size else maps for maps in _maps(x, offsets, rows, columns, channels)]
    return _as_column(found, x.dtype)


@op("lod.sequence_topk_avg_pooling", ranks=_RANKS, host=True, samples=[sample(*_MAPS, topks=[1, 3], channel_num=2)])
def sequence_topk_avg_pooling(
    x: FloatTensor, offsets: IntTensor, rows: IntTensor, columns: IntTensor, *, topks: Ints, channel_num: int
) -> Tensor:
    """For each row, channel and k: the sum of the row's k greatest elements, divided by k."""
    require(topks and min(topks) > 0 and channel_num > 0, "topks and channel_num must be positive")
    same_shape([offsets.dims, rows.dims, columns.dims], "the numbers of offsets")
    return x.with_shape((None, channel_num * len(topks)))


@sequence_topk_avg_pooling.reference
def _sequence_topk_avg_pooling(
    xp: Xp, x: Array, offsets: Array, rows: Array, columns: Array, *, topks: Ints, channel_num: int
) -> Array:
    require_holdable((int(rows[-1]), channel_num, len(topks)), x.dtype, "the result")
    out = np.empty((rows[-1], channel_num, len(topks)), x.dtype)
    for index, maps in enumerate(_maps(x, offsets, rows, columns, channel_num)):
        falling = -np.sort(-maps)
        for place, k in enumerate(topks):
            out[rows[index] : rows[index + 1], :, place] = falling[..., :k].sum(axis=-1).T / k
    return out.reshape(len(out), channel_num * len(topks))


@op("pd.similarity_focus", ranks={"x": 4}, host=True, samples=[sample(f32[2, 3, 2, 4], axis=1, indexes=[0, 2])])
def similarity_focus(x: FloatTensor, *, axis: int, indexes: Ints) -> Tensor:
    """Ones where a row and a column match best, all along `axis`, and zeros elsewhere.

    In each matrix that `indexes` picks along `axis`, the greatest element whose row and column are both free is taken,
    until no row or no column is left.
    """
    require(axis in (1, 2, 3), f"axis must be 1, 2 or 3, got {axis}")
    size = x.dims[axis]
    fits = indexes and min(indexes) >= 0 and (size is None or max(indexes) < size)
    require(fits, f"indexes must name places along axis {axis} of {x}, got {indexes}")
    return x.with_shape(x.dims)


@similarity_focus.reference
def _similarity_focus(xp: Xp, x: Array, *, axis: int, indexes: Ints) -> Array:
    out = np.zeros(x.shape, x.dtype)
    for matrices, marks in timed(zip(np.moveaxis(x, axis, 1), np.moveaxis(out, axis, 1))):
        for index in indexes:
            rows, columns = map(np.arange, matrices.shape[1:])
            while rows.size and columns.size:
                free = matrices[index][np.ix_(rows, columns)]
                row, column = divmod(int(free.argmax()), columns.size)
                marks[:, rows[row], columns[column]] = 1
                rows, columns = np.delete(rows, row), np.delete(columns, column)
    return out


similarity_focus.no_gradient()
