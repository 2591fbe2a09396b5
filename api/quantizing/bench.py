"""Run variants of one model: to calibrate it, to measure each layer's harm, and to choose among the layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from newir.executor.compiler.pipeline import compile_program
from newir.executor.options import CompileOptions
from newir.executor.runtime.frame import Weights
from newir.executor.runtime.interpreter import Interpreter
from newir.executor.runtime.store import ParameterStore
from newir.ir.core import Program
from newir.ir.types import F32, Array
from newir.model import Model
from newir.quantizing.choices import Pinned, picking_program
from newir.quantizing.errors import flat
from newir.quantizing.layers import Layer, Ranges, gather_ranges, is_quantizable, layer_of, measuring_program
from newir.quantizing.rewriting import Rewriter
from newir.quantizing.samples import Feed, Samples
from newir.quantizing.selection import accepted, fair_shares, worthwhile
from newir.support.errors import FeedError, OptionError
from newir.tools.timing import time_calls

T = TypeVar("T")

_TIMING_SECONDS = 0.3
_MOST_CHECKED = 24  # of the samples to calibrate on; their results are kept, as those of the held-out ones are


class Case(NamedTuple):
    """A sample with the float model's picks, and what the float model then gives."""

    feed: Feed
    wanted: list[Array]


#: Gives the error of each case.
Judge: TypeAlias = Callable[[Sequence[Case]], Array]


class Bench:
    def __init__(self, model: Model, program: Program, calibration: Samples, held_out: Samples, progress: bool) -> None:
        self._model = model
        self._program = program
        self._calibration = calibration
        self._progress = progress
        checked = list(calibration.sources)[:: math.ceil(len(calibration) / _MOST_CHECKED)]
        self.held_out, self._checked = self._cases(held_out, calibration.only(checked))

    def _cases(self, *groups: Samples) -> list[list[Case]]:
        pinned = Pinned(self._program)
        pick = self.runner(picking_program(self._program))
        run = self.runner(pinned.program)
        count = len(self._program.outputs)

        def case(label: str, feed: Feed) -> Case:
            results = pick(feed)
            if not all(np.isfinite(flat(output)).all() for output in results[:count]):
                raise FeedError(f"{label}: the float model gives a NaN or an infinity")
            feed = {**feed, **dict(zip(pinned.picks, results[count:]))}
            return Case(feed, run(feed))

        return [[*map(case, samples.sources, samples)] for samples in groups]

    def store(self, rewriter: Rewriter | None = None) -> ParameterStore:
        saved = {name: partial(self._model._store.read, name) for name in self._model._saved.parameters}
        store = ParameterStore(saved)
        store.adopt(rewriter.parameters if rewriter else {})
        return store

    def runner(self, program: Program, rewriter: Rewriter | None = None) -> Callable[[Feed], list[Array]]:
        lowered = compile_program(program, CompileOptions())
        return Interpreter(lowered, self.store(rewriter), self._model.options.threads).run

    def calibrate(self) -> tuple[list[Layer], list[Ranges]]:
        """A layer is left out if its input never varies, or its weights are all zero or not all finite."""
        weights = Weights(self.store())
        layers = [layer_of(op, weights[op.inputs[1]]) for op in self._program.block if is_quantizable(op)]
        run = self.runner(measuring_program(self._program, layers))

        def measured() -> Iterator[list[Array]]:
            for label in self._tracked(list(self._calibration.sources), "Calibrating"):
                outputs = run(self._calibration.feed(label))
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
        switched = self.judge(rewriter.switched(), rewriter)

        def with_only(chosen: Collection[int]) -> Judge:
            switches = {name: np.array(index in chosen, F32) for index, name in enumerate(rewriter.switches)}
            return lambda cases: switched([Case({**feed, **switches}, wanted) for feed, wanted in cases])

        def is_within(judge: Judge) -> bool:
            """Where an output saturates, a few undecided samples have most of the error, and may not be held out."""
            errors = judge(self.held_out)
            return bool(errors.mean() <= max_error and np.r_[errors, judge(self._checked)].mean() <= max_error)

        layers = range(len(work))
        errors = [with_only([index])(self.held_out) for index in self._tracked(layers, "Measuring each layer")]
        harms = [float(each.mean()) for each in errors]
        chosen = sorted(layers, key=harms.__getitem__)
        if not is_within(with_only(chosen)):
            trial = with_only(worthwhile(errors, work, max_error))([*self.held_out, *self._checked])
            candidates = worthwhile(errors, work, max_error, fair_shares(self._program, trial))
            chosen = accepted(candidates, lambda some: is_within(with_only(some)))
        # The real program folds its arithmetic otherwise, which moves a few roundings.
        while chosen and not is_within(self.judge(rewriter.quantized(chosen), rewriter)):
            chosen.pop()
        if not chosen:
            raise OptionError(
                f"no layer is worth quantising within an error of {max_error:g}: the least harm is {min(harms):.2g}"
            )
        return harms, set(chosen)

    def judge(self, program: Program, rewriter: Rewriter) -> Judge:
        pinned = Pinned(program)
        run = self.runner(pinned.program, rewriter)
        return lambda cases: np.array([pinned.error(run(feed), wanted) for feed, wanted in cases])

    def seconds(self, run: Callable[[Feed], object]) -> float:
        return time_calls(partial(run, self.held_out[0].feed), _TIMING_SECONDS).latency_s[50]

    def _tracked(self, items: Sequence[T], description: str) -> Iterable[T]:
        if not self._progress:
            return items
        from rich.console import Console
        from rich.progress import track

        console = Console(stderr=True)
        return track(items, description, console=console, transient=True, disable=not console.is_terminal)
