"""The first values of parameters. Calling an initialiser on a parameter fills it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from newir.dygraph import Tensor, no_grad, ops, rebind
from newir.support.errors import require
from newir.tensor.arguments import Name, choice
from newir.tensor.attributes import Unsupported, alias
from newir.tensor.creation import full, to_tensor
from newir.tensor.random import randn, uniform

__all__ = [
    "Assign", "Constant", "Initializer", "KaimingNormal", "KaimingUniform", "Normal", "Orthogonal", "TruncatedNormal",
    "Uniform", "XavierNormal", "XavierUniform", "calculate_gain", "set_global_initializer",
]  # fmt: skip


class Initializer:
    def __call__(self, param: Tensor, block: Any = None) -> None:
        self.forward(param, block)

    def forward(self, var: Tensor, block: Any = None) -> None:
        var.set_value(self._draw(var.shape, var.dtype))

    def _draw(self, shape: list[int], dtype: Any) -> Tensor:
        raise NotImplementedError


class Constant(Initializer):
    def __init__(self, value: float = 0.0) -> None:
        self._value = value

    def _draw(self, shape: list[int], dtype: Any) -> Tensor:
        return full(shape, self._value, dtype)


class Assign(Initializer):
    def __init__(self, value: Any, name: Name = None) -> None:
        self._value = np.array(value)

    def forward(self, var: Tensor, block: Any = None) -> None:
        """As in Paddle, the parameter takes the shape of the value."""
        with no_grad():
            rebind(var, to_tensor(self._value, var.dtype, var.place))


class Uniform(Initializer):
    def __init__(self, low: float = -1.0, high: float = 1.0, name: Name = None) -> None:
        require(low <= high, f"low {low} is above high {high}")
        self._low, self._high = low, high

    def _draw(self, shape: list[int], dtype: Any) -> Tensor:
        return uniform(shape, dtype, self._low, self._high)


class Normal(Initializer):
    _std_dev = alias("_std")

    def __init__(self, mean: float = 0.0, std: float = 1.0, name: Name = None) -> None:
        self._mean = mean
        self._std = std

    def _draw(self, shape: list[int], dtype: Any) -> Tensor:
        return ops.gaussian(shape, mean=self._mean, std=self._std, dtype=dtype)


class TruncatedNormal(Normal):
    """Within two deviations of the mean or, if they are given, from `a` to `b`."""

    _bounds = (-2.0, 2.0)  # in deviations

    def __init__(
        self, mean: float = 0.0, std: float = 1.0, name: Name = None, *, a: float | None = None, b: float | None = None
    ) -> None:
        super().__init__(mean, std)
        self._bounds = (-2.0 if a is None else (a - mean) / std, 2.0 if b is None else (b - mean) / std)

    def _draw(self, shape: list[int], dtype: Any) -> Tensor:
        low, high = self._bounds
        return ops.truncated_gaussian_random(shape=shape, a=low, b=high, dtype=dtype) * self._std + self._mean


class _Scaled(Initializer):
    """Its deviation depends on how many inputs and outputs a weight has."""

    _is_uniform = False
    _uniform = alias("_is_uniform")
    _gain = 1.0

    def _deviation(self, fan_in: int, fan_out: int) -> float:
        raise NotImplementedError

    def _compute_fans(self, var: Tensor) -> Sequence[int]:
        shape = var.shape
        if len(shape) > 2:
            return [size * math.prod(shape[2:]) for size in (shape[1], shape[0])]
        return [*shape, *shape, 1, 1][:2]

    def forward(self, var: Tensor, block: Any = None) -> None:
        deviation = self._deviation(*(max(fan, 1) for fan in self._compute_fans(var)))
        limit = deviation * math.sqrt(3)
        (Uniform(-limit, limit) if self._is_uniform else Normal(0.0, deviation))(var)


class XavierNormal(_Scaled):
    def __init__(
        self, fan_in: int | None = None, fan_out: int | None = None, name: Name = None, *, gain: float = 1.0
    ) -> None:
        self._fan_in = fan_in
        self._fan_out = fan_out
        self._gain = gain

    def _deviation(self, fan_in: int, fan_out: int) -> float:
        return self._gain * math.sqrt(2 / ((self._fan_in or fan_in) + (self._fan_out or fan_out)))


class XavierUniform(XavierNormal):
    _is_uniform = True


class KaimingNormal(_Scaled):
    _mode = "fan_in"
    _negative_slope = Unsupported("make another initialiser")
    _nonlinearity = Unsupported("make another initialiser")

    def __init__(
        self, fan_in: int | None = None, negative_slope: float = 0.0, nonlinearity: str = "relu", mode: str = "fan_in"
    ) -> None:
        self._mode = choice("mode", mode, ["fan_in", "fan_out"])
        self._fan_in = fan_in
        self._gain = calculate_gain(nonlinearity, negative_slope)

    def _deviation(self, fan_in: int, fan_out: int) -> float:
        return self._gain / math.sqrt(self._fan_in or (fan_in if self._mode == "fan_in" else fan_out))


class KaimingUniform(KaimingNormal):
    _is_uniform = True


class Orthogonal(Initializer):
    """The rows or the columns, whichever are fewer, with the axes after the first counted as one."""

    def __init__(self, gain: float = 1.0, name: Name = None) -> None:
        self._gain = gain

    def _draw(self, shape: list[int], dtype: Any) -> Tensor:
        require(len(shape) >= 2, f"an orthogonal weight needs two dimensions or more, got {shape}")
        rows, columns = shape[0], math.prod(shape[1:])
        q, r = np.linalg.qr(randn([max(rows, columns), min(rows, columns)], "float64").numpy())
        q = q * np.sign(np.diag(r)) * self._gain  # without the signs, it would not be uniform
        return to_tensor((q.T if rows < columns else q).reshape(shape), dtype)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    linear = ["linear", "sigmoid", *(f"conv{rank}d{kind}" for kind in ("", "_transpose") for rank in (1, 2, 3))]
    leaky = math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    gains = dict.fromkeys(linear, 1.0) | {"tanh": 5 / 3, "relu": math.sqrt(2), "leaky_relu": leaky, "selu": 0.75}
    return gains[choice("nonlinearity", nonlinearity, gains)]


_everywhere: list[Initializer | None] = [None, None]


def set_global_initializer(weight_init: Initializer | None, bias_init: Initializer | None = None) -> None:
    """These outrank each layer's default, and not a `ParamAttr`'s."""
    _everywhere[:] = weight_init, bias_init


def default_for(is_bias: bool, of_layer: Any) -> Any:
    return _everywhere[is_bias] or of_layer or (Constant() if is_bias else XavierUniform())
