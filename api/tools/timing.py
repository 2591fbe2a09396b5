"""Measure a model's latency, throughput and memory."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

_WARM_UP = 3
_LEAST_CALLS = 5


@dataclass(frozen=True)
class Timing:
    first_call_s: float
    calls: int
    #: By percentile. 0 and 100 are the fastest and the slowest call.
    latency_s: dict[int, float]
    calls_per_s: float
    #: Of the whole process, or None where the system does not say.
    peak_bytes: int | None


def time_calls(call: Callable[[], object], seconds: float) -> Timing:
    """The first call, which may compile, is timed alone. The rest follow one another for about `seconds`."""

    def timed() -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    first, *_ = [timed() for _ in range(1 + _WARM_UP)]
    times: list[float] = []
    start = time.perf_counter()
    while len(times) < _LEAST_CALLS or time.perf_counter() - start < seconds:
        times.append(timed())
    latency = {percent: float(np.percentile(times, percent)) for percent in (0, 50, 90, 99, 100)}
    return Timing(first, len(times), latency, len(times) / sum(times), peak_memory())


def peak_memory() -> int | None:
    """The most bytes that this process has had resident."""
    if sys.platform == "win32":
        return None
    if (status := Path("/proc/self/status")).exists():  # getrusage would count the parent's peak too
        return next(int(line.split()[1]) * 1024 for line in status.read_text().splitlines() if line.startswith("VmHWM"))
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
