"""Boxes from a network's offsets, and plain arithmetic on boxes."""

from typing import Any, Literal

import numpy as np

from newir.ir.rules.boxes import centres_and_sizes, check_boxes, clip_to, decode, round_away, signed_iou
from newir.ir.rules.shapes import same_dim, same_dtype, same_shape, with_dim
from newir.ir.runtime.portable import table
from newir.ir.runtime.special import logistic
from newir.ir.samples import f32, f64, i32, sample
from newir.ir.schema import op
from newir.ir.signature import Floats, FloatTensor, Ints, IntTensor, Tensor, Xp
from newir.ir.types import Array, TensorType, product
from newir.support.errors import require


@op(
    "pd.box_coder",
    ranks={"prior_box": 2, "prior_box_var": 2},
    samples=[
        sample(f32[5, 4], None, f32[3, 4], variance=[0.1, 0.1, 0.2, 0.2]),
        sample(f64[2, 4], f64[2, 4], f64[2, 3, 4], code_type="decode_center_size", axis=1, box_normalized=False),
    ],
)
def box_coder(
    prior_box: FloatTensor,
    prior_box_var: FloatTensor | None,
    target_box: FloatTensor,
    *,
    code_type: Literal["encode_center_size", "decode_center_size"] = "encode_center_size",
    box_normalized: bool = True,
    axis: Literal[0, 1] = 0,
    variance: Floats = (),
) -> Tensor:
    """Encode every target against every prior, or decode offsets whose priors repeat along `axis`."""
    dtype = same_dtype(prior_box, prior_box_var, target_box)
    check_boxes(prior_box, "prior_box")
    check_boxes(target_box, "target_box")
    require(len(variance) in (0, 4), f"there must be 4 variances or none, got {len(variance)}")
    if prior_box_var:
        require(not variance, "the variances are given both as a tensor and as an attribute")
        same_shape([prior_box.dims, prior_box_var.dims], "the shapes of the priors and their variances")
    rank = 2 if code_type == "encode_center_size" else 3
    require(target_box.rank == rank, f"for {code_type}, target_box must have {rank} dimensions, got {target_box}")
    if rank == 2:
        return TensorType(dtype, (target_box.dims[0], prior_box.dims[0], 4))
    priors = same_dim(prior_box.dims[0], target_box.dims[1 - axis], "the numbers of priors and of offsets")
    return TensorType(dtype, with_dim((*target_box.dims[:2], 4), 1 - axis, priors))


@box_coder.reference
def _box_coder_reference(xp: Xp, priors: Array, variances: Array | None, targets: Array, **attrs: Any) -> Array:
    pixel = int(not attrs["box_normalized"])
    if variances is None:
        variances = table(xp, [attrs["variance"] or (1, 1, 1, 1)], priors.dtype)
    if attrs["code_type"] == "decode_center_size":
        priors = xp.expand_dims(priors, attrs["axis"])
        variances = xp.expand_dims(variances, attrs["axis"])
        return decode(xp, priors, variances * targets, pixel)
    centres, sizes = centres_and_sizes(priors, pixel)
    low, high = targets[:, None, :2], targets[:, None, 2:]
    offsets = [((low + high) / 2 - centres) / sizes, xp.log(xp.abs((high - low + pixel) / sizes))]
    return xp.concatenate(offsets, axis=-1) / variances


@op("pd.iou_similarity", ranks={"x": 2, "y": 2}, samples=[sample(f32[3, 4], f32[2, 4], box_normalized=False)])
def iou_similarity(x: FloatTensor, y: FloatTensor, *, box_normalized: bool = True) -> Tensor:
    """The intersection over union of each box in `x` with each in `y`."""
    check_boxes(x, "x")
    check_boxes(y, "y")
    return TensorType(same_dtype(x, y), (x.dims[0], y.dims[0]))


@iou_similarity.reference
def _iou_similarity_reference(xp: Xp, x: Array, y: Array, *, box_normalized: bool) -> Array:
    return signed_iou(xp, x, y, int(not box_normalized), epsilon=1e-10)


@op("pd.box_clip", ranks={"im_info": 2}, samples=[sample(f32[3, 2, 4], f32[1, 3].within(1, 3))])
def box_clip(input: FloatTensor, im_info: FloatTensor) -> Tensor:
    """Keep boxes inside their image as it was before resizing. `im_info` is its height, width and scale."""
    check_boxes(input, "input")
    same_dim(im_info.dims[1], 3, "the columns of im_info and (height, width, scale)")
    require(im_info.dims[0] in (1, None), "with several images, the boxes need LoD to say which each is in")
    return TensorType(same_dtype(input, im_info), input.dims)


@box_clip.reference
def _box_clip_reference(xp: Xp, input: Array, im_info: Array) -> Array:
    return clip_to(xp, input, round_away(xp, im_info[0, :2] / im_info[0, 2]), 1)


@op("pd.polygon_box_transform", ranks={"input": 4}, samples=[sample(f32[2, 8, 2, 3])])
def polygon_box_transform(input: FloatTensor) -> Tensor:
    """EAST's corners: channels alternate x and y, and hold offsets from pixels that are 4 apart."""
    require((input.dims[1] or 0) % 2 == 0, f"the channels must be pairs of x and y, got {input}")
    return input.with_shape(input.dims)


@polygon_box_transform.reference
def _polygon_box_transform_reference(xp: Xp, input: Array) -> Array:
    cells = xp.indices(input.shape[2:])[::-1].astype(input.dtype)
    return 4 * xp.tile(cells, (input.shape[1] // 2, 1, 1)) - input


@op(
    "pd.yolo_box",
    ranks={"x": 4, "img_size": 2},
    samples=[
        sample(f32[2, 14, 2, 3], i32[2, 2].within(50, 99), anchors=[9, 13, 30, 20], class_num=2, conf_thresh=0.3),
        sample(f64[1, 7, 2, 2], i32[1, 2].within(50, 99), anchors=[9, 13], iou_aware=True, scale_x_y=1.1),
    ],
)
def yolo_box(
    x: FloatTensor,
    img_size: IntTensor,
    *,
    anchors: Ints = (),
    class_num: int = 1,
    conf_thresh: float = 0.01,
    downsample_ratio: int = 32,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
    square_grid: bool = False,
) -> tuple[Tensor, Tensor]:
    """YOLO's boxes, in the pixels of each image, and scores by class. Both are zero where confidence is low.

    For each anchor, `x` has 4 offsets, a confidence and the classes; if `iou_aware`, one IoU for each comes first.
    With `square_grid`, the grid's height stands for its width too.
    """
    require(anchors and len(anchors) % 2 == 0, f"anchors must be pairs of width and height, got {list(anchors)}")
    require(class_num > 0, f"class_num must be positive, got {class_num}")
    require(not iou_aware or 0 <= iou_aware_factor <= 1, f"iou_aware_factor must be 0 to 1, got {iou_aware_factor}")
    count = len(anchors) // 2
    same_dim(x.dims[1], count * (5 + class_num + iou_aware), "the channels of x and those that the anchors need")
    images, _ = same_shape([img_size.dims, (x.dims[0], 2)], "the shape of img_size and (images, 2)")
    boxes = product((count, *x.dims[2:]))
    return x.with_shape((images, boxes, 4)), x.with_shape((images, boxes, class_num))


@yolo_box.reference
def _yolo_box_reference(
    xp: Xp, x: Array, img_size: Array, *, anchors: Ints, class_num: int, **attrs: Any
) -> tuple[Array, Array]:
    images, _, height, width = x.shape
    count = len(anchors) // 2
    fields = x[:, count * attrs["iou_aware"] :].reshape(images, count, 5 + class_num, height, width)
    confidence = logistic(xp, fields[:, :, 4])
    if attrs["iou_aware"]:
        share = attrs["iou_aware_factor"]
        confidence = confidence ** (1 - share) * logistic(xp, x[:, :count]) ** share
    # Usually few cells are confident. A card decodes them all, since it would take a wait to count those.
    doubtful = confidence < attrs["conf_thresh"]
    where = xp.nonzero(~doubtful) if xp is np else tuple(xp.indices(doubtful.shape).reshape(4, doubtful.size))
    image, anchor, row, column = where
    found = fields[image, anchor, :, row, column]

    extent = img_size[image, ::-1].astype(x.dtype)
    grid = table(xp, [height if attrs["square_grid"] else width, height], x.dtype)
    cells = xp.stack([column, row], axis=1).astype(x.dtype)
    stretch = attrs["scale_x_y"]
    centres = (cells + logistic(xp, found[:, :2]) * stretch - (stretch - 1) / 2) * extent / grid
    sizes = xp.exp(found[:, 2:4]) * table(xp, anchors, x.dtype).reshape(-1, 2)[anchor]
    halves = sizes * extent / (grid * attrs["downsample_ratio"]) / 2
    low, high = centres - halves, centres + halves
    if attrs["clip_bbox"]:
        low, high = xp.fmax(low, 0), xp.fmin(high, extent - 1)

    boxes, scores = (xp.zeros((*confidence.shape, last), x.dtype) for last in (4, class_num))
    boxes[where] = xp.concatenate([low, high], axis=1)
    scores[where] = confidence[where][:, None] * logistic(xp, found[:, 5:])
    if xp is not np:
        boxes, scores = (xp.where(doubtful[..., None], 0, each) for each in (boxes, scores))
    total = count * height * width
    return boxes.reshape(images, total, 4), scores.reshape(images, total, class_num)
