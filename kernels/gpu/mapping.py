"""A formula at every position of its results, a thread for each. It serves elementwise ops, copies and gathers."""

from __future__ import annotations

from collections.abc import Sequence

from newir.ir.formulas import Expression, Input, Read, can_fault, is_indexed, nodes
from newir.kernels.gpu.plan import Planner
from newir.kernels.gpu.scalars import HELPERS, statements
from newir.kernels.gpu.source import Argument, Extent, Struct, View, walk

ITEM = """
    const Int item = Int(blockIdx.x) * BLOCK + threadIdx.x;
    if (item >= items) return;"""


def plan_map(p: Planner, outs: Sequence[View], inputs: Sequence[View | int], formula: Expression) -> None:
    """The results have one shape, to which the inputs that the formula does not index broadcast."""
    shape = outs[0].shape
    in_step = {node.index for node in nodes(formula) if isinstance(node, Input)}
    views = {f"out{index}": out for index, out in enumerate(outs)}
    views |= {f"x{index}": x.broadcast(shape) for index in sorted(in_step) if isinstance(x := inputs[index], View)}
    offsets = {name: f"{name}[at[{position}]]" for position, name in enumerate(views)}
    arguments: dict[str, Argument] = {f"x{index}": inputs[index] for index in sorted(in_step)}
    arguments |= {**views, "views": walk(shape, *[view.strides for view in views.values()]), "items": outs[0].size}
    lines = [f"Int at[{len(views)}] = {{}};", "views.advance(item, at);"]
    if is_indexed(formula):
        arguments |= {f"extent{axis}": Extent(extent) for axis, extent in enumerate(shape)}
        lines += [
            "Int rest = item;",
            *(f"const Int i{axis} = extent{axis}.take(rest);" for axis in range(len(shape))[::-1]),
        ]
    for index in sorted({node.index for node in nodes(formula) if isinstance(node, Read)}):
        source = inputs[index]
        assert isinstance(source, View)
        arguments[f"x{index}"] = source
        for axis, (extent, stride) in enumerate(zip(source.shape, source.strides)):
            arguments |= {f"x{index}_extent{axis}": extent, f"x{index}_stride{axis}": stride}
    arguments["helpers"] = Struct("Int", HELPERS, [0])
    if can_fault(formula):
        arguments["fault"] = p.fault()
    computed, results = statements(formula, lambda index: offsets.get(f"x{index}", f"x{index}"), _read)
    stores = [f"{offsets[f'out{index}']} = {result};" for index, result in enumerate(results)]
    p.launch("elementwise", "\n    ".join([ITEM, *lines, *computed, *stores]) + "\n  ", outs[0].size, **arguments)


def _read(index: int, position: Sequence[str]) -> str:
    """What is outside the input is zero."""
    inside = " && ".join(f"Bits({at}) < Bits(x{index}_extent{axis})" for axis, at in enumerate(position))
    offset = " + ".join(f"{at} * x{index}_stride{axis}" for axis, at in enumerate(position))
    return f"{inside or 'true'} ? x{index}[{offset or 0}] : 0"
