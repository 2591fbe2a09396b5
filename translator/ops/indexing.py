"""Ops that index one tensor by another."""

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.types import F32, I64
from newir.translator.legacy.program import DTYPE_CODES
from newir.translator.reader import OpReader
from newir.translator.table import Mutable, Outputs, handler, row
from newir.translator.writer import Form, OpWriter, Written, writer

# How a parameter server stores the table and sends its gradient.
_SERVER = [
    "is_sparse",
    "is_distributed",
    "remote_prefetch",
    "trainer_id",
    "slot",
    "epmap",
    "height_sections",
    "table_names",
    "table_class",
    "entry",
    "entry_config",
    "grad_inplace",
]

row("where_index", "pd.nonzero", condition="Condition")
row("index_sample", "pd.index_sample", x="X", index="Index")
row("masked_select", "pd.masked_select", x="X", mask="Mask", outputs=["Y"])
row("multiplex", "pd.multiplex", inputs="X", index="Ids")
row("shard_index", "pd.shard_index", input="X")
row("lookup_table_v2", "pd.embedding", x="Ids", weight="W", ignore=_SERVER)


@handler("one_hot_v2", "one_hot")
def one_hot(b: Builder, op: OpReader) -> Outputs:
    """The first version consumes a trailing axis of size 1. Only 1.x honours `allow_out_of_range`."""
    x = op.input("X")
    depth = op.mutable("depth_tensor", attr="depth", default=-1)
    lenient = op.attr("allow_out_of_range", False) and (op.release == 1 or op.type == "one_hot")
    if op.type == "one_hot":
        x = drop_trailing_one(b, x)
    return {"Out": b.cast(b.one_hot(x, depth, allow_out_of_range=lenient), dtype=op.dtype(default=5))}


def drop_trailing_one(b: Builder, x: Value) -> Value:
    """Unlike a squeeze, this is an error if the last axis has another size."""
    return b.slice(x, [0], [2], axes=[-1], decrease_axis=[-1])


@handler("lookup_table", ignore=_SERVER)
def lookup_table(b: Builder, op: OpReader) -> Outputs:
    ids = drop_trailing_one(b, op.input("Ids"))
    return {"Out": b.embedding(ids, op.input("W"), padding_idx=op.attr("padding_idx", -1))}


def wraps(op: OpReader) -> bool:
    """Whether a negative index counts from the end. Where it does not, it is an error."""
    return op.release == 3


@handler("gather", ignore=["overwrite"])
def gather(b: Builder, op: OpReader) -> Outputs:
    axis = op.mutable("Axis", attr="axis", default=0)
    return {"Out": b.gather(op.input("X"), op.input("Index"), axis, wrap=wraps(op))}


@handler("gather_nd")
def gather_nd(b: Builder, op: OpReader) -> Outputs:
    return {"Out": b.gather_nd(op.input("X"), op.input("Index"), wrap=wraps(op))}


@handler("index_select")
def index_select(b: Builder, op: OpReader) -> Outputs:
    return {"Out": b.index_select(op.input("X"), op.input("Index"), axis=op.attr("dim", 0), wrap=wraps(op))}


@handler("take_along_axis")
def take_along_axis(b: Builder, op: OpReader) -> Outputs:
    """In every release an index may be negative: 2.6's own `nanquantile` asks for element -1 of a row of NaNs."""
    return {"Result": b.take_along_axis(op.input("Input"), op.input("Index"), axis=op.attr("Axis"))}


def from_start(b: Builder, op: OpWriter, index: Value, x: Value, axis: int | Value | None) -> Value:
    """2.6 takes no negative index. With no axis, the index's last axis runs over the first ones of `x`."""
    if not op.attrs["wrap"] or index.tensor.size == 0 or min(index.tensor.contents or [-1]) >= 0:
        return index
    if axis is None:
        sizes = b.slice(b.shape(x), [0], b.slice(b.shape(index), [-1], [2**31 - 1], axes=[0]), axes=[0])
    else:
        start = b.remainder(b.int_array([axis]), x.tensor.rank)
        sizes = b.slice(b.shape(x), start, b.add(start, 1), axes=[0], decrease_axis=[0])
    return b.where(b.less_than(index, 0), b.add(index, b.cast(sizes, dtype=index.tensor.dtype)), index)


@writer("pd.gather_nd")
def write_gather_nd(b: Builder, op: OpWriter) -> Written:
    return Form("gather_nd", {"X": op["x"], "Index": from_start(b, op, op["index"], op["x"], None)}, {})


@writer("pd.index_select")
def write_index_select(b: Builder, op: OpWriter) -> Written:
    index = from_start(b, op, op["index"], op["x"], op.attrs["axis"])
    return Form("index_select", {"X": op["x"], "Index": index}, {"dim": op.attrs["axis"]})


@writer("pd.gather")
def write_gather(b: Builder, op: OpWriter) -> Written:
    index = from_start(b, op, op["index"], op["x"], op["axis"])
    return op.form(
        "gather", x="X", index="Index", axis=Mutable("axis", ["Axis"]), operands={"index": index}, ignore=["wrap"]
    )


def from_front(op: OpWriter, operand: str) -> int:
    """The attribute `axis`, for the kernels of 2.6 that crash on a negative one."""
    axis: int = op.attrs["axis"]
    return axis if axis >= 0 else axis + op[operand].tensor.rank


@writer("pd.take_along_axis")
def write_take_along_axis(b: Builder, op: OpWriter) -> Written:
    index = from_start(b, op, op["indices"], op["arr"], op.attrs["axis"])
    return Form("take_along_axis", {"Input": op["arr"], "Index": index}, {"Axis": from_front(op, "arr")}, ["Result"])


@writer("pd.one_hot")
def write_one_hot(b: Builder, op: OpWriter) -> Written:
    x, depth = op["x"], op["num_classes"]
    if op.attrs["allow_out_of_range"]:
        classes = b.arange(b.constant(0, I64), b.cast(depth, dtype=I64), b.constant(1, I64), dtype=I64)
        return b.cast(b.equal(b.unsqueeze(b.cast(x, dtype=I64), [-1]), classes), dtype=F32)
    return op.form(
        "one_hot_v2", x="X", num_classes=Mutable("depth", ["depth_tensor"]), given={"dtype": DTYPE_CODES[F32]}
    )
