"""Constant folding. Arithmetic on weights is not folded here: the executor does it once, outside the program."""

from __future__ import annotations

from typing import Any

import numpy as np

from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.rewriter import apply_patterns, pattern
from newir.ir.runtime.expansion import evaluator
from newir.ir.types import TensorType
from newir.support.errors import FAILURES
from newir.support.limits import require_within

MAX_FOLDED = 4096  # elements of one result
_COPIES = 32  # of a weight, summed over the steps that fold and pack it; Winograd alone makes 4


def _constant(value: Value) -> Any:
    """The array of a constant, or the list of them for a list of constants. None for any other value."""
    if op := value.producer("builtin.constant"):
        return op.attrs["value"]
    if op := value.producer("builtin.combine"):
        elements = [_constant(element) for element in op.inputs]
        return None if any(element is None for element in elements) else elements
    return None


@pattern(
    lambda definition: definition.pure and definition.compute is not None and definition.name != "builtin.constant"
)
def fold_op(b: Builder, op: Operation) -> list[Value] | None:
    """An op whose result is known, from its type or from constant operands, is a constant."""
    types = [result.type for result in op.results if isinstance(result.type, TensorType)]
    if len(types) != len(op.results) or any(t.size is None or t.size > MAX_FOLDED or None in t.dims for t in types):
        return None
    if all(type_.contents is not None for type_ in types):
        return [b.constant(np.array(t.contents, t.dtype).reshape(t.dims)) for t in types]
    if any(_constant(operand) is None for operand in op.inputs):
        return None
    operands = [None if operand is None else _constant(operand) for operand in op.operands]
    try:
        with np.errstate(all="ignore"):
            arrays = evaluator(op.definition, op.attrs, len(operands))(operands)
    except FAILURES:  # an error only if the op is reached
        return None
    return [b.constant(array) for array in arrays]


def fold_constants(program: Program) -> None:
    apply_patterns(program, [fold_op])


def require_foldable(program: Program) -> None:
    """Refuse a program whose constants would pass the limit `constant_bytes`.

    They are computed on loading, so a small file must not ask for large ones. Each weight raises the allowance.
    """
    total = 0
    for op in program.block:
        for value in op.results:
            if value.fixed and isinstance(type_ := value.type, TensorType) and type_.dtype is not None:
                size = (type_.size or 0) * type_.dtype.itemsize
                total += -_COPIES * size if op.name == "builtin.frozen_parameter" else size
    require_within("constant_bytes", total, "the size in bytes of the constants that the model computes")
