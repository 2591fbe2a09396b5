"""Alignment losses and the edit distance, of padded sequences."""

from newir.ir.builder import Builder
from newir.ir.ops.alignment import ctc_gradient
from newir.ir.schema import OPS
from newir.ir.types import I32, I64
from newir.translator.reader import OpReader
from newir.translator.table import Outputs, handler, row
from newir.translator.writer import OpWriter, Written, writer

row(
    "warpctc",
    "pd.warpctc",
    logits="Logits",
    label="Label",
    logits_length="LogitsLength",
    labels_length="LabelLength",
    outputs=["Loss", "WarpCTCGrad"],
)
row(
    "warprnnt", "pd.warprnnt", **{slot: slot for slot in OPS["pd.warprnnt"].positions}, outputs=["loss", "warprnntgrad"]
)
row(
    "edit_distance",
    "pd.edit_distance",
    hyps="Hyps",
    refs="Refs",
    hypslength="HypsLength",
    refslength="RefsLength",
    outputs=["SequenceNum", "Out"],
)


@handler("warpctc_grad", ignore=["Logits", "blank"])
def warpctc_grad(b: Builder, op: OpReader) -> Outputs:
    """It is not given the labels, so the forward op cannot be built again."""
    operands = op.input("Loss@GRAD"), op.input("WarpCTCGrad"), op.input("LogitsLength")
    return {"Logits@GRAD": ctc_gradient(b, *operands, norm_by_times=op.attr("norm_by_times", False))["logits"]}


@writer("pd.warpctc")
def write_warpctc(b: Builder, op: OpWriter) -> Written:
    dtypes = {"label": I32, "logits_length": I64, "labels_length": I64}
    return op.as_row("warpctc", operands={name: b.cast(op[name], dtype=dtype) for name, dtype in dtypes.items()})
