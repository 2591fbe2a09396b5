"""Ops that move pixels between the channels and space or time."""

from typing import TYPE_CHECKING

import numpy as np

from newir.ir.rules.adjoints import Gradients, moved_back
from newir.ir.rules.windows import Layout2d, from_channels_first, join_layout, split_layout, to_channels_first
from newir.ir.samples import f32, i64, sample
from newir.ir.schema import op
from newir.ir.signature import Tensor, Xp
from newir.ir.types import Array, Dim
from newir.support.errors import require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value

_IMAGE = {"x": 4}


def _divided(dim: Dim, parts: int, what: str) -> Dim:
    require(parts > 0 and (dim or 0) % parts == 0, f"{what} ({dim}) cannot be divided by {parts}")
    return dim and dim // parts


@op(
    "pd.pixel_shuffle",
    ranks=_IMAGE,
    samples=[sample(f32[2, 8, 2, 3], upscale_factor=2), sample(f32[1, 2, 1, 18], upscale_factor=3, data_format="NHWC")],
)
def pixel_shuffle(x: Tensor, *, upscale_factor: int = 1, data_format: Layout2d = "NCHW") -> Tensor:
    """Each run of `upscale_factor ** 2` channels becomes a square of pixels."""
    require(upscale_factor > 0, f"upscale_factor must be positive, got {upscale_factor}")
    batch, channels, extents = split_layout(x.dims, data_format)
    channels = _divided(channels, upscale_factor**2, "the channels")
    return x.with_shape(join_layout(batch, channels, [n and n * upscale_factor for n in extents], data_format))


@pixel_shuffle.reference
def _pixel_shuffle_reference(xp: Xp, x: Array, *, upscale_factor: int, data_format: str) -> Array:
    x = to_channels_first(xp, x, data_format)
    side = upscale_factor
    batch, channels, height, width = x.shape
    squares = x.reshape(batch, channels // side**2, side, side, height, width).transpose(0, 1, 4, 2, 5, 3)
    return from_channels_first(xp, squares.reshape(*squares.shape[:2], height * side, width * side), data_format)


@pixel_shuffle.gradient
def _pixel_shuffle_gradient(b: "Builder", dout: "Value", *, upscale_factor: int, data_format: str) -> Gradients:
    return {"x": b.pixel_unshuffle(dout, downscale_factor=upscale_factor, data_format=data_format)}


@op("pd.pixel_unshuffle", ranks=_IMAGE, samples=[sample(f32[2, 3, 4, 6], downscale_factor=2)])
def pixel_unshuffle(x: Tensor, *, downscale_factor: int = 1, data_format: Layout2d = "NCHW") -> Tensor:
    """The inverse of `pd.pixel_shuffle`."""
    batch, channels, extents = split_layout(x.dims, data_format)
    smaller = [_divided(extent, downscale_factor, "the height and the width") for extent in extents]
    return x.with_shape(join_layout(batch, channels and channels * downscale_factor**2, smaller, data_format))


@pixel_unshuffle.reference
def _pixel_unshuffle_reference(xp: Xp, x: Array, *, downscale_factor: int, data_format: str) -> Array:
    x = to_channels_first(xp, x, data_format)
    side = downscale_factor
    batch, channels, height, width = x.shape
    squares = x.reshape(batch, channels, height // side, side, width // side, side).transpose(0, 1, 3, 5, 2, 4)
    return from_channels_first(xp, squares.reshape(batch, channels * side**2, *squares.shape[4:]), data_format)


@pixel_unshuffle.gradient
def _pixel_unshuffle_gradient(b: "Builder", dout: "Value", *, downscale_factor: int, data_format: str) -> Gradients:
    return {"x": b.pixel_shuffle(dout, upscale_factor=downscale_factor, data_format=data_format)}


@op("pd.space_to_depth", ranks=_IMAGE, samples=[sample(i64[2, 8, 2, 4])])
def space_to_depth(x: Tensor, *, blocksize: int = 2) -> Tensor:
    """Darknet's `reorg`. It moves depth to space, and then reads that memory in the shape that its name suggests."""
    batch, channels, *extents = x.dims
    smaller = [_divided(extent, blocksize, "the height and the width") for extent in extents]
    _divided(channels, blocksize**2, "the channels")
    return x.with_shape([batch, channels and channels * blocksize**2, *smaller])


@space_to_depth.reference
def _space_to_depth_reference(xp: Xp, x: Array, *, blocksize: int) -> Array:
    batch, channels, height, width = x.shape
    squares = x.reshape(batch, blocksize, blocksize, channels // blocksize**2, height, width)
    shape = batch, channels * blocksize**2, height // blocksize, width // blocksize
    return squares.transpose(0, 3, 4, 1, 5, 2).reshape(shape)


@space_to_depth.gradient
def _space_to_depth_gradient(b: "Builder", dout: "Value", x_like: "Value", *, blocksize: int) -> Gradients:
    return {"x": moved_back(b, dout, x_like, lambda x: b.space_to_depth(x, blocksize=blocksize))}


@op(
    "pd.channel_shuffle",
    ranks=_IMAGE,
    samples=[sample(f32[2, 6, 2, 3], groups=2), sample(f32[1, 2, 2, 6], groups=3, data_format="NHWC")],
)
def channel_shuffle(x: Tensor, *, groups: int, data_format: Layout2d = "NCHW") -> Tensor:
    """Take one channel from each group in turn."""
    _divided(split_layout(x.dims, data_format)[1], groups, "the channels")
    return x.with_shape(x.dims)


@channel_shuffle.reference
def _channel_shuffle_reference(xp: Xp, x: Array, *, groups: int, data_format: str) -> Array:
    axis = data_format.index("C")
    return xp.take(x, xp.arange(x.shape[axis]).reshape(groups, x.shape[axis] // groups).T.ravel(), axis)


channel_shuffle.gradient(
    lambda b, dout, **attrs: {"x": moved_back(b, dout, dout, lambda x: b.channel_shuffle(x, **attrs))}
)


@op("pd.shuffle_channel", ranks=_IMAGE, samples=[sample(f32[2, 6, 2, 3], group=3)])
def shuffle_channel(x: Tensor, *, group: int = 1) -> Tensor:
    _divided(x.dims[1], group, "the channels")
    return x.with_shape(x.dims)


@shuffle_channel.decomposition
def _shuffle_channel_decomposition(b: "Builder", x: "Value", *, group: int) -> "Value":
    return b.channel_shuffle(x, groups=group)


@op("pd.temporal_shift", ranks=_IMAGE, samples=[sample(f32[6, 8, 2, 2], seg_num=3)])
def temporal_shift(x: Tensor, *, seg_num: int, shift_ratio: float = 0.25, data_format: Layout2d = "NCHW") -> Tensor:
    """The batch holds clips of `seg_num` frames. One share of the channels comes from the frame before, and a second
    from the frame after; beyond the clip are zeros."""
    require(0 < shift_ratio <= 0.5, f"shift_ratio must be above 0 and at most 0.5, got {shift_ratio}")
    _divided(x.dims[0], seg_num, "the batch")
    return x.with_shape(x.dims)


@temporal_shift.reference
def _temporal_shift_reference(xp: Xp, x: Array, *, seg_num: int, shift_ratio: float, data_format: str) -> Array:
    x = to_channels_first(xp, x, data_format)
    clips = x.reshape(len(x) // seg_num, seg_num, *x.shape[1:])
    first, second = (int(np.float32(x.shape[1] * shares) * np.float32(shift_ratio)) for shares in (1, 2))
    out = xp.zeros_like(clips)
    out[:, 1:, :first] = clips[:, :-1, :first]
    out[:, :-1, first:second] = clips[:, 1:, first:second]
    out[:, :, second:] = clips[:, :, second:]
    return from_channels_first(xp, out.reshape(x.shape), data_format)


temporal_shift.gradient(
    lambda b, dout, **attrs: {"x": moved_back(b, dout, dout, lambda x: b.temporal_shift(x, **attrs))}
)
