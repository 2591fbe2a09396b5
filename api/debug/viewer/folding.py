"""Group the ops of a drawing into chains, repeated blocks, loops and branches, each of which can fold into one box.

A group must be convex: no path may leave it and come back, or the folded graph would have a cycle. A chain is, since
only its last op is used outside it. A block is, since it is an unbroken run of a topological order.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from newir.debug.graph import region_name
from newir.debug.viewer.drawing import Box, Drawing
from newir.debug.viewer.labels import Kind, listed
from newir.ir.core import Block, Operation
from newir.ir.types import Array

#: A chain is one layer: such an op starts one, and never joins another's.
_STARTS_CHAIN = (Kind.PRODUCT, Kind.WINDOW, Kind.BOXES)
_STANDS_ALONE = (Kind.ENDS, Kind.CONTROL)
_LONGEST_CHAIN = 16
_LONGEST_BLOCK = 300
#: A repeat must hide at least this many boxes to be worth a fold.
_LEAST_HIDDEN = 2


@dataclass(frozen=True)
class Group:
    #: A `repeat` holds `block`s that are alike. A `region` is a loop, a branch or one side of a branch.
    role: Literal["chain", "repeat", "block", "region"]
    title: str
    note: str
    children: Sequence[Item]


Item: TypeAlias = Box | Group


def boxes_in(item: Item) -> Iterator[Box]:
    if isinstance(item, Box):
        yield item
    else:
        for child in item.children:
            yield from boxes_in(child)


def fold(drawing: Drawing, block: Block, makes_chains: bool) -> list[Item]:
    """The items of one block, in a topological order."""
    ops = [op for op in block if op in drawing.boxes]
    chains = _chains(drawing, ops) if makes_chains else [[op] for op in ops]
    items: list[Item] = []
    for chain in chains:
        boxes = [drawing.boxes[op] for op in chain]
        if chain[0].regions:
            items.append(_region(drawing, chain[0], makes_chains))
        elif len(boxes) > 1:
            items.append(Group("chain", boxes[0].title, f"+ {listed(box.title for box in boxes[1:])}", boxes))
        else:
            items.append(boxes[0])
    return _with_repeats(drawing, items)


def _region(drawing: Drawing, op: Operation, makes_chains: bool) -> Group:
    children: list[Item] = [drawing.boxes[op]]
    for region in op.regions:
        inside = fold(drawing, region.block, makes_chains)
        name = region_name(region.block) or ""
        children += inside if name == "body" else [Group("region", name, _summary(inside), inside)]
    return Group("region", "loop" if op.short_name == "while" else "branch", _summary(children[1:]), children)


def _summary(items: Sequence[Item]) -> str:
    """The ops that do the most work."""
    boxes = [box for item in items for box in boxes_in(item)]
    chief = [box for box in boxes if box.kind in _STARTS_CHAIN] or boxes
    return listed(box.title for box in chief)


# Chains


def _chains(drawing: Drawing, ops: list[Operation]) -> list[list[Operation]]:
    """Every op is in one. They are in the order of their last ops, which keeps the order topological."""
    positions = {op: position for position, op in enumerate(ops)}
    taken: set[Operation] = set()
    chains = []
    for op in ops:
        if op not in taken:
            chains.append(_chain_from(drawing, op, positions))
            taken.update(chains[-1])
    return sorted(chains, key=lambda chain: positions[chain[-1]])


def _chain_from(drawing: Drawing, first: Operation, positions: dict[Operation, int]) -> list[Operation]:
    """The longest run of cheap ops that read only each other, and whose last alone is used outside the run.

    It may fork and join again, as `x * sigmoid(x)` does.
    """
    arrows = drawing.arrows
    members = [first]
    longest = 1
    while len(members) <= _LONGEST_CHAIN and drawing.boxes[first].kind not in _STANDS_ALONE:
        readers = {user for member in members for user in arrows.successors(member)}.difference(members)
        if all(readers.isdisjoint(arrows.successors(member)) for member in members[:-1]):
            longest = len(members)
        if not readers or not readers.issubset(positions):
            break
        following = min(readers, key=positions.__getitem__)
        is_cheap = drawing.boxes[following].kind not in (*_STARTS_CHAIN, *_STANDS_ALONE)
        if not is_cheap or not set(arrows.predecessors(following)).issubset(members):
            break
        members.append(following)
    return members[:longest]


# Repeated blocks


class _Repeat(NamedTuple):
    start: int
    period: int
    times: int

    @property
    def stop(self) -> int:
        return self.start + self.period * self.times

    @property
    def hidden(self) -> int:
        return self.period * (self.times - 1)


def _with_repeats(drawing: Drawing, items: list[Item]) -> list[Item]:
    """An exporter writes ops in the order in which they ran, so the copies of a block follow each other."""
    numbers: dict[object, int] = {}
    codes = np.array([numbers.setdefault(_signature(item), len(numbers)) for item in items])
    crossing = _crossing(drawing, items)
    repeats = []
    pending = [(0, len(items))]
    while pending:
        start, stop = pending.pop()
        if repeat := _best_repeat(codes, crossing, start, stop):
            repeats.append(repeat)
            pending += [(start, repeat.start), (repeat.stop, stop)]

    folded = list(items)
    for repeat in sorted(repeats, reverse=True):
        folded[repeat.start : repeat.stop] = [_repeat_group(drawing, items, repeat)]
    return folded


def _repeat_group(drawing: Drawing, items: list[Item], repeat: _Repeat) -> Group:
    runs = [items[start : start + repeat.period] for start in range(repeat.start, repeat.stop, repeat.period)]
    blocks: list[Item] = []
    for number, run in enumerate(runs, 1):
        title = f"block {number} of {repeat.times}"
        blocks.append(Group("block", title, _summary(run), _with_repeats(drawing, run)) if run[1:] else run[0])
    first, second = ({box.op for box in boxes_in(block)} for block in blocks[:2])
    is_series = any(not second.isdisjoint(drawing.arrows.successors(op)) for op in first)
    title = f"{repeat.times} blocks {'in a row' if is_series else 'side by side'}"
    return Group("repeat", title, f"each: {_summary(runs[0])}", blocks)


def _signature(item: Item) -> object:
    """Layers are alike if their first ops and windows are, whatever their channels. No two inputs or outputs are."""
    boxes = list(boxes_in(item))
    if isinstance(item, Group) and item.role == "region":
        return tuple(box.title for box in boxes)
    return boxes[0].op if boxes[0].kind in _STANDS_ALONE else (boxes[0].title, boxes[0].settings)


def _crossing(drawing: Drawing, items: list[Item]) -> Array:
    """For each place between two items, how many of the earlier ones are still to be used."""
    places = {box.op: place for place, item in enumerate(items) for box in boxes_in(item)}
    crossing = np.zeros(len(items) + 1, int)
    for op, place in places.items():
        last_use = max((places.get(user, len(items)) for user in drawing.arrows.successors(op)), default=place)
        crossing[place + 1 : last_use + 1] += 1
    return crossing


def _best_repeat(codes: Array, crossing: Array, start: int, stop: int) -> _Repeat | None:
    """The run of equal blocks that hides the most. Where it could start at several places, the fewest values cross."""
    best = None
    for period in range(1, min((stop - start) // 2, _LONGEST_BLOCK) + 1):
        equal = codes[start : stop - period] == codes[start + period : stop]
        edges = np.flatnonzero(np.diff(equal, prepend=False, append=False)).reshape(-1, 2)
        if not len(edges):
            continue
        first, end = (start + edges[np.argmax(edges[:, 1] - edges[:, 0])]).tolist()
        times, slack = divmod(end - first + period, period)
        if period * (times - 1) > (best.hidden if best else _LEAST_HIDDEN - 1):
            seams = crossing[first + period : first + period + slack + 1]
            best = _Repeat(first + int(np.argmin(seams)), period, times)
    return best
