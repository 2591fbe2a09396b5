"""Matrix products on cuBLAS, in full float32.

They go through CuPy's binding of cuBLAS and not through `matmul`, which copies the strided heads of attention, cannot
write a group's columns in place, and works out its arguments anew on every call.
"""

from __future__ import annotations

import math

import numpy as np

from newir.kernels.gpu.elementwise import plan_elementwise, reshaped, zeros
from newir.kernels.gpu.plan import INT_MAX, Planner, place
from newir.kernels.gpu.source import View
from newir.support.errors import require

_FACTORS = np.array([0, 1], np.float32)  # cuBLAS takes their addresses
_ZERO, _ONE = _FACTORS.ctypes.data, _FACTORS[1:].ctypes.data


def _layout(matrices: View) -> tuple[int, int] | None:
    """Whether they are stored transposed, and their leading dimension, if cuBLAS can read them as they lie."""
    (count, *extents), (between, *strides) = matrices.shape, matrices.strides
    for transposed, order in enumerate((1, -1)):
        (lines, length), (leading, step) = extents[::order], strides[::order]
        leading = leading if lines > 1 else length
        if (step == 1 or length == 1) and length <= leading <= INT_MAX and (between >= 0 or count == 1):
            return transposed, leading
    return None


def plan_gemm(p: Planner, out: View, x: View, y: View, *, adds: bool = False) -> None:
    """All three are `[count, rows, columns]`, and none is empty. The rows of `out` are dense."""
    (count, rows, depth), columns = x.shape, y.shape[2]
    require(max(count, rows, depth, columns) <= INT_MAX, f"cuBLAS cannot multiply {x.shape} by {y.shape}")
    x, y = (each if _layout(each) else plan_elementwise(p, [each]) for each in (x, y))
    (x_op, ldx), (y_op, ldy), (out_op, ldo) = filter(None, map(_layout, (x, y, out)))
    assert not out_op
    (x_base, x_at), (y_base, y_at), (out_base, out_at) = map(place, (x, y, out))
    x_step, y_step, out_step = (each.strides[0] for each in (x, y, out))
    handle, cublas, beta = p.xp.cuda.get_cublas_handle, p.xp.cuda.cublas, _ONE if adds else _ZERO
    # cuBLAS is column-major, so it is asked for the transpose: y' x'.
    head = y_op, x_op, columns, rows, depth, _ONE

    def launch(bases: list[int]) -> None:
        a, b, c = bases[y_base] + y_at, bases[x_base] + x_at, bases[out_base] + out_at
        if count == 1:  # each thread has its own handle
            cublas.sgemm(handle(), *head, a, ldy, b, ldx, beta, c, ldo)
        else:
            cublas.sgemmStridedBatched(handle(), *head, a, ldy, y_step, b, ldx, x_step, beta, c, ldo, out_step, count)

    p.launches.append(launch)


def plan_matmul(p: Planner, x: View, y: View) -> View:
    """The axes before the last two broadcast."""
    batch, (rows, depth), columns = np.broadcast_shapes(x.shape[:-2], y.shape[:-2]), x.shape[-2:], y.shape[-1]
    shape, count = (*batch, rows, columns), math.prod(batch)
    if not (x.size and y.size):
        return zeros(p, shape)
    if y.size == depth * columns:  # one large product is faster than a batch of them
        count, rows = 1, count * rows
    else:
        x, y = x.broadcast((*batch, rows, depth)), y.broadcast((*batch, depth, columns))
    out = p.empty((count, rows, columns))
    plan_gemm(p, out, reshaped(p, x, (count, rows, depth)), reshaped(p, y, (count, depth, columns)))
    return out.view(shape)
