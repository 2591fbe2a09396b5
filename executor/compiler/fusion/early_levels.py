"""Quantise as early as possible, and in few steps, so that layers write levels and floats stay out of memory."""

from __future__ import annotations

from typing import Any

from newir.executor.compiler.fusion.affine import split_fixed
from newir.executor.runtime.failures import TO_LAST
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.rewriter import apply_patterns, pattern
from newir.kernels.cpu.tile import STEM_INPUTS


def _requantized(b: Builder, op: Operation, x: Value, **changes: Any) -> Value:
    """The quantiser `op`, of another tensor."""
    return b.create(op.definition, [x, *op.inputs[1:]], {**op.attrs, **changes}).result


def _only_for(op: Operation, *names: str) -> Operation | None:
    """The producer of the op's first operand, if it has one of these names, and nothing else needs it."""
    x = op.inputs[0]
    return x.producer(*names) if len(x.users) == 1 else None


@pattern("fused.quantize")
def relu_is_a_lowest_level(b: Builder, op: Operation) -> Value | None:
    relu = _only_for(op, "pd.relu")
    return _requantized(b, op, relu.inputs[0], low=max(op.attrs["low"], 0)) if relu else None


@pattern("fused.quantize")
def one_multiply_add_before_rounding(b: Builder, op: Operation) -> Value | None:
    """Steps, biases, stretches and the quantiser's factor add up to more work than a light layer's own."""
    x, *factor = op.inputs
    if not all(each.fixed for each in factor):
        return None
    steps = [("pd.multiply", each) for each in factor]
    while len(x.users) == 1 and (step := x.producer("pd.multiply", "pd.add")) and (pair := split_fixed(step)):
        x, term = pair
        steps.insert(0, (step.name, term))
    if len(steps) < 2 or [name for name, _ in steps] == ["pd.multiply", "pd.add"]:
        return None
    gain: Value | None = None
    offset: Value | None = None
    for name, term in steps:
        if name == "pd.multiply":
            gain = b.multiply(gain, term) if gain else term
            offset = b.multiply(offset, term) if offset else None
        else:
            offset = b.add(offset, term) if offset else term
    x = b.multiply(x, gain) if gain else x
    x = b.add(x, offset) if offset else x
    return b.create(op.definition, [x], dict(op.attrs)).result


@pattern("fused.quantize")
def quantize_before_max_pool(b: Builder, op: Operation) -> Any:
    """Rounding keeps the order of numbers, so the layer before the pool can write levels."""
    pool = _only_for(op, "pd.pool2d")
    if pool is None or not all(factor.fixed for factor in op.inputs[1:]) or not _pools_whole_windows(pool):
        return None
    attrs = {name: pool.attrs[name] for name in ("strides", "paddings", "padding_algorithm")}
    return b.call("fused.max_pool", _requantized(b, op, pool.inputs[0]), window=pool.inputs[1].tensor.contents, **attrs)


def _pools_whole_windows(pool: Operation) -> bool:
    """Whether it takes the maximum of sliding windows, none of which lies wholly in the padding."""
    attrs = pool.attrs
    window = pool.inputs[1].tensor.contents
    if attrs["pooling_type"] != "max" or attrs["data_format"] != "NHWC" or pool.result.tensor.dims[3] is None:
        return False
    if window is None or attrs["global_pooling"] or attrs["adaptive"] or attrs["ceil_mode"]:
        return False
    return bool(max(attrs["paddings"]) < min(window))


@pattern("pd.transpose")
def transpose_before_quantizing(b: Builder, op: Operation) -> Value | None:
    """Floats are transposed by whole vectors, and bytes one at a time. A stem reads its few planes as they lie."""
    quantizer = _only_for(op, "fused.quantize")
    if op.attrs["perm"] == TO_LAST and op.result.tensor.dims[3] in range(STEM_INPUTS + 1):
        return None
    if quantizer is None or quantizer.inputs[0].tensor.shape != quantizer.result.tensor.shape:
        return None
    return _requantized(b, quantizer, b.transpose(quantizer.inputs[0], perm=op.attrs["perm"]))


def quantize_early(program: Program) -> None:
    moves = [quantize_before_max_pool, transpose_before_quantizing, relu_is_a_lowest_level]
    apply_patterns(program, [*moves, one_multiply_add_before_rounding])
