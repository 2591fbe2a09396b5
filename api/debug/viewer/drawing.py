"""Choose the ops of a program that are drawn, and the arrows between them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import networkx

from newir.debug.graph import dataflow
from newir.debug.viewer.labels import Kind, fused_with, kind_of, settings_of, title_of
from newir.debug.viewer.shapes import Shapes
from newir.ir.core import Operation, Program
from newir.ir.rules.sequences import LOD
from newir.ir.types import Array

if TYPE_CHECKING:
    from newir.debug.graph import Dataflow

#: These only gather values into a list, so arrows pass through them.
_UNSEEN = ("builtin.combine", "builtin.pack_ints")


@dataclass(frozen=True)
class Box:
    op: Operation
    kind: Kind
    title: str
    settings: str
    #: A second line: the ops that are fused into this one, or whether it is an input or an output.
    note: str
    shape: str


@dataclass(frozen=True)
class Drawing:
    #: In the order of the program.
    boxes: dict[Operation, Box]
    #: Between the ops of `boxes`. An edge that is `control` leads from a loop or a branch into its body, with no value.
    arrows: networkx.DiGraph[Operation]
    shapes: Shapes


def draw(program: Program, feeds: Mapping[str, Array] | None, is_fused: bool = False) -> Drawing:
    """Weights and constants would double the picture, so they are left to the details of the ops that use them."""
    graph = dataflow(program)
    shapes = Shapes(program, feeds)
    drawn = {node: facts["op"] for node, facts in graph.nodes.items() if _is_drawn(graph, node)}
    arrows: networkx.DiGraph[Operation] = networkx.DiGraph()
    arrows.add_nodes_from(drawn.values())
    for node, op in drawn.items():
        arrows.add_edges_from((source, op) for source in _sources(graph, node) if source in arrows)
    _drop_bookkeeping(arrows)
    for op in list(arrows):
        for region in op.regions:
            if not any(arrows.has_edge(op, inner) for inner in region.block):
                arrows.add_edge(op, next(inner for inner in region.block if inner in arrows), control=True)
    return Drawing({op: _box(op, shapes, is_fused) for op in arrows}, arrows, shapes)


def _is_drawn(graph: Dataflow, node: int) -> bool:
    facts = graph.nodes[node]
    return not facts["constant"] and facts["name"] not in _UNSEEN


def _sources(graph: Dataflow, node: int) -> Iterator[Operation]:
    """The ops whose values an op reads. The results of a loop or a branch come from its yields."""
    for source, _, facts in graph.in_edges(node, data=True):
        op: Operation = graph.nodes[source]["op"]
        if op.name in _UNSEEN:
            yield from _sources(graph, source)
        elif op.regions and facts["value"].owner is op:
            yield from (region.block.last for region in op.regions if region.block.last)
        else:
            yield op


def _drop_bookkeeping(arrows: networkx.DiGraph[Operation]) -> None:
    """Drop what the translator adds and nothing reads: the offsets of sequences, and shapes kept for gradients."""
    for op in reversed(list(arrows)):
        is_offsets = op.name.startswith("lod.") or (not op.results and op.attrs.get("name", "").endswith(LOD))
        if (is_offsets or op.short_name == "xshape") and not arrows.out_degree(op):
            arrows.remove_node(op)


def _box(op: Operation, shapes: Shapes, is_fused: bool) -> Box:
    kind = kind_of(op)
    note = ""
    if kind is Kind.ENDS:
        note = {"pd.data": "input", "builtin.set_parameter": "updated parameter"}.get(op.name, "output")
    elif is_fused and kind is not Kind.MOVE and (others := fused_with(op)):  # a change of layout borrows a location
        note = f"+ {others}"
    shown = () if kind is Kind.CONTROL else (op.results or op.inputs)[:1]
    return Box(op, kind, title_of(op, is_fused), settings_of(op), note, "".join(map(shapes.text, shown)))
