"""Which machine code each launch of a program needs, and getting it just in time."""

from __future__ import annotations

from functools import lru_cache

from newir.executor.backends.cpu.encoded import Encoded
from newir.executor.dialect import settings_of
from newir.ir.core import Block, Operation
from newir.ir.types import BufferType, Type
from newir.kernels.cpu import jit
from newir.kernels.cpu.kernel import CpuKernel, Parameter, Specialization
from newir.kernels.cpu.target import Target
from newir.kernels.cpu.workers import Runtime
from newir.kernels.emitter import KERNELS
from newir.support.errors import OpError


@lru_cache(maxsize=4096)
def _signature(kernel: CpuKernel, types: tuple[Type, ...]) -> tuple[Parameter, ...]:
    return tuple(
        Parameter(type_.dtype, len(type_.shape) if "View" in annotation else None)
        if isinstance(type_, BufferType)
        else Parameter(None, None)
        for type_, annotation in zip(types, kernel.annotations(len(types)))
    )


def _kernel_of(launch: Operation) -> CpuKernel:
    kernel = KERNELS[launch.attrs["kernel"]]
    if not isinstance(kernel, CpuKernel):
        raise OpError(f"{kernel.name} is no kernel of the CPU")
    return kernel


def signature(launch: Operation) -> tuple[Parameter, ...]:
    """How it passes its operands."""
    return _signature(_kernel_of(launch), tuple([value.type for value in launch.inputs]))


def specialization(launch: Operation) -> Specialization:
    return Specialization(_kernel_of(launch), signature(launch), tuple(settings_of(launch).items()))


def launches_of(encoded: Encoded) -> dict[int, Operation]:
    """By place."""
    return {place: op for place, op in encoded.ops.items() if op.name == "kernel.launch"}


class JustInTime:
    """Compiles kernels when the first of them is reached, together with all that are then sure to be reached too."""

    def __init__(self, encoded: Encoded, target: Target) -> None:
        self._target = target
        self._launches = launches_of(encoded)
        self._places: dict[Block | None, list[int]] = {}
        for place, launch in self._launches.items():
            self._places.setdefault(_branch_of(launch), []).append(place)

    def runtime(self, threads: int) -> Runtime:
        return Runtime(*jit.addresses(jit.RUNTIME, self._target, threads))

    def kernels(self, place: int, threads: int) -> dict[int, int]:
        places = self._places[_branch_of(self._launches[place])]
        functions = [specialization(self._launches[each]) for each in places]
        return dict(zip(places, jit.addresses(functions, self._target, threads)))


def _branch_of(op: Operation) -> Block | None:
    """The innermost side of a `kernel.if` that it is in, or else the whole program. A loop is taken to be entered."""
    while op.parent is not None and op.parent.name != "kernel.if":
        op = op.parent
    return op.block
