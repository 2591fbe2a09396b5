"""Convolution layers."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from newir.dygraph import Tensor
from newir.nn import functional as F
from newir.nn.functional.windows import Geometry
from newir.nn.initializer import Normal
from newir.nn.layer import Layer
from newir.support.errors import require
from newir.tensor.arguments import choice, per_axis
from newir.tensor.attributes import Unsupported, alias

__all__ = [
    "Conv1D", "Conv1DTranspose", "Conv1d", "Conv2D", "Conv2DTranspose", "Conv2d", "Conv3D", "Conv3DTranspose", "Conv3d",
]  # fmt: skip


class _ConvBase(Layer):
    _layout: ClassVar[str]
    _updated_padding = alias("_padding")
    _padding_algorithm = Unsupported('set _padding to "SAME", "VALID" or numbers')
    _reversed_padding_repeated_twice = Unsupported("set _padding")

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Any, stride: Any, padding: Any, dilation: Any,
        groups: int, data_format: str | None,
    ) -> None:  # fmt: skip
        super().__init__()
        divides = groups > 0 and in_channels % groups == out_channels % groups == 0
        require(divides, f"{in_channels} and {out_channels} channels cannot be split into {groups} groups")
        self._in_channels = in_channels
        self._out_channels = out_channels
        self._groups = groups
        self._rank, self._padding, self._data_format = len(self._layout) - 2, padding, data_format or self._layout
        self._kernel_size = per_axis(kernel_size, self._rank, "kernel_size")
        self._stride, self._dilation = (
            per_axis(stride, self._rank, "stride"),
            per_axis(dilation, self._rank, "dilation"),
        )
        Geometry(self._rank, self._data_format).padding(padding)  # to refuse them here, and not at the first call

    def _create(self, channels: list[int], weight_attr: Any, bias_attr: Any, initializer: Any = None) -> None:
        require(weight_attr is not False, "a convolution needs a weight")
        self._param_attr = weight_attr
        self._bias_attr = bias_attr
        self.weight = self.create_parameter(channels + self._kernel_size, weight_attr, default_initializer=initializer)
        self.bias = self.create_parameter([self._out_channels], bias_attr, is_bias=True)

    def _convolve(self, functions: tuple[Any, ...], x: Tensor, **options: Any) -> Any:
        options |= {"dilation": self._dilation, "groups": self._groups, "data_format": self._data_format}
        return functions[self._rank - 1](x, self.weight, self.bias, self._stride, **options)

    def extra_repr(self) -> str:
        window = f"kernel_size={self._kernel_size}, stride={self._stride}, padding={self._padding}"
        return f"{self._in_channels}, {self._out_channels}, {window}, groups={self._groups}"


class _Conv(_ConvBase):
    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Any, stride: Any = 1, padding: Any = 0,
        dilation: Any = 1, groups: int = 1, padding_mode: str = "zeros", weight_attr: Any = None, bias_attr: Any = None,
        data_format: str | None = None, *, bias: bool = True,
    ) -> None:  # fmt: skip
        bias_attr = bias_attr if bias else False
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, data_format)
        self._padding_mode = choice("padding_mode", padding_mode, ["zeros", "reflect", "replicate", "circular"])
        require(padding_mode == "zeros" or isinstance(padding, int), f"{padding_mode} padding must be one integer")
        deviation = math.sqrt(2 / (math.prod(self._kernel_size) * in_channels))
        self._create([out_channels, in_channels // groups], weight_attr, bias_attr, Normal(0.0, deviation))

    def forward(self, x: Tensor) -> Any:
        padding = self._padding
        if self._padding_mode != "zeros":
            x = F.pad(x, [padding] * 2 * self._rank, self._padding_mode, data_format=self._data_format)
            padding = 0
        return self._convolve((F.conv1d, F.conv2d, F.conv3d), x, padding=padding)


class _ConvTranspose(_ConvBase):
    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Any, stride: Any = 1, padding: Any = 0,
        output_padding: Any = 0, dilation: Any = 1, groups: int = 1, weight_attr: Any = None, bias_attr: Any = None,
        data_format: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, data_format)
        self.output_padding = output_padding
        self._create([in_channels, out_channels // groups], weight_attr, bias_attr)

    def forward(self, x: Tensor, output_size: Any = None) -> Any:
        size = {"output_padding": self.output_padding} if output_size is None else {"output_size": output_size}
        functions = F.conv1d_transpose, F.conv2d_transpose, F.conv3d_transpose
        return self._convolve(functions, x, padding=self._padding, **size)


class Conv1D(_Conv):
    _layout = "NCL"


class Conv2D(_Conv):
    _layout = "NCHW"


class Conv3D(_Conv):
    _layout = "NCDHW"


Conv1d = Conv1D
Conv2d = Conv2D
Conv3d = Conv3D


class Conv1DTranspose(_ConvTranspose):
    _layout = "NCL"

    def __init__(  # Paddle has groups before dilation in this one alone
        self, in_channels: int, out_channels: int, kernel_size: Any, stride: Any = 1, padding: Any = 0,
        output_padding: Any = 0, groups: int = 1, dilation: Any = 1, weight_attr: Any = None, bias_attr: Any = None,
        data_format: str = "NCL",
    ) -> None:  # fmt: skip
        window = kernel_size, stride, padding, output_padding, dilation, groups
        super().__init__(in_channels, out_channels, *window, weight_attr, bias_attr, data_format)


class Conv2DTranspose(_ConvTranspose):
    _layout = "NCHW"


class Conv3DTranspose(_ConvTranspose):
    _layout = "NCDHW"
