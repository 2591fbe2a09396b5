"""The launches of one op on operands of known shapes and strides, prepared so that a run only fills in addresses."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from newir.ir.runtime.portable import table
from newir.ir.signature import Xp
from newir.ir.types import F32, Array
from newir.kernels.buffer import Buffer, Storage
from newir.kernels.gpu.source import BLOCK, Argument, make_call
from newir.support.errors import require

#: It is given the address that each storage's `base` stands for.
Launch: TypeAlias = Callable[[list[int]], None]
INT_MAX = 2**31 - 1


def place(buffer: Buffer) -> tuple[int, int]:
    """A base, and the bytes from it."""
    return buffer.storage.base, 4 * buffer.offset


class Planner:
    """The bases are the operands, and then the arrays that each run makes."""

    def __init__(self, xp: Xp, operands: Sequence[Array]) -> None:
        self.xp = xp
        self.operands = [
            Buffer(Storage(x.size, base), x.shape, [stride // 4 for stride in x.strides])
            for base, x in enumerate(operands)
        ]
        self.launches: list[Launch] = []
        self._makers: list[Callable[[], Array]] = []

    def empty(self, shape: Sequence[int]) -> Buffer:
        return self._made(shape, partial(self.xp.empty, tuple(shape), F32))

    def table(self, array: Array) -> Buffer:
        """Host data, which the card keeps for as long as it is in use."""
        return self._made(array.shape, partial(table, self.xp, array))

    def _made(self, shape: Sequence[int], make: Callable[[], Array]) -> Buffer:
        self._makers.append(make)
        return Buffer(Storage(math.prod(shape), len(self.operands) + len(self._makers) - 1), shape)

    def launch(self, name: str, body: str, threads: int, /, **arguments: Argument) -> None:
        """The threads come in whole blocks, so the body must expect some to spare."""
        if not threads:
            return
        grid, block = (-(-threads // BLOCK),), (BLOCK,)
        require(grid[0] <= INT_MAX, f"{threads} threads are more than a GPU can launch")
        source, buffers, numbers = make_call(name, body, arguments)
        kernel, places = self.xp.RawKernel(source, name), list(map(place, buffers))
        layout = struct.Struct(f"={len(places)}Q{len(numbers)}s")
        pack, whole = layout.pack, np.dtype((np.void, layout.size))

        def launch(bases: list[int]) -> None:
            # CuPy passes a NumPy array of one element by value.
            kernel(grid, block, (np.frombuffer(pack(*[bases[base] + at for base, at in places], numbers), whole),))

        self.launches.append(launch)

    def finish(self, result: Buffer) -> Plan:
        """`result` is all of something from `empty`, in order."""
        index = result.storage.base - len(self.operands)
        assert index >= 0 and result.is_dense and result.size == result.storage.size
        self._makers[index] = partial(self.xp.empty, result.shape, F32)
        return Plan(self._makers, self.launches, index)


class Plan(NamedTuple):
    """It holds no memory on the card and never changes, so threads and streams can share it."""

    makers: Sequence[Callable[[], Array]]
    launches: Sequence[Launch]
    result: int

    def run(self, operands: list[Array]) -> Array:
        """Scratch returns to CuPy's pool before the kernels have run, which is safe: it is reused in stream order."""
        made = [make() for make in self.makers]
        bases = [array.data.ptr for array in operands + made]
        for launch in self.launches:
            launch(bases)
        return made[self.result]
