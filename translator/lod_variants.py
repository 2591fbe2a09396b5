"""What some ops on plain tensors mean when they are given sequences instead."""

from __future__ import annotations

from collections.abc import Callable, Collection

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.translator.lod import lengths_in, lod_of, needed_lod, offsets_in
from newir.translator.ops.creation import batch_attrs, fill_value
from newir.translator.reader import OpReader
from newir.translator.table import Entry, Handler, Outputs

_VARIANTS: dict[str, tuple[str, str, Entry]] = {}


def variant_for(op: OpReader) -> Entry | None:
    """What takes the place of the op's ordinary translation, if anything does."""
    if op.type not in _VARIANTS:
        return None
    slot, unless, entry = _VARIANTS[op.type]
    is_ragged = any(map(op.translation.lod, op.legacy.inputs.get(slot, ()))) and not op.legacy.inputs.get(unless)
    return entry if is_ragged and op.translation.uses_lod else None


def _on_sequences(
    op_type: str, slot: str, *, unless: str = "", ignore: Collection[str] = ()
) -> Callable[[Handler], Handler]:
    """Translate an op this way if its input `slot` has LoD, and it has no input `unless`."""

    def register(translate: Handler) -> Handler:
        _VARIANTS[op_type] = slot, unless, Entry(translate, ignore)
        return translate

    return register


def _padded(b: Builder, op: OpReader, slot: str) -> tuple[Value, Value]:
    x = op.input(slot)
    padded: tuple[Value, Value] = b.call(
        "lod.sequence_pad", x, b.constant([0], x.tensor.dtype), offsets_in(b, op, slot)
    )
    return padded


def _padded_tokens(b: Builder, op: OpReader, slot: str) -> tuple[Value, Value]:
    tokens, lengths = _padded(b, op, slot)
    return b.flatten(tokens, start_axis=1, stop_axis=-1), lengths


@_on_sequences("fill_constant_batch_size_like", "Input")
def fill_constant_batch_size_like(b: Builder, op: OpReader) -> Outputs:
    """The batch is the sequences, not the rows."""
    x = op.input("Input")
    dtype = op.dtype(default=5)
    attrs = batch_attrs(op)
    if attrs["input_dim_idx"] == 0:
        x = b.blank([b.call("lod.batch_size", lod_of(op, "Input"), b.shape64(x))], dtype=x.tensor.dtype)
    return {"Out": b.full_batch_size_like(x, dtype=dtype, value=fill_value(op, dtype), **attrs)}


@_on_sequences("add_position_encoding", "X")
def add_position_encoding(b: Builder, op: OpReader) -> Outputs:
    padded, lengths = _padded(b, op, "X")
    encoded = b.add_position_encoding(padded, alpha=op.attr("alpha", 1.0), beta=op.attr("beta", 1.0))
    return {"Out": b.call("lod.sequence_unpad", encoded, lengths)[0]}


@_on_sequences("edit_distance", "Hyps", unless="HypsLength")
def edit_distance(b: Builder, op: OpReader) -> Outputs:
    (hypotheses, hypothesis_lengths), (references, reference_lengths) = (
        _padded_tokens(b, op, slot) for slot in ("Hyps", "Refs")
    )
    operands = hypotheses, references, hypothesis_lengths, reference_lengths
    count, distances = b.call("pd.edit_distance", *operands, normalized=op.attr("normalized", False))
    return {"SequenceNum": count, "Out": distances}


@_on_sequences("warpctc", "Logits", unless="LogitsLength")
def warpctc(b: Builder, op: OpReader) -> Outputs:
    logits, logit_lengths = _padded(b, op, "Logits")
    labels, label_lengths = _padded_tokens(b, op, "Label")
    operands = b.transpose(logits, perm=[1, 0, 2]), labels, logit_lengths, label_lengths
    attrs = {"blank": op.attr("blank", 0), "norm_by_times": op.attr("norm_by_times", False)}
    return dict(zip(("Loss", "WarpCTCGrad"), b.call("pd.warpctc", *operands, **attrs)))


@_on_sequences("warpctc_grad", "Logits", unless="LogitsLength", ignore=["blank"])
def warpctc_grad(b: Builder, op: OpReader) -> Outputs:
    from newir.ir.ops.alignment import ctc_gradient

    lengths = lengths_in(b, needed_lod(op, "Logits"))
    operands = op.input("Loss@GRAD"), op.input("WarpCTCGrad"), lengths
    padded = ctc_gradient(b, *operands, norm_by_times=op.attr("norm_by_times", False))["logits"]
    return {"Logits@GRAD": b.call("lod.sequence_unpad", b.transpose(padded, perm=[1, 0, 2]), lengths)[0]}
