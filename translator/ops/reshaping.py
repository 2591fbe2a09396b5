"""Ops that keep a tensor's elements and change how they are indexed, and ops that read its shape."""

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.rules.shapes import axis_in
from newir.ir.types import I32, I64
from newir.support.errors import require
from newir.translator.reader import OpReader
from newir.translator.releases import never_0d
from newir.translator.table import Mutable, Outputs, handler, row
from newir.translator.writer import OpWriter, Written, writer, written_as

row("shape", "pd.shape", input="Input")
row("share_data", "pd.share_data", x="X")
row("as_strided", "pd.as_strided", input="input", outputs=["out"])
row("reverse", "pd.reverse", x="X", axis=Mutable("axis"))


def with_xshape(b: Builder, op: OpReader, out: Value) -> Outputs:
    """`XShape` tells the gradient op what shape the input had."""
    return {"Out": out, "XShape": b.xshape(op.input("X"))} if op.outputs("XShape") else {"Out": out}


@handler("reshape2", "reshape", ignore=["inplace"])
def reshape(b: Builder, op: OpReader) -> Outputs:
    shape = op.mutable("ShapeTensor[]", "Shape", attr="shape", default=[])
    return with_xshape(b, op, b.reshape(op.input("X"), shape))


@handler("transpose2", "transpose", ignore=["data_format"])
def transpose(b: Builder, op: OpReader) -> Outputs:
    perm = op.ints("axis")
    return with_xshape(b, op, b.transpose(op.input("X"), perm=[axis_in(axis, len(perm)) for axis in perm]))


@handler("flatten_contiguous_range")
def flatten(b: Builder, op: OpReader) -> Outputs:
    out = b.flatten(op.input("X"), start_axis=op.attr("start_axis", 1), stop_axis=op.attr("stop_axis", 1))
    return with_xshape(b, op, out)


@handler("flatten2", "flatten")
def flatten_to_matrix(b: Builder, op: OpReader) -> Outputs:
    """The axes before `axis` become the rows. An extra axis at each end lets either group be empty."""
    axis = op.attr("axis", 1)
    require(axis >= 0, f"the axis cannot be negative, got {axis}")
    if op.input("X").tensor.shape == ():
        return with_xshape(b, op, b.unsqueeze(op.input("X"), [0]))
    columns = b.flatten(b.unsqueeze(op.input("X"), [0, -1]), start_axis=axis + 1, stop_axis=-1)
    return with_xshape(b, op, b.flatten(columns, start_axis=0, stop_axis=axis))


@handler("squeeze2", "squeeze")
def squeeze(b: Builder, op: OpReader) -> Outputs:
    return with_xshape(b, op, b.squeeze(op.input("X"), op.mutable(attr="axes", default=[]), strict=op.release == 1))


@handler("unsqueeze2", "unsqueeze")
def unsqueeze(b: Builder, op: OpReader) -> Outputs:
    slots = ["AxesTensor", "AxesTensorList[]"][:: -1 if op.release == 1 else 1]
    return with_xshape(b, op, b.unsqueeze(op.input("X"), op.mutable(*slots, attr="axes", default=[])))


@handler("size")
def size(b: Builder, op: OpReader) -> Outputs:
    return {"Out": never_0d(b, op, b.numel(op.input("Input")))}


@handler("is_empty")
def is_empty(b: Builder, op: OpReader) -> Outputs:
    return {"Out": never_0d(b, op, b.is_empty(op.input("X")))}


@handler("share_buffer", ignore=["share_dims", "share_dims_and_dtype"])
def share_buffer(b: Builder, op: OpReader) -> Outputs:
    """A hint about memory."""
    return dict.fromkeys(("Out", "XOut"), op.inputs("X"))


@handler("memcpy", "memcpy_d2h", "memcpy_h2d", ignore=["dst_place_type"])
def memcpy(b: Builder, op: OpReader) -> Outputs:
    """Lowering decides where a tensor is."""
    return {"Out": b.assign(op.input("X"))}


def _axes(op: OpReader) -> list[int]:
    """1.x calls them `dims`."""
    return op.ints("dims" if "dims" in op.legacy.attrs else "axis", [])


@handler("flip")
def flip(b: Builder, op: OpReader) -> Outputs:
    return {"Out": b.flip(op.input("X"), axis=_axes(op))}


@handler("roll")
def roll(b: Builder, op: OpReader) -> Outputs:
    return {"Out": b.roll(op.input("X"), op.mutable("ShiftsTensor", attr="shifts", default=[]), axis=_axes(op))}


written_as("reshape2", "pd.reshape", x="X", shape=Mutable("shape", ["ShapeTensor[]", "Shape"]))
written_as("transpose2", "pd.transpose", x="X", perm="axis")
written_as("flatten_contiguous_range", "pd.flatten", x="X")
written_as("squeeze2", "pd.squeeze", x="X", axis=Mutable("axes"), ignore=["strict"])
written_as("unsqueeze2", "pd.unsqueeze", x="X", axis=Mutable("axes", ["AxesTensor", "AxesTensorList[]"]))
written_as("size", "pd.numel", x="Input")
written_as("flip", "pd.flip", x="X")
written_as("roll", "pd.roll", x="X", shifts=Mutable("shifts", ["ShiftsTensor"]))


@writer("pd.shape64")
def write_shape64(b: Builder, op: OpWriter) -> Written:
    return b.cast(b.shape(op["input"]), dtype=I64)


@writer("pd.xshape")
def write_xshape(b: Builder, op: OpWriter) -> Written:
    return b.full_with_tensor(0, b.concat([b.constant([0], I32), b.shape(op["x"])], 0), dtype=op["x"].tensor.dtype)


@writer("pd.share_data")
def write_share_data(b: Builder, op: OpWriter) -> Written:
    return op["x"]
