"""Multiply in bfloat16 in the layers that gain from it. Their inputs, sums and results stay float32."""

from __future__ import annotations

from newir.executor.compiler.fusion.ops import filter_of
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.rewriter import apply_patterns, pattern

# Rounding a row costs about as much as the instruction saves on one vector of outputs, and a short product is
# mostly its epilogue. Both figures are from counts of instructions, and not from timings.
_MIN_OUTPUTS = 32
_MIN_DEPTH = 32


@pattern("fused.conv", "fused.linear")
def multiply_in_bfloat16(b: Builder, op: Operation) -> Value | None:
    """Winograd's algorithm saves more than bfloat16 would, and a depthwise layer waits for memory."""
    x, weights, *others = op.operands
    pack = weights.producer("fused.pack") if weights and weights.fixed else None
    f = filter_of(op.attrs["filter"], op.attrs)
    if pack is None or f.dot != "f32" or op.attrs.get("algorithm", "gemm") != "gemm":
        return None
    if f.outputs < _MIN_OUTPUTS or f.depth < _MIN_DEPTH:
        return None
    narrow = b.create(pack.definition, pack.operands, {**pack.attrs, "dot": "bf16"}).result
    return b.create(op.definition, [x, narrow, *others], {**op.attrs, "dot": "bf16"}).result


def use_bfloat16(program: Program) -> None:
    apply_patterns(program, [multiply_in_bfloat16])
