"""Combine updates into a tensor at computed positions, with no atomics.

The updates are sorted by their target. One thread then applies all the updates of a target, in their original order.
So the last of several assignments wins, and a sum has the same bits on every run, and as on the CPU.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from newir.ir.formulas import Coordinate, Expression, Input, argument, constant, nodes, where
from newir.ir.types import BOOL, I64
from newir.kernels.gpu.mapping import plan_map
from newir.kernels.gpu.plan import Planner
from newir.kernels.gpu.scalars import device_function
from newir.kernels.gpu.sorting import plan_order
from newir.kernels.gpu.source import Argument, Extent, View, walk

_SCATTER = """
    {combine}
    Int slot = item;
    Int at[3] = {{}};  // in `out`, in `updates`, and in `offsets` and `order`
    parallel.advance(lanes.take(slot), at);
    const auto offset_at = [&](Int sorted) {{ return offsets[at[2] + order[at[2] + sorted]]; }};
    const long long offset = offset_at(slot);
    if (offset < 0 || (slot > 0 && offset_at(slot - 1) == offset)) return;
    auto total = out[at[0] + offset];
    for (; slot < length && offset_at(slot) == offset; ++slot) {{
      Int source[1] = {{at[1]}};
      colliding.advance(Int(order[at[2] + slot]), source);
      total = combine(total, updates[source[0]]);
    }}
    out[at[0] + offset] = total;"""


def plan_scatter(
    p: Planner, out: View, inputs: Sequence[View | int], target: Sequence[Expression], combine: Expression
) -> None:
    """`inputs[0]` is the updates, and `target` the position of each in the dense `out`.

    An axis of the updates is *parallel* if its coordinate is one of the target's, since updates that differ along it
    cannot collide. Only the other axes are sorted, so the rows of an embedding are sorted once, and not by column.
    """
    updates = inputs[0]
    assert isinstance(updates, View)
    if not updates.size:
        return
    out_strides = {node.axis: stride for node, stride in zip(target, out.strides) if isinstance(node, Coordinate)}
    parallel = sorted(out_strides)
    colliding = [axis for axis in range(updates.rank) if axis not in out_strides]
    lanes = updates.transposed(parallel)
    rivals = updates.transposed(colliding)

    formula, sizes = _offset_formula(out, target, len(inputs))
    varying = _axes_read(formula, inputs, updates.rank)
    line_shape = [updates.shape[axis] if axis in varying else 1 for axis in parallel]
    offsets = p.empty((*line_shape, *rivals.shape), I64)
    as_updates = offsets.transposed([[*parallel, *colliding].index(axis) for axis in range(updates.rank)])
    plan_map(p, [as_updates], [*inputs, *sizes], formula)
    order = plan_order(p, offsets.view((math.prod(line_shape), rivals.size)), rivals.size, largest=False)

    line_strides = as_updates.transposed(parallel).broadcast(lanes.shape).strides
    arguments: dict[str, Argument] = {
        "parallel": walk(lanes.shape, [out_strides[axis] for axis in parallel], lanes.strides, line_strides),
        "colliding": walk(rivals.shape, rivals.strides),
        "lanes": Extent(lanes.size),
        "length": rivals.size,
    }
    body = _SCATTER.format(combine=device_function("combine", combine, (out.dtype, out.dtype)))
    p.launch_items("scatter", body, updates.size, out=out, updates=updates, offsets=offsets, order=order, **arguments)


def _offset_formula(out: View, target: Sequence[Expression], first_input: int) -> tuple[Expression, list[int]]:
    """The offset in `out` that the computed coordinates give, or -1 if one is outside it, and the inputs to add."""
    offset = constant(0, I64)
    is_inside = constant(True, BOOL)
    sizes: list[int] = []
    for axis, position in enumerate(target):
        if not isinstance(position, Coordinate):
            extent = argument(first_input + len(sizes), I64)
            stride = argument(first_input + len(sizes) + 1, I64)
            sizes += [out.shape[axis], out.strides[axis]]
            offset += position * stride
            is_inside &= (position >= 0) & (position < extent)
    return where(is_inside, offset, -1), sizes


def _axes_read(formula: Expression, inputs: Sequence[View | int], rank: int) -> set[int]:
    """The axes along which a formula's value may vary."""
    views = [index for index, each in enumerate(inputs) if isinstance(each, View)]
    if any(isinstance(node, Input) and node.index in views for node in nodes(formula)):
        return set(range(rank))
    return {node.axis for node in nodes(formula) if isinstance(node, Coordinate)}
