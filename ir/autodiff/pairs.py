"""Make a program into a forward and a backward one, which meet by name."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from newir.ir.autodiff.reverse import active_values, backpropagate
from newir.ir.autodiff.rules import is_differentiable, zeros_like
from newir.ir.autodiff.saving import redirect, values_to_save
from newir.ir.builder import Builder
from newir.ir.core import Program, Value
from newir.ir.ops.builtin import INPUT_OPS
from newir.ir.types import UNKNOWN, ArrayType, TensorType
from newir.support.errors import require

GRAD = "@GRAD"


def split_pair(
    program: Program, wanted: Sequence[str], seeded: Collection[str] | None = None
) -> tuple[Program, Program]:
    """Differentiate a program, as a forward program and a backward one.

    The forward program gives the outputs, and then the values that it saves. The backward program takes those, the
    inputs, and `NAME@GRAD` for each output in `seeded`, which by default is each floating-point one. It gives
    `NAME@GRAD` for each input or parameter in `wanted`.
    """
    forward = program.clone()
    outputs = {op.attrs["name"]: op.inputs[0] for op in forward.output_ops}
    require(outputs, "the program has no output")
    for op in forward.output_ops:
        op.erase()
    ops = list(forward.block)
    for name, value in outputs.items():
        Builder(forward.block).shadow_output(value, name=name)

    inputs = {op.attrs["name"]: op.result for op in ops if op.name in ("pd.data", "builtin.get_parameter")}
    for name in wanted:
        require(name in inputs and is_differentiable(inputs[name].type), f"{name!r} is no floating-point input")
    if seeded is None:
        seeded = [name for name, value in outputs.items() if is_differentiable(value.type)]

    backward = Program()
    b = Builder(backward.block)
    seeds = [(outputs[name], _input(b, name + GRAD, outputs[name])) for name in seeded]
    gradients = backpropagate(b, ops, seeds, [inputs[name] for name in wanted])
    for name, gradient in zip(wanted, gradients):
        b.shadow_output(gradient or zeros_like(b, inputs[name]), name=name + GRAD)
    _pass_saved_values(forward, backward, outputs)
    return forward, backward


def _pass_saved_values(forward: Program, backward: Program, outputs: dict[str, Value]) -> None:
    """Make each forward value that the backward program reads an output of the one and an input of the other."""
    # An output hides an input of the same name.
    visible = {op.attrs["name"]: op.result for op in forward.input_ops} | outputs
    names = {value: name for name, value in visible.items()}
    for index, value in enumerate(values_to_save(backward.block, forward.block)):
        if value not in names:
            names[value] = f"{value.name or ''}@SAVED@{index}"
            Builder(forward.block).shadow_output(value, name=names[value])
        start = Builder(backward.block, backward.block.first)
        redirect(backward.block, value, _input(start, names[value], value))


def without_seeds(backward: Program, absent: Collection[str]) -> Program:
    """Copy a backward program, without the terms of its sums that come from the `absent` seeds alone.

    Feeding zeros for those seeds would not do, since zero times an infinite derivative is NaN.
    """
    backward = backward.clone()
    inputs = [op for op in backward.block if op.name in INPUT_OPS and op.attrs["name"].endswith(GRAD)]
    given = active_values(backward.block, [op.result for op in inputs if op.attrs["name"] not in absent])
    unseeded = active_values(backward.block, [op.result for op in inputs]) - given
    for op in backward.block:
        if op.name == "pd.add" and not unseeded.isdisjoint(op.inputs):
            for kept in op.inputs:
                if kept in given and kept.type == op.result.type:
                    op.result.replace_uses_with(kept)
    return backward


def _input(b: Builder, name: str, like: Value) -> Value:
    """Declare an input with the type of `like`. `pd.data` cannot declare an array or an unknown element type."""
    type_ = like.type.element if isinstance(like.type, ArrayType) else like.type
    tensor = type_ if isinstance(type_, TensorType) else UNKNOWN
    shape = None if tensor.shape is None else [-1 if dim is None else dim for dim in tensor.shape]
    if tensor is like.type and tensor.dtype is not None:
        return b.data(name=name, shape=shape, dtype=tensor.dtype)
    value: Value = b.call(
        "cf.saved", name=name, shape=shape, dtype=tensor.dtype, array=isinstance(like.type, ArrayType)
    )
    return value
