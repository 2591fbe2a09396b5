"""Time each kernel where it really runs: fused, in order, on the buffers and the threads of a real run."""

from __future__ import annotations

import json
import math
import os
import statistics
import tracemalloc
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from time import perf_counter_ns
from typing import Any, NamedTuple, TypeAlias

from newir.debug.running import require_model, runner
from newir.debug.text import columns, in_file_layout, origins
from newir.executor.backends.gpu.card import wait_for
from newir.executor.dialect import kernel_name
from newir.executor.runtime.failures import CHANNELS_LAST, real_size
from newir.executor.runtime.feeds import check_feed
from newir.executor.runtime.frame import Frame
from newir.executor.runtime.probe import Probe
from newir.ir.core import Operation, Origin, Value
from newir.ir.rules.shapes import show
from newir.ir.runtime.transfer import is_on_gpu, is_tensor
from newir.ir.types import Array
from newir.kernels.buffer import Buffer
from newir.kernels.sizes import Size
from newir.model import Model, Runner
from newir.support.errors import OptionError
from newir.support.randomness import seeded
from newir.support.writing import write_text

_Shape: TypeAlias = tuple[int, ...]
_CONVOLUTIONS = ("conv", "conv2d", "conv3d", "conv_transpose", "conv2d_transpose", "conv3d_transpose")


@dataclass(frozen=True)
class KernelTime:
    """The time of one kernel, for one op of the optimized program. An op that launches two kernels has two of these.

    kernel:  the kernel's name, or the op's own if it calls its reference.
    ops:     those of the file that are fused into the op.
    output:  the variable that the op computes, and `shape` its shape, as the file has them.
    seconds: the median over the runs, for all its `calls`; a loop's own, without its body.
    flops:   of convolutions and matrix products, as if computed directly, on the op's slowest kernel. Otherwise 0.
    """

    kernel: str
    ops: str
    output: str
    shape: tuple[int, ...] | None
    calls: int
    seconds: float
    flops: int


class _Row(NamedTuple):
    """What a stretch of time is charged to."""

    op: Operation | None
    kernel: str


_OVERHEAD = _Row(None, "(interpreter)")


class _Span(NamedTuple):
    """In nanoseconds from the start of a run."""

    row: _Row
    start: int
    end: int


class _Timeline(NamedTuple):
    #: Those of the median run.
    spans: list[_Span]
    rows: dict[_Row, KernelTime]


@dataclass(frozen=True)
class Profile:
    """Where the time and the memory of a run go.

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
    _timeline: _Timeline = field(repr=False)

    def text(self, top: int | None = 15) -> str:
        """The `top` slowest rows, then the sum for each kernel."""
        total = _seconds(self.kernels)

        def cells(group: Sequence[KernelTime]) -> list[str]:
            seconds = _seconds(group)
            flops = sum(each.flops for each in group)
            rate = f"{flops / seconds / 1e9:.1f}" if flops and seconds else ""
            calls = sum(each.calls for each in group)
            return [f"{seconds * 1e3:.3f}", f"{seconds / total:.1%}", rate, str(calls), group[0].kernel]

        slowest = sorted(self.kernels, key=lambda each: each.seconds, reverse=True)
        by_kernel = defaultdict(list)
        for each in slowest:
            by_kernel[each.kernel].append(each)
        groups = sorted(by_kernel.values(), key=_seconds, reverse=True)
        headers = [">ms", ">share", ">GFLOP/s", ">calls", "kernel"]
        rows = [[*cells([each]), "" if each.shape is None else show(each.shape), each.ops] for each in slowest[:top]]
        rate = sum(each.flops for each in self.kernels) / self.seconds / 1e9
        return "\n".join(
            [
                *columns([*headers, "result", "ops"], rows),
                "",
                *columns(headers, map(cells, groups[:top])),
                "",
                f"A run takes {self.seconds * 1e3:.3f} ms ({rate:.1f} GFLOP/s); these sum to {total * 1e3:.3f} ms.",
                f"Peak memory: {self.peak_bytes / 1e6:.2f} MB, beside {self.weight_bytes / 1e6:.2f} MB of weights.",
            ]
        )

    def __str__(self) -> str:
        return self.text()

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the median run in Chrome's trace format, which Perfetto opens."""
        events = []
        for row, start, end in self._timeline.spans:
            timed = self._timeline.rows[row]
            events.append(
                {"name": timed.kernel, "cat": timed.kernel.partition(".")[0], "ph": "X", "pid": 1, "tid": 1}
                | {"ts": start / 1e3, "dur": (end - start) / 1e3}
                | {"args": {"ops": timed.ops, "output": timed.output, "shape": timed.shape}}
            )
        write_text(path, json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}))


def _seconds(kernels: Iterable[KernelTime]) -> float:
    return sum(each.seconds for each in kernels)


def times_by_op(profile: Profile) -> dict[Operation, list[KernelTime]]:
    """For each op of the optimized program that ran."""
    found = defaultdict(list)
    for row, timed in profile._timeline.rows.items():
        if row.op is not None:
            found[row.op].append(timed)
    return dict(found)


def profile(model: Model, feed: Mapping[str, Any], *, runs: int = 10) -> Profile:
    """Time `runs` runs, after one that compiles. On a GPU, each op is waited for."""
    require_model(model)
    if type(runs) is not int or runs < 1:
        raise OptionError(f"runs must be a positive integer, got {runs!r}")
    if model.executor != "new_ir":
        raise OptionError("the legacy executor has no kernels to profile; load the model with new_ir=True")
    feeds = check_feed(model.inputs, feed, model.device)
    sizes = _Sizes()
    clock = _Clock(model.device)
    plain = runner(model)
    clocked = runner(model, clock)

    def timeline(executor: Runner) -> list[_Span]:
        with seeded(0):  # so that every run takes the same path
            clock.start()
            executor.run(feeds)
            return clock.stop()

    for executor in (runner(model, sizes), plain, clocked):
        timeline(executor)
    durations = []
    timelines = []
    for _ in range(runs):
        durations.append(timeline(plain)[-1].end)
        timelines.append(timeline(clocked))

    median_run = sorted(timelines, key=lambda spans: spans[-1].end)[runs // 2]
    rows = sizes.describe(_median_seconds(timelines))
    peak = clock.arena_bytes + sizes.gpu_bytes + _allocated(lambda: timeline(plain))
    seconds = statistics.median(durations) / 1e9
    return Profile(list(rows.values()), seconds, peak, sizes.weight_bytes, _Timeline(median_run, rows))


def _median_seconds(timelines: Sequence[list[_Span]]) -> dict[_Row, float]:
    spent: dict[_Row, list[int]] = defaultdict(lambda: [0] * len(timelines))
    for run, spans in enumerate(timelines):
        for row, start, end in spans:
            spent[row][run] += end - start
    return {row: statistics.median(times) / 1e9 for row, times in spent.items()}


def _allocated(run: Callable[[], object]) -> int:
    """The most that a call holds at once, of what it allocates."""
    was_tracing = tracemalloc.is_tracing()
    if not was_tracing:
        tracemalloc.start()
    try:
        tracemalloc.reset_peak()
        before, _ = tracemalloc.get_traced_memory()
        run()
        return tracemalloc.get_traced_memory()[1] - before
    finally:
        if not was_tracing:
            tracemalloc.stop()


def _row_of(step: Operation) -> _Row:
    """`step` is an op of the kernel dialect."""
    kernel = kernel_name(step)
    if kernel is None:
        return _OVERHEAD
    return _Row(step.origin.op if step.origin else step, kernel)


class _Clock(Probe):
    """Notes the time at which each step ends."""

    isolates = False

    def __init__(self, device: str) -> None:
        self._device = device
        self._started = 0
        self._ends: list[tuple[Operation, int]] = []
        self.arena_bytes = 0

    def start(self) -> None:
        self._ends = []
        self._started = perf_counter_ns()

    def after(self, op: Operation, frame: Frame) -> None:
        wait_for(self._device)
        self._ends.append((op, perf_counter_ns()))

    def finished(self, arena_bytes: int) -> None:
        self.arena_bytes = max(self.arena_bytes, arena_bytes)

    def stop(self) -> list[_Span]:
        stopped = perf_counter_ns()
        rows = [*(_row_of(step) for step, _ in self._ends), _OVERHEAD]
        times = [self._started, *(time for _, time in self._ends), stopped]
        spans = pairwise(time - self._started for time in times)
        return [_Span(row, start, end) for row, (start, end) in zip(rows, spans)]


class _Sizes(Probe):
    """Learns the real shapes, and counts calls and arithmetic, in a run that is not timed."""

    isolates = False

    def __init__(self) -> None:
        self._shapes: dict[Operation, _Shape] = {}
        self._calls = Counter[_Row]()
        #: For each op, its work as each of its steps has seen it over the run. Any one step sees all of it.
        self._flops: dict[Operation, Counter[Operation]] = defaultdict(Counter)
        self._weights: Mapping[Value, Array] = {}
        self.gpu_bytes = 0

    def after(self, op: Operation, frame: Frame) -> None:
        self._weights = frame.weights
        owners = [each if each.base is None else each.base for each in frame.values() if is_on_gpu(each)]
        self.gpu_bytes = max(self.gpu_bytes, sum({id(each): each.nbytes for each in owners}.values()))
        row = _row_of(op)
        if row.op is None:
            return
        self._calls[row] += 1
        result, *operands = _real_shapes(op, frame)
        if result is not None:
            self._shapes[row.op] = result
            self._flops[row.op][op] += 2 * _products(row.op, result, operands) * _is_first_tile(op, frame)

    @property
    def weight_bytes(self) -> int:
        return sum(each.nbytes for each in self._weights.values() if is_tensor(each))

    def describe(self, seconds: Mapping[_Row, float]) -> dict[_Row, KernelTime]:
        slowest_kernels = {row.op: row.kernel for row in sorted(seconds, key=seconds.__getitem__)}
        described = {}
        for row, spent in seconds.items():
            op, kernel = row
            if op is None:
                described[row] = KernelTime(kernel, "", "", None, 1, spent, 0)
                continue
            name = (op.result.name if op.results else None) or ""
            shape = in_file_layout(name, self._shapes[op]) if op in self._shapes else None
            flops = max(self._flops[op].values(), default=0) if slowest_kernels[op] == kernel else 0
            output = name.removesuffix(CHANNELS_LAST)
            described[row] = KernelTime(kernel, origins(op.location), output, shape, self._calls[row], spent, flops)
        return described


def _real_shapes(step: Operation, frame: Frame) -> list[_Shape | None]:
    """The shapes, in this run, of the first result of a step's op and then of its operands."""
    origin = step.origin
    if origin is None or step.name != "kernel.launch":
        arrays = [frame.get(step.result) if step.results else None, *(frame[value] for value in step.operands)]
        return [each.shape if each is not None and is_tensor(each) else None for each in arrays]
    shapes = [origin.result[0] if origin.result else None]
    shapes += [each.shape if isinstance(each, Buffer) else None for each in origin.operands]
    return [shape and _real_shape(origin, shape, frame) for shape in shapes]


def _real_shape(origin: Origin, shape: Sequence[Size], frame: Frame) -> _Shape | None:
    """None if the op finds an extent out itself, as NMS does, since that is read only after its launches."""

    def size_of(value: Value) -> int:
        load = value.producer("mem.load", "size.items")
        if load and load.origin and load.origin.op is origin.op:
            raise LookupError
        return frame.size_of(value)

    try:
        return tuple(real_size(origin, size_of, extent) for extent in shape)
    except LookupError:
        return None


def _is_first_tile(step: Operation, frame: Frame) -> bool:
    """A loop that is not the model's own takes an op through its batch or its rows in parts."""
    while (loop := step.parent) is not None:
        is_tiling = loop.name == "kernel.while" and loop.origin is not None and not loop.origin.op.regions
        if is_tiling and frame.size_of(loop.regions[0].block.args[0]):
            return False
        step = loop
    return True


def _products(op: Operation, result: _Shape, operands: Sequence[_Shape | None]) -> int:
    """How many multiplications a convolution or a matrix product stands for."""
    name = op.short_name.removeprefix("depthwise_")
    if name == "attention" and (keys := operands[1]):
        return math.prod(result[:-1]) * keys[-2] * (keys[-1] + result[-1])
    if name not in ("matmul", "linear", *_CONVOLUTIONS) or not operands or not (x := operands[0]):
        return 0
    if name == "matmul":
        contracted = x[-2] if op.attrs["transpose_x"] and len(x) > 1 else x[-1]
        return math.prod(result) * contracted
    filter_shape = op.attrs.get("filter") or operands[1] or ()
    taps: int = math.prod(filter_shape[1:])
    return taps * math.prod(x if name.endswith("transpose") else result)
