"""The ops that Paddle's inference optimiser writes for oneDNN: a plain op with its neighbours fused into it.

Each is taken apart again, so that newir's own fusion applies. oneDNN calls what follows the plain op its post-ops.
Their order is fixed: a residual, an activation, a scale, and then a change of shape.
"""

import math
from collections.abc import Callable, Collection

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.rules.shapes import axis_in
from newir.support.errors import UnsupportedError, require
from newir.translator.reader import OpReader
from newir.translator.table import TABLE, Entry, Handler, Outputs, handler

#: For the type of a plain op, its translation when something is fused into it. See `translator/fusions.py`.
FUSED_FORMS: dict[str, Entry] = {}


def _fuses(*plain_types: str, ignore: Collection[str] = ()) -> Callable[[Handler], Handler]:
    """Translate these plain ops when something is fused into them."""

    def register(translate: Handler) -> Handler:
        FUSED_FORMS.update(dict.fromkeys(plain_types, Entry(translate, ignore)))
        return translate

    return register


def _plain(b: Builder, op: OpReader, op_type: str) -> dict[str, Value]:
    """Translate the op as the plain one of this type, which leaves what is fused into it unread."""
    entry = TABLE[op_type]
    outputs = entry.translate(b, op.retyped(op_type, entry.ignore))
    return {slot: value for slot, value in outputs.items() if isinstance(value, Value)}


def _activated(b: Builder, op: OpReader, x: Value) -> Value:
    """Apply `fuse_activation`, whose two parameters mean what they do in oneDNN."""
    name = op.attr("fuse_activation", "")
    alpha = op.attr("fuse_alpha", 0.0)
    beta = op.attr("fuse_beta", 0.0)
    match name:
        case "":
            return x
        case "abs" | "sigmoid" | "sqrt" | "tanh" | "mish":
            result: Value = b.call(f"pd.{name}", x)
            return result
        case "relu" | "leaky_relu":
            return b.leaky_relu(x, negative_slope=alpha) if alpha else b.relu(x)
        case "relu6" if beta == 0:  # for oneDNN 2, alpha is the upper bound
            return b.clip(x, 0.0, alpha or 6.0)
        case "relu6" | "clip":
            return b.clip(x, alpha, beta)
        case "gelu" | "gelu_erf" | "gelu_tanh":
            return b.gelu(x, approximate=name == "gelu_tanh")
        case "swish":
            return b.swish(x) if alpha == 1 else b.multiply(x, b.sigmoid(b.scale(x, alpha)))
        case "hard_sigmoid":
            return b.hardsigmoid(x, slope=alpha, offset=beta)
        case "hard_swish":
            is_standard = math.isclose(alpha, 1 / 6, rel_tol=1e-6) and beta == 0.5
            if is_standard or alpha == beta == 0:  # oneDNN 2 has no parameters for it
                return b.hardswish(x)
            return b.multiply(x, b.hardsigmoid(x, slope=alpha, offset=beta))
    raise UnsupportedError(f"newir does not handle the attribute fuse_activation = {name!r}")


def _with_residual(b: Builder, op: OpReader, x: Value) -> Value:
    residual = op.optional("ResidualData")
    if op.attr("fuse_residual_connection", False):
        require(residual is not None, "fuse_residual_connection needs the input ResidualData")
    return x if residual is None else b.add(x, residual)


def _scaled(b: Builder, x: Value, factor: float) -> Value:
    return x if factor == 1 else b.scale(x, factor)


def _reshaped(b: Builder, op: OpReader, x: Value) -> Value:
    """Apply a fused `unsqueeze2` or `reshape2`. Unlike the plain op's, these axes all count in the result."""
    axes = op.ints("fused_unsqueeze2_axes", [])
    shape = op.ints("fused_reshape2_shape", [])
    if axes:
        return b.unsqueeze(x, sorted(axis_in(axis, x.tensor.rank + len(axes)) for axis in axes))
    return b.reshape(x, shape) if shape else x


def _post_ops(b: Builder, op: OpReader, x: Value) -> Value:
    x = _activated(b, op, x)
    x = _scaled(b, x, op.attr("fused_output_scale", 1.0))
    return _reshaped(b, op, x)


def _require_at(op: OpReader, value: float, *names: str) -> None:
    """Refuse the scales and shifts of oneDNN's int8 form, in a kernel that would apply them to floats too."""
    for name in names:
        if (found := op.attr(name, value)) != value:
            raise UnsupportedError(f"newir does not handle the attribute {name} = {found!r}")


_SCALES = ("Scale_x", "Scale_y", "Scale_out", "scale_x", "scale_y", "scale_out")
_CONVOLUTIONS = ("conv2d", "depthwise_conv2d", "conv3d", "conv2d_transpose")


@handler("fused_conv2d", "fused_conv3d", "conv2d_transpose_bias")
@_fuses(*_CONVOLUTIONS)
def convolution(b: Builder, op: OpReader) -> Outputs:
    out = _plain(b, op, op.type.removeprefix("fused_").removesuffix("_bias"))["Output"]
    if (bias := op.optional("Bias")) is not None:
        has_channels_last = op.layout().endswith("C")
        trailing_axes = 0 if has_channels_last else op.input("Filter").tensor.rank - 2
        out = b.add(out, b.reshape(bias, [-1, *[1] * trailing_axes]))
    return {"Output": _activated(b, op, _with_residual(b, op, out))}


@_fuses("fc")
def fully_connected(b: Builder, op: OpReader) -> Outputs:
    return {"Out": _post_ops(b, op, _with_residual(b, op, _plain(b, op, "fc")["Out"]))}


def _layout_changes(op: OpReader, tensor: str) -> tuple[list[int], list[int]]:
    """The shape and the permutation that are fused for the tensor X, Y or Out. JSON spells those in lower case."""
    shape, perm = (
        op.ints(f"fused_{kind}_{tensor}", []) + op.ints(f"fused_{kind}_{tensor.lower()}", [])
        for kind in ("reshape", "transpose")
    )
    require(bool(shape) == bool(perm), f"fused_reshape_{tensor} and fused_transpose_{tensor} go together")
    return shape, perm


def _factor(b: Builder, op: OpReader, slot: str) -> Value:
    shape, perm = _layout_changes(op, slot)
    return b.transpose(b.reshape(op.input(slot), shape), perm=perm) if shape else op.input(slot)


# One that was made from a `matmul` keeps that op's attributes beside its own.
@handler("fused_matmul", ignore=["alpha", "transpose_X", "transpose_Y"])
@_fuses("matmul", "matmul_v2")
def matmul(b: Builder, op: OpReader) -> Outputs:
    _require_at(op, 1.0, *_SCALES)
    _require_at(op, 0.0, "Scale_in_eltwise", "scale_in_eltwise")
    if op.type == "matmul":
        swap_x = op.attr("transpose_X", False)
        swap_y = op.attr("transpose_Y", False)
        alpha = op.attr("alpha", 1.0)
    else:
        swap_x = op.attr("trans_x", False)
        swap_y = op.attr("trans_y", False)
        alpha = op.attr("matmul_alpha" if op.type == "fused_matmul" else "alpha", 1.0)
    out = b.matmul(_factor(b, op, "X"), _factor(b, op, "Y"), transpose_x=swap_x, transpose_y=swap_y)
    out = _post_ops(b, op, _with_residual(b, op, _scaled(b, out, alpha)))
    shape, perm = _layout_changes(op, "Out")
    return {"Out": b.reshape(b.transpose(out, perm=perm), shape) if shape else out}


_ELEMENTWISE = [f"elementwise_{name}" for name in ("add", "sub", "mul", "div")]


@handler(*(f"fused_{name}" for name in _ELEMENTWISE))
@_fuses(*_ELEMENTWISE)
def elementwise(b: Builder, op: OpReader) -> Outputs:
    _require_at(op, 1.0, *_SCALES)
    return {"Out": _post_ops(b, op, _plain(b, op, op.type.removeprefix("fused_"))["Out"])}


@handler("fused_softplus")
@_fuses("softplus")
def softplus(b: Builder, op: OpReader) -> Outputs:
    return {"Out": _activated(b, op, _plain(b, op, "softplus")["Out"])}


@handler("fused_transpose", ignore=["data_format"])
@_fuses("transpose2", ignore=["data_format"])
def transpose(b: Builder, op: OpReader) -> Outputs:
    _require_at(op, 1.0, "scale")
    _require_at(op, 0.0, "shift")
    if (output_type := op.attr("output_data_type", "")) not in ("", "fp32"):
        raise UnsupportedError(f"newir does not handle the attribute output_data_type = {output_type!r}")
    x = op.input("X")
    if axes := op.ints("fused_squeeze2_axes", []):
        x = b.squeeze(x, axes)
    perm = op.ints("axis")
    return {"Out": _reshaped(b, op, b.transpose(x, perm=[axis_in(axis, len(perm)) for axis in perm]))}


@_fuses("batch_norm")
def batch_norm(b: Builder, op: OpReader) -> Outputs:
    outputs = _plain(b, op, "batch_norm")
    return outputs | {"Y": b.relu(outputs["Y"])} if op.attr("fuse_with_relu", False) else outputs
