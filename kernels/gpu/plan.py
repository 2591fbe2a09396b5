"""What one launch of the kernel dialect is on a GPU, for known shapes and strides: some grids, and calls to cuBLAS.

A plan is prepared once, so that a run only finds it memory and fills in addresses.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from newir.ir.types import F32, I64, DType
from newir.kernels.gpu.faults import FAULT_WORDS
from newir.kernels.gpu.grids import Address, Card, Grid, address_of
from newir.kernels.gpu.source import BLOCK, Argument, View, make_call
from newir.support.errors import require

#: A `Grid` or a call to cuBLAS. It is given the address that each view's `base` stands for.
Launch: TypeAlias = Callable[[list[int]], None]
INT_MAX = 2**31 - 1

_ITEM = """
    const Int item = Int(blockIdx.x) * BLOCK + threadIdx.x;
    if (item >= items) return;"""


def ceil_div(a: int, b: int) -> int:
    return (a + b - 1) // b


class Plan(NamedTuple):
    """It holds no memory on the GPU and never changes, so threads and streams can share it.

    The bases after its operands are its `scratch`: dense arrays that nothing reads once it has run.
    """

    launches: Sequence[Launch]
    scratch: Sequence[View]
    #: By its base, where each scratch array is that is really part of an operand.
    aliases: Mapping[int, Address]
    #: The scratch array in which the grids report bad data, if they can meet any. It must start as zeros.
    fault_base: int | None


class Planner:
    """Collects the grids of one launch."""

    def __init__(self, card: Card, operand_count: int) -> None:
        self.card = card
        self.launches: list[Launch] = []
        self._operand_count = operand_count
        self._scratch: dict[int, View] = {}
        self._aliases: dict[int, Address] = {}
        self._fault: View | None = None

    def empty(self, shape: Sequence[int], dtype: DType = F32) -> View:
        base = self._operand_count + len(self._scratch)
        self._scratch[base] = View(base, dtype, shape)
        return self._scratch[base]

    def fault(self) -> View:
        """The array in which the grids report bad data. See `faults`."""
        if self._fault is None:
            self._fault = self.empty([FAULT_WORDS], I64)
        return self._fault

    def make_in_place(self, result: View, out: View) -> bool:
        """Have the grids that fill `result` write `out` instead, if they can. Returns whether they now do.

        They may count on scratch being aligned.
        """
        is_scratch = result.base in self._scratch and result.base not in self._aliases
        is_all_of_scratch = is_scratch and result.size == self._scratch[result.base].size
        is_alike = result.is_dense and out.is_dense and result.dtype == out.dtype
        if not (is_all_of_scratch and is_alike and out.is_aligned):
            return False
        self._aliases[result.base] = address_of(out)
        return True

    def launch(self, name: str, body: str, threads: int, shared_bytes: int = 0, /, **arguments: Argument) -> None:
        """Add a grid. Its threads come in whole blocks, so the body must expect some to spare."""
        if not threads:
            return
        blocks = ceil_div(threads, BLOCK)
        require(blocks <= INT_MAX, f"{threads} threads are more than a GPU can launch")
        self.launches.append(Grid(self.card, name, make_call(name, body, arguments), blocks, shared_bytes))

    def launch_items(self, name: str, body: str, items: int, /, **arguments: Argument) -> None:
        """Add a grid that runs the body once for each `item` below `items`. The body can have no barrier."""
        self.launch(name, f"{_ITEM}{body}\n  ", items, items=items, **arguments)

    def finish(self) -> Plan:
        fault_base = None if self._fault is None else self._fault.base
        return Plan(self.launches, list(self._scratch.values()), self._aliases, fault_base)
