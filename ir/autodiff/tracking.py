"""Keep track of ops while a gradient is built: which were just made, which are dead, and which need a gradient."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeVar

from newir.ir.autodiff.rules import is_differentiable
from newir.ir.builder import Builder
from newir.ir.core import Operation, Value
from newir.ir.rewriter import is_dead

T = TypeVar("T")


def recording(b: Builder, build: Callable[[], T]) -> tuple[T, list[Operation]]:
    """What `build` returns, and the ops that it made through `b`."""
    earlier = b.block.last if b.before is None else b.before.previous
    found = build()
    ops = []
    op = b.block.first if earlier is None else earlier.next
    while op is not None and op is not b.before:
        ops.append(op)
        op = op.next
    return found, ops


def erase_dead(ops: Sequence[Operation], kept: Collection[Value] = ()) -> None:
    for op in reversed(ops):
        if is_dead(op) and not any(result in kept for result in op.results):
            op.erase()


def active_values(ops: Iterable[Operation], sources: Iterable[Value]) -> set[Value]:
    """The sources and what these ops compute from them, as far as it can have a gradient."""
    found = {source for source in sources if is_differentiable(source.type)}
    for op in ops:
        if reads_any(op, found):
            found.update(result for result in op.results if is_differentiable(result.type))
    return found


def reads_any(op: Operation, values: set[Value]) -> bool:
    """Whether the op, or any op in its regions, reads one of the values."""
    return any(value in values for inner in op.walk() for value in inner.inputs)
