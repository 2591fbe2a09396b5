"""A program as the native interpreter takes it. It holds no address, so a compiled file can store it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from newir.executor.runtime.frame import Step
from newir.ir.core import Operation, Value

#: Makes a step. It is a `partial` of a module's function, so that it can be stored where the step could not.
Recipe: TypeAlias = Callable[[], Step]


class Slots(NamedTuple):
    """The registers of a buffer. A tensor's memory has no block, and a dense buffer no strides."""

    block: int | None
    address: int
    extents: list[int]
    strides: list[int] | None = None


class Weight(NamedTuple):
    """The `mem.import` of a fixed value, and the register for its address."""

    op: Operation
    register: int


class Encoded(NamedTuple):
    """Places are those of instructions in `code`."""

    code: Sequence[int]
    #: The registers as every run starts.
    registers: Sequence[int]
    #: What Python does before the first instruction, after the last, and when asked from a place.
    first: Sequence[Recipe]
    last: Sequence[Recipe]
    steps: Mapping[int, Sequence[Recipe]]
    #: The weights outside any region and, by the place that asks for each, those inside one.
    weights: Sequence[Weight]
    late_weights: Mapping[int, Weight]
    #: The op that each place which may return came from.
    ops: Mapping[int, Operation]
    #: The register of each size.
    sizes: Mapping[Value, int]
