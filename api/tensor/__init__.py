"""Tensor functions, under Paddle's names. `newir` itself has each of them too."""

# ruff: noqa: F403

from newir.absent import missing_from
from newir.dygraph import Parameter as Parameter
from newir.dygraph import Tensor, enable_grad, grad, is_grad_enabled, no_grad, set_grad_enabled
from newir.tensor import (
    checkpoints,
    creation,
    dtypes,
    inplace,
    linalg,
    logic,
    manipulation,
    math,
    methods,
    parameters,
    random,
    reduction,
    search,
    special,
    synonyms,
)
from newir.tensor.checkpoints import *
from newir.tensor.creation import *
from newir.tensor.dtypes import *
from newir.tensor.linalg import *
from newir.tensor.logic import *
from newir.tensor.manipulation import *
from newir.tensor.math import *
from newir.tensor.parameters import *
from newir.tensor.random import *
from newir.tensor.reduction import *
from newir.tensor.search import *
from newir.tensor.special import *
from newir.tensor.spellings import respell_exports
from newir.tensor.synonyms import *

_FAMILIES = [
    checkpoints, creation, dtypes, linalg, logic, manipulation, math, parameters, random, reduction, search, special,
    synonyms,
]  # fmt: skip
__all__ = ["Tensor", "enable_grad", "grad", "is_grad_enabled", "no_grad", "set_grad_enabled"]
__all__ += [name for family in _FAMILIES for name in family.__all__]
__all__ += inplace.FUNCTIONS
__getattr__ = missing_from(__name__)

globals().update(inplace.FUNCTIONS)
respell_exports(globals(), __all__)
methods.install()
