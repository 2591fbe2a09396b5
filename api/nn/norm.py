"""Normalisation layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from newir.dygraph import Tensor, expect_shape, ops
from newir.nn import functional as F
from newir.nn.functional.norm import layout_of
from newir.nn.initializer import Constant, Normal
from newir.nn.layer import Layer
from newir.support.errors import require
from newir.tensor import ParamAttr
from newir.tensor.arguments import Name, axis_list
from newir.tensor.attributes import alias
from newir.tensor.math import activated
from newir.tensor.spellings import respelled

__all__ = [
    "BatchNorm", "BatchNorm1D", "BatchNorm2D", "BatchNorm3D", "GroupNorm", "InstanceNorm1D", "InstanceNorm2D",
    "InstanceNorm3D", "LayerNorm", "SpectralNorm",
]  # fmt: skip


class _Norm(Layer):
    _ranks: ClassVar[tuple[int, ...]] = (2, 3, 4, 5)

    def __init__(self, num_features: int, epsilon: float, data_format: str = "NCHW") -> None:
        super().__init__()
        self._num_features = num_features
        self._epsilon = epsilon
        self._data_format = layout_of(data_format)

    def _affine(self, weight_attr: Any, bias_attr: Any, dtype: Any = None) -> tuple[Any, Any]:
        self._weight_attr = weight_attr
        self._bias_attr = bias_attr
        weight = self.create_parameter([self._num_features], weight_attr, dtype, default_initializer=Constant(1.0))
        return weight, self.create_parameter([self._num_features], bias_attr, dtype, is_bias=True)

    def _check_input_dim(self, x: Tensor) -> None:
        ranks = " or ".join(map(str, self._ranks))
        axis = 1 if self._data_format == "NCHW" else -1
        message = f"{type(self).__name__} takes {ranks} dimensions, with {self._num_features} channels on axis {axis}"
        expect_shape(x, message, self._ranks, {axis: self._num_features})

    def extra_repr(self) -> str:
        return f"{self._num_features}, epsilon={self._epsilon}"


class _RunningNorm(_Norm):
    """As in Paddle, the running statistics are parameters that are not trainable."""

    _momentum: float

    def _create(self, weight_attr: Any, bias_attr: Any, mean: Name, variance: Name, dtype: Any = None) -> None:
        self.weight, self.bias = self._affine(weight_attr, bias_attr, dtype)
        self._mean, self._variance = (
            self.create_parameter([self._num_features], ParamAttr(name, Constant(value), trainable=False), dtype)
            for name, value in ((mean, 0.0), (variance, 1.0))
        )

    def _normalized(self, x: Tensor, use_global_stats: bool | None) -> Any:
        self._check_input_dim(x)
        settings = self.training, self._momentum, self._epsilon, self._data_format, use_global_stats
        return F.batch_norm(x, self._mean, self._variance, self.weight, self.bias, *settings)


class _BatchNormBase(_RunningNorm):
    """Model code tests for this class, which in Paddle is not a base of the older `BatchNorm`."""

    def __init__(
        self, num_features: int, momentum: float = 0.9, epsilon: float = 1e-5, weight_attr: Any = None,
        bias_attr: Any = None, data_format: str = "NCHW", use_global_stats: bool | None = None, name: Name = None,
    ) -> None:  # fmt: skip
        super().__init__(num_features, epsilon, data_format)
        self._momentum = momentum
        self._use_global_stats = use_global_stats
        self._name = name
        self._create(weight_attr, bias_attr, name and f"{name}_mean", name and f"{name}_variance")

    def forward(self, input: Tensor) -> Any:
        return self._normalized(input, self._use_global_stats)


class BatchNorm1D(_BatchNormBase):
    _ranks = (2, 3)


class BatchNorm2D(_BatchNormBase):
    _ranks = (4,)


class BatchNorm3D(_BatchNormBase):
    _ranks = (5,)


class BatchNorm(_RunningNorm):
    """The older layer, for any rank. As in Paddle's eager mode, `is_test` and `in_place` change nothing."""

    _data_layout = alias("_data_format")
    _param_attr = alias("_weight_attr")

    def __init__(
        self, num_channels: int, act: str | None = None, is_test: bool = False, momentum: float = 0.9,
        epsilon: float = 1e-5, param_attr: Any = None, bias_attr: Any = None, dtype: Any = "float32",
        data_layout: str = "NCHW", in_place: bool = False, moving_mean_name: Name = None,
        moving_variance_name: Name = None, do_model_average_for_mean_and_var: bool = True,
        use_global_stats: bool = False, trainable_statistics: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(num_channels, epsilon, data_layout)
        self._act = act
        self._momentum = momentum
        self._use_global_stats = use_global_stats
        self._trainable_statistics = trainable_statistics
        self._create(param_attr, bias_attr, moving_mean_name, moving_variance_name, dtype)

    def forward(self, input: Tensor) -> Tensor:
        is_stored = self._use_global_stats or not (self.training or self._trainable_statistics)
        return activated(self._normalized(input, is_stored), self._act)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Release 0.1.0 kept both settings in `_use_global_stats`."""
        super().__setstate__({"_trainable_statistics": state["_use_global_stats"] is False, **state})


class _InstanceNormBase(_Norm):
    def __init__(
        self, num_features: int, epsilon: float = 1e-5, momentum: float = 0.9, weight_attr: Any = None,
        bias_attr: Any = None, data_format: str = "NCHW", name: Name = None,
    ) -> None:  # fmt: skip
        super().__init__(num_features, epsilon, data_format)
        self._momentum = momentum
        self.scale, self.bias = self._affine(weight_attr, bias_attr)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        return F.instance_norm(
            input, weight=self.scale, bias=self.bias, eps=self._epsilon, data_format=self._data_format
        )


class InstanceNorm1D(_InstanceNormBase):
    _ranks = (2, 3)


class InstanceNorm2D(_InstanceNormBase):
    _ranks = (4,)


class InstanceNorm3D(_InstanceNormBase):
    _ranks = (5,)


class GroupNorm(_Norm):
    """As in Paddle, a weight or bias that is turned off is still in the state dict, and is not trained."""

    _num_channels = alias("_num_features")

    @respelled
    def __init__(
        self, num_groups: int, num_channels: int, epsilon: float = 1e-5, weight_attr: Any = None, bias_attr: Any = None,
        data_format: str = "NCHW", name: Name = None, *, affine: bool = True,
    ) -> None:  # fmt: skip
        super().__init__(num_channels, epsilon, data_format)
        require(
            num_groups > 0 and num_channels % num_groups == 0, f"{num_channels} channels make no {num_groups} groups"
        )
        self._num_groups = num_groups
        attrs = [ParamAttr(trainable=False) if attr is False else attr for attr in (weight_attr, bias_attr)]
        self.weight, self.bias = self._affine(*attrs) if affine else self._affine(False, False)

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self._num_groups, self._epsilon, self.weight, self.bias, self._data_format)


class LayerNorm(_Norm):
    @respelled
    def __init__(
        self, normalized_shape: Any, epsilon: float = 1e-5, weight_attr: Any = None, bias_attr: Any = None,
        name: Name = None, *, elementwise_affine: bool = True, bias: bool = True,
    ) -> None:  # fmt: skip
        super().__init__(math.prod(sizes := axis_list(normalized_shape)), epsilon)
        self._normalized_shape = sizes
        weight_attr = weight_attr if elementwise_affine else False
        bias_attr = bias_attr if elementwise_affine and bias else False
        self.weight, self.bias = self._affine(weight_attr, bias_attr)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self._normalized_shape, self.weight, self.bias, self._epsilon)


class SpectralNorm(Layer):
    """Divides the weight that it is called on by its largest singular value, estimated from two fixed vectors."""

    def __init__(
        self, weight_shape: Sequence[int], dim: int = 0, power_iters: int = 1, eps: float = 1e-12,
        dtype: Any = "float32",
    ) -> None:  # fmt: skip
        super().__init__()
        self._dim = dim
        self._power_iters = power_iters
        self._eps = eps
        rows = weight_shape[dim]
        attr = ParamAttr(initializer=Normal(), trainable=False)
        self.weight_u = self.create_parameter([rows], attr, dtype)
        self.weight_v = self.create_parameter([math.prod(weight_shape) // rows], attr, dtype)

    def forward(self, x: Tensor) -> Tensor:
        attrs = {"dim": self._dim, "power_iters": self._power_iters, "eps": self._eps}
        return ops.spectral_norm(x, self.weight_u, self.weight_v, **attrs)
