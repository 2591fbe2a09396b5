"""Compute once, before a loop, what every trip would compute alike."""

from __future__ import annotations

from newir.ir.core import Program


def hoist_invariants(program: Program) -> None:
    """Move the pure ops that read nothing of a loop's own to just before it.

    The loop must be sure to make a trip, since an op may fail on operands that no trip would have given it.
    """
    loops = [op for op in program.walk() if op.name == "pd.while" and op.inputs[0].tensor.item is True]
    for loop in reversed(loops):  # the inner ones first
        body = loop.regions[0].block
        assert loop.block is not None
        for op in body:
            if op.definition.pure and not op.regions and all(value.block is not body for value in op.inputs):
                body.remove(op)
                loop.block.insert(op, loop)
