"""On a GPU, lay out each layer's weights. cuBLAS takes plain matrices, so to pack one is to transpose it."""

from __future__ import annotations

from typing import Any

from newir.executor.compiler.fusion.layers import is_packable, resize_takes_an_epilogue, window_attrs
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program
from newir.ir.rewriter import apply_patterns, pattern

TAPS_FIRST = (2, 3, 1, 0)


@pattern("pd.conv2d", "pd.depthwise_conv2d")
def convolution_takes_taps_first(b: Builder, op: Operation) -> Any:
    if not is_packable(op, 4):
        return None
    x, filter = op.inputs
    attrs = window_attrs(op)
    algorithm = "depthwise" if attrs["filter"][1] == 1 < attrs["groups"] else "gemm"
    return b.call("fused.conv", x, b.transpose(filter, perm=TAPS_FIRST), None, algorithm=algorithm, **attrs)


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
    return b.call("fused.linear", x, weights, filter=(*weights.tensor.dims[::-1], 1, 1))


def lay_out_layers(program: Program) -> None:
    layers = [convolution_takes_taps_first, transposed_convolution_takes_taps_first, matmul_takes_an_epilogue]
    apply_patterns(program, [*layers, resize_takes_an_epilogue])
