"""Reductions and running sums."""

from typing import Any

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.types import I32
from newir.support.errors import require
from newir.translator.legacy.program import DTYPE_CODES
from newir.translator.reader import OpReader
from newir.translator.releases import never_0d
from newir.translator.table import Attr, Mutable, Outputs, handler, row
from newir.translator.writer import OpWriter, Written, writer

row("cumsum", "pd.cumsum", x="X", axis=Mutable("axis", default=-1))
row("cumprod", "pd.cumprod", x="X")
row("cummax", "pd.cummax", x="x", outputs=["out", "indices"])
row("cummin", "pd.cummin", x="x", outputs=["out", "indices"])
row("logcumsumexp", "pd.logcumsumexp", x="X")
row("logsumexp", "pd.logsumexp", x="X", axis=Attr("axis", (0,)))


def reduced_axes(op: OpReader) -> Any:
    """`reduce_all` overrides `dim`, which 1.x writes as [0] beside it."""
    axes = op.mutable("AxisTensor", "AxisTensorList[]", attr="dim", default=[0])
    return [] if op.attr("reduce_all", False) else axes


@handler("reduce_sum", ignore=["in_dtype"])
def reduce_sum(b: Builder, op: OpReader) -> Outputs:
    x = op.input("X")
    dtype = op.dtype("out_dtype")
    if dtype is None and op.release == 1:  # later releases sum int32 as int64
        dtype = x.tensor.dtype
    return {"Out": never_0d(b, op, b.sum(x, reduced_axes(op), dtype=dtype, keepdim=op.attr("keep_dim", False)))}


_REDUCTIONS = {f"reduce_{name}": f"pd.{name}" for name in ("mean", "max", "min", "prod")}
_REDUCTIONS |= {"reduce_amax": "pd.max", "reduce_amin": "pd.min"}  # for axes that are known only in the run


@handler(*_REDUCTIONS, ignore=["in_dtype", "out_dtype"])
def reduce(b: Builder, op: OpReader) -> Outputs:
    axes = reduced_axes(op)
    shares_ties = op.type in ("reduce_amax", "reduce_amin") and not isinstance(axes, Value)
    name = op.type.replace("reduce_", "pd.") if shares_ties else _REDUCTIONS[op.type]
    out = b.call(name, op.input("X"), axis=axes, keepdim=op.attr("keep_dim", False))
    return {"Out": never_0d(b, op, out)}


@handler("reduce_all", "reduce_any", ignore=["in_dtype", "out_dtype"])
def reduce_logical(b: Builder, op: OpReader) -> Outputs:
    axes = reduced_axes(op)
    if isinstance(axes, Value):
        axes = axes.tensor.contents
        require(axes is not None, "the axes must be known before the run")
    out = b.call(op.type.replace("reduce_", "pd."), op.input("X"), axis=axes, keepdim=op.attr("keep_dim", False))
    return {"Out": never_0d(b, op, out)}


@handler("mean")
def mean(b: Builder, op: OpReader) -> Outputs:
    return {"Out": never_0d(b, op, b.mean_all(op.input("X")))}


@writer("pd.sum", "pd.mean", "pd.max", "pd.min", "pd.prod")
def write_reduction(b: Builder, op: OpWriter) -> Written:
    given: dict[str, Any] = {"reduce_all": op.attrs.get("reduce_all", False) or op["axis"].tensor.size == 0}
    if given["reduce_all"]:
        given["dim"] = [0]
    if op.attrs.get("dtype") is not None and (dtype := op["x"].tensor.dtype) is not None:
        given["in_dtype"] = DTYPE_CODES[dtype]
    return op.form(
        op.name.replace("pd.", "reduce_"),
        x="X",
        axis=Mutable("dim"),
        keepdim="keep_dim",
        dtype="out_dtype",
        given=given,
    )


@writer("pd.all", "pd.any")
def write_logical(b: Builder, op: OpWriter) -> Written:
    axes = op.attrs["axis"]
    return op.form(
        op.name.replace("pd.", "reduce_"),
        x="X",
        keepdim="keep_dim",
        ignore=["axis"],
        given={"dim": axes or [0], "reduce_all": not axes},
    )


@writer("pd.reduce_as")
def write_reduce_as(b: Builder, op: OpWriter) -> Written:
    """An axis that may or may not be broadcast is split in two: a part to sum, and a part to keep."""
    x, target = op["x"], op["target"]
    extra = x.tensor.rank - target.tensor.rank
    x = b.sum(x, list(range(extra)), dtype=x.tensor.dtype) if extra else x
    for axis, (have, want) in enumerate(zip(x.tensor.dims, target.tensor.dims)):
        if want is None and have != 1:
            sizes, kept = (b.elements(b.split_with_num(b.shape(each), 0, num=x.tensor.rank)) for each in (x, target))
            one = b.constant([1], I32)
            parts = [b.where(b.equal(kept[axis], one), sizes[axis], one), kept[axis]]
            x = b.sum(b.reshape(x, [*sizes[:axis], *parts, *sizes[axis + 1 :]]), [axis], dtype=x.tensor.dtype)
        elif want == 1 and have != 1:
            x = b.sum(x, [axis], dtype=x.tensor.dtype, keepdim=True)
    return x
