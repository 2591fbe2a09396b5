"""Ops that read an image at computed positions."""

from newir.ir.builder import Builder
from newir.translator.reader import OpReader
from newir.translator.table import Mutable, Outputs, handler, row
from newir.translator.writer import OpWriter, Written, refuse, writer

row(
    "affine_grid",
    "pd.affine_grid",
    input="Theta",
    output_shape=Mutable("output_shape", ["OutputShape"]),
    outputs=["Output"],
)

for _name in ("deformable_conv", "deformable_conv_v1"):
    row(_name, "pd.deformable_conv", x="Input", offset="Offset", filter="Filter", mask="Mask", outputs=["Output"])


@handler("grid_sampler")
def grid_sampler(b: Builder, op: OpReader) -> Outputs:
    x = op.input("X")
    grid = op.input("Grid")
    mode = op.attr("mode", "bilinear")
    # Paddle 2's kernel for volumes checks a position's bounds before it rounds it.
    bounds_first = (
        op.release < 3 and mode == "nearest" and 5 in (len(x.tensor.shape or ()), len(grid.tensor.shape or ()))
    )
    out = b.grid_sample(
        x,
        grid,
        mode=mode,
        padding_mode=op.attr("padding_mode", "zeros"),
        align_corners=op.attr("align_corners", True),
        ties_away=op.release < 3,
        rounds_inward=not bounds_first,
    )
    return {"Output": out}


@writer("pd.deformable_conv")
def write_deformable_conv(b: Builder, op: OpWriter) -> Written:
    return op.as_row("deformable_conv" if op.optional("mask") else "deformable_conv_v1")


@writer("pd.grid_sample")
def write_grid_sample(b: Builder, op: OpWriter) -> Written:
    is_as_before = op.attrs["ties_away"] and op.attrs["rounds_inward"] == (len(op["x"].tensor.shape or ()) != 5)
    refuse(op.attrs["mode"] == "nearest" and not is_as_before, "nearest sampling that rounds as 3.x does")
    return op.form("grid_sampler", x="X", grid="Grid", outputs=["Output"], ignore=["ties_away", "rounds_inward"])
