"""The ops that `legacy/region_gradients.py` adds to a program. Paddle has none of them."""

from __future__ import annotations

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.rules.sequences import LOD
from newir.ir.types import UNDEFINED, ArrayType
from newir.translator.legacy.program import VarKind
from newir.translator.lod import lod_of, with_lod
from newir.translator.reader import OpReader
from newir.translator.table import Entry, Outputs

PUSH = "newir_push"
PEEK = "newir_peek"
GRADIENT_OR_ZEROS = "newir_gradient_or_zeros"


def value_if_any(op: OpReader, slot: str) -> Value | None:
    """An input that may never have been written."""
    value = next(map(op.translation.find, op.names(slot)), None)
    return None if value is None or value.type == UNDEFINED else value


def _push(b: Builder, op: OpReader) -> Outputs:
    translation = op.translation
    x = value_if_any(op, "X")
    outputs = {"Out": b.call("cf.push", op.input("Tape"), x or b.undefined())}
    if translation.uses_lod:
        missing = translation.empty_array if x and isinstance(x.type, ArrayType) else translation.no_lod
        lod = (lod_of(op, "X") or missing) if x else b.undefined()
        outputs["Out" + LOD] = b.call("cf.push", lod_of(op, "Tape") or translation.empty_array, lod)
    return outputs


def _peek(b: Builder, op: OpReader) -> Outputs:
    tape = op.input("Tape")
    lods = lod_of(op, "Tape")
    position = op.input("I")
    nested = op.output("Out").kind == VarKind.TENSOR_ARRAY
    if tape.type == ArrayType(None) and not nested:  # such as scratch space of Paddle's kernels
        return {}
    entry = b.call("cf.peek", tape, position, nested=nested)
    return with_lod("Out", entry, lods and b.call("cf.peek", lods, position, nested=nested))


def _gradient_or_zeros(b: Builder, op: OpReader) -> Outputs:
    """`Grad` if it has a value, and otherwise the gradient of `Like` that adds nothing."""
    gradient, like = value_if_any(op, "Grad"), value_if_any(op, "Like")
    if gradient is not None:
        return with_lod("Out", gradient, lod_of(op, "Grad"))
    if like is None:
        return {"Out": b.undefined()}
    if isinstance(like.type, ArrayType):
        return {"Out": b.create_array()}
    return with_lod("Out", b.full_like(like, 0), lod_of(op, "Like"))


ENTRIES = {PUSH: Entry(_push, ()), PEEK: Entry(_peek, ()), GRADIENT_OR_ZEROS: Entry(_gradient_or_zeros, ())}
