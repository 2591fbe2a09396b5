"""Kernels with a thread for each element of a dense result, which they write through a formula."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from newir.ir.formulas import IDENTITY, Expression, constant
from newir.kernels.gpu.mapping import ITEM, plan_map
from newir.kernels.gpu.plan import Planner
from newir.kernels.gpu.scalars import HELPERS, render
from newir.kernels.gpu.source import Argument, Struct, View, walk


class Epilogue(NamedTuple):
    """Input 0 of the formula is a kernel's own result, and the others are `inputs`, which broadcast with it."""

    formula: Expression = IDENTITY
    inputs: Sequence[View] = ()

    def widens(self, shape: Sequence[int]) -> bool:
        return _broadcast(shape, self.inputs) != tuple(shape)


PLAIN = Epilogue()


def _broadcast(shape: Sequence[int], others: Sequence[View]) -> tuple[int, ...]:
    shapes = {tuple(shape), *[each.shape for each in others]}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def _launch(p: Planner, name: str, body: str, out: View, epilogue: Epilogue, arguments: dict[str, Argument]) -> View:
    inputs = {f"input{index}": each.broadcast(out.shape) for index, each in enumerate(epilogue.inputs)}
    elements = ("value", *(f"{key}[at[{index}]]" for index, key in enumerate(inputs)))
    lines = render(epilogue.formula, elements, "out[item]")
    arguments = {**arguments, **inputs, "helpers": Struct("Int", HELPERS, [0])}
    if inputs:
        lines = (f"Int at[{len(inputs)}] = {{}};", "inputs.advance(item, at);", *lines)
        arguments["inputs"] = walk(out.shape, *[each.strides for each in inputs.values()])
    text = "\n    ".join([ITEM + body, *lines]) + "\n  "
    p.launch(name, text, out.size, out=out, items=out.size, **arguments)
    return out


def plan_items(
    p: Planner, name: str, body: str, out: View, epilogue: Epilogue = PLAIN, /, **arguments: Argument
) -> View:
    """`body` computes `float value`, the element `item` of `out`. If the epilogue widens that, the result is new."""
    if epilogue.widens(out.shape):
        return plan_epilogue(p, _launch(p, name, body, out, PLAIN, arguments), epilogue)
    return _launch(p, name, body, out, epilogue, arguments)


def plan_elementwise(p: Planner, inputs: Sequence[View], formula: Expression = IDENTITY) -> View:
    out = p.empty(_broadcast(inputs[0].shape, inputs))
    plan_map(p, [out], inputs, formula)
    return out


def plan_epilogue(p: Planner, x: View, epilogue: Epilogue) -> View:
    """In place, if it can be. `x` is dense, and this plan's own."""
    if epilogue.widens(x.shape):
        return plan_elementwise(p, [x, *epilogue.inputs], epilogue.formula)
    if epilogue.formula is not IDENTITY:
        plan_map(p, [x], [x, *epilogue.inputs], epilogue.formula)
    return x


def zeros(p: Planner, shape: Sequence[int]) -> View:
    out = p.empty(shape)
    plan_map(p, [out], [], constant(0))
    return out


def dense(p: Planner, x: View) -> View:
    return x if x.is_dense else plan_elementwise(p, [x])


def reshaped(p: Planner, x: View, shape: Sequence[int]) -> View:
    return x.reshaped(shape) or plan_elementwise(p, [x]).view(shape)
