"""Copies, epilogues, and kernels that have a thread for each element of a dense result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from newir.ir.formulas import IDENTITY, Expression, argument, constant
from newir.kernels.gpu.mapping import plan_map
from newir.kernels.gpu.plan import Planner
from newir.kernels.gpu.scalars import render
from newir.kernels.gpu.source import Argument, View, walk


class Epilogue(NamedTuple):
    """A formula of a kernel's own result, `x0`, and of `inputs`, which broadcast with it."""

    formula: Expression = IDENTITY
    inputs: Sequence[View] = ()

    def result_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return np.broadcast_shapes(tuple(shape), *[each.shape for each in self.inputs])


PLAIN = Epilogue()


def plan_items(
    p: Planner, name: str, body: str, out: View, epilogue: Epilogue = PLAIN, /, **arguments: Argument
) -> View:
    """Fill `out` by a body that computes its element `item` as `float value`.

    Returns the epilogue's result. That is `out`, unless the epilogue's inputs broadcast it to something larger.
    """
    if epilogue.result_shape(out.shape) != out.shape:
        _launch_with_epilogue(p, name, body, out, PLAIN, arguments)
        return plan_epilogue(p, out, epilogue)
    _launch_with_epilogue(p, name, body, out, epilogue, arguments)
    return out


def _launch_with_epilogue(
    p: Planner, name: str, body: str, out: View, epilogue: Epilogue, given: Mapping[str, Argument]
) -> None:
    inputs = {f"input{index}": each.broadcast(out.shape) for index, each in enumerate(epilogue.inputs)}
    arguments = {**given, **inputs}
    lines = [body]
    if inputs:
        arguments["inputs"] = walk(out.shape, *[each.strides for each in inputs.values()])
        lines += [f"Int at[{len(inputs)}] = {{}};", "inputs.advance(item, at);"]
    elements = [f"{input_name}[at[{index}]]" for index, input_name in enumerate(inputs)]
    lines += render(epilogue.formula, ("value", *elements), "out[item]")
    p.launch_items(name, "\n    ".join(lines), out.size, out=out, **arguments)


def plan_epilogue(p: Planner, x: View, epilogue: Epilogue) -> View:
    """Apply an epilogue to a dense scratch array, in place if its result is no larger."""
    if epilogue.formula is IDENTITY and not epilogue.inputs:
        return x
    shape = epilogue.result_shape(x.shape)
    out = x if shape == x.shape else p.empty(shape)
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
