"""The regions of two-stage detectors: proposed, and moved between the levels of a feature pyramid."""

import math
from functools import partial
from typing import Any

from newir.ir.rules.boxes import (
    area,
    best_first,
    check_boxes,
    clip_to,
    decode,
    image_of_each,
    jaccard,
    suppress,
    with_areas,
)
from newir.ir.rules.shapes import same_dim, same_dtype, same_shape
from newir.ir.samples import f32, i32, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, IntTensor, Tensor, TensorList, Xp
from newir.ir.types import I32, Array, TensorType, product
from newir.support.errors import require
from newir.support.limits import timed

_MOST_GROWTH = math.log(1000 / 16)  # of an anchor's side, so that exp cannot overflow


@op(
    "pd.generate_proposals",
    host=True,
    ranks={"scores": 4, "bbox_deltas": 4, "im_shape": 2},
    samples=[
        sample(
            *(f32[2, 2, 3, 1], f32[2, 8, 3, 1], f32[2, 2].within(20, 30), f32[3, 1, 2, 4].within(0, 20), f32[6, 4]),
            **{"pre_nms_top_n": 5, "post_nms_top_n": 3, "nms_thresh": 0.5, "min_size": 1, "eta": 1},
        )
    ],
)
def generate_proposals(
    scores: FloatTensor,
    bbox_deltas: FloatTensor,
    im_shape: FloatTensor,
    anchors: FloatTensor,
    variances: FloatTensor,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool = True,
    scaled: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Decode the best anchors, clip them, drop the small ones and suppress. Gives boxes, scores and each image's count.

    An image with no box left gets one of zeros. If `scaled`, the third column of `im_shape` is the factor by which
    the image was resized, and `min_size` is in its original pixels.
    """
    dtype = same_dtype(scores, bbox_deltas, im_shape, anchors, variances)
    images, per_cell, *grid = scores.dims
    images = same_shape([bbox_deltas.dims, (images, per_cell and 4 * per_cell, *grid)], "deltas and 4 for each score")[
        0
    ]
    images = same_dim(images, im_shape.dims[0], "the numbers of images in scores and im_shape")
    require(im_shape.dims[1] is None or im_shape.dims[1] >= 2 + scaled, f"im_shape has too few columns: {im_shape}")
    for each in (anchors, variances):
        same_dim(each.size, product((4, per_cell, *grid)), "the sizes of anchors, variances and one image's deltas")
    return TensorType(dtype, (None, 4)), TensorType(dtype, (None, 1)), TensorType(I32, (images,))


def _large_enough(xp: Xp, boxes: Array, image: Array, attrs: dict[str, Any]) -> Array:
    spans = boxes[:, 2:] - boxes[:, :2]
    least = max(attrs["min_size"], 1)
    if not attrs["pixel_offset"]:
        return (spans >= least).all(axis=1)
    inside = boxes[:, :2] + (spans + 1) / 2 <= image[1::-1]
    return (inside & ((spans / image[2] if attrs["scaled"] else spans) + 1 >= least)).all(axis=1)


@generate_proposals.reference
def _generate_proposals_reference(
    xp: Xp, scores: Array, deltas: Array, im_shape: Array, anchors: Array, variances: Array, **attrs: Any
) -> Any:
    pixel = int(attrs["pixel_offset"])
    all_boxes = [xp.zeros((0, 4), scores.dtype)]
    all_scores = [xp.zeros(0, scores.dtype)]
    for values, offsets, image in timed(zip(scores.transpose(0, 2, 3, 1), deltas.transpose(0, 2, 3, 1), im_shape)):
        values = values.ravel()
        best = best_first(xp, values, attrs["pre_nms_top_n"] or -1)
        offsets = offsets.reshape(-1, 4)[best] * variances.reshape(-1, 4)[best]
        offsets[:, 2:] = xp.minimum(offsets[:, 2:], _MOST_GROWTH)
        boxes = clip_to(xp, decode(xp, anchors.reshape(-1, 4)[best], offsets, pixel), image[:2], pixel)
        kept = xp.flatnonzero(_large_enough(xp, boxes, image, attrs))
        if attrs["nms_thresh"] > 0:
            kept = kept[xp.argsort(values[best[kept]], kind="stable")[::-1]]  # of equal scores, the later goes first
            overlap = partial(jaccard, xp, pixel=pixel)
            enough = attrs["post_nms_top_n"] or -1
            chosen = with_areas(xp, boxes[kept], pixel)
            kept = kept[suppress(xp, chosen, overlap, attrs["nms_thresh"], attrs["eta"], enough=enough)]
        all_boxes.append(boxes[kept] if len(kept) else xp.zeros((1, 4), scores.dtype))
        all_scores.append(values[best[kept]] if len(kept) else xp.zeros(1, scores.dtype))
    return xp.concatenate(all_boxes), xp.concatenate(all_scores)[:, None], [len(boxes) for boxes in all_boxes[1:]]


@op(
    "pd.distribute_fpn_proposals",
    host=True,
    ranks={"fpn_rois": 2},
    samples=[sample(f32[7, 4].within(0, 99), [3, 4], min_level=2, max_level=4, refer_level=3, refer_scale=16)],
)
def distribute_fpn_proposals(
    fpn_rois: FloatTensor,
    rois_num: IntTensor | None,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[TensorList, TensorList, Tensor]:
    """Sort regions into levels by size: a side of `refer_scale` goes to `refer_level`, and each doubling one higher.

    Gives each level's regions, each level's count for each image, and where each region is among all the levels'.
    """
    check_boxes(fpn_rois, "fpn_rois")
    require(0 <= max_level - min_level < 64, f"cannot make the levels {min_level} to {max_level}")
    require(refer_scale > 0, f"refer_scale must be positive, got {refer_scale}")
    levels = max_level - min_level + 1
    counts = TensorType(I32, (rois_num.size if rois_num else 1,))
    return [fpn_rois.with_shape((None, 4))] * levels, [counts] * levels, TensorType(I32, (fpn_rois.dims[0], 1))


@distribute_fpn_proposals.reference
def _distribute_fpn_proposals_reference(
    xp: Xp, rois: Array, rois_num: Array | None, *, min_level: int, max_level: int, **attrs: Any
) -> Any:
    owners = image_of_each(xp, rois_num, len(rois))
    images = 1 if rois_num is None else rois_num.size
    sides = xp.sqrt(area(xp, rois, int(attrs["pixel_offset"])))
    levels = xp.floor(xp.log2(sides / attrs["refer_scale"] + 1e-6) + attrs["refer_level"])
    levels = xp.fmin(xp.fmax(levels, min_level), max_level)
    members = [xp.flatnonzero(levels == level) for level in range(min_level, max_level + 1)]
    counts = [xp.bincount(owners[each], minlength=images) for each in members]
    return [rois[each] for each in members], counts, xp.argsort(xp.concatenate(members), kind="stable")[:, None]


@op(
    "pd.collect_fpn_proposals",
    host=True,
    samples=[
        sample(
            [f32[2, 4], f32[4, 4]], [f32[2, 1], f32[4, 1]], [i32[2].within(1, 2), i32[2].within(2, 3)], post_nms_topn=4
        )
    ],
)
def collect_fpn_proposals(
    multi_level_rois: TensorList,
    multi_level_scores: TensorList,
    multi_level_rois_num: TensorList | None,
    *,
    post_nms_topn: int,
) -> tuple[Tensor, Tensor]:
    """The best regions of all levels and all images together, by image and then falling score, and their counts."""
    counts = multi_level_rois_num or []
    require(counts, "each level needs the number of regions in each image")
    require(len(multi_level_rois) == len(multi_level_scores) == len(counts), "each level needs regions, scores, counts")
    require(post_nms_topn >= 0, f"post_nms_topn cannot be negative, got {post_nms_topn}")
    require(all(each.kind == "i" for each in counts), "the counts must be integers")
    for rois, scores in zip(multi_level_rois, multi_level_scores):
        same_shape([rois.dims, (scores.size, 4)], "the shape of a level's regions and (its scores, 4)")
    dtype = same_dtype(*multi_level_rois, *multi_level_scores)
    images = same_shape([(each.size,) for each in counts])
    return TensorType(dtype, (None, 4)), TensorType(I32, images)


@collect_fpn_proposals.reference
def _collect_fpn_proposals_reference(
    xp: Xp, rois: list[Array], scores: list[Array], counts: list[Array], *, post_nms_topn: int
) -> Any:
    owners = xp.concatenate([image_of_each(xp, count, len(level)) for level, count in zip(rois, counts)])
    values = xp.concatenate([level.ravel() for level in scores])
    best = xp.argsort(values, kind="stable")[::-1][:post_nms_topn]  # of equal scores, the later goes first
    best = best[xp.argsort(owners[best], kind="stable")]
    return xp.concatenate(rois)[best], xp.bincount(owners[best], minlength=counts[0].size)
