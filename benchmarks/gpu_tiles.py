"""Time the GPU's tiled product in every tiling, and cuBLAS, on random layers; and fit the cost model to the times.

    python benchmarks/gpu_tiles.py --seconds 60

It prints the rates for `kernels/gpu/tiling.py`, and how much slower than the best the present ones choose. It also
checks that all the tilings of a layer agree, on numbers for which every type and every order of sums is exact.
"""

from __future__ import annotations

import argparse
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import cupy
import numpy as np

from newir.ir.formulas import argument, call, constant
from newir.ir.types import F32
from newir.kernels.cpu.system import usable_cores
from newir.kernels.gpu import launches, tiling
from newir.kernels.gpu.dots import DOTS
from newir.kernels.gpu.graphs import Graph
from newir.kernels.gpu.grids import Card, Grid, card_of, compile_grids
from newir.kernels.gpu.plan import Plan, Planner
from newir.kernels.gpu.source import View
from newir.kernels.gpu.tiling import Problem, Tiling, Work
from newir.kernels.windows import Filter, Taps

TYPES = ("f32", "tf32", "f16")
ELEMENTS = 100 << 20  # of each array; several times the second-level cache, so that weights come from memory
REPEATS = 8
BIAS_AND_RELU = call("max", argument(0) + argument(1), constant(0))


class Layer(NamedTuple):
    batch: int
    side: int
    inputs: int
    outputs: int
    window: int

    def problem(self, dot: str) -> Problem:
        return Problem(1, self.batch * self.side**2, self.outputs, self.inputs * self.window**2, dot)


class Timing(NamedTuple):
    problem: Problem
    #: None is cuBLAS.
    tiling: Tiling | None
    microseconds: float


def random_layers(seed: int) -> Iterator[Layer]:
    rng = np.random.default_rng(seed)
    while True:
        side, inputs, outputs = np.exp(rng.uniform([0, 0.7, 0.7], [5.3, 6, 6])).astype(int).tolist()
        layer = Layer(int(rng.choice([1, 1, 8, 32])), side, 8 * inputs, 8 * outputs, int(rng.choice([1, 1, 3])))
        _, rows, columns, depth, _ = layer.problem("f32")
        fits = rows * max(layer.inputs, columns) < ELEMENTS // 4 and columns * depth < ELEMENTS // REPEATS
        if fits and rows * columns * depth < 1e10 and layer.window <= side:
            yield layer


def plan_of(card: Card, layer: Layer, dot: str, choice: Tiling | None) -> Plan:
    """Its operands are the image, the weights, the result and the bias."""
    batch, side, inputs, outputs, window = layer
    planner = Planner(card, 4)
    image = View(0, F32, (batch, side, side, inputs))
    weights = View(1, DOTS[dot].held, (outputs, window, window, inputs)).moved(0, 3)
    out = View(2, F32, (batch, side, side, outputs))
    operands = image, weights, out, side, side, window // 2, window // 2, View(3, F32, (outputs,))
    f = Filter(inputs, outputs, 1, Taps(window), Taps(window), dot=dot)
    with mock.patch.multiple(tiling, best_tiling=lambda *_: choice, suits_cublas=lambda *_: choice is None):
        launches.conv.function(planner, *operands, f=f, formula=BIAS_AND_RELU)
    return planner.finish()


def choices(card: Card, layer: Layer, dot: str) -> list[Tiling | None]:
    """All but the hopeless ones."""
    problem = layer.problem(dot)
    guesses = {each: tiling.tiled_microseconds(problem, each, card) for each in tiling.tilings(problem, card)}
    hopeful: list[Tiling | None] = [each for each, guess in guesses.items() if guess < 2.5 * min(guesses.values())]
    return [*hopeful, None] if layer.window == 1 and min(problem[1:4]) >= 128 else hopeful


def compile_plans(plans: list[Plan]) -> None:
    compile_grids((each for plan in plans for each in plan.launches if isinstance(each, Grid)), usable_cores())


class Bench:
    def __init__(self) -> None:
        self.card = card_of(cupy, 0)
        eighths = cupy.asarray(np.random.default_rng(0).integers(-16, 16, ELEMENTS, "int8"))
        self._floats = eighths.astype("float32") / 8
        self._halves = self._floats.astype("float16")
        self._out, *self._scratch = (cupy.empty(ELEMENTS, "float32") for _ in range(3))

    def _bases(self, plan: Plan, dot: str, repeat: int) -> list[int]:
        weights = (self._halves if dot == "f16" else self._floats)[repeat * (ELEMENTS // REPEATS) :]
        scratch = [self._out if each.base in plan.aliases else room for each, room in zip(plan.scratch, self._scratch)]
        return [array.data.ptr for array in (self._floats, weights, self._out, self._floats, *scratch)]

    def run(self, plan: Plan, problem: Problem) -> tuple[float, cupy.ndarray]:
        """The microseconds of one launch among several in a row, each with other weights; and the last one's result."""
        steps = [(each, self._bases(plan, problem.dot, repeat)) for repeat in range(REPEATS) for each in plan.launches]
        graph = Graph(self.card, steps) if all(isinstance(each, Grid) for each in plan.launches) else None
        out = self._out[: problem.rows * problem.columns]
        out.fill(-1)
        events = [cupy.cuda.Event() for _ in range(2)]
        for event in events:  # the first round warms up
            if graph:
                graph.launch(0)
            for launch, bases in () if graph else steps:
                launch(bases)
            event.record()
        events[1].synchronize()
        return 1000 * cupy.cuda.get_elapsed_time(*events) / REPEATS, out


def measure(bench: Bench, seed: int, seconds: float) -> Iterator[Timing]:
    card = bench.card
    every = [Tiling(tile, parts) for tile in tiling.TILES for parts in (1, 2)]
    samples = [Layer(1, 3, 512, 64, window) for window in (1, 3)]
    compile_plans([plan_of(card, layer, dot, choice) for layer in samples for dot in TYPES for choice in every])
    stop = time.monotonic() + seconds
    for layer in random_layers(seed):
        if time.monotonic() > stop:
            return
        first = None
        for dot in TYPES:
            for choice in choices(card, layer, dot):
                plan = plan_of(card, layer, dot, choice)
                compile_plans([plan])
                microseconds, out = bench.run(plan, layer.problem(dot))
                first = out.copy() if first is None else first
                if not (out == first).all():
                    sys.exit(f"{layer} in {dot} has another result with {choice}")
                yield Timing(layer.problem(dot), choice, microseconds)


def fitted(card: Card, timings: list[Timing]) -> Work:
    """The rates with the least relative error, of those that are not negative."""
    works = [tiling.tiled_work(p, choice, card) if choice else tiling.cublas_work(p, card) for p, choice, _ in timings]
    shares = np.array(works) / np.array([[each.microseconds] for each in timings])
    scales = np.maximum(shares.max(0), 1e-30)
    used = np.ones(len(scales), bool)
    while True:
        rates = np.linalg.lstsq(shares / scales * used, np.ones(len(timings)), rcond=None)[0] * used
        if rates.min() >= 0:
            return Work(*(float(f"{rate:.2g}") for rate in rates / scales))
        used[rates.argmin()] = False


def regrets(card: Card, timings: list[Timing]) -> list[float]:
    """For each problem, the time of the cost model's choice over the best time."""
    times: dict[Problem, dict[Tiling | None, float]] = {}
    for problem, choice, microseconds in timings:
        times.setdefault(problem, {})[choice] = microseconds
    found = []
    for problem, by_choice in times.items():
        takes_cublas = None in by_choice and tiling.suits_cublas(problem, card)
        found.append(by_choice[None if takes_cublas else tiling.best_tiling(problem, card)] / min(by_choice.values()))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0, help="of the layers; judge new rates on another")
    parser.add_argument("--save", type=Path, help="write the times here, as JSON")
    args = parser.parse_args()

    bench = Bench()
    timings = list(measure(bench, args.seed, args.seconds))
    if args.save:
        args.save.write_text(json.dumps(timings))
    for dot in TYPES:
        own = [each for each in timings if each.problem.dot == dot]
        ratios = regrets(bench.card, own)
        mean = np.exp(np.log(ratios).mean())
        print(
            f"{dot}: on {len(ratios)} layers the choice takes {mean:.2f} of the best time, {max(ratios):.2f} at worst"
        )
        for name, is_tiled in (("tiled", True), ("cuBLAS", False)):
            if some := [each for each in own if bool(each.tiling) == is_tiled]:
                print(f"  {name}: Work{tuple(fitted(bench.card, some))}")


if __name__ == "__main__":
    main()
