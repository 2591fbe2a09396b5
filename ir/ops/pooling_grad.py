"""The gradients of pooling and of interpolation, for any number of dimensions."""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Literal

import numpy as np

from newir.ir.ops.pooling import average_divisors, lowest, pool_type, pool_windows, pyramid, spp
from newir.ir.ops.resizing import resize_tables
from newir.ir.ops.unpooling import window_bins, window_maxima
from newir.ir.rules.shapes import new_shape, same_shape
from newir.ir.rules.windows import Layout3d, Padding, from_channels_first, split_layout, taps, to_channels_first
from newir.ir.runtime.portable import table
from newir.ir.runtime.sums import skipping_zeros
from newir.ir.samples import f32, sample
from newir.ir.schema import OPS, op
from newir.ir.signature import FloatTensor, IntArray, Ints, Tensor, TensorList, Xp
from newir.ir.types import Array
from newir.support.errors import require

_WINDOW: dict[str, Any] = {"strides": [2, 1], "paddings": [1, 0]}


@op(
    "pd.pool_grad",
    samples=[
        sample(f32[2, 3, 3, 5], f32[2, 3, 5, 6], [3, 2], pooling_type=kind, **_WINDOW) for kind in ("max", "avg", "lp")
    ],
)
def pool_grad(
    dout: FloatTensor,
    x: FloatTensor,
    kernel_size: IntArray,
    *,
    strides: Ints,
    paddings: Ints,
    ceil_mode: bool = False,
    exclusive: bool = True,
    data_format: Layout3d = "NCHW",
    pooling_type: Literal["max", "avg", "lp"] = "max",
    global_pooling: bool = False,
    adaptive: bool = False,
    padding_algorithm: Padding = "EXPLICIT",
) -> Tensor:
    """The first of a window's maxima takes all of its gradient. For "lp" it is the gradient of the windows' sums."""
    same_shape([pool_type(x, kernel_size.items, locals()).dims, dout.dims], "the shapes of the result and its gradient")
    return x.with_shape(x.dims)


@pool_grad.reference
def _unpool(xp: Xp, dout: Array, x: Array, kernel_size: Ints, **attrs: Any) -> Array:
    dout, x = (to_channels_first(xp, each, attrs["data_format"]) for each in (dout, x))
    if attrs["pooling_type"] != "max":
        dx = _spread(xp, dout, _shares(x.shape[2:], kernel_size, attrs))
    elif attrs["adaptive"] or attrs["global_pooling"]:
        planes, area = math.prod(x.shape[:2]), math.prod(x.shape[2:])
        _, indices = window_maxima(xp, x, window_bins(x.shape[2:], kernel_size, attrs))
        indices = indices.reshape(planes, math.prod(dout.shape[2:]))
        dx = xp.zeros((planes, area + 1), x.dtype)  # the last is for index -1, which is no pixel
        xp.add.at(dx, (xp.arange(planes)[:, None], indices), dout.reshape(indices.shape))
        dx = dx[:, :area].reshape(x.shape)
    else:
        dx = _to_first_maxima(xp, dout, x, kernel_size, attrs)
    return from_channels_first(xp, dx, attrs["data_format"])


def _to_first_maxima(xp: Xp, dout: Array, x: Array, sizes: Ints, attrs: Mapping[str, Any]) -> Array:
    """Every array keeps the order that `x` has in memory."""
    axes = pool_windows(x.shape[2:], sizes, attrs)
    extents = x.shape[2:]
    counts = dout.shape[2:]
    room = [max((n - 1) * w.stride + w.span, w.before + extent) for n, w, extent in zip(counts, axes, extents)]
    inner = (..., *(slice(w.before, w.before + extent) for w, extent in zip(axes, extents)))
    source = xp.full_like(x, -np.inf, shape=(*x.shape[:2], *room))
    source[inner] = x
    windows = [covered for _, covered in taps(axes, counts)]
    peaks = xp.full_like(x, lowest(x), shape=dout.shape)
    dx = xp.zeros_like(source)
    for covered in windows:
        xp.maximum(peaks, source[covered], out=peaks)
    left = xp.empty_like(peaks)
    left[...] = dout
    for covered in windows:
        is_peak = source[covered] == peaks
        dx[covered] += xp.where(is_peak, left, 0)
        left = xp.where(is_peak, 0, left)
    return dx[inner]


def _shares(extents: Ints, sizes: Ints, attrs: Mapping[str, Any]) -> Iterable[Array]:
    """For each axis, `[positions, pixels]`: the weight of each pixel in each window."""
    for axis, (extent, bins) in enumerate(zip(extents, window_bins(extents, sizes, attrs))):
        starts, stops = np.array([(each.start, each.stop) for each in bins]).T[:, :, None]
        covered = (starts <= np.arange(extent)) & (np.arange(extent) < stops)
        if attrs["pooling_type"] == "lp":
            yield covered
        elif attrs["adaptive"] or attrs["global_pooling"]:
            yield covered / (stops - starts)
        else:
            divisors = average_divisors(pool_windows(extents, sizes, attrs)[axis], len(bins), extent, attrs)
            yield covered / np.maximum(divisors, 1)[:, None]


def _spread(xp: Xp, dout: Array, matrices: Iterable[Array]) -> Array:
    """The transpose of a map that weighs pixels along one axis at a time. Each product sends its axis to the end."""
    along_axis = partial(xp.tensordot, axes=(2, 0))
    for matrix in matrices:
        dout = skipping_zeros(xp, along_axis, dout, table(xp, matrix, dout.dtype))
    return dout


@op("pd.spp_grad", ranks={"x": 4}, samples=[sample(f32[2, 15], f32[2, 3, 5, 4], pyramid_height=2, pooling_type="max")])
def spp_grad(dout: FloatTensor, x: FloatTensor, *, pyramid_height: int, pooling_type: Literal["max", "avg"]) -> Tensor:
    out = spp.rule(x, pyramid_height=pyramid_height, pooling_type=pooling_type)
    same_shape([out.dims, dout.dims], "the shapes of the result and its gradient")
    return x.with_shape(x.dims)


@spp_grad.reference
def _spp_grad_reference(xp: Xp, dout: Array, x: Array, *, pyramid_height: int, pooling_type: str) -> Array:
    dx = xp.zeros_like(x)
    for side, sizes, attrs in pyramid(x.shape[2:], pyramid_height, pooling_type):
        level, dout = xp.split(dout, [x.shape[1] * side**2], 1)
        dx += _unpool(xp, level.reshape(*x.shape[:2], side, side), x, sizes, **attrs)
    return dx


@op(
    "pd.interp_grad",
    on_host=["size_tensor", "scale_tensor"],
    samples=[sample(f32[1, 2, 5, 3], [1, 2, 3, 4], [5, 3], None, None, method="pd.bilinear_interp", settings=[])],
)
def interp_grad(
    dout: FloatTensor,
    shape: IntArray,
    out_size: IntArray | None,
    size_tensor: TensorList | None,
    scale_tensor: FloatTensor | None,
    *,
    method: str,
    settings: tuple[Any, ...],
) -> Tensor:
    """The gradient of an input of `shape` to the op `method`, whose attributes `settings` has as pairs."""
    x = dout.with_shape(new_shape(shape.items or (None,) * dout.rank))
    require(method in OPS and "interp_method" in OPS[method].attributes, f"{method!r} is no op that interpolates")
    out = OPS[method].rule(x, out_size, size_tensor, scale_tensor, **OPS[method].from_pairs(settings))
    same_shape([out.dims, dout.dims], "the shapes of the result and its gradient")
    return x


@interp_grad.reference
def _interp_grad_reference(
    xp: Xp, dout: Array, shape: Ints, *sizes: Any, method: str, settings: tuple[Any, ...]
) -> Array:
    attrs = OPS[method].from_pairs(settings)
    matrices = []
    out_size, size_tensor, scale_tensor = sizes
    extents = split_layout(shape, layout := attrs["data_format"])[2]
    for extent, (sources, weights) in zip(
        extents, resize_tables(method, extents, out_size, size_tensor, scale_tensor, attrs)
    ):
        matrices.append(np.zeros((len(sources), extent)))
        np.add.at(matrices[-1], (np.arange(len(sources))[:, None], sources), weights)
    return from_channels_first(xp, _spread(xp, to_channels_first(xp, dout, layout), matrices), layout)
