"""Worker threads. They are Python threads parked inside generated code, so they need no GIL and no thread API."""

from __future__ import annotations

import _thread
import ctypes
import sys
import time
from contextlib import suppress
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from newir.ir.types import Array
from newir.kernels.cpu.bytecode import POOL_LINE, POOL_SHARED_LINES, SPINS_PER_YIELD, PoolWord
from newir.kernels.cpu.loader import c_function
from newir.support.locks import in_forked_child
from newir.support.threads import native_lock, start_native_thread

_CALIBRATION_SPINS = SPINS_PER_YIELD - 1  # on a busy machine, a yield would count another program's time
_PATIENCE = int(PoolWord.PATIENCE)  # NumPy is slow to index by an enum
_YIELD_FUNCTION = "SwitchToThread" if sys.platform == "win32" else "sched_yield"


class Runtime(NamedTuple):
    """The addresses of the two generated functions that every program needs."""

    interpreter: int
    worker: int


class Pool:
    """One caller at a time gets the workers. Another that comes meanwhile runs alone, with the same results."""

    _all: ClassVar[dict[tuple[Runtime, int], Pool]] = {}

    @classmethod
    def shared(cls, runtime: Runtime, threads: int) -> Pool:
        return cls._all.get((runtime, threads)) or cls._all.setdefault((runtime, threads), Pool(runtime, threads))

    def __init__(self, runtime: Runtime, threads: int) -> None:
        self._threads = threads
        self._spins_per_second = 0.0
        word = ctypes.c_void_p
        self._run = ctypes.CFUNCTYPE(None, word, word, word)(runtime.interpreter)
        self._work = ctypes.CFUNCTYPE(None, word, word)(runtime.worker)
        self._reset()
        in_forked_child(self._reset)  # a child has no workers

    def _reset(self) -> None:
        words = np.zeros((1 + POOL_SHARED_LINES + self._threads) * POOL_LINE, np.int64)
        self._state = words[-words.ctypes.data // words.itemsize % POOL_LINE :]  # it starts on a line
        self._state[PoolWord.THREADS] = self._threads
        self._state[PoolWord.YIELD] = c_function(_YIELD_FUNCTION)
        self._address = self._state.ctypes.data
        self._turn = native_lock()
        self._alarms: list[_thread.LockType] | None = None

    def _start(self) -> list[_thread.LockType]:
        self._state[_PATIENCE] = _CALIBRATION_SPINS  # a spin takes from 1 to 50 ns, by the processor
        for _ in range(8):
            start = time.perf_counter()
            self._work(self._address, 0)
            self._spins_per_second = max(self._spins_per_second, _CALIBRATION_SPINS / (time.perf_counter() - start))
        alarms = [native_lock() for _ in range(1, self._threads)]
        with suppress(RuntimeError):  # no more threads can be started: the others take their chunks
            for thread, alarm in enumerate(alarms, 1):
                start_native_thread(partial(self._serve, alarm, self._state, thread), f"newir-{thread}")
        return alarms

    def _serve(self, alarm: _thread.LockType, state: Array, thread: int) -> None:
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
            self._state[_PATIENCE] = spin_seconds * self._spins_per_second
            for alarm in self._alarms:
                if alarm.locked():
                    alarm.release()
            self._run(code, registers, self._address)
        finally:
            self._turn.release()
