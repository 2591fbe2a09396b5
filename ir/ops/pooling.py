"""Pooling."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from newir.ir.rules.adjoints import Gradients, spread_mean
from newir.ir.rules.windows import (
    Layout2d,
    Layout3d,
    Padding,
    Window,
    from_channels_first,
    join_layout,
    padded,
    split_layout,
    taps,
    to_channels_first,
    windows,
)
from newir.ir.runtime.portable import table
from newir.ir.runtime.sums import accumulator, total
from newir.ir.samples import f32, f64, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, IntArray, Ints, Tensor, Xp
from newir.ir.types import Array, Dim, TensorType
from newir.support.errors import require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


def pool_windows(extents: Sequence[Dim], sizes: Sequence[int], attrs: Mapping[str, Any]) -> list[Window]:
    return windows(extents, sizes, attrs["strides"], attrs["paddings"], attrs["padding_algorithm"])


def pooled_extents(extents: Sequence[Dim], sizes: Sequence[Any] | None, attrs: Mapping[str, Any]) -> Sequence[Dim]:
    require(0 not in extents, "an empty image cannot be pooled")
    if attrs["global_pooling"]:
        return extents if attrs["adaptive"] else [1] * len(extents)
    if sizes is None or None in sizes:
        if not attrs["adaptive"]:
            pool_windows(extents, [1] * len(extents), attrs)  # checks the strides and the paddings
        return [None] * len(extents)
    if attrs["adaptive"]:
        require(
            len(sizes) == len(extents) and min(sizes) > 0, f"the output size must be {len(extents)} positive numbers"
        )
        return sizes
    axes = pool_windows(extents, sizes, attrs)
    return [extent and window.positions(extent, ceil=attrs["ceil_mode"]) for extent, window in zip(extents, axes)]


def pool_type(x: TensorType, sizes: Sequence[Any] | None, attrs: Mapping[str, Any]) -> TensorType:
    require(x.rank > 2, f"x must have a batch, channels and pixels, got {x}")
    batch, channels, extents = split_layout(x.dims, attrs["data_format"])
    return x.with_shape(join_layout(batch, channels, pooled_extents(extents, sizes, attrs), attrs["data_format"]))


def pool(xp: Xp, x: Array, kernel_size: Ints, **attrs: Any) -> Array:
    x = to_channels_first(xp, x, attrs["data_format"])
    is_max = attrs["pooling_type"] == "max"
    counts = [count or 0 for count in pooled_extents(x.shape[2:], kernel_size, attrs)]
    if attrs["adaptive"] or attrs["global_pooling"]:
        out = _adaptive(xp, x, counts, xp.max if is_max else _mean)
    else:
        axes = pool_windows(x.shape[2:], kernel_size, attrs)
        out = _combined(xp, x, axes, counts, xp.maximum, lowest(x)) if is_max else _summed(xp, x, axes, counts)
        if not is_max:
            sizes = [average_divisors(w, n, extent, attrs) for w, n, extent in zip(axes, counts, x.shape[2:])]
            out = out / table(xp, functools.reduce(np.multiply.outer, sizes), x.dtype)
    return from_channels_first(xp, out, attrs["data_format"])


def lowest(x: Array) -> float:
    """The maximum of no pixels. It is float32's lowest number even in float64."""
    return max(float(np.finfo(x.dtype).min), float(np.finfo("float32").min))


def _combined(xp: Xp, x: Array, axes: Sequence[Window], counts: Sequence[int], combine: Any, start: float) -> Array:
    source = padded(xp, x, axes, counts, start)
    return functools.reduce(combine, (source[covered] for _, covered in taps(axes, counts)), start)


def _summed(xp: Xp, x: Array, axes: Sequence[Window], counts: Sequence[int]) -> Array:
    wide = x.astype(accumulator(x.dtype, math.prod(window.size for window in axes)), copy=False)
    return _combined(xp, wide, axes, counts, xp.add, 0)


def _mean(x: Array, axis: int) -> Array:
    return total(x, [axis], dtype=accumulator(x.dtype, 1)) / x.shape[axis]


def average_divisors(window: Window, count: int, extent: int, attrs: Mapping[str, Any]) -> Array:
    """How many pixels each position averages: those in the image, or those in the padded image.

    A window that starts beyond the end has a negative count, so its average is 0 and not NaN.
    """
    starts = np.arange(count) * window.stride - window.before
    if attrs["exclusive"]:
        return np.minimum(starts + window.size, extent) - np.maximum(starts, 0)
    return np.minimum(starts + window.size, extent + window.before) - starts


def adaptive_bins(extent: int, count: int) -> list[slice]:
    return [slice(i * extent // count, -(-(i + 1) * extent // count)) for i in range(count)]


def _adaptive(xp: Xp, x: Array, counts: Sequence[int], reduce: Any) -> Array:
    for axis, count in enumerate(counts, 2):
        before = (slice(None),) * axis
        bins = adaptive_bins(x.shape[axis], count)
        x = xp.stack([reduce(x[(*before, each)], axis=axis) for each in bins], axis)
    return x


@op(
    "pd.pool2d",
    ranks={"x": 4},
    samples=[
        sample(f32[2, 3, 7, 6], [3, 2], strides=[2, 2], paddings=[1, 0], ceil_mode=True),
        sample(f32[1, 5, 6, 2], [2, 3], pooling_type="avg", paddings=[1, 1], exclusive=False, data_format="NHWC"),
        sample(f64[1, 2, 5, 7], [2, 3], pooling_type="avg", adaptive=True),
        sample(f32[2, 3, 4, 5], [0, 0], pooling_type="avg", global_pooling=True),
    ],
)
def pool2d(
    x: FloatTensor,
    kernel_size: IntArray,
    *,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    ceil_mode: bool = False,
    exclusive: bool = True,
    data_format: Layout2d = "NCHW",
    pooling_type: Literal["max", "avg"] = "max",
    global_pooling: bool = False,
    adaptive: bool = False,
    padding_algorithm: Padding = "EXPLICIT",
) -> Tensor:
    """With `adaptive`, `kernel_size` is the output's size. `exclusive` leaves padding out of an average."""
    return pool_type(x, kernel_size.items, locals())


pool2d.reference(pool)


@op(
    "pd.pool3d",
    ranks={"x": 5},
    samples=[
        sample(f32[1, 2, 4, 5, 6], kernel_size=[2, 3, 2], strides=[2, 2, 1], paddings=[0, 1, 1]),
        sample(f32[1, 4, 5, 3, 2], kernel_size=[2, 3, 1], pooling_type="avg", adaptive=True, data_format="NDHWC"),
    ],
)
def pool3d(
    x: FloatTensor,
    *,
    kernel_size: Ints,
    strides: Ints = (1, 1, 1),
    paddings: Ints = (0, 0, 0),
    ceil_mode: bool = False,
    exclusive: bool = True,
    data_format: Layout3d = "NCDHW",
    pooling_type: Literal["max", "avg"] = "max",
    global_pooling: bool = False,
    adaptive: bool = False,
    padding_algorithm: Padding = "EXPLICIT",
) -> Tensor:
    return pool_type(x, kernel_size, locals())


pool3d.reference(pool)


@pool2d.gradient
def _pool_gradient(b: "Builder", dout: "Value", x: "Value", kernel_size: "Value | Ints", **attrs: Any) -> Gradients:
    is_whole = (attrs["adaptive"] or attrs["global_pooling"]) and set(
        split_layout(dout.tensor.dims, attrs["data_format"])[2]
    ) == {1}
    if is_whole and attrs["pooling_type"] == "avg":
        return {"x": spread_mean(b, dout, x)}
    return {"x": b.pool_grad(dout, x, kernel_size, **attrs)}


pool3d.gradient(lambda b, dout, x, *, kernel_size, **attrs: _pool_gradient(b, dout, x, kernel_size, **attrs))


def _lp_pool(
    x: FloatTensor,
    kernel_size: IntArray,
    *,
    strides: Ints,
    paddings: Ints,
    ceil_mode: bool = False,
    exclusive: bool = True,
    data_format: Layout3d = "NCHW",
    pooling_type: Literal["lp"] = "lp",
    global_pooling: Literal[False] = False,
    adaptive: Literal[False] = False,
    padding_algorithm: Padding = "EXPLICIT",
    norm_type: float,
) -> Tensor:
    """The `norm_type`-th root of the sum of each window's powers. Signs are kept, so 1 gives the plain sum,
    and infinity the plain maximum."""
    require(norm_type != 0, "norm_type cannot be 0")
    return pool_type(x, kernel_size.items, locals())


def _lp_reference(xp: Xp, x: Array, kernel_size: Ints, *, norm_type: float, **attrs: Any) -> Array:
    x = to_channels_first(xp, x, attrs["data_format"])
    counts = [count or 0 for count in pooled_extents(x.shape[2:], kernel_size, attrs)]
    axes = pool_windows(x.shape[2:], kernel_size, attrs)
    if norm_type == np.inf:
        out = _combined(xp, x, axes, counts, xp.maximum, lowest(x))
    else:
        out = _summed(xp, x**norm_type, axes, counts) ** (1 / norm_type)
    return from_channels_first(xp, out, attrs["data_format"])


def _lp_gradient(
    b: "Builder", dout: "Value", out: "Value", x: "Value", kernel_size: "Value", *, norm_type: float, **attrs: Any
) -> Gradients:
    if norm_type == np.inf:
        return {"x": b.pool_grad(dout, x, kernel_size, **attrs | {"pooling_type": "max"})}
    shares = b.where(b.equal(out, 0), 0, b.multiply(dout, b.pow(out, y=1 - norm_type))) if norm_type != 1 else dout
    return {"x": b.multiply(b.pool_grad(shares, x, kernel_size, **attrs), b.pow(x, y=norm_type - 1))}


for _count in (2, 3):
    _sample = sample(
        f32[(1, 2) + (5,) * _count], [2] * _count, strides=[2] * _count, paddings=[1] * _count, norm_type=2
    )
    _op = op(f"pd.lp_pool{_count}d", ranks={"x": _count + 2}, samples=[_sample])(_lp_pool)
    _op.reference(_lp_reference)
    _op.gradient(_lp_gradient)


@op("pd.spp", ranks={"x": 4}, samples=[sample(f32[2, 3, 7, 8], pyramid_height=3, pooling_type="avg")])
def spp(x: FloatTensor, *, pyramid_height: int, pooling_type: Literal["max", "avg"]) -> Tensor:
    """Spatial pyramid pooling: the image pooled to 1, 2, 4... pixels a side, each level flattened, side by side."""
    require(0 < pyramid_height < 16, f"pyramid_height must be from 1 to 15, got {pyramid_height}")
    require(0 not in x.dims[2:], "an empty image cannot be pooled")
    return x.with_shape([x.dims[0], x.dims[1] and x.dims[1] * (4**pyramid_height - 1) // 3])


@spp.reference
def _spp_reference(xp: Xp, x: Array, *, pyramid_height: int, pooling_type: str) -> Array:
    levels = []
    for side, sizes, attrs in pyramid(x.shape[2:], pyramid_height, pooling_type):
        levels.append(pool(xp, x, sizes, **attrs).reshape(len(x), x.shape[1] * side**2))
    return xp.concatenate(levels, 1)


@spp.gradient
def _spp_gradient(b: "Builder", dout: "Value", x: "Value", *, pyramid_height: int, pooling_type: str) -> Gradients:
    return {"x": b.spp_grad(dout, x, pyramid_height=pyramid_height, pooling_type=pooling_type)}


def pyramid(extents: Ints, height: int, pooling_type: str) -> Iterator[tuple[int, Ints, dict[str, Any]]]:
    """Each level's pixels a side, and the window and the attributes of its `pd.pool2d`."""
    for side in (2**level for level in range(height)):
        sizes = tuple(-(-extent // side) for extent in extents)
        spare = [size * side - extent for size, extent in zip(sizes, extents)]
        paddings = [pad for room in spare for pad in (room - room // 2, room // 2)]
        yield side, sizes, pool2d.complete({"strides": sizes, "paddings": paddings, "pooling_type": pooling_type})
