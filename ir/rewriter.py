"""Local rewrites, applied until none matches."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.schema import Effect, OpDef, effects_of

Replacement: TypeAlias = Value | Sequence[Value | None] | None
Rewrite: TypeAlias = Callable[[Builder, Operation], Replacement]

_REWRITES_PER_OP = 200  # far above what a terminating set of patterns needs


class Pattern(NamedTuple):
    name: str
    roots: tuple[str | Callable[[OpDef], bool], ...]
    rewrite: Rewrite

    def applies_to(self, definition: OpDef) -> bool:
        return definition.name in self.roots or any(root(definition) for root in filter(callable, self.roots))


def pattern(*roots: str | Callable[[OpDef], bool]) -> Callable[[Rewrite], Pattern]:
    """Declare a rewrite of the ops with these names, or of those whose declaration passes a test.

    It matches, then builds before the op, and returns what replaces the results: one value for the first, or a
    sequence. Results that are not replaced must be unused. None means that it did not match and built nothing.
    """
    return lambda rewrite: Pattern(rewrite.__name__, roots, rewrite)


def is_dead(op: Operation) -> bool:
    """Whether nothing uses its results, and it has no effect that must be kept."""
    if op.is_used:
        return False
    if op.definition.pure and not op.regions:
        return True
    return op.name != "pd.data" and not effects_of(op) & (Effect.WRITES | Effect.ORDERED)


def _read_by(op: Operation) -> list[Value]:
    return [value for inner in op.walk() for value in inner.inputs] if op.regions else op.inputs


def erase_if_dead(op: Operation) -> list[Value]:
    """Erase `op` if nothing needs it, then whatever only it needed. Returns the values that lost a user."""
    released = []
    candidates = [op]
    while candidates:
        op = candidates.pop()
        if op.block is not None and is_dead(op):
            operands = _read_by(op)
            op.erase()
            released += operands
            candidates += [value.owner for value in operands if not value.users and isinstance(value.owner, Operation)]
    return released


def replace_op(op: Operation, values: Sequence[Value | None]) -> list[Value]:
    """Make the users of an op's results use `values`, and erase it. Returns the values that lost a user."""
    for old, new in zip(op.results, values):
        if new is not None:
            new.name = new.name or old.name
            old.replace_uses_with(new)
    assert not op.is_used, f"a used result of {op.name} was not replaced"
    released = _read_by(op)
    op.erase()
    for value in (*released, *values):
        if value is not None and not value.users and isinstance(value.owner, Operation):
            released += erase_if_dead(value.owner)
    return released


def apply_patterns(program: Program, patterns: Iterable[Pattern]) -> None:
    """Visit the ops in order, and again those near a change. Ops that a rewrite leaves dead are erased at once."""
    patterns = list(patterns)
    by_op: dict[OpDef, list[Pattern]] = {}
    stack = list(program.walk())[::-1]
    waiting = defaultdict(bool, dict.fromkeys(stack, True))
    budget = _REWRITES_PER_OP * (len(stack) + 1)
    fired = Counter[str]()
    while stack:
        op = stack.pop()
        waiting[op] = False
        if op.block is None:
            continue
        if op.definition not in by_op:
            by_op[op.definition] = [each for each in patterns if each.applies_to(op.definition)]
        for candidate in by_op[op.definition]:
            touched = _try(candidate, op)
            if touched is None:
                continue
            for other in reversed(touched):
                if not waiting[other]:
                    waiting[other] = True
                    stack.append(other)
            fired[candidate.name] += 1
            budget -= 1
            if budget < 0:
                raise RuntimeError(f"rewriting does not end; the busiest patterns are {fired.most_common(3)}")
            break


def _try(candidate: Pattern, op: Operation) -> list[Operation] | None:
    """Apply a pattern. Returns the ops worth another look, or None if it did not match."""
    block = op.block
    earlier = op.previous
    assert block is not None
    found = candidate.rewrite(Builder(block, op, op.location), op)
    if found is None:
        return None
    built: list[Operation] = []
    new = block.first if earlier is None else earlier.next
    while new is not None and new is not op:
        built.append(new)
        new = new.next
    touched: list[Operation] = []
    for new in built:
        touched += new.walk() if new.regions else (new,)
    for result in op.results:
        touched += result.users
    released = replace_op(op, [found] if isinstance(found, Value) else found)
    _inherit_locations(built, op, released)
    # A value that is down to one user may now be merged into it.
    return touched + [next(iter(value.users)) for value in released if len(value.users) == 1]


def _inherit_locations(built: Sequence[Operation], root: Operation, released: Sequence[Value]) -> None:
    """Give the new ops the locations of those that the rewrite erased.

    Transposes and other moves of data are left out, since passes carry them far from where they were written.
    """
    owners = [value.owner for value in released if not value.fixed and not value.users]
    erased = [op for op in owners if isinstance(op, Operation) and op.block is None and not op.definition.moves_data]
    for op in built:
        if op.location and op.results and not op.result.fixed and (erased or op.location is not root.location):
            op.location = op.location.fuse(each.location for each in (root, *erased) if each.location)
