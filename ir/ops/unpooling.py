"""Max pooling that tells where each maximum was, and its inverse. An index counts the pixels of one channel."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from newir.ir.ops.indexing import check_indices
from newir.ir.ops.pooling import adaptive_bins, lowest, pool_type, pool_windows, pooled_extents
from newir.ir.rules.adjoints import Gradients, reshape_like
from newir.ir.rules.shapes import new_shape, same_shape
from newir.ir.runtime import portable
from newir.ir.samples import f32, i32, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, IntArray, Ints, IntTensor, Tensor, Xp
from newir.ir.types import I32, Array, Dim, TensorType
from newir.support.errors import require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value

_PLAIN = {"padding_algorithm": "EXPLICIT", "data_format": "NCHW"}


def window_bins(extents: Ints, sizes: Ints, attrs: Mapping[str, Any]) -> list[list[slice]]:
    """For each axis, what each position covers of the image."""
    counts = [count or 0 for count in pooled_extents(extents, sizes, attrs)]
    if attrs["adaptive"] or attrs["global_pooling"]:
        return list(map(adaptive_bins, extents, counts))
    return [
        [
            slice(max(start, 0), min(start + w.size, extent))
            for start in range(-w.before, n * w.stride - w.before, w.stride)
        ]
        for extent, n, w in zip(extents, counts, pool_windows(extents, sizes, attrs))
    ]


def _covered(extents: Ints, bins: Sequence[Sequence[slice]]) -> Array:
    """`[positions, taps]`: the indices of the pixels in each window, in order. Short rows are filled with -1."""
    table = np.zeros((1, 1), "int64")
    for extent, along in zip(extents, bins):
        starts, stops = np.array([(each.start, each.stop) for each in along]).T[:, :, None]
        steps = starts + np.arange(max((stops - starts).max(), 1))
        outer, inner = table[:, None, :, None], np.where(steps < stops, steps, -1)[:, None]
        table = np.where((outer < 0) | (inner < 0), -1, outer * extent + inner).reshape(len(table) * len(along), -1)
    return table


def window_maxima(xp: Xp, x: Array, bins: Sequence[Sequence[slice]]) -> tuple[Array, Array]:
    # Each window starts with no pixel, which stays the maximum unless a pixel is greater.
    table = portable.table(xp, np.pad(_covered(x.shape[2:], bins), [(0, 0), (1, 0)], constant_values=-1))
    values = x.reshape(*x.shape[:2], math.prod(x.shape[2:]))[..., table]
    values = xp.where((table < 0) | xp.isnan(values), lowest(x), values)
    indices = table[xp.arange(len(table)), values.argmax(-1)]
    shape = (*x.shape[:2], *map(len, bins))
    return values.max(-1).reshape(shape), indices.reshape(shape)


def _maxima_gradient(b: "Builder", dout: "Value", mask: "Value", x_like: "Value") -> Gradients:
    zeros, mask, dout = (_planes(b, each) for each in (b.full_like(x_like, 0), mask, dout))
    sums = b.put_along_axis(zeros, mask, b.where(b.less_than(mask, 0), 0, dout), axis=2, reduce="add")
    return {"x": reshape_like(b, sums, x_like)}


def _planes(b: "Builder", x: "Value") -> "Value":
    return b.flatten(x, start_axis=2, stop_axis=-1)


def _declare_max_pool(count: int) -> None:
    x = f32[(2, 2) + (5,) * count]
    twos = [2] * count
    samples = [
        sample(x, kernel_size=twos, strides=twos, paddings=[1] * count),
        sample(x, kernel_size=twos, adaptive=True),
    ]

    @op(f"pd.max_pool{count}d_with_index", ranks={"x": count + 2}, samples=samples)
    def max_pool_with_index(
        x: FloatTensor,
        *,
        kernel_size: Ints,
        strides: Ints = (1,) * count,
        paddings: Ints = (0,) * count,
        global_pooling: bool = False,
        adaptive: bool = False,
        ceil_mode: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """The maxima and their indices. The first of equal ones wins, and a window with no pixel has index -1."""
        out = pool_type(x, kernel_size, locals() | _PLAIN)
        return out, out.with_dtype(I32)

    @max_pool_with_index.reference
    def reference(xp: Xp, x: Array, *, kernel_size: Ints, **attrs: Any) -> tuple[Array, Array]:
        return window_maxima(xp, x, window_bins(x.shape[2:], kernel_size, attrs | _PLAIN))

    max_pool_with_index.gradient_with("out", "mask")(_maxima_gradient)


def _fractional_bins(extent: int, count: int, size: int, u: float) -> list[slice]:
    """Windows a fractional step apart, from the phase `u`. With no `size`, each ends where the next begins."""
    step = np.float32(extent - size) / np.float32(max(count - (size > 0), 1))
    phase = np.float32(u)
    if not size:  # so that the first and the last window are no longer than the others may be
        phase *= min((extent // count + 2) / step - 1, (extent + 1 - extent // count) / step - (count - 1))
    edges = ((np.arange(count + 1, dtype="float32") + phase) * step).astype("int64") - int(phase * step)
    return [slice(start, min(start + size if size else end, extent)) for start, end in itertools.pairwise(edges)]


def _declare_fractional_pool(count: int) -> None:
    samples = [sample(f32[(2, 2) + (7,) * count], output_size=[3] * count, random_u=0.3)]

    @op(f"pd.fractional_max_pool{count}d", ranks={"x": count + 2}, samples=samples)
    def fractional_max_pool(
        x: FloatTensor,
        *,
        output_size: Ints,
        kernel_size: Ints = (0,) * count,
        random_u: float,
        return_mask: bool = True,
    ) -> tuple[Tensor, Tensor]:
        """The maxima and their indices, whatever `return_mask` says."""
        require(0 < random_u < 1, f"random_u must be between 0 and 1 (0 asks for a random one), got {random_u}")
        require(len(output_size) == len(kernel_size) == count, f"output_size and kernel_size must be {count} numbers")
        for extent, wanted, size in zip(x.dims[2:], output_size, kernel_size):
            fits = wanted > 0 and size >= 0 and (extent is None or extent >= wanted + max(size - 1, 0))
            require(fits, f"{wanted} windows of {size} do not fit in {extent}")
        out = x.with_shape([*x.dims[:2], *output_size])
        return out, out.with_dtype(I32)

    @fractional_max_pool.reference
    def reference(
        xp: Xp, x: Array, *, output_size: Ints, kernel_size: Ints, random_u: float, **_: Any
    ) -> tuple[Array, Array]:
        return window_maxima(
            xp, x, [_fractional_bins(*axis, random_u) for axis in zip(x.shape[2:], output_size, kernel_size)]
        )

    fractional_max_pool.gradient_with("out", "mask")(_maxima_gradient)


for _count in (2, 3):
    _declare_max_pool(_count)
    _declare_fractional_pool(_count)


def _unpooled_extents(
    extents: Sequence[Dim], wanted: Sequence[Dim] | None, ksize: Ints, strides: Ints, paddings: Ints
) -> Sequence[Dim]:
    """An output size of zeros, or none, stands for the least size that pools to `extents`."""
    if wanted is None:
        return [None] * len(extents)
    if any(size != 0 for size in wanted):
        require(len(wanted) == len(extents), f"output_size must be {len(extents)} numbers, got {list(wanted)}")
        return wanted
    valid = len(ksize) == len(strides) == len(paddings) == len(extents)
    require(valid, f"the window, the strides and the paddings must be {len(extents)} numbers each")
    return [n and (n - 1) * stride - 2 * pad + size for n, size, stride, pad in zip(extents, ksize, strides, paddings)]


def _unpooled_type(x: TensorType, indices: TensorType, *geometry: Any) -> TensorType:
    batch, channels, *extents = same_shape([x.dims, indices.dims], "the shapes of x and indices")
    return x.with_shape(new_shape([batch, channels, *_unpooled_extents(extents, *geometry)]))


def _scattered(xp: Xp, x: Array, indices: Array, *geometry: Any) -> Array:
    extents = [extent or 0 for extent in _unpooled_extents(x.shape[2:], *geometry)]
    area = math.prod(extents)
    planes = math.prod(x.shape[:2])
    check_indices(xp, indices, 0, area)
    targets = indices.reshape(planes, math.prod(x.shape[2:])) + xp.arange(planes)[:, None] * area
    # Of the values with one index, the last wins on every device.
    sources = xp.zeros(planes * area, "int64")
    xp.maximum.at(sources, targets.ravel(), xp.arange(1, x.size + 1))
    return xp.concatenate([xp.zeros(1, x.dtype), x.ravel()])[sources].reshape(*x.shape[:2], *extents)


@op(
    "pd.unpool",
    ranks={"x": 4, "indices": 4},
    samples=[sample(f32[1, 2, 1, 2], [[[[7, 0]], [[3, 19]]]], [4, 5], ksize=[2, 2], strides=[2, 2])],
)
def unpool(
    x: Tensor,
    indices: IntTensor,
    output_size: IntArray,
    *,
    ksize: Ints,
    strides: Ints = (1, 1),
    padding: Ints = (0, 0),
    data_format: Literal["NCHW"] = "NCHW",
) -> Tensor:
    """Zeros, with each value of `x` at its index."""
    return _unpooled_type(x, indices, output_size.items, ksize, strides, padding)


@unpool.reference
def _unpool_reference(xp: Xp, x: Array, indices: Array, output_size: Ints, **attrs: Any) -> Array:
    return _scattered(xp, x, indices, output_size, attrs["ksize"], attrs["strides"], attrs["padding"])


@op(
    "pd.unpool3d",
    ranks={"x": 5, "indices": 5},
    samples=[sample(f32[1, 2, 1, 2, 2], i32[1, 2, 1, 2, 2].within(0, 18), ksize=[2, 2, 2])],
)
def unpool3d(
    x: Tensor,
    indices: IntTensor,
    *,
    ksize: Ints,
    strides: Ints = (1, 1, 1),
    paddings: Ints = (0, 0, 0),
    output_size: Ints = (0, 0, 0),
    data_format: Literal["NCDHW"] = "NCDHW",
) -> Tensor:
    return _unpooled_type(x, indices, output_size, ksize, strides, paddings)


@unpool3d.reference
def _unpool3d_reference(xp: Xp, x: Array, indices: Array, **attrs: Any) -> Array:
    return _scattered(xp, x, indices, attrs["output_size"], attrs["ksize"], attrs["strides"], attrs["paddings"])


@unpool.gradient
@unpool3d.gradient
def _unpool_gradient(b: "Builder", dout: "Value", indices: "Value") -> Gradients:
    """As in Paddle, a value that a later one overwrites gets the pixel's gradient too."""
    return {"x": reshape_like(b, b.take_along_axis(_planes(b, dout), _planes(b, indices), axis=2), indices)}
