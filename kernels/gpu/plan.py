"""What one launch of the kernel dialect is on a GPU, for known shapes and strides: some grids, and calls to cuBLAS.

It is prepared so that a run only fills in addresses.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from newir.ir.signature import Xp
from newir.ir.types import F32, I64, Array, DType
from newir.kernels.gpu.source import BLOCK, Argument, View, make_call
from newir.support.errors import require

#: It is given the address that each view's `base` stands for.
Launch: TypeAlias = Callable[[list[int]], None]
INT_MAX = 2**31 - 1


def place(view: View) -> tuple[int, int]:
    """A base, and the bytes from it."""
    return view.base, view.dtype.itemsize * view.offset


class Planner:
    """The bases are the launch's operands, and then the scratch arrays that each run makes."""

    def __init__(self, xp: Xp, operand_count: int) -> None:
        self.xp = xp
        self.launches: list[Launch] = []
        self._first = operand_count
        self._scratch: list[View] = []
        self._makers: list[Callable[[], Array] | None] = []
        self._delivered: list[tuple[int, int, int]] = []
        self._fault: View | None = None

    def empty(self, shape: Sequence[int], dtype: DType = F32) -> View:
        return self._made(shape, dtype, partial(self.xp.empty, tuple(shape), dtype))

    def fault(self) -> View:
        """Where kernels note an index that is out of range, or the like. See `scalars.HELPERS`."""
        if self._fault is None:
            self._fault = self._made([4], I64, partial(self.xp.zeros, 4, I64))
        return self._fault

    def _made(self, shape: Sequence[int], dtype: DType, make: Callable[[], Array]) -> View:
        self._scratch.append(View(self._first + len(self._scratch), dtype, shape))
        self._makers.append(make)
        return self._scratch[-1]

    def make_in_place(self, result: View, out: View) -> bool:
        """Have what fills `result` write a dense `out` instead, if `result` is all of some scratch, in order."""
        index = result.base - self._first
        if index < 0 or not (result.is_dense and out.is_dense and result.size == self._scratch[index].size):
            return False
        self._makers[index] = None
        self._delivered.append((result.base, *place(out)))
        return True

    def launch(self, name: str, body: str, threads: int, /, **arguments: Argument) -> None:
        """The threads come in whole blocks, so the body must expect some to spare."""
        if not threads:
            return
        grid, block = (-(-threads // BLOCK),), (BLOCK,)
        require(grid[0] <= INT_MAX, f"{threads} threads are more than a GPU can launch")
        source, views, numbers = make_call(name, body, arguments)
        kernel, places = self.xp.RawKernel(source, name), list(map(place, views))
        layout = struct.Struct(f"={len(places)}Q{len(numbers)}s")
        pack, whole = layout.pack, np.dtype((np.void, layout.size))

        def launch(bases: list[int]) -> None:
            # CuPy passes a NumPy array of one element by value.
            kernel(grid, block, (np.frombuffer(pack(*[bases[base] + at for base, at in places], numbers), whole),))

        self.launches.append(launch)

    def finish(self) -> Plan:
        fault = None if self._fault is None else self._fault.base - self._first
        return Plan(self._makers, self._delivered, self.launches, fault)


class Plan(NamedTuple):
    """It holds no memory on the GPU and never changes, so threads and streams can share it."""

    makers: Sequence[Callable[[], Array] | None]
    #: A base of scratch that is really part of an operand, that operand's base, and the bytes from it.
    delivered: Sequence[tuple[int, int, int]]
    launches: Sequence[Launch]
    fault: int | None

    def run(self, addresses: list[int]) -> Array | None:
        """Returns the array in which faults are noted, if there may be any.

        Scratch returns to CuPy's pool before the kernels have run, which is safe: it is reused in stream order.
        """
        made = [make() if make else None for make in self.makers]
        bases = addresses + [0 if array is None else array.data.ptr for array in made]
        for scratch, base, offset in self.delivered:
            bases[scratch] = bases[base] + offset
        for launch in self.launches:
            launch(bases)
        return None if self.fault is None else made[self.fault]
