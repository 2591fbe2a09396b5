"""Layers that Paddle's public functions write as one op. Each is decomposed, so that newir's own fusion applies."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from newir.ir.rules.adjoints import (
    Gradients,
    count_up_to,
    dim_of,
    dims_of,
)
from newir.ir.rules.shapes import (
    broadcast,
    same_dtype,
    same_shape,
)
from newir.ir.samples import f32, f64, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, IntTensor, Tensor
from newir.ir.types import F64, Shape, TensorType, product
from newir.support.errors import require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value

_SUMMED = sample(f32[2, 3, 4], f32[4], f32[2, 3, 4], f32[4], f32[4], begin_norm_axis=2)


def _normalised_type(x: TensorType, residual: TensorType | None, begin_norm_axis: int, quant_scale: float) -> Shape:
    """Checks what the fused norms share, and gives the shape of their statistics."""
    require(quant_scale <= 0, "a quantised result is not supported, as on Paddle's CPU")
    require(0 <= begin_norm_axis < x.rank, f"begin_norm_axis {begin_norm_axis} is out of range for {x}")
    if residual is not None:
        same_shape([x.dims, residual.dims], "the shapes of x and the residual")
    return x.dims[:begin_norm_axis]


def _as_row(b: Builder, vector: Value, x: Value, begin_norm_axis: int) -> Value:
    return b.reshape(vector, dims_of(b, x)[begin_norm_axis:])


@op("pd.fused_bias_residual_layernorm", samples=[_SUMMED, sample(f32[2, 4], f32[4], None, None, None)])
def fused_layer_norm(
    x: FloatTensor,
    bias: FloatTensor | None,
    residual: FloatTensor | None,
    norm_weight: FloatTensor | None,
    norm_bias: FloatTensor | None,
    *,
    epsilon: float = 1e-5,
    residual_alpha: float = 1.0,
    begin_norm_axis: int = 1,
    quant_scale: float = -1.0,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The layer norm of x + `residual_alpha` residual + bias; that sum; and each row's mean and inverse deviation.

    As in Paddle, with no norm_weight and no norm_bias it only adds, and otherwise the bias needs a residual to count.
    """
    statistic = x.with_shape((product(_normalised_type(x, residual, begin_norm_axis, quant_scale)),))
    return x.with_shape(x.dims), x.with_shape(x.dims), statistic, statistic


@fused_layer_norm.decomposition
def _add_and_normalise(
    b: Builder,
    x: Value,
    bias: Value | None,
    residual: Value | None,
    norm_weight: Value | None,
    norm_bias: Value | None,
    *,
    epsilon: float,
    residual_alpha: float,
    begin_norm_axis: int,
    quant_scale: float,
) -> tuple[Value, ...]:
    only_adds = norm_weight is None and norm_bias is None
    total = b.add(x, b.scale(residual, residual_alpha)) if residual else x
    if bias and (residual or only_adds):
        total = b.add(total, _as_row(b, bias, x, begin_norm_axis))
    scale, shift = (each and b.reshape(each, [-1]) for each in (norm_weight, norm_bias))
    out, _, _ = b.call("pd.layer_norm", total, scale, shift, epsilon=epsilon, begin_norm_axis=begin_norm_axis)
    axes = list(range(begin_norm_axis, x.tensor.rank))
    mean = b.mean(total, axes, keepdim=True)
    inverse = b.rsqrt(b.add(b.mean(b.square(b.subtract(total, mean)), axes), epsilon))
    return total if only_adds else out, total, b.reshape(mean, [-1]), b.reshape(inverse, [-1])


@op("pd.fused_rms_norm_quant", samples=[_SUMMED])
def fused_rms_norm(
    x: FloatTensor,
    bias: FloatTensor | None,
    residual: FloatTensor | None,
    norm_weight: FloatTensor,
    norm_bias: FloatTensor | None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
    quant_scale: float = -1.0,
) -> tuple[Tensor, Tensor]:
    """The RMS norm of x + residual + bias, and that sum. As in Paddle, the bias needs a residual to count."""
    _normalised_type(x, residual, begin_norm_axis, quant_scale)
    return x.with_shape(x.dims), x.with_shape(x.dims)


@fused_rms_norm.decomposition
def _add_and_rescale(
    b: Builder,
    x: Value,
    bias: Value | None,
    residual: Value | None,
    norm_weight: Value,
    norm_bias: Value | None,
    *,
    epsilon: float,
    begin_norm_axis: int,
    quant_scale: float,
) -> tuple[Value, Value]:
    total = b.add(x, residual) if residual else x
    if bias and residual:
        total = b.add(total, _as_row(b, bias, x, begin_norm_axis))
    mean_square = b.mean(b.square(total), list(range(begin_norm_axis, x.tensor.rank)), keepdim=True)
    out = b.multiply(
        b.multiply(total, b.rsqrt(b.add(mean_square, epsilon))), _as_row(b, norm_weight, x, begin_norm_axis)
    )
    return b.add(out, _as_row(b, norm_bias, x, begin_norm_axis)) if norm_bias else out, total


@op("pd.fused_softmax_mask", samples=[sample(f32[2, 2, 3, 4], f32[2, 1, 3, 4])])
def fused_softmax_mask(x: FloatTensor, mask: FloatTensor) -> Tensor:
    """The softmax of x + mask."""
    return TensorType(same_dtype(x, mask), broadcast(x.dims, mask.dims))


fused_softmax_mask.decomposition(lambda b, x, mask: b.softmax(b.add(x, mask)))


@op("pd.add_position_encoding", ranks={"x": 3}, samples=[sample(f32[2, 3, 6], alpha=0.5), sample(f64[1, 3, 2])])
def add_position_encoding(x: FloatTensor, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    """`alpha` x plus `beta` times the sines, then the cosines, of each step's number in `[batch, steps, width]`."""
    require((x.dims[2] or 0) % 2 == 0, f"the width must be even, got {x}")
    return x.with_shape(x.dims)


def position_encoding(b: Builder, positions: Value, width: int | Value) -> Value:
    """A row of float64 for each position. It is divided by numbers from 1 to 10000, or for one wave by 10000."""
    half = b.floor_divide(b.reshape(b.int_array([width]), []), 2)
    steps, last = (b.cast(each, dtype=F64) for each in (count_up_to(b, half), b.subtract(half, 1)))
    exponents = b.where_less(0, last, b.divide(steps, last), 1)
    angles = b.divide(b.unsqueeze(b.cast(positions, dtype=F64), [1]), b.elementwise_pow(10000, exponents))
    return b.concat([b.sin(angles), b.cos(angles)], 1)


@add_position_encoding.decomposition
def _add_waves(b: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    waves = position_encoding(b, count_up_to(b, dim_of(b, x, 1)), dim_of(b, x, 2))
    return b.add(b.scale(x, alpha), b.cast(b.scale(waves, beta), dtype=x.tensor.dtype))


@op(
    "pd.embedding_with_scaled_gradient",
    ranks={"weight": 2},
    samples=[sample(np.array([[2, 0], [3, 1]]), f32[5, 4], padding_idx=1)],
)
def scaled_embedding(x: IntTensor, weight: FloatTensor, *, padding_idx: int = -1) -> Tensor:
    """`embedding`, whose gradient for a row is divided by how often the row is read."""
    return weight.with_shape((*x.dims, weight.dims[1]))


scaled_embedding.decomposition(lambda b, x, weight, *, padding_idx: b.embedding(x, weight, padding_idx=padding_idx))


@scaled_embedding.gradient
def _mean_for_each_row(b: Builder, dout: Value, x: Value, weight_like: Value, *, padding_idx: int) -> Gradients:
    ids = b.reshape(x, [-1])
    rows = b.reshape(dout, [-1, dim_of(b, weight_like, 1)])
    rows = b.where(b.unsqueeze(b.equal(ids, padding_idx), [1]), 0, rows)
    each = b.cast(count_up_to(b, b.numel(ids)), dtype=x.tensor.dtype)
    return {"weight": b.call("pd.send_u_recv", rows, each, ids, [dim_of(b, weight_like, 0)], reduce_op="MEAN")[0]}
