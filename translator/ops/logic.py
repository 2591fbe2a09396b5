"""Tests of a tensor's elements, and selection by a mask. Plain comparisons are in `binary`."""

from functools import reduce
from typing import Any

from newir.ir.builder import Builder
from newir.ir.regions import build_if
from newir.ir.types import BOOL, F64
from newir.support.errors import OpError
from newir.translator.reader import OpReader
from newir.translator.releases import equality_tolerance, never_0d, promoted
from newir.translator.table import Outputs, handler, row
from newir.translator.writer import Form, OpWriter, Written, writer

for _name in ("isfinite", "isinf", "isnan"):
    row(f"{_name}_v2", f"pd.{_name}", x="X")

row("bitwise_not", "pd.bitwise_not", x="X")
row("logical_not", "pd.logical_not", x="X")


@handler("equal_all")
def equal_all(b: Builder, op: OpReader) -> Outputs:
    x = op.input("X")
    return {"Out": b.equal_all(x, op.input("Y"), tolerance=equality_tolerance(op, x))}


@handler("where")
def where(b: Builder, op: OpReader) -> Outputs:
    return {"Out": b.where(op.input("Condition"), *promoted(b, op, op.input("X"), op.input("Y")))}


@handler("isfinite", "isinf", "isnan")
def overflow(b: Builder, op: OpReader) -> Outputs:
    """The v1 ops give one answer for the whole tensor."""
    each = b.call(f"pd.{op.type}", op.input("X"))
    return {"Out": b.reshape(b.all(each) if op.type == "isfinite" else b.any(each), [1])}


def _tolerance(op: OpReader, name: str, default: float) -> Any:
    """From 2.0 on the attribute is text, to keep a double's digits."""
    value = op.mutable(name.title(), attr=name, default=default)
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        raise OpError(f"the attribute {name} must be a number, got {value!r}") from None


@handler("isclose", "allclose")
def close(b: Builder, op: OpReader) -> Outputs:
    operands = op.input("Input"), op.input("Other"), _tolerance(op, "rtol", 1e-5), _tolerance(op, "atol", 1e-8)
    return {"Out": never_0d(b, op, b.call(f"pd.{op.type}", *operands, equal_nan=op.attr("equal_nan", False)))}


@writer("pd.where")
def write_where(b: Builder, op: OpWriter) -> Written:
    """The legacy op does not broadcast."""
    operands = op.operation.inputs
    shape = op.results[0].tensor.shape
    if shape is None or None in shape or any(each.tensor.shape != shape for each in operands):
        zeros = reduce(b.logical_or, [b.full_like(each, 0, dtype=BOOL) for each in operands])
        operands = [b.logical_or(operands[0], zeros), *(b.expand(each, b.shape(zeros)) for each in operands[1:])]
    return Form("where", dict(zip(("Condition", "X", "Y"), operands)), {})


@writer("pd.equal_all")
def write_equal_all(b: Builder, op: OpWriter) -> Written:
    """2.6 allows floating-point numbers a tolerance. What passes with it has equal shapes, and is compared again."""
    x, y = op["x"], op["y"]
    if x.tensor.kind == "f" and not op.attrs["tolerance"]:
        close = b.equal_all(x, y, tolerance=1e-8)
        return list(build_if(b, close, lambda b: [b.all(b.equal(x, y))], lambda _: [close]))
    return op.form("equal_all", x="X", y="Y", ignore=["tolerance"])


@writer("pd.isclose", "pd.allclose")
def write_close(b: Builder, op: OpWriter) -> Written:
    tolerances = {name.title(): b.cast(b.reshape(op[name], [1]), dtype=F64) for name in ("rtol", "atol")}
    return Form(op.name.removeprefix("pd."), {"Input": op["x"], "Other": op["y"], **tolerances}, op.attrs)


@writer("pd.where_less")
def write_where_less(b: Builder, op: OpWriter) -> Written:
    return b.where(b.less_than(op["left"], op["right"]), op["x"], op["y"])
