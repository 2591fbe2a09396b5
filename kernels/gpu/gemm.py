"""Matrix products on cuBLAS, in full float32.

They go through CuPy's binding of cuBLAS and not through `matmul`, which copies the strided heads of attention, cannot
write a group's columns in place, and works out its arguments anew on every call.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from newir.kernels.gpu.elementwise import copied, reshaped, zeros
from newir.kernels.gpu.plan import INT_MAX, Planner, address_of
from newir.kernels.gpu.source import View
from newir.support.errors import require

_FACTORS = np.array([0, 1], np.float32)  # cuBLAS takes their addresses
_ZERO = _FACTORS.ctypes.data
_ONE = _FACTORS[1:].ctypes.data


class _Matrices(NamedTuple):
    """A batch of matrices, as cuBLAS is told of it."""

    base: int
    bytes_on: int
    #: 1 if their columns are dense, and 0 if their rows are: cuBLAS's numbers for its two operations.
    transposed: int
    leading_dimension: int
    batch_stride: int


def _as_they_lie(view: View) -> _Matrices | None:
    """None if cuBLAS cannot read the view without a copy."""
    if view.shape[0] > 1 and view.strides[0] < 0:
        return None
    for transposed, matrices in enumerate((view, view.moved(1, 2))):
        _, lines, length = matrices.shape
        batch_stride, line_stride, element_stride = matrices.strides
        leading_dimension = line_stride if lines > 1 else length
        if (element_stride == 1 or length == 1) and length <= leading_dimension <= INT_MAX:
            return _Matrices(*address_of(view), transposed, leading_dimension, batch_stride)
    return None


def _readable(p: Planner, view: View) -> _Matrices:
    matrices = _as_they_lie(view) or _as_they_lie(copied(p, view))
    assert matrices is not None
    return matrices


def plan_gemm(p: Planner, out: View, x: View, y: View, *, adds: bool = False) -> None:
    """Multiply batches of matrices. All three are `[count, rows, columns]` and not empty, and `out` has dense rows."""
    count, rows, depth = x.shape
    columns = y.shape[2]
    require(max(count, rows, depth, columns) <= INT_MAX, f"cuBLAS cannot multiply {x.shape} by {y.shape}")
    # cuBLAS is column-major, so it is asked for the transpose: c = a b, where a is y' and b is x'.
    a = _readable(p, y)
    b = _readable(p, x)
    c = _as_they_lie(out)
    assert c is not None and not c.transposed
    problem = (a.transposed, b.transposed, columns, rows, depth)
    beta = _ONE if adds else _ZERO
    cublas = p.xp.cuda.cublas
    thread_handle = p.xp.cuda.get_cublas_handle

    def single(m: _Matrices, bases: list[int]) -> tuple[int, ...]:
        return bases[m.base] + m.bytes_on, m.leading_dimension

    def batch(m: _Matrices, bases: list[int]) -> tuple[int, ...]:
        return bases[m.base] + m.bytes_on, m.leading_dimension, m.batch_stride

    def launch_single(bases: list[int]) -> None:
        cublas.sgemm(thread_handle(), *problem, _ONE, *single(a, bases), *single(b, bases), beta, *single(c, bases))

    def launch_batch(bases: list[int]) -> None:
        factors = (*batch(a, bases), *batch(b, bases))
        cublas.sgemmStridedBatched(thread_handle(), *problem, _ONE, *factors, beta, *batch(c, bases), count)

    p.launches.append(launch_single if count == 1 else launch_batch)


def plan_matmul(p: Planner, x: View, y: View) -> View:
    """The product of the last two axes. The axes before those broadcast."""
    batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    rows, depth = x.shape[-2:]
    columns = y.shape[-1]
    shape = (*batch, rows, columns)
    if not (x.size and y.size):
        return zeros(p, shape)
    count = math.prod(batch)
    if y.size == depth * columns:  # one large product is faster than a batch of them
        rows *= count
        count = 1
    else:
        x = x.broadcast((*batch, rows, depth))
        y = y.broadcast((*batch, depth, columns))
    out = p.empty((count, rows, columns))
    plan_gemm(p, out, reshaped(p, x, (count, rows, depth)), reshaped(p, y, (count, depth, columns)))
    return out.view(shape)
