"""Find the places where a model can be cut in two."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import networkx

from newir.debug.graph import dataflow
from newir.debug.text import origins
from newir.ir.core import Operation, Program, TensorSpec, Value
from newir.ir.types import TensorType

if TYPE_CHECKING:
    from newir.debug.graph import Dataflow

    _Flow = networkx.DiGraph[Hashable]

_END = "the outputs"


@dataclass(frozen=True)
class Cut:
    """A place where `--outputs` gives the first part of a model, and `--inputs` the second.

    tensors: the one that separates the model, or else the operands of NMS.
    after:   the op of the file that computes the last of them.
    before:  the post-processing that starts here, such as NMS. Empty elsewhere.
    ops:     how many of the file's ops are in the first part, of `total_ops`. Neither counts those on weights alone.
    """

    tensors: list[TensorSpec]
    after: str
    before: str
    ops: int
    total_ops: int


def find_cuts(program: Program) -> list[Cut]:
    """Each place where one tensor separates the model, and each place where NMS starts, in the order of the ops.

    A tensor separates the model if every op that it depends on reaches the outputs only through it. In the terms of
    flow graphs, it post-dominates all of its ancestors.
    """
    graph = dataflow(program)
    flow = _flow_to_outputs(graph, program)
    inputs = [op for op in program.input_ops if op in flow]
    if not inputs:
        return []
    ancestors = _Sets(flow)
    post_dominators = networkx.immediate_dominators(flow.reverse(copy=False), _END)
    tree: _Flow = networkx.DiGraph((node, after) for node, after in post_dominators.items() if node != after)
    post_dominated = _Sets(tree, ancestors.bits)
    named = _last_values(program)
    main_inputs = ancestors.mask(_main_inputs(flow, inputs))
    ends = {op.result for op in inputs} | {op.inputs[0] for op in program.output_ops}
    counted = ancestors.mask(_one_for_each_location(flow))
    total = (ancestors[_END] & counted).bit_count()

    def cut(values: list[Value], before: Operation | None = None) -> Cut:
        first_part = 0
        for value in values:
            first_part |= ancestors[value]
        last = max(values, key=ancestors.bits.__getitem__).producer()
        specs = [TensorSpec(value.name or "", value.tensor.dtype, value.tensor.shape) for value in values]
        return Cut(specs, _place(last), _place(before), (first_part & counted).bit_count(), total)

    cuts = []
    for op in filter(flow.has_node, program.block):
        if "nms" in op.short_name:
            crossing = [value for value in flow.predecessors(op) if isinstance(value, Value)]
            if crossing and named.issuperset(crossing) and not ends.issuperset(crossing):
                cuts.append(cut(crossing, op))
        for value in op.results:
            is_candidate = value in flow and value in named and value not in ends
            if is_candidate and ancestors[value] & main_inputs and ancestors[value] == post_dominated[value]:
                cuts.append(cut([value]))
    return cuts


def _place(op: Operation | None) -> str:
    return "" if op is None else origins(op.location) or op.name


def _flow_to_outputs(graph: Dataflow, program: Program) -> _Flow:
    """The ops and the values of the program's own block that lead to an output, as one graph that ends in `_END`.

    A loop or a branch stands for all that is in it. Weights are left out, and so is an input that is read only for its
    shape, with the sizes that are computed from that: both parts can have those.
    """
    flow: _Flow = networkx.DiGraph()
    outermost: dict[int, Operation] = {}
    for node, facts in graph.nodes.items():
        outermost[node] = facts["op"] if facts["parent"] is None else outermost[facts["parent"]]
    reads: dict[Operation, list[Value]] = {op: [] for op in program.block}
    for _, user, facts in graph.edges(data=True):
        if facts["value"].block is program.block:
            reads[outermost[user]].append(facts["value"])

    for op, values in reads.items():
        varying = [value for value in values if value in flow and not _reads_shape_of_input(op, value)]
        if varying or op.name == "pd.data":
            flow.add_edges_from((value, op) for value in varying)
            flow.add_edges_from((op, value) for value in op.results)
    flow.add_node(_END)
    stores = [op for op in program.block if op.name == "builtin.set_parameter"]
    flow.add_edges_from((op, _END) for op in (*program.output_ops, *stores) if op in flow)
    flow.remove_nodes_from(set(flow) - networkx.ancestors(flow, _END) - {_END})
    return flow


def _reads_shape_of_input(op: Operation, value: Value) -> bool:
    if not value.producer("pd.data"):
        return False
    slots = [slot for slot, operand in zip(op.definition.slots(len(op.operands)), op.operands) if operand is value]
    is_shape_only = bool(slots) and all(slot.name in op.definition.shape_only for slot in slots)
    return is_shape_only or op.name.endswith("prior_box")


class _Sets:
    """For each node of an acyclic graph, the set of it and its ancestors, as the bits of an int."""

    def __init__(self, graph: _Flow, bits: dict[Hashable, int] | None = None) -> None:
        #: The bit of each node. They rise in the order in which the nodes were added, which is the program's.
        self.bits = bits or {node: 1 << position for position, node in enumerate(graph)}
        self._sets: dict[Hashable, int] = {}
        for node in networkx.topological_sort(graph):
            self._sets[node] = self.bits[node]
            for earlier in graph.predecessors(node):
                self._sets[node] |= self._sets[earlier]

    def __getitem__(self, node: Hashable) -> int:
        return self._sets[node]

    def mask(self, nodes: Iterator[Operation]) -> int:
        return sum(self.bits[node] for node in nodes)


def _main_inputs(flow: _Flow, inputs: list[Operation]) -> Iterator[Operation]:
    """Those on which much of the model depends. What only reshapes a `scale_factor` is not worth cutting off."""
    reach = {op: len(networkx.descendants(flow, op)) for op in inputs}
    return (op for op in inputs if 2 * reach[op] >= max(reach.values()))


def _last_values(program: Program) -> set[Value]:
    """The tensors that a variable's name stands for in a cut: of several with one name, the last."""
    last = {value.name: value for op in program.block for value in op.results if value.name}
    return {value for value in last.values() if isinstance(value.type, TensorType)}


def _one_for_each_location(flow: _Flow) -> Iterator[Operation]:
    """One op of the file may have become several. Its inputs and outputs are not counted."""
    ops = [op for op in flow if isinstance(op, Operation) and op.inputs and op.results]
    yield from {op.location.position if op.location else op: op for op in ops}.values()
