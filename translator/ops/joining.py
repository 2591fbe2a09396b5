"""Ops that join tensors into one, or part one into several."""

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.rules.shapes import axis_in
from newir.ir.types import I64, ListType
from newir.translator.reader import OpReader
from newir.translator.table import Mutable, Outputs, handler, row
from newir.translator.writer import OpWriter, Written, writer

# The concat that is the gradient of a split keeps that op's attributes.
row("concat", "pd.concat", x="X", axis=Mutable("axis", ["AxisTensor"], 0), ignore=["num", "sections"])
row("stack", "pd.stack", x="X", outputs=["Y"])
row("partial_concat", "pd.partial_concat", x="X")
row("partial_sum", "pd.partial_sum", x="X")


@handler("split")
def split(b: Builder, op: OpReader) -> Outputs:
    x = op.input("X")
    axis = op.mutable("AxisTensor", attr="axis", default=0)
    num = op.attr("num", 0)
    sections = op.mutable("SectionsTensorList[]", attr="sections", default=[])
    split = b.split_with_num(x, axis, num=num) if num > 0 else b.split(x, sections, axis)
    parts = b.elements(split, len(op.outputs("Out")))
    return {"Out": parts if num > 0 or op.release == 1 else as_paddle_fills(b, x, parts, axis)}


def as_paddle_fills(b: Builder, x: Value, parts: list[Value], axis: int | Value) -> list[Value]:
    """Given sections and a negative axis, Paddle finds the right shapes but fills them with consecutive runs of `x`.

    Its kernel counts the rows before the axis without normalising it. The Python API does so for a plain integer.
    """
    known = axis.tensor.item if isinstance(axis, Value) else axis
    if known is not None and known >= 0:
        return parts
    runs = b.elements(
        b.split(b.flatten(x, start_axis=0, stop_axis=-1), [b.numel(part) for part in parts], 0), len(parts)
    )
    runs = [b.reshape(run, b.shape64(part)) for run, part in zip(runs, parts)]
    if known is not None:
        return runs
    negative = b.less_than(b.reshape(axis, []), 0)
    return [b.where(negative, run, part) for run, part in zip(runs, parts)]


@handler("unstack", "unbind", ignore=["num"])
def unstack(b: Builder, op: OpReader) -> Outputs:
    slot = "Y" if op.type == "unstack" else "Out"
    count = len(op.outputs(slot))
    return {slot: b.elements(b.unstack(op.input("X"), axis=op.attr("axis", 0), num=count), count)}


@writer("pd.split", "pd.split_with_num")
def write_split(b: Builder, op: OpWriter) -> Written:
    """The axis counts from the front: see `as_paddle_fills`."""
    x = op["x"]
    axis = op["axis"]
    by_sections = op.name == "pd.split"
    if axis.tensor.item is None and by_sections:
        axis = b.remainder(axis, x.tensor.rank)
    elif axis.tensor.item is not None and axis.tensor.item < 0 and (by_sections or x.tensor.shape is not None):
        axis = b.constant(axis_in(axis.tensor.item, x.tensor.rank))
    return op.form(
        "split",
        x="X",
        sections=Mutable("sections", ["SectionsTensorList[]"]),
        axis=Mutable("axis", ["AxisTensor"]),
        operands={"axis": axis},
        given={"num": 0} if by_sections else {"sections": []},
    )


@writer("pd.unstack")
def write_unstack(b: Builder, op: OpWriter) -> Written:
    layers = op.results[0].type
    count = len(layers.elements or ()) if isinstance(layers, ListType) else 0
    return op.form("unstack", x="X", outputs=["Y"], given={"num": count})


@writer("builtin.pack_ints")
def write_pack_ints(b: Builder, op: OpWriter) -> Written:
    if (contents := op.results[0].tensor.contents) is not None:
        return b.constant(contents, I64)
    return b.concat([b.reshape(b.cast(each, dtype=I64), [1]) for each in op.elements(op["x"])], 0)
