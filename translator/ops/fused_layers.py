"""The ops in which Paddle's inference optimiser joins whole layers: attention, norms and runs of products.

Some are written only for a GPU, but people save such graphs and bring them to a CPU. Each is taken apart again, so that
newir's own fusion applies.
"""

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.support.errors import UnsupportedError, require
from newir.translator.reader import OpReader
from newir.translator.table import TABLE, Outputs, handler

_HEADS_FIRST = [0, 2, 1, 3]  # between [batch, length, heads, size] and [batch, heads, length, size]


def repeated_fc_relu(b: Builder, x: Value, weights: list[Value], biases: list[Value]) -> list[Value]:
    """The result of each layer."""
    require(weights and len(weights) == len(biases), f"it has {len(weights)} weights and {len(biases)} biases")
    results = []
    for weight, bias in zip(weights, biases):
        x = b.relu(b.add(b.matmul(x, weight), b.reshape(bias, [-1])))
        results.append(x)
    return results


@handler("fusion_repeated_fc_relu")
def fusion_repeated_fc_relu(b: Builder, op: OpReader) -> Outputs:
    *hidden, out = repeated_fc_relu(b, op.input("X"), op.inputs("W"), op.inputs("Bias"))
    return {"ReluOut": hidden, "Out": out}


def squared_mat_sub(b: Builder, x: Value, y: Value, scalar: float) -> list[Value]:
    """The pairwise term of a factorisation machine, after the three squares that it is made from."""
    squared_x = b.square(x)
    squared_y = b.square(y)
    squared_product = b.square(b.matmul(x, y))
    out = b.scale(b.subtract(squared_product, b.matmul(squared_x, squared_y)), scalar)
    return [squared_x, squared_y, squared_product, out]


@handler("fusion_squared_mat_sub")
def fusion_squared_mat_sub(b: Builder, op: OpReader) -> Outputs:
    results = squared_mat_sub(b, op.input("X"), op.input("Y"), op.attr("scalar", 1.0))
    return dict(zip(("SquaredX", "SquaredY", "SquaredXY", "Out"), results))


def _attention(b: Builder, packed: Value, alpha: float, mask: Value | None) -> Value:
    """Self-attention, from [batch, length, 3, heads, size] to [batch, length, heads, size]."""
    parts = b.elements(b.unstack(packed, axis=2, num=3), 3)
    queries, keys, values = (b.transpose(part, perm=_HEADS_FIRST) for part in parts)
    scores = b.scale(b.matmul(queries, keys, transpose_y=True), alpha)
    if mask is not None:
        scores = b.add(scores, mask)
    return b.transpose(b.matmul(b.softmax(scores), values), perm=_HEADS_FIRST)


def _head_count(op: OpReader) -> int:
    heads: int = op.attr("head_number", 1)
    require(heads > 0, f"head_number must be positive, got {heads}")
    return heads


@handler("self_dp_attention")
def self_dp_attention(b: Builder, op: OpReader) -> Outputs:
    packed = b.reshape(op.input("X"), [0, 0, 3, _head_count(op), 0])  # which holds the input to head_number
    return {"Out": _attention(b, packed, op.attr("alpha", 1.0), None)}


# Paddle's kernel reads none of the three.
@handler("multihead_matmul", ignore=["transpose_Q", "transpose_K", "transpose_V"])
def multihead_matmul(b: Builder, op: OpReader) -> Outputs:
    """The three projections, whose weights are stacked as [width, 3, heads * size], and then attention."""
    weight = op.input("W")
    heads = _head_count(op)
    require(weight.tensor.rank == 3 and weight.tensor.dims[1] == 3, f"W must be [width, 3, width], got {weight.type}")
    width = weight.tensor.dims[2]
    if width is None or width % heads:
        raise UnsupportedError(f"newir cannot divide the weight, {weight.type}, among {heads} heads")
    projected = b.add(b.matmul(op.input("Input"), b.reshape(weight, [0, -1])), b.reshape(op.input("Bias"), [-1]))
    packed = b.reshape(projected, [0, 0, 3, heads, width // heads])
    attended = _attention(b, packed, op.attr("alpha", 1.0), op.optional("BiasQK"))
    return {"Out": b.reshape(attended, [0, 0, width])}


def _normalised(b: Builder, op: OpReader, x: Value, bias_slot: str, first_axis: int) -> tuple[Value, ...]:
    """A layer norm's result, mean and variance."""
    scale, bias = op.optional("Scale"), op.optional(bias_slot)
    return tuple(b.call("pd.layer_norm", x, scale, bias, epsilon=op.attr("epsilon", 1e-5), begin_norm_axis=first_axis))


# Paddle's kernel normalises the last axis, whatever the attribute says.
@handler("skip_layernorm", ignore=["begin_norm_axis"])
def skip_layernorm(b: Builder, op: OpReader) -> Outputs:
    total = b.add(op.input("X"), op.input("Y"))
    return {"Out": _normalised(b, op, total, "Bias", total.tensor.rank - 1)[0]}


def embedding_layernorm(
    b: Builder, all_ids: list[Value], tables: list[Value], scale: Value, bias: Value, epsilon: float
) -> Value:
    """The sum of a transformer's embeddings, normalised. The ids are [batch, length] or [batch, length, 1]."""
    require(tables and len(all_ids) == len(tables), f"it has {len(all_ids)} inputs for {len(tables)} tables")
    embedded = [b.embedding(b.reshape(ids, [0, 0]), table) for ids, table in zip(all_ids, tables)]
    total = embedded[0]
    for each in embedded[1:]:
        total = b.add(total, each)
    out: Value = b.call("pd.layer_norm", total, scale, bias, epsilon=epsilon, begin_norm_axis=2)[0]
    return out


@handler("fused_embedding_eltwise_layernorm")
def fused_embedding_eltwise_layernorm(b: Builder, op: OpReader) -> Outputs:
    scale = op.input("Scale")
    bias = op.input("Bias")
    epsilon = op.attr("epsilon", 1e-5)
    return {"Out": embedding_layernorm(b, op.inputs("Ids"), op.inputs("Embs"), scale, bias, epsilon)}


def _activated(b: Builder, op: OpReader, x: Value, attribute: str, default: str) -> Value:
    name = op.attr(attribute, default)
    if name in ("", "identity"):
        return x
    if name not in ("relu", "relu6", "sigmoid", "swish", "tanh"):
        raise UnsupportedError(f"newir does not handle the attribute {attribute} = {name!r}")
    result: Value = b.call(f"pd.{name}", x)
    return result


@handler("fused_fc_elementwise_layernorm")
def fc_layernorm(b: Builder, op: OpReader) -> Outputs:
    rows = b.flatten(op.input("X"), start_axis=op.attr("x_num_col_dims", 1), stop_axis=-1)
    out = b.matmul(rows, op.input("W"))
    if (bias := op.optional("Bias0")) is not None:
        out = b.add(out, bias)
    total = b.add(_activated(b, op, out, "activation_type", ""), op.input("Y"))
    return dict(zip(("Out", "Mean", "Variance"), _normalised(b, op, total, "Bias1", op.attr("begin_norm_axis", 1))))


@handler("conv2d_fusion", "fused_conv2d_add_act")
def convolution(b: Builder, op: OpReader) -> Outputs:
    """cuDNN's convolution with a bias, a residual and an activation."""
    if op.ints("split_channels", []):
        raise UnsupportedError("newir does not handle the attribute split_channels")
    out = TABLE["conv2d"].translate(b, op)["Output"]
    assert isinstance(out, Value)
    out = b.add(out, b.reshape(op.input("Bias"), [-1] if op.layout() == "NHWC" else [-1, 1, 1]))
    if (residual := op.optional("ResidualData")) is not None:
        out = b.add(out, residual)
    return {"Output": _activated(b, op, out, "activation", "relu")}


@handler("fusion_transpose_flatten_concat")
def transpose_flatten_concat(b: Builder, op: OpReader) -> Outputs:
    """How an SSD joins its heads. Each input becomes a matrix, whose rows are the axes before `flatten_axis`."""
    perm = op.ints("trans_axis")
    axis = op.attr("flatten_axis", 1)
    require(0 < axis < len(perm), f"flatten_axis must lie within the {len(perm)} axes, got {axis}")
    matrices = []
    for x in op.inputs("X"):
        rows = b.flatten(b.transpose(x, perm=perm), start_axis=axis, stop_axis=-1)
        matrices.append(b.flatten(rows, start_axis=0, stop_axis=axis - 1))
    return {"Out": b.concat(matrices, op.attr("concat_axis", 1))}
