"""Ops that give a copy of a tensor with the elements at some indices changed."""

from newir.ir.builder import Builder
from newir.translator.ops.indexing import from_front, from_start, wraps
from newir.translator.reader import OpReader
from newir.translator.table import Outputs, handler, row
from newir.translator.writer import Form, OpWriter, Written, writer

row("index_put", "pd.index_put", x="x", indices="indices", value="value", outputs=["out"])


@handler("scatter")
def scatter(b: Builder, op: OpReader) -> Outputs:
    operands = map(op.input, ("X", "Ids", "Updates"))
    return {"Out": b.scatter(*operands, overwrite=op.attr("overwrite", True), wrap=wraps(op))}


@handler("scatter_nd_add")
def scatter_nd_add(b: Builder, op: OpReader) -> Outputs:
    return {"Out": b.scatter_nd_add(*map(op.input, ("X", "Index", "Updates")), wrap=wraps(op))}


@handler("index_add")
def index_add(b: Builder, op: OpReader) -> Outputs:
    return {"Out": b.index_add(*map(op.input, ("X", "Index", "AddValue")), axis=op.attr("axis", 0), wrap=wraps(op))}


@handler("put_along_axis")
def put_along_axis(b: Builder, op: OpReader) -> Outputs:
    attrs = {
        "axis": op.attr("Axis"),
        "reduce": op.attr("Reduce", "assign"),
        "include_self": op.attr("Include_self", True),
    }
    return {"Result": b.put_along_axis(*map(op.input, ("Input", "Index", "Value")), **attrs, wrap=wraps(op))}


@writer("pd.scatter_nd_add")
def write_scatter_nd_add(b: Builder, op: OpWriter) -> Written:
    index = from_start(b, op, op["index"], op["x"], None)
    return Form("scatter_nd_add", {"X": op["x"], "Index": index, "Updates": op["updates"]}, {})


@writer("pd.scatter")
def write_scatter(b: Builder, op: OpWriter) -> Written:
    index = from_start(b, op, op["index"], op["x"], 0)
    return op.form("scatter", x="X", index="Ids", updates="Updates", operands={"index": index}, ignore=["wrap"])


@writer("pd.index_add")
def write_index_add(b: Builder, op: OpWriter) -> Written:
    index = from_start(b, op, op["index"], op["x"], op.attrs["axis"])
    return op.form("index_add", x="X", index="Index", add_value="AddValue", operands={"index": index}, ignore=["wrap"])


@writer("pd.put_along_axis")
def write_put_along_axis(b: Builder, op: OpWriter) -> Written:
    index = from_start(b, op, op["indices"], op["arr"], op.attrs["axis"])
    attrs = {"Axis": from_front(op, "arr"), "Reduce": op.attrs["reduce"], "Include_self": op.attrs["include_self"]}
    return Form("put_along_axis", {"Input": op["arr"], "Index": index, "Value": op["values"]}, attrs, ["Result"])
