"""Compute a float16 model in float32, for which the CPU has kernels. Its inputs, outputs and state keep their type."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from newir.executor.compiler.fusion.affine import CONVOLUTIONS
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.ops.builtin import INPUT_OPS, PARAMETER_READS
from newir.ir.rewriter import apply_patterns, pattern
from newir.ir.schema import op
from newir.ir.signature import Tensor
from newir.ir.types import F16, F32, U16, ArrayType, ListType, TensorType, Type
from newir.support.errors import require

_LAYERS = (*CONVOLUTIONS, "pd.matmul")
_OUTPUTS = ("pd.fetch", "builtin.shadow_output", "builtin.set_parameter")
#: Their results depend on how a number is stored.
_BITWISE = ("pd.view_dtype", "pd.nextafter")


@op("fused.from_float16")
def from_float16(bits: Tensor) -> Tensor:
    """The float16 that each uint16 holds, as float32."""
    require(bits.dtype == U16, f"the bits must be uint16, got {bits}")
    return bits.with_dtype(F32)


@op("fused.to_float16")
def to_float16(x: Tensor) -> Tensor:
    """The nearest float16, in a uint16."""
    require(x.dtype == F32, f"x must be float32, got {x}")
    return x.with_dtype(U16)


from_float16.reference(lambda xp, bits: bits.view(F16))
to_float16.reference(lambda xp, x: x.astype(F16).view(U16))


def _wide(type_: Type) -> Any:
    match type_:
        case TensorType() if type_.dtype == F16:
            return replace(type_, dtype=F32)
        case ListType(elements=tuple(elements)):
            return ListType(tuple(map(_wide, elements)))
        case ArrayType(element=TensorType() as element):
            return ArrayType(_wide(element))
    return type_


def _wide_attribute(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype == F16:
        return value.astype(F32)
    return F32 if isinstance(value, np.dtype) and value == F16 else value


def _is_narrow(value: Value) -> bool:
    return bool(_wide(value.type) != value.type)


def _can_widen(op: Operation) -> bool:
    if op.name in (*_BITWISE, "cf.saved"):
        return not any(map(_is_narrow, (*op.inputs, *op.results)))
    crosses = op.inputs if op.name in _OUTPUTS else op.results if op.name in INPUT_OPS else ()
    return all(isinstance(value.type, TensorType) or not _is_narrow(value) for value in crosses)


def _widen_input(op: Operation) -> None:
    """A weight is cast once, by NumPy. That is too slow for every run, so an input goes to a kernel as bits."""
    assert op.block is not None
    b = Builder(op.block, op.next, op.location)
    users = list(op.result.users)
    if op.name in INPUT_OPS and op.result.tensor.shape is not None:
        wide = b.call("fused.from_float16", b.view_dtype(op.result, dtype=U16))
    else:
        wide = b.cast(op.result, dtype=F32)
    for user in users:
        user.set_operands([wide if each is op.result else each for each in user.operands])


def _narrow_output(op: Operation) -> None:
    assert op.block is not None
    b = Builder(op.block, op, op.location)
    (x,) = op.inputs
    has_rank = x.tensor.shape is not None
    op.set_operands([b.view_dtype(b.call("fused.to_float16", x), dtype=F16) if has_rank else b.cast(x, dtype=F16)])


@pattern("pd.round_bfloat16")
def compute_with_the_unrounded(b: Builder, op: Operation) -> Value | None:
    """A cast to bfloat16 and back is there for its rounding. One that feeds a layer is there for speed."""
    x = op.inputs[0]
    return x if x.tensor.dtype == F32 and any(user.name in _LAYERS for user in op.result.users) else None


def widen_halves(program: Program) -> None:
    """A program with no float16 layer has little to gain, and keeps the rounding of each op."""
    ops = list(program.walk())
    if any(op.name == "pd.round_bfloat16" for op in ops):
        apply_patterns(program, [compute_with_the_unrounded])
        ops = list(program.walk())
    if not any(op.name in _LAYERS and _is_narrow(op.result) for op in ops) or not all(map(_can_widen, ops)):
        return
    outputs = [op for op in ops if op.name in _OUTPUTS and _is_narrow(op.inputs[0])]
    for each in ops:
        if each.name not in (*INPUT_OPS, *PARAMETER_READS):
            each.attrs = {name: _wide_attribute(value) for name, value in each.attrs.items()}
            for value in (*each.results, *(arg for region in each.regions for arg in region.block.args)):
                value.type = _wide(value.type)
        elif _is_narrow(each.result):
            _widen_input(each)
    for each in outputs:
        _narrow_output(each)
