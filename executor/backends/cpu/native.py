"""Run an encoded program: call the native interpreter, and serve whatever it returns to ask for."""

from __future__ import annotations

from array import array
from collections.abc import Mapping, Sequence
from typing import Protocol

from newir.executor.backends.cpu import arenas
from newir.executor.backends.cpu.boundary import address_of, conformed
from newir.executor.backends.cpu.encoded import Encoded, Recipe, Weight
from newir.executor.backends.protocol import Settings
from newir.executor.runtime.failures import ShapeFailure, failure, real_types
from newir.executor.runtime.frame import Frame, Step, Weights
from newir.executor.runtime.size_steps import check_message
from newir.executor.runtime.store import read_only
from newir.ir.core import Operation
from newir.ir.types import BufferType
from newir.kernels.cpu.bytecode import Argument, Launch, Register, Status
from newir.kernels.cpu.system import usable_cores
from newir.kernels.cpu.workers import Pool, Runtime
from newir.kernels.faults import fault_message
from newir.support.errors import LimitError, OpError
from newir.support.limits import DEADLINE, LIMITS, check_deadline, require_holdable

#: How long a worker spins for more work before it sleeps: by default just across the Python between two native calls.
_SPIN_SECONDS = {"reduce-overhead": 0.25}
_USUAL_SPIN_SECONDS = 0.0003
_CHUNK_CYCLES = 6_000  # less work than this is not worth handing to another thread
_TICK_CYCLES = 100_000_000  # between returns to look at the clock: a few hundredths of a second

# As plain numbers, since a run of a small model is short enough to notice the difference.
_PLACE, _STATUS, _DONE, _HOST = map(int, (Register.PLACE, Register.STATUS, Status.DONE, Status.HOST))


class MachineCode(Protocol):
    """Where a program's functions come from: the compiler, which may use so many threads, or a compiled file."""

    def runtime(self, threads: int) -> Runtime: ...

    def kernels(self, place: int, threads: int) -> Mapping[int, int]:
        """By place, the address for the launch at this one, and for any others that are worth having now."""


class NativeProgram:
    """All that a run changes is its own registers and its arena, so threads and signal handlers can share one."""

    def __init__(self, encoded: Encoded, weights: Weights, machine_code: MachineCode, settings: Settings) -> None:
        self._weights = weights
        self._machine_code = machine_code
        self._probe = settings.probe
        self._threads = settings.threads or usable_cores()
        self._spin_seconds = _SPIN_SECONDS.get(settings.mode, _USUAL_SPIN_SECONDS)
        self._encoded = encoded
        self._first = _made(encoded.first)
        self._last = _made(encoded.last)
        self._steps = {place: _made(recipes) for place, recipes in encoded.steps.items()}
        self._code = array("q", encoded.code)
        self._registers = array("q", encoded.registers)
        self._registers[Register.ARGUMENTS + Argument.THREADS] = self._threads
        self._registers[Register.CHUNK_CYCLES] = _CHUNK_CYCLES
        self._registers[Register.TICK_CYCLES] = _TICK_CYCLES
        #: Until some launch has had work enough to share, the workers are not woken.
        self._registers[Register.MAY_ASK_FOR_WORKERS] = 1
        self._spin: float | None = None
        self._pool: Pool | None = None
        for weight in encoded.weights:
            self._load(weight)

    def _load(self, weight: Weight) -> int:
        """Give a weight its address, for every run from now on."""
        value = weight.op.inputs[0]
        held = self._weights[value]
        dense = conformed(weight.op, held)
        if dense is not held:  # of two threads that copy it at once, both must use the copy that is kept
            dense = self._weights[value] = self._weights.dense.setdefault(value, read_only(dense))
        address = self._registers[weight.register] = address_of(dense)
        return address

    def run(self, frame: Frame) -> None:
        registers = frame.registers = self._registers[:]
        frame.register_of = self._encoded.sizes
        arena = arenas.borrow()
        try:
            _run_steps(self._first, frame)
            if self._code:
                self._interpret(frame, registers, arena)
            _run_steps(self._last, frame)
        finally:
            arenas.give_back(arena, registers[Register.PEAK_BYTES])
        if self._probe:
            self._probe.finished(registers[Register.PEAK_BYTES])

    def _interpret(self, frame: Frame, registers: array[int], arena: arenas.Arena) -> None:
        if self._pool is None:
            self._pool = Pool.shared(self._machine_code.runtime(self._threads), self._threads)
        registers[Register.TENSOR_LIMIT] = min(LIMITS["tensor_bytes"], 2**62)
        registers[Register.FIRST_HOLE] = arena.open()
        addresses = self._code.buffer_info()[0], registers.buffer_info()[0]
        is_timed = DEADLINE.get()
        while True:
            if is_timed:
                check_deadline()
            self._pool.run(*addresses, self._spin)
            status, place = registers[_STATUS], registers[_PLACE]
            if status == _DONE:
                return
            if status == _HOST and place in self._steps:
                _run_steps(self._steps[place], frame)
                registers[_PLACE] = place + 1
            else:
                self._serve(Status(status), place, frame, arena)

    def _serve(self, status: Status, place: int, frame: Frame, arena: arenas.Arena) -> None:
        """Supply what the instruction at a place lacks, so that it can run again, or else raise its error."""
        registers = frame.registers
        if status is Status.NEEDS_MEMORY:
            registers[Register.GRANTED] = arena.grow(registers[Register.WANTED_BYTES])
        elif status is Status.NEEDS_WORKERS:
            self._spin = self._spin_seconds
            registers[Register.MAY_ASK_FOR_WORKERS] = self._registers[Register.MAY_ASK_FOR_WORKERS] = 0
        elif status is Status.NEEDS_KERNEL:
            for launch, address in self._machine_code.kernels(place, self._threads).items():
                self._code[launch + Launch.FUNCTION] = address
        elif status is Status.HOST:
            weight = self._encoded.late_weights[place]
            registers[weight.register] = self._load(weight)
        elif status is not Status.TICK:
            raise _error(status, self._encoded.ops.get(place), frame)


def _made(recipes: Sequence[Recipe]) -> list[Step]:
    return [make() for make in recipes]


def _error(status: Status, op: Operation | None, frame: Frame) -> Exception:
    if status is Status.TOO_LARGE:
        error = _too_large(op, frame)
        return error if op is None else ShapeFailure(op, frame.size_of, error)
    assert op is not None
    if status is Status.CHECK_FAILED:
        return ShapeFailure(op, frame.size_of, check_message(op, frame.size_of))
    words = frame.registers[Register.ARGUMENTS :]
    cause = OpError(fault_message(words[Argument.FAULT], *words[Argument.FIRST_SHOWN :][:3]))
    return failure(op.origin.op, real_types(op.origin, frame.size_of), cause) if op.origin else failure(op, [], cause)


def _too_large(op: Operation | None, frame: Frame) -> LimitError:
    if op is not None and op.name in ("mem.alloc", "mem.resize"):
        type_ = op.result.type
        assert isinstance(type_, BufferType)
        extents = [frame.size_of(value) for value in op.inputs[len(op.inputs) - len(type_.shape) :]]
        try:
            require_holdable(extents, type_.dtype, "a buffer")
        except LimitError as error:
            return error
    return LimitError("a size does not fit in 64 bits")


def _run_steps(steps: list[Step], frame: Frame) -> None:
    is_timed = DEADLINE.get()
    for step in steps:
        step(frame)
        if is_timed:
            check_deadline()
