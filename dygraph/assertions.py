"""The checks that layers make of their inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from newir.dygraph.dispatch import apply, ops
from newir.dygraph.modes import modes
from newir.dygraph.tensor import Tensor
from newir.ir.types import I64
from newir.support.errors import OpError

_TO_THE_END = 2**31 - 1


def expect_shape(x: Tensor, message: str, ranks: Sequence[int] = (), sizes: Mapping[int, int] | None = None) -> None:
    """Check that `x` has one of the `ranks`, and these `sizes` by axis. In a trace, the program checks them too."""
    sizes = sizes or {}
    dims = x._type.shape
    if dims is not None:
        fits = all(-len(dims) <= axis < len(dims) and dims[axis] in (size, None) for axis, size in sizes.items())
        if not fits or (ranks and len(dims) not in ranks):
            raise OpError(f"{message}, got {x._type}")
    if modes.trace is None:
        return
    shape = ops.shape64(x)
    checks = []
    if ranks:
        checks.append(ops.any(ops.equal(ops.numel(shape), np.array(ranks, I64))))
    for axis, size in sizes.items():
        end = _TO_THE_END if axis == -1 else axis + 1
        checks.append(ops.equal(ops.slice(shape, [axis], [end], axes=[0]), size))
    for check in checks:
        apply("pd.assert", check, [shape], message=message)
