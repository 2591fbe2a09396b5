"""Make a program into a forward and a backward one, which meet by name."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from newir.ir.autodiff.reverse import backpropagate, depending
from newir.ir.autodiff.rules import is_differentiable, zeros_like
from newir.ir.autodiff.saving import borrowed, redirect
from newir.ir.builder import Builder
from newir.ir.core import Program, Value
from newir.ir.ops.builtin import INPUT_OPS
from newir.ir.types import UNKNOWN, ArrayType, TensorType
from newir.support.errors import require

GRAD = "@GRAD"


def split_pair(
    program: Program, wanted: Sequence[str], seeded: Collection[str] | None = None
) -> tuple[Program, Program]:
    """The forward program gives the outputs, and then what it saves.

    The backward one takes that, inputs, and `NAME@GRAD` for each output in `seeded`, by default each floating-point
    one. It gives `NAME@GRAD` for each input or parameter in `wanted`.
    """
    forward, backward = program.clone(), Program()
    ahead, b = Builder(forward.block), Builder(backward.block)
    outputs = {op.attrs["name"]: op.inputs[0] for op in forward.output_ops}
    require(outputs, "the program has no output")
    for op in forward.output_ops:
        op.erase()
    ops = list(forward.block)
    for name, value in outputs.items():
        ahead.shadow_output(value, name=name)

    named = {op.attrs["name"]: op.result for op in ops if op.name in ("pd.data", "builtin.get_parameter")}
    for name in wanted:
        require(name in named and is_differentiable(named[name].type), f"{name!r} is no floating-point input")
    seeded = [name for name, y in outputs.items() if is_differentiable(y.type)] if seeded is None else seeded
    seeds = [(outputs[name], _input(b, name + GRAD, outputs[name])) for name in seeded]
    for name, gradient in zip(wanted, backpropagate(b, ops, seeds, [named[name] for name in wanted])):
        b.shadow_output(gradient or zeros_like(b, named[name]), name=name + GRAD)

    # An output hides an input of the same name.
    visible = {op.attrs["name"]: op.result for op in forward.input_ops} | outputs
    names = {value: name for name, value in visible.items()}
    for index, value in enumerate(borrowed(backward.block, forward.block)):
        if value not in names:
            names[value] = f"{value.name or ''}@SAVED@{index}"
            ahead.shadow_output(value, name=names[value])
        redirect(backward.block, value, _input(Builder(backward.block, backward.block.first), names[value], value))
    return forward, backward


def without_seeds(backward: Program, absent: Collection[str]) -> Program:
    """A backward program that adds nothing which comes from the `absent` inputs alone.

    Zeros would not do in their place: times an infinite slope, they make a NaN.
    """
    backward = backward.clone()
    inputs = [op for op in backward.block if op.name in INPUT_OPS and op.attrs["name"].endswith(GRAD)]
    given = depending(backward.block, [op.result for op in inputs if op.attrs["name"] not in absent])
    idle = depending(backward.block, [op.result for op in inputs]) - given
    for op in backward.block:
        if op.name == "pd.add" and not idle.isdisjoint(op.inputs):
            for kept in op.inputs:
                if kept in given and kept.type == op.result.type:
                    op.result.replace_uses_with(kept)
    return backward


def _input(b: Builder, name: str, like: Value) -> Value:
    type_ = like.type.element if isinstance(like.type, ArrayType) else like.type
    tensor = type_ if isinstance(type_, TensorType) else UNKNOWN
    shape = None if tensor.shape is None else [-1 if dim is None else dim for dim in tensor.shape]
    if tensor is like.type and tensor.dtype is not None:
        return b.data(name=name, shape=shape, dtype=tensor.dtype)
    value: Value = b.call(
        "cf.saved", name=name, shape=shape, dtype=tensor.dtype, array=isinstance(like.type, ArrayType)
    )
    return value
