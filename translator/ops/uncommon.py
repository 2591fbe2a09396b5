"""Layers, draws and conversions that few programs use."""

import math

import numpy as np

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.rules.adjoints import dim_of, negated
from newir.ir.types import F32, I64
from newir.support.errors import require
from newir.translator.reader import OpReader
from newir.translator.table import Outputs, handler, row
from newir.translator.writer import OpWriter, Written, writer

row("add_position_encoding", "pd.add_position_encoding", x="X")
row("dirichlet", "pd.dirichlet", x="Alpha")
row("exponential", "pd.exponential", x="X", lam="lambda")
row("fused_softmax_mask", "pd.fused_softmax_mask", x="X", mask="Mask")
row("gumbel_softmax", "pd.gumbel_softmax", x="X")
row("nanmedian", "pd.nanmedian", x="X", outputs=["Out", "MedianIndex"])
row("poisson", "pd.poisson", x="X")


@writer("pd.nanmedian", "pd.fused_softmax_mask")
def write_decomposed(b: Builder, op: OpWriter) -> Written:
    """2.6 has no `mode` for the one, and takes only some shapes for the other."""
    return None


@handler("transfer_dtype", ignore=["in_dtype"])
def transfer_dtype(b: Builder, op: OpReader) -> Outputs:
    return {"Out": b.cast(op.input("X"), dtype=op.dtype("out_dtype"))}


@handler("npu_identity", ignore=["format"])
def npu_identity(b: Builder, op: OpReader) -> Outputs:
    return {"out": b.assign(op.input("x"))}


@handler("full_int_array", ignore=["place"])
def full_int_array(b: Builder, op: OpReader) -> Outputs:
    return {"out": b.constant(np.array(op.ints("value"), I64), op.dtype(default=3))}


@handler("identity_loss")
def identity_loss(b: Builder, op: OpReader) -> Outputs:
    x, reduction = op.input("X"), op.attr("reduction", 1)
    require(
        reduction in (0, 1, 2), f"reduction must be 0 for the sum, 1 for the mean or 2 for neither, got {reduction}"
    )
    return {"Out": (b.sum, b.mean)[reduction](x, []) if reduction < 2 else b.assign(x)}


@handler("gaussian_inplace")
def gaussian_inplace(b: Builder, op: OpReader) -> Outputs:
    x, settings = op.input("x"), {"mean": op.attr("mean", 0.0), "std": op.attr("std", 1.0), "seed": op.attr("seed", 0)}
    return {"out": b.gaussian(b.shape64(x), **settings, dtype=x.tensor.dtype)}


@handler("uniform_random_inplace", ignore=["diag_num", "diag_step", "diag_val"])  # which Paddle's CPU kernel ignores
def uniform_inplace(b: Builder, op: OpReader) -> Outputs:
    x, low, high = op.input("X"), op.attr("min", -1.0), op.attr("max", 1.0)
    return {"Out": b.uniform(b.shape64(x), low, high, seed=op.attr("seed", 0), dtype=x.tensor.dtype)}


@handler("random")
def random(b: Builder, op: OpReader) -> Outputs:
    x = op.input("x")
    return {"out": b.cast(b.randint(b.shape64(x), low=op.attr("from"), high=op.attr("to")), dtype=x.tensor.dtype)}


@handler("sampling_id", ignore=["min", "max", "seed"])
def sampling_id(b: Builder, op: OpReader) -> Outputs:
    """For each row of probabilities, the position of a draw."""
    return {"Out": b.reshape(b.multinomial(op.input("X"), 1), [-1])}


@handler("fsp")
def fsp(b: Builder, op: OpReader) -> Outputs:
    """For each pair of channels of two feature maps, the mean of their product."""
    x, y = (b.flatten(op.input(slot), start_axis=2, stop_axis=-1) for slot in "XY")
    pixels = b.cast(b.int_array([dim_of(b, x, 2)]), dtype=x.tensor.dtype)
    return {"Out": b.divide(b.matmul(x, y, transpose_y=True), pixels)}


@handler("bpr_loss")
def bpr_loss(b: Builder, op: OpReader) -> Outputs:
    """The mean, over the other classes, of -log sigmoid of the lead that the label's score has."""
    x = op.input("X")
    lags = b.subtract(x, b.take_along_axis(x, op.input("Label"), axis=-1, wrap=False))
    total = b.subtract(b.sum(b.softplus(lags), [-1], keepdim=True), math.log(2))  # the label's own lag is 0
    classes = b.cast(b.int_array([dim_of(b, x, x.tensor.rank - 1)]), dtype=x.tensor.dtype)
    return {"Y": b.divide(total, b.subtract(classes, 1))}


@handler("modified_huber_loss")
def modified_huber_loss(b: Builder, op: OpReader) -> Outputs:
    margin = b.multiply(op.input("X"), b.scale(op.input("Y"), 2, bias=-1))
    out = b.where_less(margin, -1, b.scale(margin, -4), b.square(b.relu(b.subtract(1, margin))))
    return {"Out": out, "IntermediateVal": margin}


@handler("teacher_student_sigmoid_loss", ignore=["soft_max_up_bound", "soft_max_lower_bound"])
def teacher_student_sigmoid_loss(b: Builder, op: OpReader) -> Outputs:
    """A label of -2 or -1 is no click or a click. From 0 on it is the click, 0 or 1, plus a teacher's score."""
    x, label = op.input("X"), op.input("Label")
    base = b.softplus(x, threshold=math.inf)
    unscored = b.where_less(label, -1, base, b.subtract(base, x))
    return {"Y": b.where_less(label, 0, unscored, b.subtract(b.scale(base, 2), b.multiply(x, label)))}


@handler("dequantize_log")
def dequantize_log(b: Builder, op: OpReader) -> Outputs:
    """The low seven bits of each int8 pick a size from a table, and the top bit is the sign."""
    codes = b.cast(op.input("X"), dtype=I64)
    sizes = b.gather_nd(b.reshape(op.input("Dict"), [-1]), b.unsqueeze(b.remainder(codes, 128), [-1]))
    return {"Out": b.where(b.less_than(codes, 0), negated(b, sizes), sizes)}


@handler("lookup_table_dequant")
def lookup_table_dequant(b: Builder, op: OpReader) -> Outputs:
    """A row is its least and greatest value, and then bytes, four to a float32, that say where each lies between."""
    ids, padding = b.squeeze(op.input("Ids"), [-1]), op.attr("padding_idx", -1)
    rows = b.embedding(ids, op.input("W"), padding_idx=padding)
    low, high, packed = b.elements(b.split(rows, [1, 1, -1], rows.tensor.rank - 1))
    levels = b.cast(b.view_dtype(packed, dtype=np.dtype("uint8")), dtype=F32)
    return {"Out": b.add(b.multiply(levels, b.scale(b.subtract(high, low), 1 / 256)), low)}


@handler("tdm_child")
def tdm_child(b: Builder, op: OpReader) -> Outputs:
    """A tree's row is a node's item, layer, parent and children. Node 0 is padding, and item 0 marks an inner node."""
    nodes, tree, count = op.input("X"), op.input("TreeInfo"), op.attr("child_nums")
    rows = b.embedding(nodes, tree, padding_idx=0)
    children, first = (b.slice(rows, [3], [3 + each], axes=[rows.tensor.rank - 1]) for each in (count, 1))
    has_children = b.not_equal(first, 0)
    children = b.where(has_children, children, 0)
    items = b.squeeze(b.embedding(children, b.slice(tree, [0], [1], axes=[1])), [-1])
    is_leaf = b.logical_and(has_children, b.not_equal(items, 0))
    dtype = op.dtype(default=2)
    return {"Child": b.cast(children, dtype=dtype), "LeafMask": b.cast(is_leaf, dtype=dtype)}


def _default_tree(b: Builder, label: Value, classes: int) -> tuple[Value, Value]:
    """The nodes from each class up to the root of a complete binary tree, filled up with -1, and the turn at each."""
    require(classes >= 2, f"num_classes must be at least 2, got {classes}")
    powers = b.constant([2**level for level in range((classes - 1).bit_length())], I64)
    numbers = b.floor_divide(b.add(b.reshape(b.cast(label, dtype=I64), [-1, 1]), classes), powers)  # the root is 1
    parents = b.subtract(b.floor_divide(numbers, 2), 1)
    return parents, b.remainder(numbers, 2)


@handler(
    "hierarchical_sigmoid",
    ignore=["is_sparse", "remote_prefetch", "trainer_id", "height_sections", "epmap", "table_names"],
)
def hierarchical_sigmoid(b: Builder, op: OpReader) -> Outputs:
    """The cross-entropy of the turns on the way to each label. As in Paddle, a missing turn costs log 2."""
    x, label, classes = op.input("X"), op.input("Label"), op.attr("num_classes", 2)
    table = op.optional("PathTable")
    nodes, turns = (table, op.input("PathCode")) if table else _default_tree(b, label, classes)
    is_on_path = b.equal(b.cumsum(b.cast(b.less_than(nodes, 0), dtype=I64), 1), 0)
    nodes = b.where(is_on_path, nodes, 0)
    logits = b.sum(b.multiply(b.embedding(nodes, op.input("W")), b.unsqueeze(x, [1])), [2])
    if bias := op.optional("Bias"):
        logits = b.add(logits, b.squeeze(b.embedding(nodes, b.reshape(bias, [-1, 1])), [2]))
    logits = b.where(is_on_path, b.clip(logits, -40, 40), 0)
    softened = b.softplus(logits, threshold=math.inf)
    losses = b.subtract(softened, b.where(b.not_equal(turns, 0), logits, 0))
    return {"Out": b.sum(losses, [1], keepdim=True), "PreOut": softened, "W_Out": op.input("W")}


@handler("c_embedding", ignore=["vocab_size"])
def c_embedding(b: Builder, op: OpReader) -> Outputs:
    """A slice of a table, whose first row is `start_index`. An id that it does not have gives zeros."""
    table = op.input("W")
    rows = b.subtract(b.cast(op.input("Ids"), dtype=I64), op.attr("start_index", 0))
    is_here = b.logical_and(b.greater_equal(rows, 0), b.less_than(rows, dim_of(b, table, 0)))
    return {"Out": b.where(b.unsqueeze(is_here, [-1]), b.embedding(b.where(is_here, rows, 0), table), 0)}


@handler("depend", ignore=["Dep"])
def depend(b: Builder, op: OpReader) -> Outputs:
    return {"Out": b.assign(op.input("X"))}
