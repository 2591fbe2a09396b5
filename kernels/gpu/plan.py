"""What one launch of the kernel dialect is on a GPU, for known shapes and strides: some grids, and calls to cuBLAS.

A plan is prepared once, so that a run only allocates its scratch and fills in addresses.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from newir.ir.signature import Xp
from newir.ir.types import F32, I64, Array, DType
from newir.kernels.gpu.faults import FAULT_WORDS
from newir.kernels.gpu.source import BLOCK, Argument, View, make_call
from newir.support.errors import require

#: It is given the address that each view's `base` stands for.
Launch: TypeAlias = Callable[[list[int]], None]
INT_MAX = 2**31 - 1

_ITEM = """
    const Int item = Int(blockIdx.x) * BLOCK + threadIdx.x;
    if (item >= items) return;"""


def ceil_div(a: int, b: int) -> int:
    return (a + b - 1) // b


class Address(NamedTuple):
    base: int
    bytes_on: int


def address_of(view: View) -> Address:
    """An empty view is never read, and its offset may be outside its base."""
    return Address(view.base, view.dtype.itemsize * view.offset if view.size else 0)


class Planner:
    """Collects the grids of one launch. The bases are its operands, and then the scratch arrays that each run makes."""

    def __init__(self, xp: Xp, operand_count: int) -> None:
        self.xp = xp
        self.launches: list[Launch] = []
        self._operand_count = operand_count
        self._scratch: dict[int, View] = {}
        self._makers: dict[int, Callable[[], Array]] = {}
        self._aliases: dict[int, Address] = {}
        self._fault: View | None = None

    def empty(self, shape: Sequence[int], dtype: DType = F32) -> View:
        return self._new_scratch(shape, dtype, self.xp.empty)

    def fault(self) -> View:
        """The array in which the grids report bad data. See `faults`."""
        if self._fault is None:
            self._fault = self._new_scratch([FAULT_WORDS], I64, self.xp.zeros)
        return self._fault

    def _new_scratch(self, shape: Sequence[int], dtype: DType, make: Callable[..., Array]) -> View:
        base = self._operand_count + len(self._scratch)
        self._scratch[base] = View(base, dtype, shape)
        self._makers[base] = partial(make, tuple(shape), dtype)
        return self._scratch[base]

    def make_in_place(self, result: View, out: View) -> bool:
        """Have the grids that fill `result` write `out` instead, if they can. Returns whether they now do."""
        is_all_of_scratch = result.base in self._makers and result.size == self._scratch[result.base].size
        if not (is_all_of_scratch and result.is_dense and out.is_dense and result.dtype == out.dtype):
            return False
        del self._makers[result.base]
        self._aliases[result.base] = address_of(out)
        return True

    def launch(self, name: str, body: str, threads: int, /, **arguments: Argument) -> None:
        """Add a grid. Its threads come in whole blocks, so the body must expect some to spare."""
        if not threads:
            return
        blocks = ceil_div(threads, BLOCK)
        require(blocks <= INT_MAX, f"{threads} threads are more than a GPU can launch")
        call = make_call(name, body, arguments)
        kernel = self.xp.RawKernel(call.source, name)
        addresses = [address_of(view) for view in call.buffers]
        layout = struct.Struct(f"={len(addresses)}Q{len(call.numbers)}s")
        struct_type = np.dtype((np.void, layout.size))

        def launch(bases: list[int]) -> None:
            packed = layout.pack(*[bases[base] + bytes_on for base, bytes_on in addresses], call.numbers)
            by_value = np.frombuffer(packed, struct_type)  # as CuPy passes a NumPy array of one element
            kernel((blocks,), (BLOCK,), (by_value,))

        self.launches.append(launch)

    def launch_items(self, name: str, body: str, items: int, /, **arguments: Argument) -> None:
        """Add a grid that runs the body once for each `item` below `items`. The body can have no barrier."""
        self.launch(name, f"{_ITEM}{body}\n  ", items, items=items, **arguments)

    def finish(self) -> Plan:
        fault_base = None if self._fault is None else self._fault.base
        return Plan(len(self._scratch), self._makers, self._aliases, self.launches, fault_base)


class Plan(NamedTuple):
    """The grids of one launch. It holds no memory on the GPU and never changes, so threads and streams can share it."""

    scratch_count: int
    #: By its base, how to allocate each scratch array.
    makers: Mapping[int, Callable[[], Array]]
    #: By its base, where each scratch array is that is really part of an operand.
    aliases: Mapping[int, Address]
    launches: Sequence[Launch]
    fault_base: int | None

    def run(self, operand_addresses: list[int]) -> Array | None:
        """Launch the grids. Returns the array in which they report bad data, if they can meet any.

        Scratch returns to CuPy's pool before the grids have run, which is safe: it is reused in stream order.
        """
        bases = operand_addresses + [0] * self.scratch_count
        scratch = {}
        for base, make in self.makers.items():
            scratch[base] = make()
            bases[base] = scratch[base].data.ptr
        for base, (operand, bytes_on) in self.aliases.items():
            bases[base] = bases[operand] + bytes_on
        for launch in self.launches:
            launch(bases)
        return None if self.fault_base is None else scratch[self.fault_base]
