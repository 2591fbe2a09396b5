"""ResNet (He et al., 2015), with its grouped and wide variants."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from newir import nn
from newir.dygraph import Tensor
from newir.tensor.arguments import choice, refuse
from newir.vision.models.parts import classify, refuse_download

__all__ = [
    "ResNet", "resnet18", "resnet34", "resnet50", "resnet101", "resnet152", "resnext50_32x4d", "resnext50_64x4d",
    "resnext101_32x4d", "resnext101_64x4d", "resnext152_32x4d", "resnext152_64x4d", "wide_resnet50_2",
    "wide_resnet101_2",
]  # fmt: skip

_BLOCKS_PER_STAGE = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}
_STEM_CHANNELS = 64


def _convolution(
    inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1, dilation: int = 1
) -> nn.Conv2D:
    padding = size // 2 * dilation
    return nn.Conv2D(inputs, outputs, size, stride, padding, dilation, groups, bias_attr=False)


class _Block(nn.Layer):
    """Adds a branch to its input, or to `downsample` of it where the shape changes."""

    #: The block's output has this many times `planes` channels.
    expansion: ClassVar[int]

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Layer | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Callable[[int], nn.Layer] | None = None,
    ) -> None:
        super().__init__()
        self.stride = stride
        self._dilation = dilation
        self._norm_layer = norm_layer or nn.BatchNorm2D
        self._build(inplanes, planes, groups, planes * base_width // 64 * groups)
        self.relu = nn.ReLU()
        self.downsample = downsample

    def _build(self, inputs: int, planes: int, groups: int, width: int) -> None:
        raise NotImplementedError

    def _branch(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        shortcut = x if self.downsample is None else self.downsample(x)
        result: Tensor = self.relu(self._branch(x) + shortcut)
        return result


class BasicBlock(_Block):
    expansion = 1

    def _build(self, inputs: int, planes: int, groups: int, width: int) -> None:
        refuse(self._dilation != 1, "a dilated BasicBlock")
        self.conv1 = _convolution(inputs, planes, 3, self.stride)
        self.bn1 = self._norm_layer(planes)
        self.conv2 = _convolution(planes, planes, 3)
        self.bn2 = self._norm_layer(planes)

    def _branch(self, x: Tensor) -> Tensor:
        x = self.relu(self.bn1(self.conv1(x)))
        branch: Tensor = self.bn2(self.conv2(x))
        return branch


class BottleneckBlock(_Block):
    expansion = 4

    def _build(self, inputs: int, planes: int, groups: int, width: int) -> None:
        self.conv1 = _convolution(inputs, width, 1)
        self.bn1 = self._norm_layer(width)
        self.conv2 = _convolution(width, width, 3, self.stride, groups, self._dilation)
        self.bn2 = self._norm_layer(width)
        self.conv3 = _convolution(width, planes * self.expansion, 1)
        self.bn3 = self._norm_layer(planes * self.expansion)

    def _branch(self, x: Tensor) -> Tensor:
        x = self.relu(self.bn1(self.conv1(x)))
        x = self.relu(self.bn2(self.conv2(x)))
        branch: Tensor = self.bn3(self.conv3(x))
        return branch


class ResNet(nn.Layer):
    """`width` is the channels of each of the `groups` in the first stage's bottlenecks."""

    def __init__(
        self,
        block: type[_Block],
        depth: int = 50,
        width: int = 64,
        num_classes: int = 1000,
        with_pool: bool = True,
        groups: int = 1,
    ) -> None:
        super().__init__()
        counts = _BLOCKS_PER_STAGE[choice("depth", depth, _BLOCKS_PER_STAGE)]
        self.num_classes = num_classes
        self.with_pool = with_pool
        # Subclasses in model repositories set these, and then call `_make_layer` to replace a stage.
        self.inplanes = _STEM_CHANNELS
        self.groups = groups
        self.base_width = width
        self.dilation = 1
        self._norm_layer: Callable[[int], nn.Layer] = nn.BatchNorm2D
        self.conv1 = _convolution(3, _STEM_CHANNELS, 7, stride=2)
        self.bn1 = nn.BatchNorm2D(_STEM_CHANNELS)
        self.relu = nn.ReLU()
        self.maxpool = nn.MaxPool2D(3, stride=2, padding=1)
        for stage, count in enumerate(counts):
            blocks = self._make_layer(block, _STEM_CHANNELS * 2**stage, count, stride=2 if stage else 1)
            self.add_sublayer(f"layer{stage + 1}", blocks)
        self.avgpool = nn.AdaptiveAvgPool2D(1) if with_pool else None
        self.fc = nn.Linear(self.inplanes, num_classes) if num_classes > 0 else None

    def _make_layer(
        self, block: type[_Block], planes: int, blocks: int, stride: int = 1, dilate: bool = False
    ) -> nn.Sequential:
        """The next stage, whose input has `inplanes` channels. With `dilate`, dilation takes the stride's place."""
        inputs = self.inplanes
        outputs = planes * block.expansion
        first_dilation = self.dilation
        if dilate:
            self.dilation *= stride
            stride = 1
        shortcut = None
        if inputs != outputs or stride != 1:
            shortcut = nn.Sequential(_convolution(inputs, outputs, 1, stride), self._norm_layer(outputs))
        shared: dict[str, Any] = {"groups": self.groups, "base_width": self.base_width, "norm_layer": self._norm_layer}
        first = block(inputs, planes, stride, shortcut, dilation=first_dilation, **shared)
        self.inplanes = outputs
        return nn.Sequential(first, *(block(outputs, planes, **shared) for _ in range(blocks - 1)))

    def forward(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        for stage in (self.layer1, self.layer2, self.layer3, self.layer4):
            x = stage(x)
        return classify(x, self.avgpool, self.fc)


def _variant(block: type[_Block], depth: int, **settings: Any) -> Callable[..., ResNet]:
    def build(pretrained: bool = False, **kwargs: Any) -> ResNet:
        refuse_download(pretrained)
        return ResNet(block, depth, **settings, **kwargs)

    return build


resnet18 = _variant(BasicBlock, 18)
resnet34 = _variant(BasicBlock, 34)
resnet50 = _variant(BottleneckBlock, 50)
resnet101 = _variant(BottleneckBlock, 101)
resnet152 = _variant(BottleneckBlock, 152)
resnext50_32x4d = _variant(BottleneckBlock, 50, groups=32, width=4)
resnext50_64x4d = _variant(BottleneckBlock, 50, groups=64, width=4)
resnext101_32x4d = _variant(BottleneckBlock, 101, groups=32, width=4)
resnext101_64x4d = _variant(BottleneckBlock, 101, groups=64, width=4)
resnext152_32x4d = _variant(BottleneckBlock, 152, groups=32, width=4)
resnext152_64x4d = _variant(BottleneckBlock, 152, groups=64, width=4)
wide_resnet50_2 = _variant(BottleneckBlock, 50, width=128)
wide_resnet101_2 = _variant(BottleneckBlock, 101, width=128)
