"""LoD during translation. That of the variable `x` is an ordinary value, under the name `x@LOD`.

A tensor array has a second array there, with the LoD of each element. A handler gives an output's LoD under the key
`Out@LOD`; for the other outputs, `lod_rules.py` says whose LoD they keep.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.rules.sequences import LOD
from newir.ir.types import UNDEFINED, TensorType
from newir.translator.legacy.program import LegacyProgram
from newir.translator.reader import OpReader
from newir.translator.table import handler

#: The ops whose results have LoD though their inputs need have none. Paddle 2.6 gives none to the later detection
#: ops, which count each image's rows in an output, so theirs does not go through loops and tensor arrays.
LOD_SOURCES = frozenset(
    """collect_fpn_proposals distribute_fpn_proposals generate_proposals im2sequence lod_reset multiclass_nms
    multiclass_nms2 sequence_unpad""".split()  # noqa: SIM905
)


#: For the ops that read LoD. One that waited for its inputs' types, as `deferred.py` has it, would not be given any.
sequence_handler = partial(handler, any_dtype=True)


def uses_lod(program: LegacyProgram) -> bool:
    """Whether it has an input with LoD, or an op that makes some."""
    if any(op.type in LOD_SOURCES for op in program.ops()):
        return True
    fed = (name for op in program.blocks[0].ops if op.type in ("feed", "feed_with_place", "data") for name in op.writes)
    return any(var.lod_level for name in fed if (var := program.var(name)))


def with_lod_names(names: Sequence[str]) -> list[str]:
    return [*names, *(name + LOD for name in names)]


def is_no_lod(lod: Value) -> bool:
    """Whether it is known before the run to have no levels."""
    return lod.type == UNDEFINED or (isinstance(lod.type, TensorType) and (lod.type.shape or [None])[0] == 0)


def lods_of(op: OpReader, slot: str) -> list[Value | None]:
    """The LoD of each variable in an input slot, or None for one that is known to have none."""
    return [op.translation.lod(name) for name in op.names(slot)]


def lod_of(op: OpReader, slot: str) -> Value | None:
    return next(iter(lods_of(op, slot)), None)


def needed(op: OpReader, lod: Value | None) -> Value:
    """A LoD for an op that cannot do without, and that checks whether it fits.

    One that is missing is an error only in a run, since a caller may feed LoD to an input that does not declare it.
    """
    while lod is not None and (reshaped := lod.producer("lod.if_same_rows")):
        lod = reshaped.operand("lod")
    return lod or op.translation.no_lod


def needed_lod(op: OpReader, slot: str) -> Value:
    return needed(op, lod_of(op, slot))


def offsets_in(b: Builder, op: OpReader, slot: str, *, nested: bool = False) -> Value:
    """The offsets of an input's sequences. If it may be `nested`, those of its last level."""
    offsets: Value = b.call("lod.offsets", needed_lod(op, slot), nested=nested)
    return offsets


def lengths_in(b: Builder, lod: Value) -> Value:
    """The lengths of the last level's sequences, which are often at hand."""
    if (made := lod.producer("lod.from_lengths")) and not made.attrs["marker"]:
        return made.operand("lengths")
    lengths: Value = b.call("lod.lengths", lod)
    return lengths


def with_lod(slot: str, value: Value, lod: Value | None) -> dict[str, Value]:
    """A handler's output, with its LoD if it has any."""
    return {slot: value} if lod is None else {slot: value, slot + LOD: lod}
