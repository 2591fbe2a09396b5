"""Rewrites that are never worse, and leave later passes fewer forms to match."""

from __future__ import annotations

from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.passes import regions
from newir.ir.rewriter import apply_patterns, pattern


@pattern("pd.assign")
def drop_assign(b: Builder, op: Operation) -> Value:
    """Values never change, so a copy is the value itself."""
    return op.operand("x")


@pattern("pd.cast")
def drop_cast(b: Builder, op: Operation) -> Value | None:
    x = op.operand("x")
    return x if x.tensor.dtype is not None and x.tensor.dtype == op.attrs["dtype"] else None


@pattern("pd.scale")
def drop_scale(b: Builder, op: Operation) -> Value | None:
    """Exporters put one of these before each fetch."""
    return op.operand("x") if op.operand("scale").tensor.item == 1 and op.attrs["bias"] == 0 else None


@pattern("pd.dropout")
def inference_dropout(b: Builder, op: Operation) -> Value | None:
    """Outside training, dropout is at most a scale."""
    probability = op.operand("p").tensor.item
    if not op.attrs["is_test"] or op.results[1].users or probability is None:
        return None
    return b.scale(op.operand("x"), 1.0 if op.attrs["mode"] == "upscale_in_train" else 1.0 - probability)


@pattern("pd.transpose")
def merge_transposes(b: Builder, outer: Operation) -> Value | None:
    """Two transposes in a row are one, and the identity is none."""
    x = outer.operand("x")
    perm = outer.attrs["perm"]
    if perm == tuple(range(len(perm))):
        return x
    if inner := x.producer("pd.transpose"):
        return b.transpose(inner.operand("x"), perm=[inner.attrs["perm"][axis] for axis in perm])
    return None


@pattern("pd.reshape")
def drop_reshape(b: Builder, op: Operation) -> Value | None:
    x = op.operand("x")
    return x if x.tensor.size and x.tensor.shape == op.result.tensor.shape else None


@pattern("builtin.slice")
def slice_of_combine(b: Builder, op: Operation) -> Value | None:
    combine = op.operand("list").producer("builtin.combine")
    return combine.operands[op.attrs["index"]] if combine else None


@pattern("pd.shape64")
def shape_of_blank(b: Builder, op: Operation) -> Value | None:
    blank = op.inputs[0].producer("builtin.blank")
    return blank.inputs[0] if blank and blank.inputs[0].type == op.result.type else None


PATTERNS = [
    shape_of_blank,
    drop_assign,
    drop_cast,
    drop_scale,
    inference_dropout,
    merge_transposes,
    drop_reshape,
    slice_of_combine,
]


def canonicalize(program: Program) -> None:
    apply_patterns(program, [*PATTERNS, *regions.PATTERNS])
