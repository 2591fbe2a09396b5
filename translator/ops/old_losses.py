"""Losses that few programs use."""

import math

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.rules.adjoints import dim_of
from newir.ir.types import I64
from newir.support.errors import require
from newir.translator.reader import OpReader
from newir.translator.table import Outputs, handler


@handler("identity_loss")
def identity_loss(b: Builder, op: OpReader) -> Outputs:
    x = op.input("X")
    reduction = op.attr("reduction", 1)
    require(
        reduction in (0, 1, 2), f"reduction must be 0 for the sum, 1 for the mean or 2 for neither, got {reduction}"
    )
    return {"Out": (b.sum, b.mean)[reduction](x, []) if reduction < 2 else b.assign(x)}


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
    x = op.input("X")
    label = op.input("Label")
    classes = op.attr("num_classes", 2)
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
