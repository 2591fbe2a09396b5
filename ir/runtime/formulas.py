"""Evaluate an elementwise formula on arrays. It says what each primitive means, and kernels are tested against it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from newir.ir.formulas import Call, Constant, Expression, Input, nodes
from newir.ir.runtime.checks import refuse_any
from newir.ir.runtime.special import erf
from newir.ir.signature import Xp
from newir.ir.types import Array

#: Those that NumPy calls something else.
_NAMES = {
    "rounded_product": "multiply",
    "modulo": "remainder",
    "negate": "negative",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "not": "invert",
    "pow": "power",
} | {name: f"arc{name[1:]}" for name in ("acos", "acosh", "asin", "asinh", "atan", "atanh", "atan2")}


def evaluate(xp: Xp, formula: Expression, inputs: Sequence[Array]) -> Array:
    values: dict[Expression, Array] = {}
    for node in nodes(formula):
        if isinstance(node, Call):
            found = _primitive(xp, node, *(values[each] for each in node.arguments))
            values[node] = xp.asarray(found).astype(node.dtype, copy=False)
        else:
            assert isinstance(node, (Input, Constant))
            values[node] = inputs[node.index] if isinstance(node, Input) else xp.asarray(node.value)
    return xp.broadcast_to(values[formula], np.broadcast_shapes(*[each.shape for each in inputs]))


def _primitive(xp: Xp, node: Call, x: Array, *others: Array) -> Array:
    match node.name:
        case "cast":
            return x
        case "max":
            return xp.where(x < others[0], others[0], x)
        case "min":
            return xp.where(x > others[0], others[0], x)
        case "shift_left" | "shift_right":
            count = others[0] & (8 * x.dtype.itemsize - 1)
            return x << count if node.name == "shift_left" else x >> count
        case "erf":
            return erf(xp, x)
        case "floor_divide" | "modulo":
            refuse_any(xp, others[0] == 0, "integer division by zero")
    return getattr(xp, _NAMES.get(node.name, node.name))(x, *others)
