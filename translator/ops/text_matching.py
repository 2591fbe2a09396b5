"""The ops of models that match two texts word by word."""

from newir.ir.builder import Builder
from newir.ir.rules.sequences import LOD
from newir.ir.rules.shapes import same_dim
from newir.translator.export.carriers import column_with, divided
from newir.translator.lod import lod_of, offsets_in, sequence_handler, with_lod
from newir.translator.reader import OpReader
from newir.translator.table import Outputs, row
from newir.translator.writer import Form, OpWriter, Written, refuse, writer

_SIZED = ("X", "ROW", "COLUMN")

row("similarity_focus", "pd.similarity_focus", x="X")


@sequence_handler("match_matrix_tensor")
def match_matrix_tensor(b: Builder, op: OpReader) -> Outputs:
    weight = op.input("W")
    found = b.call(
        "lod.match_matrix_tensor", op.input("X"), offsets_in(b, op, "X"), op.input("Y"), offsets_in(b, op, "Y"), weight
    )
    same_dim(weight.tensor.dims[1], op.attr("dim_t", 1), "the channels of the weight and dim_t")
    return with_lod("Out", *found)


@sequence_handler("var_conv_2d")
def var_conv_2d(b: Builder, op: OpReader) -> Outputs:
    offsets = [offsets_in(b, op, slot) for slot in _SIZED]
    weight = op.input("W")
    kernel, strides = ([op.attr(f"{name}{axis}", 1) for axis in "HW"] for name in ("Kernel", "Stride"))
    channels = op.attr("InputChannel", 1)
    found = b.call(
        "lod.var_conv_2d", op.input("X"), *offsets, weight, channels=channels, kernel=kernel, strides=strides
    )
    same_dim(weight.tensor.dims[0], op.attr("OutputChannel", 1), "the rows of the filter and OutputChannel")
    return with_lod("Out", *found)


@sequence_handler("sequence_topk_avg_pooling")
def sequence_topk_avg_pooling(b: Builder, op: OpReader) -> Outputs:
    offsets = [offsets_in(b, op, slot) for slot in _SIZED]
    attrs = {"topks": op.ints("topks"), "channel_num": op.attr("channel_num")}
    return with_lod("Out", b.call("lod.sequence_topk_avg_pooling", op.input("X"), *offsets, **attrs), lod_of(op, "ROW"))


@writer("lod.match_matrix_tensor")
def write_match_matrix_tensor(b: Builder, op: OpWriter) -> Written:
    channels = op["weight"].tensor.dims[1]
    refuse(channels is None, "match_matrix_tensor whose channels are not known before the run")
    inputs = {"X": divided(b, op["x"], op["rows"]), "Y": divided(b, op["y"], op["columns"]), "W": op["weight"]}
    return Form("match_matrix_tensor", inputs, {"dim_t": channels}, ["Out", "Out" + LOD, "Tmp"])


@writer("lod.var_conv_2d")
def write_var_conv_2d(b: Builder, op: OpWriter) -> Written:
    channels = op["filter"].tensor.dims[0]
    refuse(channels is None, "var_conv_2d whose channels are not known before the run")
    sizes = {"ROW": column_with(b, op["rows"]), "COLUMN": column_with(b, op["columns"])}
    attrs = {"InputChannel": op.attrs["channels"], "OutputChannel": channels}
    attrs |= dict(zip(("KernelH", "KernelW", "StrideH", "StrideW"), (*op.attrs["kernel"], *op.attrs["strides"])))
    inputs = {"X": divided(b, op["x"], op["offsets"]), "W": op["filter"], **sizes}
    return Form("var_conv_2d", inputs, attrs, ["Out", "Out" + LOD, "Col"])
