"""Multiply in bfloat16 in the layers that gain from it. Their inputs, sums and results stay float32."""

from __future__ import annotations

from newir.executor.compiler.fusion.ops import filter_of
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.rewriter import apply_patterns, pattern
from newir.kernels.windows import Filter

# Rounding a row costs about as much as the instruction saves on one vector of outputs, and a short product is
# mostly its epilogue. Both figures are from counts of instructions, and not from timings.
_MIN_OUTPUTS = 32
_MIN_DEPTH = 32
# Each channel that a depthwise layer gives has a large mean, so rounding it costs 2 to 4 times as much as elsewhere
# (measured in PP-OCRv4's recogniser). Only the deepest products, which gain the most, are worth that.
_MIN_DEPTH_AFTER_DEPTHWISE = 256


def _is_sensitive(op: Operation, f: Filter) -> bool:
    """A convolution of one pixel makes the gates of squeeze-and-excite, where an error scales a whole channel."""
    x = op.inputs[0]
    if op.name == "fused.conv" and (x.tensor.shape or ())[1:3] == (1, 1):
        return True
    before = x.producer("fused.conv")
    return before is not None and before.attrs["algorithm"] == "depthwise" and f.depth < _MIN_DEPTH_AFTER_DEPTHWISE


@pattern("fused.conv", "fused.linear")
def multiply_in_bfloat16(b: Builder, op: Operation) -> Value | None:
    """Winograd's algorithm saves more than bfloat16 would, and a depthwise layer waits for memory."""
    x, weights, *others = op.operands
    pack = weights.producer("fused.pack") if weights and weights.fixed else None
    f = filter_of(op.attrs["filter"], op.attrs)
    if pack is None or f.dot != "f32" or op.attrs.get("algorithm", "gemm") != "gemm":
        return None
    if f.outputs < _MIN_OUTPUTS or f.depth < _MIN_DEPTH or _is_sensitive(op, f):
        return None
    narrow = b.create(pack.definition, pack.operands, {**pack.attrs, "dot": "bf16"}).result
    return b.create(op.definition, [x, narrow, *others], {**op.attrs, "dot": "bf16"}).result


def use_bfloat16(program: Program) -> None:
    apply_patterns(program, [multiply_in_bfloat16])
