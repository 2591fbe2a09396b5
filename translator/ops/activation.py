"""Activation functions and softmax."""

import math

from newir.ir.builder import Builder
from newir.translator.reader import OpReader
from newir.translator.table import Outputs, handler, row
from newir.translator.writer import OpWriter, Written, writer, written_as

_PLAIN = """celu elu gelu log_softmax logit logsigmoid maxout relu rrelu selu sigmoid silu softplus softsign stanh
    tanh_shrink thresholded_relu"""

for _name in _PLAIN.split():
    row(_name, f"pd.{_name}", x="X")

row("brelu", "pd.hardtanh", x="X")
row("prelu", "pd.prelu", x="X", alpha="Alpha")
row("softshrink", "pd.softshrink", x="X", threshold="lambda")
row("hard_sigmoid", "pd.hardsigmoid", x="X")
row("softmax", "pd.softmax", x="X", ignore=["data_format"])


def _until_release_2(op: OpReader, **defaults: float) -> list[float] | None:
    """Attributes that 1.x honours and later releases ignore. None where the defaults are in force."""
    values = [op.attr(name, default) for name, default in defaults.items()]
    return values if op.release == 1 and values != list(defaults.values()) else None


@handler("hard_swish")
def hard_swish(b: Builder, op: OpReader) -> Outputs:
    x = op.input("X")
    if (values := _until_release_2(op, threshold=6.0, scale=6.0, offset=3.0)) is None:
        return {"Out": b.hardswish(x)}
    threshold, scale, offset = values
    return {"Out": b.divide(b.multiply(x, b.clip(b.add(x, offset), 0.0, threshold)), scale)}


@handler("relu6")
def relu6(b: Builder, op: OpReader) -> Outputs:
    x = op.input("X")
    values = _until_release_2(op, threshold=6.0)
    return {"Out": b.relu6(x) if values is None else b.clip(x, 0.0, values[0])}


@handler("swish")
def swish(b: Builder, op: OpReader) -> Outputs:
    x = op.input("X")
    values = _until_release_2(op, beta=1.0)
    return {"Out": b.swish(x) if values is None else b.multiply(x, b.sigmoid(b.scale(x, values[0])))}


@handler("soft_relu")
def soft_relu(b: Builder, op: OpReader) -> Outputs:
    threshold = op.attr("threshold", 40.0)
    return {"Out": b.softplus(b.clip(op.input("X"), -threshold, threshold), threshold=threshold)}


@handler("hard_shrink")
def hard_shrink(b: Builder, op: OpReader) -> Outputs:
    return {"Out": b.hardshrink(op.input("X"), threshold=op.attr("threshold", 0.5), inclusive=op.release == 3)}


@handler("leaky_relu")
def leaky_relu(b: Builder, op: OpReader) -> Outputs:
    """1.x computes max(x, alpha x), which is another function once alpha is above 1."""
    x = op.input("X")
    alpha = op.attr("alpha", 0.02)
    if op.release == 1 and alpha > 1:
        return {"Out": b.maximum(x, b.scale(x, alpha))}
    return {"Out": b.leaky_relu(x, negative_slope=alpha)}


@handler("mish")
def mish(b: Builder, op: OpReader) -> Outputs:
    """1.x has no threshold unless it is positive, and below its negative takes softplus to be exp."""
    x = op.input("X")
    threshold = op.attr("threshold", 20.0)
    if op.release == 1 and 0 < threshold < 20:  # from there on the two agree to the last bit
        soft = b.where(b.less_than(x, -threshold), b.exp(x), b.softplus(x, threshold=threshold))
        return {"Out": b.multiply(x, b.tanh(soft))}
    return {"Out": b.mish(x, threshold=math.inf if op.release == 1 else threshold)}


written_as("hard_swish", "pd.hardswish", x="X", given={"threshold": 6.0, "scale": 6.0, "offset": 3.0})
written_as("relu6", "pd.relu6", x="X", given={"threshold": 6.0})
written_as("swish", "pd.swish", x="X", given={"beta": 1.0})
written_as("leaky_relu", "pd.leaky_relu", x="X", negative_slope="alpha")
written_as("mish", "pd.mish", x="X")


@writer("pd.thresholded_relu")
def write_thresholded_relu(b: Builder, op: OpWriter) -> Written:
    if op.attrs["value"]:  # Paddle 2.6 always fills with zero
        is_below = b.less_equal(op["x"], op.attrs["threshold"])
        return b.where(is_below, b.full_like(op["x"], op.attrs["value"]), op["x"])
    return op.form("thresholded_relu", x="X", ignore=["value"])


@writer("pd.hardshrink")
def write_hardshrink(b: Builder, op: OpWriter) -> Written:
    if op.attrs["inclusive"]:
        return b.where(b.less_than(b.abs(op["x"]), op.attrs["threshold"]), b.full_like(op["x"], 0), op["x"])
    return op.form("hard_shrink", x="X", ignore=["inclusive"])
