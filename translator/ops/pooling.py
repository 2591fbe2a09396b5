"""Pooling."""

import math
from typing import Any

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.rules.windows import split_layout
from newir.ir.types import TensorType
from newir.support.errors import UnsupportedError
from newir.translator.reader import OpReader
from newir.translator.table import Mutable, Outputs, handler, row
from newir.translator.writer import OpWriter, Written, refuse, writer

row("spp", "pd.spp", x="X")


@handler("pool2d", "pool3d")
def pool(b: Builder, op: OpReader) -> Outputs:
    x = op.input("X")
    count = 2 if op.type == "pool2d" else 3
    attrs: dict[str, Any] = {
        **{name: op.attr(name, False) for name in ("ceil_mode", "global_pooling", "adaptive")},
        "kernel_size": op.mutable(attr="ksize"),
        "strides": op.ints("strides", [1] * count),
        "paddings": op.ints("paddings", [0] * count),
        "exclusive": op.attr("exclusive", True),
        "data_format": op.layout(),
        "pooling_type": op.attr("pooling_type"),
        "padding_algorithm": op.attr("padding_algorithm", "EXPLICIT"),
    }
    if attrs["adaptive"] and attrs["pooling_type"] == "max":
        return {"Out": leading_windows(b, op.type, x, attrs)}
    if op.release == 1 and _clips_divisor(attrs):
        # Paddle 1 divides by the whole window.
        attrs.update(pooling_type="lp", norm_type=1)
        sums = b.call(f"pd.lp_{op.type}", x, **attrs)
        return {"Out": b.divide(sums, math.prod(op.ints("ksize")))}
    return {"Out": b.call(f"pd.{op.type}", x, **attrs)}


def _clips_divisor(attrs: dict[str, Any]) -> bool:
    """Whether the op is an average with the padding, in which a window may overhang the padding that counts."""
    if attrs["pooling_type"] != "avg" or attrs["exclusive"] or attrs["adaptive"] or attrs["global_pooling"]:
        return False
    strides, paddings = attrs["strides"], attrs["paddings"]
    uneven = len(paddings) > len(strides) and paddings[::2] != paddings[1::2]
    return uneven or attrs["padding_algorithm"] == "SAME" or any(stride > 1 for stride in strides)


def leading_windows(b: Builder, op_type: str, x: Value, attrs: dict[str, Any]) -> Value:
    """Paddle's max kernel disregards `adaptive`: it slides a window of the output's size until the output is full."""
    sizes, layout = attrs["kernel_size"], attrs["data_format"]
    if attrs["global_pooling"]:
        sizes = isinstance(x.type, TensorType) and x.type.shape and split_layout(x.type.shape, layout)[2]
    if not isinstance(sizes, (list, tuple)) or None in sizes:
        raise UnsupportedError("adaptive max pooling needs an output size that is known before the run")
    room = [pad for size, stride in zip(sizes, attrs["strides"]) for pad in (0, (size - 1) * (stride + 1))]
    attrs.update(kernel_size=sizes, paddings=room, padding_algorithm="EXPLICIT", adaptive=False, global_pooling=False)
    out = b.call(f"pd.{op_type}", x, **attrs)
    return b.slice(out, [0] * len(sizes), sizes, axes=split_layout(range(len(sizes) + 2), layout)[2])


@writer("pd.pool2d", "pd.pool3d")
def write_pool(b: Builder, op: OpWriter) -> Written:
    """For adaptive max pooling, see `leading_windows`."""
    op_type = op.name.removeprefix("pd.")
    attrs = op.attrs
    if attrs["adaptive"] and attrs["pooling_type"] == "max":
        refuse(attrs["data_format"][1] != "C", "adaptive max pooling with the channels last")
        sizes = attrs["kernel_size"] if op_type == "pool3d" else op["kernel_size"].tensor.contents
        out: Value = b.call(f"pd.max_{op_type}_with_index", op["x"], kernel_size=sizes, adaptive=True)[0]
        return out
    return op.form(op_type, x="X", kernel_size=Mutable("ksize") if op_type == "pool2d" else "ksize")


@writer("pd.lp_pool2d", "pd.lp_pool3d")
def write_lp_pool(b: Builder, op: OpWriter) -> Written:
    """A sum is an average times the window's size, once the padding is real and no window overhangs it."""
    attrs = op.attrs
    sizes = op["kernel_size"].tensor.contents
    power = op.attrs["norm_type"]
    refuse(sizes is None or attrs["padding_algorithm"] == "SAME" or math.isinf(power), "op for this pooling")
    assert sizes is not None
    layout = attrs["data_format"]
    strides = attrs["strides"]
    paddings = attrs["paddings"]
    paddings = [0] * len(sizes) if attrs["padding_algorithm"] == "VALID" else paddings
    pairs = zip(paddings, paddings) if len(paddings) == len(sizes) else zip(paddings[::2], paddings[1::2])
    room = [
        pad
        for (before, after), step in zip(pairs, strides)
        for pad in (before, after + (step - 1) * attrs["ceil_mode"])
    ]
    x = op["x"] if power == 1 else b.pow(op["x"], y=power)
    x = b.pad(x, 0, paddings=[0, 0, *room, 0, 0] if layout[-1] == "C" else [0, 0, 0, 0, *room])
    window = {"kernel_size": sizes, "strides": strides, "paddings": [0] * len(sizes), "data_format": layout}
    sums = b.scale(b.call(f"pd.pool{len(sizes)}d", x, pooling_type="avg", **window), math.prod(sizes))
    return sums if power == 1 else b.pow(sums, y=1 / power)
