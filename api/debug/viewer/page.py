"""Put the page together: its two views of the model as JSON, its style and its scripts."""

from __future__ import annotations

import html
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from string import Template

from numpy.typing import ArrayLike

from newir.debug.profiler import KernelTime, profile, times_by_op
from newir.debug.stages import ELIDE_ABOVE, model_program
from newir.debug.text import origins
from newir.debug.viewer.drawing import Box, Drawing, draw
from newir.debug.viewer.folding import Item, fold
from newir.debug.viewer.labels import Kind
from newir.debug.viewer.shapes import TIMES
from newir.executor.dialect import kernel_name
from newir.executor.runtime.failures import CHANNELS_LAST
from newir.ir.core import Operation, Program, Value
from newir.ir.printer import Printer
from newir.ir.types import Array
from newir.model import Model
from newir.tools.terminal import printable


@dataclass(frozen=True)
class _Kernels:
    """What the ops of the optimized program run as."""

    names: Mapping[Operation, list[str]]
    times: Mapping[Operation, list[KernelTime]]

    def lines(self, op: Operation) -> list[str]:
        if op not in self.times:
            return self.names.get(op, [])
        return [_timed(each) for each in self.times[op]]


def _timed(kernel: KernelTime) -> str:
    calls = f" in {kernel.calls} calls" if kernel.calls > 1 else ""
    rate = f", {kernel.flops / kernel.seconds / 1e9:.0f} GFLOP/s" if kernel.flops and kernel.seconds else ""
    return f"{kernel.kernel}: {kernel.seconds * 1e3:.3f} ms{calls}{rate}"


def page_text(model: Model, feed: Mapping[str, ArrayLike] | None, feeds: Mapping[str, Array] | None) -> str:
    """`feeds` is the user's `feed` once it has been checked."""
    measured = None if feed is None else profile(model, feed)
    kernels = _Kernels(_kernel_names(model.lowered), times_by_op(measured) if measured else {})
    optimized = model_program(model, "optimized")
    written = draw(model.program, feeds)
    fused = draw(optimized, feeds, is_fused=True)
    data = {
        "kinds": {kind.name: {"title": kind.title, "colour": kind.colour} for kind in Kind},
        "seconds": measured and measured.seconds,
        "written": _view(written, model.program, _counterparts(written, fused), None),
        "fused": _view(fused, optimized, _counterparts(fused, written), kernels),
    }
    folder = files(__package__)
    parts = {
        name: folder.joinpath(name).read_text("utf-8") for name in ("page.html", "page.css", "layout.js", "page.js")
    }
    return Template(parts["page.html"]).substitute(
        title=html.escape(printable(Path(model._saved.name).name)),
        style=parts["page.css"],
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),  # so that no name can end the script
        script=parts["layout.js"] + parts["page.js"],
    )


def _kernel_names(lowered: Program) -> dict[Operation, list[str]]:
    names: dict[Operation, list[str]] = defaultdict(list)
    for step in lowered.walk():
        kernel = kernel_name(step)
        is_work = kernel != "cf.yield" and not step.is_fixed
        if kernel and is_work and step.origin and kernel not in names[step.origin.op]:
            names[step.origin.op].append(kernel)
    return names


def _counterparts(drawing: Drawing, other: Drawing) -> dict[Operation, list[int]]:
    """For each op, the numbers of the ops in the other view that come from any of the same ops of the file."""
    by_position = defaultdict(list)
    for number, op in enumerate(other.boxes):
        for position in _positions(op):
            by_position[position].append(number)
    kinds = [box.kind for box in other.boxes.values()]
    found = {op: {number for each in _positions(op) for number in by_position[each]} for op in drawing.boxes}
    # The op that does the work comes first, ahead of any change of layout that was added for it.
    return {op: sorted(numbers, key=lambda n: (kinds[n] is Kind.MOVE, n)) for op, numbers in found.items()}


def _positions(op: Operation) -> list[tuple[int, int]]:
    return [each.position for each in op.location.origins] if op.location else []


def _view(
    drawing: Drawing, program: Program, counterparts: Mapping[Operation, list[int]], kernels: _Kernels | None
) -> dict[str, object]:
    """Only the fused view has `kernels`. In the tree, a number stands for that op."""
    numbers = {op: number for number, op in enumerate(drawing.boxes)}

    def tree(items: Sequence[Item]) -> list[object]:
        return [
            numbers[item.op]
            if isinstance(item, Box)
            else {"role": item.role, "title": item.title, "note": item.note, "children": tree(item.children)}
            for item in items
        ]

    ops = [_op(box, drawing, kernels) | {"counterparts": counterparts[box.op]} for box in drawing.boxes.values()]
    arrows = [(numbers[a], numbers[b], "control" in facts) for a, b, facts in drawing.arrows.edges(data=True)]
    return {"ops": ops, "arrows": arrows, "tree": tree(fold(drawing, program.block, makes_chains=kernels is None))}


def _op(box: Box, drawing: Drawing, kernels: _Kernels | None) -> dict[str, object]:
    op = box.op
    printer = Printer(ELIDE_ABOVE)

    def shown(value: Value) -> str:
        constant = value.producer("builtin.constant")
        if constant:
            return printer.attribute(constant.attrs["value"])
        shape = drawing.shapes.text(value).replace(" ", "\N{NO-BREAK SPACE}")
        return f"{_variable(value)} [{shape}]".lstrip()

    slots = op.definition.slots(len(op.operands))
    sections = {
        "Operands": [f"{slot.name}: {shown(value)}" for slot, value in zip(slots, op.operands) if value],
        "Results": [shown(value) for value in op.results],
        "Attributes": [f"{name} = {printer.attribute(value)}" for name, value in op.attrs.items()],
        "In the file": [str(each) for each in op.location.origins] if op.location else [],
    }
    names = [_variable(value) for value in op.results]
    names += [_variable(value) for value in op.inputs if value.producer("builtin.get_parameter")]
    facts: dict[str, object] = {
        "name": op.name,
        "kind": box.kind.name,
        "title": printable(box.title),
        "settings": box.settings,
        "note": printable(box.note),
        "shape": box.shape,
        "from": origins(op.location),
        "words": "\n".join([op.name, box.title, box.settings, origins(op.location), *names]).lower(),
        "sections": sections,
    }
    if kernels:
        facts["kernels"] = kernels.lines(op)
        times = kernels.times.get(op, [])
        facts["seconds"] = sum(each.seconds for each in times)
        if "?" in box.shape and times and times[0].shape:  # only the run knows it; in a loop, this is the last trip's
            facts["shape"] = f" {TIMES} ".join(map(str, times[0].shape)) + "".join(box.shape.partition(",")[1:])
    return facts


def _variable(value: Value) -> str:
    return (value.name or "").removesuffix(CHANNELS_LAST)
