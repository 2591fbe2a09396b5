"""Compute a layer's weight from other parameters, before each call."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeVar

from newir.dygraph import Tensor, no_grad, ops, rebind
from newir.ir.rules.shapes import axis_in
from newir.nn import functional as F
from newir.nn.conv import Conv1DTranspose, Conv2DTranspose, Conv3DTranspose
from newir.nn.initializer import Assign
from newir.nn.layer import Layer
from newir.nn.linear import Linear
from newir.support.errors import require
from newir.tensor import matmul, moveaxis, randn

L = TypeVar("L", bound=Layer)


def _take_parameter(layer: Layer, name: str) -> Any:
    require(layer._parameters.get(name) is not None, f"the {type(layer).__name__} has no parameter {name!r}")
    return layer._parameters.pop(name)


def _add_parameter(layer: Layer, name: str, value: Tensor) -> None:
    parameter = layer.create_parameter(value.shape, dtype=value.dtype, default_initializer=Assign(value))
    layer.add_parameter(name, parameter)


@dataclass(frozen=True)
class _WeightNorm:
    name: str
    #: The axis along which each slice has a length of its own. With None, the whole weight has one.
    axis: int | None

    def lengths(self, weight: Tensor) -> Tensor:
        others = [axis for axis in range(weight.ndim) if axis != self.axis]
        squares = ops.sum(ops.square(weight), others, keepdim=True) if others else ops.square(weight)
        return ops.sqrt(squares + 1e-12)

    def weight(self, layer: Layer) -> Tensor:
        direction = getattr(layer, f"{self.name}_v")
        lengths = self.lengths(direction)
        weight: Tensor = direction * (getattr(layer, f"{self.name}_g").reshape(lengths.shape) / lengths)
        return weight

    def __call__(self, layer: Layer, inputs: object) -> None:
        setattr(layer, self.name, self.weight(layer))


def weight_norm(layer: L, name: str = "weight", dim: int | None = 0) -> L:
    """Learn the weight as a direction, `weight_v`, and lengths, `weight_g`. As in Paddle, a `dim` of -1 means None."""
    weight = _take_parameter(layer, name)
    hook = _WeightNorm(name, None if dim is None or dim == -1 else axis_in(dim, weight.ndim))
    _add_parameter(layer, f"{name}_v", weight)
    _add_parameter(layer, f"{name}_g", hook.lengths(weight).reshape([] if hook.axis is None else [-1]))
    hook(layer, ())
    layer.register_forward_pre_hook(hook)
    return layer


def remove_weight_norm(layer: L, name: str = "weight") -> L:
    """Make the weight a plain parameter again, with the value that it has now."""
    hooks = layer._forward_pre_hooks
    keys = [key for key, hook in hooks.items() if isinstance(hook, _WeightNorm) and hook.name == name]
    require(keys, f"the {name!r} of this {type(layer).__name__} has no weight norm")
    hook: Any = hooks.pop(keys[0])
    _add_parameter(layer, name, hook.weight(layer))
    del layer._parameters[f"{name}_v"], layer._parameters[f"{name}_g"]
    return layer


@dataclass(frozen=True)
class _SpectralNorm:
    name: str
    iterations: int
    epsilon: float
    axis: int

    def matrix(self, weight: Tensor) -> Tensor:
        return ops.reshape(moveaxis(weight, self.axis, 0), [0, -1])

    def unit(self, vector: Tensor) -> Tensor:
        return F.normalize(vector, axis=0, epsilon=self.epsilon)

    def __call__(self, layer: Layer, inputs: object) -> None:
        weight, left, right = (getattr(layer, f"{self.name}_{part}") for part in ("orig", "u", "v"))
        matrix = self.matrix(weight)
        with no_grad():
            for _ in range(self.iterations if layer.training else 0):
                rebind(right, self.unit(matmul(left, matrix)))
                rebind(left, self.unit(matmul(matrix, right)))
        setattr(layer, self.name, weight / matmul(left, matmul(matrix, right)))


def spectral_norm(
    layer: L, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> L:
    """Divide the weight by its largest singular value, whose estimate improves with each call in training."""
    require(n_power_iterations > 0, f"n_power_iterations must be positive, got {n_power_iterations}")
    if dim is None:  # the axis of the outputs
        dim = int(isinstance(layer, (Conv1DTranspose, Conv2DTranspose, Conv3DTranspose, Linear)))
    weight = _take_parameter(layer, name)
    hook = _SpectralNorm(name, n_power_iterations, eps, dim)
    layer.add_parameter(f"{name}_orig", weight)
    for part, size in zip("uv", hook.matrix(weight).shape):
        layer.register_buffer(f"{name}_{part}", hook.unit(randn([size], weight.dtype)))
    setattr(layer, name, ops.assign(weight))
    layer.register_forward_pre_hook(hook)
    return layer
