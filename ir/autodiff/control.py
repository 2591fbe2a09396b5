"""The gradient of a branch is a branch on the same condition, and that of a loop runs its trips backwards.

A backward body is first built as though it could see the values of the forward body. The forward op is then made to
hand over those that were used: a branch as further results, a loop on tapes, with an entry for each trip.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from newir.ir.autodiff.backward_pass import BackwardPass
from newir.ir.autodiff.rules import Cotangent
from newir.ir.autodiff.saving import redirect, values_to_save
from newir.ir.autodiff.tracking import active_values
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
    """Build the backward `if`. A value that the path taken does not use gets an undefined gradient."""
    sources = _captured(op, active)
    regions = []
    for forward in op.regions:
        block = Block()
        inner = Builder(block, location=b.location)
        backward = StructuredPass(inner, list(forward.block), sources)
        backward.run(zip(forward.block.yielded, cotangents), optional=True)
        inner.call("cf.yield", *map(backward.optional_gradient, sources))
        for value in values_to_save(block, forward.block):
            redirect(block, value, _save_as_result(op, forward, value))
        regions.append(Region(block))
    return zip(sources, b.call("pd.if", op.inputs[0], regions=regions))


def _save_as_result(branch: Operation, side: Region, value: Value) -> Value:
    """Make a value of one side of a branch a result of the branch. It is undefined when the other side runs."""
    for region in branch.regions:
        block = region.block
        append_yielded(block, value if region is side else Builder(block, block.last).undefined())
    return append_result(branch, value)


def _through_loop(
    b: Builder, op: Operation, cotangents: Sequence[Cotangent], active: set[Value]
) -> Iterable[tuple[Value, Value]]:
    """Build the backward `while`.

    It carries the number of trips that remain, the gradients of the values that the forward loop carries, and the sums
    of the gradients of the outer values that the forward body reads.
    """
    body = op.regions[0].block
    captured = _captured(op, active)
    positions = _carried_with_gradient(op, cotangents, active)
    # The first operand of a loop, and the first value that its body yields, is the condition.
    entering = [op.inputs[1 + position] for position in positions]
    updates = [body.yielded[1 + position] for position in positions]
    sources = [*(body.args[position] for position in positions), *captured]

    block = Block([_COUNT, *(source.type for source in sources)])
    remaining, *carried = block.args
    inner = Builder(block, location=b.location)
    backward = StructuredPass(inner, list(body), sources)
    backward.run(zip([*updates, *captured], carried), optional=True)
    trip = Builder(block, block.first, b.location).subtract(remaining, 1)
    inner.call("cf.yield", inner.greater_than(trip, 0), trip, *map(backward.optional_gradient, sources))

    for value in values_to_save(block, body):
        tape = _save_on_tape(op, value)
        reader = Builder(block, _op_of(trip).next, b.location)
        saved = reader.call("cf.peek", tape, trip, nested=isinstance(value.type, ArrayType))
        saved.type = value.type
        redirect(block, value, saved)
    trips = _count_trips(op)

    initial = [trips]
    for position in positions:
        seed = cotangents[position]
        initial.append(seed if isinstance(seed, Value) else b.undefined())
    initial += [b.undefined() for _ in captured]
    for arg, first, later in zip(block.args, initial, block.yielded[1:]):
        (arg.type,) = joined(joined([arg.type], [first.type]), [later.type])
    _remaining, *gradients = b.call("pd.while", b.greater_than(trips, 0), *initial, regions=[Region(block)])
    return zip([*entering, *captured], gradients)


def _save_on_tape(loop: Operation, value: Value) -> Value:
    """Make a loop push a value of its body on a tape on every trip. Returns the full tape."""
    body = loop.regions[0].block
    before = Builder(_block_of(loop), loop, loop.location)
    end = Builder(body, body.last, loop.location)
    tape = append_carried(loop, before.create_array(), ArrayType(_element(value)))
    append_yielded(body, end.call("cf.push", body.args[-1], value))
    return tape


def _count_trips(loop: Operation) -> Value:
    body = loop.regions[0].block
    before = Builder(_block_of(loop), loop, loop.location)
    end = Builder(body, body.last, loop.location)
    count = append_carried(loop, before.constant(0, I64), _COUNT)
    append_yielded(body, end.add(body.args[-1], 1))
    return count


def _carried_with_gradient(loop: Operation, cotangents: Sequence[Cotangent], active: set[Value]) -> list[int]:
    """The positions of the carried values that, on some trip, depend on a source and lead to a seeded result.

    This is activity analysis. Each half is repeated to a fixed point, since an update is the next trip's argument.
    """
    body = loop.regions[0].block
    updates = dict(zip(body.args, body.yielded[1:]))

    active_at_start = {arg for arg, initial in zip(body.args, loop.inputs[1:]) if initial in active}
    varied = active_values(body, active | active_at_start)
    while more := {arg for arg, update in updates.items() if update in varied} - varied:
        varied = active_values(body, varied | more)

    useful = {arg for arg, cotangent in zip(body.args, cotangents) if cotangent}
    while more := {update for arg, update in updates.items() if arg in useful} - useful:
        useful |= more
        for op in reversed(list(body)):
            if not useful.isdisjoint(op.results):
                useful.update(value for inner in op.walk() for value in inner.inputs)
    return [position for position, arg in enumerate(body.args) if arg in varied and arg in useful]


def _captured(op: Operation, active: set[Value]) -> list[Value]:
    """The active values from outside that an op's regions read."""
    used = (value for region in op.regions for inner in region.block.walk() for value in inner.inputs)
    found = [value for value in dict.fromkeys(used) if value in active]
    if any(isinstance(value.type, ListType) for value in found):
        raise GradientError(f"{op.name} has no gradient for a list that is made outside it")
    return found


def append_carried(loop: Operation, initial: Value, type_: TensorType | ArrayType) -> Value:
    """Give a loop another argument, whose update is yet to be yielded. Returns the new result."""
    body = loop.regions[0].block
    loop.set_operands([*loop.operands, initial])
    body.args.append(Value(type_, body))
    return append_result(loop, body.args[-1])


def append_result(op: Operation, value: Value) -> Value:
    """Give an op another result, with the type and the name of `value`."""
    op.results += (Value(value.type, op, value.name),)
    return op.results[-1]


def append_yielded(block: Block, value: Value) -> None:
    """Make a block yield one more value."""
    assert block.last is not None
    block.last.set_operands([*block.last.operands, value])


def _element(value: Value) -> TensorType | None:
    """The type of a tape's entries: that of the value, without its known contents."""
    type_ = value.type.element if isinstance(value.type, ArrayType) else value.type
    return type_.with_shape(type_.shape) if isinstance(type_, TensorType) else None


def _block_of(op: Operation) -> Block:
    assert op.block is not None
    return op.block


def _op_of(value: Value) -> Operation:
    assert isinstance(value.owner, Operation)
    return value.owner
