"""A program as a networkx graph, on which the viewer and the search for cuts are built."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

import networkx

from newir.ir.core import Block, Operation, Program, Value

if TYPE_CHECKING:
    Dataflow: TypeAlias = networkx.MultiDiGraph[int]


def dataflow(program: Program) -> Dataflow:
    """The graph that `Model.to_networkx` describes."""
    graph: Dataflow = networkx.MultiDiGraph()
    nodes: dict[Operation, int] = {}
    for node, op in enumerate(program.walk()):
        nodes[op] = node
        sources = {position: nodes[source_of(value)] for position, value in enumerate(op.operands) if value}
        is_derived = op.definition.pure and all(graph.nodes[source]["constant"] for source in sources.values())
        graph.add_node(
            node,
            name=op.name,
            variables=tuple(value.name for value in op.results),
            types=tuple(str(value.type) for value in op.results),
            location=str(op.location) if op.location else None,
            parent=nodes[op.parent] if op.parent else None,
            region=region_name(op.block),
            constant=op.is_fixed or op.name == "builtin.get_parameter" or (is_derived and not op.regions),
            op=op,
        )
        for position, source in sources.items():
            value = op.operands[position]
            assert value is not None
            graph.add_edge(source, node, key=position, variable=value.name, type=str(value.type), value=value)
    return graph


def source_of(value: Value) -> Operation:
    """The op that gives a value. The arguments of a loop's body come from the loop."""
    if isinstance(value.owner, Operation):
        return value.owner
    assert value.owner.region is not None and value.owner.region.owner is not None
    return value.owner.region.owner


def region_name(block: Block | None) -> str | None:
    """Which of its op's regions a block is. None for the program's own block."""
    if block is None or block.region is None or block.region.owner is None:
        return None
    owner = block.region.owner
    return ("then", "else")[owner.regions.index(block.region)] if owner.short_name == "if" else "body"
