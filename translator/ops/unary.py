"""Functions of one tensor, element by element."""

from newir.ir.builder import Builder
from newir.ir.types import F32, F64
from newir.translator.legacy.program import BFLOAT16, DTYPE_CODES
from newir.translator.reader import OpReader
from newir.translator.table import Mutable, Outputs, Row, handler, row
from newir.translator.writer import Form, OpWriter, Written, refuse, writer, written_as

_PLAIN = """abs acos acosh angle as_complex as_real asin asinh assign atan atanh ceil conj cos cosh erf expm1
    floor imag lgamma log log10 log1p log2 real reciprocal rsqrt sign sin sinh sqrt square tan tanh trunc"""

for _name in _PLAIN.split():
    row(_name, f"pd.{_name}", x="X")

row("clip", "pd.clip", x="X", min=Mutable("min", ["Min"]), max=Mutable("max", ["Max"]))
row("increment", "pd.increment", x="X", value="step")
row("polygamma", "pd.polygamma", x="x", outputs=["out"])
row("scale", "pd.scale", x="X", scale=Mutable("scale", ["ScaleTensor"], 1.0))


class _Cast(Row):
    """NumPy has no bfloat16, so a rounded float32 stands for one."""

    def __call__(self, b: Builder, op: OpReader) -> Outputs:
        if op.attr("out_dtype") == BFLOAT16:
            return {"Out": b.round_bfloat16(b.cast(op.input("X"), dtype=F32), truncates=op.release < 3)}
        return super().__call__(b, op)


handler("cast", ignore=["in_dtype"])(_Cast("pd.cast", {"x": "X", "dtype": "out_dtype"}, ["Out"]))


@handler("round")
def round_(b: Builder, op: OpReader) -> Outputs:
    ties = "even" if op.release == 3 else "away"
    return {"Out": b.round(op.input("X"), decimals=op.attr("decimals", 0), ties=ties)}


@handler("pow")
def pow_(b: Builder, op: OpReader) -> Outputs:
    x = op.input("X")
    factor = op.mutable("FactorTensor", attr="factor", default=1.0)
    if isinstance(factor, (int, float)):
        return {"Out": b.pow(x, y=factor)}
    return {"Out": b.elementwise_pow(x, b.full_like(x, factor))}


@handler("exp")
def exp(b: Builder, op: OpReader) -> Outputs:
    """Integers give float32, but stay integers in 1.x."""
    x = op.input("X")
    if op.release == 1 and x.tensor.kind == "i":
        return {"Out": b.cast(b.exp(b.cast(x, dtype=F64)), dtype=x.tensor.dtype)}
    return {"Out": b.exp(x)}


@handler("digamma")
def digamma(b: Builder, op: OpReader) -> Outputs:
    return {"Out": b.digamma(op.input("X"), nan_at_zero=op.release < 3)}


written_as("exp", "pd.exp", x="X")
written_as("pow", "pd.pow", x="X", y="factor")


@writer("pd.cast")
def write_cast(b: Builder, op: OpWriter) -> Written:
    if (dtype := op["x"].tensor.dtype) is not None and dtype == op.attrs["dtype"]:
        return op["x"]
    return op.as_row("cast", given={"in_dtype": DTYPE_CODES[F32 if dtype is None else dtype]})


@writer("pd.digamma")
def write_digamma(b: Builder, op: OpWriter) -> Written:
    """2.6 gives NaN at zero, and takes no integers."""
    x = op["x"]
    if op.attrs["nan_at_zero"] and x.tensor.kind not in "iub":
        return Form("digamma", {"X": x}, {})
    x = b.cast(x, dtype=F32) if x.tensor.kind in "iub" else x
    out = b.digamma(x, nan_at_zero=True)
    return out if op.attrs["nan_at_zero"] else b.where(b.less_equal(b.abs(x), 0), b.scale(b.reciprocal(x), -1), out)


@writer("pd.round", "pd.rint")
def write_round(b: Builder, op: OpWriter) -> Written:
    """2.6 rounds halves away from zero, and only to whole numbers."""
    x = op["x"]
    ties = op.attrs.get("ties", "even")
    if x.tensor.kind in "iu":
        refuse(op.attrs.get("decimals", 0) < 0, "rounding of integers")
        return x
    if decimals := op.attrs.get("decimals"):
        return b.divide(b.round(b.multiply(x, 10.0**decimals), ties=ties), 10.0**decimals)
    if ties == "away":
        return Form("round", {"X": x}, {})
    away = b.round(x, ties="away")
    even = b.scale(b.round(b.scale(x, 0.5), ties="away"), 2.0)
    return b.where(b.less_than(b.abs(b.subtract(x, away)), 0.5), away, even)
