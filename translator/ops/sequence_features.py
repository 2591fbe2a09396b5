"""Layers of text classifiers and click-through models, as they are written and as Paddle's optimiser fuses them."""

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.rules.adjoints import dim_of
from newir.ir.rules.cells import activated
from newir.ir.types import I64
from newir.support.errors import UnsupportedError, require
from newir.translator.lod import lod_of, lods_of, needed, needed_lod, offsets_in, sequence_handler, with_lod
from newir.translator.ops.sequence_layers import activation_in
from newir.translator.ops.sequence_ops import convolved, pooled
from newir.translator.reader import OpReader
from newir.translator.table import Outputs

_END = 2**31 - 1


def _columns(b: Builder, x: Value, start: int, end: int = _END) -> Value:
    return b.slice(x, [start], [end], axes=[1])


def _with_rates(b: Builder, x: Value) -> Value:
    """The first two columns count shows and clicks. They become the log of the shows and of the click rate."""
    shows, clicks = (b.log(b.add(_columns(b, x, at, at + 1), 1.0)) for at in (0, 1))
    return b.concat([shows, b.subtract(clicks, shows), _columns(b, x, 2)], 1)


@sequence_handler("cvm", ignore=["CVM"])
def cvm(b: Builder, op: OpReader) -> Outputs:
    x = op.input("X")
    require(x.tensor.rank == 2 and (x.tensor.dims[1] or 2) >= 2, f"X must have at least two columns, got {x.type}")
    return {"Y": _with_rates(b, x) if op.attr("use_cvm", True) else _columns(b, x, 2)}


@sequence_handler("cvm_grad")
def cvm_grad(b: Builder, op: OpReader) -> Outputs:
    """No derivative: the counters' "gradient" is each sample's shows and clicks, for a parameter server to add up."""
    counts, dy = op.input("CVM"), op.input("Y@GRAD")
    if lod_of(op, "X"):
        counts = b.call("lod.sequence_expand_as", counts, offsets_in(b, op, "X"))
    return {"X@GRAD": b.concat([counts, _columns(b, dy, 2) if op.attr("use_cvm", True) else dy], 1)}


def _each_pooled(b: Builder, op: OpReader) -> list[Value]:
    pairs = zip(op.inputs("X"), lods_of(op, "X"))
    pooltype = op.attr("pooltype", "SUM")
    return [pooled(b, x, needed(op, lod), pooltype)["Out"] for x, lod in pairs]


def _one_row_each(b: Builder, out: Value) -> Outputs:
    ones = b.full_with_tensor(1, [dim_of(b, out, 0)], dtype=I64)
    return with_lod("Out", out, b.call("lod.from_lengths", ones))


def _side_by_side(b: Builder, op: OpReader, parts: list[Value]) -> Outputs:
    if (axis := op.attr("axis", 1)) != 1:
        raise UnsupportedError(f"axis must be 1, as in Paddle, got {axis}")
    return _one_row_each(b, b.concat(parts, 1))


@sequence_handler("fusion_seqpool_concat")
def fusion_seqpool_concat(b: Builder, op: OpReader) -> Outputs:
    return _side_by_side(b, op, _each_pooled(b, op))


@sequence_handler("fusion_seqpool_cvm_concat", ignore=["CVM"])
def fusion_seqpool_cvm_concat(b: Builder, op: OpReader) -> Outputs:
    if not op.attr("use_cvm", True):
        raise UnsupportedError("use_cvm must be true, as in Paddle")
    return _side_by_side(b, op, [_with_rates(b, each) for each in _each_pooled(b, op)])


@sequence_handler("fusion_seqconv_eltadd_relu")
def fusion_seqconv_eltadd_relu(b: Builder, op: OpReader) -> Outputs:
    return with_lod("Out", b.relu(b.add(convolved(b, op), b.reshape(op.input("Bias"), [-1]))), lod_of(op, "X"))


@sequence_handler("fusion_seqexpand_concat_fc")
def fusion_seqexpand_concat_fc(b: Builder, op: OpReader) -> Outputs:
    """The first input has the sequences, and each other a row for each of them."""
    require(op.inputs("X"), "the input X is missing")
    first, *others = op.inputs("X")
    offsets = offsets_in(b, op, "X")
    expanded = [b.call("lod.sequence_expand_as", each, offsets) for each in others]
    out = b.matmul(b.concat([first, *expanded], 1), op.input("FCWeight"))
    if bias := op.optional("FCBias"):
        out = b.add(out, b.reshape(bias, [-1]))
    return with_lod("Out", activated(b, out, activation_in(op, "fc_activation", "identity")), lod_of(op, "X"))


@sequence_handler(
    "fused_embedding_seq_pool", ignore=["grad_inplace", "is_sparse", "@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@"]
)
def fused_embedding_seq_pool(b: Builder, op: OpReader) -> Outputs:
    """A row of ids may hold several, whose embeddings then lie side by side."""
    if (combiner := op.attr("combiner", "sum")) != "sum":
        raise UnsupportedError(f"the combiner must be 'sum', as in Paddle, got {combiner!r}")
    rows = b.embedding(op.input("Ids"), op.input("W"), padding_idx=op.attr("padding_idx", -1))
    return pooled(b, b.flatten(rows, start_axis=1, stop_axis=-1), needed_lod(op, "Ids"), "SUM")
