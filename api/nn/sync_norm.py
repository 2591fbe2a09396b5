"""Batch norm over the batches of all ranks."""

from __future__ import annotations

from typing import Any

from newir.dygraph import Tensor, no_grad, ops, rebind
from newir.ir.process.world import world
from newir.nn.layer import Layer
from newir.nn.norm import _BatchNormBase
from newir.tensor.arguments import Name

__all__ = ["SyncBatchNorm"]


class SyncBatchNorm(_BatchNormBase):
    """In eval mode, or with one rank, it is plain batch norm."""

    def __init__(
        self, num_features: int, momentum: float = 0.9, epsilon: float = 1e-5, weight_attr: Any = None,
        bias_attr: Any = None, data_format: str = "NCHW", name: Name = None,
    ) -> None:  # fmt: skip
        super().__init__(num_features, momentum, epsilon, weight_attr, bias_attr, data_format, None, name)

    def forward(self, x: Tensor) -> Any:
        if not self.training or self._use_global_stats or world().size == 1:
            return super().forward(x)
        self._check_input_dim(x)
        channel_axis = 1 if self._data_format == "NCHW" else x.ndim - 1
        others = [axis for axis in range(x.ndim) if axis != channel_axis]
        per_channel = [-1 if axis == channel_axis else 1 for axis in range(x.ndim)]

        count = ops.all_reduce(ops.cast(ops.numel(x) // self._num_features, dtype=x.dtype))  # batches may differ
        mean = ops.all_reduce(ops.sum(x, others)) / count
        centred = x - mean.reshape(per_channel)
        variance = ops.all_reduce(ops.sum(ops.square(centred), others)) / count
        with no_grad():
            for running, latest in ((self._mean, mean), (self._variance, variance)):
                rebind(running, running * self._momentum + latest * (1 - self._momentum))

        out = centred * ops.rsqrt(variance + self._epsilon).reshape(per_channel)
        if self.weight is not None:
            out = out * self.weight.reshape(per_channel)
        return out if self.bias is None else out + self.bias.reshape(per_channel)

    @classmethod
    def convert_sync_batchnorm(cls, layer: Layer) -> Layer:
        """Replace each `BatchNorm1D`, `2D` and `3D` in `layer` by one of these, with the same parameters.

        One that was frozen by `use_global_stats` stays frozen.
        """
        if isinstance(layer, _BatchNormBase) and not isinstance(layer, SyncBatchNorm):
            replacement = SyncBatchNorm.__new__(SyncBatchNorm)
            vars(replacement).update(vars(layer))
            return replacement
        for name, child in list(layer.named_children()):
            layer.add_sublayer(name, cls.convert_sync_batchnorm(child))
        return layer
