"""Write the gradients that have ops of their own as Paddle's `*_grad` ops, which are read through the forward op."""

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.translator.writer import Form, OpWriter, Written, refuse, writer, written_form


def _gradient(b: Builder, out: Value, dout: Value, slot: str, *, reads_out: bool = False) -> Form:
    """The gradient op of the op that makes `out`, for one of its input slots."""
    forward = out.producer()
    assert forward is not None
    form = written_form(Builder(b.block, forward, b.location), forward)
    refuse(not isinstance(form, Form), f"gradient op for this {forward.name}")
    assert isinstance(form, Form)
    inputs = {**form.inputs, form.outputs[0]: out if reads_out else None, f"{form.outputs[0]}@GRAD": dout}
    return Form(f"{form.type}_grad", inputs, form.attrs, [f"{slot}@GRAD"])


@writer("pd.conv_image_grad", "pd.conv_filter_grad", "pd.conv_responses_grad")
def write_conv_gradient(b: Builder, op: OpWriter) -> Written:
    """Zeros stand in for the tensor of which only the shape is given."""
    first = op["first"]
    second = op["second"]
    attrs = dict(op.attrs)
    refuse(attrs.pop("transposed") and attrs["padding_algorithm"] == "SAME", "such gradient with SAME padding")
    refuse(first.tensor.rank not in (4, 5), "convolution of this rank")
    name = f"pd.conv{first.tensor.rank - 2}d"
    if op.name == "pd.conv_responses_grad":
        responses: Value = b.call(name, first, second, **attrs)
        return responses
    zeros = b.full_with_tensor(0, op["shape"], dtype=first.tensor.dtype)
    if op.name == "pd.conv_image_grad":
        return _gradient(b, b.call(name, zeros, first, **attrs), second, "Input")
    return _gradient(b, b.call(name, first, zeros, **attrs), second, "Filter")


@writer("pd.pool_grad")
def write_pool_gradient(b: Builder, op: OpWriter) -> Written:
    x, sizes = op["x"], op["kernel_size"]
    refuse(op.attrs["pooling_type"] == "lp", "gradient of the sums of windows")
    if x.tensor.rank == 4:
        return _gradient(b, b.pool2d(x, sizes, **op.attrs), op["dout"], "X", reads_out=True)
    return _gradient(b, b.pool3d(x, kernel_size=sizes.tensor.contents, **op.attrs), op["dout"], "X", reads_out=True)


@writer("pd.interp_grad")
def write_interpolation_gradient(b: Builder, op: OpWriter) -> Written:
    dout, shape, *sizes = op["dout"], op["shape"], *op.operation.operands[2:]
    x = b.full_with_tensor(0, shape, dtype=dout.tensor.dtype)
    return _gradient(b, b.call(op.attrs["method"], x, *sizes, **dict(op.attrs["settings"])), dout, "X")
