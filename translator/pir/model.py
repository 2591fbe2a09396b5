"""A model whose graph is Paddle 3's JSON."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from newir.ir.core import Program, TensorSpec
from newir.support.caller import warn_caller
from newir.translator.files.formats import read_graph
from newir.translator.files.layouts import Layout
from newir.translator.pir.program import INPUT_OPS, NEWEST_VERSION, PirProgram, parse_pir_json
from newir.translator.pir.prune import feed_values, is_checkpoint, prune
from newir.translator.pir.translate import translate_pir, unsupported_ops
from newir.translator.saved import InputTypes, SavedModel


class PirModel(SavedModel):
    graph: PirProgram
    form = "Paddle 3's JSON"

    @property
    def inputs(self) -> list[TensorSpec]:
        return self.graph.inputs

    @property
    def bfloat16_inputs(self) -> set[str]:
        inputs = [op for op in self.graph.block.ops if op.type in INPUT_OPS]
        return {op.attrs["name"] for op in inputs if "t_bf16" in str(op.raw_results)}

    @property
    def outputs(self) -> list[TensorSpec]:
        return self.graph.outputs

    @property
    def op_counts(self) -> Counter[str]:
        return Counter(op.type for op in self.graph.ops())

    @property
    def unsupported_ops(self) -> dict[str, int]:
        return unsupported_ops(self.graph)

    def to_ir(self) -> Program:
        return translate_pir(self.graph, self.parameter_types)

    def _pruned(self, outputs: Sequence[str]) -> PirProgram:
        return prune(self.graph, outputs)

    def _fed(self, types: InputTypes) -> PirProgram:
        return feed_values(self.graph, types)


def open_pir(layout: Layout, outputs: Sequence[str] | None) -> PirModel:
    graph = parse_pir_json(read_graph(layout.graph), layout.graph.name)
    if graph.version > NEWEST_VERSION:
        warn_caller(
            f"{layout.graph.name} has version {graph.version} of Paddle's JSON format, and newir knows those up to "
            f"{NEWEST_VERSION}. An op may have a new meaning there, so compare the answers with Paddle's"
        )
    saved = graph.stored
    if outputs is not None or is_checkpoint(graph):
        graph = prune(graph, outputs)
    return PirModel(layout.graph.name, graph, layout.parameters(saved, list(graph.stored)))
