"""`lod_reset`, and the writers of the ops that make and read LoD. See `newir.translator.export.carriers`."""

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.regions import build_if
from newir.ir.rules.sequences import LOD
from newir.ir.types import F32, F64, I32, I64
from newir.support.errors import require
from newir.translator.export.carriers import attached, carrier, has_same_rows, ones_for
from newir.translator.lod import is_no_lod, lod_of, needed, sequence_handler, with_lod
from newir.translator.reader import OpReader
from newir.translator.table import Outputs
from newir.translator.writer import Form, OpWriter, Written, refuse, writer


@sequence_handler("lod_reset")
def lod_reset(b: Builder, op: OpReader) -> Outputs:
    """The LoD of `Y`, if it has any. Otherwise a level comes from the contents of `Y`, or from the attribute."""
    y = op.optional("Y")
    lod = lod_of(op, "Y")
    target = op.ints("target_lod", [])
    outer = lod_of(op, "X") if op.attr("append", False) else None
    if y is None:
        require(target, "it needs the input Y or the attribute target_lod")
        offsets: Value | None = b.constant(target, I64)
    elif y.tensor.dtype == I32 or (lod is None and y.tensor.dtype == I64):
        offsets = y
    else:
        offsets = None
        lod = needed(op, lod)
    return with_lod("Out", *b.call("lod.reset", op.input("X"), lod, offsets, outer))


@sequence_handler("lod_reset_grad", ignore=["X", "target_lod", "append"])
def lod_reset_grad(b: Builder, op: OpReader) -> Outputs:
    return {"X@GRAD": op.input("Out@GRAD")}


@writer("lod.reset")
def write_reset(b: Builder, op: OpWriter) -> Written:
    x = op["x"]
    lod = op.optional("lod")
    offsets = op.optional("offsets")
    outer = op.optional("outer")
    outputs = ["Out", "Out" + LOD]
    if offsets is None or (lod and not is_no_lod(lod)):
        refuse(lod is None or (offsets and lod.tensor.dims[0] is None), "lod_reset whose source only a run decides")
        return Form("lod_reset", {"X": x, "Y": carrier(op["lod"])}, {}, outputs)
    source = attached(b, b.cast(offsets, dtype=I32), None)
    return Form(
        "lod_reset", {"X": attached(b, x, outer) if outer else x, "Y": source}, {"append": bool(outer)}, outputs
    )


def _no_lod(b: Builder) -> Value:
    return b.full(shape=[1, 1], value=0, dtype=F32)


@writer("lod.none")
def write_none(b: Builder, op: OpWriter) -> Written:
    return _no_lod(b)


def _offsets(b: Builder, lengths: Value) -> Value:
    return b.concat([b.constant([0], I64), b.cumsum(b.cast(b.reshape(lengths, [-1]), dtype=I64), 0)], 0)


@writer("lod.from_lengths")
def write_from_lengths(b: Builder, op: OpWriter) -> Written:
    lengths = b.cast(b.reshape(op["lengths"], [-1]), dtype=I64)
    if op.attrs["marker"]:
        is_empty = b.equal(b.sum(lengths, [0], keepdim=True), 0)
        (lengths,) = build_if(b, is_empty, lambda b: [b.constant([1], I64)], lambda _: [lengths])
    column = b.full_with_tensor(0, [b.sum(lengths, [0], keepdim=True), 1], dtype=F32)
    lod: Value = b.call("lod.reset", column, None, _offsets(b, lengths), None)[1]
    return lod


@writer("lod.offsets")
def write_offsets(b: Builder, op: OpWriter) -> Written:
    return _offsets(b, b.call("lod.lengths", op["lod"]))


@writer("lod.lengths")
def write_lengths(b: Builder, op: OpWriter) -> Written:
    offsets = b.call("lod.offsets", op["lod"], nested=True)
    sums = b.call("lod.sequence_pool", ones_for(b, op["lod"], F64), offsets, pooltype="SUM")
    return b.cast(b.reshape(sums, [-1]), dtype=I64)


@writer("lod.covered_shape")
def write_covered_shape(b: Builder, op: OpWriter) -> Written:
    return Form("shape", {"Input": carrier(op["lod"])}, {})


@writer("lod.batch_size")
def write_batch_size(b: Builder, op: OpWriter) -> Written:
    lod = op["lod"]
    if reshaped := lod.producer("lod.if_same_rows"):
        kept = has_same_rows(b, reshaped.operand("shape"), reshaped.operand("new_shape"))
        sequences = reshaped.operand("lod"), op["shape"]
        rows = b.slice(op["shape"], [0], [1], axes=[0])
        return build_if(b, kept, lambda b: [b.call("lod.batch_size", *sequences)], lambda _: [rows])[0]
    return b.shape64(b.call("lod.lengths", lod))


@writer("lod.first_levels")
def write_first_levels(b: Builder, op: OpWriter) -> Written:
    """Pooling drops the last level."""
    refuse(op.attrs["stop"] != -1, "op that keeps just these levels of LoD")
    column = attached(b, ones_for(b, op["lod"]), op["lod"])
    return Form("sequence_pool", {"X": column}, {"pooltype": "SUM"}, ["Out" + LOD, "MaxIndex"])


@writer("lod.if_same_rows")
def write_if_same_rows(b: Builder, op: OpWriter) -> Written:
    lod = carrier(op["lod"])
    return list(build_if(b, has_same_rows(b, op["shape"], op["new_shape"]), lambda _: [lod], lambda b: [_no_lod(b)]))


@writer("lod.concat")
def write_concat(b: Builder, op: OpWriter) -> Written:
    columns = [attached(b, ones_for(b, lod), lod) for lod in op.operation.inputs]
    return Form("concat", {"X": columns}, {"axis": 0}, ["Out" + LOD])
