"""The `sequence_*` family, on sequences that are packed into the rows of a tensor with LoD."""

from collections.abc import Mapping
from typing import Any

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.rules.adjoints import dim_of, moved_back, reshape_like
from newir.ir.rules.sequences import LOD
from newir.ir.types import I64
from newir.support.errors import UnsupportedError
from newir.translator.export.carriers import attached, carrier, column_with, divided
from newir.translator.lod import lengths_in, lod_of, lods_of, needed, needed_lod, offsets_in, sequence_handler, with_lod
from newir.translator.reader import OpReader
from newir.translator.table import Outputs
from newir.translator.writer import Filling, Form, OpWriter, Written, writer

_WITH_NEW_LOD = ("Out", "Out" + LOD)


def pooled(b: Builder, x: Value, lod: Value, pooltype: str, pad_value: float = 0.0) -> dict[str, Value]:
    """The output of a pooling, which keeps any levels above the last."""
    offsets = b.call("lod.offsets", lod, nested=True)
    out = b.call("lod.sequence_pool", x, offsets, pooltype=pooltype, pad_value=pad_value)
    return with_lod("Out", out, None if lod.tensor.shape == (1, None) else b.call("lod.first_levels", lod, stop=-1))


@sequence_handler("sequence_pool")
def sequence_pool(b: Builder, op: OpReader) -> Outputs:
    return pooled(b, op.input("X"), needed_lod(op, "X"), op.attr("pooltype", "AVERAGE"), op.attr("pad_value", 0.0))


@sequence_handler("sequence_softmax", ignore=["data_format"])
def sequence_softmax(b: Builder, op: OpReader) -> Outputs:
    out = b.call("lod.sequence_softmax", op.input("X"), offsets_in(b, op, "X", nested=True))
    return with_lod("Out", out, lod_of(op, "X"))


def convolved(b: Builder, op: OpReader, padding: Value | None = None) -> Value:
    if (stride := op.attr("contextStride", 1)) != 1:
        raise UnsupportedError(f"contextStride must be 1, as in Paddle, got {stride}")
    window = {"start": op.attr("contextStart", 0), "length": op.attr("contextLength")}
    out: Value = b.call(
        "lod.sequence_conv", op.input("X"), offsets_in(b, op, "X"), op.input("Filter"), padding, **window
    )
    return out


@sequence_handler("sequence_conv", ignore=["PaddingData"])
def sequence_conv(b: Builder, op: OpReader) -> Outputs:
    padding = op.input("PaddingData") if op.attr("paddingTrainable", False) else None
    return with_lod("Out", convolved(b, op, padding), lod_of(op, "X"))


@sequence_handler("row_conv")
def row_conv(b: Builder, op: OpReader) -> Outputs:
    x = op.input("X")
    offsets = None if x.tensor.rank == 3 else offsets_in(b, op, "X")
    return with_lod("Out", b.call("lod.row_conv", x, offsets, op.input("Filter")), lod_of(op, "X"))


@sequence_handler("sequence_reverse")
def sequence_reverse(b: Builder, op: OpReader) -> Outputs:
    return with_lod("Y", b.call("lod.sequence_reverse", op.input("X"), offsets_in(b, op, "X")), lod_of(op, "X"))


@sequence_handler("sequence_expand")
def sequence_expand(b: Builder, op: OpReader) -> Outputs:
    operands = op.input("X"), lod_of(op, "X"), needed_lod(op, "Y")
    return with_lod("Out", *b.call("lod.sequence_expand", *operands, ref_level=op.attr("ref_level", -1)))


@sequence_handler("sequence_expand_as")
def sequence_expand_as(b: Builder, op: OpReader) -> Outputs:
    return with_lod("Out", b.call("lod.sequence_expand_as", op.input("X"), offsets_in(b, op, "Y")), lod_of(op, "Y"))


@sequence_handler("sequence_concat")
def sequence_concat(b: Builder, op: OpReader) -> Outputs:
    offsets = [b.call("lod.offsets", needed(op, lod)) for lod in lods_of(op, "X")]
    return with_lod("Out", *b.call("lod.sequence_concat", op.inputs("X"), *offsets))


@sequence_handler("sequence_slice")
def sequence_slice(b: Builder, op: OpReader) -> Outputs:
    operands = op.input("X"), offsets_in(b, op, "X"), op.input("Offset"), op.input("Length")
    return with_lod("Out", *b.call("lod.sequence_slice", *operands))


@sequence_handler("sequence_reshape")
def sequence_reshape(b: Builder, op: OpReader) -> Outputs:
    operands = op.input("X"), offsets_in(b, op, "X")
    return with_lod("Out", *b.call("lod.sequence_reshape", *operands, new_dim=op.attr("new_dim")))


@sequence_handler("sequence_pad")
def sequence_pad(b: Builder, op: OpReader) -> Outputs:
    operands = op.input("X"), op.input("PadValue"), offsets_in(b, op, "X")
    out, lengths = b.call("lod.sequence_pad", *operands, padded_length=op.attr("padded_length", -1))
    return {"Out": out, "Length": lengths}


@sequence_handler("sequence_unpad")
def sequence_unpad(b: Builder, op: OpReader) -> Outputs:
    return with_lod("Out", *b.call("lod.sequence_unpad", op.input("X"), op.input("Length")))


@sequence_handler("sequence_pad_grad", ignore=["padded_length"])
def sequence_pad_grad(b: Builder, op: OpReader) -> Outputs:
    """It is not given the padding, so the forward op cannot be built again."""
    rows, _ = b.call("lod.sequence_unpad", op.input("Out@GRAD"), lengths_in(b, needed_lod(op, "X")))
    return {"X@GRAD": reshape_like(b, rows, op.input("X"))}


@sequence_handler("sequence_unpad_grad", ignore=["Length"])
def sequence_unpad_grad(b: Builder, op: OpReader) -> Outputs:
    """The lengths come from the LoD of the gradient."""
    lengths = lengths_in(b, needed_lod(op, "Out@GRAD"))
    dout, x = op.input("Out@GRAD"), op.input("X")
    return {"X@GRAD": moved_back(b, dout, x, lambda x: b.call("lod.sequence_unpad", x, lengths)[0])}


@sequence_handler("sequence_erase")
def sequence_erase(b: Builder, op: OpReader) -> Outputs:
    return with_lod("Out", *b.call("lod.sequence_erase", op.input("X"), needed_lod(op, "X"), tokens=op.ints("tokens")))


@sequence_handler("sequence_enumerate", ignore=["@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@"])
def sequence_enumerate(b: Builder, op: OpReader) -> Outputs:
    attrs = {"win_size": op.attr("win_size"), "pad_value": op.attr("pad_value", 0)}
    out = b.call("lod.sequence_enumerate", op.input("X"), offsets_in(b, op, "X"), **attrs)
    return with_lod("Out", out, lod_of(op, "X"))


@sequence_handler("sequence_scatter")
def sequence_scatter(b: Builder, op: OpReader) -> Outputs:
    """Each sequence of ids names the columns of one row of `X`, to which its updates are added."""
    x = op.input("X")
    numbers = b.unsqueeze(b.arange(b.constant(0, I64), dim_of(b, x, 0), 1), [1])
    rows = b.call("lod.sequence_expand_as", numbers, offsets_in(b, op, "Ids"))
    places = b.concat([rows, b.cast(b.reshape(op.input("Ids"), [-1, 1]), dtype=I64)], 1)
    return with_lod("Out", b.scatter_nd_add(x, places, b.reshape(op.input("Updates"), [-1])), lod_of(op, "X"))


def _on_sequences(
    b: Builder,
    op: OpWriter,
    outputs: tuple[str, ...] = ("Out",),
    attrs: Mapping[str, Any] | None = None,
    **others: Filling,
) -> Form:
    """The legacy op of the same name, whose input `X` has the offsets as its LoD."""
    inputs = {"X": divided(b, op["x"], op["offsets"]), **others}
    return Form(op.operation.short_name, inputs, op.attrs if attrs is None else attrs, outputs)


@writer("lod.sequence_pool")
def write_pool(b: Builder, op: OpWriter) -> Written:
    return _on_sequences(b, op, ("Out", "MaxIndex"))


@writer("lod.sequence_softmax", "lod.sequence_enumerate")
def write_in_place(b: Builder, op: OpWriter) -> Written:
    return _on_sequences(b, op)


@writer("lod.sequence_reverse")
def write_reverse(b: Builder, op: OpWriter) -> Written:
    return _on_sequences(b, op, ("Y",))


@writer("lod.sequence_conv")
def write_conv(b: Builder, op: OpWriter) -> Written:
    padding = op.optional("padding")
    attrs = {"contextStart": op.attrs["start"], "contextLength": op.attrs["length"], "paddingTrainable": bool(padding)}
    return _on_sequences(b, op, attrs=attrs, Filter=op["filter"], PaddingData=padding)


@writer("lod.row_conv")
def write_row_conv(b: Builder, op: OpWriter) -> Written:
    if op.optional("offsets"):
        return _on_sequences(b, op, Filter=op["filter"])
    return Form("row_conv", {"X": attached(b, op["x"], None), "Filter": op["filter"]}, {})


@writer("lod.sequence_slice")
def write_slice(b: Builder, op: OpWriter) -> Written:
    starts, lengths = (b.reshape(b.cast(op[name], dtype=I64), [-1, 1]) for name in ("starts", "lengths"))
    return _on_sequences(b, op, _WITH_NEW_LOD, Offset=starts, Length=lengths)


@writer("lod.sequence_reshape")
def write_reshape(b: Builder, op: OpWriter) -> Written:
    return _on_sequences(b, op, _WITH_NEW_LOD)


@writer("lod.sequence_pad")
def write_pad(b: Builder, op: OpWriter) -> Written:
    return _on_sequences(b, op, ("Out", "Length"), PadValue=op["pad_value"])


@writer("lod.sequence_unpad")
def write_unpad(b: Builder, op: OpWriter) -> Written:
    lengths = b.reshape(b.cast(op["lengths"], dtype=I64), [-1])
    return Form("sequence_unpad", {"X": op["x"], "Length": lengths}, {}, _WITH_NEW_LOD)


@writer("lod.sequence_erase")
def write_erase(b: Builder, op: OpWriter) -> Written:
    return Form("sequence_erase", {"X": attached(b, op["x"], op["lod"])}, op.attrs, _WITH_NEW_LOD)


@writer("lod.sequence_expand")
def write_expand(b: Builder, op: OpWriter) -> Written:
    inputs = {"X": attached(b, op["x"], op.optional("lod")), "Y": carrier(op["repeats"])}
    return Form("sequence_expand", inputs, op.attrs, _WITH_NEW_LOD)


@writer("lod.sequence_expand_as")
def write_expand_as(b: Builder, op: OpWriter) -> Written:
    return Form("sequence_expand_as", {"X": op["x"], "Y": column_with(b, op["offsets"])}, {})


@writer("lod.sequence_concat")
def write_concat(b: Builder, op: OpWriter) -> Written:
    parts = [divided(b, *pair) for pair in zip(op.elements(op["x"]), op.operation.inputs[1:])]
    return Form("sequence_concat", {"X": parts}, {}, _WITH_NEW_LOD)
