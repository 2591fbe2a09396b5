"""Ops that add a border to a tensor."""

from newir.ir.builder import Builder
from newir.support.errors import require
from newir.translator.reader import OpReader
from newir.translator.table import Mutable, Outputs, handler, row
from newir.translator.writer import OpWriter, Written, writer

row("pad", "pd.pad", x="X", pad_value=Mutable("pad_value", default=0.0))
row("pad3d", "pd.pad3d", x="X", paddings=Mutable("paddings", ["Paddings"]), pad_value="value")
row("pad_constant_like", "pd.pad_constant_like", x="X", y="Y")


@handler("pad2d")
def pad2d(b: Builder, op: OpReader) -> Outputs:
    """`pad3d` on a depth of one. Here the paddings are top, bottom, left and right."""
    paddings = op.mutable("Paddings", attr="paddings")
    mode = op.attr("mode", "constant")
    layout = op.layout()
    require(mode in ("constant", "reflect", "edge"), f"mode must be constant, reflect or edge, got {mode!r}")
    require(layout in ("NCHW", "NHWC"), f"data_format must be NCHW or NHWC, got {layout!r}")
    if not isinstance(paddings, (list, tuple)):
        paddings = b.elements(b.split_with_num(b.reshape(paddings, [4]), 0, num=4), 4)
    require(len(paddings) == 4, f"paddings must be 4 numbers, got {paddings}")
    depth = [layout.index("H")]
    out = b.pad3d(
        b.unsqueeze(op.input("X"), depth),
        [*paddings[2:], *paddings[:2], 0, 0],
        mode="replicate" if mode == "edge" else mode,
        pad_value=op.attr("pad_value", 0.0),
        data_format=layout.replace("H", "DH"),
    )
    return {"Out": b.squeeze(out, depth)}


@writer("pd.pad_constant_like")
def write_pad_constant_like(b: Builder, op: OpWriter) -> Written:
    y = op["y"]
    rank = op["y"].tensor.rank
    canvas = b.full_like(op["x"], op.attrs["pad_value"], dtype=y.tensor.dtype)
    return b.set_value_with_tensor(canvas, y, [0] * rank, b.shape(y), [1] * rank, axes=list(range(rank)))
