"""Ops that read an image at computed positions, which may fall between its pixels or outside it."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from newir.ir.ops.convolution import conv_type, conv_windows
from newir.ir.rules.adjoints import Gradients
from newir.ir.rules.shapes import new_shape, same_dim, same_dtype, same_shape
from newir.ir.runtime.portable import table
from newir.ir.samples import f32, f64, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, IntArray, Ints, Tensor, Xp
from newir.ir.types import Array, TensorType, product
from newir.support.errors import require
from newir.support.limits import timed

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


def pixels_at(xp: Xp, x: Array, indices: Sequence[Array]) -> Array:
    """`[batch, points, channels]` of a channels-last `x`, given whole numbers `[batch, points]`. Outside are zeros."""
    inside = xp.ones(indices[0].shape, bool)
    for index, extent in zip(indices, x.shape[1:]):
        inside &= (index >= 0) & (index < extent)
    picked = x[(xp.arange(len(x))[:, None], *(xp.where(inside, index, 0).astype("int64") for index in indices))]
    return xp.where(inside[..., None], picked, 0)


def interpolated_at(xp: Xp, x: Array, positions: Sequence[Array]) -> Array:
    """As `pixels_at`, but linear between the pixels."""
    lows = [xp.floor(position) for position in positions]
    out = 0
    for corner in itertools.product((0, 1), repeat=len(positions)):
        indices = [low + step for low, step in zip(lows, corner)]
        weight: Array = math.prod(1 - xp.abs(position - index) for position, index in zip(positions, indices))
        out = out + pixels_at(xp, x, indices) * weight[..., None]
    return out


@op(
    "pd.grid_sample",
    samples=[
        sample(f32[2, 3, 4, 5], f32[2, 3, 2, 2].within(-1.5, 1.5)),
        sample(f64[1, 2, 3, 4], f64[1, 2, 5, 2], mode="nearest", padding_mode="reflection", align_corners=False),
        sample(f32[1, 2, 3, 4, 2], f32[1, 2, 2, 3, 3], padding_mode="border"),
        sample(f32[1, 2, 3, 4], f32[1, 4, 5, 2].within(-6, 6), padding_mode="reflection", align_corners=False),
    ],
)
def grid_sample(
    x: FloatTensor,
    grid: FloatTensor,
    *,
    mode: Literal["bilinear", "nearest"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = True,
    ties_away: bool = False,
    rounds_inward: bool = True,
) -> Tensor:
    """`grid` holds coordinates, the last axis's first, in which the image runs from -1 to 1.

    ties_away:     the nearest pixel to a half is the one further from zero, and not the even one.
    rounds_inward: a position less than half a pixel beyond the outer centres has a nearest pixel, and is not outside.
    """
    require(x.rank in (4, 5) and grid.rank == x.rank, f"x and grid must both have 4 or 5 dimensions, got {x}, {grid}")
    require(0 not in x.dims[2:], "an empty image cannot be sampled")
    same_dim(grid.dims[-1], x.rank - 2, "the number of coordinates and of spatial axes")
    batch = same_dim(x.dims[0], grid.dims[0], "the batches of x and grid")
    return TensorType(same_dtype(x, grid), (batch, x.dims[1], *grid.dims[1:-1]))


@grid_sample.reference
def _grid_sample_reference(
    xp: Xp, x: Array, grid: Array, *, mode: str, padding_mode: str, align_corners: bool, **attrs: Any
) -> Array:
    points = grid.reshape(len(x), math.prod(grid.shape[1:-1]), x.ndim - 2)[..., ::-1]
    positions = [image_position(xp, points[..., i], n, padding_mode, align_corners) for i, n in enumerate(x.shape[2:])]
    image = xp.moveaxis(x, 1, -1)
    if mode == "bilinear":
        out = interpolated_at(xp, image, positions)
    else:
        out = pixels_at(xp, image, nearest_indices(xp, positions, x.shape[2:], attrs))
    return xp.moveaxis(out, -1, 1).reshape(*x.shape[:2], *grid.shape[1:-1])


@grid_sample.gradient
def _grid_sample_gradient(b: "Builder", dout: "Value", x: "Value", grid: "Value", **attrs: Any) -> Gradients:
    return dict(zip(("x", "grid"), b.call("pd.grid_sample_grad", dout, x, grid, **attrs)))


def nearest_indices(xp: Xp, positions: Sequence[Array], extents: Ints, attrs: Mapping[str, Any]) -> list[Array]:
    if not attrs["rounds_inward"]:
        positions = [xp.where((at >= 0) & (at <= n - 1), at, -1) for at, n in zip(positions, extents)]
    return [xp.trunc(at) + xp.trunc(2 * (at - xp.trunc(at))) if attrs["ties_away"] else xp.rint(at) for at in positions]


def image_position(xp: Xp, coordinate: Array, extent: int, padding_mode: str, align_corners: bool) -> Array:
    """The image runs between the centres of its outer pixels with `align_corners`, and else between their edges."""
    length, margin = (extent - 1, 0.0) if align_corners else (extent, 0.5)
    position = (coordinate + 1) * (length / 2) - margin
    if padding_mode == "reflection" and length:
        within = xp.abs(position + margin) % (2 * length)
        position = xp.minimum(within, 2 * length - within) - margin
    return position if padding_mode == "zeros" else xp.clip(position, 0, extent - 1)


@op(
    "pd.affine_grid",
    ranks={"input": 3},
    samples=[sample(f32[2, 2, 3], [2, 1, 3, 4]), sample(f64[1, 3, 4], [1, 2, 2, 1, 3], align_corners=False)],
)
def affine_grid(input: FloatTensor, output_shape: IntArray, *, align_corners: bool = True) -> Tensor:
    """The grid for `pd.grid_sample` that applies each matrix. Of `output_shape`, only the spatial extents count."""
    batch, count, columns = input.dims
    if output_shape.size is not None:
        count = same_dim(count, output_shape.size - 2, "the matrix's rows and the spatial axes of output_shape")
    if count is None:
        return input.with_shape(None)
    require(count in (2, 3) and columns in (count + 1, None), f"the matrices must be 2 by 3 or 3 by 4, got {input}")
    extents = new_shape(output_shape.items[2:] if output_shape.items else [None] * count) or ()
    return input.with_shape([batch, *extents, count])


@affine_grid.reference
def _affine_grid_reference(xp: Xp, input: Array, output_shape: Ints, *, align_corners: bool) -> Array:
    extents = output_shape[2:]
    ticks = [np.linspace(-1, 1, n) * (1 if align_corners else 1 - 1 / max(n, 1)) for n in extents]
    points = np.stack([*np.meshgrid(*ticks, indexing="ij")[::-1], np.ones(extents)], -1).reshape(-1, len(extents) + 1)
    return (table(xp, points, input.dtype) @ input.swapaxes(1, 2)).reshape(len(input), *extents, len(extents))


@affine_grid.gradient
def _affine_grid_gradient(b: "Builder", dout: "Value", output_shape: "Value", *, align_corners: bool) -> Gradients:
    """The identity matrix gives the points that were transformed."""
    count = dout.tensor.rank - 2
    identity = b.constant(np.eye(count, count + 1)[None], dout.tensor.dtype)
    points, dpoints = (
        b.flatten(each, stop_axis=-2)
        for each in (b.affine_grid(identity, output_shape, align_corners=align_corners), dout)
    )
    return {"input": b.matmul(dpoints, b.pad(points, 1, paddings=[0, 0, 0, 0, 0, 1]), transpose_x=True)}


_PLAIN = {"padding_algorithm": "EXPLICIT", "data_format": "NCHW"}


@op(
    "pd.deformable_conv",
    ranks=dict.fromkeys(("x", "offset", "filter", "mask"), 4),
    samples=[
        sample(f32[2, 4, 4, 5], f32[2, 24, 2, 4], f32[6, 4, 3, 2], f32[2, 12, 2, 4], deformable_groups=2),
        sample(f64[1, 4, 4, 4], f64[1, 8, 3, 3], f64[2, 2, 2, 2], None, groups=2, strides=[2, 2], paddings=[1, 1]),
    ],
)
def deformable_conv(
    x: FloatTensor,
    offset: FloatTensor,
    filter: FloatTensor,
    mask: FloatTensor | None,
    *,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    dilations: Ints = (1, 1),
    deformable_groups: int = 1,
    groups: int = 1,
    im2col_step: int = 64,
) -> Tensor:
    """A convolution whose every tap, at every position, is moved by a (y, x) of `offset` and scaled by `mask`.

    Each of the `deformable_groups` groups of channels has its own. `im2col_step` does not change the result.
    """
    require(len(paddings) == 2, f"paddings must be 2 numbers, got {list(paddings)}")
    batch, outputs, *counts = conv_type(x, filter, locals() | _PLAIN).dims
    divides = deformable_groups > 0 and (x.dims[1] or 0) % deformable_groups == 0
    require(divides, f"{x.dims[1]} channels do not make {deformable_groups} deformable groups")
    moved = product([deformable_groups, *filter.dims[2:]])
    batch, _, *counts = same_shape(
        [offset.dims, (batch, moved and 2 * moved, *counts)], "the given and the needed offset"
    )
    if mask is not None:
        same_shape([mask.dims, (batch, moved, *counts)], "the given and the needed mask")
    return TensorType(same_dtype(x, offset, filter, mask), (batch, outputs, *counts))


@deformable_conv.reference
def _deformable_conv_reference(
    xp: Xp, x: Array, offset: Array, filter: Array, mask: Array | None, **attrs: Any
) -> Array:
    """Each deformable group is sampled as an image of its own, and each tap is one matrix product."""
    batch = len(x)
    counts = offset.shape[2:]
    outputs, inputs, *sizes = filter.shape
    groups = attrs["groups"]
    points = math.prod(counts)
    images = group_images(xp, x, attrs["deformable_groups"])
    out = xp.zeros((batch, groups, outputs // groups, points), x.dtype)
    for tap, positions in tap_positions(xp, x, offset, filter, attrs):
        patch = interpolated_at(xp, images, positions)
        if mask is not None:
            patch = patch * mask.reshape(len(images), *sizes, points, 1)[:, tap[0], tap[1]]
        weights = xp.ascontiguousarray(filter[(..., *tap)]).reshape(groups, outputs // groups, inputs)
        out += weights @ patch.swapaxes(1, 2).reshape(batch, groups, inputs, points)
    return out.reshape(batch, outputs, *counts)


@deformable_conv.gradient
def _deformable_conv_gradient(
    b: "Builder", dout: "Value", x: "Value", offset: "Value", filter: "Value", mask: "Value | None", **attrs: Any
) -> Gradients:
    return dict(
        zip(deformable_conv.positions, b.call("pd.deformable_conv_grad", dout, x, offset, filter, mask, **attrs))
    )


def group_images(xp: Xp, x: Array, deformable_groups: int) -> Array:
    """Each deformable group of each image as an image of its own, with its channels last."""
    batch, channels, *extents = x.shape
    images = x.reshape(batch * deformable_groups, channels // deformable_groups, *extents)
    return xp.ascontiguousarray(xp.moveaxis(images, 1, -1))


def tap_positions(
    xp: Xp, x: Array, offset: Array, filter: Array, attrs: Mapping[str, Any]
) -> Iterator[tuple[Ints, list[Array]]]:
    """Each tap, and where it reads each deformable group of each image."""
    counts = offset.shape[2:]
    sizes = filter.shape[2:]
    points = math.prod(counts)
    axes = conv_windows(x.shape[2:], sizes, {**attrs, **_PLAIN})
    steps = xp.indices(counts, x.dtype).reshape(2, points)
    offset = offset.reshape(len(x) * attrs["deformable_groups"], *sizes, 2, points)
    for tap in timed(itertools.product(*map(range, sizes))):
        regular = [step * w.stride - w.before + at * w.dilation for step, w, at in zip(steps, axes, tap)]
        yield tap, [regular[i] + offset[:, tap[0], tap[1], i] for i in range(2)]
