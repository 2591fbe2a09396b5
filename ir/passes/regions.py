"""Rewrites of `pd.if` and `pd.while`. Results keep their types, so the ops that use them need no second look."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

from newir.ir.builder import Builder
from newir.ir.core import Block, Operation, Region, Value
from newir.ir.rewriter import erase_if_dead, pattern
from newir.ir.types import UNDEFINED

# Limits that keep merging linear: how many ops may lie between two branches, and how many results the first may have.
_MOST_BETWEEN = 64
_MOST_RESULTS = 256


def _rebuilt(
    b: Builder, op: Operation, operands: Sequence[Value], results: Sequence[Value], blocks: Sequence[Block]
) -> Sequence[Value]:
    """A new op like `op` that takes over its blocks, and whose results are typed as `results` are."""
    regions = [Region(block) for block in blocks]
    new = Operation(op.definition, operands, op.attrs, [value.type for value in results], regions, op.location)
    op.regions = ()
    b.block.insert(new, b.before)
    return new.results


def _terminator(block: Block) -> Operation:
    assert block.last is not None
    return block.last


def _keep_yielded(block: Block, kept: Sequence[bool]) -> None:
    yielded = block.yielded
    _terminator(block).set_operands(compress(yielded, kept))
    for value in yielded:
        if (producer := value.producer()) and producer.block is block:
            erase_if_dead(producer)


def _spread(values: Sequence[Value], kept: Sequence[bool]) -> list[Value | None]:
    """The inverse of `compress`: the values in the places that were kept, and None in the others."""
    remaining = iter(values)
    return [next(remaining) if flag else None for flag in kept]


@pattern("pd.if")
def prune_branch_results(b: Builder, op: Operation) -> list[Value | None] | None:
    """Drop the results that nothing uses, and what the branches compute only for them."""
    used = [bool(result.users) for result in op.results]
    if all(used):
        return None
    blocks = [region.block for region in op.regions]
    for block in blocks:
        _keep_yielded(block, used)
    return _spread(_rebuilt(b, op, op.inputs, [*compress(op.results, used)], blocks), used)


@pattern("pd.while")
def prune_carried_values(b: Builder, op: Operation) -> list[Value | None] | None:
    """A value need not be carried if neither the next trip nor what follows the loop reads it."""
    body = op.regions[0].block
    used = [bool(result.users or arg.users) for result, arg in zip(op.results, body.args)]
    if all(used):
        return None
    _keep_yielded(body, [True, *used])
    body.args = [*compress(body.args, used)]
    return _spread(_rebuilt(b, op, [*compress(op.inputs, [True, *used])], [*compress(op.results, used)], [body]), used)


class _Condition(NamedTuple):
    value: Value
    is_negated: bool


def _condition_of(op: Operation) -> _Condition:
    """What a branch tests, with any negations taken off."""
    condition = op.inputs[0]
    negated = False
    while (negation := condition.producer("pd.logical_not")) and negation.inputs[0].tensor.kind == "b":
        condition = negation.inputs[0]
        negated = not negated
    return _Condition(condition, negated)


def _can_be_passed(op: Operation) -> bool:
    return not op.regions and (op.definition.pure or op.name == "builtin.get_parameter")


def _earlier_branch(op: Operation) -> Operation | None:
    """The branch before this one, if it tests the same value and can move down to it."""
    earlier = op.previous
    needed: set[Value] = set()
    for _ in range(_MOST_BETWEEN):
        if earlier is None or not _can_be_passed(earlier):
            break
        needed.update(earlier.inputs)
        earlier = earlier.previous
    if earlier is None or earlier.name != "pd.if" or _condition_of(earlier).value is not _condition_of(op).value:
        return None
    return earlier if needed.isdisjoint(earlier.results) else None


@pattern("pd.if")
def merge_branches(b: Builder, second: Operation) -> Sequence[Value] | None:
    """Merge two branches in a row on one condition, or on it and its negation, if on each path only one computes.

    Paddle writes an if-else as two such ops, each with an empty side.
    """
    first = _earlier_branch(second)
    if first is None or len(first.results) > _MOST_RESULTS:
        return None
    heads = [region.block for region in first.regions]
    tails = [region.block for region in second.regions]
    if _condition_of(first).is_negated != _condition_of(second).is_negated:
        tails.reverse()
    if any(_computes(head) and _computes(tail) for head, tail in zip(heads, tails)):
        return None
    # In a tail, a result of the first branch is whatever the head before it yields.
    meanings = [dict(zip(first.results, head.yielded)) for head in heads]
    if not _types_allow(second, tails, meanings):
        return None
    for head, tail, meaning in zip(heads, tails, meanings):
        end = _terminator(head)
        for op in tail.walk():
            op.set_operands([operand and meaning.get(operand, operand) for operand in op.operands])
        end.set_operands([*end.operands, *tail.yielded])
        _terminator(tail).erase()
        for op in tail:
            tail.remove(op)
            head.insert(op, end)
    merged = _rebuilt(b, first, first.inputs, [*first.results, *second.results], heads)
    for old, new in zip(first.results, merged):
        new.name = old.name
        old.replace_uses_with(new)
    first.erase()
    return merged[len(first.results) :]


def _computes(block: Block) -> bool:
    return any(op.name not in ("builtin.undefined", "cf.yield") for op in block)


def _types_allow(second: Operation, tails: Sequence[Block], meanings: Sequence[dict[Value, Value]]) -> bool:
    """Whether merging leaves every type as it is.

    An op that is given a narrower operand might no longer pass its type rule, and a result must have a value on a path.
    """
    for tail, meaning in zip(tails, meanings):
        read = (value for op in tail.walk() if op is not tail.last for value in op.inputs)
        if any(meaning.get(value, value).type != value.type for value in read):
            return False
    paths = zip(*([meaning.get(value, value).type for value in tail.yielded] for tail, meaning in zip(tails, meanings)))
    return all(result.type is UNDEFINED or {*types} != {UNDEFINED} for result, types in zip(second.results, paths))


PATTERNS = [merge_branches, prune_branch_results, prune_carried_values]
