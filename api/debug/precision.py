"""The two ways in which `newir diff --against float32` runs a model."""

from __future__ import annotations

from dataclasses import replace

from newir.executor.compiler.eligibility import only_first_is_used
from newir.executor.compiler.fusion.bfloat16 import use_bfloat16
from newir.executor.compiler.fusion.quantizers import MEASURING, STORING
from newir.executor.compiler.pipeline import lower, optimize
from newir.executor.runtime.lod_tensor import fetching_lods
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.ops.quantization import TINY_SCALE, abs_max, aligned, top_level
from newir.ir.rewriter import apply_patterns, pattern
from newir.ir.runtime.transfer import HOST
from newir.model import Model
from newir.support.errors import OptionError
from newir.support.locks import cached_property


class _InBfloat16(Model):
    """Even on a processor that lacks the instruction, where its portable form gives the same results."""

    @cached_property
    def lowered(self) -> Program:
        program = optimize(fetching_lods(self.program), self.options, parameters=self._store)
        use_bfloat16(program)
        return lower(program, HOST, native=True)


class _Unrounded(Model):
    @cached_property
    def program(self) -> Program:
        program = self._saved.to_ir()
        apply_patterns(program, [quantizer_only_scales])
        return program


@pattern(*MEASURING, *STORING)
def quantizer_only_scales(b: Builder, op: Operation) -> list[Value] | None:
    """It neither rounds nor clips."""
    x = op.inputs[0]
    axis = op.attrs.get("quant_axis", -1)
    measures = op.name in MEASURING
    if op.attrs.get("only_observer") or x.tensor.shape is None or not (measures or only_first_is_used(op)):
        return None
    scale = abs_max(b, x, axis) if measures else op.inputs[1]
    if "dequantize" in op.name:
        result = b.assign(x)
    else:
        top = op.attrs["qmax"] if "qmax" in op.attrs else top_level(op.attrs["bit_length"])
        result = b.multiply(b.divide(x, b.maximum(aligned(b, scale, x, axis), TINY_SCALE)), top)
    return [result, scale] if measures else [result]


def low_and_float32(model: Model, other: Model | None = None) -> tuple[Model, Model]:
    """A model in its lower precision, and `other` or else that same model in float32.

    A quantised model runs on the references, which round as its integer kernels do and keep each layer's result.
    """
    options = replace(model.options, precision="float32")
    exact = other or (model if model.options == options else Model(model._saved, model.device, options, True))
    if model.device != HOST:
        if model.options == options:
            raise OptionError("a GPU has several narrow types, so give --precision, or else the device must be cpu")
        return model, exact
    if any(op.name in (*MEASURING, *STORING) for op in model.program.walk()):
        options = replace(options, backend="reference")
        baseline = Model(other._saved, HOST, options, True) if other else _Unrounded(model._saved, HOST, options, True)
        return Model(model._saved, HOST, options, True), baseline
    return _InBfloat16(model._saved, HOST, options, True), exact
