"""Pool each region of interest of a feature map into a grid of bins. `boxes_num` counts each image's regions."""

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from newir.ir.rules.adjoints import Gradients
from newir.ir.rules.boxes import check_boxes, image_of_each, round_away
from newir.ir.rules.shapes import new_shape, same_dim, same_dtype, with_dim
from newir.ir.runtime.sums import skipping_zeros
from newir.ir.samples import f32, f64, sample
from newir.ir.schema import OPS, OpDef, op
from newir.ir.signature import FloatTensor, IntArray, Ints, IntTensor, Tensor, Xp
from newir.ir.types import I64, Array, TensorType, compatible
from newir.support.errors import require
from newir.support.limits import timed

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value

_RANKS = {"x": 4, "boxes": 2}
_REGIONS = ["boxes", "boxes_num"]  # read on the host, since they decide the shape of each region's work
_MOST_SAMPLES = 1 << 20  # along one side of a region


def _pooled(x: TensorType, boxes: TensorType, height: int, width: int, scale: float) -> TensorType:
    check_boxes(boxes, "boxes")
    require(height > 0 and width > 0, f"the pooled height and width must be positive, got {height} and {width}")
    require(scale > 0, f"spatial_scale must be positive, got {scale}")
    require(0 not in x.dims[2:], f"the feature map is empty: {x}")
    return TensorType(same_dtype(x, boxes), (boxes.dims[0], x.dims[1], height, width))


def _images(x: Array, boxes: Array, boxes_num: Array | None) -> list[Array]:
    """The feature map of each region."""
    require(np.isfinite(boxes).all(), "a region's coordinates are not finite")
    return [x[image] for image in image_of_each(np, boxes_num, len(boxes), len(x)).tolist()]


@op(
    "pd.roi_align",
    ranks=_RANKS,
    on_host=_REGIONS,
    samples=[
        sample(f32[2, 2, 5, 6], f32[3, 4].within(0, 9), [1, 2], pooled_height=2, pooled_width=3, spatial_scale=0.5),
        sample(f64[1, 2, 5, 6], f64[3, 4].within(-2, 9), None, sampling_ratio=2, aligned=True),
    ],
)
def roi_align(
    x: FloatTensor,
    boxes: FloatTensor,
    boxes_num: IntTensor | None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """The mean of bilinear samples: `sampling_ratio` a side in each bin or, unless that is positive, one a pixel.

    `aligned` puts pixel centres at halves and lets a region be smaller than a pixel. One with no samples gives NaN.
    """
    return _pooled(x, boxes, pooled_height, pooled_width, spatial_scale)


def _sampling_weights(start: Any, length: Any, bins: int, samples: int, size: int) -> tuple[slice, Array]:
    """Along one axis: the pixels that a region touches, and the weight of each in each bin."""
    dtype = start.dtype
    samples = samples if samples > 0 else max(math.ceil(length / dtype.type(bins)), 0)
    require(bins * samples <= _MOST_SAMPLES, f"a region of {length} pixels a side is too large to sample")
    if samples == 0:
        return slice(0, 1), np.full((bins, 1), np.nan, dtype)
    fractions = np.arange(bins, dtype=dtype)[:, None] + (np.arange(samples, dtype=dtype) + 0.5) / samples
    places = start + length / dtype.type(bins) * fractions
    inside = (places >= -1) & (places <= size)
    places = np.clip(places, 0, size - 1)
    first, last = int(places.min()), math.ceil(places.max())
    nearness = np.maximum(1 - np.abs(places[..., None] - np.arange(first, last + 1, dtype=dtype)), 0)
    return slice(first, last + 1), (nearness * inside[..., None]).sum(axis=1) / samples


def _samplings(xp: Xp, boxes: Array, shape: Ints, attrs: Mapping[str, Any]) -> Iterator[tuple[Any, ...]]:
    """For each region of a map of `shape`: its rows, their weights, its columns, and theirs."""
    corners = boxes * attrs["spatial_scale"] - (0.5 if attrs["aligned"] else 0)
    samples = attrs["sampling_ratio"]
    sizes = corners[:, 2:] - corners[:, :2]
    for corner, size in zip(corners, sizes if attrs["aligned"] else np.maximum(sizes, 1)):
        rows, down = _sampling_weights(corner[1], size[1], attrs["pooled_height"], samples, shape[2])
        columns, across = _sampling_weights(corner[0], size[0], attrs["pooled_width"], samples, shape[3])
        if np.isnan(across).any():  # no bin has a sample, not even one whose rows lie outside the map
            down = np.full_like(down, np.nan)
        yield rows, xp.asarray(down), columns, xp.asarray(across)


def _weighed(xp: Xp, left: Array, x: Array, right: Array) -> Array:
    """`left @ x @ right`, where the outer two hold weights."""
    rows = skipping_zeros(xp, xp.matmul, x, right)
    return skipping_zeros(xp, lambda rows, weights: weights @ rows, rows, left)


@roi_align.reference
def _roi_align_reference(xp: Xp, x: Array, boxes: Array, boxes_num: Array | None, **attrs: Any) -> Array:
    """Bilinear sampling and the mean are both separable, so a region takes two matrix products."""
    out = xp.empty((len(boxes), x.shape[1], attrs["pooled_height"], attrs["pooled_width"]), x.dtype)
    images = _images(x, boxes, boxes_num)
    for image, pooled, (rows, down, columns, across) in timed(zip(images, out, _samplings(xp, boxes, x.shape, attrs))):
        pooled[...] = _weighed(xp, down, image[:, rows, columns], across.T)
    return out


def _bin_pixels(edges: Array, size: int, shift: Any = 0) -> tuple[Array, Array]:
    """Along one axis, the whole pixels that each bin covers, from its edges: the first, and one past the last."""
    first = np.floor(edges[:-1]) + shift
    end = np.ceil(edges[1:]) + shift
    return np.clip(first, 0, size).astype("int64"), np.clip(end, 0, size).astype("int64")


@op(
    "pd.roi_pool",
    ranks=_RANKS,
    on_host=_REGIONS,
    samples=[sample(f32[2, 2, 5, 6], f32[3, 4].within(-2, 9), [1, 2], pooled_height=2, pooled_width=3)],
)
def roi_pool(
    x: FloatTensor,
    boxes: FloatTensor,
    boxes_num: IntTensor | None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """The maximum of each bin, and its flat position in the map. An empty bin gives 0 and -1."""
    out = _pooled(x, boxes, pooled_height, pooled_width, spatial_scale)
    return out, out.with_dtype(I64)


@roi_pool.reference
def _roi_pool_reference(xp: Xp, x: Array, boxes: Array, boxes_num: Array | None, **attrs: Any) -> tuple[Array, Array]:
    def pixels(start: Any, stop: Any, bins: int, size: int) -> tuple[Array, Array]:
        """Each bin's pixels, its last repeated to make them equally many; and whether it has any."""
        edges = np.arange(bins + 1, dtype=x.dtype) * (np.maximum(stop - start + 1, 1) / x.dtype.type(bins))
        first, end = _bin_pixels(edges, size, start)
        steps = np.arange(max(int((end - first).max()), 1))
        return np.minimum(first[:, None] + steps, np.maximum(end - 1, 0)[:, None]), end > first

    _, channels, map_height, map_width = x.shape
    height = attrs["pooled_height"]
    width = attrs["pooled_width"]
    out = xp.empty((len(boxes), channels, height, width), x.dtype)
    positions = xp.empty(out.shape, "int64")
    corners = round_away(np, boxes * attrs["spatial_scale"])
    for index, (image, (left, top, right, bottom)) in timed(enumerate(zip(_images(x, boxes, boxes_num), corners))):
        rows, tall = pixels(top, bottom, height, map_height)
        columns, wide = pixels(left, right, width, map_width)
        flat = (rows[:, None, :, None] * map_width + columns[None, :, None, :]).reshape(1, height, width, -1)
        flat = xp.asarray(flat)
        filled = xp.asarray(tall[:, None] & wide)
        windows = xp.take(image.reshape(channels, map_height * map_width), flat[0], axis=1)
        best = windows.argmax(axis=-1)[..., None]
        out[index] = xp.where(filled, xp.take_along_axis(windows, best, axis=-1)[..., 0], 0)
        positions[index] = xp.where(filled, xp.take_along_axis(flat, best, axis=-1)[..., 0], -1)
    return out, positions


@op(
    "pd.psroi_pool",
    ranks=_RANKS,
    on_host=_REGIONS,
    samples=[
        sample(f32[2, 12, 5, 6], f32[3, 4].within(0, 7), [1, 2], pooled_height=2, pooled_width=3, output_channels=2)
    ],
)
def psroi_pool(
    x: FloatTensor,
    boxes: FloatTensor,
    boxes_num: IntTensor | None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    output_channels: int = 1,
    spatial_scale: float = 1.0,
) -> Tensor:
    """The mean of each bin, taken from a channel of that bin's own. An empty bin gives 0."""
    out = _pooled(x, boxes, pooled_height, pooled_width, spatial_scale)
    same_dim(x.dims[1], output_channels * pooled_height * pooled_width, "the channels of x and the size of one result")
    return out.with_shape(with_dim(out.dims, 1, output_channels))


def _coverings(xp: Xp, boxes: Array, shape: Ints, attrs: Mapping[str, Any]) -> Iterator[tuple[Array, Array]]:
    """For each region of a map of `shape`: the weight of each row in each bin, and of each column."""

    def weights(start: Any, stop: Any, bins: int, size: int) -> Array:
        step = np.maximum(stop - start, dtype.type(0.1)) / dtype.type(bins)
        first, end = _bin_pixels(np.arange(bins + 1, dtype=dtype) * step + start, size)
        covered = (first[:, None] <= np.arange(size)) & (np.arange(size) < end[:, None])
        return xp.asarray((covered / np.maximum(end - first, 1)[:, None]).astype(dtype))

    dtype = boxes.dtype
    height = attrs["pooled_height"]
    width = attrs["pooled_width"]
    for left, top, right, bottom in (round_away(np, boxes) + np.asarray([0, 0, 1, 1], dtype)) * attrs["spatial_scale"]:
        yield weights(top, bottom, height, shape[2]), weights(left, right, width, shape[3])


@psroi_pool.reference
def _psroi_pool_reference(xp: Xp, x: Array, boxes: Array, boxes_num: Array | None, **attrs: Any) -> Array:
    out = xp.empty((len(boxes), attrs["output_channels"], attrs["pooled_height"], attrs["pooled_width"]), x.dtype)
    images = _images(x, boxes, boxes_num)
    for image, pooled, (down, across) in timed(zip(images, out, _coverings(xp, boxes, x.shape, attrs))):
        planes = image.reshape(*pooled.shape, *x.shape[2:])
        pooled[...] = _weighed(xp, down[:, None, None, :], planes, across[:, :, None])[..., 0, 0]
    return out


@op(
    "pd.roi_grad",
    ranks={"dout": 4, "boxes": 2},
    on_host=_REGIONS,
    samples=[
        sample(f32[3, 2, 1, 1], [1, 2, 5, 6], f32[3, 4].within(0, 9), None, None, method="pd.roi_align", settings=[])
    ],
)
def roi_grad(
    dout: FloatTensor,
    shape: IntArray,
    boxes: FloatTensor,
    boxes_num: IntTensor | None,
    argmax: IntTensor | None,
    *,
    method: Literal["pd.roi_align", "pd.roi_pool", "pd.psroi_pool"],
    settings: tuple[Any, ...],
) -> Tensor:
    """The gradient of a feature map of `shape` under the op `method`, whose attributes `settings` has as pairs."""
    x = dout.with_shape(new_shape((None,) * 4 if shape.items is None else shape.items))
    definition = OPS[method]
    out = definition.infer([x, boxes, boxes_num], definition.from_pairs(settings))[0]
    require(compatible(out, dout), f"the result is a {out}, but its gradient a {dout}")
    require((argmax is not None) == (method == "pd.roi_pool"), "argmax goes with pd.roi_pool, and with no other op")
    return x


@roi_grad.reference
def _roi_grad_reference(
    xp: Xp, dout: Array, shape: Ints, boxes: Array, boxes_num: Array, argmax: Array, *, method: str, settings: Any
) -> Array:
    dx = xp.zeros(shape, dout.dtype)
    attrs = OPS[method].from_pairs(settings)
    images = _images(dx, boxes, boxes_num)
    if method == "pd.roi_align":
        for image, pooled, (rows, down, columns, across) in zip(images, dout, _samplings(xp, boxes, shape, attrs)):
            image[:, rows, columns] += _weighed(xp, xp.nan_to_num(down).T, pooled, xp.nan_to_num(across))
    elif method == "pd.psroi_pool":
        for image, pooled, (down, across) in zip(images, dout, _coverings(xp, boxes, shape, attrs)):
            weights = down[:, None, :, None] * across[:, None]
            image += xp.where(weights == 0, 0, pooled[..., None, None] * weights).reshape(image.shape)
    else:
        for image, pooled, found in zip(images, dout, argmax):
            where = (xp.arange(len(image))[:, None, None], *xp.divmod(found, shape[3]))
            xp.add.at(image, where, xp.where(found < 0, 0, pooled))
    return dx


def _gradient(definition: OpDef, b: "Builder", dout: "Value", like: "Value", *regions: Any, **attrs: Any) -> Gradients:
    return {"x": b.roi_grad(dout, b.shape64(like), *regions, method=definition.name, settings=list(attrs.items()))}


roi_align.gradient(
    lambda b, dout, x_like, boxes, boxes_num, **attrs: _gradient(roi_align, b, dout, x_like, boxes, boxes_num, **attrs)
)
psroi_pool.gradient(
    lambda b, dout, x_like, boxes, boxes_num, **attrs: _gradient(psroi_pool, b, dout, x_like, boxes, boxes_num, **attrs)
)
roi_pool.gradient_with("out", "argmax")(
    lambda b, dout, argmax, x_like, boxes, boxes_num, **attrs: _gradient(
        roi_pool, b, dout, x_like, boxes, boxes_num, argmax, **attrs
    )
)
