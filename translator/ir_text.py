"""A model whose graph is IR text, as `newir dump --full` writes it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from newir.ir.builder import Builder
from newir.ir.core import Program, TensorSpec
from newir.ir.ops.builtin import PARAMETER_READS
from newir.ir.ops.copies import COPIES
from newir.ir.parser import parse_program
from newir.ir.passes.dce import dce
from newir.ir.printer import FORMAT_VERSION
from newir.ir.types import Shape, TensorType, Type, is_vague, placed
from newir.support.errors import ModelFileError, OptionError, ParseError
from newir.translator.files.formats import decode, read_graph
from newir.translator.files.layouts import Layout
from newir.translator.files.params import StoredTensor, require_match
from newir.translator.files.sources import Source
from newir.translator.names import require_known
from newir.translator.saved import InputTypes, SavedModel


def read_program(source: Source) -> Program:
    try:
        return parse_program(decode(read_graph(source)))
    except UnicodeDecodeError as error:
        raise ParseError(f"{source.name} is not IR text: it is not UTF-8") from error
    except ParseError as error:
        raise ParseError(f"{source.name}, {error}") from error


@dataclass(frozen=True)
class TextProgram:
    program: Program
    writer = f"newir, text format {FORMAT_VERSION}"

    @staticmethod
    def read(source: Source) -> TextProgram:
        program = read_program(source)
        if any(
            op.name.startswith(("fused.", "kernel.", "mem.", "size.")) or op.definition in COPIES
            for op in program.walk()
        ):
            raise ModelFileError(f"{source.name} was compiled for one machine; to run a dump, make it at the stage ir")
        if problem := next(_untrusted(program), None):
            raise ModelFileError(f"{source.name} cannot be run: {problem}")
        return TextProgram(program)

    @property
    def stored(self) -> dict[str, TensorType]:
        found = {op.attrs["name"]: op.result.tensor for op in self.program.walk() if op.name in PARAMETER_READS}
        return dict(sorted(found.items()))

    def with_outputs(self, names: Sequence[str]) -> TextProgram:
        program = self.program.clone()
        values = {value.name: value for op in program.block for value in op.results if value.name}
        values |= {op.attrs["name"]: op.inputs[0] for op in program.output_ops}
        require_known(names, values, (value.name or "" for op in program.walk() for value in op.results))
        for op in program.output_ops:
            op.erase()
        for col, name in enumerate(names):
            Builder(program.block).fetch(values[name], name=name, col=col)
        dce(program)
        return replace(self, program=program)

    def with_shapes(self, shapes: Mapping[str, Shape]) -> TextProgram:
        if shapes:
            raise OptionError("to change the shapes of IR text, edit it, or give them to `newir dump`")
        return self


class TextModel(SavedModel):
    graph: TextProgram
    form = "IR text"

    @property
    def inputs(self) -> list[TensorSpec]:
        return self.graph.program.inputs

    @property
    def outputs(self) -> list[TensorSpec]:
        return self.graph.program.outputs

    @property
    def op_counts(self) -> Counter[str]:
        return Counter(op.name for op in self.graph.program.walk())

    @property
    def unsupported_ops(self) -> dict[str, int]:
        return {}

    def to_ir(self) -> Program:
        return self.graph.program.clone()

    def _pruned(self, outputs: Sequence[str]) -> TextProgram:
        return self.graph.with_outputs(outputs)

    def _fed(self, types: InputTypes) -> TextProgram:
        raise OptionError("to change the inputs of IR text, edit it, or give them to `newir dump`")


def _untrusted(program: Program) -> Iterator[str]:
    """Kernels are chosen by types. Valid IR may state more of one than can be inferred, but a file is not believed."""
    parameters: dict[str, tuple[str, Type]] = {}
    written = {op.attrs["name"] for op in program.walk() if op.name == "builtin.set_parameter"}
    for op in program.walk():
        if op.name == "cf.saved":
            yield "it is a backward program, which needs the values that its forward program saves"
        if op.name in PARAMETER_READS:
            name = op.attrs["name"]
            reading = (op.name, op.result.type)
            if parameters.setdefault(name, reading) != reading:
                yield f"it reads the parameter {name!r} in two ways"
            if op.result.fixed and name in written:
                yield f"it writes the frozen parameter {name!r}"
        types = [None if value is None else value.type for value in op.operands]
        for result, type_ in zip(op.results, op.definition.infer(types, op.attrs, op.regions)):
            if is_vague(type_) and placed(result.type, None) != placed(type_, None):
                yield f"{op.name} gives a {type_}, and %{result.name} is said to be a {result.type}"


def open_text(layout: Layout, outputs: Sequence[str] | None, lender: Mapping[str, StoredTensor] | None) -> SavedModel:
    """`lender` has the parameters of the model that was dumped. Without it, the layout has the text's and no others."""
    graph = TextProgram.read(layout.graph)
    saved = graph.stored
    if outputs is not None:
        graph = graph.with_outputs(outputs)
    if lender is None:
        return TextModel(layout.graph.name, graph, layout.parameters(saved, list(graph.stored)))
    for name, type_ in graph.stored.items():
        if name not in lender:
            raise ModelFileError(f"{layout.graph.name} reads the parameter {name!r}, which the params do not have")
        require_match(name, lender[name], type_)
    return TextModel(layout.graph.name, graph, {name: lender[name] for name in graph.stored})
