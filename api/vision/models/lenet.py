"""LeNet, for grey images of 28 by 28 (LeCun et al., 1998)."""

from __future__ import annotations

from newir import nn
from newir.dygraph import Tensor
from newir.vision.models.parts import classify

__all__ = ["LeNet"]


class LeNet(nn.Layer):
    def __init__(self, num_classes: int = 10) -> None:
        super().__init__()
        self.num_classes = num_classes
        first = [nn.Conv2D(1, 6, 3, padding=1), nn.ReLU(), nn.MaxPool2D(2)]
        second = [nn.Conv2D(6, 16, 5), nn.ReLU(), nn.MaxPool2D(2)]
        self.features = nn.Sequential(*first, *second)
        self.fc = None
        if num_classes > 0:
            widths = (16 * 5 * 5, 120, 84, num_classes)
            self.fc = nn.Sequential(*map(nn.Linear, widths, widths[1:]))

    def forward(self, inputs: Tensor) -> Tensor:
        return classify(self.features(inputs), None, self.fc)
