"""On a GPU, lay out each layer's weights. The kernels take plain arrays, so to pack one is to transpose it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from newir.executor.compiler.fusion.layers import is_packable, resize_takes_an_epilogue, window_attrs
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.rewriter import apply_patterns, pattern

TAPS_FIRST = (2, 3, 1, 0)


def _by_output(b: Builder, weights: Value, perm: Sequence[int]) -> Value:
    """`[outputs, taps, inputs]`, so that the terms of each sum are neighbours in memory."""
    turned = b.transpose(weights, perm=perm)
    outputs, *_, inputs = turned.tensor.dims
    laid_out: Value = b.reshape(turned, [outputs, -1, inputs])
    return laid_out


@pattern("pd.conv2d", "pd.depthwise_conv2d")
def convolution_takes_its_layout(b: Builder, op: Operation) -> Any:
    if not is_packable(op, 4):
        return None
    x, filter = op.inputs
    attrs = window_attrs(op)
    if attrs["filter"][1] == 1 < attrs["groups"]:
        return b.call("fused.conv", x, b.transpose(filter, perm=TAPS_FIRST), None, algorithm="depthwise", **attrs)
    return b.call("fused.conv", x, _by_output(b, filter, (0, 2, 3, 1)), None, algorithm="gemm", **attrs)


@pattern("pd.conv2d_transpose")
def transposed_convolution_takes_taps_first(b: Builder, op: Operation) -> Any:
    if not is_packable(op, 4):
        return None
    x, filter, output_size = op.operands
    return b.call("fused.conv_transpose", x, b.transpose(filter, perm=TAPS_FIRST), output_size, **window_attrs(op))


@pattern("pd.matmul")
def matmul_takes_an_epilogue(b: Builder, op: Operation) -> Any:
    if not is_packable(op, 2) or op.attrs["transpose_x"] or op.inputs[0].tensor.shape is None:
        return None
    x, weights = op.inputs
    weights = b.transpose(weights, perm=[1, 0]) if op.attrs["transpose_y"] else weights
    filter = (*weights.tensor.dims[::-1], 1, 1)
    laid_out = _by_output(b, weights, (1, 0)) if weights.fixed else weights  # one that changes is read where it lies
    return b.call("fused.linear", x, laid_out, filter=filter)


def lay_out_layers(program: Program) -> None:
    layers = [convolution_takes_its_layout, transposed_convolution_takes_taps_first, matmul_takes_an_epilogue]
    apply_patterns(program, [*layers, resize_takes_an_epilogue])
