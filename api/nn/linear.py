"""Linear maps, embeddings and the activation that learns."""

from __future__ import annotations

from typing import Any

from newir.dygraph import Tensor, no_grad
from newir.nn import functional as F
from newir.nn.initializer import Constant
from newir.nn.layer import Layer
from newir.support.errors import require
from newir.tensor.arguments import Name

__all__ = ["Bilinear", "Embedding", "Linear", "PReLU"]


class Linear(Layer):
    def __init__(
        self, in_features: int, out_features: int, weight_attr: Any = None, bias_attr: Any = None, name: Name = None
    ) -> None:
        super().__init__()
        require(weight_attr is not False, "a linear layer needs a weight")
        self._weight_attr = weight_attr
        self._bias_attr = bias_attr
        self.name = name
        self.weight = self.create_parameter([in_features, out_features], weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return "in_features={}, out_features={}".format(*self.weight.shape)


class Bilinear(Layer):
    def __init__(
        self, in1_features: int, in2_features: int, out_features: int, weight_attr: Any = None, bias_attr: Any = None,
        name: Name = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.weight = self.create_parameter([out_features, in1_features, in2_features], weight_attr)
        self.bias = self.create_parameter([1, out_features], bias_attr, is_bias=True)

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return F.bilinear(x1, x2, self.weight, self.bias)


class Embedding(Layer):
    def __init__(
        self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None, sparse: bool = False,
        weight_attr: Any = None, name: Name = None,
    ) -> None:  # fmt: skip
        super().__init__()
        require(num_embeddings > 0 and embedding_dim > 0, "num_embeddings and embedding_dim must be positive")
        self._num_embeddings = num_embeddings
        self._embedding_dim = embedding_dim
        self._padding_idx = padding_idx
        self._weight_attr = weight_attr
        self._sparse = sparse
        self.weight = self.create_parameter([num_embeddings, embedding_dim], weight_attr)
        if padding_idx is not None:
            with no_grad():
                self.weight[padding_idx] = 0.0

    def forward(self, x: Tensor) -> Tensor:
        return F.embedding(x, self.weight, self._padding_idx)

    def extra_repr(self) -> str:
        return f"{self._num_embeddings}, {self._embedding_dim}, padding_idx={self._padding_idx}"


class PReLU(Layer):
    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, weight_attr: Any = None, data_format: str = "NCHW",
        name: Name = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self._data_format = data_format
        self._weight = self.create_parameter([num_parameters], weight_attr, default_initializer=Constant(init))

    def forward(self, x: Tensor) -> Tensor:
        return F.prelu(x, self._weight, self._data_format)
