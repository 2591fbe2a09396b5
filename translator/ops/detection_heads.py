"""The heads of particular detectors."""

from newir.ir.builder import Builder
from newir.ir.rules.sequences import LOD
from newir.ir.rules.shapes import same_shape
from newir.translator.lod import lengths_in, lod_of, needed_lod, sequence_handler, with_lod
from newir.translator.reader import OpReader
from newir.translator.table import Outputs, Row, handler, row
from newir.translator.writer import OpWriter, Written, writer

row(
    "box_decoder_and_assign",
    "pd.box_decoder_and_assign",
    prior_box="PriorBox",
    prior_box_var="PriorBoxVar",
    target_box="TargetBox",
    box_score="BoxScore",
    outputs=["DecodeBox", "OutputAssignBox"],
)
row(
    "yolov3_loss",
    "pd.yolo_loss",
    x="X",
    gt_box="GTBox",
    gt_label="GTLabel",
    gt_score="GTScore",
    outputs=["Loss", "ObjectnessMask", "GTMatchMask"],
)

_RETINANET = Row(
    "pd.retinanet_detection_output",
    {"bboxes": "BBoxes", "scores": "Scores", "anchors": "Anchors", "im_info": "ImInfo"},
    ["Out", "Counts"],
)


@handler("retinanet_detection_output")
def retinanet_detection_output(b: Builder, op: OpReader) -> Outputs:
    found = _RETINANET(b, op)
    return {"Out": found["Out"], "Out" + LOD: b.call("lod.from_lengths", found["Counts"])}


@writer("pd.retinanet_detection_output")
def write_retinanet_detection_output(b: Builder, op: OpWriter) -> Written:
    return op.form("retinanet_detection_output", **_RETINANET.sources)  # type: ignore[arg-type]


@handler("locality_aware_nms")
def locality_aware_nms(b: Builder, op: OpReader) -> Outputs:
    threshold = op.attr("nms_threshold", 0.3)
    normalized = op.attr("normalized", True)
    merged = b.call(
        "pd.merge_neighbours", op.input("BBoxes"), op.input("Scores"), threshold=threshold, normalized=normalized
    )
    rows, _, counts = b.call(
        "pd.multiclass_nms3",
        *merged,
        **{name: op.attr(name) for name in ("score_threshold", "nms_top_k", "keep_top_k")},
        nms_threshold=threshold,
        normalized=normalized,
        nms_eta=op.attr("nms_eta", 1.0),
        background_label=op.attr("background_label", -1),
    )
    return with_lod("Out", b.rows_or_marker(rows), b.call("lod.from_lengths", counts, marker=True))


@sequence_handler("deformable_psroi_pooling")
def deformable_psroi_pooling(b: Builder, op: OpReader) -> Outputs:
    given = op.input("Trans")
    parts = op.ints("part_size")
    offsets = None if op.attr("no_trans", False) else given
    if offsets and offsets.tensor.shape is not None:
        same_shape([offsets.tensor.dims[2:], tuple(parts)], "the last dimensions of Trans, and part_size")
    out, counts = b.call(
        "pd.deformable_psroi_pooling",
        op.input("Input"),
        op.input("ROIs"),
        lod_of(op, "ROIs") and lengths_in(b, needed_lod(op, "ROIs")),
        offsets,
        pooled_size=[op.attr("pooled_height"), op.attr("pooled_width")],
        **{
            name: op.attr(name)
            for name in ("output_dim", "group_size", "spatial_scale", "sample_per_part", "trans_std")
        },
    )
    return {"Output": out, "TopCount": counts}
