"""The checks that layers make of their inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from newir.dygraph.dispatch import apply, ops
from newir.dygraph.modes import modes
from newir.dygraph.tensor import Tensor
from newir.ir.types import I64
from newir.support.errors import OpError


def expect_shape(x: Tensor, message: str, ranks: Sequence[int] = (), sizes: Mapping[int, int] | None = None) -> None:
    """`x` must have one of the `ranks`, and these `sizes` by axis. What a trace cannot tell, its program checks."""
    dims, sizes = x._type.shape, sizes or {}
    if dims is not None:
        fits = all(-len(dims) <= axis < len(dims) and dims[axis] in (size, None) for axis, size in sizes.items())
        if not fits or (ranks and len(dims) not in ranks):
            raise OpError(f"{message}, got {x._type}")
    if modes.trace is None:
        return
    shape = ops.shape64(x)
    checks = [ops.equal(ops.slice(shape, [a], [a + 1 or 2**31 - 1], axes=[0]), size) for a, size in sizes.items()]
    if ranks:
        checks.insert(0, ops.any(ops.equal(ops.numel(shape), np.array(ranks, I64))))
    for check in checks:
        apply("pd.assert", check, [shape], message=message)
