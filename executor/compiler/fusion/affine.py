"""Fold batch norm, and other products and sums with weights, into the layer before them."""

from __future__ import annotations

from newir.executor.compiler.eligibility import is_float32, only_first_is_used
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.ops.convolution import conv_windows
from newir.ir.ops.normalization import uses_stored_statistics
from newir.ir.rewriter import apply_patterns, pattern
from newir.ir.rules.shapes import axes_in, with_rank, without
from newir.ir.rules.windows import split_layout

CONVOLUTIONS = ("pd.conv2d", "pd.depthwise_conv2d", "pd.conv2d_transpose")


def split_fixed(op: Operation | None) -> tuple[Value, Value] | None:
    """A commutative op's computed operand, if nothing else uses that, and its fixed one."""
    if op is None or not is_float32(op.result.type):
        return None
    x, y = op.inputs
    x, y = (y, x) if x.fixed else (x, y)
    return (x, y) if y.fixed and not x.fixed and len(x.users) == 1 else None


def _layer(value: Value) -> Operation | None:
    """The convolution or matrix product with fixed weights that makes `value`."""
    op = value.producer(*CONVOLUTIONS, "pd.matmul")
    return op if op and op.inputs[1].fixed and op.inputs[1].tensor.size else None


@pattern("pd.batch_norm")
def batch_norm_is_affine(b: Builder, op: Operation) -> Value | None:
    """With stored statistics, it is `x * factor + offset`."""
    x, mean, variance, scale, bias = op.operands
    assert x is not None
    has_fixed_terms = uses_stored_statistics(op.attrs) and all(value.fixed for value in op.inputs[1:])
    if not has_fixed_terms or not only_first_is_used(op):
        return None
    if x.tensor.shape is None or not all(is_float32(value.type) for value in op.inputs):
        return None
    trailing = x.tensor.rank - 2 if op.attrs["data_format"] == "NCHW" else 0
    factor, offset = b.call(
        "fused.batch_norm_terms", mean, variance, scale, bias, epsilon=op.attrs["epsilon"], trailing=trailing
    )
    return b.add(b.multiply(x, factor), offset)


@pattern("pd.scale")
def scale_is_affine(b: Builder, op: Operation) -> Value | None:
    x = op.operand("x")
    factor = op.operand("scale").tensor.item
    bias = op.attrs["bias"]
    if factor is None or x.fixed or not is_float32(x.type):
        return None
    if bias and not op.attrs["bias_after_scale"]:
        x = b.add(x, bias)
        bias = 0
    x = x if factor == 1 else b.multiply(x, factor)
    return b.add(x, bias) if bias else x


@pattern("pd.add")
def merge_biases(b: Builder, op: Operation) -> Value | None:
    """`(layer + first) + second` is `layer + (first + second)`."""
    if not (outer := split_fixed(op)) or not (inner := split_fixed(outer[0].producer("pd.add"))):
        return None
    layer, first = inner
    second = outer[1]
    return b.add(layer, b.add(first, second)) if _layer(layer) else None


def _filter_shape(layer: Operation, factor: Value) -> list[int] | None:
    """The shape in which `factor` scales the layer's weights, if it has one number for each output channel."""
    shape = factor.tensor.shape
    result = layer.result.tensor.shape
    weights = layer.inputs[1].tensor
    if shape is None or result is None or len(shape) > len(result) or weights.rank < 2:
        return None
    if factor.tensor.size == 1:
        return [1]
    axis = 1 if layer.attrs.get("data_format") == "NCHW" else len(result) - 1
    shape = with_rank(shape, len(result))
    if shape[axis] is None or shape[axis] != result[axis] or any(dim != 1 for dim in without(shape, axis)):
        return None
    if layer.name == "pd.matmul":
        return [-1, 1] if layer.attrs["transpose_y"] else [-1]
    if layer.name == "pd.conv2d_transpose":
        return [-1, 1, 1] if layer.attrs["groups"] == 1 else None
    return [-1, 1, 1, 1]


def _scaled_layer(b: Builder, result: Value, factor: Value) -> Value | None:
    """`result * factor`, if a layer makes `result` and its weights can take the factor."""
    if not (layer := _layer(result)) or not (shape := _filter_shape(layer, factor)):
        return None
    x, weights, *rest = layer.operands
    at_layer = Builder(b.block, b.before, layer.location)
    return at_layer.rebuild(layer, [x, b.multiply(weights, b.reshape(factor, shape)), *rest], layer.result.type)


@pattern("pd.multiply")
def scale_weights(b: Builder, op: Operation) -> Value | None:
    """`layer(x, w) * factor` is `layer(x, w * factor)`."""
    pair = split_fixed(op)
    return _scaled_layer(b, *pair) if pair else None


@pattern("pd.multiply")
def scale_bias(b: Builder, op: Operation) -> Value | None:
    """`(layer(x, w) + bias) * factor` is `layer(x, w * factor) + bias * factor`."""
    if not (outer := split_fixed(op)) or not (inner := split_fixed(outer[0].producer("pd.add"))):
        return None
    result, bias = inner
    factor = outer[1]
    scaled = _scaled_layer(b, result, factor)
    return b.add(scaled, b.multiply(bias, factor)) if scaled else None


@pattern("pd.slice")
def crop_before_bias(b: Builder, op: Operation) -> Value | None:
    """Next to its convolution, the crop may become less padding."""
    biased, *bounds = op.inputs
    if len(biased.users) > 1 or op.attrs["decrease_axis"] or not (pair := split_fixed(biased.producer("pd.add"))):
        return None
    result, bias = pair
    if not result.producer(*CONVOLUTIONS) or bias.tensor.shape is None or len(biased.tensor.shape or ()) != 4:
        return None
    if any(with_rank(bias.tensor.shape, 4)[axis] != 1 for axis in axes_in(op.attrs["axes"], 4)):
        return None
    return b.add(b.rebuild(op, [result, *bounds]), bias)


@pattern("pd.slice")
def crop_is_less_padding(b: Builder, op: Operation) -> Value | None:
    """A slice of a convolution's rows or columns, as in EfficientNet's stand-in for TensorFlow's padding."""
    result, starts, ends = op.inputs
    layer = result.producer("pd.conv2d", "pd.depthwise_conv2d")
    if layer is None or not _layer(result) or len(result.users) > 1 or op.attrs["decrease_axis"]:
        return None
    x, filter = layer.inputs
    if layer.attrs["padding_algorithm"] != "EXPLICIT":
        return None
    if None in (
        x.tensor.shape,
        starts.tensor.contents,
        ends.tensor.contents,
    ):
        return None
    _, _, axes = split_layout(range(4), layer.attrs["data_format"])
    bounds = dict(zip(axes_in(op.attrs["axes"], 4), zip(starts.tensor.contents or (), ends.tensor.contents or ())))
    extents = [x.tensor.dims[axis] for axis in axes]
    if not bounds.keys() <= {*axes} or not all(extents):
        return None
    paddings = []
    for axis, extent, window in zip(axes, extents, conv_windows(extents, filter.tensor.dims[2:], layer.attrs)):
        assert extent is not None
        kept = range(window.positions(extent))[slice(*bounds.get(axis, (0, None)))]
        before = window.before - kept.start * window.stride
        after = max((len(kept) - 1) * window.stride + window.span - extent - before, 0)
        if not kept or before < 0 or window._replace(before=before, after=after).positions(extent) != len(kept):
            return None
        paddings += [before, after]
    b.location = layer.location
    return b.rebuild(layer, layer.operands, paddings=paddings)


def fold_affine(program: Program) -> None:
    crops = [crop_before_bias, crop_is_less_padding]
    apply_patterns(program, [*crops, batch_norm_is_affine, scale_is_affine, scale_bias, merge_biases, scale_weights])
