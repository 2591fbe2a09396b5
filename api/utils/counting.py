"""`paddle.flops`: count a model's multiplications, layer by layer, by Paddle's rules."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from newir import nn
from newir.dygraph import Tensor, no_grad
from newir.support.errors import require
from newir.tensor.creation import zeros

#: A forward hook, which adds the cost of one call to the layer's `total_ops`.
Counter: TypeAlias = Callable[[Any, tuple[Tensor, ...], Tensor], None]


def _convolution(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    window = math.prod(layer.weight.shape[2:])
    per_output = layer._in_channels // layer._groups * window + (layer.bias is not None)
    layer.total_ops += output.size * per_output


def _linear(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    layer.total_ops += output.size * layer.weight.shape[0]


def _adaptive_pool(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    window = math.prod(before // after for before, after in zip(inputs[0].shape[2:], output.shape[2:]))
    layer.total_ops += output.size * (window + 1)


def _per_output(cost: int) -> Counter:
    def count(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        layer.total_ops += output.size * cost

    return count


_COUNTERS: dict[object, Counter] = {
    nn.Linear: _linear,
    **dict.fromkeys([nn.Conv1D, nn.Conv2D, nn.Conv3D], _convolution),
    **dict.fromkeys([nn.Conv1DTranspose, nn.Conv2DTranspose, nn.Conv3DTranspose], _convolution),
    **dict.fromkeys([nn.BatchNorm, nn.BatchNorm2D], _per_output(2)),
    **dict.fromkeys([nn.LeakyReLU, nn.AvgPool1D, nn.AvgPool2D, nn.AvgPool3D], _per_output(1)),
    **dict.fromkeys([nn.AdaptiveAvgPool1D, nn.AdaptiveAvgPool2D, nn.AdaptiveAvgPool3D], _adaptive_pool),
}


def flops(
    net: nn.Layer,
    input_size: Sequence[int],
    custom_ops: Mapping[object, Counter] | None = None,
    print_detail: bool = False,
) -> int:
    """Run `net` on an input of this shape. Functions, and layers of a class that has no counter, count as nothing."""
    require(isinstance(net, nn.Layer), f"flops takes a Layer, got a {type(net).__name__}")
    counters = _COUNTERS | dict(custom_ops or {})
    counted = {name: layer for name, layer in net.named_sublayers(include_self=True) if type(layer) in counters}
    with contextlib.ExitStack() as undo, no_grad():
        for layer in net.sublayers(include_self=True):
            undo.callback(setattr, layer, "training", layer.training)
        for layer in counted.values():
            layer.total_ops = 0
            undo.callback(delattr, layer, "total_ops")
            undo.callback(layer.register_forward_post_hook(counters[type(layer)]).remove)
        net.eval()
        net(zeros(input_size))
        costs = {name: int(layer.total_ops) for name, layer in counted.items()}
    if print_detail:
        for name, cost in costs.items():
            print(f"{cost:15} {name}")
    total = sum(costs.values())
    print(f"Total Flops: {total}     Total Params: {sum(parameter.size for parameter in net.parameters())}")
    return total
