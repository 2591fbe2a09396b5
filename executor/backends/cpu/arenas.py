"""The memory in which a run's buffers live. A call borrows an arena, so only calls at the same time need several."""

from __future__ import annotations

import numpy as np

from newir.ir.types import Array
from newir.kernels.buffer import ALIGNMENT
from newir.kernels.cpu.bytecode import HEADER_BYTES, Block

_FIRST_BYTES = 64 << 20  # pages that are never touched cost nothing

_idle: list[Arena] = []


def _segment(size: int) -> Array:
    """Words that start on a cache line."""
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][: size - size % ALIGNMENT].view(np.int64)


class Arena:
    """Buffers never move, so an arena that runs out gains a segment. Before its next run, it is one segment again."""

    def __init__(self) -> None:
        self._segments: list[Array] = []
        self._address = 0
        self._wanted = _FIRST_BYTES
        #: The most that a run has had in use.
        self.peak_bytes = 0

    def open(self) -> int:
        """The address of the one hole that it is, or zero if it has no memory yet."""
        if not self._segments:
            return 0
        segment = self._segments[0]
        segment[Block.BYTES] = segment.nbytes
        segment[Block.NEXT_HOLE] = 0
        return self._address

    def grow(self, wanted: int) -> int:
        """The address of a new block with room for this many bytes of elements."""
        size = wanted + -wanted % HEADER_BYTES + HEADER_BYTES
        held = sum(segment.nbytes for segment in self._segments)
        try:
            segment = _segment(max(size + size // 2, self._wanted, held))
        except MemoryError:  # as under a limit on address space
            segment = _segment(size)
        self._segments.append(segment)
        self._address = int(segment.ctypes.data)
        segment[Block.BYTES] = segment.nbytes
        segment[Block.REFERENCES] = 0
        segment[Block.ELEMENTS] = self._address + HEADER_BYTES
        return self._address

    def close(self, peak_bytes: int) -> None:
        self.peak_bytes = max(self.peak_bytes, peak_bytes)
        if len(self._segments) > 1:
            self._wanted = sum(segment.nbytes for segment in self._segments)
            self._segments = []


def borrow() -> Arena:
    """The one that was used last, whose pages are the likeliest to be in a cache."""
    try:
        return _idle.pop()
    except IndexError:
        return Arena()


def give_back(arena: Arena, peak_bytes: int) -> None:
    arena.close(peak_bytes)
    _idle.append(arena)


def release_idle() -> int:
    """Free the arenas that no run is using. Returns how many bytes of them had been in use."""
    released = 0
    while _idle:
        released += borrow().peak_bytes
    return released
