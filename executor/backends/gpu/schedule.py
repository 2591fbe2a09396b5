"""A schedule: the launches of a stretch for one set of sizes, and the memory that each of them uses."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from newir.executor.runtime.failures import ShapeFailure
from newir.executor.runtime.frame import Frame
from newir.ir.core import Operation, Value
from newir.ir.formulas import argument
from newir.ir.types import I64, Array, DType
from newir.kernels.cpu.system import usable_cores
from newir.kernels.faults import fault_message
from newir.kernels.gpu.faults import FAULT_WORDS
from newir.kernels.gpu.grids import Address, Card, Grid, compile_grids
from newir.kernels.gpu.mapping import plan_map
from newir.kernels.gpu.plan import Launch, Plan, Planner
from newir.kernels.gpu.source import View
from newir.support.errors import FAILURES

_FAULTS = 0  # the slot that has a row for each launch that can meet bad data


class Piece(NamedTuple):
    """Dense and aligned elements in a slot, which is one allocation."""

    slot: int
    dtype: DType
    shape: tuple[int, ...]
    offset: int = 0

    @property
    def address(self) -> Address:
        return Address(self.slot, self.offset * self.dtype.itemsize)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Allocation(NamedTuple):
    piece: Piece
    #: What to blame if there is no memory for it.
    op: Operation


class Task(NamedTuple):
    """The launches of one plan, and where each of its bases is."""

    op: Operation
    launches: Sequence[Launch]
    places: Sequence[Address]
    #: The temporaries that it is the first to use, and the last.
    born: list[Allocation]
    dying: list[Allocation]

    def bases(self, slots: list[int]) -> list[int]:
        """`slots` has the address of each slot."""
        return [slots[slot] + bytes_on for slot, bytes_on in self.places]


class Schedule:
    """It holds no memory on the GPU but weights, so threads and streams can share it."""

    def __init__(self, card: Card) -> None:
        self.card = card
        self.tasks: list[Task] = []
        self.launch_count = 0
        self.has_run = False
        #: By the slot, its address if that never changes.
        self._addresses = [0]
        self._given: dict[int, Value] = {}
        self._allocations: dict[int, Allocation] = {}
        self._kept: list[Allocation] = []
        self._results: Mapping[Value, Piece] = {}
        self._faulting: list[Operation] = []
        self._weights: dict[int, Array] = {}

    def _new_piece(self, shape: tuple[int, ...], dtype: DType, address: int = 0) -> Piece:
        self._addresses.append(address)
        return Piece(len(self._addresses) - 1, dtype, shape)

    def given(self, value: Value, array: Array, is_weight: bool) -> Piece:
        """The memory of a value that each run finds in its frame."""
        piece = self._new_piece(array.shape, array.dtype, array.data.ptr if is_weight else 0)
        if is_weight:
            self._weights[piece.slot] = array
        else:
            self._given[piece.slot] = value
        return piece

    def new(self, op: Operation, shape: tuple[int, ...], dtype: DType) -> Piece:
        piece = self._new_piece(shape, dtype)
        self._allocations[piece.slot] = Allocation(piece, op)
        return piece

    def exported(self, op: Operation, whole: Piece, view: View) -> Piece:
        """A dense view of a piece, as one of its own. It is copied if it would not be aligned."""
        if view.is_aligned or not view.size:
            return Piece(whole.slot, whole.dtype, view.shape, whole.offset + view.offset if view.size else 0)
        planner = Planner(self.card, 2)
        plan_map(planner, [View(1, view.dtype, view.shape)], [view], argument(0, view.dtype))
        copy = self.new(op, view.shape, view.dtype)
        self.add(op, planner.finish(), [whole, copy])
        return copy

    def add(self, op: Operation, plan: Plan, operands: Sequence[Piece]) -> None:
        places = [piece.address for piece in operands]
        for scratch in plan.scratch:
            if alias := plan.aliases.get(scratch.base):
                slot, bytes_on = places[alias.base]
                places.append(Address(slot, bytes_on + alias.bytes_on))
            elif scratch.base == plan.fault_base:
                places.append(Address(_FAULTS, len(self._faulting) * FAULT_WORDS * I64.itemsize))
                self._faulting.append(op)
            else:
                places.append(self.new(op, scratch.shape, scratch.dtype).address)
        self.tasks.append(Task(op, plan.launches, places, [], []))

    def finish(self, results: Mapping[Value, Piece]) -> None:
        """`results` outlive the stretch. All else that it allocates is a temporary."""
        self._results = results
        temporaries = dict(self._allocations)
        self._kept = [temporaries.pop(piece.slot) for piece in results.values() if piece.slot in temporaries]
        first: dict[int, Task] = {}
        last: dict[int, Task] = {}
        for task in self.tasks:
            for slot, _ in task.places:
                first.setdefault(slot, task)
                last[slot] = task
        for slot in sorted(temporaries.keys() & first.keys()):
            first[slot].born.append(temporaries[slot])
            last[slot].dying.append(temporaries[slot])
        launches = [launch for task in self.tasks for launch in task.launches]
        self.launch_count = len(launches)
        compile_grids((launch for launch in launches if isinstance(launch, Grid)), usable_cores())

    @property
    def varying_slots(self) -> list[int]:
        """Those that may be elsewhere on every run, however the temporaries are held."""
        return [_FAULTS, *self._given, *(each.piece.slot for each in self._kept)]

    def begin(self, frame: Frame) -> tuple[dict[int, Array], list[int]]:
        """The arrays of the varying slots, and the address of every slot but those of the temporaries."""
        arrays = {slot: frame[value] for slot, value in self._given.items()}
        for allocation in self._kept:
            arrays[allocation.piece.slot] = self._allocate(allocation, frame)
        if self._faulting:
            arrays[_FAULTS] = self.card.xp.zeros((len(self._faulting), FAULT_WORDS), I64)
        slots = self._addresses.copy()
        for slot, array in arrays.items():
            slots[slot] = array.data.ptr
        return arrays, slots

    def launch_each(self, frame: Frame, slots: list[int]) -> None:
        """A temporary returns to CuPy's pool before its grids have run, which is safe: it is reused in stream order."""
        held = {}
        for task in self.tasks:
            for allocation in task.born:
                slot = allocation.piece.slot
                held[slot] = self._allocate(allocation, frame)
                slots[slot] = held[slot].data.ptr
            bases = task.bases(slots)
            for launch in task.launches:
                launch(bases)
            for allocation in task.dying:
                del held[allocation.piece.slot]

    def end(self, frame: Frame, arrays: Mapping[int, Array]) -> None:
        """Give the frame the results, and the checks that it has yet to read."""
        for value, piece in self._results.items():
            array = arrays[piece.slot] if piece.slot in arrays else self._weights[piece.slot]
            if piece.shape != array.shape:
                array = array.ravel()[piece.offset : piece.offset + piece.size].reshape(piece.shape)
            frame[value] = array
        if self._faulting:
            assert frame.checks is not None
            faults = arrays[_FAULTS]
            frame.checks.add_report(self.card.xp, faults.any(), lambda: self._first_fault(faults.tolist()))

    def _first_fault(self, rows: list[list[int]]) -> tuple[Operation, str]:
        op, words = next((op, words) for op, words in zip(self._faulting, rows) if words[0])
        return op.origin.op if op.origin else op, fault_message(*words)

    def _allocate(self, allocation: Allocation, frame: Frame) -> Array:
        try:
            return self.card.xp.empty(allocation.piece.shape, allocation.piece.dtype)
        except FAILURES as error:
            raise ShapeFailure(allocation.op, frame.size_of, error) from error
