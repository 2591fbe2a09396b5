"""Boxes laid out over a feature map. Each generator reads only its operands' sizes, and decomposes to `grid_boxes`."""

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from newir.ir.core import Value
from newir.ir.rules.boxes import round_away
from newir.ir.rules.shapes import new_shape
from newir.ir.runtime.portable import table
from newir.ir.samples import f32, f64, sample
from newir.ir.schema import op
from newir.ir.signature import Floats, FloatTensor, IntArray, Ints, Tensor, Xp
from newir.ir.types import F32, Array, DType, TensorType, product
from newir.support.errors import require
from newir.support.limits import require_countable

if TYPE_CHECKING:
    from newir.ir.builder import Builder

_VARIANCES = (0.1, 0.1, 0.2, 0.2)


def _grid_types(dtype: DType | None, grid: Sequence[Any], count: int, variances: Floats) -> tuple[Tensor, Tensor]:
    require(len(variances) == 4, f"there must be 4 variances, got {len(variances)}")
    boxes = TensorType(dtype, new_shape((*grid, count, 4)))
    return boxes, boxes


@op("pd.grid_boxes", samples=[sample([2, 3], [8, 9], corners=(-1, -2, 1, 2), variances=_VARIANCES, clip="all")])
def grid_boxes(
    grid: IntArray,
    image: IntArray | None,
    *,
    corners: Floats,
    variances: Floats,
    spread: Ints = (),
    steps: Floats = (0.0, 0.0),
    offset: float = 0.5,
    clip: Literal["none", "outward", "all"] = "none",
    dtype: DType = F32,
) -> tuple[Tensor, Tensor]:
    """The same boxes around each cell of a grid, as [height, width, boxes, 4], and the variances for each.

    grid, image: height and width. Given an image, coordinates are fractions of it.
    corners:     four for each box, from the cell's centre, which is at (index + offset) * step.
    spread:      three for each box, if any: the cell is divided n by n, and the box moved to that column and row.
    steps:       across and down. If either is zero, the grid spans the image.
    clip:        to [0, 1]; "outward" holds each edge only on its own side.
    """
    require(grid.size == 2 and (image is None or image.size == 2), "grid and image must each be a height and a width")
    require(len(steps) == 2 and (image or all(steps)), f"there must be two steps, or an image; got {list(steps)}")
    require(len(corners) % 4 == 0 and len(spread) * 4 in (0, len(corners) * 3), "corners and spread do not match")
    require(all(parts > 0 for parts in spread[::3]), "a cell must be divided into a positive number of parts")
    return _grid_types(dtype, grid.items or (), len(corners) // 4, variances)


@grid_boxes.reference
def _grid_boxes_reference(xp: Xp, grid: Ints, image: Ints | None, *, dtype: DType, **attrs: Any) -> tuple[Array, Array]:
    cells = grid[::-1]
    extent = (image or (1, 1))[::-1]
    steps = attrs["steps"] if all(attrs["steps"]) else [size / max(count, 1) for size, count in zip(extent, cells)]
    corners = table(xp, attrs["corners"], "float64").reshape(-1, 2, 2)
    if attrs["spread"]:
        spread = table(xp, attrs["spread"]).reshape(-1, 3)
        side = int(dtype.type(steps[0]) + dtype.type(steps[1])) // 2
        corners = corners + ((spread[:, 1:] + 0.5) * (side // spread[:, :1]) - side / 2)[:, None]
    # One table of the x coordinates by column and one of the y by row, with zeros for the other, add up to the grid.
    tables = []
    for axis, count in enumerate(cells):
        edges = ((xp.arange(count) + attrs["offset"])[:, None, None] * steps[axis] + corners[..., axis]) / extent[axis]
        if attrs["clip"] != "none":
            slack = xp.inf if attrs["clip"] == "outward" else 0
            edges = xp.clip(edges, *table(xp, [[0, -slack], [1 + slack, 1]]))
        tables.append(xp.zeros((count, len(corners), 4), dtype))
        tables[axis][..., axis::2] = edges
    boxes = tables[0] + tables[1][:, None]
    return boxes, xp.broadcast_to(table(xp, attrs["variances"], dtype), boxes.shape)


def _lay_out(b: "Builder", input: Value, image: Value | None, **attrs: Any) -> Any:
    def size(x: Value) -> Any:
        known = (x.tensor.shape or (None,) * 4)[2:]
        return b.slice(b.shape(x), [2], [4], axes=[0]) if None in known else known

    return b.call("pd.grid_boxes", size(input), image and size(image), dtype=input.tensor.dtype, **attrs)


def _centred(sizes: Sequence[tuple[float, float]]) -> list[float]:
    return [edge / 2 for width, height in sizes for edge in (-width, -height, width, height)]


def _stretched(size: float, ratio: float) -> tuple[float, float]:
    return size * math.sqrt(ratio), size / math.sqrt(ratio)


def _require_positive(**lists: Sequence[float]) -> None:
    for name, values in lists.items():
        require(all(0 < value < math.inf for value in values), f"{name} must be positive, got {list(values)}")


def _distinct_ratios(given: Floats, flip: bool) -> list[float]:
    ratios = [1.0]
    for ratio in given:
        if all(abs(ratio - other) >= 1e-6 for other in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    return ratios


@op(
    "pd.prior_box",
    ranks={"input": 4, "image": 4},
    samples=[sample(f32[1, 1, 2, 3], f32[1, 3, 9, 8], min_sizes=[2], max_sizes=[5], aspect_ratios=[2])],
)
def prior_box(
    input: FloatTensor,
    image: Tensor,
    *,
    min_sizes: Floats,
    max_sizes: Floats = (),
    aspect_ratios: Floats = (),
    variances: Floats = _VARIANCES,
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Tensor, Tensor]:
    """SSD's priors: each least size at ratio 1 and every other, and a square between it and its greatest size."""
    _require_positive(min_sizes=min_sizes, max_sizes=max_sizes, aspect_ratios=aspect_ratios)
    require(
        min_sizes and len(max_sizes) in (0, len(min_sizes)), "there must be min_sizes, and as many max_sizes or none"
    )
    count = len(min_sizes) * len(_distinct_ratios(aspect_ratios, flip)) + len(max_sizes)
    return _grid_types(input.dtype, input.dims[2:], count, variances)


@prior_box.decomposition
def _prior_box_decomposition(b: "Builder", input: Value, image: Value, **attrs: Any) -> Any:
    sizes = []
    for least, greatest in itertools.zip_longest(attrs["min_sizes"], attrs["max_sizes"]):
        own = [_stretched(least, ratio) for ratio in _distinct_ratios(attrs["aspect_ratios"], attrs["flip"])]
        if greatest:
            own.insert(
                1 if attrs["min_max_aspect_ratios_order"] else len(own), _stretched(math.sqrt(least * greatest), 1)
            )
        sizes += own
    return _lay_out(b, input, image, corners=_centred(sizes), clip="all" if attrs["clip"] else "none", **_shared(attrs))


def _shared(attrs: dict[str, Any]) -> dict[str, Any]:
    return {"variances": attrs["variances"], "steps": (attrs["step_w"], attrs["step_h"]), "offset": attrs["offset"]}


@op(
    "pd.density_prior_box",
    ranks={"input": 4, "image": 4},
    samples=[
        sample(f64[1, 1, 2, 3], f64[1, 3, 19, 18], fixed_sizes=[4], fixed_ratios=[1, 2], densities=[2]),
        sample(f32[1, 1, 2, 1], f32[1, 1, 8, 8], fixed_sizes=[4], fixed_ratios=[1], densities=[1], flatten_to_2d=True),
    ],
)
def density_prior_box(
    input: FloatTensor,
    image: Tensor,
    *,
    variances: Floats = _VARIANCES,
    clip: bool = True,
    flatten_to_2d: bool = False,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    fixed_sizes: Floats = (),
    fixed_ratios: Floats = (),
    densities: Ints = (),
) -> tuple[Tensor, Tensor]:
    """Each size at each ratio, repeated over the cell as many times across and down as its density says."""
    _require_positive(fixed_sizes=fixed_sizes, fixed_ratios=fixed_ratios, densities=densities)
    require(len(fixed_sizes) == len(densities), "there must be as many densities as fixed_sizes")
    count = len(fixed_ratios) * sum(density**2 for density in densities)
    require_countable(count, "boxes in a cell")
    boxes, _ = _grid_types(input.dtype, input.dims[2:], count, variances)
    boxes = boxes.with_shape((product(boxes.dims[:3]), 4)) if flatten_to_2d else boxes
    return boxes, boxes


@density_prior_box.decomposition
def _density_prior_box_decomposition(b: "Builder", input: Value, image: Value, **attrs: Any) -> Any:
    sizes, spread = [], []
    for size, density in zip(attrs["fixed_sizes"], attrs["densities"]):
        for ratio, row, column in itertools.product(attrs["fixed_ratios"], range(density), range(density)):
            sizes.append(_stretched(size, ratio))
            spread += [density, column, row]
    clip = "all" if attrs["clip"] else "outward"
    results = _lay_out(b, input, image, corners=_centred(sizes), spread=spread, clip=clip, **_shared(attrs))
    return [b.reshape(result, [-1, 4]) for result in results] if attrs["flatten_to_2d"] else results


@op(
    "pd.anchor_generator",
    ranks={"input": 4},
    samples=[sample(f32[1, 1, 2, 3], anchor_sizes=[32, 64], aspect_ratios=[0.5, 1], stride=[16, 8])],
)
def anchor_generator(
    input: FloatTensor,
    *,
    anchor_sizes: Floats,
    aspect_ratios: Floats,
    variances: Floats = _VARIANCES,
    stride: Floats = (16.0, 16.0),
    offset: float = 0.5,
) -> tuple[Tensor, Tensor]:
    """Faster R-CNN's anchors, in pixels: a cell reshaped to each ratio in whole pixels, then scaled to each size."""
    _require_positive(anchor_sizes=anchor_sizes, aspect_ratios=aspect_ratios, stride=stride)
    require(len(stride) == 2, f"stride must be a width and a height, got {list(stride)}")
    return _grid_types(input.dtype, input.dims[2:], len(anchor_sizes) * len(aspect_ratios), variances)


@anchor_generator.decomposition
def _anchor_generator_decomposition(b: "Builder", input: Value, *, stride: Floats, offset: float, **attrs: Any) -> Any:
    sizes = []
    with np.errstate(all="ignore"):
        ratios = np.array(attrs["aspect_ratios"], input.tensor.dtype)
        for ratio, size in itertools.product(ratios, attrs["anchor_sizes"]):
            width = round_away(np, np.sqrt(ratio.dtype.type(stride[0] * stride[1]) / ratio))
            height = round_away(np, width * ratio)
            sizes.append((size / stride[0] * float(width) - 1, size / stride[1] * float(height) - 1))
    corners = [edge - offset for edge in _centred(sizes)]  # the centre is at index * stride + offset * (stride - 1)
    return _lay_out(b, input, None, corners=corners, variances=attrs["variances"], steps=stride, offset=offset)
