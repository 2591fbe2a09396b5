"""The networks that are timed. Each is written once, over `Layers`, which builds IR or calls PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from newir.ir.types import Array


class Layers(Protocol):
    """`width` is the number of channels that a layer gives. Its weights are made up."""

    def conv(self, x: Any, width: int, size: int = 1, stride: int = 1, groups: int = 1, norm: bool = True) -> Any:
        """Followed by batch norm, or else by a bias."""

    def linear(self, x: Any, width: int) -> Any: ...
    def embedding(self, ids: Any, count: int, width: int) -> Any: ...
    def layer_norm(self, x: Any) -> Any: ...
    def attention(self, query: Any, key: Any, value: Any, heads: int) -> Any: ...
    def max_pool(self, x: Any) -> Any: ...
    def mean_pool(self, x: Any) -> Any: ...
    def flatten(self, x: Any) -> Any: ...
    def apply(self, name: str, *operands: Any) -> Any:
        """An activation, "add" or "multiply"."""


#: The window, the expanded width, the width, whether it has squeeze-and-excite, and the stride.
_MOBILENET: tuple[tuple[int, int, int, int, int], ...] = (
    *((3, 16, 16, 0, 1), (3, 64, 24, 0, 2), (3, 72, 24, 0, 1), (5, 72, 40, 1, 2), (5, 120, 40, 1, 1)),
    *((5, 120, 40, 1, 1), (3, 240, 80, 0, 2), (3, 200, 80, 0, 1), (3, 184, 80, 0, 1), (3, 184, 80, 0, 1)),
    *((3, 480, 112, 1, 1), (3, 672, 112, 1, 1), (5, 672, 160, 1, 2), (5, 960, 160, 1, 1), (5, 960, 160, 1, 1)),
)


def mobilenet_v3_large(n: Layers, x: Any, blocks: slice) -> Any:
    x = n.apply("hardswish", n.conv(x, 16, 3, 2))
    last = 16
    for index, (size, expanded, width, excites, stride) in enumerate(_MOBILENET[blocks]):
        activation = "relu" if index < 6 else "hardswish"
        y = x if expanded == last else n.apply(activation, n.conv(x, expanded))
        y = n.apply(activation, n.conv(y, expanded, size, stride, expanded))
        if excites:
            gates = n.apply("relu", n.conv(n.mean_pool(y), -(-expanded // 32) * 8, norm=False))
            y = n.apply("multiply", y, n.apply("hardsigmoid", n.conv(gates, expanded, norm=False)))
        y = n.conv(y, width)
        x = n.apply("add", x, y) if (stride, width) == (1, last) else y
        last = width
    x = n.flatten(n.mean_pool(n.apply("hardswish", n.conv(x, 960))))
    return n.linear(n.apply("hardswish", n.linear(x, 1280)), 1000)


def resnet50(n: Layers, x: Any, blocks: slice) -> Any:
    x = n.max_pool(n.apply("relu", n.conv(x, 64, 7, 2)))
    stages = [(64 << stage, index) for stage, count in enumerate((3, 4, 6, 3)) for index in range(count)]
    for width, index in stages[blocks]:
        stride = 2 if index == 0 and width > 64 else 1
        y = n.apply("relu", n.conv(n.apply("relu", n.conv(x, width)), width, 3, stride))
        x = n.apply("relu", n.apply("add", n.conv(y, 4 * width), x if index else n.conv(x, 4 * width, 1, stride)))
    return n.linear(n.flatten(n.mean_pool(x)), 1000)


def bert_base(n: Layers, ids: Any, blocks: slice) -> Any:
    """The encoder, on the embeddings of the words alone."""
    x = n.layer_norm(n.embedding(ids, _WORDS, 768))
    for _ in range(12)[blocks]:
        attended = n.attention(n.linear(x, 768), n.linear(x, 768), n.linear(x, 768), 12)
        x = n.layer_norm(n.apply("add", x, n.linear(attended, 768)))
        x = n.layer_norm(n.apply("add", x, n.linear(n.apply("gelu", n.linear(x, 3072)), 768)))
    return x


_WORDS = 4096  # the size of the table makes no difference to a lookup


class Network(NamedTuple):
    name: str
    forward: Callable[[Layers, Any], Any]
    input: Array


def networks(small: bool) -> list[Network]:
    """At batch 1. `small` ones have their first blocks only, and small inputs."""
    rng = np.random.default_rng(0)
    side = 16 if small else 224
    image = rng.standard_normal((1, 3, side, side), "float32")
    ids = rng.integers(0, _WORDS, (1, 4 if small else 128))

    def made(function: Callable[[Layers, Any, slice], Any], input: Array, first: int) -> Network:
        return Network(function.__name__, lambda n, x: function(n, x, slice(first if small else None)), input)

    return [made(mobilenet_v3_large, image, 4), made(resnet50, image, 2), made(bert_base, ids, 1)]
