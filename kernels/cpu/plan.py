"""Plan a stretch of launches for one set of shapes, over one arena, so that one native call runs them all."""

from __future__ import annotations

import ctypes
import math
import threading
from bisect import insort
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from newir.ir.types import Array
from newir.kernels.buffer import ABSOLUTE, ALIGNMENT, ARENA, FIRST_ARRAY, Buffer, Storage
from newir.kernels.cpu.kernel import Kernel
from newir.kernels.cpu.target import Target
from newir.kernels.cpu.workers import Pool
from newir.support.limits import DEADLINE, check_deadline

_CHUNK_CYCLES = 6_000  # less work than this is not worth handing to another thread
_CHUNKS_PER_THREAD = 16
_PIECE_CYCLES = 100_000_000  # between looks at the clock, in a run that has a timeout
_local = threading.local()


class Launch(NamedTuple):
    name: str
    function: int
    items: int
    chunks: int
    arguments: list[Any]
    cycles: float = 0


def _round_up(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class Planner:
    """Collects launches. Nothing runs, and nothing is allocated, until the plan is."""

    def __init__(self, target: Target, threads: int) -> None:
        self.target, self.threads = target, threads
        self.launches: list[Launch] = []
        self._storages: list[Storage] = []
        self._held: list[Any] = []
        self._arrays = self._scratch = 0

    def empty(self, shape: Sequence[int]) -> Buffer:
        self._storages.append(Storage(math.prod(shape)))
        return Buffer(self._storages[-1], shape)

    def expose(self, buffer: Buffer) -> Buffer:
        """Put a buffer from `empty` in the next of the arrays that each call passes."""
        buffer.storage.base = FIRST_ARRAY + self._arrays
        self._arrays += 1
        return buffer

    def launch(
        self,
        kernel: Kernel,
        items: int,
        cycles: float,
        *arguments: Any,
        scratch: int = 0,
        most_chunks: int | None = None,
        **static: Any,
    ) -> None:
        """`cycles` estimates the whole launch on one core, and `scratch` counts float32 for each thread."""
        if items <= 0:
            return
        chunks = (
            min(most_chunks or items, items, int(cycles // _CHUNK_CYCLES), self.threads * _CHUNKS_PER_THREAD)
            if self.threads > 1
            else 1
        )
        if self.threads < chunks < items:
            chunks -= chunks % self.threads
        flat: list[Any] = []
        self._flatten(arguments, flat)
        function = kernel.address(self.target, arguments, static)
        self.launches.append(Launch(kernel.name, function, items, max(chunks, 1), flat, cycles))
        self._scratch = max(self._scratch, scratch)

    def call(self, function: Callable[[], None]) -> None:
        """Have the calling thread run Python between two launches, while the workers wait. For a profiler."""
        self._held.append(callback := ctypes.CFUNCTYPE(None)(function))
        self.launches.append(Launch("call", ctypes.cast(callback, ctypes.c_void_p).value or 0, 1, 1, []))

    def _flatten(self, arguments: Sequence[Any], flat: list[Any]) -> None:
        """Each argument as a pair: a storage and a number of bytes into it, or ABSOLUTE and a plain number."""
        for argument in arguments:
            if type(argument) is int:
                flat += ABSOLUTE, argument
            elif type(argument) is not Buffer:
                self._flatten(argument, flat)
            elif (storage := argument.storage).base == ABSOLUTE:
                flat += ABSOLUTE, storage.address + 4 * argument.offset
                self._held.append(storage.owner)
            else:
                flat += storage, 4 * argument.offset
                storage.last = len(self.launches)
                if storage.first < 0:
                    storage.first = storage.last

    def finish(self) -> Plan:
        """The arena holds the arguments of the running launch, then each thread's scratch, then the buffers."""
        header = _round_up(4 * max((len(launch.arguments) for launch in self.launches), default=0))
        scratch = _round_up(4 * self._scratch)
        size = self._place_storages(header + scratch * self.threads)
        table: list[Any] = [len(self.launches), header, scratch]
        for launch in self.launches:
            table += launch.function, launch.items, launch.chunks, len(launch.arguments) // 2, *launch.arguments
        for index in [index for index, entry in enumerate(table) if type(entry) is Storage]:
            table[index : index + 2] = table[index].base, table[index].address + table[index + 1]
        pool = Pool.shared(self.target, self.threads)
        is_parallel = any(launch.chunks > 1 for launch in self.launches)
        words = np.array(table, np.int64)
        return Plan(words, self._pieces(words), size, pool, is_parallel, self._held)

    def _pieces(self, table: Array) -> list[Array]:
        """A long table as shorter ones, between which a run can be stopped. Empty for one that is short."""
        pieces: list[Array] = []
        start, end, count, cycles = 3, 3, 0, 0.0
        for launch in self.launches:
            end, count, cycles = end + 4 + len(launch.arguments), count + 1, cycles + launch.cycles
            if cycles > _PIECE_CYCLES or (pieces and end == len(table)):
                pieces.append(np.concatenate([[count], table[1:3], table[start:end]]))
                start, count, cycles = end, 0, 0.0
        return pieces

    def _place_storages(self, start: int) -> int:
        """First fit, in order of first use: a buffer takes the place of those that are dead. Returns the end."""
        live: list[tuple[int, int, int]] = []  # start, end, last launch
        end = start
        for storage in sorted((s for s in self._storages if s.base == ARENA and s.first >= 0), key=lambda s: s.first):
            live = [entry for entry in live if entry[2] >= storage.first]
            address, size = start, _round_up(4 * storage.size)
            for low, high, _ in live:
                if low - address >= size:
                    break
                address = high
            storage.address, end = address, max(end, address + size)
            insort(live, (address, address + size, storage.last))
        return end


# In NumPy's C API, an array begins with the address of its elements. This reads it several times as fast as `.ctypes`.
_POINTER_AT, _DATA = ctypes.c_size_t.from_address, object.__basicsize__


class Plan:
    """Immutable, so threads can share it. The arena belongs to the calling thread, and serves all its plans."""

    __slots__ = ("_address", "_held", "_is_parallel", "_pieces", "_pool", "arena_bytes", "table")

    def __init__(
        self, table: Array, pieces: list[Array], arena_bytes: int, pool: Pool, is_parallel: bool, held: list[Any]
    ) -> None:
        self.table, self._address, self.arena_bytes = table, table.ctypes.data, arena_bytes
        self._pool, self._is_parallel, self._held, self._pieces = pool, is_parallel, held, pieces

    def run(self, arrays: Sequence[Array], spin_seconds: float = 0.001) -> None:
        """`arrays` are dense float32, in the order in which their buffers were exposed."""
        size, address, _ = getattr(_local, "arena", (-1, 0, None))
        if size < self.arena_bytes:
            _local.arena = (-1, 0, None)
            size = self.arena_bytes * 3 // 2  # room to grow into; pages that are never touched cost nothing
            memory = np.empty(size + ALIGNMENT, np.uint8)
            _local.arena = size, (address := _round_up(memory.ctypes.data)), memory
        bases = [0, address, *[_POINTER_AT(id(array) + _DATA).value for array in arrays]]
        spin = spin_seconds if self._is_parallel else None
        if self._pieces and DEADLINE.get():
            for piece in self._pieces:
                check_deadline()
                self._pool.run(piece.ctypes.data, bases, spin)
        else:
            self._pool.run(self._address, bases, spin)


def release_arena() -> int:
    """Free the calling thread's arena until its next run. Returns its size in bytes."""
    size: int = vars(_local).pop("arena", [0])[0]
    return max(size, 0)
