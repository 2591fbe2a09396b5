"""The ops of Paddle 3's inference optimiser whose operands or results are not those of a legacy op, one for one.

They are rare, so each imports what builds it when it is met.
"""

from collections.abc import Sequence
from typing import Any

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.translator.pir.table import Twin, special


@special("pd.batch_norm")
def batch_norm(b: Builder, *operands: Value | None, fuse_with_relu: bool = False, **attrs: Any) -> Sequence[Value]:
    out, *statistics = Twin("pd.batch_norm")(b, *operands, **attrs)
    return [b.relu(out) if fuse_with_relu else out, *statistics]


@special("pd.conv2d_transpose_bias")
def conv2d_transpose_bias(
    b: Builder, x: Value, filter: Value, bias: Value | None, size: Value | None, **attrs: Any
) -> Value:
    out: Value = Twin("pd.conv2d_transpose")(b, x, filter, size, **attrs)
    if bias is None:
        return out
    return b.add(out, b.reshape(bias, [-1] if attrs.get("data_format") == "NHWC" else [-1, 1, 1]))


@special("pd.fusion_repeated_fc_relu")
def fusion_repeated_fc_relu(b: Builder, x: Value, weights: Value, biases: Value) -> Sequence[Value]:
    from newir.translator.ops.fused_layers import repeated_fc_relu

    *hidden, out = repeated_fc_relu(b, x, b.elements(weights), b.elements(biases))
    return [b.combine(*hidden), out]


@special("pd.fusion_squared_mat_sub")
def fusion_squared_mat_sub(b: Builder, x: Value, y: Value, *, scalar: float = 1.0) -> Sequence[Value]:
    from newir.translator.ops.fused_layers import squared_mat_sub

    return squared_mat_sub(b, x, y, scalar)


@special("pd.fused_embedding_eltwise_layernorm")
def fused_embedding_eltwise_layernorm(
    b: Builder, ids: Value, tables: Value, bias: Value, scale: Value, *, epsilon: float = 1e-5
) -> Value:
    from newir.translator.ops.fused_layers import embedding_layernorm

    return embedding_layernorm(b, b.elements(ids), b.elements(tables), scale, bias, epsilon)
