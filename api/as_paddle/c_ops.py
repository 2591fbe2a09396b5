"""`paddle._C_ops`: the ops that model code calls directly, with Paddle's order of arguments."""

from __future__ import annotations

from typing import Any

from newir.dygraph import Tensor, apply

__all__ = ["multiclass_nms3"]


def multiclass_nms3(
    bboxes: Tensor, scores: Tensor, rois_num: Tensor | None, score_threshold: float, nms_top_k: int, keep_top_k: int,
    nms_threshold: float = 0.3, normalized: bool = True, nms_eta: float = 1.0, background_label: int = 0,
) -> Any:  # fmt: skip
    return apply(
        "pd.multiclass_nms3", bboxes, scores, rois_num, score_threshold=score_threshold, nms_top_k=nms_top_k,
        keep_top_k=keep_top_k, nms_threshold=nms_threshold, normalized=normalized, nms_eta=nms_eta,
        background_label=background_label,
    )  # fmt: skip
