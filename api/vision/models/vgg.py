"""VGG (Simonyan and Zisserman, 2014)."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from newir import nn
from newir.dygraph import Tensor
from newir.vision.models.parts import classify, refuse_download

__all__ = ["VGG", "vgg11", "vgg13", "vgg16", "vgg19"]

_STAGE_CHANNELS = (64, 128, 256, 512, 512)
_POOLED_SIZE = 7
_HIDDEN = 4096


class VGG(nn.Layer):
    def __init__(self, features: nn.Layer, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.with_pool = with_pool
        self.features = features
        self.avgpool = nn.AdaptiveAvgPool2D(_POOLED_SIZE) if with_pool else None
        self.classifier = None
        if num_classes > 0:
            first = [nn.Linear(_STAGE_CHANNELS[-1] * _POOLED_SIZE**2, _HIDDEN), nn.ReLU(), nn.Dropout()]
            second = [nn.Linear(_HIDDEN, _HIDDEN), nn.ReLU(), nn.Dropout()]
            self.classifier = nn.Sequential(*first, *second, nn.Linear(_HIDDEN, num_classes))

    def forward(self, x: Tensor) -> Tensor:
        return classify(self.features(x), self.avgpool, self.classifier)


def _features(convolutions_per_stage: tuple[int, ...], batch_norm: bool) -> Iterator[nn.Layer]:
    channels = 3
    for width, count in zip(_STAGE_CHANNELS, convolutions_per_stage):
        for _ in range(count):
            yield nn.Conv2D(channels, width, 3, padding=1)
            if batch_norm:
                yield nn.BatchNorm2D(width)
            yield nn.ReLU()
            channels = width
        yield nn.MaxPool2D(2)


def _variant(*convolutions_per_stage: int) -> Callable[..., VGG]:
    def build(pretrained: bool = False, batch_norm: bool = False, **kwargs: Any) -> VGG:
        refuse_download(pretrained)
        return VGG(nn.Sequential(*_features(convolutions_per_stage, batch_norm)), **kwargs)

    return build


vgg11 = _variant(1, 1, 2, 2, 2)
vgg13 = _variant(2, 2, 2, 2, 2)
vgg16 = _variant(2, 2, 3, 3, 3)
vgg19 = _variant(2, 2, 4, 4, 4)
