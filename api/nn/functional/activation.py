"""Activations."""

from __future__ import annotations

from typing import Any

from newir.dygraph import Tensor, ops
from newir.support.errors import require
from newir.tensor import cast, rand, sigmoid, tanh
from newir.tensor.arguments import Name, in_place, stored

__all__ = [
    "celu", "elu", "elu_", "gelu", "glu", "gumbel_softmax", "hardshrink", "hardsigmoid", "hardswish", "hardtanh",
    "hardtanh_", "leaky_relu", "leaky_relu_", "log_sigmoid", "log_softmax", "maxout", "mish", "prelu", "relu", "relu6",
    "relu_", "rrelu", "selu", "silu", "softmax", "softmax_", "softplus", "softshrink", "softsign", "swiglu", "swish",
    "tanh_", "tanhshrink", "thresholded_relu", "thresholded_relu_",
]  # fmt: skip


def relu(x: Tensor, name: Name = None) -> Tensor:
    return ops.relu(x)


def relu6(x: Tensor, name: Name = None) -> Tensor:
    return ops.relu6(x)


def leaky_relu(x: Tensor, negative_slope: float = 0.01, name: Name = None) -> Tensor:
    return ops.leaky_relu(x, negative_slope=negative_slope)


def prelu(x: Tensor, weight: Tensor, data_format: str = "NCHW", name: Name = None) -> Tensor:
    """One slope, or one for each channel."""
    return ops.prelu(x, weight, data_format=data_format, mode="all" if weight._type.size == 1 else "channel")


def rrelu(x: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = True, name: Name = None) -> Tensor:
    if not training:
        return ops.rrelu(x, lower=lower, upper=upper, is_test=True)
    return ops.where(x < 0, x * (rand(ops.shape64(x), x.dtype) * (upper - lower) + lower), x)


def thresholded_relu(x: Tensor, threshold: float = 1.0, name: Name = None, *, value: float = 0.0) -> Tensor:
    return ops.thresholded_relu(x, threshold=threshold, value=value)


def elu(x: Tensor, alpha: float = 1.0, name: Name = None) -> Tensor:
    return ops.elu(x, alpha=alpha)


def celu(x: Tensor, alpha: float = 1.0, name: Name = None) -> Tensor:
    return ops.celu(x, alpha=alpha)


def selu(x: Tensor, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772, name: Name = None) -> Tensor:
    return ops.selu(x, scale=scale, alpha=alpha)


def gelu(x: Tensor, approximate: bool = False, name: Name = None) -> Tensor:
    return ops.gelu(x, approximate=approximate)


def silu(x: Tensor, name: Name = None, *, inplace: bool = False) -> Tensor:
    return stored(ops.silu(x), x if inplace else None)


def swiglu(x: Tensor, y: Tensor | None = None, name: Name = None) -> Tensor:
    """`silu(x) * y`. Without `y`, the two are the halves of the last axis."""
    return ops.swiglu(x, y)


def swish(x: Tensor, name: Name = None) -> Tensor:
    return ops.swish(x)


def mish(x: Tensor, name: Name = None) -> Tensor:
    return ops.mish(x)


def hardswish(x: Tensor, name: Name = None) -> Tensor:
    return ops.hardswish(x)


def hardsigmoid(x: Tensor, slope: float = 0.1666667, offset: float = 0.5, name: Name = None) -> Tensor:
    return ops.hardsigmoid(x, slope=slope, offset=offset)


def hardtanh(x: Tensor, min: float = -1.0, max: float = 1.0, name: Name = None) -> Tensor:
    return ops.hardtanh(x, t_min=min, t_max=max)


def hardshrink(x: Tensor, threshold: float = 0.5, name: Name = None) -> Tensor:
    return ops.hardshrink(x, threshold=threshold, inclusive=False)


def softshrink(x: Tensor, threshold: float = 0.5, name: Name = None) -> Tensor:
    return ops.softshrink(x, threshold=threshold)


def tanhshrink(x: Tensor, name: Name = None) -> Tensor:
    return ops.tanh_shrink(x)


def softplus(x: Tensor, beta: float = 1, threshold: float = 20, name: Name = None) -> Tensor:
    return ops.softplus(x, beta=beta, threshold=threshold)


def softsign(x: Tensor, name: Name = None) -> Tensor:
    return ops.softsign(x)


def log_sigmoid(x: Tensor, name: Name = None) -> Tensor:
    return ops.logsigmoid(x)


def softmax(x: Tensor, axis: int = -1, dtype: Any = None, name: Name = None) -> Tensor:
    return ops.softmax(x if dtype is None else cast(x, dtype), axis=axis)


def log_softmax(x: Tensor, axis: int = -1, dtype: Any = None, name: Name = None) -> Tensor:
    return ops.log_softmax(x if dtype is None else cast(x, dtype), axis=axis)


def gumbel_softmax(
    x: Tensor, temperature: float = 1.0, hard: bool = False, axis: int = -1, name: Name = None
) -> Tensor:
    """If `hard`, the values are one-hot and the gradient is still that of the softmax."""
    require(temperature > 0, f"the temperature must be positive, got {temperature}")
    noise = ops.log(-ops.log(ops.uniform(ops.shape64(x), 1e-5, 1.0, dtype=x.dtype)))
    soft = softmax((x - noise) / temperature, axis)
    if not hard:
        return soft
    chosen = (soft.detach() * 0).put_along_axis(soft.argmax(axis, keepdim=True), 1.0, axis)
    return ops.add(chosen, soft - soft.detach())


def glu(x: Tensor, axis: int = -1, name: Name = None) -> Tensor:
    values, gates = ops.split_with_num(x, axis, num=2)
    return values * sigmoid(gates)


def maxout(x: Tensor, groups: int, axis: int = 1, name: Name = None) -> Tensor:
    return ops.maxout(x, groups=groups, axis=axis)


relu_ = in_place(relu)
leaky_relu_ = in_place(leaky_relu)
elu_ = in_place(elu)
hardtanh_, softmax_ = in_place(hardtanh), in_place(softmax)
tanh_ = in_place(tanh)
thresholded_relu_ = in_place(thresholded_relu)
