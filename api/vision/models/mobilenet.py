"""MobileNet V1 (Howard et al., 2017), V2 (Sandler et al., 2018) and V3 (Howard et al., 2019).

`scale` multiplies the number of channels of each layer.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar

from newir import nn
from newir.dygraph import Tensor
from newir.vision.models.parts import classify, refuse_download

__all__ = [
    "MobileNetV1", "MobileNetV2", "MobileNetV3Large", "MobileNetV3Small", "mobilenet_v1", "mobilenet_v2",
    "mobilenet_v3_large", "mobilenet_v3_small",
]  # fmt: skip

Model = TypeVar("Model")
Activation: TypeAlias = Callable[[], nn.Layer]


def _unit(
    inputs: int,
    outputs: int,
    size: int,
    activation: Activation | None,
    stride: int = 1,
    groups: int = 1,
    **norm_settings: Any,
) -> nn.Sequential:
    """A convolution, its batch norm and its activation."""
    convolution = nn.Conv2D(inputs, outputs, size, stride, padding=size // 2, groups=groups, bias_attr=False)
    layers: list[nn.Layer] = [convolution, nn.BatchNorm2D(outputs, **norm_settings)]
    if activation is not None:
        layers.append(activation())
    return nn.Sequential(*layers)


def _rounded(channels: float) -> int:
    """The nearest multiple of 8 that loses no more than a tenth."""
    nearest = max(1, int(channels + 4) // 8) * 8
    return nearest if nearest >= 0.9 * channels else nearest + 8


class MobileNetV1(nn.Layer):
    #: Each block's name, channels and stride.
    _BLOCKS = (
        ("conv2_1", 64, 1), ("conv2_2", 128, 2),
        ("conv3_1", 128, 1), ("conv3_2", 256, 2),
        ("conv4_1", 256, 1), ("conv4_2", 512, 2),
        ("conv5_1", 512, 1), ("conv5_2", 512, 1), ("conv5_3", 512, 1), ("conv5_4", 512, 1), ("conv5_5", 512, 1),
        ("conv5_6", 1024, 2),
        ("conv6", 1024, 1),
    )  # fmt: skip

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.with_pool = with_pool
        channels = int(32 * scale)
        self.conv1 = _unit(3, channels, 3, nn.ReLU, stride=2)
        for name, width, stride in self._BLOCKS:
            outputs = int(width * scale)
            depthwise = _unit(channels, channels, 3, nn.ReLU, stride, groups=channels)
            pointwise = _unit(channels, outputs, 1, nn.ReLU)
            self.add_sublayer(name, nn.Sequential(("_depthwise_conv", depthwise), ("_pointwise_conv", pointwise)))
            channels = outputs
        self.pool2d_avg = nn.AdaptiveAvgPool2D(1) if with_pool else None
        self.fc = nn.Linear(channels, num_classes) if num_classes > 0 else None

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv1(x)
        for name, _width, _stride in self._BLOCKS:
            x = getattr(self, name)(x)
        return classify(x, self.pool2d_avg, self.fc)


class _V2Block(nn.Layer):
    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int) -> None:
        super().__init__()
        hidden = inputs * expansion
        expand = [_unit(inputs, hidden, 1, nn.ReLU6)] if expansion > 1 else []
        depthwise = _unit(hidden, hidden, 3, nn.ReLU6, stride, groups=hidden)
        self.conv = nn.Sequential(*expand, depthwise, *_unit(hidden, outputs, 1, None))
        self._is_residual = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        branch: Tensor = self.conv(x)
        return x + branch if self._is_residual else branch


class MobileNetV2(nn.Layer):
    #: Each stage's expansion, channels, and the stride of each of its blocks.
    _STAGES = (
        (1, 16, [1]),
        (6, 24, [2, 1]),
        (6, 32, [2, 1, 1]),
        (6, 64, [2, 1, 1, 1]),
        (6, 96, [1, 1, 1]),
        (6, 160, [2, 1, 1]),
        (6, 320, [1]),
    )

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.with_pool = with_pool
        self.last_channel = _rounded(1280 * max(scale, 1))
        channels = _rounded(32 * scale)
        layers: list[nn.Layer] = [_unit(3, channels, 3, nn.ReLU6, stride=2)]
        for expansion, width, strides in self._STAGES:
            outputs = _rounded(width * scale)
            for stride in strides:
                layers.append(_V2Block(channels, outputs, stride, expansion))
                channels = outputs
        self.features = nn.Sequential(*layers, _unit(channels, self.last_channel, 1, nn.ReLU6))
        self.pool2d_avg = nn.AdaptiveAvgPool2D(1) if with_pool else None
        self.classifier = None
        if num_classes > 0:
            self.classifier = nn.Sequential(nn.Dropout(0.2), nn.Linear(self.last_channel, num_classes))

    def forward(self, x: Tensor) -> Tensor:
        return classify(self.features(x), self.pool2d_avg, self.classifier)


_v3_unit = functools.partial(_unit, epsilon=0.001, momentum=0.99)


class _Row(NamedTuple):
    """A block of V3, as the paper's tables give it."""

    size: int
    hidden: int
    outputs: int
    is_gated: bool
    activation: Activation
    stride: int = 1


class _SqueezeAndExcite(nn.Layer):
    def __init__(self, channels: int) -> None:
        super().__init__()
        squeezed = _rounded(channels // 4)
        self.fc1 = nn.Conv2D(channels, squeezed, 1)
        self.fc2 = nn.Conv2D(squeezed, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        squeezed = nn.functional.relu(self.fc1(nn.functional.adaptive_avg_pool2d(x, 1)))
        return x * nn.functional.hardsigmoid(self.fc2(squeezed))


class _V3Block(nn.Layer):
    def __init__(self, inputs: int, row: _Row) -> None:
        super().__init__()
        if row.hidden != inputs:
            self.expand_conv = _v3_unit(inputs, row.hidden, 1, row.activation)
        self.bottleneck_conv = _v3_unit(row.hidden, row.hidden, row.size, row.activation, row.stride, row.hidden)
        if row.is_gated:
            self.mid_se = _SqueezeAndExcite(row.hidden)
        self.linear_conv = _v3_unit(row.hidden, row.outputs, 1, None)
        self._is_residual = row.stride == 1 and inputs == row.outputs

    def forward(self, x: Tensor) -> Tensor:
        branch = x
        for layer in self.children():
            branch = layer(branch)
        return x + branch if self._is_residual else branch


class _MobileNetV3(nn.Layer):
    _ROWS: ClassVar[tuple[_Row, ...]]
    _CLASSIFIER_WIDTH: ClassVar[int]

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.with_pool = with_pool
        rows = [
            row._replace(hidden=_rounded(row.hidden * scale), outputs=_rounded(row.outputs * scale))
            for row in self._ROWS
        ]
        channels = [_rounded(16 * scale), *(row.outputs for row in rows)]
        features = 6 * channels[-1]
        self.conv = _v3_unit(3, channels[0], 3, nn.Hardswish, stride=2)
        self.blocks = nn.Sequential(*map(_V3Block, channels, rows))
        self.lastconv = _v3_unit(channels[-1], features, 1, nn.Hardswish)
        self.avgpool = nn.AdaptiveAvgPool2D(1) if with_pool else None
        self.last_channel = _rounded(self._CLASSIFIER_WIDTH * scale)
        self.classifier = None
        if num_classes > 0:
            hidden = [nn.Linear(features, self.last_channel), nn.Hardswish(), nn.Dropout(0.2)]
            self.classifier = nn.Sequential(*hidden, nn.Linear(self.last_channel, num_classes))

    def forward(self, x: Tensor) -> Tensor:
        return classify(self.lastconv(self.blocks(self.conv(x))), self.avgpool, self.classifier)


class MobileNetV3Small(_MobileNetV3):
    _CLASSIFIER_WIDTH = 1024
    _ROWS = (
        _Row(3, 16, 16, True, nn.ReLU, stride=2),
        _Row(3, 72, 24, False, nn.ReLU, stride=2),
        _Row(3, 88, 24, False, nn.ReLU),
        _Row(5, 96, 40, True, nn.Hardswish, stride=2),
        _Row(5, 240, 40, True, nn.Hardswish),
        _Row(5, 240, 40, True, nn.Hardswish),
        _Row(5, 120, 48, True, nn.Hardswish),
        _Row(5, 144, 48, True, nn.Hardswish),
        _Row(5, 288, 96, True, nn.Hardswish, stride=2),
        _Row(5, 576, 96, True, nn.Hardswish),
        _Row(5, 576, 96, True, nn.Hardswish),
    )


class MobileNetV3Large(_MobileNetV3):
    _CLASSIFIER_WIDTH = 1280
    _ROWS = (
        _Row(3, 16, 16, False, nn.ReLU),
        _Row(3, 64, 24, False, nn.ReLU, stride=2),
        _Row(3, 72, 24, False, nn.ReLU),
        _Row(5, 72, 40, True, nn.ReLU, stride=2),
        _Row(5, 120, 40, True, nn.ReLU),
        _Row(5, 120, 40, True, nn.ReLU),
        _Row(3, 240, 80, False, nn.Hardswish, stride=2),
        _Row(3, 200, 80, False, nn.Hardswish),
        _Row(3, 184, 80, False, nn.Hardswish),
        _Row(3, 184, 80, False, nn.Hardswish),
        _Row(3, 480, 112, True, nn.Hardswish),
        _Row(3, 672, 112, True, nn.Hardswish),
        _Row(5, 672, 160, True, nn.Hardswish, stride=2),
        _Row(5, 960, 160, True, nn.Hardswish),
        _Row(5, 960, 160, True, nn.Hardswish),
    )


def _builder(model: Callable[..., Model]) -> Callable[..., Model]:
    def build(pretrained: bool = False, scale: float = 1.0, **kwargs: Any) -> Model:
        refuse_download(pretrained)
        return model(scale, **kwargs)

    return build


mobilenet_v1 = _builder(MobileNetV1)
mobilenet_v2 = _builder(MobileNetV2)
mobilenet_v3_small = _builder(MobileNetV3Small)
mobilenet_v3_large = _builder(MobileNetV3Large)
