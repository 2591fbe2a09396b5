"""A drawing in Graphviz's language."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from newir.debug.graph import region_name
from newir.debug.viewer.drawing import Drawing
from newir.ir.core import Block, Operation

_HEADER = """digraph model {
graph [ranksep=0.28, nodesep=0.25, fontname=Helvetica, fontsize=11];
node [shape=box, style="filled,rounded", color="#8a93a3", fontname=Helvetica, fontsize=11, height=0.4];
edge [color="#8a93a3", arrowsize=0.6];"""
_REGION = 'labeljust=l; color="#a585d6"; fillcolor="#a585d618"; style="rounded,filled";'
_LONGEST_LINE = 48


def dot_text(drawing: Drawing) -> str:
    numbers = {op: number for number, op in enumerate(drawing.boxes)}
    first = next(iter(numbers), None)
    nodes = _nodes(drawing, first.block, numbers) if first and first.block else ()
    edges = [
        f"n{numbers[source]} -> n{numbers[user]}{' [style=dashed]' if facts.get('control') else ''};"
        for source, user, facts in drawing.arrows.edges(data=True)
    ]
    return "\n".join([_HEADER, *nodes, *edges, "}", ""])


def _nodes(drawing: Drawing, block: Block, numbers: Mapping[Operation, int]) -> Iterator[str]:
    for op in filter(numbers.__contains__, block):
        box = drawing.boxes[op]
        label = "\\n".join(
            _escaped(line) for line in (f"{box.title} {box.settings}".strip(), box.note, box.shape) if line
        )
        yield f'n{numbers[op]} [id=n{numbers[op]}, label="{label}", fillcolor="{box.kind.colour}"];'
        for index, region in enumerate(op.regions):
            yield f"subgraph cluster_{numbers[op]}_{index} {{ label={region_name(region.block)}; {_REGION}"
            yield from _nodes(drawing, region.block, numbers)
            yield "}"


def _escaped(line: str) -> str:
    """Graphviz reads backslashes and entities in a label, and XML has no control characters."""
    plain = (line if line.isprintable() else ascii(line))[:_LONGEST_LINE]
    return plain.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
