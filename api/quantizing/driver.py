"""Calibrate, find the layers that quantising harms, and write the model."""

from __future__ import annotations

import os
from dataclasses import dataclass
from numbers import Real

from newir.ir.core import Program
from newir.ir.passes.canonicalize import canonicalize
from newir.ir.passes.dce import dce
from newir.ir.passes.freeze import freeze_parameters
from newir.ir.passes.manager import PassManager
from newir.model import Model, load_model
from newir.pictures import PictureReader
from newir.quantizing.bench import Bench
from newir.quantizing.layers import Layer, Ranges, is_quantizable
from newir.quantizing.rewriting import Rewriter
from newir.quantizing.samples import Given, split_samples
from newir.support.errors import OptionError, UnsupportedError
from newir.translator.export.emit import parameter_names, to_legacy
from newir.translator.export.save import prefix_of, save_program
from newir.translator.opening import File

MAX_ERROR = 0.02
_DEPTHWISE_GAIN = 18  # the time saved on each result there, whatever the window, in a GEMM's multiply-adds


@dataclass(frozen=True)
class LayerReport:
    """`harm` is the error of the outputs when this layer alone is quantised."""

    name: str
    harm: float
    is_quantized: bool


@dataclass(frozen=True)
class Figures:
    """The bytes of a model's parameters, and the median time of a run on one of the held-out samples."""

    bytes: int
    seconds: float


@dataclass(frozen=True)
class QuantizeReport:
    """`error` is the mean, and `worst_error` the greatest, of the errors of the held-out samples."""

    files: list[str]
    calibrated_on: int
    held_out: int
    layers: list[LayerReport]
    error: float
    worst_error: float
    before: Figures
    after: Figures


def quantize(
    model: File | Model,
    samples: Given,
    out: str | os.PathLike[str],
    *,
    max_error: float = MAX_ERROR,
    pictures: PictureReader | None = None,
    progress: bool = False,
) -> QuantizeReport:
    """Write `out`.pdmodel and `out`.pdiparams: the model with as many layers in int8 as `max_error` allows.

    model:     what `load_model` takes, or gives.
    samples:   a folder, a glob or a list of files, each of which is one feed; or a list of dicts of inputs.
    max_error: the norm of an output's error over its own norm, as the held-out samples' mean, alone and with others.
    pictures:  how files that are pictures are prepared. By default, as the settings beside the model say.
    progress:  draw bars on the standard error, if it is a terminal.
    """
    if isinstance(max_error, bool) or not isinstance(max_error, Real) or not float(max_error) > 0:
        raise OptionError(f"max_error must be a number above 0, got {max_error!r}")
    pictures = pictures or PictureReader(model if isinstance(model, (str, os.PathLike)) else None)
    model = model if isinstance(model, Model) else load_model(model, new_ir=True)
    _spare(model, out)
    program = _prepared(model)
    calibration, held_out = split_samples(samples, model.inputs, pictures)
    bench = Bench(model, program, calibration, held_out, progress)
    layers, ranges = bench.calibrate()
    rewriter = Rewriter(program, layers, ranges, model._saved.parameters)
    harms, chosen = bench.choose(rewriter, [*map(_work, layers, ranges)], max_error)

    quantized = rewriter.quantized(chosen)
    store = bench.store(rewriter)
    parameters = {name: store.read(name) for name in parameter_names(quantized)}
    errors = bench.judge(quantized, rewriter)(bench.held_out)
    before, after = bench.runner(program), bench.runner(quantized, rewriter)
    files = save_program(quantized, parameters, out)
    float_bytes = sum(tensor.nbytes for tensor in model._saved.parameters.values())
    return QuantizeReport(
        files=[str(file) for file in files],
        calibrated_on=len(calibration),
        held_out=len(held_out),
        layers=[LayerReport(layer.name, harms[index], index in chosen) for index, layer in enumerate(layers)],
        error=float(errors.mean()),
        worst_error=float(errors.max()),
        before=Figures(float_bytes, bench.seconds(before)),
        after=Figures(sum(array.nbytes for array in parameters.values()), bench.seconds(after)),
    )


def _spare(model: Model, out: str | os.PathLike[str]) -> None:
    """The float model cannot be had back from the quantised one, so its files are never replaced."""
    prefix = prefix_of(out)
    sources = {model._saved.name, *(tensor.source.name for tensor in model._saved.parameters.values())}
    for target in (f"{prefix}.pdmodel", f"{prefix}.pdiparams"):
        if os.path.isfile(target) and any(os.path.isfile(each) and os.path.samefile(each, target) for each in sources):
            raise OptionError(f"{target} is the float model itself; choose another name to write")


def _prepared(model: Model) -> Program:
    """The program with its weights known to be fixed. Whatever would stop the work at its end stops it here."""
    names = {op.name for op in model.program.walk()}
    if any("quantize" in name for name in names):
        raise UnsupportedError(f"{model._saved.name} is quantised already")
    if "builtin.set_parameter" in names:
        raise UnsupportedError(f"{model._saved.name} changes its parameters as it runs, so it cannot be calibrated")
    program = PassManager([dce, freeze_parameters, canonicalize]).run(model.program)
    if not any(map(is_quantizable, program.block)):
        raise UnsupportedError(
            f"{model._saved.name} has no float32 convolution or product with a weight, outside branches and loops"
        )
    to_legacy(program, model._saved.parameter_types)
    return program


def _work(layer: Layer, ranges: Ranges) -> float:
    """In proportion to the time that quantising it saves."""
    groups, outputs, inputs, taps = layer.filter.shape
    for_each_result = _DEPTHWISE_GAIN if layer.is_depthwise else inputs * taps
    return float(max(ranges.positions, 1) * groups * outputs * for_each_result)
