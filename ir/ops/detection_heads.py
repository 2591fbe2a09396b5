"""The heads of particular detectors: YOLOv3's loss, RetinaNet's output, Cascade R-CNN's and EAST's boxes."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from newir.ir.rules.adjoints import (
    Gradients,
)
from newir.ir.rules.boxes import (
    best_first,
    check_boxes,
    clip_to,
    decode,
    jaccard,
    polygon_iou,
    round_away,
    suppress,
    with_areas,
)
from newir.ir.rules.shapes import (
    same_dim,
    same_dtype,
    same_shape,
)
from newir.ir.runtime.special import logistic
from newir.ir.samples import f32, i32, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, Ints, IntTensor, Tensor, TensorList, Xp
from newir.ir.types import F32, F64, I32, I64, Array, TensorType, product
from newir.support.errors import require
from newir.support.limits import timed

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value

_BOXES = np.array([[[0.3, 0.6, 0.2, 0.4], [0.8, 0.1, 0.5, 0.1], [0, 0, 0, 0]]], F32)


@op(
    "pd.yolo_loss",
    host=True,
    ranks={"x": 4, "gt_box": 3, "gt_label": 2, "gt_score": 2},
    samples=[
        sample(
            f32[1, 14, 2, 2],
            _BOXES,
            i32[1, 3].within(0, 2),
            None,
            anchors=[9, 20, 30, 8],
            anchor_mask=[0, 1],
            class_num=2,
        )
    ],
)
def yolo_loss(
    x: FloatTensor,
    gt_box: FloatTensor,
    gt_label: IntTensor,
    gt_score: FloatTensor | None,
    *,
    anchors: Ints,
    anchor_mask: Ints,
    class_num: int = 1,
    ignore_thresh: float = 0.7,
    downsample_ratio: int = 32,
    use_label_smooth: bool = True,
    scale_x_y: float = 1.0,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each image's loss; each cell's weight as an object, or -1 if it is ignored; each box's anchor; and the gradient.

    A true box is its centre and size, as fractions of the image. One with no size is padding.
    """
    valid = (
        anchors
        and len(anchors) % 2 == 0
        and min(anchors) > 0
        and all(0 <= each < len(anchors) // 2 for each in anchor_mask)
    )
    require(valid, f"anchor_mask {list(anchor_mask)} must pick among the positive widths and heights {list(anchors)}")
    require(class_num > 0 and downsample_ratio > 0, "class_num and downsample_ratio must be positive")
    same_dim(x.dims[1], len(anchor_mask) * (5 + class_num), "the channels of x and of the anchors' predictions")
    side = same_dim(x.dims[2], x.dims[3], "the height and the width")
    check_boxes(gt_box, "gt_box")
    boxes = same_shape(
        [gt_box.dims[:2], gt_label.dims, (gt_score or gt_label).dims], "the shapes of the boxes and labels"
    )
    batch = same_dim(x.dims[0], boxes[0], "the batch sizes")
    cells = TensorType(same_dtype(x, gt_box, gt_score), (batch, len(anchor_mask), side, side))
    return x.with_shape((batch,)), cells, TensorType(I32, boxes), x.with_shape(x.dims)


def _centred_iou(centres: Array, sizes: Array, other_centres: Array, other_sizes: Array) -> Array:
    low = np.maximum(centres - sizes / 2, other_centres - other_sizes / 2)
    high = np.minimum(centres + sizes / 2, other_centres + other_sizes / 2)
    shared = np.maximum(high - low, 0).prod(-1)
    return shared / (sizes.prod(-1) + other_sizes.prod(-1) - shared)


def _cross_entropy(logits: Array, targets: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted total, and its gradient."""
    return (weights * (np.logaddexp(logits, 0) - logits * targets)).sum(), weights * (logistic(np, logits) - targets)


def _ignored_cells(cells: Array, boxes: Array, anchors: Array, attrs: dict[str, Any]) -> Array:
    """Those whose own box is so near a true one that it is no fault to take it for an object."""
    side = cells.shape[1]
    scale = attrs["scale_x_y"]
    corners = np.stack(np.meshgrid(np.arange(side), np.arange(side)), -1)
    centres = (corners + logistic(np, cells[..., :2]) * scale - (scale - 1) / 2) / side
    sizes = np.exp(cells[..., 2:4]) * anchors[:, None, None]
    overlaps = _centred_iou(centres[..., None, :], sizes[..., None, :], boxes[:, :2], boxes[:, 2:])
    return (overlaps > attrs["ignore_thresh"]).any(-1)


def _yolo_image(cells: Array, boxes: Array, labels: Array, scores: Array, attrs: dict[str, Any]) -> tuple[Any, ...]:
    """The results for one image, whose `cells` are `[anchors, rows, columns, channels]`."""
    side = cells.shape[1]
    mask = list(attrs["anchor_mask"])
    classes = attrs["class_num"]
    anchors = np.reshape(attrs["anchors"], (-1, 2)) / (attrs["downsample_ratio"] * side)
    smoothing = min(1 / classes, 1 / 40) if attrs["use_label_smooth"] else 0
    is_box = (boxes[:, 2:] >= 1e-6).all(1)
    objects = np.where(_ignored_cells(cells, boxes[is_box], anchors[mask], attrs), -1.0, 0.0)
    loss = 0.0
    slopes = np.zeros(cells.shape)
    matches = np.full(len(boxes), -1)
    for index in np.flatnonzero(is_box):
        centre = boxes[index, :2] * side
        size = boxes[index, 2:]
        score = scores[index]
        best = int(_centred_iou(0, anchors, 0, size).argmax())
        if best not in mask:
            continue
        require(((centre >= 0) & (centre < side)).all(), "the centre of a true box must be inside the image")
        matches[index] = mask.index(best)
        column, row = centre.astype(I64)
        cell = matches[index], row, column
        objects[cell] = score

        box_weight = (2 - size.prod()) * score
        misses = cells[cell][2:4] - np.log(size / anchors[best])
        targets = np.concatenate(
            [centre % 1, [0, 0, 0], np.where(np.arange(classes) == labels[index], 1 - smoothing, smoothing)]
        )
        weights = np.concatenate([[box_weight, box_weight, 0, 0, 0], np.full(classes, score)])
        entropy, slope = _cross_entropy(cells[cell], targets, weights)
        slope[2:4] = box_weight * np.sign(misses)
        loss += entropy + box_weight * np.abs(misses).sum()
        slopes[cell] += slope
    is_object = objects > 1e-5
    entropy, slopes[..., 4] = _cross_entropy(cells[..., 4], is_object, np.where(is_object, objects, objects > -0.5))
    return loss + entropy, objects, matches, slopes


@yolo_loss.reference
def _yolo(xp: Xp, x: Array, gt_box: Array, gt_label: Array, gt_score: Array | None, **attrs: Any) -> tuple[Array, ...]:
    cells = np.moveaxis(x.reshape(len(x), len(attrs["anchor_mask"]), 5 + attrs["class_num"], *x.shape[2:]), 2, -1)
    scores = np.ones(gt_label.shape) if gt_score is None else gt_score
    losses, objects, matches, slopes = (
        np.zeros(shape) for shape in (len(x), cells.shape[:-1], gt_label.shape, cells.shape)
    )
    for image in timed(range(len(x))):
        found = _yolo_image(cells[image].astype(F64), gt_box[image], gt_label[image], scores[image], attrs)
        losses[image], objects[image], matches[image], slopes[image] = found
    return losses, objects, matches, np.moveaxis(slopes, -1, 2).reshape(x.shape)


@yolo_loss.gradient_with("loss", "objects", "matches", "slopes")
def _yolo_gradient(b: Builder, dloss: Value, slopes: Value) -> Gradients:
    return {"x": b.multiply(slopes, b.reshape(dloss, [-1, 1, 1, 1]))}


@op(
    "pd.retinanet_detection_output",
    host=True,
    ranks={"im_info": 2},
    samples=[
        sample(
            [f32[2, 5, 4].within(-1, 1)],
            [f32[2, 5, 3]],
            [f32[5, 4].within(0, 20)],
            f32[2, 3].within(1, 30),
            score_threshold=0.1,
            nms_top_k=8,
            keep_top_k=4,
        )
    ],
)
def retinanet_detection_output(
    bboxes: TensorList,
    scores: TensorList,
    anchors: TensorList,
    im_info: FloatTensor,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    nms_eta: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """Decode the `nms_top_k` best boxes of each pyramid level, and suppress within each class.

    Gives rows (class from 1, score, left, top, right, bottom) by image and then falling score, and each image's count.
    """
    require(len(bboxes) == len(scores) == len(anchors) > 0, "each level needs its boxes, scores and anchors")
    same_dim(im_info.dims[1], 3, "the columns of im_info and a height, a width and a scale")
    for offsets, chances, priors in zip(bboxes, scores, anchors):
        require(
            (offsets.rank, chances.rank, priors.rank) == (3, 3, 2), "boxes and scores have 3 dimensions, and anchors 2"
        )
        same_shape(
            [offsets.dims, (*chances.dims[:2], 4), (im_info.dims[0], *priors.dims)], "the shapes of a level's boxes"
        )
    return TensorType(same_dtype(*bboxes, *scores, *anchors, im_info), (None, 6)), TensorType(I32, im_info.dims[:1])


@retinanet_detection_output.reference
def _retinanet(
    xp: Xp, bboxes: list[Array], scores: list[Array], anchors: list[Array], im_info: Array, **attrs: Any
) -> tuple[Array, list[int]]:
    thresholds = [attrs["score_threshold"]] * (len(scores) - 1) + [0]  # the coarsest level has none
    images = []
    for image, info in timed(enumerate(im_info)):
        levels = []
        for offsets, chances, priors, threshold in zip(bboxes, scores, anchors, thresholds):
            flat = chances[image].ravel()
            above = np.flatnonzero(flat > flat.dtype.type(threshold))
            best = above[best_first(np, flat[above], attrs["nms_top_k"])]
            places, classes = np.divmod(best, max(chances.shape[2], 1))
            boxes = decode(np, priors[places], offsets[image, places], 1) / info[2]
            boxes = clip_to(np, boxes, round_away(np, info[:2] / info[2]), 1)
            levels.append(np.column_stack([(classes + 1).astype(flat.dtype), flat[best], boxes]))
        rows = np.concatenate(levels)
        rows = rows[np.lexsort((-rows[:, 1], rows[:, 0]))]
        overlap = partial(jaccard, np, pixel=1)
        groups = rows[:, 0].astype(I64)
        rows = rows[
            suppress(np, with_areas(np, rows[:, 2:], 1), overlap, attrs["nms_threshold"], attrs["nms_eta"], groups)
        ]
        images.append(rows[best_first(np, rows[:, 1], attrs["keep_top_k"])])
    return np.concatenate([np.zeros((0, 6)), *images]), [len(rows) for rows in images]


@op(
    "pd.box_decoder_and_assign",
    ranks={"prior_box": 2, "prior_box_var": 1, "target_box": 2, "box_score": 2},
    samples=[sample(f32[5, 4].within(0, 9), f32[4].within(0, 1), f32[5, 12], f32[5, 3], box_clip=1.0)],
)
def box_decoder_and_assign(
    prior_box: FloatTensor,
    prior_box_var: FloatTensor,
    target_box: FloatTensor,
    box_score: FloatTensor,
    *,
    box_clip: float = 4.135,
) -> tuple[Tensor, Tensor]:
    """Each region's box for each class; and that for its best class but the first, or else the region itself."""
    rows = same_shape(
        [prior_box.dims, (box_score.dims[0], *prior_box_var.dims), (None, 4)], "the shapes of the regions"
    )[0]
    decoded = same_shape(
        [target_box.dims, (rows, product((box_score.dims[1], 4)))], "the shapes of the offsets and the boxes"
    )
    dtype = same_dtype(prior_box, prior_box_var, target_box, box_score)
    return TensorType(dtype, decoded), TensorType(dtype, (rows, 4))


@box_decoder_and_assign.reference
def _decode_and_assign(
    xp: Xp, prior_box: Array, prior_box_var: Array, target_box: Array, box_score: Array, *, box_clip: float
) -> tuple[Array, Array]:
    offsets = target_box.reshape(*box_score.shape, 4) * prior_box_var
    offsets[..., 2:] = xp.minimum(offsets[..., 2:], box_clip)
    boxes = decode(xp, prior_box[:, None], offsets, 1)
    # The region itself takes the place of the first class, with a score of -1.
    choices = xp.concatenate([prior_box[:, None], boxes[:, 1:]], 1)
    scores = xp.concatenate([xp.full((len(boxes), 1), -1, boxes.dtype), xp.fmax(box_score[:, 1:], -1)], 1)
    return boxes.reshape(target_box.shape), choices[xp.arange(len(boxes)), scores.argmax(1)]


@op(
    "pd.merge_neighbours",
    host=True,
    ranks={"bboxes": 3, "scores": 3},
    samples=[sample(f32[2, 6, 4].within(0, 9), f32[2, 1, 6].within(0, 1), threshold=0.1, normalized=False)],
)
def merge_neighbours(
    bboxes: FloatTensor, scores: FloatTensor, *, threshold: float, normalized: bool = True
) -> tuple[Tensor, Tensor]:
    """The first step of EAST's suppression: a box that overlaps the one before it is averaged into that, by score.

    The scores of one class add up, and a box that is gone has the score -inf.
    """
    require(bboxes.dims[2] in (4, 8, 16, 24, 32, None), f"a box has 4, 8, 16, 24 or 32 coordinates, got {bboxes}")
    same_shape([scores.dims, (bboxes.dims[0], 1, bboxes.dims[1])], "the shapes of the scores and of one for each box")
    same_dtype(bboxes, scores)
    return bboxes.with_shape(bboxes.dims), scores.with_shape(scores.dims)


@merge_neighbours.reference
def _merged(xp: Xp, bboxes: Array, scores: Array, *, threshold: float, normalized: bool) -> tuple[Array, Array]:
    def overlap(pair: Array) -> Array:
        if pair.shape[1] > 4:
            return polygon_iou(np, pair[:1], pair[1:])
        pair = with_areas(np, pair, int(not normalized))
        return jaccard(np, pair[:1], pair[1:], int(not normalized))

    bboxes, scores = bboxes.copy(), scores.copy()
    for boxes, (weights,) in zip(bboxes, scores):
        growing = 0
        for index in timed(range(1, len(boxes))):
            pair = [index, growing]
            if overlap(boxes[pair]) > boxes.dtype.type(threshold):
                boxes[growing] = weights[pair] @ boxes[pair] / weights[pair].sum()
                weights[pair] = -np.inf, weights[pair].sum()
            else:
                growing = index
    return bboxes, scores
