"""Stands in for `paddle.vision.ops`: the functions and layers of object detectors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from newir import nn
from newir.absent import missing_from
from newir.dygraph import Tensor, apply, ops
from newir.nn.initializer import Normal
from newir.support.errors import require
from newir.tensor import argsort, concat
from newir.tensor.arguments import Ints, Name, axis_list, int_list, per_axis
from newir.tensor.attributes import alias

__all__ = [
    "ConvNormActivation", "DeformConv2D", "PSRoIPool", "RoIAlign", "RoIPool", "box_coder", "deform_conv2d",
    "distribute_fpn_proposals", "generate_proposals", "matrix_nms", "nms", "prior_box", "psroi_pool", "roi_align",
    "roi_pool", "yolo_box",
]  # fmt: skip
__getattr__ = missing_from(__name__)


def _pair(given: Ints, name: str) -> list[int]:
    return axis_list(per_axis(given, 2, name))


def _floats(given: Sequence[float] | float | None) -> list[float]:
    return [float(each) for each in int_list(given)]


def yolo_box(
    x: Tensor, img_size: Tensor, anchors: Sequence[int], class_num: int, conf_thresh: float, downsample_ratio: int,
    clip_bbox: bool = True, name: Name = None, scale_x_y: float = 1.0, iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The boxes, and their scores by class."""
    boxes, scores = apply(
        "pd.yolo_box", x, img_size, anchors=axis_list(anchors), class_num=class_num, conf_thresh=conf_thresh,
        downsample_ratio=downsample_ratio, clip_bbox=clip_bbox, scale_x_y=scale_x_y, iou_aware=iou_aware,
        iou_aware_factor=iou_aware_factor,
    )  # fmt: skip
    return boxes, scores


def prior_box(
    input: Tensor, image: Tensor, min_sizes: Sequence[float] | float, max_sizes: Sequence[float] | None = None,
    aspect_ratios: Sequence[float] | float = (1.0,), variance: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    flip: bool = False, clip: bool = False, steps: Sequence[float] = (0.0, 0.0), offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False, name: Name = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """SSD's boxes for each position of `input`, and their variances."""
    step_w, step_h = _floats(per_axis(steps, 2, "steps"))
    boxes, variances = apply(
        "pd.prior_box", input, image, min_sizes=_floats(min_sizes), max_sizes=_floats(max_sizes),
        aspect_ratios=_floats(aspect_ratios), variances=_floats(variance), flip=flip, clip=clip, step_w=step_w,
        step_h=step_h, offset=offset, min_max_aspect_ratios_order=min_max_aspect_ratios_order,
    )  # fmt: skip
    return boxes, variances


def box_coder(
    prior_box: Tensor, prior_box_var: Tensor | Sequence[float] | None, target_box: Tensor,
    code_type: str = "encode_center_size", box_normalized: bool = True, axis: int = 0, name: Name = None,
) -> Tensor:  # fmt: skip
    attrs = {"code_type": code_type, "box_normalized": box_normalized, "axis": axis}
    if isinstance(prior_box_var, Tensor):
        return ops.box_coder(prior_box, prior_box_var, target_box, **attrs)
    return ops.box_coder(prior_box, None, target_box, variance=_floats(prior_box_var), **attrs)


def generate_proposals(
    scores: Tensor, bbox_deltas: Tensor, img_size: Tensor, anchors: Tensor, variances: Tensor,
    pre_nms_top_n: int = 6000, post_nms_top_n: int = 1000, nms_thresh: float = 0.5, min_size: float = 0.1,
    eta: float = 1.0, pixel_offset: bool = False, return_rois_num: bool = False, name: Name = None,
) -> tuple[Tensor, Tensor, Tensor | None]:  # fmt: skip
    """The regions, their scores, and how many each image has."""
    regions, chances, counts = apply(
        "pd.generate_proposals", scores, bbox_deltas, img_size, anchors, variances, pre_nms_top_n=pre_nms_top_n,
        post_nms_top_n=post_nms_top_n, nms_thresh=nms_thresh, min_size=min_size, eta=eta, pixel_offset=pixel_offset,
    )  # fmt: skip
    return regions, chances, counts if return_rois_num else None


def distribute_fpn_proposals(
    fpn_rois: Tensor, min_level: int, max_level: int, refer_level: int, refer_scale: int, pixel_offset: bool = False,
    rois_num: Tensor | None = None, name: Name = None,
) -> tuple[list[Tensor], Tensor, list[Tensor] | None]:  # fmt: skip
    """The regions of each level, the positions that restore their order, and each level's count for each image."""
    regions, counts, restore = apply(
        "pd.distribute_fpn_proposals", fpn_rois, rois_num, min_level=min_level, max_level=max_level,
        refer_level=refer_level, refer_scale=refer_scale, pixel_offset=pixel_offset,
    )  # fmt: skip
    return regions, restore, None if rois_num is None else counts


def nms(
    boxes: Tensor, iou_threshold: float = 0.3, scores: Tensor | None = None, category_idxs: Tensor | None = None,
    categories: Sequence[int] | None = None, top_k: int | None = None,
) -> Tensor:  # fmt: skip
    """The positions of the boxes that remain, best first. As in Paddle, `top_k` counts only with categories."""
    if scores is None:
        return ops.nms(boxes, threshold=iou_threshold)

    def best_first(positions: Tensor) -> Tensor:
        return positions[argsort(scores[positions], descending=True)]

    def remaining(ranked: Tensor) -> Tensor:
        return ranked[ops.nms(boxes[ranked], threshold=iou_threshold)]

    ranked = argsort(scores, descending=True)
    if category_idxs is None:
        return remaining(ranked)
    require(categories is not None, "category_idxs needs categories, the list of those that occur")
    kept = [remaining(ranked[ops.equal(category_idxs[ranked], each)]) for each in axis_list(categories)]
    return best_first(concat(kept))[:top_k]


def matrix_nms(
    bboxes: Tensor, scores: Tensor, score_threshold: float, post_threshold: float, nms_top_k: int, keep_top_k: int,
    use_gaussian: bool = False, gaussian_sigma: float = 2.0, background_label: int = 0, normalized: bool = True,
    return_index: bool = False, return_rois_num: bool = True, name: Name = None,
) -> tuple[Tensor, Tensor | None, Tensor | None]:  # fmt: skip
    """Rows of a class, a score and a box; how many each image has; and the position of each among the boxes."""
    rows, positions, counts = apply(
        "pd.matrix_nms", bboxes, scores, score_threshold=score_threshold, post_threshold=post_threshold,
        nms_top_k=nms_top_k, keep_top_k=keep_top_k, use_gaussian=use_gaussian, gaussian_sigma=gaussian_sigma,
        background_label=background_label, normalized=normalized,
    )  # fmt: skip
    return rows, counts if return_rois_num else None, positions if return_index else None


def _bins(output_size: Ints, spatial_scale: float) -> dict[str, Any]:
    height, width = _pair(output_size, "output_size")
    return {"pooled_height": height, "pooled_width": width, "spatial_scale": spatial_scale}


def roi_align(
    x: Tensor, boxes: Tensor, boxes_num: Tensor, output_size: Ints, spatial_scale: float = 1.0,
    sampling_ratio: int = -1, aligned: bool = True, name: Name = None,
) -> Tensor:  # fmt: skip
    bins = _bins(output_size, spatial_scale)
    return ops.roi_align(x, boxes, boxes_num, sampling_ratio=sampling_ratio, aligned=aligned, **bins)


def roi_pool(
    x: Tensor, boxes: Tensor, boxes_num: Tensor, output_size: Ints, spatial_scale: float = 1.0, name: Name = None
) -> Tensor:
    return ops.roi_pool(x, boxes, boxes_num, **_bins(output_size, spatial_scale))[0]


def psroi_pool(
    x: Tensor, boxes: Tensor, boxes_num: Tensor, output_size: Ints, spatial_scale: float = 1.0, name: Name = None
) -> Tensor:
    channels = int(x.shape[1]) // math.prod(_pair(output_size, "output_size"))
    return ops.psroi_pool(x, boxes, boxes_num, output_channels=channels, **_bins(output_size, spatial_scale))


class _RegionPooling(nn.Layer):
    def __init__(self, output_size: Ints, spatial_scale: float = 1.0) -> None:
        super().__init__()
        self._output_size = output_size
        self._spatial_scale = spatial_scale


class RoIAlign(_RegionPooling):
    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor, aligned: bool = True) -> Tensor:
        return roi_align(x, boxes, boxes_num, self._output_size, self._spatial_scale, aligned=aligned)


class RoIPool(_RegionPooling):
    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor) -> Tensor:
        return roi_pool(x, boxes, boxes_num, self._output_size, self._spatial_scale)


class PSRoIPool(_RegionPooling):
    output_size = alias("_output_size")
    spatial_scale = alias("_spatial_scale")

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor) -> Tensor:
        return psroi_pool(x, boxes, boxes_num, self._output_size, self._spatial_scale)


def deform_conv2d(
    x: Tensor, offset: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Ints = 1, padding: Ints = 0,
    dilation: Ints = 1, deformable_groups: int = 1, groups: int = 1, mask: Tensor | None = None, name: Name = None,
) -> Tensor:  # fmt: skip
    """A convolution whose taps are moved by `offset` and, if there is one, scaled by `mask`."""
    out = ops.deformable_conv(
        x, offset, weight, mask, strides=_pair(stride, "stride"), paddings=_pair(padding, "padding"),
        dilations=_pair(dilation, "dilation"), deformable_groups=deformable_groups, groups=groups, im2col_step=1,
    )  # fmt: skip
    return out if bias is None else out + ops.reshape(bias, [1, -1, 1, 1])


class DeformConv2D(nn.Layer):
    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Ints, stride: Ints = 1, padding: Ints = 0,
        dilation: Ints = 1, deformable_groups: int = 1, groups: int = 1, weight_attr: Any = None, bias_attr: Any = None,
    ) -> None:  # fmt: skip
        super().__init__()
        require(weight_attr is not False, "a convolution needs a weight")
        require(groups > 0 and in_channels % groups == 0, f"{in_channels} channels make no {groups} groups")
        self._in_channels = in_channels
        self._out_channels = out_channels
        self._groups = groups
        self._deformable_groups = deformable_groups
        self._weight_attr = weight_attr
        self._bias_attr = bias_attr
        self._kernel_size = _pair(kernel_size, "kernel_size")
        self._stride = _pair(stride, "stride")
        self._padding = _pair(padding, "padding")
        self._dilation = _pair(dilation, "dilation")
        shape = [out_channels, in_channels // groups, *self._kernel_size]
        deviation = math.sqrt(2 / (math.prod(self._kernel_size) * in_channels))
        self.weight = self.create_parameter(shape, weight_attr, default_initializer=Normal(0.0, deviation))
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        window = self._stride, self._padding, self._dilation
        return deform_conv2d(x, offset, self.weight, self.bias, *window, self._deformable_groups, self._groups, mask)


class ConvNormActivation(nn.Sequential):
    """By default the padding keeps the size, and the convolution has a bias only if no norm follows it."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, padding: Any = None,
        groups: int = 1, norm_layer: Callable[[int], nn.Layer] | None = nn.BatchNorm2D,
        activation_layer: Callable[[], nn.Layer] | None = nn.ReLU, dilation: int = 1, bias: Any = None,
    ) -> None:  # fmt: skip
        padding = (kernel_size - 1) // 2 * dilation if padding is None else padding
        bias = norm_layer is None if bias is None else bias
        layers: list[nn.Layer] = [
            nn.Conv2D(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias_attr=bias)
        ]
        if norm_layer is not None:
            layers.append(norm_layer(out_channels))
        if activation_layer is not None:
            layers.append(activation_layer())
        super().__init__(*layers)
