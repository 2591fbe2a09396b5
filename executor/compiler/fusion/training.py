"""Rewrite the heavy ops of a training step into ops that have kernels."""

from __future__ import annotations

from typing import Any

from newir.executor.compiler.eligibility import is_float32
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program
from newir.ir.ops.convolution import conv_windows
from newir.ir.ops.normalization import uses_stored_statistics
from newir.ir.rewriter import apply_patterns, pattern
from newir.ir.rules.windows import split_layout


@pattern("pd.batch_norm")
def batch_statistics_are_means(b: Builder, op: Operation) -> Any:
    """Where each channel is sure to have several values, since a single one passes through."""
    x, mean, variance, scale, bias = op.operands
    attrs = op.attrs
    assert x is not None
    if uses_stored_statistics(attrs) or x.tensor.shape is None or not all(is_float32(v.type) for v in op.inputs):
        return None
    batch, _, pixels = split_layout(range(x.tensor.rank), attrs["data_format"])
    axes = [batch, *pixels]
    if all((x.tensor.dims[axis] or 1) == 1 for axis in axes):
        return None

    def spread(vector: Any) -> Any:
        return b.reshape(vector, [-1] + [1] * len(pixels)) if attrs["data_format"] == "NCHW" else vector

    def running(old: Any, new: Any) -> Any:
        return b.add(b.multiply(old, attrs["momentum"]), b.multiply(new, 1 - attrs["momentum"]))

    centre = b.mean(x, axes)
    centred = b.subtract(x, spread(centre))
    squares = b.mean(b.square(centred), axes)
    inverse = b.rsqrt(b.add(squares, attrs["epsilon"]))
    out = b.multiply(centred, spread(b.multiply(inverse, scale) if scale else inverse))
    return b.add(out, spread(bias)) if bias else out, running(mean, centre), running(variance, squares), centre, inverse


@pattern("pd.conv2d_transpose")
def unit_stride_is_a_convolution(b: Builder, op: Operation) -> Any:
    """By the flipped filter, which opens Winograd's algorithm to the gradient of a 3x3 layer's input."""
    x, filter = op.inputs[:2]
    attrs = op.attrs
    shape = op.result.tensor.shape
    if filter.fixed or not filter.tensor.size or not is_float32(x.type) or shape is None or x.tensor.shape is None:
        return None
    if attrs["strides"] != (1, 1) or attrs["dilations"] != (1, 1) or attrs["padding_algorithm"] != "EXPLICIT":
        return None
    inputs, outputs, *sizes = filter.tensor.dims
    groups = attrs["groups"]
    layout = attrs["data_format"]
    is_depthwise = (inputs, outputs) == (groups, 1)
    if any(size.tensor.contents is None for size in op.inputs[2:]) or (groups > 1 and not is_depthwise):
        return None
    extents = split_layout(x.tensor.dims, layout)[2]
    paddings = [w.span - 1 - pad for w in conv_windows(extents, sizes, attrs) for pad in (w.before, w.after)]
    if min(paddings) < 0 or None in extents:
        return None
    flipped = b.flip(filter if groups > 1 else b.transpose(filter, perm=[1, 0, 2, 3]), axis=[2, 3])
    return b.conv2d(x, flipped, paddings=paddings, groups=groups, data_format=layout)


def expand_training(program: Program) -> None:
    apply_patterns(program, [batch_statistics_are_means, unit_stride_is_a_convolution])
