"""`recurrent`, which Paddle's `StaticRNN` writes: a loop over the first axis of some tensors."""

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.regions import build_while
from newir.ir.types import I64
from newir.support.errors import UnsupportedError, require
from newir.translator.reader import OpReader
from newir.translator.table import Outputs, handler


@handler("recurrent", ignore=["sub_block", "parameters", "has_states", "is_train", "skip_eager_deletion_vars"])
def recurrent(b: Builder, op: OpReader) -> Outputs:
    """In the body, the name of an input stands for one step of it, and so does that of an output."""
    translation = op.translation
    blocks = op.translation.blocks
    sequences = op.inputs("inputs")
    initial = op.inputs("initial_states")
    old_names = op.attr("ex_states", [])
    new_names = op.attr("states", [])
    results = op.outputs("outputs")
    require(sequences, "it needs an input to take the number of steps from")
    require(len(old_names) == len(new_names) == len(initial), "each state needs two names and a first value")
    changed = {name for inner in blocks.body(op.legacy).ops for name in blocks.changed(inner)}
    if outer := sorted(changed - {*blocks.local(op.legacy), *results}):
        raise UnsupportedError(f"newir does not handle a body that writes the outer variable {outer[0]!r}")
    steps = b.gather(b.shape64(sequences[0]), 0, 0)
    reverse = op.attr("reverse", False)

    def trip(b: Builder, done: Value, *carried: Value) -> list[Value]:
        following = b.add(done, 1)
        time = b.subtract(steps, following) if reverse else done
        with translation.inside(op.legacy) as ops:
            translation.assign(op.names("inputs"), [b.gather(each, time, 0) for each in sequences])
            translation.assign(old_names, carried[: len(initial)])
            translation.ops(b, ops)
            states = [translation.read(name) for name in new_names]
            histories = zip(carried[len(initial) :], map(translation.read, results))
            return [
                b.less_than(following, steps),
                following,
                *states,
                *(b.array_write_(*pair, time) for pair in histories),
            ]

    first = b.constant(0, I64)
    values = [first, *initial, *(b.create_array() for _ in results)]
    histories = build_while(b, b.less_than(first, steps), values, trip, translation.loop_types[op.legacy])
    return {
        "outputs": [b.call("pd.array_to_tensor", each, use_stack=True)[0] for each in histories[1 + len(initial) :]]
    }
