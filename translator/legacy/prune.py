"""Keep only what some outputs need. This is also how a checkpoint's training program becomes one that predicts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from newir.translator.legacy.program import BlockRef, LegacyBlock, LegacyOp, LegacyProgram, VarKind
from newir.translator.names import require_known
from newir.translator.ops.boundary import FETCH_OPS, INPUT_OPS, SHADOW_OPS

TRAINING_ROLES = 1 | 2 | 16  # bits of `op_role`: backward, optimiser, learning rate
_MAIN_SLOTS = ("Loss", "Out", "Y", "Output", "Accuracy")


def is_checkpoint(program: LegacyProgram) -> bool:
    """`static.save` writes the program as it was built, with nothing to mark its inputs and outputs."""
    ops = program.blocks[0].ops
    is_marked = any(op.type in ("feed", *FETCH_OPS, *SHADOW_OPS) for op in ops)
    return not is_marked and bool(_unwritten_reads(program, ops))


def prune(program: LegacyProgram, outputs: Sequence[str] | None) -> LegacyProgram:
    """By default, the outputs are the results of the forward ops that lead nowhere."""
    top = program.blocks[0]
    ops = [op for op in top.ops if op.type not in (*FETCH_OPS, *SHADOW_OPS)]
    if checkpoint := is_checkpoint(program):
        ops = [op for op in ops if not isinstance(role := op.attrs.get("op_role"), int) or not role & TRAINING_ROLES]
    outputs = _loose_ends(program, ops) if outputs is None else outputs
    require_variables(program, ops, outputs)

    needed = set(outputs)
    kept = []
    entered = {0}
    for op in reversed(ops):
        nested = list(nested_ops(program, op))
        if any(name in needed for inner in nested for name in inner.writes):
            kept.append(op)
            needed.update(name for inner in nested for name in inner.reads)
            entered.update(inner.block for inner in nested)
    kept.reverse()
    end = next_index(top)
    fetches = [LegacyOp("fetch", {"X": [name]}, {}, {"col": col}, 0, end + col) for col, name in enumerate(outputs)]
    free = _unwritten_reads(program, kept + fetches) if checkpoint else []
    feeds = [LegacyOp("feed", {}, {"Out": [name]}, {"col": col}) for col, name in enumerate(free)]

    used = needed.union(*(inner.writes for op in kept for inner in nested_ops(program, op)))
    pruned = []
    for index, block in enumerate(program.blocks):
        block_ops = [*feeds, *kept, *fetches] if index == 0 else block.ops if index in entered else []
        variables = {name: var for name, var in block.vars.items() if name in used or not var.is_stored}
        pruned.append(LegacyBlock(block.parent, variables, [_for_test(op) if checkpoint else op for op in block_ops]))
    return replace(program, blocks=pruned)


def next_index(block: LegacyBlock) -> int:
    """Ops keep their numbers through a cut, so a new one takes a number that none has."""
    return max((op.index for op in block.ops), default=-1) + 1


def require_variables(program: LegacyProgram, ops: Sequence[LegacyOp], names: Sequence[str]) -> None:
    known = {name for op in ops for name in (*op.reads, *op.writes)}
    require_known(names, known, (name for block in program.blocks[1:] for op in block.ops for name in op.writes))


def _for_test(op: LegacyOp) -> LegacyOp:
    return replace(op, attrs=op.attrs | {"is_test": True}) if "is_test" in op.attrs else op


def nested_ops(program: LegacyProgram, op: LegacyOp) -> Iterator[LegacyOp]:
    """The op, then those of its blocks. Each comes once, however a damaged file links them."""
    ops = [op]
    seen = set()
    for each in ops:
        yield each
        for value in each.attrs.values():
            if isinstance(value, BlockRef) and each.block < value.index < len(program.blocks) and value not in seen:
                seen.add(value)
                ops += program.blocks[value.index].ops


def _is_plain(program: LegacyProgram, name: str) -> bool:
    var = program.var(name)
    return var is not None and var.kind == VarKind.TENSOR and not var.persistable


def _unwritten_reads(program: LegacyProgram, ops: Sequence[LegacyOp]) -> list[str]:
    written = {name for op in program.ops() for name in op.writes}
    reads = dict.fromkeys(name for op in ops for name in op.reads)
    return [name for name in reads if name not in written and _is_plain(program, name)]


def _loose_ends(program: LegacyProgram, ops: Sequence[LegacyOp]) -> list[str]:
    read = {name for op in ops for inner in nested_ops(program, op) for name in inner.reads}
    ends: list[str] = []
    for op in ops:
        written = [name for name in op.writes if _is_plain(program, name)]
        if op.type not in INPUT_OPS and read.isdisjoint(written):
            main = next((op.outputs[slot] for slot in _MAIN_SLOTS if op.outputs.get(slot)), written)
            ends += [name for name in main if name in written]
    return list(dict.fromkeys(ends))
