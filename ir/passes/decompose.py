"""Rewrite composite ops into ops that have a kernel."""

from __future__ import annotations

from newir.ir.builder import Builder
from newir.ir.core import Operation, Program
from newir.ir.rewriter import Replacement, apply_patterns, pattern
from newir.ir.types import is_vague
from newir.support.errors import OpError


@pattern(lambda definition: definition.expand is not None and definition.compute is None)
def expand_op(b: Builder, op: Operation) -> Replacement:
    assert op.definition.expand is not None
    if any(is_vague(operand.type) for operand in op.inputs):
        return None
    try:
        found: Replacement = op.definition.expand(b, *op.operands, **op.attrs)
    except OpError as error:
        raise OpError(f"{op.location or op.name}: {error}") from error
    return found


def decompose(program: Program) -> None:
    """Expand each op that is declared by a decomposition alone.

    One with an operand of unknown rank or element type stays, and `Reference` expands it when it runs.
    """
    apply_patterns(program, [expand_op])
