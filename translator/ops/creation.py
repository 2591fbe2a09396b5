"""Tensors made from nothing but a shape."""

from typing import Any

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.types import BOOL, F32, F64, I32, I64, DType
from newir.support.errors import OpError
from newir.translator.legacy.program import DTYPE_CODES
from newir.translator.reader import OpReader
from newir.translator.table import Mutable, Outputs, handler, row
from newir.translator.writer import Form, OpWriter, Written, refuse, writer, written_as

SHAPE = Mutable("shape", ["ShapeTensor", "ShapeTensorList[]"], [])

row("range", "pd.arange", start="Start", end="End", step="Step", dtype=None)
row("logspace", "pd.logspace", start="Start", stop="Stop", num="Num", base="Base")
row("empty", "pd.empty", shape=SHAPE)
row("fill_any_like", "pd.full_like", x="X", value=Mutable("value", default=0.0))


def fill_value(op: OpReader, dtype: DType | None) -> int | float:
    """`str_value` wins, since `value` is a float32, which loses large integers."""
    value = op.attr("value", 0.0)
    text = op.attr("str_value", "").strip()
    if not text:
        return float(value)
    if text.lower() in ("true", "false"):
        return bool(text.lower() == "true")
    try:
        number = float(text)
    except ValueError:
        raise OpError(f"str_value is not a number: {text!r}") from None
    # From 2.x on the text is read as a float64. Where that would overflow an int64, the digits are kept.
    exact = dtype is not None and dtype.kind in "iu" and (op.release == 1 or abs(number) >= 2**63)
    return int(text) if exact and text.lstrip("+-").isdecimal() and abs(number) <= 2**64 else number


@handler("fill_constant", ignore=["place_type"])
def fill_constant(b: Builder, op: OpReader) -> Outputs:
    dtype = op.dtype(default=5)
    shape = op.mutable("ShapeTensor", "ShapeTensorList[]", attr="shape", default=[])
    number = fill_value(op, dtype)
    tensor = op.optional("ValueTensor")
    if tensor or isinstance(shape, Value):
        return {"Out": b.full_with_tensor(tensor or number, shape, dtype=dtype)}
    return {"Out": b.full(shape=shape, value=number, dtype=dtype)}


def batch_attrs(op: OpReader) -> dict[str, Any]:
    """How a `*_batch_size_like` op finds its shape."""
    return {"shape": op.ints("shape")} | {name: op.attr(name, 0) for name in ("input_dim_idx", "output_dim_idx")}


@handler("fill_constant_batch_size_like")
def fill_constant_batch_size_like(b: Builder, op: OpReader) -> Outputs:
    dtype = op.dtype(default=5)
    return {
        "Out": b.full_batch_size_like(op.input("Input"), dtype=dtype, value=fill_value(op, dtype), **batch_attrs(op))
    }


def listed_values(op: OpReader) -> list[Any]:
    """Newer files have one attribute for the elements, and older ones an attribute for each element type."""
    kinds = ("", "bool_", "int32_", "int64_", "fp16_", "fp32_", "fp64_")
    lists = [op.attr(f"{kind}values", []) for kind in kinds]
    return next(filter(None, lists), [])


@handler("assign_value")
def assign_value(b: Builder, op: OpReader) -> Outputs:
    return {"Out": b.assign_value(shape=op.ints("shape"), dtype=op.dtype(), values=listed_values(op))}


@handler("fill")
def fill(b: Builder, op: OpReader) -> Outputs:
    return {"Out": b.assign_value(shape=op.ints("shape"), dtype=op.dtype(default=5), values=op.attr("value"))}


@handler("fill_zeros_like", "fill_zeros_like2")
def fill_zeros_like(b: Builder, op: OpReader) -> Outputs:
    return {"Out": b.full_like(op.input("X"), 0, dtype=op.dtype())}


@handler("fill_any", ignore=["value_int"])
def fill_any(b: Builder, op: OpReader) -> Outputs:
    """Older files hold the value twice, as `value_float` and as `value_int`."""
    x = op.input("X")
    value = op.mutable(attr="value", default=op.attr("value_float", 0.0))
    return {"Out": b.fill(x, op.mutable(attr="value_int", default=value) if x.tensor.kind in "iu" else value)}


@handler("linspace")
def linspace(b: Builder, op: OpReader) -> Outputs:
    """In 1.x the result has the element type of its bounds."""
    start, stop, number = map(op.input, ("Start", "Stop", "Num"))
    if (dtype := op.dtype()) is None:
        return {"Out": b.cast_like(b.linspace(start, stop, number, dtype=F64), start)}
    return {"Out": b.linspace(start, stop, number, dtype=dtype)}


_VALUE_LISTS = {"bool": "bool", "int32": "int32", "int64": "int64", "float32": "fp32", "float64": "fp64"}


def _fits_text(number: float | None) -> bool:
    """`fill_constant` reads its text as a float64."""
    return number is not None and (not isinstance(number, int) or abs(number) <= 2**53)


def _filling(number: float, dtype: DType) -> dict[str, Any]:
    refuse(isinstance(number, complex), "complex constants")
    exact = int(number) if dtype.kind in "iu" else int(bool(number)) if dtype.kind == "b" else float(number)
    return {"value": exact, "str_value": repr(exact), "dtype": DTYPE_CODES[dtype]}


@writer("pd.full")
def write_full(b: Builder, op: OpWriter) -> Written:
    if not _fits_text(op.attrs["value"]):
        return b.full_with_tensor(b.constant([op.attrs["value"]]), op.attrs["shape"], dtype=op.attrs["dtype"])
    return Form("fill_constant", {}, {"shape": op.attrs["shape"], **_filling(op.attrs["value"], op.attrs["dtype"])})


@writer("pd.full_with_tensor")
def write_full_with_tensor(b: Builder, op: OpWriter) -> Written:
    value = op["value"]
    dtype = op.attrs["dtype"]
    if _fits_text(value.tensor.item):
        return op.form("fill_constant", shape=SHAPE, ignore=["value"], given=_filling(value.tensor.item, dtype))
    return op.form("fill_constant", shape=SHAPE, value="ValueTensor", operands={"value": b.cast(value, dtype=dtype)})


@writer("pd.full_like")
def write_full_like(b: Builder, op: OpWriter) -> Written:
    """`fill_any_like` holds its value as a float32, and refuses one that is not finite."""
    number = op["value"].tensor.item
    dtype = op.results[0].tensor.dtype
    if number is not None and abs(number) <= 2**24 and (dtype is None or dtype == F32 or number == int(number)):
        return op.as_row("fill_any_like")
    return b.full_with_tensor(op["value"], b.shape(op["x"]), dtype=dtype)


@writer("builtin.constant")
def write_constant(b: Builder, op: OpWriter) -> Written:
    array = op.attrs["value"]
    refuse(array.dtype.kind == "c", "complex constants")
    if array.size <= 1 and all(map(_fits_text, array.ravel().tolist())):
        return b.full(shape=array.shape, value=array.item() if array.size else 0, dtype=array.dtype)
    if array.dtype.name not in _VALUE_LISTS:
        return b.cast(b.constant(array, F32 if array.dtype.kind == "f" else I64), dtype=array.dtype)
    values = array.astype(I32 if array.dtype == BOOL else array.dtype).ravel().tolist()
    attrs = {
        "shape": array.shape,
        "dtype": DTYPE_CODES[array.dtype],
        f"{_VALUE_LISTS[array.dtype.name]}_values": values,
    }
    return Form("assign_value", {}, attrs)


@writer("pd.arange")
def write_arange(b: Builder, op: OpWriter) -> Written:
    """The legacy op has the element type of its bounds."""
    dtype = op.results[0].tensor.dtype
    bounds = {slot: op[slot.lower()] for slot in ("Start", "End", "Step")}
    if dtype is not None:
        bounds = {slot: x if x.tensor.dtype == dtype else b.cast(x, dtype=dtype) for slot, x in bounds.items()}
    return Form("range", bounds, {})


@writer("pd.cast_like")
def write_cast_like(b: Builder, op: OpWriter) -> Written:
    return b.cast(op["x"], dtype=op["like"].tensor.dtype)


written_as("linspace", "pd.linspace", start="Start", stop="Stop", number="Num")
