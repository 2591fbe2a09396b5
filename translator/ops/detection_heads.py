"""The heads of particular detectors."""

from newir.ir.builder import Builder
from newir.ir.rules.sequences import LOD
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
