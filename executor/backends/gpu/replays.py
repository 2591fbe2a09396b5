"""Run a schedule that has recurred as CUDA graphs, with its temporaries at fixed places in an arena."""

from __future__ import annotations

import threading
from bisect import insort
from collections.abc import Hashable
from itertools import groupby
from typing import NamedTuple
from weakref import WeakKeyDictionary

from newir.executor.backends.gpu.schedule import Schedule, Task
from newir.executor.runtime.frame import Frame
from newir.executor.runtime.recent import Recent
from newir.ir.types import Array
from newir.kernels.gpu.graphs import Graph
from newir.kernels.gpu.grids import Card, Grid
from newir.kernels.gpu.plan import Launch, ceil_div

_GRANULE = 256  # bytes, as CUDA's own allocations are aligned
_FEWEST_LAUNCHES = 3  # for a graph to save anything
_STREAMS = 8  # whose arenas are kept
_PER_THREAD_STREAM = 2  # this one handle stands for another stream in each thread


def arena_layout(schedule: Schedule) -> tuple[dict[int, int], int]:
    """The offset of each temporary's slot, by first fit, and the bytes that they take together."""
    live: list[tuple[int, int]] = []  # starts and stops, in order
    ranges: dict[int, tuple[int, int]] = {}
    for task in schedule.tasks:
        for piece, _ in task.born:
            length = ceil_div(piece.size * piece.dtype.itemsize, _GRANULE) * _GRANULE
            start = 0
            for taken, freed in live:
                if taken - start >= length:
                    break
                start = freed
            ranges[piece.slot] = start, start + length
            insort(live, ranges[piece.slot])
        for piece, _ in task.dying:
            live.remove(ranges[piece.slot])
    offsets = {slot: start for slot, (start, _) in ranges.items()}
    return offsets, max((stop for _, stop in ranges.values()), default=0)


class _Node(NamedTuple):
    graph: Graph
    position: int
    task: Task


class _Replay:
    """A schedule as graphs, between the calls to cuBLAS that it has."""

    def __init__(self, schedule: Schedule, slots: list[int]) -> None:
        self._slots = slots
        self._steps: list[Graph | tuple[Launch, Task]] = []
        #: The nodes that have the address of each varying slot.
        self._readers: dict[int, list[_Node]] = {slot: [] for slot in schedule.varying_slots}
        launches = [(launch, task) for task in schedule.tasks for launch in task.launches]
        for are_grids, run in groupby(launches, lambda each: isinstance(each[0], Grid)):
            if are_grids:
                self._add_graph(schedule.card, [(grid, task) for grid, task in run if isinstance(grid, Grid)])
            else:
                self._steps += run

    def _add_graph(self, card: Card, grids: list[tuple[Grid, Task]]) -> None:
        graph = Graph(card, [(grid, task.bases(self._slots)) for grid, task in grids])
        self._steps.append(graph)
        for position, (grid, task) in enumerate(grids):
            for slot in {task.places[base].base for base, _ in grid.addresses} & self._readers.keys():
                self._readers[slot].append(_Node(graph, position, task))

    def launch(self, slots: list[int], stream: int) -> None:
        """Inputs and results are not copied: the few nodes that touch one that has moved are told where it is."""
        moved: dict[tuple[Graph, int], Task] = {}
        for slot, nodes in self._readers.items():
            if self._slots[slot] != slots[slot]:
                self._slots[slot] = slots[slot]
                moved |= {(graph, position): task for graph, position, task in nodes}
        for (graph, position), task in moved.items():
            graph.move(position, task.bases(self._slots))
        for step in self._steps:
            if isinstance(step, Graph):
                step.launch(stream)
            else:
                call, task = step
                call(task.bases(self._slots))


class _Workspace:
    """An arena, and the replays that use it. It belongs to one stream, which runs them one after another."""

    def __init__(self) -> None:
        self._arena: Array = None
        self._replays: WeakKeyDictionary[Schedule, _Replay] = WeakKeyDictionary()

    def replay_of(self, schedule: Schedule, slots: list[int]) -> _Replay:
        if (found := self._replays.get(schedule)) is not None:
            return found
        offsets, needed = arena_layout(schedule)
        if self._arena is None or self._arena.size < needed:
            self._replays.clear()
            self._arena = None  # so that both need not fit at once
            self._arena = schedule.card.xp.empty(needed + needed // 8, "uint8")
        slots = slots.copy()
        for slot, offset in offsets.items():
            slots[slot] = self._arena.data.ptr + offset
        self._replays[schedule] = found = _Replay(schedule, slots)
        return found


class Launcher:
    """Runs the schedules of one program. A call borrows a workspace, so only calls that overlap need one each."""

    def __init__(self, card: Card) -> None:
        self._cuda = card.xp.cuda
        self._idle: Recent[Hashable, list[_Workspace]] = Recent(_STREAMS)

    def run(self, schedule: Schedule, frame: Frame) -> None:
        arrays, slots = schedule.begin(frame)
        if not (schedule.has_run and schedule.launch_count >= _FEWEST_LAUNCHES and self._replay(schedule, slots)):
            schedule.launch_each(frame, slots)
            schedule.has_run = True
        schedule.end(frame, arrays)

    def _replay(self, schedule: Schedule, slots: list[int]) -> bool:
        """False if there is no memory for an arena. After any error, the workspace is not given back."""
        stream = self._cuda.get_current_stream().ptr
        key = (stream, threading.get_ident() if stream == _PER_THREAD_STREAM else None)
        idle = self._idle.get(key)
        if idle is None:
            idle = self._idle.add(key, [])
        try:
            workspace = idle.pop()
        except IndexError:
            workspace = _Workspace()
        try:
            replay = workspace.replay_of(schedule, slots)
        except MemoryError:
            return False
        replay.launch(slots, stream)
        idle.append(workspace)
        return True
