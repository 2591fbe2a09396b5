"""Formulas in the form that release 0.1.0 documented: a table of functions `(m, *operands, *attributes)` on float32.

newir's own ops use `OpDef.formula`. The table is kept for the plugins that add to it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace

from newir.ir.formulas import Expression, Operand, at_least, at_most, call, constant, where
from newir.ir.types import F32

#: By the name of the op, without `pd.`.
FORMULAS: dict[str, Callable[..., Operand]] = {}

_MATH = SimpleNamespace(
    literal=constant,
    where=where,
    at_least=at_least,
    at_most=at_most,
    **{name: partial(call, name) for name in ("abs", "sqrt", "exp", "erf", "tanh")},
)


def tabled_formula(name: str) -> Callable[..., Expression | None] | None:
    """The table's entry for an op, if it has one, as `OpDef.formula` would be given it."""
    function = FORMULAS.get(name.removeprefix("pd."))
    return None if function is None else partial(_applied, function)


def _applied(function: Callable[..., Operand], /, *operands: Expression, **attrs: object) -> Expression | None:
    numbers = [constant(value) for value in attrs.values() if isinstance(value, (int, float))]
    if len(numbers) < len(attrs) or any(operand.dtype != F32 for operand in operands):
        return None
    result = function(_MATH, *operands, *numbers)
    return result if isinstance(result, Expression) else constant(result)
