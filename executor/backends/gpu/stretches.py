"""A stretch: ops of the kernel dialect in a row, in which all that the host does follows from sizes.

So it is interpreted once for each set of sizes, with no data, into a `Schedule`. Later runs look that up.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from newir.executor.backends.gpu.schedule import Piece, Schedule
from newir.executor.dialect import base_of, settings_of
from newir.executor.runtime.failures import ShapeFailure
from newir.executor.runtime.frame import Frame
from newir.executor.runtime.recent import Recent
from newir.executor.runtime.size_steps import check_message
from newir.ir.core import Operation, Value
from newir.ir.types import BufferType, SizeType
from newir.kernels import sizes
from newir.kernels.emitter import KERNELS
from newir.kernels.gpu.grids import Card
from newir.kernels.gpu.plan import Plan, Planner
from newir.kernels.gpu.source import View
from newir.support.errors import FAILURES, OpError, require
from newir.support.limits import LIMITS, require_holdable

_REMEMBERED = 256  # sets of sizes; a decoder meets one for each length

_ARITHMETIC: dict[str, Callable[..., object]] = {
    "size.add": operator.add,
    "size.subtract": operator.sub,
    "size.multiply": operator.mul,
    "size.floor_divide": sizes.floor_divide,
    "size.min": min,
    "size.max": max,
    "size.equal": lambda a, b: int(a == b),
    "size.not_equal": lambda a, b: int(a != b),
    "size.less": lambda a, b: int(a < b),
    "size.select": sizes.select,
}
_ALWAYS = {*_ARITHMETIC, "size.constant", "size.limit", "kernel.check", "kernel.launch"}
_ALWAYS |= {"mem.alloc", "mem.view", "mem.export"}


def is_foreseeable(op: Operation) -> bool:
    """Whether it can be part of a stretch."""
    if op.name in ("mem.import", "size.dim", "cf.yield"):
        return all(map(_comes_from_stretch, op.inputs))
    if op.name == "kernel.if":
        return all(inner.is_fixed or is_foreseeable(inner) for region in op.regions for inner in region.block)
    return op.name in _ALWAYS


def _comes_from_stretch(value: Value) -> bool:
    """A tensor that does is a dense and aligned array on the GPU, so its shape says all that a plan needs."""
    producer = value.producer("mem.export", "kernel.if")
    return isinstance(value.type, SizeType) or (producer is not None and is_foreseeable(producer))


def _sizes_of(operand: Value) -> list[Value]:
    """The sizes that a buffer's shape and strides are, or the operand itself if it is a size."""
    if not isinstance(operand.type, BufferType):
        return [operand] if isinstance(operand.type, SizeType) else []
    op = operand.producer("mem.alloc", "mem.import", "mem.view")
    if op is None:
        raise OpError("a GPU's interpreter cannot carry a buffer through control flow")
    return op.inputs if op.name == "mem.alloc" else op.inputs[1:]


def _key_reader(values: Iterable[Value]) -> Callable[[Frame], Hashable]:
    """A function that gives equal keys for two frames just if these sizes are equal in them."""
    varying = [value for value in dict.fromkeys(values) if not value.producer("size.constant")]
    return operator.itemgetter(None, *varying)  # a frame holds None for None, so the getter always has an item


def _users(value: Value) -> Iterator[Operation]:
    """With those of its views, which have no value of their own."""
    for user in value.users:
        yield from _users(user.result) if user.name == "mem.view" else (user,)


def _outlives(value: Value, ops: Container[Operation]) -> bool:
    """Whether a buffer or a tensor is needed after these ops. A tensor that nothing uses is there for a probe."""
    if isinstance(value.type, SizeType):
        return False
    return any(user not in ops for user in _users(value)) or not (value.users or isinstance(value.type, BufferType))


def _view_of(buffer: Value, base_number: int, frame: Frame) -> View:
    """A buffer, with the sizes that it has in this run."""
    assert isinstance(buffer.type, BufferType)
    numbers = [frame[value] for value in _sizes_of(buffer)]
    if not buffer.producer("mem.view"):
        return View(base_number, buffer.type.dtype, numbers)
    offset, *rest = numbers
    rank = len(buffer.type.shape)
    return View(base_number, buffer.type.dtype, rest[:rank], rest[rank:], offset)


class _Launch:
    """A `kernel.launch`, with its plans. They outlast a change of sizes that only other launches see."""

    def __init__(self, op: Operation) -> None:
        self._op = op
        self._kernel = KERNELS[op.attrs["kernel"]]
        require(self._kernel.name.startswith("cuda."), f"{self._kernel.name} is no kernel of a GPU")
        self.bases = list(dict.fromkeys(base_of(value) for value in op.inputs if isinstance(value.type, BufferType)))
        self._key_of = _key_reader(size for operand in op.inputs for size in _sizes_of(operand))
        self._plans: Recent[Hashable, Plan] = Recent(_REMEMBERED)

    def plan(self, card: Card, frame: Frame) -> Plan:
        key = self._key_of(frame)
        return self._plans.get(key) or self._plans.add(key, self._new_plan(card, frame))

    def _new_plan(self, card: Card, frame: Frame) -> Plan:
        operands: list[View | int] = []
        for value in self._op.inputs:
            if isinstance(value.type, BufferType):
                operands.append(_view_of(value, self.bases.index(base_of(value)), frame))
            else:
                operands.append(frame[value])
        planner = Planner(card, len(self.bases))
        self._kernel.function(planner, *operands, **settings_of(self._op))
        return planner.finish()


class Foreseen(NamedTuple):
    """What a stretch does for one set of sizes."""

    sizes: dict[Value | None, int]
    schedule: Schedule


class Stretch:
    def __init__(self, card: Card, ops: Sequence[Operation]) -> None:
        self._card = card
        self._ops = ops
        inside = dict.fromkeys(inner for op in ops for inner in op.walk())
        own = {value for op in inside for value in op.results}
        operands = [value for op in inside if not op.is_fixed for value in op.inputs]
        self._sizes_key = _key_reader(size for value in operands for size in _sizes_of(value) if size not in own)
        self._given_tensors = [
            value
            for value in dict.fromkeys(operands)
            if value not in own and not isinstance(value.type, (SizeType, BufferType))
        ]
        self._results = [value for op in ops for value in op.results if _outlives(value, inside)]
        self._launches = {op: _Launch(op) for op in inside if op.name == "kernel.launch"}
        self._foreseen: Recent[Hashable, Foreseen] = Recent(_REMEMBERED)

    def schedule_for(self, frame: Frame) -> Schedule:
        """Also gives the frame the stretch's sizes. Sizes that have passed the checks are not checked again."""
        shapes = [frame[value].shape for value in self._given_tensors]
        key = (self._sizes_key(frame), LIMITS["tensor_bytes"], *shapes)
        found = self._foreseen.get(key) or self._foreseen.add(key, self._foresee(frame))
        frame.update(found.sizes)
        return found.schedule

    def _foresee(self, frame: Frame) -> Foreseen:
        rehearsal = _Rehearsal(self._card, self._launches, frame)
        for op in self._ops:
            rehearsal.run(op)
        rehearsal.schedule.finish({value: rehearsal.piece(value) for value in self._results})
        return Foreseen({value: frame[value] for value in rehearsal.sizes}, rehearsal.schedule)


class _Rehearsal:
    """Interprets ops on the frame's real sizes. A buffer or a tensor is only a piece of the schedule's memory."""

    def __init__(self, card: Card, launches: dict[Operation, _Launch], frame: Frame) -> None:
        self._card = card
        self._launches = launches
        self._frame = frame
        self._pieces: dict[Value, Piece] = {}
        self.sizes: list[Value] = []
        self.schedule = Schedule(card)

    def piece(self, value: Value) -> Piece:
        """One that the stretch has not made is in the frame."""
        if value not in self._pieces:
            imported = value.producer("mem.import")
            is_weight = imported is not None and imported.inputs[0].fixed
            self._pieces[value] = self.schedule.given(value, self._frame[value], is_weight)
        return self._pieces[value]

    def run(self, op: Operation) -> None:
        if op.name == "kernel.if":
            self._take_branch(op)
            return
        try:
            self._run_plain(op)
        except FAILURES as error:
            raise ShapeFailure(op, self._frame.size_of, error) from error

    def _run_plain(self, op: Operation) -> None:
        frame = self._frame
        match op.name:
            case "kernel.launch":
                launch = self._launches[op]
                self.schedule.add(op, launch.plan(self._card, frame), [self.piece(base) for base in launch.bases])
            case "mem.alloc":
                shape = tuple([frame[extent] for extent in op.inputs])
                require_holdable(shape, op.attrs["dtype"], "the result")
                self._pieces[op.result] = self.schedule.new(op, shape, op.attrs["dtype"])
            case "mem.export":
                view = _view_of(op.inputs[0], 0, frame)
                self._pieces[op.result] = self.schedule.exported(op, self.piece(base_of(op.inputs[0])), view)
            case "mem.import":
                piece = self._pieces[op.result] = self.piece(op.inputs[0])
                wanted = _view_of(op.result, 0, frame)
                require((piece.shape, piece.dtype) == (wanted.shape, wanted.dtype), "an operand has another type")
            case "kernel.check":
                if not frame[op.inputs[0]]:
                    raise check_message(op, frame.size_of)
            case "size.constant":
                self._set(op.result, op.attrs["value"])
            case "size.limit":
                self._set(op.result, LIMITS["tensor_bytes"])
            case "size.dim":
                self._set(op.result, self.piece(op.inputs[0]).shape[op.attrs["axis"]])
            case _:
                self._set(op.result, _ARITHMETIC[op.name](*[frame[value] for value in op.inputs]))

    def _take_branch(self, op: Operation) -> None:
        block = op.regions[0 if self._frame[op.inputs[0]] else 1].block
        for inner in block:
            if not inner.is_fixed and inner.name not in ("mem.view", "cf.yield"):
                self.run(inner)
        for result, value in zip(op.results, block.yielded):
            if isinstance(value.type, SizeType):
                self._set(result, self._frame[value])
            else:
                self._pieces[result] = self.piece(value)

    def _set(self, size: Value, number: object) -> None:
        self._frame[size] = number
        self.sizes.append(size)
