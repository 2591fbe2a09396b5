"""The gradient of a branch is a branch on the same condition, and that of a loop runs its trips backwards.

A backward body is first built as though it could see the values of the forward body. The forward op is then made to
hand over those that were used: a branch as further results, a loop on tapes, with an entry for each trip.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from newir.ir.autodiff.backward_pass import BackwardPass
from newir.ir.autodiff.rules import Cotangent
from newir.ir.autodiff.saving import borrowed, redirect
from newir.ir.autodiff.tracking import depending
from newir.ir.builder import Builder
from newir.ir.core import Block, Operation, Region, Value
from newir.ir.ops.control import joined
from newir.ir.types import I64, ArrayType, ListType, TensorType
from newir.support.errors import GradientError

_COUNT = TensorType(I64, ())


class StructuredPass(BackwardPass):
    """The backward pass of programs with branches and loops. Each body gets a pass of its own."""

    def through_regions(
        self, b: Builder, op: Operation, cotangents: Sequence[Cotangent], active: set[Value]
    ) -> Iterable[tuple[Value, Value]]:
        through = _through_branch if op.name == "pd.if" else _through_loop
        return through(b, op, cotangents, active)


def _through_branch(
    b: Builder, op: Operation, cotangents: Sequence[Cotangent], active: set[Value]
) -> Iterable[tuple[Value, Value]]:
    """A value that the path taken does not use gets an undefined gradient."""
    sources, blocks = _captured(op, active), (Block(), Block())
    for side, (region, block) in enumerate(zip(op.regions, blocks)):
        inner = Builder(block, location=b.location)
        backward = StructuredPass(inner, list(region.block), sources)
        backward.run(zip(region.block.yielded, cotangents), loose=True)
        inner.call("cf.yield", *(backward.loosely(source) for source in sources))
        for value in borrowed(block, region.block):
            for index, each in enumerate(op.regions):
                yield_too(each.block, value if index == side else Builder(each.block, each.block.last).undefined())
            redirect(block, value, result_like(op, value))
    return zip(sources, b.call("pd.if", op.inputs[0], regions=[Region(block) for block in blocks]))


def _through_loop(
    b: Builder, op: Operation, cotangents: Sequence[Cotangent], active: set[Value]
) -> Iterable[tuple[Value, Value]]:
    """The backward loop carries the trip's number, the gradients of the carried values, and the sums for the others."""
    body, captured = op.regions[0].block, _captured(op, active)
    positions = _varying(op, cotangents, active)
    args, updates = [body.args[i] for i in positions], [body.yielded[1 + i] for i in positions]
    block = Block([_COUNT, *(value.type for value in (*args, *captured))])
    inner, (remaining, *carried) = Builder(block, location=b.location), block.args
    backward = StructuredPass(inner, list(body), [*args, *captured])
    backward.run(zip([*updates, *captured], carried), loose=True)
    trip = Builder(block, block.first, b.location).subtract(remaining, 1)
    inner.call("cf.yield", inner.greater_than(trip, 0), trip, *map(backward.loosely, (*args, *captured)))

    before, end = Builder(_block_of(op), op, op.location), Builder(body, body.last, op.location)
    for value in borrowed(block, body):
        tape = carry(op, before.create_array(), ArrayType(_element(value)))
        yield_too(body, end.call("cf.push", body.args[-1], value))
        reader = Builder(block, _op_of(trip).next, b.location)
        saved = reader.call("cf.peek", tape, trip, nested=isinstance(value.type, ArrayType))
        saved.type = value.type
        redirect(block, value, saved)
    count = carry(op, before.constant(0, I64), _COUNT)
    yield_too(body, end.add(body.args[-1], 1))

    seeds = [seed if isinstance(seed := cotangents[i], Value) else b.undefined() for i in positions]
    initial = [count, *seeds, *(b.undefined() for _ in captured)]
    for arg, first, later in zip(block.args, initial, block.yielded[1:]):
        (arg.type,) = joined(joined([arg.type], [first.type]), [later.type])
    _, *found = b.call("pd.while", b.greater_than(count, 0), *initial, regions=[Region(block)])
    return zip([*(op.inputs[1 + i] for i in positions), *captured], found)


def _varying(op: Operation, cotangents: Sequence[Cotangent], active: set[Value]) -> list[int]:
    """The carried values that, on some trip, depend on a source and lead to a result that has a gradient."""
    body = op.regions[0].block
    pairs = list(zip(body.args, body.yielded[1:]))
    moved = active | {arg for arg, first in zip(body.args, op.inputs[1:]) if first in active}
    moved = depending(body, moved)
    while more := {arg for arg, update in pairs if update in moved} - moved:
        moved = depending(body, moved | more)
    needed = {arg for arg, cotangent in zip(body.args, cotangents) if cotangent}
    while more := {update for arg, update in pairs if arg in needed} - needed:
        needed |= more
        for each in reversed(list(body)):
            if not needed.isdisjoint(each.results):
                needed.update(value for inner in each.walk() for value in inner.inputs)
    return [position for position, arg in enumerate(body.args) if arg in moved and arg in needed]


def _captured(op: Operation, active: set[Value]) -> list[Value]:
    used = (value for region in op.regions for inner in region.block.walk() for value in inner.inputs)
    found = [value for value in dict.fromkeys(used) if value in active]
    if any(isinstance(value.type, ListType) for value in found):
        raise GradientError(f"{op.name} has no gradient for a list that is made outside it")
    return found


def carry(loop: Operation, initial: Value, type_: TensorType | ArrayType) -> Value:
    """Give a loop another argument, whose update is yet to be yielded. Returns the new result."""
    body = loop.regions[0].block
    loop.set_operands([*loop.operands, initial])
    body.args.append(Value(type_, body))
    return result_like(loop, body.args[-1])


def result_like(op: Operation, value: Value) -> Value:
    op.results += (Value(value.type, op, value.name),)
    return op.results[-1]


def yield_too(block: Block, value: Value) -> None:
    assert block.last is not None
    block.last.set_operands([*block.last.operands, value])


def _element(value: Value) -> TensorType | None:
    type_ = value.type.element if isinstance(value.type, ArrayType) else value.type
    return type_.with_shape(type_.shape) if isinstance(type_, TensorType) else None


def _block_of(op: Operation) -> Block:
    assert op.block is not None
    return op.block


def _op_of(value: Value) -> Operation:
    assert isinstance(value.owner, Operation)
    return value.owner
