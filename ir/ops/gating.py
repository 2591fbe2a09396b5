"""Activations that are not a function of one element alone: learned slopes, gates, and maxima over channels."""

import math
import sys
from typing import TYPE_CHECKING, Literal

from newir.ir.ops.binary import aligned_shape
from newir.ir.rules.adjoints import Gradients, dims_of, reshape_like, sum_to
from newir.ir.rules.shapes import axis_in, same_dim, same_dtype, same_shape, with_dim
from newir.ir.samples import f32, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, Tensor, Xp
from newir.ir.types import Array, TensorType, product
from newir.support.errors import require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


@op(
    "pd.prelu",
    unranked=True,
    samples=[
        sample(f32[()], f32[1]),
        sample(f32[2, 3, 4], f32[3], mode="channel"),
        sample(f32[2, 4, 4, 3], f32[1, 1, 1, 3], mode="channel", data_format="NHWC"),
        sample(f32[2, 3, 4], f32[1, 3, 4], mode="element"),
    ],
)
def prelu(
    x: FloatTensor,
    alpha: FloatTensor,
    *,
    data_format: Literal["NC", "NCL", "NCHW", "NCDHW", "NLC", "NHWC", "NDHWC"] = "NCHW",
    mode: Literal["all", "channel", "element"] = "all",
) -> Tensor:
    """A leaky ReLU with one slope for all, one for each channel, or one for each element of a sample."""
    if x.shape is None:
        return x.with_dtype(same_dtype(x, alpha))
    require(x.rank >= {"all": 0, "channel": 2, "element": 1}[mode], f"x has too few dimensions for {mode!r}, got {x}")
    sloped = {"all": (), "channel": x.dims[1:2] if data_format[1] == "C" else x.dims[-1:], "element": x.dims[1:]}
    same_dim(product(sloped[mode]), alpha.size, "the numbers of slopes needed and given")
    return x.with_dtype(same_dtype(x, alpha))


def _slope(b: "Builder", x: "Value", alpha: "Value", data_format: str, mode: str) -> "Value":
    """`alpha`, shaped to broadcast against `x`."""
    if mode == "element":
        return b.reshape(alpha, b.slice(b.shape64(x), [1], [sys.maxsize], axes=[0]))
    if mode == "all" or data_format[1] != "C":
        return b.reshape(alpha, [] if mode == "all" else [-1])
    if x.tensor.shape is None:
        slope: Value = b.call("pd.align", x, b.reshape(alpha, [-1]), axis=1)[1]
        return slope
    return b.reshape(alpha, aligned_shape((-1,), x.tensor.rank, 1))


@prelu.decomposition
def _prelu_decomposition(b: "Builder", x: "Value", alpha: "Value", *, data_format: str, mode: str) -> "Value":
    slope = _slope(b, x, alpha, data_format, mode)
    return b.add(b.relu(x), b.multiply(b.clip(x, -math.inf, 0.0), slope))


@prelu.gradient
def _prelu_gradient(
    b: "Builder", dout: "Value", x: "Value", alpha: "Value", *, data_format: str, mode: str
) -> Gradients:
    slope = _slope(b, x, alpha, data_format, mode)
    return {
        "x": b.where_less(0, x, dout, b.multiply(dout, slope)),
        "alpha": reshape_like(b, sum_to(b, b.where_less(0, x, 0, b.multiply(dout, x)), slope), alpha),
    }


@op(
    "pd.maxout", ranks={"x": 4}, samples=[sample(f32[2, 6, 2, 2], groups=3), sample(f32[1, 2, 2, 4], groups=2, axis=-1)]
)
def maxout(x: FloatTensor, *, groups: int, axis: int = 1) -> Tensor:
    """The maximum of each run of `groups` channels."""
    along = axis_in(axis, 4)
    channels = x.dims[along]
    require(groups > 0 and (channels or 0) % groups == 0, f"cannot part {channels} channels into runs of {groups}")
    return x.with_shape(with_dim(x.dims, along, channels and channels // groups))


@maxout.reference
def _maxout_reference(xp: Xp, x: Array, *, groups: int, axis: int) -> Array:
    along = axis_in(axis, 4)
    return x.reshape(*x.shape[:along], x.shape[along] // groups, groups, *x.shape[along + 1 :]).max(along + 1)


@maxout.gradient
def _maxout_gradient(b: "Builder", dout: "Value", x: "Value", *, groups: int, axis: int) -> Gradients:
    """The first of equal maxima takes it all."""
    along = axis_in(axis, 4) + 1
    dims = dims_of(b, dout)
    runs = b.reshape(x, [*dims[:along], groups, *dims[along:]])
    first = b.argmax(runs, along, keepdims=True)
    spread = b.put_along_axis(b.full_like(runs, 0), first, b.unsqueeze(dout, [along]), axis=along)
    return {"x": reshape_like(b, spread, x)}


@op("pd.swiglu", samples=[sample(f32[2, 3], f32[2, 3]), sample(f32[2, 6], None)])
def swiglu(x: FloatTensor, y: FloatTensor | None) -> Tensor:
    """silu(x) y. Without `y`, the two are the halves of the last axis of `x`."""
    if y is not None:
        return TensorType(same_dtype(x, y), same_shape([x.dims, y.dims]))
    require(x.rank and (x.dims[-1] or 0) % 2 == 0, f"the last dimension must be even, got {x}")
    return x.with_shape((*x.dims[:-1], x.dims[-1] and x.dims[-1] // 2))


@swiglu.decomposition
def _swiglu_decomposition(b: "Builder", x: "Value", y: "Value | None") -> "Value":
    gate, signal = b.elements(b.split_with_num(x, -1, num=2), 2) if y is None else (x, y)
    return b.multiply(b.silu(gate), signal)
