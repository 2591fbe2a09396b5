"""`jit.load`: a saved model as a layer, which can be trained further."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from newir.dygraph import Parameter, Tensor, is_grad_enabled, no_grad, rebind
from newir.dygraph.conversion.roles import Options, Roles
from newir.dygraph.conversion.values import Segment
from newir.dygraph.devices import on_device
from newir.dygraph.modes import modes
from newir.dygraph.trace import Trace, operand
from newir.executor.runtime.feeds import describe
from newir.ir.autodiff.reverse import active_values
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Region, Value
from newir.ir.ops.builtin import PARAMETER_READS
from newir.ir.ops.normalization import uses_stored_statistics
from newir.ir.types import ArrayType, TensorType, compatible
from newir.jit.function import StaticFunction
from newir.jit.saving import INFO
from newir.nn.layer import Layer
from newir.static.spec import InputSpec
from newir.support.errors import FeedError, ModelFileError
from newir.tensor import to_tensor
from newir.translator.export.emit import parameter_names
from newir.translator.export.save import prefix_of
from newir.translator.files.pickles import read_checkpoint
from newir.translator.files.sources import FileSource
from newir.translator.opening import File, open_model


class TranslatedLayer(Layer):
    """A saved model as a layer. Its parameters are named as the model's variables, and it starts in eval mode.

    In training mode dropout drops, and batch norm uses the batch's statistics unless it was saved to use its own.
    """

    def __init__(self, program: Program, tensors: dict[str, Tensor], roles: Roles) -> None:
        super().__init__()
        self._program = program
        for name, tensor in tensors.items():
            self._register("_parameters" if isinstance(tensor, Parameter) else "_buffers", name, tensor)
        self.input_spec = [InputSpec(each.shape or (), each.dtype, each.name) for each in program.inputs]
        self.forward = StaticFunction(self._forward, None, True, roles)  # type: ignore[method-assign]
        self.eval()

    def program(self) -> Program:
        return self._program

    def __call__(self, *inputs: object, **kwargs: object) -> Any:
        return super().__call__(*(each if isinstance(each, Tensor) else to_tensor(each) for each in inputs), **kwargs)

    def _forward(self, *inputs: Tensor) -> Any:
        if modes.trace is None:  # conversion is switched off, and there is no eager form
            return StaticFunction(self._forward, None, True, Roles.of(None)).run(inputs, {})
        specs = self._program.inputs
        if len(inputs) != len(specs):
            raise FeedError(f"the model takes {', '.join(repr(each.name) for each in specs)}, got {len(inputs)} inputs")
        for spec, tensor in zip(specs, inputs):
            type_ = tensor._type
            if not compatible(TensorType(spec.dtype, spec.shape), type_):
                got = describe(type_.dtype, type_.shape)
                raise FeedError(f"the input {spec.name!r} must be {describe(spec.dtype, spec.shape)}, got {got}")
        tensors = self._parameters | self._buffers | {spec.name: tensor for spec, tensor in zip(specs, inputs)}
        outputs = _Inliner(modes.trace, tensors, self.training).run(self._program)
        return outputs[0] if len(outputs) == 1 else outputs


class _Inliner:
    """Copies a program into a trace. Types are inferred again, since the inputs' sizes may now be known."""

    def __init__(self, trace: Trace, tensors: dict[str, Any], is_training: bool) -> None:
        self._trace = trace
        self._tensors = tensors
        self._is_training = is_training
        self._copies: dict[Value, Value] = {}
        #: The inputs and parameters that need a gradient.
        self._sources: list[Value] = []
        #: The new value of each parameter that a run changes.
        self._updates: dict[str, Value] = {}

    def run(self, program: Program) -> list[Any]:
        """Copy the ops, and give the outputs as tensors."""
        block = self._trace.blocks[-1]
        made = []
        for op in program.block:
            b = Builder(block, location=op.location)
            if op.name in ("pd.data", *PARAMETER_READS):
                binding = self._trace.binding(self._tensors[op.attrs["name"]])
                self._copies[op.result] = operand(b, binding, cut=not is_grad_enabled())
                if is_grad_enabled() and not binding.stop:
                    self._sources.append(self._copies[op.result])
            elif op.name == "builtin.set_parameter":
                self._updates.setdefault(op.attrs["name"], self._copies[op.inputs[0]])
            elif op.name not in ("pd.fetch", "builtin.shadow_output"):
                made.append(self._copy(b, op))
        live = active_values(made, self._sources)
        with no_grad():
            for name, value in self._updates.items():
                rebind(self._tensors[name], Tensor(value, value not in live))
        values = [self._copies[op.inputs[0]] for op in program.output_ops]
        tensors = [Tensor(value, value not in live) for value in values]
        return [[Segment(each)] if isinstance(each._data.type, ArrayType) else each for each in tensors]

    def _copy(self, b: Builder, op: Operation) -> Operation:
        operands = [None if value is None else self._copies[value] for value in op.operands]
        if op.regions:
            regions = [Region(region.block.clone(self._copies)) for region in op.regions]
            new = Operation(op.definition, operands, op.attrs, [each.type for each in op.results], regions, op.location)
            b.block.insert(new)
            for inner in new.walk():
                if inner.name == "pd.dropout":
                    inner.attrs = self._attrs(inner)
        else:
            new = b.create(op.definition, operands, self._attrs(op))
        self._copies.update(zip(op.results, new.results))
        if op.name == "pd.batch_norm" and not uses_stored_statistics(new.attrs):
            self._updates.update(zip(_statistics(op), new.results[1:3]))
        return new

    def _attrs(self, op: Operation) -> dict[str, object]:
        """The op's attributes, in the layer's mode."""
        has_mode = op.name in ("pd.dropout", "pd.batch_norm") and self._is_training
        return {**op.attrs, "is_test": False} if has_mode else dict(op.attrs)


def _statistics(op: Operation) -> list[str]:
    """The names of a batch norm's running mean and variance."""
    reads = [op.operand(name).producer(*PARAMETER_READS) for name in ("mean", "variance")]
    return [read.attrs["name"] for read in reads if read] if all(reads) else []


def _read_info(path: File) -> dict[str, Any]:
    """Read what `jit.save` wrote about each parameter, if that file is there."""
    try:
        file = prefix_of(path).with_name(prefix_of(path).name + INFO)  # type: ignore[arg-type]
    except ModelFileError:  # a folder, an archive's bytes, or JSON
        return {}
    info = read_checkpoint(FileSource(file)) if file.is_file() else {}
    if not (isinstance(info, dict) and all(isinstance(each, dict) for each in info.values())):
        raise ModelFileError(f"{file} is not a table of parameters")
    return info


def load(
    path: File, *, train: Options = None, infer: Options = None, options: Mapping[str, Options] | None = None
) -> TranslatedLayer:
    """Open any model that `load_model` can. Floating-point weights are trainable, unless they were saved as frozen."""
    roles = Roles.of(options, train, infer)
    saved = open_model(path)
    info = _read_info(path)
    program = saved.to_ir()
    untrained = {name for op in program.walk() if op.name == "pd.batch_norm" for name in _statistics(op)}
    untrained |= {op.attrs["name"] for op in program.block if op.name == "builtin.set_parameter"}
    tensors: dict[str, Tensor] = {}
    for name in parameter_names(program):
        array = on_device(saved.parameters[name]())
        facts = info.get(name, {"trainable": name not in untrained})
        if array.dtype.kind == "f" and "trainable" in facts:
            tensors[name] = Parameter(array, bool(facts["trainable"]), name)
        else:
            tensors[name] = Tensor.wrap(array)
            tensors[name].name = name
    return TranslatedLayer(program, tensors, roles)
