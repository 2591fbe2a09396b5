"""From scores to tags and sentences: conditional random fields, CTC, and beam search over LoD."""

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.rules.adjoints import dim_of, reshape_like
from newir.ir.rules.sequences import LOD
from newir.ir.types import I64
from newir.translator.export.carriers import attached, attached_elements, divided
from newir.translator.lod import lod_of, needed_lod, offsets_in, sequence_handler, with_lod
from newir.translator.reader import OpReader
from newir.translator.table import Outputs
from newir.translator.writer import Form, OpWriter, Written, writer

_CHUNK_COUNTS = ("Precision", "Recall", "F1-Score", "NumInferChunks", "NumLabelChunks", "NumCorrectChunks")


def _packed(b: Builder, padded: Value, lengths: Value) -> tuple[Value, Value]:
    """The rows and the offsets of [sequences, steps, ...]."""
    rows, lod = b.call("lod.sequence_unpad", padded, lengths)
    return rows, b.call("lod.offsets", lod)


def _padded_like(b: Builder, rows: Value, offsets: Value, like: Value) -> Value:
    """The inverse of `_packed` for a matrix, with zeros up to as many steps as `like` has."""
    dtype = rows.tensor.dtype
    padded, _ = b.call("lod.sequence_pad", rows, b.constant([0], dtype), offsets)
    missing = b.subtract(b.gather(b.shape64(like), 1, 0), b.gather(b.shape64(padded), 1, 0))
    return b.concat([padded, b.full_with_tensor(0, [dim_of(b, like, 0), missing, dim_of(b, rows, 1)], dtype=dtype)], 1)


def _matches(b: Builder, path: Value, label: Value | None) -> Value:
    return path if label is None else b.cast(b.equal(path, reshape_like(b, label, path)), dtype=I64)


@sequence_handler("crf_decoding")
def crf_decoding(b: Builder, op: OpReader) -> Outputs:
    """With a label, it gives 1 where the best tag is right. With lengths, all tensors are padded."""
    emission, transition = op.input("Emission"), op.input("Transition")
    label, lengths = op.optional("Label"), op.optional("Length")
    if lengths is None:
        path = b.call("lod.crf_decoding", emission, transition, offsets_in(b, op, "Emission"))
        return with_lod("ViterbiPath", _matches(b, path, label), lod_of(op, "Emission"))
    rows, offsets = _packed(b, emission, lengths)
    path = _matches(b, b.call("lod.crf_decoding", rows, transition, offsets), label and _packed(b, label, lengths)[0])
    return {"ViterbiPath": b.squeeze(_padded_like(b, path, offsets, emission), [2])}


@sequence_handler("linear_chain_crf")
def linear_chain_crf(b: Builder, op: OpReader) -> Outputs:
    """The other outputs are what Paddle's gradient op works from."""
    emission = op.input("Emission")
    transition = op.input("Transition")
    label = op.input("Label")
    if lengths := op.optional("Length"):
        rows, offsets = _packed(b, emission, lengths)
        label, _ = _packed(b, label, lengths)
    else:
        rows = emission
        offsets = offsets_in(b, op, "Label")
    loss, shares = b.call("lod.linear_chain_crf", rows, transition, label, offsets)
    return {
        "LogLikelihood": loss,
        "Alpha": _padded_like(b, shares, offsets, emission) if lengths else shares,
        "EmissionExps": b.exp(b.subtract(emission, b.max(emission, [-1], keepdim=True))),
        "TransitionExps": b.exp(transition),
    }


@sequence_handler("chunk_eval")
def chunk_eval(b: Builder, op: OpReader) -> Outputs:
    inference = op.input("Inference")
    label = op.input("Label")
    lengths = op.optional("SeqLength")
    if lengths is None or lod_of(op, "Label"):
        offsets = offsets_in(b, op, "Label")
    else:
        inference, offsets = _packed(b, inference, lengths)
        label, _ = _packed(b, label, lengths)
    found = b.call(
        "lod.chunk_eval",
        *(inference, label, offsets),
        num_chunk_types=op.attr("num_chunk_types"),
        chunk_scheme=op.attr("chunk_scheme", "IOB"),
        excluded_chunk_types=op.ints("excluded_chunk_types", []),
    )
    return dict(zip(_CHUNK_COUNTS, found))


@sequence_handler("ctc_align")
def ctc_align(b: Builder, op: OpReader) -> Outputs:
    attrs = {"blank": op.attr("blank", 0), "merge_repeated": op.attr("merge_repeated", True)}
    x = op.input("Input")
    lengths = op.optional("InputLength")
    padding = op.attr("padding_value", 0)
    if lengths is None or lod_of(op, "Input"):
        return with_lod("Output", *b.call("lod.ctc_align", x, needed_lod(op, "Input"), **attrs))
    return dict(zip(("Output", "OutputLength"), b.call("pd.ctc_align", x, lengths, **attrs, padding_value=padding)))


@sequence_handler("beam_search")
def beam_search(b: Builder, op: OpReader) -> Outputs:
    ids, scores, parents, lod = b.call(
        "lod.beam_search",
        *(op.input("pre_ids"), op.input("pre_scores"), op.optional("ids"), op.input("scores")),
        needed_lod(op, "scores"),
        **{name: op.attr(name) for name in ("level", "beam_size", "end_id")},
        is_accumulated=op.attr("is_accumulated", True),
    )
    return {**with_lod("selected_ids", ids, lod), **with_lod("selected_scores", scores, lod), "parent_idx": parents}


@sequence_handler("beam_search_decode")
def beam_search_decode(b: Builder, op: OpReader) -> Outputs:
    arrays = op.input("Ids"), op.input("Scores"), lod_of(op, "Ids") or op.translation.empty_array
    attrs = {name: op.attr(name) for name in ("beam_size", "end_id")}
    ids, scores, lod = b.call("lod.array_beam_search_decode", *arrays, **attrs)
    return with_lod("SentenceIds", ids, lod) | with_lod("SentenceScores", scores, lod)


@writer("lod.crf_decoding")
def write_crf_decoding(b: Builder, op: OpWriter) -> Written:
    inputs = {"Emission": divided(b, op["emission"], op["offsets"]), "Transition": op["transition"]}
    return Form("crf_decoding", inputs, {}, ["ViterbiPath"])


@writer("lod.linear_chain_crf")
def write_linear_chain_crf(b: Builder, op: OpWriter) -> Written:
    label = b.reshape(b.cast(op["label"], dtype=I64), [-1, 1])
    inputs = {
        "Emission": divided(b, op["emission"], op["offsets"]),
        "Label": divided(b, label, op["offsets"]),
        "Transition": op["transition"],
    }
    return Form("linear_chain_crf", inputs, {}, ["LogLikelihood", "Alpha", "EmissionExps", "TransitionExps"])


@writer("lod.chunk_eval")
def write_chunk_eval(b: Builder, op: OpWriter) -> Written:
    columns = {slot: b.reshape(b.cast(op[slot.lower()], dtype=I64), [-1, 1]) for slot in ("Inference", "Label")}
    inputs = {slot: divided(b, column, op["offsets"]) for slot, column in columns.items()}
    return Form("chunk_eval", inputs, op.attrs, _CHUNK_COUNTS)


@writer("lod.ctc_align")
def write_ctc_align(b: Builder, op: OpWriter) -> Written:
    return Form("ctc_align", {"Input": attached(b, op["x"], op["lod"])}, op.attrs, ["Output", "Output" + LOD])


@writer("pd.ctc_align")
def write_padded_ctc_align(b: Builder, op: OpWriter) -> Written:
    x = op["input"]
    inputs = {"Input": attached(b, x, None), "InputLength": b.cast(op["input_length"], dtype=x.tensor.dtype)}
    return Form("ctc_align", inputs, op.attrs, ["Output", "OutputLength"])


@writer("lod.beam_search")
def write_beam_search(b: Builder, op: OpWriter) -> Written:
    inputs = {name: op.optional(name) for name in ("pre_ids", "pre_scores", "ids")}
    outputs = ["selected_ids", "selected_scores", "parent_idx", "selected_ids" + LOD]
    return Form("beam_search", inputs | {"scores": attached(b, op["scores"], op["lod"])}, op.attrs, outputs)


@writer("lod.array_beam_search_decode")
def write_beam_search_decode(b: Builder, op: OpWriter) -> Written:
    inputs = {"Ids": attached_elements(b, op["ids"], op["lods"]), "Scores": op["scores"]}
    return Form("beam_search_decode", inputs, op.attrs, ["SentenceIds", "SentenceScores", "SentenceIds" + LOD])
