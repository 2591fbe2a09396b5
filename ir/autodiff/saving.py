"""Find what a forward block must keep for a backward one, which was built as though it could see its values."""

from __future__ import annotations

from newir.ir.autodiff.tracking import erase_dead
from newir.ir.builder import Builder
from newir.ir.core import Block, Value
from newir.ir.types import ListType
from newir.support.errors import GradientError


def values_to_save(backward: Block, forward: Block) -> list[Value]:
    """The values of the forward block that the backward one reads, after it has been made to read as few as it can.

    Where it needs only a value's shape or one element of a list, the forward block takes that. Constants are copied.
    """
    erase_dead(list(backward))
    forward_values = {*forward.args, *(result for op in forward for result in op.results)}
    for op in list(backward.walk()):
        if op.name in ("pd.shape64", "builtin.slice") and op.inputs[0] in forward_values:
            assert op.block is not None
            op.block.remove(op)
            forward.insert(op, forward.last)
            forward_values.add(op.result)
    read = dict.fromkeys(value for op in backward.walk() for value in op.inputs if value in forward_values)
    start = Builder(backward, backward.first)
    saved = []
    for value in read:
        if constant := value.producer("builtin.constant"):
            redirect(backward, value, start.constant(constant.attrs["value"]))
        elif isinstance(value.type, ListType):
            raise GradientError("a gradient rule reads a list whose length is not known before the run")
        else:
            saved.append(value)
    return saved


def redirect(block: Block, old: Value, new: Value) -> None:
    """Replace the uses of a value inside one block, and leave its other uses."""
    for op in block.walk():
        if op in old.users:
            op.set_operands([new if operand is old else operand for operand in op.operands])
        op.update_fixed()
