"""Stands in for `paddle.vision.transforms`: prepare and augment images.

An image is a Pillow image, a NumPy array of [height, width, channels] or [height, width], or a tensor of
[channels, height, width]. As in Paddle, Pillow resamples the first and OpenCV the second, so their results differ.
"""

# ruff: noqa: F403

from newir.absent import missing_from
from newir.vision.transforms import functional, transforms
from newir.vision.transforms.functional import *
from newir.vision.transforms.transforms import *

__all__ = [*functional.__all__, *transforms.__all__]
__getattr__ = missing_from(__name__)
