"""Find what a forward block must keep for a backward one, which was built as though it could see its values."""

from __future__ import annotations

from newir.ir.autodiff.tracking import erase_dead
from newir.ir.builder import Builder
from newir.ir.core import Block, Value
from newir.ir.types import ListType
from newir.support.errors import GradientError


def borrowed(backward: Block, forward: Block) -> list[Value]:
    """The values of the forward block that the backward one needs, once it asks for as little as it can.

    Where it needs only a shape or an element of a list, that is taken before the forward block's last op.
    """
    erase_dead(list(backward))
    own = {*forward.args, *(result for op in forward for result in op.results)}
    for op in list(backward.walk()):
        if op.name in ("pd.shape64", "builtin.slice") and op.inputs[0] in own:
            assert op.block is not None
            op.block.remove(op)
            forward.insert(op, forward.last)
            own.add(op.result)
    start, found = Builder(backward, backward.first), []
    for value in dict.fromkeys(value for op in backward.walk() for value in op.inputs if value in own):
        if constant := value.producer("builtin.constant"):
            redirect(backward, value, start.constant(constant.attrs["value"]))
        elif isinstance(value.type, ListType):
            raise GradientError("a gradient rule reads a list whose length is not known before the run")
        else:
            found.append(value)
    return found


def redirect(block: Block, old: Value, new: Value) -> None:
    for op in block.walk():
        if op in old.users:
            op.set_operands([new if operand is old else operand for operand in op.operands])
        op.update_fixed()
