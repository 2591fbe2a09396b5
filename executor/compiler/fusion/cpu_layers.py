"""On the CPU, give each convolution, and each product with a weight, its algorithm and its packed filter."""

from __future__ import annotations

import math
from typing import Any

from newir.executor.compiler.fusion.layers import is_packable, resize_takes_an_epilogue, window_attrs
from newir.executor.compiler.fusion.ops import filter_of, transposed_filter_of
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.rewriter import apply_patterns, pattern
from newir.kernels.cpu.convolution import algorithms
from newir.kernels.cpu.deconvolution import phases, plain_filter
from newir.kernels.cpu.target import current_target
from newir.kernels.windows import DotName

# Weights that change are packed on every run, which has to pay for itself.
_MAX_TRANSFORMED = 128 * 128  # pairs of channels
_MIN_WEIGHTS, _MIN_ROWS = 64 * 64, 64


def packed(b: Builder, filter: Value, algorithm: str = "gemm", groups: int = 1, dot: DotName = "f32") -> Any:
    target = current_target()
    assert target is not None
    return b.call("fused.pack", filter, algorithm=algorithm, target=target.name, groups=groups, dot=dot)


@pattern("pd.conv2d")
def single_output_is_depthwise(b: Builder, op: Operation) -> Any:
    """One filter would fill one lane of a vector. Depthwise, then summed over the channels, it fills them all."""
    if not is_packable(op, 4) or op.attrs["groups"] != 1:
        return None
    (x, filter), (outputs, channels, *window) = op.inputs, op.inputs[1].tensor.dims
    if outputs != 1 or (channels or 0) < 8 or window == [1, 1]:
        return None
    terms = b.depthwise_conv2d(x, b.transpose(filter, perm=[1, 0, 2, 3]), **{**op.attrs, "groups": channels})
    return b.conv2d(terms, b.full(shape=[1, channels, 1, 1], value=1.0), data_format="NHWC")


@pattern("pd.conv2d", "pd.depthwise_conv2d")
def pack_convolution(b: Builder, op: Operation) -> Any:
    if not is_packable(op, 4):
        return None
    (x, filter), attrs = op.inputs, window_attrs(op)
    algorithm = algorithms(f := filter_of(attrs["filter"], attrs))[0]
    if algorithm == "winograd" and not filter.fixed and f.inputs * f.outputs > _MAX_TRANSFORMED:
        algorithm = "gemm"
    return b.call("fused.conv", x, packed(b, filter, algorithm, attrs["groups"]), None, algorithm=algorithm, **attrs)


@pattern("pd.conv2d_transpose")
def pack_transposed_convolution(b: Builder, op: Operation) -> Any:
    if not is_packable(op, 4):
        return None
    x, filter, output_size = op.operands
    attrs = window_attrs(op)
    f = transposed_filter_of(attrs["filter"], attrs)
    plain = plain_filter(f)
    rows, columns = phases(f)
    # Tap `t * phases + p` of an axis is phase `p`'s tap `t`, counted from the far end of its plain window.
    split = b.reshape(filter, [f.groups, f.inputs, f.outputs, plain.y.size, rows, plain.x.size, columns])
    ordered = b.transpose(b.reverse(split, [3, 5]), perm=[0, 4, 6, 2, 1, 3, 5])
    weights = b.reshape(ordered, [f.groups * plain.outputs, f.inputs, plain.y.size, plain.x.size])
    return b.call("fused.conv_transpose", x, packed(b, weights, groups=f.groups), output_size, **attrs)


def _repays_packing(op: Operation) -> bool:
    (x, weights), rows = op.inputs, (op.result.tensor.shape or ())[:-1]
    if not rows or x.fixed or (op.attrs["transpose_x"] and len(rows) > 1):
        return False
    return (weights.tensor.size or 0) >= _MIN_WEIGHTS and math.prod(n or _MIN_ROWS for n in rows) >= _MIN_ROWS


@pattern("pd.matmul")
def pack_matmul(b: Builder, op: Operation) -> Any:
    x, weights = op.inputs
    if not is_packable(op, 2) or x.tensor.shape is None:
        return None
    is_worthwhile = not op.attrs["transpose_x"] if weights.fixed else _repays_packing(op)
    if not is_worthwhile:
        return None
    x = b.transpose(x, perm=[1, 0]) if op.attrs["transpose_x"] else x
    filter = b.unsqueeze(weights if op.attrs["transpose_y"] else b.transpose(weights, perm=[1, 0]), [2, 3])
    return b.call("fused.linear", x, packed(b, filter), filter=filter.tensor.shape)


def pack_layers(program: Program) -> None:
    apply_patterns(
        program,
        [
            single_output_is_depthwise,
            pack_convolution,
            pack_transposed_convolution,
            pack_matmul,
            resize_takes_an_epilogue,
        ],
    )
