"""Position-sensitive pooling of regions, in which each bin is moved by a learnt offset."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from newir.ir.rules.boxes import check_boxes, image_of_each, round_away
from newir.ir.rules.shapes import same_dim, same_dtype
from newir.ir.samples import f32, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, Ints, IntTensor, Tensor, Xp
from newir.ir.types import I64, Array, TensorType
from newir.support.errors import require
from newir.support.limits import require_countable, timed


@op(
    "pd.deformable_psroi_pooling",
    host=True,
    ranks={"x": 4, "boxes": 2, "offsets": 4},
    samples=[
        sample(
            f32[2, 8, 5, 6],
            f32[3, 4].within(0, 7),
            [1, 2],
            f32[3, 2, 2, 2],
            output_dim=2,
            group_size=[2, 2],
            pooled_size=[2, 3],
        )
    ],
)
def deformable_psroi_pooling(
    x: FloatTensor,
    boxes: FloatTensor,
    boxes_num: IntTensor | None,
    offsets: FloatTensor | None,
    *,
    output_dim: int,
    group_size: Ints,
    pooled_size: Ints,
    spatial_scale: float = 1.0,
    sample_per_part: int = 1,
    trans_std: float = 0.1,
) -> tuple[Tensor, Tensor]:
    """The mean of the bilinear samples of each bin that fall in the map, and their number.

    `offsets` is `[regions, classes * 2, rows, columns]`: how far across and down each part of a region moves, in units
    of `trans_std` times the region's size. The classes share out the result's channels.
    """
    check_boxes(boxes, "boxes")
    sizes = (output_dim, sample_per_part, *group_size, *pooled_size)
    require(len(group_size) == len(pooled_size) == 2 and min(sizes) > 0, f"the sizes must be positive, got {sizes}")
    require_countable(sample_per_part**2, "samples in a bin")
    needed = output_dim * math.prod(group_size)
    require(needed <= (x.dims[1] or needed) and 0 not in x.dims[1:], f"x needs {needed} channels of pixels, got {x}")
    if offsets is not None:
        same_dim(offsets.dims[0], boxes.dims[0], "the numbers of regions and of offsets")
        moves = offsets.dims[1] or 2
        fits = 0 not in offsets.dims[1:] and moves % 2 == 0 and (2 * output_dim) % moves == 0
        require(fits, f"the offsets {offsets} do not share out {output_dim} channels")
    out = TensorType(same_dtype(x, boxes, offsets), (boxes.dims[0], output_dim, *pooled_size))
    return out, out


def _bilinear(image: Array, channels: Array, y: Array, x: Array) -> Array:
    top, left = np.floor(y).astype(I64), np.floor(x).astype(I64)
    bottom, right = np.ceil(y).astype(I64), np.ceil(x).astype(I64)
    down, across = y - top, x - left
    upper = image[channels, top, left] * (1 - across) + image[channels, top, right] * across
    lower = image[channels, bottom, left] * (1 - across) + image[channels, bottom, right] * across
    return upper * (1 - down) + lower * down


def _pooled_region(image: Array, box: Array, moves: Array, attrs: dict[str, Any]) -> tuple[Array, Array]:
    """Each array here has the axes `[channels, rows, columns, samples down, samples across]`."""
    height, width = attrs["pooled_size"]
    group_rows, group_columns = attrs["group_size"]
    samples = attrs["sample_per_part"]
    channel, row, column, down, across = np.indices((attrs["output_dim"], height, width, samples, samples), sparse=True)
    sources = (channel * group_rows + row * group_rows // height) * group_columns + column * group_columns // width
    classes = channel * len(moves) // (2 * attrs["output_dim"])
    part = row * moves.shape[1] // height, column * moves.shape[2] // width

    corners = (round_away(np, box) + np.array([0, 0, 1, 1])) * attrs["spatial_scale"] - 0.5
    left, top = corners[:2]
    region_width, region_height = np.maximum(corners[2:] - corners[:2], 0.1)
    x = left + region_width * ((column + across / samples) / width + moves[(2 * classes, *part)])
    y = top + region_height * ((row + down / samples) / height + moves[(2 * classes + 1, *part)])
    last_row, last_column = image.shape[1] - 1, image.shape[2] - 1
    is_inside = (x >= -0.5) & (x <= last_column + 0.5) & (y >= -0.5) & (y <= last_row + 0.5)
    values = _bilinear(image, sources, np.clip(y, 0, last_row), np.clip(x, 0, last_column))
    counts = is_inside.sum((3, 4))
    return np.where(is_inside, values, 0).sum((3, 4)) / np.maximum(counts, 1), counts


@deformable_psroi_pooling.reference
def _pooled(
    xp: Xp, x: Array, boxes: Array, boxes_num: Array | None, offsets: Array | None, **attrs: Any
) -> tuple[Array, Array]:
    moves = np.zeros((len(boxes), 2, 1, 1)) if offsets is None else offsets * attrs["trans_std"]
    require(np.isfinite(boxes).all() and np.isfinite(moves).all(), "a region's coordinates or offsets are not finite")
    out, counts = np.zeros((2, len(boxes), attrs["output_dim"], *attrs["pooled_size"]), x.dtype)
    for index, image in timed(enumerate(image_of_each(np, boxes_num, len(boxes), len(x)))):
        out[index], counts[index] = _pooled_region(x[image], boxes[index], moves[index], attrs)
    return out, counts
