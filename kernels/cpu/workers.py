"""Worker threads. They are Python threads parked inside generated code, so they need no GIL and no thread API."""

from __future__ import annotations

import _thread
import ctypes
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

from newir.kernels.buffer import aligned_zeros
from newir.kernels.cpu import scheduler
from newir.kernels.cpu.interpreter import interpreter
from newir.kernels.cpu.jit import function_address
from newir.kernels.cpu.system import yield_function
from newir.kernels.cpu.target import Target
from newir.support.locks import in_forked_child
from newir.support.threads import native_lock, start_native_thread

_CALIBRATION_SPINS = 2048


def _native(generate: Callable[[str, Target], str], target: Target, parameters: int) -> Any:
    address = function_address(generate.__name__, target, lambda symbol: generate(symbol, target))
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * parameters)(address)


class Pool:
    """One caller at a time gets the workers. Another that comes meanwhile runs alone, with the same results."""

    _all: ClassVar[dict[tuple[Target, int], Pool]] = {}

    @classmethod
    def shared(cls, target: Target, threads: int) -> Pool:
        return cls._all.get((target, threads)) or cls._all.setdefault((target, threads), Pool(target, threads))

    def __init__(self, target: Target, threads: int) -> None:
        self._threads, self._spins_per_second = threads, 0.0
        self._run, self._work = _native(interpreter, target, 3), _native(scheduler.worker, target, 2)
        self._reset()
        in_forked_child(self._reset)  # a child has no workers

    def _reset(self) -> None:
        self._state = aligned_zeros(2 * (scheduler.CLAIMS + self._threads * scheduler.LINE)).view("int64")
        self._state[[scheduler.THREADS, scheduler.YIELD]] = self._threads, yield_function()
        self._address = self._state.ctypes.data
        self._turn = native_lock()
        self._alarms: list[_thread.LockType] | None = None

    def _start(self) -> list[_thread.LockType]:
        self._state[scheduler.PATIENCE] = _CALIBRATION_SPINS  # a spin takes from 1 to 50 ns, by the processor
        for _ in range(3):
            start = time.perf_counter()
            self._work(self._address, 0)
            self._spins_per_second = max(self._spins_per_second, _CALIBRATION_SPINS / (time.perf_counter() - start))
        alarms = [native_lock() for _ in range(1, self._threads)]
        with suppress(RuntimeError):  # no more threads can be started: the others take their chunks
            for thread, alarm in enumerate(alarms, 1):
                start_native_thread(partial(self._serve, alarm, self._state, thread), f"newir-{thread}")
        return alarms

    def _serve(self, alarm: _thread.LockType, state: Any, thread: int) -> None:
        address = state.ctypes.data
        while alarm.acquire():
            self._work(address, thread)

    def run(self, code: int, registers: int, spin_seconds: float | None) -> None:
        """Call the native interpreter on these addresses.

        `spin_seconds` is how long the workers wait for more before they sleep. With None, they are not woken.
        """
        if spin_seconds is None or not self._turn.acquire(blocking=False):
            self._run(code, registers, None)
            return
        try:
            if self._alarms is None:
                self._alarms = self._start()
            self._state[scheduler.PATIENCE] = spin_seconds * self._spins_per_second
            for alarm in self._alarms:
                if alarm.locked():
                    alarm.release()
            self._run(code, registers, self._address)
        finally:
            self._turn.release()
