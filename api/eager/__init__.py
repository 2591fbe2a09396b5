"""Where release 0.1.0 had the core of eager mode. Programs and pickles of that time name it."""

# ruff: noqa: F403

import newir.tensor  # noqa: F401  (gives Tensor its methods)
from newir import dygraph
from newir.dygraph import *

__all__ = [*dygraph.__all__]
