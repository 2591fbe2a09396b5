"""Top-k, and non-maximum suppression, which starts from it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from newir.ir.types import F32, I32, I64
from newir.kernels.cpu.code import Variable
from newir.kernels.cpu.kernel import CpuKernel, KernelCode
from newir.kernels.cpu.values import SCALAR, Bool, Index, Int, Pointer, Span, Vec, View

_FIRST_TRY = 3  # times as many candidates as boxes are wanted
_RETRY = 4  # times as many again, if too few survive
_ROW = 6  # floats in a row of the result: the class, the score and four corners


def _rank(values: Vec, largest: bool) -> Vec:
    """Map values to signed integers, the best highest. NaN is above infinity, and -0.0 equals 0.0."""
    if values.dtype.kind == "f":
        signed = np.dtype(f"int{8 * values.dtype.itemsize}")
        highest = np.iinfo(signed).max
        bits = values.binary("fadd", 0.0).convert("bitcast", signed)  # the sum turns -0.0 into 0.0
        ordered = (bits < 0).select(bits.binary("xor", highest), bits)  # a negative float's bits run backwards
        is_nan = values.compare("ne", values)
        values = is_nan.select(ordered.lift(highest), ordered)
    return values if largest else values.binary("xor", -1)


class _Entry(NamedTuple):
    rank: Int
    position: Int

    def is_worse(self, other: _Entry) -> Bool:
        """Of two equal ranks, the later position is the worse."""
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
        """Consider the eligible lanes, which are the elements from `first` on. Positions must be offered in order."""
        k = self._k
        has_room = self.count.value < self._capacity
        beats_worst = ranks > self[0].rank.vector(ranks.width, ranks.dtype)
        lanes = Variable(has_room.select(eligible, eligible & beats_worst).bits())
        for _ in k.loop_while(lambda: lanes.value > 0):
            lane = lanes.value.trailing_zeros()
            lanes.value &= lanes.value - 1  # clears that lane's bit
            entry = _Entry(ranks.integer(lane), first + lane)
            for is_filling in k.either(self.count.value < self._capacity):
                if is_filling:
                    self._rise(entry)
                else:
                    with k.when(self[0].is_worse(entry)):
                        self._sink(entry, self.count.value)

    def sort(self) -> None:
        """Turn the heap into a list with the best first."""
        count = self.count.value
        for done in self._k.range(1, count):
            last = self[count - done]
            self[count - done] = self[0]
            self._sink(last, count - done)

    def _rise(self, entry: _Entry) -> None:
        """Add an entry at the heap's end, and sift it up."""
        hole = Variable(self.count.value)
        self.count.value += 1

        def parent() -> Int:
            return (hole.value - 1).at_least(0) // 2

        for _ in self._k.loop_while(lambda: (hole.value > 0) & entry.is_worse(self[parent()])):
            self[hole.value] = self[parent()]
            hole.value = parent()
        self[hole.value] = entry

    def _sink(self, entry: _Entry, count: Int) -> None:
        """Replace the root of the first `count` entries, and sift the new one down."""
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
    """The best elements of each row, in order, and their positions. All three arrays are dense."""
    rows, length = x.shape
    wanted = values.shape[1]
    k.skip_if(wanted.equals(0))
    cycles = rows * (length + wanted * 100)
    heap_floats = wanted * (2 * _Best.WORDS)  # scratch is counted in floats, two to a word
    for row in k.items(rows, cycles, scratch=heap_floats):
        best = _Best(k, k.scratch, wanted)
        for offset, span in _vectors(k, length):
            elements = (x.at(row) + offset).load(span)
            best.offer(_rank(elements, largest), k.mask(span), offset)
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


class _Classes:
    """For each class, how many of its candidates have been seen, and how much two of its boxes may overlap."""

    FIELDS = 2

    def __init__(self, k: KernelCode, memory: Pointer, count: Int, most_seen: Int, rule: Suppression) -> None:
        self._k = k
        self._count = count
        self._most_seen = most_seen
        self._rule = rule
        self._seen = memory.to(I32)
        self._limits = memory + count

    def reset(self) -> None:
        for label in self._k.range(0, self._count):
            (self._seen + label).store_integer(0)
            (self._limits + label).store(self._k.constant(self._rule.nms_threshold, 1), SCALAR)

    def admits_another(self, label: Int) -> Bool:
        """Count a candidate, and say whether it is among the first `most_seen` of its class."""
        earlier = (self._seen + label).integer()
        (self._seen + label).store_integer(earlier + 1)
        return earlier < self._most_seen

    def limit(self, label: Int) -> Vec:
        return (self._limits + label).broadcast(self._k.lanes)

    def lower_limit(self, label: Int) -> None:
        """Adaptive suppression: each box that is kept multiplies a limit above 0.5 by `nms_eta`."""
        if self._rule.nms_eta < 1:
            limit = self.limit(label)
            lowered = (limit > 0.5).select(limit * self._rule.nms_eta, limit)
            (self._limits + label).store(lowered.narrowed(1), SCALAR)


class _Survivors:
    """The boxes kept so far, best first. Each field is an array, so that a vector of them meets a new box at once."""

    FIELDS = 7  # four corners, the area, the class and the box's number

    def __init__(self, k: KernelCode, memory: Pointer, capacity: Int, normalized: bool) -> None:
        self._k = k
        self._capacity = capacity
        self._pixel = 0.0 if normalized else 1.0
        *self.corners, self._areas, labels, numbers = (memory + capacity * field for field in range(self.FIELDS))
        self.labels = labels.to(I32)
        self.numbers = numbers.to(I32)
        self.count = Variable(k.int(0))

    def has_room(self) -> Bool:
        return self.count.value < self._capacity

    def _area(self, box: list[Vec]) -> Vec:
        left, top, right, bottom = box
        width, height = right - left, bottom - top
        is_inside_out = (width < 0.0) | (height < 0.0)
        area = (width + self._pixel).binary("fmul", height + self._pixel)
        return is_inside_out.select(width.lift(0.0), area)

    def _overlaps(self, box: list[Vec], area: Vec, first: Int, span: Span) -> Vec:
        """The intersection over union of a box with each of a vector of survivors."""
        left, top, right, bottom = box
        other_left, other_top, other_right, other_bottom = ((corner + first).load(span) for corner in self.corners)
        are_apart = (other_left > right) | (other_right < left) | (other_top > bottom) | (other_bottom < top)
        width = right.at_most(other_right) - left.at_least(other_left) + self._pixel
        height = bottom.at_most(other_bottom) - top.at_least(other_top) + self._pixel
        shared = width.binary("fmul", height)  # not contracted, so that it rounds as Paddle's does
        union = area + (self._areas + first).load(span) - shared
        return are_apart.select(shared.lift(0.0), shared / union)

    def suppresses(self, box: list[Vec], label: Int, limit: Vec) -> Bool:
        """Whether a survivor of the box's class overlaps it by more than the limit."""
        k = self._k
        area = self._area(box)
        offset = Variable(k.int(0))
        found = Variable(k.int(0))
        for _ in k.loop_while(lambda: (offset.value < self.count.value) & found.value.equals(0)):
            span = Span(k.lanes, self.count.value - offset.value)
            labels = (self.labels + offset.value).load(span)
            rivals = labels.compare("eq", label.vector(k.lanes, I32)) & k.mask(span)
            with k.when(rivals.any()):
                overlaps = self._overlaps(box, area, offset.value, span)
                found.value = (rivals & ~overlaps.compare("le", limit)).bits()  # so a NaN suppresses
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
    """Keep each image's best boxes that no better box of their class overlaps.

    Scores are dense `[images, classes, boxes]`, and `candidates` has room for an entry for each of an image's. No box
    is suppressed by a worse one, so only the very best are looked at, and more if too few of them survive.
    """
    images, classes, _ = scores.shape
    cycles = scores.size + images * most_of_image * 1000
    class_floats = classes * _Classes.FIELDS
    for _ in k.items(1, cycles, scratch=class_floats + most_of_image * _Survivors.FIELDS):
        written = Variable(k.int(0))
        for image in k.range(0, images):
            states = _Classes(k, k.scratch, classes, most_of_class, rule)
            kept = _Survivors(k, k.scratch + class_floats, most_of_image, rule.normalized)
            tried = Variable(most_of_image * _FIRST_TRY)
            for again in k.repeat():
                best = _best_candidates(k, scores, image, _Best(k, candidates, tried.value), rule)
                _suppress(k, boxes, image, best, states, kept)
                has_more_candidates = best.count.value.equals(tried.value)
                again.value = kept.has_room() & has_more_candidates
                tried.value *= _RETRY
            _write_survivors(k, scores, image, kept, rows, positions, written)
            (counts + image).store_integer(kept.count.value)
        total.to(I64).store_integer(written.value)


def _suppress(k: KernelCode, boxes: View, image: Int, best: _Best, classes: _Classes, kept: _Survivors) -> None:
    """Go through the candidates from the best, and keep each that no survivor suppresses."""
    kept.count.value = k.int(0)
    classes.reset()
    for index in k.range(0, best.count.value):
        label, number = divmod(best[index].position, boxes.shape[1])
        with k.when(classes.admits_another(label) & kept.has_room()):
            box = [boxes.at(image, number, corner).broadcast(k.lanes) for corner in range(4)]
            with k.when(~kept.suppresses(box, label, classes.limit(label))):
                kept.add(box, label, number)
                classes.lower_limit(label)


def _write_survivors(
    k: KernelCode, scores: View, image: Int, kept: _Survivors, rows: Pointer, positions: Pointer, written: Variable[Int]
) -> None:
    """Append an image's rows to the results, by class and then from the best."""
    _, classes, box_count = scores.shape
    for label in k.range(0, classes):
        for index in k.range(0, kept.count.value):
            with k.when((kept.labels + index).integer().equals(label)):
                number = (kept.numbers + index).integer()
                score = scores.at(image, label, number).load(SCALAR)
                corners = [(corner + index).load(SCALAR) for corner in kept.corners]
                row = rows + written.value * _ROW
                for column, value in enumerate([label.vector(1, F32), score, *corners]):
                    (row + column).store(value, SCALAR)
                (positions + written.value).store_integer(image * box_count + number)
                written.value += 1


def _best_candidates(k: KernelCode, scores: View, image: Int, best: _Best, rule: Suppression) -> _Best:
    """Fill `best`, in order, from an image's scores that are above the threshold and not the background's."""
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
