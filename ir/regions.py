"""Build `pd.if` and `pd.while` from functions that fill their bodies.

A body whose function raises a type error becomes a `cf.fail`, since no run may ever enter it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import TypeAlias

from newir.ir.builder import Builder
from newir.ir.core import Block, Region, Value
from newir.ir.ops.control import joined
from newir.ir.types import Type
from newir.support.errors import OpError, TranslationError, UnsupportedError, require

#: Given a builder and a loop's values, builds the body and returns what it yields.
Fill: TypeAlias = Callable[..., Sequence[Value]]


def build_if(b: Builder, condition: Value, then: Fill, otherwise: Fill) -> Sequence[Value]:
    """The values after a new `pd.if`. Each branch is called as `fill(builder)`.

    A value that both branches yield is no result of the op, and comes back as it is.
    """
    blocks = Block(), Block()
    outcomes = [_attempt(b, block, fill, ()) for block, fill in zip(blocks, (then, otherwise))]
    counts = [len(outcome) for outcome in outcomes if not isinstance(outcome, Exception)]
    if not counts:
        assert isinstance(outcomes[0], Exception)
        raise outcomes[0]
    require(len(set(counts)) == 1, f"one branch gives {counts[0]} values and the other {counts[-1]}")
    builders = [Builder(block, location=b.location) for block in blocks]
    first, second = (
        [inner.undefined() for _ in range(counts[0])] if isinstance(outcome, Exception) else outcome
        for inner, outcome in zip(builders, outcomes)
    )
    differ = [x is not y for x, y in zip(first, second)]
    for inner, values in zip(builders, (first, second)):
        inner.call("cf.yield", *compress(values, differ))
    return _merged(first, differ, _create(b, "pd.if", [condition], blocks))


def build_while(
    b: Builder, condition: Value, initial: Sequence[Value], body: Fill, known: list[Type | None] | None = None
) -> Sequence[Value]:
    """The values after a new `pd.while`. `body(builder, *values)` returns the next condition and the next values.

    The body is first built on the initial values themselves. Those that it changes become arguments, and it is built
    again, on ever wider types, until those cover what it yields. An inner loop is thus built once for each try of the
    outer one. Keep one list for each loop and pass it as `known`: the search then goes on from where it last ended,
    and the work does not multiply with the depth.
    """
    types = _widened(known or [None] * len(initial), initial, initial)
    while True:
        carried = [type_ is not None for type_ in types]
        block = Block(filter(None, types))
        values = _merged(initial, carried, block.args)
        outcome = _attempt(b, block, body, values)
        again, *updated = [condition, *values] if isinstance(outcome, Exception) else outcome
        try:
            wider = _widened(types, values, updated)
        except OpError:
            _clear(block)
            raise
        if wider == types:
            break
        _clear(block)
        types = wider
    if known is not None:
        known[:] = types
    Builder(block, location=b.location).call("cf.yield", again, *compress(updated, carried))
    return _merged(initial, carried, _create(b, "pd.while", [condition, *compress(initial, carried)], [block]))


def _widened(types: Sequence[Type | None], before: Sequence[Value], after: Sequence[Value]) -> list[Type | None]:
    """The type of each loop argument, or None for a value that no trip has been seen to change."""
    require(len(before) == len(after), f"the loop takes {len(before)} values, but its body gives {len(after)}")
    return [
        None if type_ is None and new is old else joined([type_ or old.type], [new.type])[0]
        for type_, old, new in zip(types, before, after)
    ]


def _merged(values: Sequence[Value], replaced: Sequence[bool], replacements: Sequence[Value]) -> list[Value]:
    """`values`, with the next of `replacements` in each place that `replaced` marks."""
    remaining = iter(replacements)
    return [next(remaining) if flag else value for value, flag in zip(values, replaced)]


def _attempt(b: Builder, block: Block, fill: Fill, values: Sequence[Value]) -> Sequence[Value] | Exception:
    """Fill a block, and return what it yields. On a type error, it gets a `cf.fail` and the error is returned."""
    try:
        return fill(Builder(block, location=b.location), *values)
    except UnsupportedError:
        raise
    except (OpError, TranslationError) as error:
        _clear(block)
        Builder(block, location=b.location).call("cf.fail", message=str(error))
        return error


def _create(b: Builder, name: str, operands: Sequence[Value], blocks: Sequence[Block]) -> Sequence[Value]:
    try:
        results: Sequence[Value] = b.call(name, *operands, regions=[Region(block) for block in blocks])
    except OpError:
        for block in blocks:
            _clear(block)
        raise
    return results


def _clear(block: Block) -> None:
    """Empty an abandoned body, so that outer values no longer list its ops among their users."""
    for op in block.walk():
        op.set_operands(())
    block.first = block.last = None
