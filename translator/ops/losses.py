"""Loss functions and accuracy."""

import math

from newir.ir.builder import Builder
from newir.ir.rules.adjoints import reshape_like
from newir.ir.types import I64
from newir.support.errors import require
from newir.translator.ops.norms import row_sums
from newir.translator.reader import OpReader
from newir.translator.releases import never_0d
from newir.translator.table import Outputs, handler, row
from newir.translator.writer import OpWriter, Written, refuse, writer, written_as

row("bce_loss", "pd.bce_loss", input="X", label="Label")
row("cross_entropy", "pd.cross_entropy", x="X", label="Label", axis=None, outputs=["Y"])
row("hinge_loss", "pd.hinge_loss", logits="Logits", labels="Labels", outputs=["Loss"])
row("huber_loss", "pd.huber_loss", input="X", label="Y", outputs=["Out", "Residual"])
row("label_smooth", "pd.label_smooth", label="X", prior_dist="PriorDist")
row("log_loss", "pd.log_loss", input="Predicted", label="Labels", outputs=["Loss"])
row(
    "softmax_with_cross_entropy",
    "pd.cross_entropy_with_softmax",
    input="Logits",
    label="Label",
    outputs=["Softmax", "Loss"],
)


@handler("cross_entropy2")
def cross_entropy2(b: Builder, op: OpReader) -> Outputs:
    """For its gradient it keeps the chance of each label, and an empty tensor of shape `[*x.shape, 0]`."""
    x = op.input("X")
    y = b.cross_entropy(x, op.input("Label"), ignore_index=op.attr("ignore_index", -100))
    xshape = b.transpose(b.xshape(x), perm=[*range(1, x.tensor.rank + 1), 0])
    column = y if y.tensor.rank == x.tensor.rank else b.unsqueeze(y, [-1])
    return {"Y": y, "MatchX": b.exp(b.scale(column, -1.0)), "XShape": xshape}


@handler("cross_entropy_grad2")
def cross_entropy_grad2(b: Builder, op: OpReader) -> Outputs:
    xshape = op.input("XShape")
    chance = op.input("MatchX")
    ignored = op.attr("ignore_index", -100)
    classes = b.slice(b.shape64(xshape), [-2], [-1], axes=[0])
    label = b.reshape(op.input("Label"), b.shape64(chance))
    positions = b.arange(b.constant(0, I64), classes, b.constant(1, I64), dtype=label.tensor.dtype)
    hit = b.logical_and(b.equal(label, positions), b.not_equal(label, ignored))
    slope = b.divide(b.reshape(op.input("Y@GRAD"), b.shape64(chance)), b.scale(chance, -1.0))
    return {"X@GRAD": b.where(hit, slope, b.full_like(slope, 0))}


@handler("sigmoid_cross_entropy_with_logits")
def sigmoid_cross_entropy_with_logits(b: Builder, op: OpReader) -> Outputs:
    x = op.input("X")
    label = op.input("Label")
    weight = op.optional("pos_weight")
    attrs = {"normalize": op.attr("normalize", False), "ignore_index": op.attr("ignore_index", -100)}
    return {"Out": b.sigmoid_cross_entropy_with_logits(x, label, weight, weigh_tail=op.release < 3, **attrs)}


@handler("kldiv_loss")
def kldiv_loss(b: Builder, op: OpReader) -> Outputs:
    attrs = {"reduction": op.attr("reduction", "mean"), "log_target": op.attr("log_target", False)}
    return {"Loss": never_0d(b, op, b.kldiv_loss(op.input("X"), op.input("Target"), **attrs))}


@handler("nll_loss")
def nll_loss(b: Builder, op: OpReader) -> Outputs:
    attrs = {"reduction": op.attr("reduction", "mean"), "ignore_index": op.attr("ignore_index", -100)}
    results = b.call("pd.nll_loss", op.input("X"), op.input("Label"), op.optional("Weight"), **attrs)
    return {slot: never_0d(b, op, value) for slot, value in zip(("Out", "Total_weight"), results)}


@handler("accuracy")
def accuracy(b: Builder, op: OpReader) -> Outputs:
    results = b.call("pd.accuracy", op.input("Out"), op.input("Indices"), op.input("Label"))
    return {slot: never_0d(b, op, value) for slot, value in zip(("Accuracy", "Correct", "Total"), results)}


@handler("rank_loss")
def rank_loss(b: Builder, op: OpReader) -> Outputs:
    """Each input is a vector or a column, and the result is what the labels are."""
    label = op.input("Label")
    left, right = (reshape_like(b, op.input(slot), label) for slot in ("Left", "Right"))
    lead = b.subtract(left, right)
    return {"Out": b.subtract(b.softplus(lead, threshold=math.inf), b.multiply(label, lead))}


@handler("margin_rank_loss")
def margin_rank_loss(b: Builder, op: OpReader) -> Outputs:
    lead = b.multiply(op.input("Label"), b.subtract(op.input("X1"), op.input("X2")))
    out = b.relu(b.scale(lead, -1.0, bias=op.attr("margin", 0.0)))
    return {"Out": out, "Activated": b.sign(out)}


@handler("smooth_l1_loss")
def smooth_l1_loss(b: Builder, op: OpReader) -> Outputs:
    """For each sample, the sum of a Huber loss whose linear part has slope 1."""
    difference = b.subtract(op.input("X"), op.input("Y"))
    steepness = op.attr("sigma", 1.0) ** 2
    inside = op.optional("InsideWeight")
    outside = op.optional("OutsideWeight")
    require(steepness > 0, "sigma cannot be 0")
    require((inside is None) == (outside is None), "InsideWeight and OutsideWeight must be given together")
    difference = difference if inside is None else b.multiply(difference, inside)
    losses, _ = b.call("pd.huber_loss", difference, b.full_like(difference, 0.0), delta=1 / steepness)
    losses = losses if outside is None else b.multiply(losses, outside)
    return {"Out": b.scale(row_sums(b, losses), steepness), "Diff": difference}


written_as("nll_loss", "pd.nll_loss", input="X", label="Label", weight="Weight", outputs=["Out", "Total_weight"])
written_as(
    "accuracy", "pd.accuracy", x="Out", indices="Indices", label="Label", outputs=["Accuracy", "Correct", "Total"]
)


@writer("pd.sigmoid_cross_entropy_with_logits")
def write_sigmoid_cross_entropy(b: Builder, op: OpWriter) -> Written:
    refuse(op.optional("pos_weight") and not op.attrs["weigh_tail"], "pos_weight with the meaning that 3.x gives it")
    return op.form(op.name.removeprefix("pd."), x="X", label="Label", pos_weight="pos_weight", ignore=["weigh_tail"])


@writer("pd.cross_entropy_with_softmax")
def write_cross_entropy_with_softmax(b: Builder, op: OpWriter) -> Written:
    """Paddle's labels must have the axis of classes."""
    x = op["input"]
    label = op["label"]
    axis = op.attrs["axis"]
    if x.tensor.shape is None or label.tensor.shape is None or label.tensor.rank == x.tensor.rank:
        return op.as_row("softmax_with_cross_entropy")
    softmax, loss = b.call(op.name, x, b.unsqueeze(label, [axis]), **op.attrs)
    return [softmax, b.squeeze(loss, [axis])]


@writer("pd.kldiv_loss")
def write_kldiv_loss(b: Builder, op: OpWriter) -> Written:
    label = b.exp(op["label"]) if op.attrs["log_target"] else op["label"]  # Paddle 2.6 takes only probabilities
    return op.form(
        "kldiv_loss", x="X", label="Target", outputs=["Loss"], operands={"label": label}, ignore=["log_target"]
    )
