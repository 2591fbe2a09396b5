"""A model as a picture. Graphviz lays it out, and `page.html` adds search and the details of each op."""

from __future__ import annotations

import html
import json
import os
from collections import defaultdict
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from newir.debug.running import require_model
from newir.debug.stages import ELIDE_ABOVE
from newir.debug.text import origins
from newir.executor.dialect import kernel_name
from newir.ir.core import Block, Operation, Program, Value
from newir.ir.printer import Printer
from newir.ir.types import TensorType
from newir.model import Model
from newir.support.errors import Error, OptionError
from newir.support.writing import write_text

FORMATS = ("html", "dot")

_COLOURS = {
    "#ffe3b3": ("data", "fetch", "shadow_output", "set_parameter"),
    "#c9ddff": ("conv", "matmul", "linear", "einsum", "rnn", "embedding"),
    "#cdeed6": ("norm", "pool", "interp"),
    "#e6d5fa": ("if", "while", "yield"),
}
_HEADER = """digraph model {
graph [%s, nslimit1=4, mclimit=0.3, ranksep=0.28, nodesep=0.25, fontname=Helvetica, fontsize=11];
node [shape=box, style="filled,rounded", color="#8a93a3", fontname=Helvetica, fontsize=11, height=0.4];
edge [color="#8a93a3", arrowsize=0.6];"""
_REGION = 'labeljust=l; color="#a585d6"; fillcolor="#a585d618"; style="rounded,filled";'
_LARGE = 700  # ops; above this, straight edges and less effort on placement keep Graphviz to a few seconds


def view(model: Model, path: str | os.PathLike[str] | None = None, *, format: str = "html") -> str:
    """One HTML page that works offline, or Graphviz's `dot`. Returns the text, and writes it to `path` if given."""
    require_model(model)
    if format not in FORMATS:
        raise OptionError(f"format must be one of {', '.join(FORMATS)}, got {format!r}")
    graph = _Graph(model.program)
    text = graph.dot() if format == "dot" else _page(model, graph)
    if path is not None:
        write_text(path, text)
    return text


class _Graph:
    """The ops that depend on the inputs. Weights and constants would double the picture, so they are only listed."""

    def __init__(self, program: Program) -> None:
        self._program, self.ids = program, dict[Operation, int]()
        for op in program.walk():
            is_weight = op.is_fixed or op.name == "builtin.get_parameter"
            is_derived = op.definition.pure and not op.regions and not any(self._source(each) for each in op.inputs)
            if not (is_weight or is_derived):
                self.ids[op] = len(self.ids)

    def _source(self, value: Value) -> Operation | None:
        """A loop's arguments come from the loop."""
        owner = value.owner
        op = owner if isinstance(owner, Operation) else owner.region and owner.region.owner
        return op if op in self.ids else None

    def dot(self) -> str:
        header = _HEADER % ("nslimit=1" if len(self.ids) <= _LARGE else "nslimit=0.1, splines=line")
        edges = dict.fromkeys(edge for op in self.ids for edge in self._edges(op))
        return "\n".join([header, *self._nodes(self._program.block), *edges, "}", ""])

    def _nodes(self, block: Block) -> Iterator[str]:
        for op in filter(self.ids.__contains__, block):
            number, name = self.ids[op], op.name.partition(".")[2]
            typed = op.inputs[:1] if not op.results and name != "yield" else op.results[:1]
            label = [name, *([op.attrs["name"]] if "name" in op.attrs else []), *(_type(each) for each in typed)]
            colour = next(
                (c for c, words in _COLOURS.items() if any(_is_kind(name, word) for word in words)), "#f3f4f6"
            )
            yield f'n{number} [id=n{number}, label="{_label(label)}", fillcolor="{colour}"];'
            for index, (region, title) in enumerate(zip(op.regions, ("then", "else") if name == "if" else ("body",))):
                yield f"subgraph cluster_{number}_{index} {{ label={title}; {_REGION}"
                yield from self._nodes(region.block)
                yield "}"

    def _edges(self, op: Operation) -> Iterator[str]:
        """What an op with regions hands out leaves from their yields."""
        for value in op.inputs:
            if source := self._source(value):
                ends = [region.block.last for region in source.regions] if value.owner is source else []
                yield from (f"n{self.ids[end]} -> n{self.ids[op]};" for end in ends or [source] if end)
        for region in op.regions:
            first = next(inner for inner in region.block if inner in self.ids)
            yield f"n{self.ids[op]} -> n{self.ids[first]} [style=dashed];"


def _is_kind(name: str, word: str) -> bool:
    return name == word or (len(word) > 3 and word in name)


def _type(value: Value) -> str:
    text = str(value.type)
    return text[len("tensor<") : -1] if isinstance(value.type, TensorType) else text.partition("<")[0]


def _label(lines: list[str]) -> str:
    """Graphviz reads backslashes and entities in a label, and XML has no control characters."""
    plain = ((line if line.isprintable() else ascii(line))[:48] for line in lines)
    return "\\n".join(line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in plain)


def _page(model: Model, graph: _Graph) -> str:
    try:
        import pygraphviz
    except ImportError as error:
        raise Error("the page needs Graphviz: pip install 'pygraphviz>=2', or ask for the format dot") from error
    svg = pygraphviz.AGraph(string=graph.dot()).draw(format="svg", prog="dot").decode()
    kernels = defaultdict(list)
    for op in model.lowered.walk():
        if op.location and (kernel := kernel_name(op)) and not op.is_fixed:
            for origin in op.location.origins:
                kernels[origin.position].append(f"{kernel}: {origins(op.location)}")
    details = [_details(op, kernels[op.location.position] if op.location else []) for op in graph.ids]
    page = Template(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    data = json.dumps(details).replace("<", "\\u003c")  # so that no name can end the script
    return page.substitute(title=html.escape(Path(model._saved.name).name), svg=svg[svg.index("<svg") :], ops=data)


def _details(op: Operation, kernels: list[str]) -> dict[str, Any]:
    printer, location = Printer(ELIDE_ABOVE), op.location

    def shown(value: Value) -> str:
        constant = value.producer("builtin.constant")
        return f"{value.name or ''} {printer.attribute(constant.attrs['value']) if constant else value.type}".strip()

    slots = op.definition.slots(len(op.operands))
    sections = {
        "Operands": [f"{slot.name}: {shown(value)}" for slot, value in zip(slots, op.operands) if value],
        "Results": [shown(value) for value in op.results],
        "Attributes": [f"{name} = {printer.attribute(value)}" for name, value in op.attrs.items()],
        "From": [line for line in (str(location), location.variables) if line] if location else [],
        "Kernels": list(dict.fromkeys(kernels))
        or ["none: it is a view or a size, or the passes removed it"] * bool(location),
    }
    names = [value.name for value in op.results if value.name]
    names += [value.name for value in op.inputs if value.name and value.producer("builtin.get_parameter")]
    words = [op.name, op.attrs.get("name", ""), location.op_type if location else "", *names]
    return {"name": op.name, "words": "\n".join(words).lower(), "sections": sections}
