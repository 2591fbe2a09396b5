"""The two kinds of `Layers`. The first makes up the weights, and the second reads them in the same order."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from newir.ir.builder import Builder
from newir.ir.core import Program, Value
from newir.ir.types import F32, Array
from newir.selftest.networks import Network


class IrLayers:
    """Builds the network's `program`, with the ops that Paddle's layers export."""

    def __init__(self, network: Network) -> None:
        self.program = Program()
        self.weights = dict[str, Array]()
        self._b: Any = Builder(self.program.block)
        self._random = np.random.default_rng(0)
        x = self._b.data(name="x", shape=network.input.shape, dtype=network.input.dtype)
        self._b.fetch(network.forward(self, x), name="y")

    def _weight(self, shape: Sequence[Any], spread: float = 0.1, centre: float = 0.0) -> Any:
        values = self._random.random(shape, "float32") * F32.type(2 * spread) + F32.type(centre - spread)
        self.weights[name := f"w{len(self.weights)}"] = values
        return self._b.get_parameter(name=name, shape=shape, dtype=F32)

    def conv(self, x: Value, width: int, size: int = 1, stride: int = 1, groups: int = 1, norm: bool = True) -> Any:
        inputs = (x.tensor.dims[1] or 0) // groups
        filter = self._weight((width, inputs, size, size), math.sqrt(3 / inputs) / size)
        x = self._b.conv2d(x, filter, strides=[stride] * 2, paddings=[size // 2] * 2, groups=groups)
        if not norm:
            return self._b.add(x, self._b.reshape(self._weight([width]), [1, -1, 1, 1]))
        mean, variance, scale, bias = (self._weight([width], centre=centre) for centre in (0, 1, 1, 0))
        return self._b.batch_norm(x, mean, variance, scale, bias, is_test=True)[0]

    def linear(self, x: Value, width: int) -> Any:
        inputs = x.tensor.dims[-1] or 0
        return self._b.add(
            self._b.matmul(x, self._weight((inputs, width), math.sqrt(3 / inputs))), self._weight([width])
        )

    def embedding(self, ids: Value, count: int, width: int) -> Any:
        return self._b.embedding(ids, self._weight((count, width)))

    def layer_norm(self, x: Value) -> Any:
        scale, bias = (self._weight(x.tensor.dims[-1:], centre=centre) for centre in (1, 0))
        return self._b.layer_norm(x, scale, bias, begin_norm_axis=x.tensor.rank - 1)[0]

    def attention(self, query: Value, key: Value, value: Value, heads: int) -> Any:
        b = self._b
        perm = [0, 2, 1, 3]
        q, k, v = (b.transpose(b.reshape(x, [0, 0, heads, -1]), perm=perm) for x in (query, key, value))
        weights = b.softmax(b.matmul(b.scale(q, q.tensor.dims[-1] ** -0.5), k, transpose_y=True))
        return b.reshape(b.transpose(b.matmul(weights, v), perm=perm), [0, 0, -1])

    def max_pool(self, x: Value) -> Any:
        return self._b.pool2d(x, [3, 3], strides=[2, 2], paddings=[1, 1], pooling_type="max")

    def mean_pool(self, x: Value) -> Any:
        return self._b.pool2d(x, [1, 1], pooling_type="avg", adaptive=True)

    def flatten(self, x: Value) -> Any:
        return self._b.flatten(x, stop_axis=-1)

    def apply(self, name: str, *operands: Value) -> Any:
        return self._b.call(f"pd.{name}", *operands, **({"slope": 1 / 6} if name == "hardsigmoid" else {}))


class TorchLayers:
    """Calls PyTorch's functions directly, which costs less than its modules do."""

    def __init__(self, torch: Any, weights: Iterator[Any]) -> None:
        self._torch = torch
        self._f = torch.nn.functional
        self._weight = weights.__next__

    def conv(self, x: Any, width: int, size: int = 1, stride: int = 1, groups: int = 1, norm: bool = True) -> Any:
        weight = self._weight
        x = self._f.conv2d(x, weight(), None if norm else weight(), stride, size // 2, 1, groups)
        return self._f.batch_norm(x, weight(), weight(), weight(), weight()) if norm else x

    def linear(self, x: Any, width: int) -> Any:
        return self._f.linear(x, self._weight().T, self._weight())

    def embedding(self, ids: Any, count: int, width: int) -> Any:
        return self._f.embedding(ids, self._weight())

    def layer_norm(self, x: Any) -> Any:
        return self._f.layer_norm(x, x.shape[-1:], self._weight(), self._weight())

    def attention(self, query: Any, key: Any, value: Any, heads: int) -> Any:
        split = [x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (query, key, value)]
        return self._f.scaled_dot_product_attention(*split).transpose(1, 2).flatten(2)

    def max_pool(self, x: Any) -> Any:
        return self._f.max_pool2d(x, 3, 2, 1)

    def mean_pool(self, x: Any) -> Any:
        return self._f.adaptive_avg_pool2d(x, 1)

    def flatten(self, x: Any) -> Any:
        return x.flatten(1)

    def apply(self, name: str, *operands: Any) -> Any:
        return getattr(self._torch if operands[1:] else self._f, name)(*operands)
