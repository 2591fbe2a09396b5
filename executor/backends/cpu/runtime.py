"""What all the stretches of one program share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from newir.ir.core import Operation
from newir.kernels.cpu.system import usable_cores

if TYPE_CHECKING:
    from newir.executor.runtime.probe import Probe


@dataclass(frozen=True)
class Runtime:
    threads: int = 1
    #: How long a worker spins for more work before it sleeps. By default, just across the Python between stretches.
    spin_seconds: float = 0.0003
    #: How many sets of shapes a stretch keeps a plan for.
    plans: int = 32
    #: If given, it is filled with the shape of each op's first operand, as last planned.
    seen: dict[Operation, Any] | None = None
    probe: Probe | None = None
    #: Whether results are short-lived, as those of a training step are. See `recycling`.
    recycles: bool = False

    @staticmethod
    def of(threads: int | None, mode: str, probe: Probe | None = None) -> Runtime:
        threads = threads or usable_cores()
        if mode == "reduce-overhead":
            return Runtime(threads, spin_seconds=0.25, plans=4096, probe=probe)
        return Runtime(threads, seen={} if mode == "max-autotune" else None, probe=probe)
