"""Functions of several tensors, element by element."""

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.ops.binary import aligned_shape
from newir.ir.types import F32, TensorType, compatible
from newir.support.errors import require
from newir.translator.reader import OpReader
from newir.translator.releases import equality_tolerance, promoted
from newir.translator.table import Outputs, handler, row
from newir.translator.writer import Form, OpWriter, Written, writer, written_as

_SAME_NAME = """less_than less_equal greater_than greater_equal logical_and logical_or logical_xor
    bitwise_and bitwise_or bitwise_xor elementwise_pow"""
_BINARY = {name: f"pd.{name}" for name in _SAME_NAME.split()} | {
    "elementwise_add": "pd.add",
    "elementwise_sub": "pd.subtract",
    "elementwise_mul": "pd.multiply",
    "elementwise_div": "pd.divide",
    "elementwise_max": "pd.maximum",
    "elementwise_min": "pd.minimum",
    "elementwise_fmax": "pd.fmax",
    "elementwise_fmin": "pd.fmin",
    "elementwise_heaviside": "pd.heaviside",
    "grad_add": "pd.add",
    "minus": "pd.subtract",
}

row("complex", "pd.complex", real="X", imag="Y")
row("lerp", "pd.lerp", x="X", y="Y", weight="Weight")
row("sum", "pd.add_n", inputs="X")


@handler("add_n")
def add_n(b: Builder, op: OpReader) -> Outputs:
    """Paddle 3's name for `sum`, met with the slots of either."""
    out = b.add_n(op.inputs("X") + op.inputs("inputs"))
    return {"Out": out, "out": out}


def _lined_up(b: Builder, x: Value, rank: int, axis: int) -> Value:
    surplus = x.tensor.rank - len(aligned_shape(x.tensor.dims, rank, axis))
    if surplus > 0:
        return b.reshape(x, [0] * (rank - axis))
    return b.unsqueeze(x, [-1] * -surplus) if surplus and x.tensor.rank else x


def _drops_trailing_ones(op: OpReader, x: TensorType, y: TensorType) -> bool:
    """Between operands of equal rank, only 1.x and the comparisons do."""
    return (op.release == 1 or not op.type.startswith("elementwise_")) and y.dims[-1:] == (1,) and x.dims != y.dims


def _operands(b: Builder, op: OpReader) -> tuple[Value, Value]:
    """`axis` lines up the operand of lower rank with that axis of the other. Trailing ones make that NumPy's rule."""
    x, y = promoted(b, op, op.input("X"), op.input("Y"))
    axis = op.attr("axis", -1)
    if axis == -1:
        return x, y
    if x.tensor.shape is None or y.tensor.shape is None:
        x, y = b.call("pd.align", x, y, axis=axis)
        return x, y
    if x.tensor.rank < y.tensor.rank:
        return _lined_up(b, x, y.tensor.rank, axis), y
    if x.tensor.rank == y.tensor.rank and axis and not _drops_trailing_ones(op, x.tensor, y.tensor):
        equal = compatible(x.tensor.with_dtype(None), y.type)  # then Paddle does not look at the axis
        require(equal, f"axis {axis} is out of range for operands of equal rank")
        return x, y
    return x, _lined_up(b, y, x.tensor.rank, axis)


@handler(*_BINARY)
def binary(b: Builder, op: OpReader) -> Outputs:
    return {"Out": b.call(_BINARY[op.type], *_operands(b, op))}


@handler("elementwise_floordiv", "elementwise_mod")
def division(b: Builder, op: OpReader) -> Outputs:
    """1.x divides integers as C does, and later releases as Python does."""
    x, y = _operands(b, op)
    if op.release == 1 and x.tensor.kind != "f":
        return {"Out": b.fmod(x, y) if op.type == "elementwise_mod" else b.divide(x, y)}
    return {"Out": b.remainder(x, y) if op.type == "elementwise_mod" else b.floor_divide(x, y)}


@handler("equal", "not_equal")
def equality(b: Builder, op: OpReader) -> Outputs:
    x, y = _operands(b, op)
    if not (tolerance := equality_tolerance(op, x)):
        return {"Out": b.call(f"pd.{op.type}", x, y)}
    same = b.logical_or(b.equal(x, y), b.less_than(b.abs(b.subtract(x, y)), tolerance))
    return {"Out": same if op.type == "equal" else b.logical_not(same)}


@handler("atan2")
def atan2(b: Builder, op: OpReader) -> Outputs:
    return {"Out": b.atan2(*promoted(b, op, op.input("X1"), op.input("X2")))}


_WRITTEN = {name: op_type for op_type, name in reversed(_BINARY.items())}
_WRITTEN |= {"pd.floor_divide": "elementwise_floordiv", "pd.remainder": "elementwise_mod"}
_WRITTEN |= {"pd.equal": "equal", "pd.not_equal": "not_equal"}

written_as("atan2", "pd.atan2", x="X1", y="X2")


_RUN_BY_ONEDNN = ("elementwise_add", "elementwise_sub", "elementwise_mul", "elementwise_div")


def _not_0d_beside(b: Builder, x: Value, other: Value) -> Value:
    """Give a 0-D operand one axis if the other has any. Paddle's predictor uses oneDNN, which fails on such a pair."""
    if x.tensor.shape != () or not other.tensor.shape or x.tensor.dtype != F32:
        return x
    constant = x.producer("builtin.constant")
    return b.constant(constant.attrs["value"].reshape(1)) if constant else b.reshape(x, [1])


@writer(*_WRITTEN)
def write_binary(b: Builder, op: OpWriter) -> Written:
    x = op["x"]
    y = op["y"]
    op_type = _WRITTEN[op.name]
    if op_type in ("equal", "not_equal") and x.tensor.kind == "f":  # 2.6 allows those a tolerance
        same = b.logical_and(b.less_equal(x, y), b.greater_equal(x, y))
        return same if op_type == "equal" else b.logical_not(same)
    attrs = {} if op_type.startswith(("logical_", "bitwise_")) else {"axis": -1}
    if (align := x.producer("pd.align")) and align.results == (x, y) and attrs:
        x, y = align.inputs
        attrs = {"axis": align.attrs["axis"]}
    elif op_type in _RUN_BY_ONEDNN:
        x, y = _not_0d_beside(b, x, y), _not_0d_beside(b, y, x)
    return Form(op_type, {"X": x, "Y": y}, attrs)


@writer("pd.fmod")
def write_fmod(b: Builder, op: OpWriter) -> Written:
    return b.multiply(b.remainder(b.abs(op["x"]), b.abs(op["y"])), b.sign(op["x"]))


@writer("pd.copysign")
def write_copysign(b: Builder, op: OpWriter) -> Written:
    """The reciprocal tells -0.0 from 0.0."""
    size = b.abs(op["x"])
    y = op["y"]
    negative = b.less_than(b.add(y, b.reciprocal(y)) if y.tensor.kind == "f" else y, 0)
    return b.where(negative, b.scale(size, -1), size)
