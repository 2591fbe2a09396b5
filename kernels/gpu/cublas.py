"""Large matrix products on cuBLAS.

They go through CuPy's binding of cuBLAS and not through `matmul`, which copies the strided heads of attention, takes
its precision from the environment, and works out its arguments anew on every call.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from newir.ir.types import U16
from newir.kernels.gpu.dots import INSTRUCTIONS
from newir.kernels.gpu.elementwise import copied
from newir.kernels.gpu.grids import address_of
from newir.kernels.gpu.plan import INT_MAX, Planner
from newir.kernels.gpu.source import Definitions, View
from newir.kernels.windows import DotName
from newir.support.errors import require

_FACTORS = np.array([0, 1], np.float32)  # cuBLAS takes their addresses
_ZERO = _FACTORS.ctypes.data
_ONE = _FACTORS[1:].ctypes.data
_FLOAT32 = 0  # CUDA_R_32F
_ANY_ALGORITHM = -1
#: The `cudaDataType` of the operands, and the `cublasComputeType_t`.
_TYPES: dict[DotName, tuple[int, int]] = {
    "f32": (_FLOAT32, 68),
    "tf32": (_FLOAT32, 77),
    "f16": (2, 68),
    "bf16": (14, 68),
}

_ROUND = """
    const auto four = ((const Vector<float, 4>*)x)[item];
    ((Vector<unsigned, 2>*)out)[item] = {round_TYPE(four[0], four[1]), round_TYPE(four[2], four[3])};"""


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


def _rounded(p: Planner, x: View, dot: DotName) -> View:
    """As halves. Its rows are a whole number of vectors, since those of the weights are."""
    x = x if x.is_dense and x.is_aligned else copied(p, x)
    out = p.empty(x.shape, U16)
    body = _ROUND.replace("TYPE", dot)
    p.launch_items("round_to_halves", body, x.size // 4, x=x, out=out, uses=Definitions([INSTRUCTIONS]))
    return out


def plan_cublas(p: Planner, out: View, x: View, y: View, dot: DotName) -> None:
    """Multiply batches of matrices. All three are `[count, rows, columns]` and not empty, and `out` is dense."""
    count, rows, depth = x.shape
    columns = y.shape[2]
    require(max(count, rows, depth, columns) <= INT_MAX, f"cuBLAS cannot multiply {x.shape} by {y.shape}")
    given, compute = _TYPES[dot]
    # cuBLAS is column-major, so it is asked for the transpose: c = a b, where a is y' and b is x'.
    a = _readable(p, y)
    b = _readable(p, x if given == _FLOAT32 else _rounded(p, x, dot))
    c = _readable(p, out)
    problem = (a.transposed, b.transposed, columns, rows, depth)
    cuda = p.card.xp.cuda

    def described(m: _Matrices, data_type: int, bases: list[int]) -> tuple[int, ...]:
        return bases[m.base] + m.bytes_on, data_type, m.leading_dimension, m.batch_stride

    def launch(bases: list[int]) -> None:
        factors = (_ONE, *described(a, given, bases), *described(b, given, bases))
        result = (_ZERO, *described(c, _FLOAT32, bases))
        cuda.cublas.gemmStridedBatchedEx(
            cuda.get_cublas_handle(), *problem, *factors, *result, count, compute, _ANY_ALGORITHM
        )

    p.launches.append(launch)
