"""A formula at every position of its results, a thread for each. It serves elementwise ops, copies and gathers."""

from __future__ import annotations

from collections.abc import Sequence

from newir.ir.formulas import Coordinate, Expression, Input, Read, can_fault, nodes
from newir.kernels.gpu.plan import Planner
from newir.kernels.gpu.scalars import statements
from newir.kernels.gpu.source import Argument, Extent, View, walk


def plan_map(p: Planner, outs: Sequence[View], inputs: Sequence[View | int], formula: Expression) -> None:
    """The results have one shape, to which the inputs that the formula does not index broadcast."""
    shape = outs[0].shape
    arguments: dict[str, Argument] = {}
    walked = {f"out{index}": out for index, out in enumerate(outs)}
    for index in _input_numbers(formula, Input):
        operand = inputs[index]
        if isinstance(operand, View):
            walked[f"x{index}"] = operand.broadcast(shape)
        else:
            arguments[f"x{index}"] = operand
    arguments |= walked
    arguments["views"] = walk(shape, *[view.strides for view in walked.values()])
    for index in _input_numbers(formula, Read):
        arguments |= _indexed_input(f"x{index}", inputs[index])
    if can_fault(formula):
        arguments["fault"] = p.fault()

    lines = [f"Int at[{len(walked)}] = {{}};", "views.advance(item, at);"]
    axes = {node.axis for node in nodes(formula) if isinstance(node, Coordinate)}
    if axes:
        lines.append("Int rest = item;")
        for axis in reversed(range(min(axes), len(shape))):
            arguments[f"extent{axis}"] = Extent(shape[axis])
            taken = f"extent{axis}.take(rest);"
            lines.append(f"const Int i{axis} = {taken}" if axis in axes else taken)

    elements = {name: f"{name}[at[{position}]]" for position, name in enumerate(walked)}
    computed, results = statements(formula, lambda index: elements.get(f"x{index}", f"x{index}"), _read)
    stores = [f"{elements[f'out{index}']} = {result};" for index, result in enumerate(results)]
    p.launch_items("elementwise", "\n    ".join(["", *lines, *computed, *stores]), outs[0].size, **arguments)


def _input_numbers(formula: Expression, kind: type[Input] | type[Read]) -> list[int]:
    return sorted({node.index for node in nodes(formula) if isinstance(node, kind)})


def _indexed_input(name: str, x: View | int) -> dict[str, Argument]:
    """The arguments that `_read` uses."""
    assert isinstance(x, View)
    arguments: dict[str, Argument] = {name: x}
    for axis in range(x.rank):
        arguments[f"{name}_extent{axis}"] = x.shape[axis]
        arguments[f"{name}_stride{axis}"] = x.strides[axis]
    return arguments


def _read(index: int, position: Sequence[str]) -> str:
    """An input's element at a position, or zero if that is outside it."""
    if not position:
        return f"x{index}[0]"
    inside = " && ".join(f"Bits({at}) < Bits(x{index}_extent{axis})" for axis, at in enumerate(position))
    offset = " + ".join(f"{at} * x{index}_stride{axis}" for axis, at in enumerate(position))
    return f"{inside} ? x{index}[{offset}] : 0"
