"""On a GPU, multiply on the tensor cores. Operands are rounded to a narrow type; tensors and sums stay float32."""

from __future__ import annotations

from newir.executor.compiler.eligibility import takes_float32
from newir.executor.compiler.fusion.ops import filter_of, halves, matmul
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.passes.manager import Pass
from newir.ir.rewriter import apply_patterns, pattern
from newir.ir.types import MAX_KNOWN, U16
from newir.kernels.gpu.source import ALIGNMENT
from newir.kernels.windows import DotName

_HALVES = ("f16", "bf16")


def _stays_float32(op: Operation) -> bool:
    """A depthwise layer waits for memory. One of a single pixel makes gates, where an error scales a whole channel."""
    is_gates = op.name == "fused.conv" and (op.inputs[0].tensor.shape or ())[1:3] == (1, 1)
    return is_gates or op.attrs.get("algorithm") == "depthwise"


def _is_worth_rounding(operand: Value) -> bool:
    """A small operand gains nothing, and is often a table of coordinates."""
    type_ = operand.tensor
    return type_.shape is not None and (type_.size is None or type_.size > MAX_KNOWN)


def tensor_core_pass(dot: DotName) -> Pass:
    """Only a fixed weight is held in halves. All other products take TF32, which is as exact as either."""

    @pattern("fused.conv", "fused.conv_transpose", "fused.linear")
    def layer_takes_tensor_cores(b: Builder, op: Operation) -> Value | None:
        if op.attrs["dot"] != "f32" or _stays_float32(op):
            return None
        x, weights, *others = op.operands
        assert weights is not None
        has_vectors = filter_of(op.attrs["filter"], op.attrs).depth * U16.itemsize % ALIGNMENT == 0
        if dot in _HALVES and weights.fixed and has_vectors and op.name != "fused.conv_transpose":
            narrow = b.create(halves, [weights], {"dot": dot}).result
            return b.create(op.definition, [x, narrow, *others], {**op.attrs, "dot": dot}).result
        return b.create(op.definition, op.operands, {**op.attrs, "dot": "tf32"}).result

    @pattern("fused.attention")
    def attention_takes_tensor_cores(b: Builder, op: Operation) -> Value | None:
        if op.attrs["dot"] != "f32":
            return None
        return b.create(op.definition, op.operands, {**op.attrs, "dot": "tf32"}).result

    @pattern("pd.matmul")
    def product_takes_tensor_cores(b: Builder, op: Operation) -> Value | None:
        if op.is_fixed or not takes_float32(op) or not all(map(_is_worth_rounding, op.inputs)):
            return None
        return b.create(matmul, op.operands, {**op.attrs, "dot": "tf32"}).result

    def use_tensor_cores(program: Program) -> None:
        apply_patterns(program, [layer_takes_tensor_cores, attention_takes_tensor_cores, product_takes_tensor_cores])

    return use_tensor_cores
