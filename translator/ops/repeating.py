"""Ops that repeat a tensor's elements."""

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.rules.shapes import axis_in, same_dim
from newir.translator.reader import OpReader
from newir.translator.table import Mutable, Outputs, handler, row
from newir.translator.writer import OpWriter, Written, writer

row("expand_v2", "pd.expand", x="X", shape=Mutable("shape", ["Shape", "expand_shapes_tensor[]"], []))
row("tile", "pd.tile", x="X", repeat_times=Mutable("repeat_times", ["RepeatTimes", "repeat_times_tensor[]"], []))
row("broadcast_tensors", "pd.broadcast_tensors", input="X")
row("meshgrid", "pd.meshgrid", inputs="X")


@handler("expand")
def expand(b: Builder, op: OpReader) -> Outputs:
    """The first version tiles."""
    times = op.mutable("ExpandTimes", "expand_times_tensor[]", attr="expand_times", default=[])
    x = op.input("X")
    counts = times if isinstance(times, Value) else b.int_array(times)
    if x.tensor.shape is not None:
        same_dim(counts.tensor.size, x.tensor.rank, "the number of counts and the rank")
    return {"Out": b.tile(x, counts)}


@handler("expand_as")
def tile_as(b: Builder, op: OpReader) -> Outputs:
    """The first version tiles. The reshape fails unless the copies fill the target."""
    x = op.input("X")
    target = b.shape64(op.input("target_tensor"))
    return {"Out": b.reshape(b.tile(x, b.divide(target, b.shape64(x))), target)}


@handler("expand_as_v2")
def expand_as(b: Builder, op: OpReader) -> Outputs:
    """Paddle looks at the other tensor only where the attribute does not give the whole shape."""
    y = op.optional("Y")
    shape = op.ints("target_shape", [])
    y = op.optional("target_tensor") or (y if -1 in shape or not shape else None)
    return {"Out": b.expand_as(op.input("X"), y, target_shape=shape)}


@handler("repeat_interleave")
def repeat_interleave(b: Builder, op: OpReader) -> Outputs:
    x = op.input("X")
    repeats = op.attr("Repeats", 0)
    attrs = {"axis": op.attr("dim", 0), "output_size": op.attr("output_size", -1)}
    if counts := op.optional("RepeatsTensor"):
        return {"Out": b.repeat_interleave_with_tensor_index(x, counts, **attrs)}
    return {"Out": b.repeat_interleave(x, repeats=repeats, **attrs)}


@writer("pd.repeat_interleave", "pd.repeat_interleave_with_tensor_index")
def write_repeat_interleave(b: Builder, op: OpWriter) -> Written:
    given = {"dim": axis_in(op.attrs["axis"], op["x"].tensor.rank)}
    repeats = "Repeats" if op.name == "pd.repeat_interleave" else "RepeatsTensor"
    return op.form("repeat_interleave", x="X", repeats=repeats, given=given, ignore=["axis", "output_size"])
