"""Layers, copies and conversions that few programs use."""

import math

import numpy as np

from newir.ir.builder import Builder
from newir.ir.types import BOOL, I64
from newir.translator.reader import OpReader
from newir.translator.table import Outputs, handler, row
from newir.translator.writer import OpWriter, Written, writer

row("add_position_encoding", "pd.add_position_encoding", x="X")
row("fused_softmax_mask", "pd.fused_softmax_mask", x="X", mask="Mask")
row("hash", "pd.hash", x="X", ignore=["@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@", "runtime_shape"])
row("nanmedian", "pd.nanmedian", x="X", outputs=["Out", "MedianIndex"])


@writer("pd.nanmedian", "pd.fused_softmax_mask")
def write_decomposed(b: Builder, op: OpWriter) -> Written:
    """2.6 has no `mode` for the one, and takes only some shapes for the other."""
    return None


@handler("transfer_dtype", ignore=["in_dtype"])
def transfer_dtype(b: Builder, op: OpReader) -> Outputs:
    return {"Out": b.cast(op.input("X"), dtype=op.dtype("out_dtype"))}


@handler("npu_identity", ignore=["format"])
def npu_identity(b: Builder, op: OpReader) -> Outputs:
    return {"out": b.assign(op.input("x"))}


@handler("full_int_array", ignore=["place"])
def full_int_array(b: Builder, op: OpReader) -> Outputs:
    return {"out": b.constant(np.array(op.ints("value"), I64), op.dtype(default=3))}


@handler("depend", ignore=["Dep"])
def depend(b: Builder, op: OpReader) -> Outputs:
    return {"Out": b.assign(op.input("X"))}


@handler("batch_fc")
def batch_fc(b: Builder, op: OpReader) -> Outputs:
    """A linear layer of its own for each slot of the first axis."""
    return {"Out": b.add(b.bmm(op.input("Input"), op.input("W")), b.unsqueeze(op.input("Bias"), [1]))}


@handler("fused_softmax_mask_upper_triangle")
def causal_softmax(b: Builder, op: OpReader) -> Outputs:
    x = op.input("X")
    is_seen = b.tril(b.full_like(x, 1, dtype=BOOL))
    return {"Out": b.where(is_seen, b.softmax(b.where(is_seen, x, -math.inf)), 0)}
