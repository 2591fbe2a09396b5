"""A formula at every position of its results. It serves elementwise ops, copies and gathers, and layers' epilogues."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from newir.ir.formulas import Coordinate, Expression, Input, Read, can_fault, nodes
from newir.ir.types import DType
from newir.kernels.gpu.plan import Planner
from newir.kernels.gpu.scalars import c_type, statements
from newir.kernels.gpu.source import LANES, Argument, Extent, View, merged_axes, walk

# The loads stand apart, so that a kernel can have them under way while it computes or loads something else.
_FORMULA = """
    constexpr int LANES = {lanes};
    struct Operands {{ Int first, at[{count}]; {fields} }};
    const auto fetch = [&](Int item) {{
      Operands o = {{item * LANES}};
      views.advance(o.first, o.at);
      {loads}
      return o;
    }};
    const auto finish = [&](const Operands& o, const Vector<float, LANES>& own) {{
      {results}
#pragma unroll
      for (int lane = 0; lane < LANES; ++lane) {{
        {lines}
      }}
      {stores}
    }};"""


class Formula(NamedTuple):
    """Defines `fetch(item)` and `finish(fetched, own)`, for the item that is `LANES` elements in a row."""

    text: str
    arguments: dict[str, Argument]


class _Walked(NamedTuple):
    """A result, or an input that is read at the result's own position."""

    name: str
    dtype: DType
    #: Whether the lanes of every item are one aligned run of memory.
    is_vector: bool


def plan_map(p: Planner, outs: Sequence[View], inputs: Sequence[View | int], formula: Expression) -> None:
    """The results have one shape, to which the inputs that the formula does not index broadcast."""
    shape = outs[0].shape
    extents, strides = merged_axes(shape, [view.strides for view in _walked(outs, inputs, formula).values()])
    lanes = LANES if extents and extents[-1] % LANES == 0 and _is_vector(outs[0], strides[0]) else 1
    text, arguments = formula_of(p, outs, inputs, formula, lanes)
    p.launch_items("elementwise", f"{text}\n    finish(fetch(item), {{}});", outs[0].size // lanes, **arguments)


def formula_of(
    p: Planner, outs: Sequence[View], inputs: Sequence[View | int | None], formula: Expression, lanes: int
) -> Formula:
    """An input that is None is the kernel's `own` result. `lanes` divides the innermost axis that the views share."""
    shape = outs[0].shape
    views = _walked(outs, inputs, formula)
    _, strides = merged_axes(shape, [view.strides for view in views.values()])
    arguments: dict[str, Argument] = {**views, "views": walk(shape, *[view.strides for view in views.values()])}
    for index in _input_numbers(formula, Input):
        if isinstance(size := inputs[index], int):
            arguments[f"x{index}"] = size
    for index in _input_numbers(formula, Read):
        arguments |= _indexed_input(f"x{index}", inputs[index])
    for axis in _counted_axes(formula, len(shape)):
        arguments[f"extent{axis}"] = Extent(shape[axis])
    if can_fault(formula):
        arguments["fault"] = p.fault()
    walked = tuple(
        _Walked(name, view.dtype, lanes == 1 or _is_vector(view, steps))
        for (name, view), steps in zip(views.items(), strides)
    )
    own = tuple(index for index, each in enumerate(inputs) if each is None)
    return Formula(_text(formula, walked, own, len(shape), lanes), arguments)


def _walked(outs: Sequence[View], inputs: Sequence[View | int | None], formula: Expression) -> dict[str, View]:
    views = {f"out{index}": out for index, out in enumerate(outs)}
    for index in _input_numbers(formula, Input):
        if isinstance(operand := inputs[index], View):
            views[f"x{index}"] = operand.broadcast(outs[0].shape)
    return views


def _is_vector(view: View, merged_strides: Sequence[int]) -> bool:
    *outer, innermost = merged_strides
    return innermost == 1 and not any(step % LANES for step in (view.offset, *outer))


@lru_cache(maxsize=1024)
def _text(formula: Expression, walked: tuple[_Walked, ...], own: tuple[int, ...], rank: int, lanes: int) -> str:
    elements = {f"x{index}": "own[lane]" for index in own}
    parts: dict[str, list[str]] = {"fields": [], "loads": [], "results": [], "stores": []}
    for position, (name, dtype, is_vector) in enumerate(walked):
        vector = f"Vector<{c_type(dtype)}, LANES>"
        place = f"{name} + o.at[{position}]" + ("" if is_vector else f", views.strides[0][{position}]")
        if name.startswith("out"):
            parts["results"].append(f"{vector} new_{name};")
            parts["stores"].append(f"new_{name}.store({place});")
        else:
            parts["fields"].append(f"{vector} {name};")
            parts["loads"].append(f"o.{name}.load({place});")
            elements[name] = f"o.{name}[lane]"

    axes = _counted_axes(formula, rank)
    lines = ["Int rest = o.first + lane;"] if axes else []
    lines += [f"[[maybe_unused]] const Int i{axis} = extent{axis}.take(rest);" for axis in reversed(axes)]
    computed, results = statements(formula, lambda index: elements.get(f"x{index}", f"x{index}"), _read)
    lines += [*computed, *(f"new_out{index}[lane] = {result};" for index, result in enumerate(results))]
    joined = {name: "\n      ".join(each) for name, each in parts.items()}
    return _FORMULA.format(lanes=lanes, count=len(walked), lines="\n        ".join(lines), **joined)


@lru_cache(maxsize=1024)
def _counted_axes(formula: Expression, rank: int) -> range:
    """From the outermost axis whose coordinate the formula reads."""
    return range(min((node.axis for node in nodes(formula) if isinstance(node, Coordinate)), default=rank), rank)


@lru_cache(maxsize=2048)
def _input_numbers(formula: Expression, kind: type[Input] | type[Read]) -> tuple[int, ...]:
    return tuple(sorted({node.index for node in nodes(formula) if isinstance(node, kind)}))


def _indexed_input(name: str, x: View | int | None) -> dict[str, Argument]:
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
