"""A CPU kernel is a Python function that writes the code for a range of independent items of work.

The code is `void kernel(int64 *arguments, int64 begin, int64 end, float *scratch)`. The interpreter first calls it with
a negative `begin`, and it answers how much work these operands make. So a launch holds no tiling and no thread count.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from newir.ir.types import I64, DType
from newir.kernels.cpu.bytecode import Argument as Argument
from newir.kernels.cpu.code import Code
from newir.kernels.cpu.target import Target
from newir.kernels.cpu.values import Bool, Index, Int, Pointer, View
from newir.kernels.emitter import Emitter, Kernel
from newir.kernels.faults import Fault

CpuEmitter: TypeAlias = Emitter[Target]


class Parameter(NamedTuple):
    """How one operand is passed: a size has no `dtype`, and a bare pointer no `rank`."""

    dtype: DType | None
    rank: int | None


class KernelCode(Code):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.arguments = Pointer(self, "%arguments", I64)
        self.begin = Int(self, "i64", "%begin")
        self.end = Int(self, "i64", "%end")
        #: This thread's own memory, as much as `items` asked for.
        self.scratch = Pointer(self, "%scratch")

    @property
    def threads(self) -> Int:
        """How many may share the items. No result may depend on it."""
        return self.arguments[Argument.THREADS]

    def skip_if(self, is_empty: Bool) -> None:
        """There is no work. Whatever follows may divide by the sizes."""
        with self.when(is_empty):
            self.leave()

    def items(self, count: Index, cycles: Index, *, scratch: Index = 0, most_chunks: Index = 0) -> Iterator[Int]:
        """Describe the work, and loop over this call's share of it."""
        with self.when(self.begin < 0):
            self.arguments[Argument.ITEMS] = count
            self.arguments[Argument.CYCLES] = cycles
            self.arguments[Argument.SCRATCH] = scratch
            self.arguments[Argument.MOST_CHUNKS] = most_chunks
            self.leave()
        return self.range(self.begin, self.end)

    def fail(self, fault: Fault, *shown: Index) -> None:
        """End this call, and the run after it. Of several threads that fail, the first is heard."""
        word = self.arguments.word(Argument.FAULT)
        earlier = self.int(0).like(f"atomicrmw umax {word}, i64 {fault.value} monotonic")
        with self.when(earlier.equals(0)):
            for position, number in enumerate(shown):
                self.arguments[Argument.FIRST_SHOWN + position] = number
        self.leave()


class CpuKernel(Kernel):
    """Decorates a generator. It annotates each operand as `Int`, `Pointer` or `View`."""

    def __init__(self, generate: Callable[..., None]) -> None:
        super().__init__("cpu", generate)

    def text(self, symbol: str, target: Target, signature: Sequence[Parameter], settings: Mapping[str, Any]) -> str:
        k = KernelCode(target)
        words = itertools.count(Argument.FIRST_OPERAND)

        def receive(dtype: DType | None, rank: int | None) -> Int | Pointer | View:
            if dtype is None:
                return k.arguments[next(words)]
            start = k.arguments.pointer(next(words), dtype)
            if rank is None:
                return start
            sizes = [k.arguments[next(words)] for _ in range(2 * rank)]
            return View(start, sizes[:rank], sizes[rank:])

        self.function(k, *itertools.starmap(receive, signature), **settings)
        return k.finish(symbol, k.arguments, k.begin, k.end, k.scratch)


class Specialization(NamedTuple):
    """A kernel for some types of operand and some settings, which is one function of machine code."""

    kernel: CpuKernel
    signature: tuple[Parameter, ...]
    settings: tuple[tuple[str, Any], ...]

    @property
    def identity(self) -> str:
        passed = [(None if dtype is None else dtype.str, rank) for dtype, rank in self.signature]
        return f"{self.kernel.function.__module__} {self.kernel.name} {passed} {self.settings!r}"

    def text(self, symbol: str, target: Target) -> str:
        return self.kernel.text(symbol, target, self.signature, dict(self.settings))
