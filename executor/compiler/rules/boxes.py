"""A detector's boxes: priors, and decoding. Each is a few formulas over views, with a last axis of x and y."""

from __future__ import annotations

import math

import numpy as np

from newir.executor.compiler.eligibility import takes_float32
from newir.executor.compiler.lowering.site import Extents, Site, rule
from newir.executor.compiler.rules.elementwise import new_shape
from newir.executor.compiler.rules.views import with_unit
from newir.ir.core import Operation
from newir.ir.formulas import argument, call, cast, clamp, constant, coordinate, equal, logistic, results, where
from newir.ir.types import F32, F64, I64
from newir.kernels import sizes
from newir.kernels.buffer import Buffer


def _halves(boxes: Buffer) -> list[Buffer]:
    """The low corners and the high ones."""
    return [boxes.narrowed(-1, 0, 2), boxes.narrowed(-1, 2, 2)]


@rule("pd.grid_boxes", accepts=lambda op: not op.attrs["spread"] and len(op.attrs["variances"]) == 4)
def lower_grid_boxes(site: Site, grid: Extents, image: Extents | None) -> tuple[Buffer, Buffer]:
    """A table of the boxes along each axis, with zeros for the other axis's edges, and then the sum of the two."""
    e = site.e
    attrs = site.attrs
    cells = new_shape(site, grid)
    corners = np.array(attrs["corners"], F64)
    is_high = np.arange(len(corners)) % 4 >= 2
    slack = {"none": (math.inf, math.inf), "outward": (0, math.inf), "all": (0, 0)}[attrs["clip"]]
    lows = np.where(is_high, -slack[1], -slack[0]).astype(F64)
    highs = np.where(is_high, 1 + slack[0], 1 + slack[1]).astype(F64)
    tables = []
    for axis, count, pixels in zip((1, 0), cells, image or (1, 1)):  # y is the second of a corner's coordinates
        extent = cast(argument(3, I64), F64)
        step = constant(attrs["steps"][axis], F64) if all(attrs["steps"]) else extent / cast(argument(4, I64), F64)
        edge = ((cast(coordinate(0), F64) + attrs["offset"]) * step + argument(0, F64)) / extent
        formula = where(equal(coordinate(1) & 1, axis), clamp(edge, argument(1, F64), argument(2, F64)), 0)
        inputs = [e.constant(each) for each in (corners, lows, highs)]
        tables.append(site.compute((count, len(corners)), cast(formula, site.dtype), *inputs, pixels, count))
    total = argument(0, site.dtype) + argument(1, site.dtype)
    boxes = site.compute((*cells, len(corners)), total, with_unit(tables[0], 1), tables[1])
    shape = (*cells, len(corners) // 4, 4)
    return boxes.view(shape), e.constant(np.array(attrs["variances"], site.dtype)).broadcast(shape)


def _decodes(op: Operation) -> bool:
    return takes_float32(op) and op.attrs["code_type"] == "decode_center_size"


@rule("pd.box_coder", accepts=_decodes)
def lower_box_decoder(site: Site, priors: Buffer, variances: Buffer | None, offsets: Buffer) -> Buffer:
    e = site.e
    axis = site.attrs["axis"]
    count = offsets.shape[1 - axis]
    e.require_equal(offsets.shape[2], 4, "the coordinates of a box and 4")
    for table in filter(None, (priors, variances)):
        e.require_equal(table.shape[0], count, "the numbers of priors and of offsets")
        e.require_equal(table.shape[1], 4, "the coordinates of a box and 4")
    variances = variances or e.constant(np.array([site.attrs["variance"] or (1, 1, 1, 1)], F32))
    pixel = int(not site.attrs["box_normalized"])
    low, high, shift_variance, size_variance, shift, growth = map(argument, range(6))
    size = high - low + pixel
    centre = shift_variance * shift * size + (low + size / 2)
    half = call("exp", size_variance * growth) * size / 2
    out = e.empty((*offsets.shape[:2], 4))
    inputs = [
        half for table in (with_unit(priors, axis), with_unit(variances, axis), offsets) for half in _halves(table)
    ]
    site.library.map(e, _halves(out), inputs, results(centre - half, centre + half - pixel))
    return out


@rule("pd.yolo_box", accepts=takes_float32)
def lower_yolo_box(site: Site, x: Buffer, img_size: Buffer) -> tuple[Buffer, Buffer]:
    e = site.e
    attrs = site.attrs
    images, channels, height, width = x.shape
    anchors = len(attrs["anchors"]) // 2
    classes = attrs["class_num"]
    first = anchors * attrs["iou_aware"]
    e.require_equal(channels, first + anchors * (5 + classes), "the channels of x and those that the anchors need")
    for own, wanted in zip(img_size.shape, (images, 2)):
        e.require_equal(own, wanted, "the shape of img_size and (images, 2)")
    # Everything is [image, anchor, row, column, field].
    cells = (images, anchors, height, width)
    image_step, channel_step, *pixel_steps = x.strides
    steps = (image_step, (5 + classes) * channel_step, *pixel_steps, channel_step)
    fields = x.view((*cells, 5 + classes), steps, first * channel_step)

    share = attrs["iou_aware_factor"]
    certainty = logistic(argument(0))
    if attrs["iou_aware"]:
        certainty = call("pow", certainty, 1 - share) * call("pow", logistic(argument(1)), share)
    overlaps = [x.narrowed(1, 0, anchors)] if attrs["iou_aware"] else []
    confidences = with_unit(site.compute(cells, certainty, fields.picked(4, 4), *overlaps), 4)
    confidence = argument(0)
    is_doubtful = confidence < attrs["conf_thresh"]
    score = where(is_doubtful, 0, confidence * logistic(argument(1)))
    scores = site.compute((*cells, classes), score, confidences, fields.narrowed(4, 5, classes))

    is_x = equal(coordinate(4), 0)
    extent = cast(argument(4, img_size.dtype), F32)
    grid = cast(where(is_x, argument(6, I64), argument(5, I64)), F32)
    stretch = attrs["scale_x_y"]
    cell = cast(where(is_x, coordinate(3), coordinate(2)), F32)
    centre = (cell + logistic(argument(1)) * stretch - (stretch - 1) / 2) * extent / grid
    half = call("exp", argument(2)) * argument(3) * extent / (grid * attrs["downsample_ratio"]) / 2
    low, high = centre - half, centre + half
    if attrs["clip_bbox"]:
        low, high = where(low > 0, low, 0), where(high < extent - 1, high, extent - 1)
    boxes = e.empty((*cells, 4))
    anchor_sizes = e.constant(np.array(attrs["anchors"], F32).reshape(anchors, 1, 1, 2))
    image_sizes = img_size.view((images, 1, 1, 1, 2), (img_size.strides[0], 0, 0, 0, img_size.strides[1])).flipped([4])
    inputs = confidences, *_halves(fields), anchor_sizes, image_sizes, height, height if attrs["square_grid"] else width
    site.library.map(e, _halves(boxes), inputs, results(where(is_doubtful, 0, low), where(is_doubtful, 0, high)))
    count = anchors * height * width
    return boxes.view((images, count, 4)), scores.view((images, count, classes))


@rule("pd.rows_or_marker")
def lower_rows_or_marker(site: Site, rows: Buffer) -> Buffer:
    count = rows.shape[0]
    shape = [sizes.select(sizes.equal(count, 0), 1, extent) for extent in rows.shape]
    formula = where(equal(argument(1, I64), 0), -1, argument(0, rows.dtype)[coordinate(0), coordinate(1)])
    return site.compute(shape, formula, rows, count)
