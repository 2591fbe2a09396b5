"""What `newir.static` asks of a legacy program: one whose inputs, outputs and state are chosen at each run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from newir.translator.legacy.blocks import REGION_OPS, Blocks
from newir.translator.legacy.program import LegacyOp, LegacyProgram, VarKind
from newir.translator.legacy.proto import ProgramDesc
from newir.translator.legacy.prune import TRAINING_ROLES
from newir.translator.ops.boundary import FETCH_OPS, INPUT_OPS
from newir.translator.translate import input_ops


def for_test(graph: bytes) -> bytes:
    """Without the backward and optimiser ops, and with `is_test` set. All else stays, down to the attributes' types."""
    message = ProgramDesc.FromString(graph)
    for block in message.blocks:
        for position, op in reversed(list(enumerate(block.ops))):
            attrs = {attr.name: attr for attr in op.attrs}
            if b"op_role" in attrs and attrs[b"op_role"].i & TRAINING_ROLES:
                del block.ops[position]
            elif switch := attrs.get(b"is_test"):
                setattr(switch, "i" if switch.HasField("i") else "b", True)  # old files have an integer
    return bytes(message.SerializeToString())


def used_state(program: LegacyProgram) -> list[str]:
    """The persistable variables that some op names."""
    named = {name for op in Blocks(program).reachable() for name in (*op.reads, *op.writes)}
    return [name for name in program.stored if name in named]


def unset_reads(program: LegacyProgram) -> list[str]:
    """The variables that an op reads before any can have written them."""
    blocks = Blocks(program)
    written = set[str]()
    found = dict[str, None]()

    def in_order(ops: Iterable[LegacyOp]) -> Iterator[LegacyOp]:
        for op in ops:
            yield from in_order(blocks.body(op).ops) if op.type in REGION_OPS else [op]

    for op in in_order(program.blocks[0].ops):
        found.update({name: None for name in op.reads if name not in written})
        written.update(op.writes)
    return list(found)


def required_inputs(program: LegacyProgram) -> list[str]:
    """The declared inputs, and the plain tensors that are read but that no op writes."""
    declared = [name for op in input_ops(program) for name in op.writes]
    written = {name for op in program.ops() for name in op.writes}
    free = [var for name in unset_reads(program) if name not in written and (var := program.var(name))]
    return list(dict.fromkeys([*declared, *(v.name for v in free if v.kind == VarKind.TENSOR and not v.persistable)]))


def with_boundary(program: LegacyProgram, feeds: Sequence[str], fetches: Sequence[str]) -> LegacyProgram:
    """With these inputs and outputs in place of its own."""
    top, *others = program.blocks
    ops = [
        *(LegacyOp("feed", {}, {"Out": [name]}, {"col": col}) for col, name in enumerate(feeds)),
        *(op for op in top.ops if op.type not in (*INPUT_OPS, *FETCH_OPS)),
        *(LegacyOp("fetch", {"X": [name]}, {}, {"col": col}) for col, name in enumerate(fetches)),
    ]
    return replace(program, blocks=[replace(top, ops=ops), *others])


def without_sources(program: LegacyProgram, names: Sequence[str]) -> LegacyProgram:
    """Without the ops that make these variables from others, so that they can be fed."""
    top, *others = program.blocks
    ops = [op for op in top.ops if not any(name in op.writes and name not in op.reads for name in names)]
    return replace(program, blocks=[replace(top, ops=ops), *others])
