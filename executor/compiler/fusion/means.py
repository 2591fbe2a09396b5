"""Take an image's mean before a 1x1 convolution that widens it, as where squeeze-and-excite follows one.

The mean then reads fewer channels. The gates are also known before the wide image is, so its epilogue can apply them.
"""

from __future__ import annotations

import math

from newir.executor.compiler.fusion.ops import filter_of
from newir.executor.compiler.image_sizes import ImageSizes
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.formulas import IDENTITY
from newir.ir.rewriter import apply_patterns, pattern

_LEAST_WIDENING = 2


def _is_global_mean(op: Operation) -> bool:
    attrs = op.attrs
    is_global = attrs["global_pooling"] != attrs["adaptive"] and (op.result.tensor.shape or ())[1:3] == (1, 1)
    return is_global and attrs["pooling_type"] == "avg" and attrs["data_format"] == "NHWC"


def _without_bias(value: Value) -> tuple[Value, Value | None]:
    """A bias has one number for each channel."""
    adding = value.producer("pd.add")
    if adding is None:
        return value, None
    x, bias = adding.inputs
    is_bias = bias.fixed and bias.tensor.rank in range(1, 5) and bias.tensor.size == bias.tensor.dims[-1]
    return (x, bias) if is_bias else (value, None)


def _widens(conv: Operation, pixels: int) -> bool:
    """The weights are read a second time, so they must be smaller than the wide image."""
    attrs = conv.attrs
    f = filter_of(attrs["filter"], attrs)
    is_pointwise = f.is_pointwise and not any(attrs["paddings"])
    is_plain = f.dot == "f32" and attrs["formula"] is IDENTITY and conv.optional("gates") is None
    return is_pointwise and is_plain and conv.inputs[1].fixed and f.inputs <= min(f.outputs // _LEAST_WIDENING, pixels)


def average_early(program: Program) -> None:
    sizes = ImageSizes(program)

    @pattern("pd.pool2d")
    def mean_of_a_product(b: Builder, op: Operation) -> Value | None:
        image, kernel_size = op.inputs
        wide, bias = _without_bias(image)
        conv = wide.producer("fused.conv")
        if conv is None or not _is_global_mean(op) or not _widens(conv, math.prod(sizes.extents(wide))):
            return None
        narrow, *others = conv.operands
        mean = b.rebuild(conv, [b.rebuild(op, [narrow, kernel_size]), *others])
        return mean if bias is None else b.add(mean, bias)

    apply_patterns(program, [mean_of_a_product])
