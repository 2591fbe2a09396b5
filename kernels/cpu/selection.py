"""Top-k, and non-maximum suppression, which starts from it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from newir.ir.types import F32, I32, I64
from newir.kernels.cpu.code import Variable
from newir.kernels.cpu.kernel import CpuKernel, KernelCode
from newir.kernels.cpu.values import SCALAR, Bool, Index, Int, Pointer, Span, Vec, View

_FIRST_TRY = 3  # times as many candidates as boxes are wanted; if too few survive, four times as many again


def _rank(values: Vec, largest: bool) -> Vec:
    """Signed integers that order as the values do, the best highest. NaN is above infinity, and -0.0 equals 0.0."""
    if values.dtype.kind == "f":
        signed = np.dtype(f"int{8 * values.dtype.itemsize}")
        bits = values.binary("fadd", 0.0).convert("bitcast", signed)
        highest = np.iinfo(signed).max
        bits = (bits < 0).select(bits.binary("xor", highest), bits)
        values = values.compare("ne", values).select(bits.lift(highest), bits)
    return values if largest else values.binary("xor", -1)


class _Entry(NamedTuple):
    rank: Int
    position: Int

    def is_worse(self, other: _Entry) -> Bool:
        """Of equals, the later one is."""
        return (self.rank < other.rank) | (self.rank.equals(other.rank) & (self.position > other.position))


class _Best:
    """The best `capacity` of the elements that it is offered: a heap with the worst at its root, until it is sorted."""

    WORDS = 2  # of an entry

    def __init__(self, k: KernelCode, memory: Pointer, capacity: Int) -> None:
        self._k = k
        self._memory = memory
        self._capacity = capacity
        self.count = Variable(k.int(0))

    def __getitem__(self, index: Index) -> _Entry:
        return _Entry(self._memory[index * self.WORDS], self._memory[index * self.WORDS + 1])

    def __setitem__(self, index: Index, entry: _Entry) -> None:
        self._memory[index * self.WORDS] = entry.rank
        self._memory[index * self.WORDS + 1] = entry.position

    def offer(self, ranks: Vec, eligible: Bool, first: Int) -> None:
        """The lanes are the elements from the position `first` on. Positions must be offered in order."""
        k = self._k
        has_room = self.count.value < self._capacity
        beats_worst = ranks > self[0].rank.vector(ranks.width, ranks.dtype)
        lanes = Variable(has_room.select(eligible, eligible & beats_worst).bits())
        for _ in k.loop_while(lambda: lanes.value > 0):
            lane = lanes.value.trailing_zeros()
            lanes.value &= lanes.value - 1
            entry = _Entry(ranks.integer(lane), first + lane)
            for is_filling in k.either(self.count.value < self._capacity):
                if is_filling:
                    self._rise(entry)
                else:
                    with k.when(self[0].is_worse(entry)):
                        self._sink(entry, self.count.value)

    def sort(self) -> None:
        """The best first."""
        count = self.count.value
        for done in self._k.range(1, count):
            last = self[count - done]
            self[count - done] = self[0]
            self._sink(last, count - done)

    def _rise(self, entry: _Entry) -> None:
        hole = Variable(self.count.value)
        self.count.value += 1

        def parent() -> Int:
            return (hole.value - 1).at_least(0) // 2

        for _ in self._k.loop_while(lambda: (hole.value > 0) & entry.is_worse(self[parent()])):
            self[hole.value] = self[parent()]
            hole.value = parent()
        self[hole.value] = entry

    def _sink(self, entry: _Entry, count: Int) -> None:
        """Put it in the root's place, among the first `count`."""
        hole = Variable(self._k.int(0))
        for again in self._k.repeat():
            left = (2 * hole.value + 1).at_most(count - 1)
            right = (left + 1).at_most(count - 1)
            child = self[right].is_worse(self[left]).select(right, left)
            again.value = (2 * hole.value + 1 < count) & self[child].is_worse(entry)
            with self._k.when(again.value):
                self[hole.value] = self[child]
                hole.value = child
        self[hole.value] = entry


def _vectors(k: KernelCode, count: Int) -> Iterator[tuple[Int, Span]]:
    """Like `Code.vectors`, with the body written once."""
    for offset in k.range(0, count, k.lanes):
        yield offset, Span(k.lanes, count - offset)


@CpuKernel
def top_k(k: KernelCode, x: View, values: View, positions: Pointer, *, largest: bool) -> None:
    """Of each row. All are dense."""
    rows, length = x.shape
    wanted = values.shape[1]
    k.skip_if(wanted.equals(0))
    for row in k.items(rows, rows * (length + wanted * 100), scratch=wanted * (2 * _Best.WORDS)):
        best = _Best(k, k.scratch, wanted)
        for offset, span in _vectors(k, length):
            best.offer(_rank((x.at(row) + offset).load(span), largest), k.mask(span), offset)
        best.sort()
        for index in k.range(0, wanted):
            position = best[index].position
            values.at(row, index).store(x.at(row, position).load(SCALAR), SCALAR)
            (positions + row * wanted + index).store_integer(position)


class Suppression(NamedTuple):
    """The attributes of `pd.multiclass_nms3` that its kernel is specialised on."""

    score_threshold: float
    nms_threshold: float
    nms_eta: float
    normalized: bool
    background_label: int


class _Survivors:
    """The boxes kept so far, best first. Each field is an array, so that a vector of them meets a new box at once."""

    FIELDS = 7  # four corners, the area, the class and the box's number

    def __init__(self, k: KernelCode, memory: Pointer, capacity: Int, normalized: bool) -> None:
        self._k = k
        self._pixel = 0.0 if normalized else 1.0
        *self.corners, self._areas, labels, numbers = (memory + capacity * field for field in range(self.FIELDS))
        self.labels = labels.to(I32)
        self.numbers = numbers.to(I32)
        self.count = Variable(k.int(0))

    def _area(self, box: list[Vec]) -> Vec:
        width, height = box[2] - box[0], box[3] - box[1]
        is_inside_out = (width < 0.0) | (height < 0.0)
        return is_inside_out.select(width.lift(0.0), (width + self._pixel).binary("fmul", height + self._pixel))

    def suppresses(self, box: list[Vec], label: Int, limit: Vec) -> Bool:
        """Whether one of its class overlaps the box by more than the limit."""
        k = self._k
        area = self._area(box)
        offset = Variable(k.int(0))
        found = Variable(k.int(0))
        for _ in k.loop_while(lambda: (offset.value < self.count.value) & found.value.equals(0)):
            span = Span(k.lanes, self.count.value - offset.value)
            rivals = (self.labels + offset.value).load(span).compare("eq", label.vector(k.lanes, I32)) & k.mask(span)
            with k.when(rivals.any()):
                other = [(corner + offset.value).load(span) for corner in self.corners]
                apart = (other[0] > box[2]) | (other[2] < box[0]) | (other[1] > box[3]) | (other[3] < box[1])
                width = box[2].at_most(other[2]) - box[0].at_least(other[0]) + self._pixel
                height = box[3].at_most(other[3]) - box[1].at_least(other[1]) + self._pixel
                shared = width.binary("fmul", height)  # not contracted, so that it rounds as Paddle's does
                union = area + (self._areas + offset.value).load(span) - shared
                overlap = apart.select(shared.lift(0.0), shared / union)
                found.value = (rivals & ~overlap.compare("le", limit)).bits()
            offset.value += k.lanes
        return found.value > 0

    def add(self, box: list[Vec], label: Int, number: Int) -> None:
        index = self.count.value
        for field, value in zip([*self.corners, self._areas], [*box, self._area(box)]):
            (field + index).store(value.narrowed(1), SCALAR)
        (self.labels + index).store_integer(label)
        (self.numbers + index).store_integer(number)
        self.count.value = index + 1


@CpuKernel
def multiclass_nms(
    k: KernelCode,
    boxes: View,
    scores: View,
    rows: Pointer,
    positions: Pointer,
    counts: Pointer,
    total: Pointer,
    candidates: Pointer,
    most_of_class: Int,
    most_of_image: Int,
    *,
    rule: Suppression,
) -> None:
    """Scores are dense `[images, classes, boxes]`. `candidates` has room for an entry for each of an image's.

    No box is suppressed by a worse one. So only the very best are looked at, and more if too few of them survive.
    """
    images, classes, box_count = scores.shape
    seen = k.scratch.to(I32)  # of each class
    limits = k.scratch + classes
    scratch = 2 * classes + most_of_image * _Survivors.FIELDS
    for _ in k.items(1, scores.size + images * most_of_image * 1000, scratch=scratch):
        written = Variable(k.int(0))
        for image in k.range(0, images):
            kept = _Survivors(k, k.scratch + 2 * classes, most_of_image, rule.normalized)
            tried = Variable(most_of_image * _FIRST_TRY)
            for again in k.repeat():
                best = _best_candidates(k, scores, image, _Best(k, candidates, tried.value), rule)
                kept.count.value = k.int(0)
                for label in k.range(0, classes):
                    (seen + label).store_integer(0)
                    (limits + label).store(k.constant(rule.nms_threshold, 1), SCALAR)
                for index in k.range(0, best.count.value):
                    label, number = divmod(best[index].position, box_count)
                    place = (seen + label).integer()
                    (seen + label).store_integer(place + 1)
                    with k.when((place < most_of_class) & (kept.count.value < most_of_image)):
                        box = [boxes.at(image, number, corner).broadcast(k.lanes) for corner in range(4)]
                        limit = (limits + label).broadcast(k.lanes)
                        with k.when(~kept.suppresses(box, label, limit)):
                            kept.add(box, label, number)
                            if rule.nms_eta < 1:
                                lowered = (limit > 0.5).select(limit * rule.nms_eta, limit)
                                (limits + label).store(lowered.narrowed(1), SCALAR)
                again.value = (kept.count.value < most_of_image) & best.count.value.equals(tried.value)
                tried.value *= 4
            for label in k.range(0, classes):
                for index in k.range(0, kept.count.value):
                    with k.when((kept.labels + index).integer().equals(label)):
                        number = (kept.numbers + index).integer()
                        head = [label.vector(1, F32), scores.at(image, label, number).load(SCALAR)]
                        for column, value in enumerate(head + [(each + index).load(SCALAR) for each in kept.corners]):
                            (rows + written.value * 6 + column).store(value, SCALAR)
                        (positions + written.value).store_integer(image * box_count + number)
                        written.value += 1
            (counts + image).store_integer(kept.count.value)
        total.to(I64).store_integer(written.value)


def _best_candidates(k: KernelCode, scores: View, image: Int, best: _Best, rule: Suppression) -> _Best:
    """Of the scores above the threshold that are not the background's."""
    _, classes, box_count = scores.shape
    for label in k.range(0, classes):
        with k.when(~label.equals(rule.background_label)):
            for offset, span in _vectors(k, box_count):
                values = (scores.at(image, label) + offset).load(span)
                eligible = (values > rule.score_threshold) & k.mask(span)
                with k.when(eligible.any()):
                    best.offer(_rank(values, True), eligible, label * box_count + offset)
    best.sort()
    return best
