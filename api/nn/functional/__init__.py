"""What the layers compute, as functions."""

# ruff: noqa: F403

from newir.absent import missing_from
from newir.nn.functional import activation, common, conv, loss, norm, pooling, vision
from newir.nn.functional.activation import *
from newir.nn.functional.common import *
from newir.nn.functional.conv import *
from newir.nn.functional.loss import *
from newir.nn.functional.norm import *
from newir.nn.functional.pooling import *
from newir.nn.functional.vision import *
from newir.tensor import sigmoid as sigmoid
from newir.tensor import tanh as tanh
from newir.tensor.spellings import respell_exports

_FAMILIES = [activation, common, conv, loss, norm, pooling, vision]
__all__ = [name for family in _FAMILIES for name in family.__all__] + ["sigmoid", "tanh"]
respell_exports(globals(), [name for family in _FAMILIES for name in family.__all__])
__getattr__ = missing_from(__name__)
