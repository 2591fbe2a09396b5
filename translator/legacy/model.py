"""A model whose graph is a `ProgramDesc`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from newir.ir.core import Program, TensorSpec
from newir.translator.files.formats import read_graph
from newir.translator.files.layouts import Layout
from newir.translator.legacy.misdeclared import other_types
from newir.translator.legacy.program import BFLOAT16, LegacyProgram
from newir.translator.legacy.program_desc import parse_program_desc
from newir.translator.legacy.prune import is_checkpoint, prune
from newir.translator.saved import InputTypes, SavedModel
from newir.translator.translate import input_ops, output_ops, translate, unsupported_ops


class LegacyModel(SavedModel):
    graph: LegacyProgram
    form = "a Paddle program"

    @property
    def legacy(self) -> LegacyProgram:
        return self.graph

    @property
    def inputs(self) -> list[TensorSpec]:
        names = dict.fromkeys(name for op in input_ops(self.graph) for name in op.writes)
        return [self.graph.spec(name) for name in names]

    @property
    def bfloat16_inputs(self) -> set[str]:
        variables = self.graph.blocks[0].vars
        names = {name for op in input_ops(self.graph) for name in op.writes}
        return {name for name in names if name in variables and variables[name].dtype_code == BFLOAT16}

    @property
    def outputs(self) -> list[TensorSpec]:
        return [self.graph.spec(name) for op in output_ops(self.graph) for name in op.reads]

    @property
    def op_counts(self) -> Counter[str]:
        return Counter(op.type for op in self.graph.ops())

    @property
    def unsupported_ops(self) -> dict[str, int]:
        return unsupported_ops(self.graph)

    def to_ir(self) -> Program:
        return translate(self.graph, self.parameter_types)

    def _pruned(self, outputs: Sequence[str]) -> LegacyProgram:
        return prune(self.graph, outputs)

    def _fed(self, types: InputTypes) -> LegacyProgram:
        from newir.translator.legacy.surgery import feed_variables

        return feed_variables(self.graph, types)


def open_legacy(layout: Layout, outputs: Sequence[str] | None) -> LegacyModel:
    graph = parse_program_desc(read_graph(layout.graph), layout.graph.name)
    saved = {name: var.type for name, var in graph.stored.items()}
    layout = replace(layout, other_types=other_types(graph))
    if outputs is not None or is_checkpoint(graph):
        graph = prune(graph, outputs)
    return LegacyModel(layout.graph.name, graph, layout.parameters(saved, list(graph.stored)))
