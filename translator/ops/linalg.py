"""Products of matrices and vectors."""

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.rules.shapes import axes_in, axis_in
from newir.support.errors import UnsupportedError, require
from newir.translator.reader import OpReader
from newir.translator.releases import complex_if_any, never_0d
from newir.translator.table import Outputs, handler, row
from newir.translator.writer import OpWriter, Written, writer, written_as

row("addmm", "pd.addmm", input="Input", x="X", y="Y", alpha="Alpha", beta="Beta")
row("bilinear_tensor_product", "pd.bilinear", x="X", y="Y", weight="Weight", bias="Bias")
row("bmm", "pd.bmm", x="X", y="Y")
row("cholesky", "pd.cholesky", x="X")
row("cross", "pd.cross", x="X", y="Y", axis="dim")
row("determinant", "pd.det", x="Input")
row("inverse", "pd.inverse", x="Input", outputs=["Output"])
row("matrix_power", "pd.matrix_power", x="X")
row("multi_dot", "pd.multi_dot", x="X")
row("mv", "pd.mv", x="X", vec="Vec")
row("solve", "pd.solve", x="X", y="Y")
row("triangular_solve", "pd.triangular_solve", x="X", y="Y")


def _factors(b: Builder, op: OpReader) -> list[Value]:
    return complex_if_any(b, op.input("X"), op.input("Y"))


@handler("matmul_v2")
def matmul_v2(b: Builder, op: OpReader) -> Outputs:
    swap_x = op.attr("trans_x", False)
    swap_y = op.attr("trans_y", False)
    return {"Out": b.matmul(*_factors(b, op), transpose_x=swap_x, transpose_y=swap_y)}


@handler("kron")
def kron(b: Builder, op: OpReader) -> Outputs:
    return {"Out": b.kron(*_factors(b, op))}


written_as("matmul_v2", "pd.matmul", x="X", y="Y", transpose_x="trans_x", transpose_y="trans_y")
written_as("kron", "pd.kron", x="X", y="Y")


@handler("einsum")
def einsum(b: Builder, op: OpReader) -> Outputs:
    """Its gradient op finds the operands in `XShape`."""
    operands = op.inputs("Operands")
    out = b.einsum(complex_if_any(b, *operands), equation=op.attr("equation"))
    return {"Out": out, "XShape": operands} if len(op.outputs("XShape")) == len(operands) else {"Out": out}


written_as("einsum", "pd.einsum", x="Operands")


def _turned_product(b: Builder, x: Value, y: Value, swap_x: bool, swap_y: bool) -> Value:
    """A vector is a row on the left and a column on the right, and can be transposed. Its axis goes if it stays 1."""
    is_row, is_column = x.tensor.rank == 1, y.tensor.rank == 1
    x, y = b.unsqueeze(x, [0]) if is_row else x, b.unsqueeze(y, [1]) if is_column else y
    return b.squeeze(b.matmul(x, y, transpose_x=swap_x, transpose_y=swap_y), [-2] * is_row + [-1] * is_column)


@handler("matmul")
def matmul(b: Builder, op: OpReader) -> Outputs:
    x = op.input("X")
    y = op.input("Y")
    alpha = op.attr("alpha", 1.0)
    swap_x = op.attr("transpose_X", False)
    swap_y = op.attr("transpose_Y", False)
    left, right = (len(each.tensor.shape or ()) for each in (x, y))
    if op.release < 3 and left and right and ((swap_x and left == 1) or (swap_y and right == 1)):
        out = _turned_product(b, x, y, swap_x, swap_y)
    else:
        out = b.matmul(x, y, transpose_x=swap_x, transpose_y=swap_y)
    return {"Out": never_0d(b, op, out if alpha == 1 else b.scale(out, alpha))}


def _merged(b: Builder, x: Value, start: int, stop: int) -> Value:
    """The axes from `start` to `stop` as one."""
    shape = x.tensor.shape
    if start == stop or (shape is not None and start == stop + len(shape) * (stop < 0)):
        return x
    return b.flatten(x, start_axis=start, stop_axis=stop)


def _flat_product(b: Builder, x: Value, y: Value, x_axes: int, y_axes: int) -> Value:
    """Contract what follows the first `x_axes` axes of x with the first `y_axes` axes of y."""
    require(y.tensor.shape is not None, "the rank of the weight must be known before the run")
    for value, count in ((x, x_axes), (y, y_axes)):
        valid = count > 0 and (value.tensor.shape is None or count < value.tensor.rank)
        require(valid, f"cannot make a matrix of {value.type} with {count} axes for its rows")
    out = b.matmul(_merged(b, x, x_axes, -1), _merged(b, _merged(b, y, y_axes, -1), 0, y_axes - 1))
    if y.tensor.rank == y_axes + 1:
        return out
    sizes = b.elements(b.split_with_num(b.shape64(y), 0, num=y.tensor.rank))
    return b.reshape(out, [*[0] * x_axes, *sizes[y_axes:]])


@handler("mul")
def mul(b: Builder, op: OpReader) -> Outputs:
    counts = op.attr("x_num_col_dims", 1), op.attr("y_num_col_dims", 1)
    return {"Out": _flat_product(b, op.input("X"), op.input("Y"), *counts)}


_FC_PADDING = 4  # rows and columns, which Paddle's optimiser adds to a weight to help its cache


@handler("fc", ignore=["@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@"])
def fc(b: Builder, op: OpReader) -> Outputs:
    weight = op.input("W")
    bias = op.optional("Bias")
    activation = op.attr("activation_type", "")
    if activation not in ("", "relu"):
        raise UnsupportedError(f"newir does not handle the attribute activation_type = {activation!r}")
    if op.attr("padding_weights", False):
        weight = b.slice(weight, [0, 0], [-_FC_PADDING] * 2, axes=[0, 1])
    out = _flat_product(b, op.input("Input"), weight, op.attr("in_num_col_dims", 1), 1)
    out = out if bias is None else b.add(out, bias)
    return {"Out": b.relu(out) if activation else out}


@handler("dot")
def dot(b: Builder, op: OpReader) -> Outputs:
    out = b.dot(*_factors(b, op))
    return {"Out": b.unsqueeze(out, [-1]) if op.release == 1 else out}


@handler("trace")
def trace(b: Builder, op: OpReader) -> Outputs:
    """1.x has other names for the axes, and other defaults. Before 3.x, rows lie along the earlier axis."""
    x = op.input("Input")
    offset = op.attr("offset", 0)
    defaults = {"dim1": -2, "dim2": -1} if op.release == 1 else {"axis1": 0, "axis2": 1}
    axes = [op.attr(name, default) for name, default in defaults.items()]
    if op.release < 3 and offset:
        require(x.tensor.shape is not None, "an offset needs a rank that is known before the run")
        axes = sorted(axes_in(axes, x.tensor.rank))
    return {"Out": never_0d(b, op, b.trace(x, offset=offset, axis1=axes[0], axis2=axes[1]))}


written_as("dot", "pd.dot", x="X", y="Y")


@writer("pd.trace")
def write_trace(b: Builder, op: OpWriter) -> Written:
    rank = op["x"].tensor.rank
    first, second = (op.attrs["axis1"], op.attrs["axis2"])
    sign = 1 if axis_in(first, rank) < axis_in(second, rank) else -1
    return op.form("trace", x="Input", given={"offset": sign * op.attrs["offset"]})
