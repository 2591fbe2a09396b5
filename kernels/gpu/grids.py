"""A grid: one launch of one generated CUDA function, with all of its arguments but the addresses."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from newir.ir.signature import Xp
from newir.kernels.gpu.source import BLOCK, Call, View
from newir.support.threads import for_each_on_threads

_USUAL_SHARED = 48 << 10  # bytes that a block may have without asking


class Card(NamedTuple):
    """What plans depend on."""

    xp: Xp
    number: int
    #: The major part of its compute capability.
    generation: int
    multiprocessors: int
    #: The most shared memory that a block can have.
    shared_bytes: int

    @property
    def has_tensor_cores(self) -> bool:
        """Those that multiply TF32 and bfloat16 as well as float16."""
        return self.generation >= 8


@cache
def card_of(xp: Xp, number: int) -> Card:
    facts = xp.cuda.runtime.getDeviceProperties(number)
    return Card(xp, number, facts["major"], facts["multiProcessorCount"], facts["sharedMemPerBlockOptin"])


class Address(NamedTuple):
    base: int
    bytes_on: int


def address_of(view: View) -> Address:
    """An empty view is never read, and its offset may be outside its base."""
    return Address(view.base, view.dtype.itemsize * view.offset if view.size else 0)


class Function:
    """A kernel's text, and its code on one card."""

    def __init__(self, card: Card, source: str, name: str, has_much_shared: bool) -> None:
        self._card = card
        self._has_much_shared = has_much_shared
        self.kernel: Any = card.xp.RawKernel(source, name)
        #: The driver's handle, once it is compiled.
        self.handle = 0

    def compile(self) -> None:
        with self._card.xp.cuda.Device(self._card.number):
            if self._has_much_shared:
                self.kernel.max_dynamic_shared_size_bytes = self._card.shared_bytes
            self.handle = self.kernel.kernel.ptr


_function = lru_cache(maxsize=4096)(Function)


class Grid:
    def __init__(self, card: Card, name: str, call: Call, blocks: int, shared_bytes: int) -> None:
        self.function = _function(card, call.source, name, shared_bytes > _USUAL_SHARED)
        self.blocks = blocks
        self.shared_bytes = shared_bytes
        self.addresses = [address_of(view) for view in call.buffers]
        self._numbers = call.numbers
        self._layout = struct.Struct(f"={len(self.addresses)}Q{len(call.numbers)}s")
        self._type = np.dtype((np.void, self._layout.size))

    def arguments(self, bases: list[int]) -> bytes:
        """`bases` has the address that each view's `base` stands for."""
        return self._layout.pack(*[bases[base] + bytes_on for base, bytes_on in self.addresses], self._numbers)

    def __call__(self, bases: list[int]) -> None:
        by_value = np.frombuffer(self.arguments(bases), self._type)  # as CuPy passes a NumPy array of one element
        self.function.kernel((self.blocks,), (BLOCK,), (by_value,), shared_mem=self.shared_bytes)


def compile_grids(grids: Iterable[Grid], threads: int) -> None:
    """This must come before their first launch. NVRTC frees the GIL, so threads share the work."""
    missing = dict.fromkeys(grid.function for grid in grids if not grid.function.handle)
    if missing:
        for_each_on_threads(Function.compile, iter(missing), min(threads, len(missing)))
