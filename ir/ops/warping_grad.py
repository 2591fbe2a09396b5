"""The gradients of the ops that read an image between its pixels."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal

from newir.ir.ops.warping import (
    deformable_conv,
    grid_sample,
    group_images,
    image_position,
    interpolated_at,
    nearest_indices,
    pixels_at,
    tap_positions,
)
from newir.ir.rules.shapes import same_shape
from newir.ir.samples import f32, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, Ints, Tensor, Xp
from newir.ir.types import Array

_MATCH = "the shapes of the result and its gradient"


def _interpolated_back(xp: Xp, dout: Array, x: Array, positions: Sequence[Array], dx: Array) -> list[Array]:
    """Add the gradient of `interpolated_at` for `x` to `dx`, and give those for the positions."""
    lows = [xp.floor(position) for position in positions]
    dpositions = [0] * len(positions)
    for corner in itertools.product((0, 1), repeat=len(positions)):
        indices = [low + step for low, step in zip(lows, corner)]
        nearness = [1 - xp.abs(position - index) for position, index in zip(positions, indices)]
        inside: Array = math.prod((index >= 0) & (index < extent) for index, extent in zip(indices, x.shape[1:]))
        where = (xp.arange(len(x))[:, None], *(xp.where(inside, index, 0).astype("int64") for index in indices))
        xp.add.at(dx, where, dout * xp.where(inside, math.prod(nearness), 0)[..., None])
        pull = (dout * pixels_at(xp, x, indices)).sum(-1)
        for axis, step in enumerate(corner):
            dpositions[axis] += (2 * step - 1) * pull * math.prod(nearness[:axis] + nearness[axis + 1 :])
    return dpositions


def _slope(xp: Xp, coordinate: Array, extent: int, padding_mode: str, align_corners: bool) -> Array:
    """The derivative of `image_position`."""
    length = extent - align_corners
    if padding_mode == "zeros" or not length:
        return length / 2
    position = image_position(xp, coordinate, extent, padding_mode, align_corners)
    direction = xp.where((coordinate + 1) % 4 < 2, 1, -1) if padding_mode == "reflection" else 1
    return xp.where((position > 0) & (position < extent - 1), direction * length / 2, 0)


@op("pd.grid_sample_grad", samples=[sample(f32[2, 3, 3, 2], f32[2, 3, 4, 5], f32[2, 3, 2, 2].within(-1.5, 1.5))])
def grid_sample_grad(
    dout: FloatTensor,
    x: FloatTensor,
    grid: FloatTensor,
    *,
    mode: Literal["bilinear", "nearest"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = True,
    ties_away: bool = False,
    rounds_inward: bool = True,
) -> tuple[Tensor, Tensor]:
    """Of `x` and of `grid`."""
    same_shape([grid_sample.rule(x, grid).dims, dout.dims], _MATCH)
    return x.with_shape(x.dims), grid.with_shape(grid.dims)


@grid_sample_grad.reference
def _grid_sample_grad_reference(
    xp: Xp, dout: Array, x: Array, grid: Array, *, mode: str, **attrs: Any
) -> tuple[Array, Array]:
    count = math.prod(grid.shape[1:-1])
    settings = (attrs["padding_mode"], attrs["align_corners"])
    axes = list(zip(xp.moveaxis(grid.reshape(len(x), count, x.ndim - 2), -1, 0)[::-1], x.shape[2:]))
    positions = [image_position(xp, *axis, *settings) for axis in axes]
    image = xp.moveaxis(x, 1, -1)
    positions = positions if mode == "bilinear" else nearest_indices(xp, positions, x.shape[2:], attrs)
    dimage = xp.zeros(image.shape, x.dtype)
    dpoints = dout.reshape(*x.shape[:2], count).swapaxes(1, 2)
    dpositions = _interpolated_back(xp, dpoints, image, positions, dimage)
    dgrid = xp.stack([each * _slope(xp, *axis, *settings) for each, axis in zip(dpositions, axes)][::-1], -1)
    return xp.moveaxis(dimage, -1, 1), dgrid.reshape(grid.shape) if mode == "bilinear" else xp.zeros_like(grid)


@op(
    "pd.deformable_conv_grad",
    ranks={"dout": 4, **deformable_conv.ranks},
    samples=[sample(f32[1, 3, 2, 2], f32[1, 2, 3, 3], f32[1, 8, 2, 2], f32[3, 2, 2, 2], None)],
)
def deformable_conv_grad(
    dout: FloatTensor,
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
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Of `x`, `offset`, `filter` and `mask`. Without a mask, the last is that of a mask of ones."""
    attrs = {name: value for name, value in locals().items() if name in deformable_conv.attributes}
    same_shape([deformable_conv.rule(x, offset, filter, mask, **attrs).dims, dout.dims], _MATCH)
    batch, pairs, *counts = offset.dims
    dmask = offset.with_shape([batch, pairs and pairs // 2, *counts])
    return x.with_shape(x.dims), offset.with_shape(offset.dims), filter.with_shape(filter.dims), dmask


@deformable_conv_grad.reference
def _deformable_conv_grad_reference(
    xp: Xp, dout: Array, x: Array, offset: Array, filter: Array, mask: Array | None, **attrs: Any
) -> Any:
    batch = len(x)
    counts = offset.shape[2:]
    outputs, inputs, *sizes = filter.shape
    groups = attrs["groups"]
    points = math.prod(counts)
    images = group_images(xp, x, attrs["deformable_groups"])
    dimages = xp.zeros_like(images)
    dfilter = xp.empty_like(filter)
    doffset, dmask = (xp.empty((len(images), *sizes, count, points), x.dtype) for count in (2, 1))
    factors = xp.ones_like(dmask) if mask is None else mask.reshape(dmask.shape)
    dout = dout.reshape(batch, groups, outputs // groups, points)
    for tap, positions in tap_positions(xp, x, offset, filter, attrs):
        at = (slice(None), *tap)
        patch = interpolated_at(xp, images, positions).swapaxes(1, 2)
        columns = (patch * factors[at]).reshape(batch, groups, inputs, points)
        dfilter[(..., *tap)] = (dout @ columns.swapaxes(2, 3)).sum(0).reshape(outputs, inputs)
        weights = filter[(..., *tap)].reshape(groups, outputs // groups, inputs)
        dpatch = (weights.swapaxes(1, 2) @ dout).reshape(patch.shape)
        dmask[at] = (dpatch * patch).sum(1, keepdims=True)
        dpositions = _interpolated_back(xp, (dpatch * factors[at]).swapaxes(1, 2), images, positions, dimages)
        doffset[at] = xp.stack(dpositions, 1)
    dx = xp.moveaxis(dimages, -1, 1).reshape(x.shape)
    return dx, doffset.reshape(offset.shape), dfilter, dmask.reshape(batch, offset.shape[1] // 2, *counts)
