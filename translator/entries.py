"""Find the translation of a legacy op type: in the table, or through its forward op."""

from __future__ import annotations

import newir.translator.ops  # noqa: F401  (fills the table)
from newir.translator import embedded, taping
from newir.translator.legacy.blocks import REGION_OPS, STATIC_RNN
from newir.translator.ops.boundary import FETCH_OPS, INPUT_OPS, SHADOW_OPS
from newir.translator.ops.collectives import COLLECTIVES
from newir.translator.table import TABLE, Entry

# These translate the same way whatever the types of their inputs, so they are never deferred.
ANY_TYPES = frozenset(
    [
        *REGION_OPS,
        STATIC_RNN,
        *FETCH_OPS,
        *SHADOW_OPS,
        *COLLECTIVES,
        "assert",
        "assign",
        "print",
        "select_input",
        "write_to_array",
        *taping.ENTRIES,
    ]
)


def entry_for(op_type: str) -> Entry | None:
    """A gradient op with no entry of its own goes through that of its forward op."""
    if op_type == embedded.EMBEDDED:
        return embedded.ENTRY
    if op_type in taping.ENTRIES:
        return taping.ENTRIES[op_type]
    forward = op_type.removesuffix("_grad")
    if op_type in TABLE or forward not in TABLE or forward in (*REGION_OPS, STATIC_RNN):
        return TABLE.get(op_type)
    from newir.translator.gradients import translate_gradient

    return Entry(translate_gradient, ())


def can_defer(op_type: str) -> bool:
    return entry_for(op_type) is not None and op_type not in ANY_TYPES and op_type not in INPUT_OPS
