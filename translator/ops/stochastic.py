"""Ops that draw random numbers."""

from typing import Any

import numpy as np

from newir.ir.builder import Builder
from newir.ir.ops.creation import batch_shape
from newir.ir.types import I32, I64
from newir.translator.ops.creation import SHAPE, batch_attrs
from newir.translator.reader import OpReader
from newir.translator.table import Mutable, Outputs, handler, row
from newir.translator.writer import OpWriter, Written, refuse, writer, written_as

row(
    "dropout",
    "pd.dropout",
    x="X",
    seed_tensor="Seed",
    p=Mutable("dropout_prob", default=0.5),
    mode="dropout_implementation",
    outputs=["Out", "Mask"],
)
row("randint", "pd.randint", shape=SHAPE)
row("randperm", "pd.randperm")
row("bernoulli", "pd.bernoulli", x="X")
row("multinomial", "pd.multinomial", x="X", num_samples=Mutable("num_samples", default=1))


def _shape(b: Builder, op: OpReader) -> Any:
    if op.type.endswith("_batch_size_like"):
        return batch_shape(b, op.input("Input"), **batch_attrs(op))
    return op.mutable(*SHAPE.slots, attr=SHAPE.attr, default=SHAPE.default)


def _common(op: OpReader) -> dict[str, Any]:
    return {"seed": op.attr("seed", 0), "dtype": op.dtype(default=5)}


@handler("gaussian_random", "gaussian_random_batch_size_like")
def gaussian(b: Builder, op: OpReader) -> Outputs:
    return {"Out": b.gaussian(_shape(b, op), mean=op.attr("mean", 0.0), std=op.attr("std", 1.0), **_common(op))}


@handler("truncated_gaussian_random")
def truncated_gaussian(b: Builder, op: OpReader) -> Outputs:
    """Before 3.x the cut is two standard deviations from the mean."""
    mean, std = op.attr("mean", 0.0), op.attr("std", 1.0)
    low, high = (op.attr("a", -2.0), op.attr("b", 2.0)) if op.release == 3 else (mean - 2 * std, mean + 2 * std)
    return {
        "Out": b.truncated_gaussian_random(shape=op.ints("shape"), mean=mean, std=std, a=low, b=high, **_common(op))
    }


@handler("uniform_random", "uniform_random_batch_size_like")
def uniform(b: Builder, op: OpReader) -> Outputs:
    """The `diag_*` attributes set that many elements, each `diag_step` + 1 after the last, to one value."""
    bounds = op.mutable(attr="min", default=-1.0), op.mutable(attr="max", default=1.0)
    out = b.uniform(_shape(b, op), *bounds, **_common(op))
    count = op.attr("diag_num", 0)
    step = op.attr("diag_step", 0)
    value = op.attr("diag_val", 1.0)
    if count > 0:
        index = b.arange(*np.array([[0], [count * (step + 1)], [step + 1]], I64))
        values = b.full(shape=[count], value=value, dtype=out.tensor.dtype)
        out = b.reshape(b.scatter(b.reshape(out, [-1]), index, values, wrap=False), b.shape64(out))
    return {"Out": out}


@handler("seed", ignore=["deterministic", "rng_name"])
def seed(b: Builder, op: OpReader) -> Outputs:
    """A seed for `dropout`: the given one or, for 0, a drawn one."""
    given = op.attr("seed", 0)
    return {"Out": b.constant([given], I32) if given else b.randint([1], low=1, high=2**31, dtype=I32)}


written_as("gaussian_random", "pd.gaussian", shape=SHAPE)
written_as("uniform_random", "pd.uniform", shape=SHAPE, min=Mutable("min"), max=Mutable("max"))


@writer("pd.truncated_gaussian_random")
def write_truncated_gaussian(b: Builder, op: OpWriter) -> Written:
    mean, std, low, high = (op.attrs[name] for name in ("mean", "std", "a", "b"))
    refuse(not np.allclose([low, high], [mean - 2 * std, mean + 2 * std]), "cut but at two standard deviations")
    return op.form("truncated_gaussian_random", ignore=["a", "b"])
