"""Bring Paddle's forms of a quantised model to one, in which levels are integer tensors.

Whichever ops the file uses, an activation becomes `fused.quantize`, a weight becomes an int8 tensor, and what reads
either reads `fused.levels` times a step. The layers stay float ops, so that batch norms are folded into the steps and
channels are moved last by the usual passes. `integer_layers` then gives them their integer kernels.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from newir.executor.compiler.eligibility import is_float32, only_first_is_used
from newir.executor.compiler.fusion.integer_layers import LAYERS, MOVES
from newir.executor.compiler.fusion.level_ops import are_levels
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.ops.quantization import TINY_SCALE, RoundType, abs_max, aligned, levels_of, top_level
from newir.ir.rewriter import Pattern, apply_patterns, pattern
from newir.ir.types import F32, I8, Array, DType

#: The quantisers that find their own scale, and those that are given one.
MEASURING = tuple(
    f"pd.fake_{kind}{verb}_abs_max" for kind in ("", "channel_wise_") for verb in ("quantize", "quantize_dequantize")
)
STORING = (
    "pd.fake_quantize_moving_average_abs_max",
    "pd.fake_quantize_dequantize_moving_average_abs_max",
    "pd.fake_quantize_range_abs_max",
    "pd.quantize_linear",
)
_DEQUANTIZERS = (
    "pd.dequantize_linear",
    "pd.fake_dequantize_max_abs",
    "pd.dequantize_abs_max",
    "pd.fake_channel_wise_dequantize_max_abs",
)


class _Grid(NamedTuple):
    """The levels of a quantiser. A negative axis means one scale for the whole tensor."""

    axis: int
    top: int
    round_type: RoundType


def _grid(op: Operation) -> _Grid | None:
    """None if the quantiser's levels cannot be held in a byte, or it is still learning its scale."""
    x = op.inputs[0]
    top = op.attrs["qmax"] if "qmax" in op.attrs else top_level(op.attrs["bit_length"])
    grid = _Grid(op.attrs.get("quant_axis", -1), top, op.attrs["round_type"])
    if not is_float32(x.type) or x.tensor.shape is None or not 0 < top <= 127 or op.attrs.get("only_observer"):
        return None
    if op.name in STORING and not (op.attrs["is_test"] and op.inputs[1].fixed):
        return None
    return grid if x.fixed or grid.axis < 0 else None


def _quantized(b: Builder, x: Value, scale: Value, grid: _Grid, dtype: DType) -> Value:
    """The arithmetic is that of `levels_of`. Where that clips to the scale, this clips to the top level."""
    scale = aligned(b, b.call("fused.checked_scale", scale) if scale.fixed else scale, x, grid.axis)
    is_tiny = b.less_equal(scale, TINY_SCALE)
    if grid.round_type == 0:
        factor = b.multiply(b.reciprocal(b.where(is_tiny, b.add(scale, 1e-6), scale)), grid.top)
    else:
        factor = b.where(is_tiny, b.constant(0, F32), b.multiply(b.reciprocal(scale), grid.top))
    low = -grid.top - (grid.round_type == 0)
    ties = "away" if grid.round_type == 1 else "even"
    levels: Value = b.call("fused.quantize", x, factor, low=low, high=grid.top, ties=ties, dtype=dtype)
    return levels


def _dequantized(b: Builder, x: Value, scale: Value, axis: int, top: float) -> Value:
    """One product, which later passes can fold, in place of a product and a quotient."""
    return b.multiply(x, b.divide(aligned(b, scale, x, axis), top))


@pattern("pd.quantize_linear", "pd.dequantize_linear")
def drop_observer(b: Builder, op: Operation) -> Value | None:
    return op.inputs[0] if op.attrs["only_observer"] and only_first_is_used(op) else None


class _Patterns(NamedTuple):
    """`dtype` holds the levels of activations. `read` gives a fixed value's elements, if they can be had."""

    dtype: DType
    read: Callable[[Value], Array] | None

    def quantizer_gives_integers(self, b: Builder, op: Operation) -> list[Value] | None:
        grid = _grid(op)
        measures = op.name in MEASURING
        if grid is None or not (measures or only_first_is_used(op)):
            return None
        x = op.inputs[0]
        scale = abs_max(b, x, grid.axis) if measures else op.inputs[1]
        if x.fixed:
            integers = b.call("fused.weight_levels", levels_of(b, x, scale, *grid))
        else:
            integers = _quantized(b, x, scale, grid, self.dtype)
        result = b.call("fused.levels", integers)
        if "dequantize" in op.name:
            result = _dequantized(b, result, scale, grid.axis, grid.top)
        return [result, scale] if measures else [result]

    def dequantizer_is_a_product(self, b: Builder, op: Operation) -> Value | None:
        x, scale, *_ = op.inputs
        if not is_float32(op.result.type) or x.tensor.shape is None or x.tensor.dtype not in (F32, I8):
            return None
        if op.attrs.get("only_observer") or not only_first_is_used(op):
            return None
        x = self._stored_levels(b, x) or x
        if op.name == "pd.dequantize_linear":
            return _dequantized(b, x, scale, op.attrs["quant_axis"], op.attrs["qmax"])
        if "max_range" in op.attrs:
            return _dequantized(b, x, scale, -1, op.attrs["max_range"])
        first, *second = b.elements(scale)
        top = math.prod(map(top_level, op.attrs["quant_bits"][: 1 + len(second)]))
        if not second:
            return _dequantized(b, x, first, op.attrs["quant_axis"], top)
        both = b.multiply(b.reshape(first, [-1]), b.reshape(second[0], []))
        return _dequantized(b, x, both, op.attrs["x_num_col_dims"], top)

    def frozen_layer_takes_levels(self, b: Builder, op: Operation) -> Value | None:
        """A frozen model multiplies bare levels, and dequantises the result. Its file holds the weight's as floats."""
        x, weights = op.inputs
        if not _unmoved(x).producer("fused.levels") or not (levels := self._stored_levels(b, weights)):
            return None
        return b.create(op.definition, [x, levels], dict(op.attrs)).result

    def _stored_levels(self, b: Builder, x: Value) -> Value | None:
        """`x` as `fused.levels`, if it is not that yet, and is int8 or a weight that holds only levels."""
        if x.tensor.dtype == I8:
            integers = x
        elif self.read and x.producer("builtin.frozen_parameter") and is_float32(x.type) and are_levels(self.read(x)):
            integers = b.call("fused.weight_levels", x)
        else:
            return None
        levels: Value = b.call("fused.levels", integers)
        return levels

    def all(self) -> list[Pattern]:
        return [
            drop_observer,
            pattern(*MEASURING, *STORING)(self.quantizer_gives_integers),
            pattern(*_DEQUANTIZERS)(self.dequantizer_is_a_product),
            pattern(*LAYERS)(self.frozen_layer_takes_levels),
        ]


def _unmoved(x: Value, through: tuple[str, ...] = MOVES) -> Value:
    while op := x.producer(*through):
        x = op.inputs[0]
    return x


def _has_quantized_input(layer: Operation) -> bool:
    x, weights = layer.inputs
    quantizer = _unmoved(x, (*MOVES, *_DEQUANTIZERS)).producer(*MEASURING, *STORING)
    return weights.fixed and quantizer is not None and _grid(quantizer) is not None


def rewrite_quantizers(program: Program, dtype: DType, read: Callable[[Value], Array] | None) -> None:
    """A program with no layer to gain from it is left alone, since integers cannot carry a NaN."""
    if any(op.name in LAYERS and _has_quantized_input(op) for op in program.walk()):
        apply_patterns(program, _Patterns(dtype, read).all())


def forget_weight_scales(program: Program) -> None:
    """A weight's quantiser stores the scale that it finds. That is the same in each run, and nothing reads it."""
    read = {op.attrs["name"] for op in program.walk() if op.name == "builtin.get_parameter" and op.is_used}
    for op in program.block:
        if op.name == "builtin.set_parameter" and op.attrs["name"] not in read:
            value = op.inputs[0]
            if value.fixed and (quantizer := value.producer(*MEASURING)) and value is not quantizer.result:
                op.erase()
