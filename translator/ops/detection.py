"""The ops of object detectors."""

from typing import Any

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.regions import build_if
from newir.ir.rules.boxes import check_boxes
from newir.ir.rules.sequences import LOD
from newir.ir.schema import OPS
from newir.ir.types import I64
from newir.translator.lod import lengths_in, lod_of, lods_of, needed, needed_lod, offsets_in, with_lod
from newir.translator.reader import OpReader
from newir.translator.table import Attr, Handler, Outputs, Row, handler, row
from newir.translator.writer import OpWriter, Written, refuse, writer, written_as

_NMS: dict[str, Any] = {"bboxes": "BBoxes", "scores": "Scores"}
_PRIORS = {"input": "Input", "image": "Image"}

row("nms", "pd.nms", x="Boxes", threshold="iou_threshold", outputs=["KeepBoxesIdxs"])

row("prior_box", "pd.prior_box", outputs=["Boxes", "Variances"], **_PRIORS)
row("density_prior_box", "pd.density_prior_box", outputs=["Boxes", "Variances"], **_PRIORS)
row("anchor_generator", "pd.anchor_generator", input="Input", outputs=["Anchors", "Variances"])

row(
    "box_coder",
    "pd.box_coder",
    prior_box="PriorBox",
    prior_box_var="PriorBoxVar",
    target_box="TargetBox",
    outputs=["OutputBox"],
)
row("iou_similarity", "pd.iou_similarity", x="X", y="Y")
row("polygon_box_transform", "pd.polygon_box_transform", input="Input", outputs=["Output"])


def _by_image(b: Builder, counts: Value, **outputs: Value) -> dict[str, Value]:
    """Outputs whose rows go image after image, each with the LoD that says so."""
    lod = b.call("lod.from_lengths", counts)
    return outputs | {slot + LOD: lod for slot in outputs}


def _counts(b: Builder, op: OpReader, slot: str) -> Value | None:
    """The number of regions in each image. Before there was an input for it, that was in the LoD of the regions."""
    if counts := op.optional("RoisNum"):
        return counts
    if offsets := op.optional("RoisLod"):
        return b.subtract(b.slice(offsets, [1], [2**31 - 1], axes=[0]), b.slice(offsets, [0], [-1], axes=[0]))
    return lod_of(op, slot) and lengths_in(b, needed_lod(op, slot))


def _attrs_of(op: OpReader, name: str) -> dict[str, Any]:
    """Those of an IR op, which the legacy op has under the same names."""
    return {each: op.attr(each, declared.default) for each, declared in OPS[name].attributes.items()}


@handler("multiclass_nms", "multiclass_nms2", "multiclass_nms3")
def multiclass_nms(b: Builder, op: OpReader) -> Outputs:
    scores = op.input("Scores")
    regions = _counts(b, op, "BBoxes")
    if scores.tensor.shape is not None and scores.tensor.rank == 2:
        regions = regions or lengths_in(b, needed_lod(op, "BBoxes"))
    attrs = _attrs_of(op, "pd.multiclass_nms3")
    rows, index, counts = b.call("pd.multiclass_nms3", op.input("BBoxes"), scores, regions, **attrs)
    if op.type == "multiclass_nms":
        return with_lod("Out", b.rows_or_marker(rows), b.call("lod.from_lengths", counts, marker=True))
    return _by_image(b, counts, Out=rows, Index=index) | {"NmsRoisNum": counts}


@handler("matrix_nms")
def matrix_nms(b: Builder, op: OpReader) -> Outputs:
    operands = op.input("BBoxes"), op.input("Scores")
    rows, index, counts = b.call("pd.matrix_nms", *operands, **_attrs_of(op, "pd.matrix_nms"))
    return _by_image(b, counts, Out=rows, Index=index) | {"RoisNum": counts}


@handler("box_clip")
def box_clip(b: Builder, op: OpReader) -> Outputs:
    """With LoD, each sequence of boxes has an image of its own."""
    boxes, info = op.input("Input"), op.input("ImInfo")
    if lod_of(op, "Input") is None and (info.tensor.shape or [None])[0] in (1, None):
        return {"Output": b.box_clip(boxes, info)}
    check_boxes(boxes.tensor, "Input")
    height, width, scale = b.elements(b.split_with_num(info, 1, num=3), 3)
    limits = b.subtract(b.round(b.divide(b.concat([width, height] * 2, 1), scale), ties="away"), 1.0)
    limits = b.call("lod.sequence_expand_as", limits, offsets_in(b, op, "Input"))
    limits = b.reshape(limits, [0, *[1] * (boxes.tensor.rank - 2), 4])
    return {"Output": b.maximum(b.minimum(boxes, limits), 0.0)}


@handler("collect_fpn_proposals")
def collect_fpn_proposals(b: Builder, op: OpReader) -> Outputs:
    lods = lods_of(op, "MultiLevelScores")
    counts = op.inputs("MultiLevelRoIsNum") or [lengths_in(b, needed(op, lod)) for lod in lods]
    levels = op.inputs("MultiLevelRois"), op.inputs("MultiLevelScores")
    rois, kept = b.call("pd.collect_fpn_proposals", *levels, counts, post_nms_topn=op.attr("post_nms_topN"))
    return _by_image(b, kept, FpnRois=rois) | {"RoisNum": kept}


@handler("yolo_box")
def yolo_box(b: Builder, op: OpReader) -> Outputs:
    """1.x divides x as well as y by the height of the grid."""
    sources: dict[str, str | Attr] = {"x": "X", "img_size": "ImgSize"}
    sources["square_grid"] = Attr("square_grid", op.release == 1)
    return Row("pd.yolo_box", sources, ["Boxes", "Scores"])(b, op)


@handler("generate_proposals", "generate_proposals_v2")
def generate_proposals(b: Builder, op: OpReader) -> Outputs:
    """The first version knows each image's scale, and in 1.x gives running totals in place of counts."""
    first = op.type == "generate_proposals"
    rois, scores, counts = b.call(
        "pd.generate_proposals",
        *map(op.input, ("Scores", "BboxDeltas", "ImInfo" if first else "ImShape", "Anchors", "Variances")),
        pre_nms_top_n=op.attr("pre_nms_topN"),
        post_nms_top_n=op.attr("post_nms_topN"),
        **{name: op.attr(name) for name in ("nms_thresh", "min_size", "eta")},
        pixel_offset=first or op.attr("pixel_offset", True),
        scaled=first,
    )
    outputs = _by_image(b, counts, RpnRois=rois, RpnRoiProbs=scores) | {"RpnRoisNum": counts}
    if op.outputs("RpnRoisLod"):
        outputs["RpnRoisLod"] = b.cumsum(b.cast(counts, dtype=I64), 0)
    return outputs


@handler("distribute_fpn_proposals")
def distribute_fpn_proposals(b: Builder, op: OpReader) -> Outputs:
    rois, counts, restore = b.call(
        "pd.distribute_fpn_proposals",
        op.input("FpnRois"),
        _counts(b, op, "FpnRois"),
        **{name: op.attr(name) for name in ("min_level", "max_level", "refer_level", "refer_scale")},
        pixel_offset=op.attr("pixel_offset", True),
    )
    levels = len(op.outputs("MultiFpnRois"))
    counts = b.elements(counts, levels)
    return {
        "MultiFpnRois": b.elements(rois, levels),
        "MultiFpnRois" + LOD: [b.call("lod.from_lengths", each) for each in counts],
        "MultiLevelRoIsNum": counts,
        "RestoreIndex": restore,
    }


def _roi_pooling(to: str, outputs: list[str], **defaults: int) -> Handler:
    def translate(b: Builder, op: OpReader) -> Outputs:
        shared = {"pooled_height": 1, "pooled_width": 1, "spatial_scale": 1.0}
        attrs = {name: op.attr(name, default) for name, default in (shared | defaults).items()}
        found = b.call(to, op.input("X"), op.input("ROIs"), _counts(b, op, "ROIs"), **attrs)
        return dict(zip(outputs, [found] if isinstance(found, Value) else found))

    return translate


handler("roi_align")(_roi_pooling("pd.roi_align", ["Out"], sampling_ratio=-1, aligned=False))
handler("roi_pool")(_roi_pooling("pd.roi_pool", ["Out", "Argmax"]))
handler("psroi_pool")(_roi_pooling("pd.psroi_pool", ["Out"], output_channels=1))


_REGIONS: dict[str, Any] = {"x": "X", "boxes": "ROIs", "boxes_num": "RoisNum"}

written_as("multiclass_nms3", "pd.multiclass_nms3", outputs=["Out", "Index", "NmsRoisNum"], rois_num="RoisNum", **_NMS)
written_as("matrix_nms", "pd.matrix_nms", outputs=["Out", "Index", "RoisNum"], **_NMS)
written_as("box_clip", "pd.box_clip", input="Input", im_info="ImInfo", outputs=["Output"])
written_as(
    "collect_fpn_proposals",
    "pd.collect_fpn_proposals",
    multi_level_rois="MultiLevelRois",
    multi_level_scores="MultiLevelScores",
    multi_level_rois_num="MultiLevelRoIsNum",
    post_nms_topn="post_nms_topN",
    outputs=["FpnRois", "RoisNum"],
)
written_as("roi_align", "pd.roi_align", **_REGIONS)
written_as("roi_pool", "pd.roi_pool", outputs=["Out", "Argmax"], **_REGIONS)
written_as("psroi_pool", "pd.psroi_pool", **_REGIONS)
written_as(
    "distribute_fpn_proposals",
    "pd.distribute_fpn_proposals",
    fpn_rois="FpnRois",
    rois_num="RoisNum",
    outputs=["MultiFpnRois", "MultiLevelRoIsNum", "RestoreIndex"],
)


@writer("pd.rows_or_marker")
def write_rows_or_marker(b: Builder, op: OpWriter) -> Written:
    rows = op["rows"]
    return list(build_if(b, b.is_empty(rows), lambda b: [b.constant([[-1]], rows.tensor.dtype)], lambda _: [rows]))


@writer("pd.yolo_box")
def write_yolo_box(b: Builder, op: OpWriter) -> Written:
    shape = op["x"].tensor.shape
    is_square = shape is not None and shape[2] is not None and shape[2] == shape[3]
    refuse(op.attrs["square_grid"] and not is_square, "yolo_box that takes the grid to be square, as 1.x does")
    return op.form("yolo_box", x="X", img_size="ImgSize", outputs=["Boxes", "Scores"], ignore=["square_grid"])


@writer("pd.generate_proposals")
def write_generate_proposals(b: Builder, op: OpWriter) -> Written:
    first = op.attrs["scaled"]
    return op.form(
        "generate_proposals" if first else "generate_proposals_v2",
        scores="Scores",
        bbox_deltas="BboxDeltas",
        im_shape="ImInfo" if first else "ImShape",
        anchors="Anchors",
        variances="Variances",
        pre_nms_top_n="pre_nms_topN",
        post_nms_top_n="post_nms_topN",
        pixel_offset=None if first else "pixel_offset",
        outputs=["RpnRois", "RpnRoiProbs", "RpnRoisNum"],
        ignore=["scaled"],
    )
