"""Copies, epilogues, and kernels that have a thread for each element of a result, or for a few in a row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from newir.ir.formulas import IDENTITY, Expression, argument, constant
from newir.kernels.gpu.mapping import Formula, formula_of, plan_map
from newir.kernels.gpu.plan import Planner
from newir.kernels.gpu.source import Argument, View


class Epilogue(NamedTuple):
    """A formula of a kernel's own result, `x0`, and of `inputs`, which broadcast with it."""

    formula: Expression = IDENTITY
    inputs: Sequence[View] = ()
    #: Where its result is wanted. A kernel that cannot write it there returns another view.
    out: View | None = None

    @property
    def is_plain(self) -> bool:
        return self.formula is IDENTITY and not self.inputs

    @property
    def suits_dense(self) -> bool:
        """Whether a dense result can be where it is wanted."""
        return self.out is None or (self.out.is_dense and self.out.is_aligned)

    def result_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return np.broadcast_shapes(tuple(shape), *[each.shape for each in self.inputs])

    def widens(self, shape: Sequence[int]) -> bool:
        """Whether its inputs broadcast a result of this shape to a larger one. It then takes a grid of its own."""
        return self.result_shape(shape) != tuple(shape)

    def destination(self, p: Planner, shape: Sequence[int]) -> View:
        return self.out if self.out is not None and self.out.shape == tuple(shape) else p.empty(shape)

    def into(self, p: Planner, out: View, lanes: int) -> Formula:
        return formula_of(p, [out], [None, *self.inputs], self.formula, lanes)


PLAIN = Epilogue()


def plan_items(
    p: Planner,
    name: str,
    body: str,
    shape: Sequence[int],
    epilogue: Epilogue = PLAIN,
    lanes: int = 1,
    /,
    **arguments: Argument,
) -> View:
    """Compute a result of this shape, and return what the epilogue makes of it.

    The body computes the element `item` as `float value`. With several `lanes`, `value` is a `Vector` of so many.
    """
    if epilogue.widens(shape):
        return plan_epilogue(p, plan_items(p, name, body, shape, PLAIN, lanes, **arguments), epilogue)
    out = epilogue.destination(p, shape)
    text, of_formula = epilogue.into(p, out, lanes)
    whole = f"{text}\n    const Operands fetched = fetch(item);{body}\n    finish(fetched, {{value}});"
    p.launch_items(name, whole, out.size // lanes, **arguments, **of_formula)
    return out


def plan_epilogue(p: Planner, x: View, epilogue: Epilogue) -> View:
    """Apply an epilogue to a dense scratch array. That is done in place if the array can then be the result."""
    if epilogue.is_plain:
        return x
    is_in_place = epilogue.suits_dense and not epilogue.widens(x.shape)
    out = x if is_in_place else epilogue.destination(p, epilogue.result_shape(x.shape))
    plan_map(p, [out], [x, *epilogue.inputs], epilogue.formula)
    return out


def zeros(p: Planner, shape: Sequence[int]) -> View:
    out = p.empty(shape)
    plan_map(p, [out], [], constant(0))
    return out


def copied(p: Planner, x: View) -> View:
    out = p.empty(x.shape, x.dtype)
    plan_map(p, [out], [x], argument(0, x.dtype))
    return out


def dense(p: Planner, x: View) -> View:
    return x if x.is_dense else copied(p, x)


def reshaped(p: Planner, x: View, shape: Sequence[int]) -> View:
    return x.reshaped(shape) or copied(p, x).view(shape)
