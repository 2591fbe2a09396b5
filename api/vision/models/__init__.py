"""Image classifiers whose parameters have Paddle's names, so that the checkpoints of `paddle.vision.models` load.

With `num_classes=0` a model has no classifier, and with `with_pool=False` no last pooling, which leaves a backbone.
"""

# ruff: noqa: F403

from newir.absent import missing_from
from newir.vision.models import lenet, mobilenet, resnet, vgg
from newir.vision.models.lenet import *
from newir.vision.models.mobilenet import *
from newir.vision.models.resnet import *
from newir.vision.models.vgg import *

__all__ = [*lenet.__all__, *mobilenet.__all__, *resnet.__all__, *vgg.__all__]
__getattr__ = missing_from(__name__)
