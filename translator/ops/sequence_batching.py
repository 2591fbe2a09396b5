"""The ops that Paddle 1.x's `DynamicRNN` and `IfElse` are made of. A rank table's LoD is the levels above its own."""

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.regions import build_if
from newir.ir.rules.adjoints import dim_of
from newir.ir.rules.sequences import LOD
from newir.ir.types import I64
from newir.translator.export.carriers import attached, attached_elements, carrier
from newir.translator.lod import lod_of, needed_lod, sequence_handler, with_lod
from newir.translator.reader import OpReader
from newir.translator.table import Outputs, row
from newir.translator.taping import value_if_any
from newir.translator.writer import Form, OpWriter, Written, refuse, writer

_WITH_NEW_LOD = ("Out", "Out" + LOD)

row("max_sequence_len", "lod.max_sequence_len", table="RankTable")


@sequence_handler("lod_rank_table")
def lod_rank_table(b: Builder, op: OpReader) -> Outputs:
    lod = needed_lod(op, "X")
    level = op.attr("level", 0)
    outer = b.call("lod.first_levels", lod, stop=level) if level else None
    return with_lod("Out", b.call("lod.rank_table", lod, level=level), outer)


@sequence_handler("lod_tensor_to_array")
def lod_tensor_to_array(b: Builder, op: OpReader) -> Outputs:
    operands = op.input("X"), needed_lod(op, "X"), op.input("RankTable"), lod_of(op, "RankTable")
    return with_lod("Out", *b.call("lod.array_of_steps", *operands))


@sequence_handler("array_to_lod_tensor")
def array_to_lod_tensor(b: Builder, op: OpReader) -> Outputs:
    lods = lod_of(op, "X") or op.translation.empty_array
    operands = op.input("X"), lods, op.input("RankTable"), lod_of(op, "RankTable")
    return with_lod("Out", *b.call("lod.array_to_sequences", *operands))


@sequence_handler("shrink_rnn_memory")
def shrink_rnn_memory(b: Builder, op: OpReader) -> Outputs:
    return with_lod("Out", *b.call("lod.running", op.input("X"), lod_of(op, "X"), op.input("RankTable"), op.input("I")))


@sequence_handler("shrink_rnn_memory_grad")
def shrink_rnn_memory_grad(b: Builder, op: OpReader) -> Outputs:
    """The rows of sequences that had ended get zeros, and so do all if nothing used the result."""
    zeros = b.full_like(op.input("X"), 0)
    if (dout := value_if_any(op, "Out@GRAD")) is None:
        return {"X@GRAD": zeros}
    return {"X@GRAD": b.concat([dout, b.slice(zeros, [dim_of(b, dout, 0)], [2**31 - 1], axes=[0])], 0)}


@sequence_handler("reorder_lod_tensor_by_rank", "reorder_lod_tensor_by_rank_grad")
def reorder_lod_tensor_by_rank(b: Builder, op: OpReader) -> Outputs:
    """The gradient op has the slots of the forward one."""
    operands = op.input("X"), lod_of(op, "X"), op.input("RankTable")
    return with_lod("Out", *b.call("lod.reorder", *operands, inverse=op.type.endswith("_grad")))


@sequence_handler("rnn_memory_helper", ignore=["dtype"])
def rnn_memory_helper(b: Builder, op: OpReader) -> Outputs:
    return {"Out": b.assign(op.input("X"))}


@sequence_handler("rnn_memory_helper_grad", ignore=["Out", "dtype"])
def rnn_memory_helper_grad(b: Builder, op: OpReader) -> Outputs:
    x = op.input("X")
    dout = value_if_any(op, "Out@GRAD")
    return {"X@GRAD": dout or b.full_like(x, 0)}


@sequence_handler("split_lod_tensor")
def split_lod_tensor(b: Builder, op: OpReader) -> Outputs:
    found = b.call("lod.split", op.input("X"), lod_of(op, "X"), op.input("Mask"), level=op.attr("level", 0))
    return with_lod("OutTrue", *found[:2]) | with_lod("OutFalse", *found[2:])


@sequence_handler("merge_lod_tensor", "merge_lod_tensor_infer")
def merge_lod_tensor(b: Builder, op: OpReader) -> Outputs:
    """`X` gives only the levels above the one that was split."""
    lod = lod_of(op, "X")
    level = op.attr("level", 0)
    outer = b.call("lod.first_levels", lod, stop=level) if lod and level else None
    sides = [
        each for slot in ("InTrue", "InFalse") for each in (value_if_any(op, slot) or b.undefined(), lod_of(op, slot))
    ]
    return with_lod("Out", *b.call("lod.merge", *sides, op.input("Mask"), outer))


def _table(op: OpWriter) -> Value:
    refuse(not op["table"].producer("lod.rank_table"), "rank table made from a matrix")
    return op["table"]


@writer("lod.rank_table")
def write_rank_table(b: Builder, op: OpWriter) -> Written:
    return Form("lod_rank_table", {"X": carrier(op["lod"])}, op.attrs)


@writer("lod.max_sequence_len")
def write_max_sequence_len(b: Builder, op: OpWriter) -> Written:
    return Form("max_sequence_len", {"RankTable": _table(op)}, {})


@writer("lod.array_of_steps")
def write_array_of_steps(b: Builder, op: OpWriter) -> Written:
    inputs = {"X": attached(b, op["x"], op["lod"]), "RankTable": _table(op)}
    return Form("lod_tensor_to_array", inputs, {}, _WITH_NEW_LOD)


@writer("lod.array_to_sequences")
def write_array_to_sequences(b: Builder, op: OpWriter) -> Written:
    inputs = {"X": attached_elements(b, op["steps"], op["lods"]), "RankTable": _table(op)}
    return Form("array_to_lod_tensor", inputs, {}, _WITH_NEW_LOD)


@writer("lod.running")
def write_running(b: Builder, op: OpWriter) -> Written:
    inputs = {
        "X": attached(b, op["x"], op.optional("lod")),
        "RankTable": _table(op),
        "I": b.cast(op["step"], dtype=I64),
    }
    return Form("shrink_rnn_memory", inputs, {}, _WITH_NEW_LOD)


@writer("lod.reorder")
def write_reorder(b: Builder, op: OpWriter) -> Written:
    op_type = "reorder_lod_tensor_by_rank_grad" if op.attrs["inverse"] else "reorder_lod_tensor_by_rank"
    return Form(op_type, {"X": attached(b, op["x"], op.optional("lod")), "RankTable": _table(op)}, {}, _WITH_NEW_LOD)


@writer("lod.split")
def write_split(b: Builder, op: OpWriter) -> Written:
    inputs = {"X": attached(b, op["x"], op.optional("lod")), "Mask": b.reshape(op["mask"], [-1, 1])}
    return Form("split_lod_tensor", inputs, op.attrs, ["OutTrue", "OutTrue" + LOD, "OutFalse", "OutFalse" + LOD])


def _side(b: Builder, x: Value, lod: Value | None, mask: Value) -> Value:
    """One that got no items was not computed, and is a dummy in the file. Paddle would count its rows."""
    return build_if(b, b.any(mask), lambda b: [attached(b, x, lod)], lambda b: [b.slice(x, [0], [0], axes=[0])])[0]


@writer("lod.merge")
def write_merge(b: Builder, op: OpWriter) -> Written:
    refuse(op.optional("outer"), "merge_lod_tensor without the tensor that was split")
    mask = b.reshape(op["mask"], [-1, 1])
    sides = {
        "InTrue": _side(b, op["true"], op.optional("true_lod"), mask),
        "InFalse": _side(b, op["false"], op.optional("false_lod"), b.logical_not(mask)),
    }
    return Form("merge_lod_tensor", {"X": mask, "Mask": mask, **sides}, {"level": 0}, _WITH_NEW_LOD)
