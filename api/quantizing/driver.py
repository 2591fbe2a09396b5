"""Calibrate, find the layers that quantising harms, and write the model."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import TypeVar

import numpy as np

from newir.executor.compiler.pipeline import compile_program
from newir.executor.options import CompileOptions
from newir.executor.runtime.frame import Weights
from newir.executor.runtime.interpreter import Interpreter
from newir.executor.runtime.store import ParameterStore
from newir.ir.core import Program
from newir.ir.passes.canonicalize import canonicalize
from newir.ir.passes.dce import dce
from newir.ir.passes.freeze import freeze_parameters
from newir.ir.passes.manager import PassManager
from newir.ir.types import F32, Array
from newir.model import Model, load_model
from newir.pictures import PictureReader
from newir.quantizing.choices import Pinned, picking_program
from newir.quantizing.errors import flat
from newir.quantizing.layers import Layer, Ranges, gather_ranges, is_quantizable, layer_of, measuring_program
from newir.quantizing.rewriting import Rewriter
from newir.quantizing.samples import Feed, Given, Samples, split_samples
from newir.quantizing.selection import worthwhile
from newir.support.errors import FeedError, OptionError, UnsupportedError
from newir.tools.timing import time_calls
from newir.translator.export.emit import parameter_names, to_legacy
from newir.translator.export.save import prefix_of, save_program
from newir.translator.opening import File

T = TypeVar("T")

MAX_ERROR = 0.02
_TIMING_SECONDS = 0.3
_DEPTHWISE_GAIN = 2  # the time saved on a multiply-add there, over that in a GEMM; roughly, from MobileNet's profile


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
    max_error: the norm of an output's error over its own norm, as a mean over the samples that are held out.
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
    bench = _Bench(model, program, held_out, progress)
    layers, ranges = bench.calibrate(calibration)
    rewriter = Rewriter(program, layers, ranges, model._saved.parameters)
    harms, chosen = bench.choose(rewriter, [*map(_work, layers, ranges)], max_error)

    quantized = rewriter.quantized(chosen)
    store = bench.store(rewriter)
    parameters = {name: store.read(name) for name in parameter_names(quantized)}
    errors = bench.judge(quantized, rewriter)({})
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
    return float(layer.filter.size * max(ranges.positions, 1) * (_DEPTHWISE_GAIN if layer.is_depthwise else 1))


class _Bench:
    """Runs variants of one model, and compares them with it on the held-out samples."""

    def __init__(self, model: Model, program: Program, held_out: Samples, progress: bool) -> None:
        self._model = model
        self._program = program
        self._progress = progress
        pinned = Pinned(program)
        pick = self.runner(picking_program(program))
        count = len(program.outputs)
        self._feeds: list[Feed] = []
        for label, feed in zip(held_out.sources, held_out):
            results = pick(feed)
            if not all(np.isfinite(flat(output)).all() for output in results[:count]):
                raise FeedError(f"{label}: the float model gives a NaN or an infinity")
            self._feeds.append({**feed, **dict(zip(pinned.picks, results[count:]))})
        self._wanted = [*map(self.runner(pinned.program), self._feeds)]

    def store(self, rewriter: Rewriter | None = None) -> ParameterStore:
        saved = {name: partial(self._model._store.read, name) for name in self._model._saved.parameters}
        store = ParameterStore(saved)
        store.adopt(rewriter.parameters if rewriter else {})
        return store

    def runner(self, program: Program, rewriter: Rewriter | None = None) -> Callable[[Feed], list[Array]]:
        lowered = compile_program(program, CompileOptions())
        return Interpreter(lowered, self.store(rewriter), self._model.options.threads).run

    def calibrate(self, samples: Samples) -> tuple[list[Layer], list[Ranges]]:
        """A layer is left out if its input never varies, or its weights are all zero or not all finite."""
        weights = Weights(self.store())
        layers = [layer_of(op, weights[op.inputs[1]]) for op in self._program.block if is_quantizable(op)]
        run = self.runner(measuring_program(self._program, layers))

        def measured() -> Iterator[list[Array]]:
            for label in self._tracked(list(samples.sources), "Calibrating"):
                outputs = run(samples.feed(label))
                if not all(np.isfinite(output).all() for output in outputs):
                    raise FeedError(f"{label}: a layer's input is empty, or holds a NaN or an infinity")
                yield outputs

        live = [
            (layer, ranges)
            for layer, ranges in zip(layers, gather_ranges(layers, measured()))
            if (ranges.low < ranges.high).any() and 0 < np.abs(layer.filter).max() < math.inf
        ]
        if not live:
            raise FeedError("no layer's input varies over these samples, so they do not show its range")
        return [layer for layer, _ in live], [ranges for _, ranges in live]

    def choose(self, rewriter: Rewriter, work: Sequence[float], max_error: float) -> tuple[list[float], set[int]]:
        """Each layer's harm, and the layers to quantise."""
        judge = self.judge(rewriter.switched(), rewriter)

        def errors_with(chosen: Collection[int]) -> Array:
            return judge({name: np.array(index in chosen, F32) for index, name in enumerate(rewriter.switches)})

        errors = [errors_with([index]) for index in self._tracked(range(len(work)), "Measuring each layer")]
        harms = [float(each.mean()) for each in errors]
        chosen = sorted(range(len(work)), key=harms.__getitem__)
        if errors_with(chosen).mean() > max_error:
            chosen = worthwhile(errors, work, max_error)
        while chosen and errors_with(chosen).mean() > max_error:
            chosen.pop()
        # The real program folds its arithmetic otherwise, which moves a few roundings.
        while chosen and self.judge(rewriter.quantized(chosen), rewriter)({}).mean() > max_error:
            chosen.pop()
        if not chosen:
            raise OptionError(
                f"no layer is worth quantising within an error of {max_error:g}: the least harm is {min(harms):.2g}"
            )
        return harms, set(chosen)

    def judge(self, program: Program, rewriter: Rewriter) -> Callable[[Feed], Array]:
        """Gives a function from the program's switches, if it has any, to the error of each held-out sample."""
        pinned = Pinned(program)
        run = self.runner(pinned.program, rewriter)

        def errors(switches: Feed) -> Array:
            results = (run({**feed, **switches}) for feed in self._feeds)
            return np.array([*map(pinned.error, results, self._wanted)])

        return errors

    def seconds(self, run: Callable[[Feed], object]) -> float:
        return time_calls(partial(run, self._feeds[0]), _TIMING_SECONDS).latency_s[50]

    def _tracked(self, items: Sequence[T], description: str) -> Iterable[T]:
        if not self._progress:
            return items
        from rich.console import Console
        from rich.progress import track

        console = Console(stderr=True)
        return track(items, description, console=console, transient=True, disable=not console.is_terminal)
