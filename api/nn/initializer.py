"""The first values of parameters. They are defined beside `create_parameter`, which needs them."""

# ruff: noqa: F403

from newir.absent import missing_from
from newir.tensor import initializers
from newir.tensor.initializers import *

__all__ = [*initializers.__all__]
__getattr__ = missing_from(__name__)
