"""Rewrite each `conditional_block_grad` as a plain branch, which both executors already run.

Paddle keeps the scope of a forward branch for its gradient to read. Here the variables that are read move out of the
branch, and so become its results.
"""

from __future__ import annotations

from dataclasses import replace

from newir.support.errors import TranslationError, UnsupportedError
from newir.translator.legacy.blocks import BRANCH_GRADIENT, Blocks
from newir.translator.legacy.program import EMPTY, GRAD, LegacyBlock, LegacyOp, LegacyProgram

_FILLS = ("fill_any_like", "fill_zeros_like")


def plain_branches(program: LegacyProgram) -> LegacyProgram:
    copy = replace(program, blocks=[replace(b, vars=dict(b.vars), ops=list(b.ops)) for b in program.blocks])
    blocks = Blocks(copy)
    forward = {name: op for op in copy.ops() if op.type == "conditional_block" for name in op.outputs.get("Scope", ())}
    gradients = [op for op in copy.ops() if op.type == BRANCH_GRADIENT]
    read = {name for op in gradients for inner in blocks.body(op).ops for name in inner.reads}
    for op in sorted(gradients, key=lambda op: -op.block):  # the inner ones first
        if (partner := forward.get(next(iter(op.inputs.get("Scope", ())), ""))) is None:
            raise UnsupportedError(f"{op.location}: newir needs the forward branch in the same program")
        _move_out(partner, blocks.body(partner), copy.blocks[0], read)
        ops = copy.blocks[op.block].ops
        _fill_inside(op, ops, blocks.body(op))
        ops[ops.index(op) : ops.index(op) + 1] = _as_branch(op, blocks)
    return copy


def _move_out(op: LegacyOp, body: LegacyBlock, top: LegacyBlock, read: set[str]) -> None:
    written = {name for inner in body.ops for name in inner.writes}
    for name in [name for name, var in body.vars.items() if name in read and name in written and not var.persistable]:
        if name in top.vars:
            raise UnsupportedError(f"{op.location}: its gradient reads {name!r}, a name that another block has too")
        top.vars[name] = body.vars.pop(name)


def _fill_inside(op: LegacyOp, ops: list[LegacyOp], body: LegacyBlock) -> None:
    """A result with no gradient gets zeros of its shape, which it has only if the branch was taken."""
    pairs = [([x], [y]) for x, y in zip(op.inputs.get("Out", ()), op.inputs.get("Out" + GRAD, ()))]
    for fill in [each for each in ops if each.type in _FILLS and (each.reads, each.writes) in pairs]:
        ops.remove(fill)
        body.ops.insert(0, fill)


def _as_branch(op: LegacyOp, blocks: Blocks) -> list[LegacyOp]:
    """Each input's gradient is zeros, unless the body runs and leaves it under the input's name and `@GRAD`."""

    def copy(op_type: str, source: str, target: str, block: int = op.block) -> LegacyOp:
        return LegacyOp(op_type, {"X": [source]}, {"Out": [target]}, {}, block, op.index)

    inputs, gradients = op.inputs.get("Input", []), op.outputs.get("Input" + GRAD, [])
    if gradients and len(gradients) != len(inputs):
        raise TranslationError(f"{op.location}: Input has {len(inputs)} variables, but {len(gradients)} gradients")
    body = blocks.body(op)
    written = {name for inner in body.ops for name in blocks.changed(inner)}
    before, after = [], []
    for name, gradient in zip(inputs, gradients):
        if gradient != EMPTY:
            result = f"{gradient}@BRANCH@{op.block}@{op.index}"  # the body may hide the gradient's own name
            body_index = op.attrs["sub_block"].index
            before.append(copy("fill_zeros_like", name, result))
            body.ops += [copy("assign", name + GRAD, result, body_index)] * (name + GRAD in written)
            after.append(copy("assign", result, gradient))
    reads = {slot: op.inputs.get(slot, []) for slot in ("Cond", "Input")}
    return [*before, replace(op, type="conditional_block", inputs=reads, outputs={}), *after]
