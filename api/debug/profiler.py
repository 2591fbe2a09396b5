"""Time each kernel where it really runs: fused, in order, on the buffers and the threads of a real run."""

from __future__ import annotations

import json
import math
import os
import statistics
import tracemalloc
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from time import perf_counter_ns
from typing import Any, NamedTuple, TypeAlias

from newir.debug.running import require_model, runner
from newir.debug.text import columns, origins
from newir.executor.backends.gpu.card import wait_for
from newir.executor.compiler.passes.analysis import extents_of
from newir.executor.dialect import kernel_name
from newir.executor.runtime.failures import real_size
from newir.executor.runtime.feeds import check_feed
from newir.executor.runtime.frame import Frame
from newir.executor.runtime.probe import Probe
from newir.ir.core import Operation
from newir.ir.rules.shapes import show
from newir.ir.runtime.transfer import is_on_gpu, is_tensor
from newir.kernels.buffer import Buffer
from newir.model import Model
from newir.support.errors import OptionError
from newir.support.randomness import seeded
from newir.support.writing import write_text

_OVERHEAD = "(interpreter)"
_Shape: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class KernelTime:
    """One op of the optimized program, in one run.

    kernel:  those that it launches, or its own name if it calls its reference.
    ops:     those of the file that are fused into it.
    seconds: the median over the runs, for all its `calls`; a loop's own, without its body.
    flops:   of convolutions and matrix products, as if computed directly; 0 for other ops.
    """

    kernel: str
    ops: str
    output: str
    shape: tuple[int, ...] | None
    calls: int
    seconds: float
    flops: int


class _Span(NamedTuple):
    kernel: KernelTime
    start: int  # in nanoseconds
    end: int


@dataclass(frozen=True)
class Profile:
    """
    kernels:      in the order in which they first run.
    seconds:      the median run without the profiler.
    peak_bytes:   the most that a run holds at once: the arena of the generated kernels, and NumPy's arrays.
                  On a GPU, the results that are on it between two ops count too.
    weight_bytes: the parameters as the kernels keep them, packed, beside that.
    """

    kernels: list[KernelTime]
    seconds: float
    peak_bytes: int
    weight_bytes: int
    _timeline: list[_Span]

    def text(self, top: int | None = 15) -> str:
        """The `top` slowest ops, then the sum for each kernel."""
        total = sum(each.seconds for each in self.kernels)

        def cells(group: Sequence[KernelTime]) -> list[str]:
            seconds, flops = sum(each.seconds for each in group), sum(each.flops for each in group)
            rate = f"{flops / seconds / 1e9:.1f}" if flops and seconds else ""
            calls = sum(each.calls for each in group)
            return [f"{seconds * 1e3:.3f}", f"{seconds / total:.1%}", rate, str(calls), group[0].kernel]

        slowest = sorted(self.kernels, key=lambda each: -each.seconds)
        families = defaultdict(list)
        for each in slowest:
            families[each.kernel].append(each)
        by_kernel = sorted(families.values(), key=lambda group: -sum(each.seconds for each in group))
        headers = [">ms", ">share", ">GFLOP/s", ">calls", "kernel"]
        rows = [[*cells([each]), "" if each.shape is None else show(each.shape), each.ops] for each in slowest[:top]]
        rate = sum(each.flops for each in self.kernels) / self.seconds / 1e9
        return "\n".join(
            [
                *columns([*headers, "result", "ops"], rows),
                "",
                *columns(headers, map(cells, by_kernel[:top])),
                "",
                f"A run takes {self.seconds * 1e3:.3f} ms ({rate:.1f} GFLOP/s); these sum to {total * 1e3:.3f} ms.",
                f"Peak memory: {self.peak_bytes / 1e6:.2f} MB, beside {self.weight_bytes / 1e6:.2f} MB of weights.",
            ]
        )

    def __str__(self) -> str:
        return self.text()

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """The median run in Chrome's trace format, which Perfetto opens."""
        events = [
            {"name": each.kernel, "cat": each.kernel.partition(".")[0], "ph": "X", "pid": 1, "tid": 1}
            | {"ts": start / 1e3, "dur": (end - start) / 1e3}
            | {"args": {"ops": each.ops, "output": each.output, "shape": each.shape}}
            for each, start, end in self._timeline
        ]
        write_text(path, json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}))


def profile(model: Model, feed: Mapping[str, Any], *, runs: int = 10) -> Profile:
    """Time `runs` runs, after one that compiles. On a GPU, each op is waited for."""
    require_model(model)
    if type(runs) is not int or runs < 1:
        raise OptionError(f"runs must be a positive integer, got {runs!r}")
    if model.executor != "new_ir":
        raise OptionError("the flag-off executor has no kernels to profile; load the model with new_ir=True")
    feeds, sizes, clock = check_feed(model.inputs, feed, model.device), _Sizes(), _Clock(model.device)
    plain, clocked = runner(model), runner(model, clock)

    def marks(run: Callable[..., Any]) -> list[tuple[Operation | None, int]]:
        with seeded(0):  # so that every run takes the same path
            clock.marks = [(None, perf_counter_ns())]
            run(feeds)
            end = perf_counter_ns()
        return [*((step and _charged_to(step), time) for step, time in clock.marks), (None, end)]

    for run in (runner(model, sizes).run, plain.run, clocked.run):
        marks(run)
    pairs = [(marks(plain.run), marks(clocked.run)) for _ in range(runs)]
    seconds = statistics.median(each[-1][1] - each[0][1] for each, _ in pairs) / 1e9
    timelines = sorted((each for _, each in pairs), key=lambda each: each[-1][1] - each[0][1])

    spent: dict[Operation | None, list[int]] = defaultdict(lambda: [0] * runs)
    for index, timeline in enumerate(timelines):
        for (_, start), (op, end) in pairwise(timeline):
            spent[op][index] += end - start
    kernels = {op: sizes.describe(op, statistics.median(times) / 1e9) for op, times in spent.items()}
    median = timelines[runs // 2]
    zero = median[0][1]
    spans = [_Span(kernels[op], start - zero, end - zero) for (_, start), (op, end) in pairwise(median)]
    peak = clock.arena_bytes + sizes.gpu_bytes + _allocated(lambda: marks(plain.run))
    return Profile(list(kernels.values()), seconds, peak, sizes.weight_bytes, spans)


def _allocated(run: Callable[[], Any]) -> int:
    """The most that a call holds at once, of what it allocates."""
    if not (was_tracing := tracemalloc.is_tracing()):
        tracemalloc.start()
    try:
        tracemalloc.reset_peak()
        before, _ = tracemalloc.get_traced_memory()
        run()
        return tracemalloc.get_traced_memory()[1] - before
    finally:
        if not was_tracing:
            tracemalloc.stop()


def _charged_to(op: Operation) -> Operation | None:
    """The op of the optimized program that a step's time counts for. None is the interpreter's own work."""
    if kernel_name(op) is None:
        return None
    return op.origin.op if op.origin and op.name == "kernel.launch" else op


class _Clock(Probe):
    """Notes the time at which each step ends."""

    isolates = False

    def __init__(self, device: str) -> None:
        self._device = device
        self.marks: list[tuple[Operation | None, int]] = []
        self.arena_bytes = 0

    def after(self, op: Operation, frame: Frame) -> None:
        wait_for(self._device)
        self.marks.append((op, perf_counter_ns()))

    def finished(self, arena_bytes: int) -> None:
        self.arena_bytes = max(self.arena_bytes, arena_bytes)


class _Sizes(Probe):
    """Learns the real shapes, in a run that is not timed."""

    isolates = False

    def __init__(self) -> None:
        self._shapes: dict[Operation, _Shape] = {}
        #: For each op, how often each of its steps has run.
        self._calls: dict[Operation, Counter[Operation]] = defaultdict(Counter)
        #: For each step, the work of its op over those runs.
        self._flops = Counter[Operation]()
        self._weights: dict[Any, Any] = {}
        self.gpu_bytes = 0

    def after(self, op: Operation, frame: Frame) -> None:
        self._weights = frame.weights
        owners = [each if each.base is None else each.base for each in frame.values() if is_on_gpu(each)]
        self.gpu_bytes = max(self.gpu_bytes, sum({id(each): each.nbytes for each in owners}.values()))
        if (source := _charged_to(op)) is None:
            return
        self._calls[source][op] += 1
        result, *operands = _real_shapes(op, frame)
        if result is not None:
            self._shapes[source] = result
            self._flops[op] += round(2 * _products(source, result, operands) * _share(op, result, frame))

    @property
    def weight_bytes(self) -> int:
        return sum(each.nbytes for each in self._weights.values() if is_tensor(each))

    def describe(self, op: Operation | None, seconds: float) -> KernelTime:
        if op is None:
            return KernelTime(_OVERHEAD, "", "", None, 1, seconds, 0)
        steps = self._calls[op]
        kernel = "+".join(dict.fromkeys(filter(None, map(kernel_name, steps))))
        output = op.result.name if op.results else None
        calls = max(steps.values(), default=0)
        flops = max((self._flops[step] for step in steps), default=0)
        return KernelTime(kernel, origins(op.location), output or "", self._shapes.get(op), calls, seconds, flops)


def _real_shapes(step: Operation, frame: Frame) -> list[_Shape | None]:
    """Of the first result of a step's op, and then of its operands."""
    origin = step.origin
    if origin is None or step.name != "kernel.launch":
        arrays = [frame.get(step.result) if step.results else None, *(frame[value] for value in step.operands)]
        return [each.shape if each is not None and is_tensor(each) else None for each in arrays]
    shapes = [origin.result[0] if origin.result else None]
    shapes += [each.shape if isinstance(each, Buffer) else None for each in origin.operands]
    return [shape and tuple(real_size(origin, frame.size_of, extent) for extent in shape) for shape in shapes]


def _share(step: Operation, result: _Shape, frame: Frame) -> float:
    """How much of its op's batch a launch takes."""
    extents = extents_of(step.inputs[0]) if step.attrs.get("per_image") else None
    return frame.size_of(extents[0]) / result[0] if extents and result and result[0] else 1


def _products(op: Operation, result: _Shape, operands: Sequence[Any]) -> int:
    """How many multiplications a convolution or a matrix product stands for."""
    name = op.name.partition(".")[2].removeprefix("depthwise_")
    if name == "matmul":
        shape = operands[0]
        return math.prod(result) * int(shape[-2 if op.attrs["transpose_x"] and len(shape) > 1 else -1])
    if name not in ("linear", "conv", "conv2d", "conv3d", "conv_transpose", "conv2d_transpose", "conv3d_transpose"):
        return 0
    taps = math.prod((op.attrs.get("filter") or operands[1])[1:])
    return int(taps * math.prod(operands[0] if name.endswith("transpose") else result))
