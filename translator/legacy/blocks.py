"""What the blocks of a legacy program mean for its variables: which are local, and which a sub-block changes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from newir.support.errors import TranslationError
from newir.support.limits import require_within
from newir.support.locks import cached_property
from newir.translator.legacy.program import BlockRef, LegacyBlock, LegacyOp, LegacyProgram

BRANCH_OPS = ("conditional_block", "conditional_block_infer")
BRANCH_GRADIENT = "conditional_block_grad"
LOOP_GRADIENT = "while_grad"
GRADIENT_OPS = (BRANCH_GRADIENT, LOOP_GRADIENT)
REGION_OPS = ("while", *BRANCH_OPS)
#: It has a body too, but changes only its outputs, so it is run as any plain op is.
STATIC_RNN = "recurrent"
_WITH_BODIES = (*REGION_OPS, STATIC_RNN)


class Blocks:
    def __init__(self, program: LegacyProgram) -> None:
        self._program = program
        self._changed: dict[LegacyOp, list[str]] = {}

    def body(self, op: LegacyOp) -> LegacyBlock:
        ref = op.attrs.get("sub_block")
        if not isinstance(ref, BlockRef) or not op.block < ref.index < len(self._program.blocks):
            raise TranslationError(f"{op.location}: sub_block must name a later block of the program, got {ref}")
        return self._program.blocks[ref.index]

    def reachable(self) -> Iterator[LegacyOp]:
        """The ops that a run may reach. Pruning can leave behind a block that no op names."""
        pending = [(self._program.blocks[0], 0)]
        seen = set()
        for block, depth in pending:
            require_within("nesting", depth, "the depth of the model's control flow")
            yield from block.ops
            for op in block.ops:
                if op.type in _WITH_BODIES:
                    if id(body := self.body(op)) in seen:
                        raise TranslationError(f"{op.location}: its sub_block belongs to another op")
                    seen.add(id(body))
                    pending.append((body, depth + 1))

    def nested(self, op: LegacyOp) -> Iterator[LegacyOp]:
        """The ops in the body of a branch or a loop, at any depth."""
        for inner in self.body(op).ops:
            yield inner
            if inner.type in _WITH_BODIES:
                yield from self.nested(inner)

    def local(self, op: LegacyOp) -> list[str]:
        """The variables that begin afresh each time the op's body does, hiding any outer ones of the same names."""
        return [name for name, var in self.body(op).vars.items() if not var.persistable]

    def changed(self, op: LegacyOp) -> list[str]:
        """The variables that an op writes. The slot `Out` of one with a body is only a hint, so the body is read."""
        if op.type not in REGION_OPS:
            return op.writes
        if op not in self._changed:
            local = set(self.local(op))
            written = dict.fromkeys(name for inner in self.body(op).ops for name in self.changed(inner))
            self._changed[op] = [name for name in written if name not in local]
        return self._changed[op]

    @cached_property
    def computed_on(self) -> set[str]:
        """The variables whose value may reach an op that does more than pass it along or hand it to the caller."""
        ops = list(self.reachable())
        sources: dict[str, list[str]] = defaultdict(list)
        pending = []
        for op in ops:
            if op.type in ("assign", "select_input") or _is_identity_scale(op):
                for name in op.writes:
                    sources[name] += op.reads
            elif op.type not in (*REGION_OPS, "fetch", "fetch_v2"):
                pending += op.reads
        found = set()
        while pending:
            found.add(name := pending.pop())
            pending += sources.pop(name, ())
        return found


def _is_identity_scale(op: LegacyOp) -> bool:
    return op.type == "scale" and len(op.reads) == 1 and (op.attrs.get("scale"), op.attrs.get("bias")) == (1, 0)
