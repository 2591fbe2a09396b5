"""The interpreter in Python. It runs programs that have only references, and those of a GPU."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from newir.executor.dialect import DIALECTS, base_of
from newir.executor.runtime.failures import failure
from newir.executor.runtime.frame import Frame, Step
from newir.executor.runtime.steps import tensor_step
from newir.executor.runtime.traffic import Grouping, grouping
from newir.ir.core import Block, Operation, Value
from newir.ir.types import BufferType, SizeType
from newir.support.errors import OpError
from newir.support.limits import DEADLINE, check_deadline

if TYPE_CHECKING:
    from newir.executor.runtime.probe import Probe

#: A view has no value at run time. What uses it reads its base and its sizes.
_WITHOUT_STEPS = ("cf.yield", "kernel.target", "mem.view")


def _no_kernels(op: Operation) -> None:
    if op.regions:
        return
    raise OpError(f"{op.name} needs a device's kernels, and the program's target names none")


class Body:
    """A block as steps, each followed by the release of the values that no later step needs.

    `dialect_grouping` says what makes the step of an op of the kernel dialect. It gives None for plain control flow.
    """

    def __init__(
        self,
        block: Block,
        probe: Probe | None = None,
        dialect_grouping: Callable[[Operation], Grouping | None] = _no_kernels,
    ) -> None:
        self._probe = probe
        self._dialect_grouping = dialect_grouping
        self._args = block.args
        self._yielded = block.yielded if block.last and block.last.name == "cf.yield" else []
        ops = [op for op in block if not op.is_fixed and op.name not in _WITHOUT_STEPS]
        groups = [[op] for op in ops] if probe else grouped(ops, self._grouping)
        self._steps = list(zip(map(self._step, groups), last_uses(block, groups)))
        self._kept = [value for value in dict.fromkeys(self._yielded) if value.block is block]

    def run(self, frame: Frame, args: Sequence[Any] = ()) -> list[Any]:
        frame.update(zip(self._args, args))
        if is_timed := DEADLINE.get():
            check_deadline()
        for step, dead in self._steps:
            step(frame)
            if is_timed:
                check_deadline()
            for value in dead:
                frame.pop(value, None)
        results = [frame[value] for value in self._yielded]
        for value in self._kept:
            frame.pop(value, None)
        return results

    def _grouping(self, op: Operation) -> Grouping | None:
        if op.regions and self._probe:  # it follows the ops inside
            return None
        return self._dialect_grouping(op) if op.name.startswith(DIALECTS) else grouping(op)

    def _step(self, ops: Sequence[Operation]) -> Step:
        op = ops[0]
        if group := self._grouping(op):
            step = group(ops)
        elif op.regions:
            bodies = [Body(region.block, self._probe, self._dialect_grouping) for region in op.regions]
            step = _if_step(op, *bodies) if op.short_name == "if" else _while_step(op, *bodies)
        else:
            step = tensor_step(op)
        return self._probe.following(step, op) if self._probe else step


def grouped(ops: Iterable[Operation], kind_of: Callable[[Operation], object] = grouping) -> list[list[Operation]]:
    """The ops of each step. Those in a row that have one kind share one."""
    groups: list[list[Operation]] = []
    previous = None
    for op in ops:
        kind = kind_of(op)
        if kind is None or kind != previous:
            groups.append([])
        groups[-1].append(op)
        previous = kind
    return groups


def last_uses(block: Block, groups: Sequence[Sequence[Operation]]) -> list[list[Value]]:
    """For each group, the block's own values that nothing after it needs."""
    seen = set(_held_by(block.last) if block.last and block.last.name == "cf.yield" else ())
    dead = []
    for group in reversed(groups):
        finished = []
        for op in group:
            for value in _held_by(op):
                if value not in seen and not value.fixed and value.block is block:
                    seen.add(value)
                    finished.append(value)
        dead.append(finished)
    return dead[::-1]


def _held_by(op: Operation) -> list[Value]:
    """What it reads and makes, and the buffers and tensors whose memory it reads through a view or an import.

    Sizes are left out. They are never released, since the wording of an error may need them.
    """
    held = []
    for value in (*op.results, *op.operands):
        if value is None or type(value.type) is SizeType:
            continue
        held.append(value)
        if type(value.type) is BufferType:
            base = base_of(value)
            held.append(base)
            if imported := base.producer("mem.import"):
                held.append(imported.inputs[0])
    for region in op.regions:
        for inner in region.block:
            held += _held_by(inner)
    return held


def _holds(op: Operation, condition: Any) -> bool:
    if isinstance(condition, int):
        return bool(condition)
    if not isinstance(condition, np.ndarray) or condition.size != 1:
        raise failure(op, [condition], OpError("a condition must be a single bool"))
    return bool(condition.item())


def _if_step(op: Operation, then: Body, otherwise: Body) -> Step:
    def step(frame: Frame) -> None:
        frame.update(zip(op.results, (then if _holds(op, frame[op.operands[0]]) else otherwise).run(frame)))

    return step


def _while_step(op: Operation, body: Body) -> Step:
    def step(frame: Frame) -> None:
        condition, *carried = [frame[value] for value in op.operands]
        while _holds(op, condition):
            condition, *carried = body.run(frame, carried)
        frame.update(zip(op.results, carried))

    return step
