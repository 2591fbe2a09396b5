"""Non-maximum suppression.

The ops over classes give a row (class, score, left, top, right, bottom) for each detection, image after image; the
position of each among all the boxes; and the number of rows for each image.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from newir.ir.rules.boxes import (
    best_first,
    check_boxes,
    image_of_each,
    jaccard,
    polygon_iou,
    signed_iou,
    suppress,
    with_areas,
)
from newir.ir.rules.shapes import same_dim, same_dtype, same_shape, total
from newir.ir.samples import f32, f64, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, IntTensor, Tensor, Xp
from newir.ir.types import I32, I64, Array, Dim, TensorType
from newir.support.errors import require
from newir.support.limits import timed

_LIMITS = {"score_threshold": 0.1, "nms_top_k": 8, "keep_top_k": 5}


def _detection_types(bboxes: TensorType, scores: TensorType, images: Dim) -> tuple[TensorType, TensorType, TensorType]:
    columns = total([2, bboxes.dims[2]])
    return (
        TensorType(same_dtype(bboxes, scores), (None, columns)),
        TensorType(I32, (None, 1)),
        TensorType(I32, (images,)),
    )


def _images(bboxes: TensorType, scores: TensorType) -> Dim:
    same_dim(bboxes.dims[1], scores.dims[2], "the numbers of boxes and of scores for each class")
    return same_dim(bboxes.dims[0], scores.dims[0], "the numbers of images in bboxes and scores")


def _detections(
    xp: Xp, bboxes: Array, images: Sequence[tuple[Array, Array, Array, Array]]
) -> tuple[Array, Array, list[int]]:
    """The three results, from each image's classes, scores, boxes and positions."""
    if not images:
        return xp.zeros((0, 2 + bboxes.shape[2])), xp.zeros((0, 1)), []
    labels, scores, boxes, positions = (xp.concatenate(part) for part in zip(*images))
    rows = xp.concatenate([labels.astype(boxes.dtype)[:, None], scores[:, None], boxes], axis=1)
    return rows, positions[:, None], [len(image[0]) for image in images]


def _candidates(xp: Xp, scores: Array, attrs: dict[str, Any]) -> Array:
    """Flat positions in `scores`, which is classes by boxes, of those above the threshold and not background."""
    above = scores > scores.dtype.type(attrs["score_threshold"])
    if 0 <= attrs["background_label"] < len(scores):
        above[attrs["background_label"]] = False
    return xp.flatnonzero(above)


def _best_by_class(xp: Xp, labels: Array, scores: Array, overall: int, each: int) -> Array:
    """Of the `overall` best, the `each` best in each class, by class and then falling score. Negative is no limit."""
    order = best_first(xp, scores, overall)
    order = order[xp.argsort(labels[order], kind="stable")]
    if not 0 <= each < len(order):
        return order
    return order[xp.arange(len(order)) - xp.searchsorted(labels[order], labels[order]) < each]


@op(
    "pd.multiclass_nms3",
    host=True,
    ranks={"bboxes": 3},
    samples=[
        sample(f32[2, 9, 4], f32[2, 3, 9], None, **_LIMITS),
        sample(f64[5, 3, 4], f64[5, 3], [2, 0, 3], **_LIMITS, nms_threshold=0.8, nms_eta=0.9, normalized=False),
    ],
)
def multiclass_nms3(
    bboxes: FloatTensor,
    scores: FloatTensor,
    rois_num: IntTensor | None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Greedy suppression among the `nms_top_k` best of each class; the `keep_top_k` best of an image then remain.

    With scores [images, classes, boxes], classes share their boxes, and rows go by class and then falling score.
    A box of more than four coordinates is then a polygon.
    With scores [regions, classes], each class has its own, `rois_num` counts each image's regions, and rows go by
    class and then region.
    """
    if scores.rank == 3:
        require(bboxes.dims[2] in (4, 8, 16, 24, 32, None), f"a box has 4, 8, 16, 24 or 32 coordinates, got {bboxes}")
        return _detection_types(bboxes, scores, _images(bboxes, scores))
    check_boxes(bboxes, "bboxes")
    same_shape([scores.dims, bboxes.dims[:2]], "the regions and classes of scores and of bboxes")
    require(rois_num, "scores by region need the number of regions in each image")
    return _detection_types(bboxes, scores, rois_num.size if rois_num else None)


def _survivors(xp: Xp, boxes: Array, scores: Array, attrs: dict[str, Any]) -> tuple[Array, Array]:
    """The class and the box of each detection in one image. `boxes` and `scores` are classes by boxes.

    No box is suppressed by a worse one. So only the very best are looked at, and more if too few of them survive.
    """
    flat = _candidates(xp, scores, attrs)
    labels = flat // max(scores.shape[1], 1)
    values = xp.take(scores, flat)
    wanted = attrs["keep_top_k"]
    pixel = int(not attrs["normalized"])
    tried = len(flat) if wanted < 0 else 3 * wanted
    upright = boxes.shape[2] == 4
    overlap = partial(jaccard, xp, pixel=pixel) if upright else partial(polygon_iou, xp)
    while True:
        order = _best_by_class(xp, labels, values, tried, attrs["nms_top_k"])
        chosen = boxes[labels[order], flat[order] - labels[order] * scores.shape[1]]
        chosen = with_areas(xp, chosen, pixel) if upright else chosen
        kept = order[suppress(xp, chosen, overlap, attrs["nms_threshold"], attrs["nms_eta"], labels[order])]
        if tried >= len(flat) or len(kept) >= wanted:
            break
        tried *= 4
    kept = kept[xp.sort(best_first(xp, values[kept], wanted))]
    return labels[kept], flat[kept] - labels[kept] * scores.shape[1]


@multiclass_nms3.reference
def _multiclass_nms3_reference(
    xp: Xp, bboxes: Array, scores: Array, rois_num: Array | None, **attrs: Any
) -> tuple[Array, ...]:
    images = []
    if scores.ndim == 3:
        for image, (boxes, table) in timed(enumerate(zip(bboxes, scores))):
            labels, found = _survivors(xp, xp.broadcast_to(boxes, (len(table), *boxes.shape)), table, attrs)
            images.append((labels, table[labels, found], boxes[found], image * len(boxes) + found))
        return _detections(xp, bboxes, images)
    assert rois_num is not None
    owners = image_of_each(xp, rois_num, len(scores))
    for image in timed(range(rois_num.size)):
        regions = xp.flatnonzero(owners == image)
        labels, found = _survivors(xp, bboxes[regions].swapaxes(0, 1), scores[regions].T, attrs)
        order = xp.argsort(labels * len(regions) + found, kind="stable")
        labels = labels[order]
        found = regions[found[order]]
        images.append((labels, scores[found, labels], bboxes[found, labels], found * scores.shape[1] + labels))
    return _detections(xp, bboxes, images)


@op("pd.rows_or_marker", ranks={"rows": 2}, samples=[sample(f32[0, 6]), sample(f32[2, 6])])
def rows_or_marker(rows: FloatTensor) -> Tensor:
    """The rows or, if there are none, [[-1]]: how the first `multiclass_nms` says that it found nothing."""
    return rows.with_shape(rows.dims if rows.dims[0] else (None, None))


@rows_or_marker.reference
def _rows_or_marker_reference(xp: Xp, rows: Array) -> Array:
    return rows if len(rows) else xp.full((1, 1), -1)


@op(
    "pd.matrix_nms",
    host=True,
    ranks={"bboxes": 3, "scores": 3},
    samples=[
        sample(f32[2, 9, 4], f32[2, 3, 9], **_LIMITS),
        sample(f64[1, 9, 4], f64[1, 3, 9], **_LIMITS, use_gaussian=True, post_threshold=0.5, normalized=False),
    ],
)
def matrix_nms(
    bboxes: FloatTensor,
    scores: FloatTensor,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
) -> tuple[Tensor, Tensor, Tensor]:
    """Lower each score by the box's overlap with better ones of its class. Rows go by falling score."""
    check_boxes(bboxes, "bboxes")
    return _detection_types(bboxes, scores, _images(bboxes, scores))


def _decay(xp: Xp, boxes: Array, attrs: dict[str, Any]) -> Array:
    """The factor for each of one class's boxes, best first. A box that is itself overlapped counts for less."""
    pixel = int(not attrs["normalized"])
    boxes = with_areas(xp, boxes, pixel)
    overlaps = xp.triu(jaccard(xp, boxes, boxes, pixel), 1)
    overlaps = xp.where(xp.isnan(overlaps), 0, overlaps)
    own = overlaps.max(axis=0)[:, None]
    if attrs["use_gaussian"]:
        return xp.exp(((own * own - overlaps * overlaps) * attrs["gaussian_sigma"]).min(axis=0))
    return xp.nanmin((1 - overlaps) / (1 - own), axis=0)


@matrix_nms.reference
def _matrix_nms_reference(xp: Xp, bboxes: Array, scores: Array, **attrs: Any) -> tuple[Array, ...]:
    images = []
    for image, (boxes, table) in timed(enumerate(zip(bboxes, scores))):
        flat = _candidates(xp, table, attrs)
        labels = flat // max(len(boxes), 1)
        found = flat % max(len(boxes), 1)
        values = xp.take(table, flat)
        order = _best_by_class(xp, labels, values, -1, attrs["nms_top_k"])
        labels = labels[order]
        found = found[order]
        values = values[order]
        edges = xp.searchsorted(labels, xp.arange(len(table) + 1)).tolist()
        for members in timed(map(slice, edges, edges[1:])):
            if members.stop - members.start > 1:
                values[members] *= _decay(xp, boxes[found[members]], attrs)
        kept = xp.flatnonzero(values > values.dtype.type(attrs["post_threshold"]))
        kept = kept[best_first(xp, values[kept], attrs["keep_top_k"])]
        images.append((labels[kept], values[kept], boxes[found[kept]], image * len(boxes) + found[kept]))
    return _detections(xp, bboxes, images)


@op("pd.nms", host=True, ranks={"x": 2}, samples=[sample(f32[9, 4], threshold=0.1), sample(f64[0, 4])])
def nms(x: FloatTensor, *, threshold: float = 1.0) -> Tensor:
    """The positions of the boxes that greedy suppression keeps. They come best first."""
    check_boxes(x, "x")
    return TensorType(I64, (None,))


@nms.reference
def _nms_reference(xp: Xp, x: Array, *, threshold: float) -> Array:
    def overlap(first: Array, second: Array) -> Array:
        return xp.fmax(signed_iou(xp, first, second, 0), -xp.inf)  # two empty boxes give NaN, and both stay

    return suppress(xp, x, overlap, threshold)
