"""Ops that lay out an image's windows as columns, or put them back."""

from typing import Any

from newir.ir.builder import Builder
from newir.ir.rules.sequences import LOD
from newir.translator.lod import with_lod
from newir.translator.reader import OpReader
from newir.translator.table import Outputs, handler, row
from newir.translator.writer import written_as

row("unfold", "pd.unfold", x="X", outputs=["Y"])
row("fold", "pd.fold", x="X", outputs=["Y"])


@handler("im2sequence")
def im2sequence(b: Builder, op: OpReader) -> Outputs:
    """The windows of each image are a sequence."""
    defaults = {"strides": [1, 1], "paddings": [0, 0, 0, 0], "out_stride": [1, 1]}
    attrs: dict[str, Any] = {name: op.ints(name, default) for name, default in defaults.items()}
    attrs["kernels"] = op.ints("kernels")
    x = op.input("X")
    if sizes := op.optional("Y"):
        return with_lod("Out", *b.call("lod.im2sequence", x, sizes, **attrs))
    out = b.im2sequence(x, None, **attrs)
    images, rows = (b.slice(b.shape64(each), [0], [1], axes=[0]) for each in (x, out))
    lengths = b.expand(b.floor_divide(rows, b.maximum(images, 1)), images)
    return with_lod("Out", out, b.call("lod.from_lengths", lengths))


written_as("im2sequence", "pd.im2sequence", x="X", y="Y")
written_as("im2sequence", "lod.im2sequence", x="X", sizes="Y", outputs=["Out", "Out" + LOD])
