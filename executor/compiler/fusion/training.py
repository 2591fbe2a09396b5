"""Rewrite the heavy ops of a training step into ops that have kernels."""

from __future__ import annotations

from typing import Any

from newir.executor.compiler.eligibility import is_float32, is_image
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.ops.convolution import conv_windows
from newir.ir.ops.normalization import uses_stored_statistics
from newir.ir.rewriter import apply_patterns, pattern
from newir.ir.rules.windows import split_layout


@pattern("pd.batch_norm")
def batch_statistics_are_means(b: Builder, op: Operation) -> Any:
    """A channel with a single value passes through. If only the run can tell, each channel's terms are chosen then."""
    x, mean, variance, scale, bias = op.operands
    attrs = op.attrs
    assert x is not None
    if uses_stored_statistics(attrs) or x.tensor.shape is None or not all(is_float32(v.type) for v in op.inputs):
        return None
    batch, _, pixels = split_layout(range(x.tensor.rank), attrs["data_format"])
    axes = [batch, *pixels]
    if all(x.tensor.dims[axis] == 1 for axis in axes):
        return None
    may_be_single = all((x.tensor.dims[axis] or 1) == 1 for axis in axes)
    is_single = b.equal(b.numel(x), b.numel(mean)) if may_be_single else None

    def unless_single(vector: Any, alone: Any) -> Any:
        if is_single is None:
            return vector
        return b.where(is_single, alone if isinstance(alone, Value) else b.full_like(vector, alone), vector)

    def spread(vector: Any) -> Any:
        return b.reshape(vector, [-1] + [1] * len(pixels)) if attrs["data_format"] == "NCHW" else vector

    def running(old: Any, new: Any) -> Any:
        mixed = b.add(b.multiply(old, attrs["momentum"]), b.multiply(new, 1 - attrs["momentum"]))
        return unless_single(mixed, old)

    centre = b.mean(x, axes)
    centre = unless_single(centre if x.tensor.size else b.call("fused.statistic", centre, b.numel(x)), 0)
    centred = b.subtract(x, spread(centre))
    squares = b.mean(b.square(centred), axes)
    inverse = b.rsqrt(b.add(squares, attrs["epsilon"]))
    out = b.multiply(centred, spread(unless_single(b.multiply(inverse, scale) if scale else inverse, 1)))
    out = b.add(out, spread(unless_single(bias, 0))) if bias else out
    return out, running(mean, centre), running(variance, squares), centre, unless_single(inverse, 0)


@pattern("pd.conv_image_grad")
def image_gradient_is_transposed(b: Builder, op: Operation) -> Any:
    """For images of any size, if the window is such that a transposed convolution can give each of them."""
    filter, responses, shape = op.inputs
    attrs = {name: value for name, value in op.attrs.items() if name != "transposed"}
    if not (is_image(responses) and filter.tensor.size) or op.attrs["transposed"]:
        return None
    layout = attrs["data_format"]
    if attrs["padding_algorithm"] == "SAME" or None not in split_layout(op.result.tensor.dims, layout)[2]:
        return None
    if attrs["strides"] == (1, 1):
        return b.conv2d_transpose(responses, filter, None, **attrs)
    windows = conv_windows([None, None], filter.tensor.dims[2:], attrs)
    rooms = [(1 + w.before + w.after - w.span, w.stride) for w in windows]  # around an image of one pixel
    if any(room < 0 or room % stride for room, stride in rooms):
        return None
    first = 2 if layout == "NCHW" else 1
    return b.conv2d_transpose(responses, filter, b.slice(shape, [first], [first + 2], axes=[0]), **attrs)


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
    if min(paddings) < 0:
        return None
    flipped = b.flip(filter if groups > 1 else b.transpose(filter, perm=[1, 0, 2, 3]), axis=[2, 3])
    return b.conv2d(x, flipped, paddings=paddings, groups=groups, data_format=layout)


def expand_training(program: Program) -> None:
    apply_patterns(program, [batch_statistics_are_means, image_gradient_is_transposed, unit_stride_is_a_convolution])
