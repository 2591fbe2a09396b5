"""Choose a convolution's algorithm, and emit its launches."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, TypeAlias

from newir.ir.types import F32, Array, DType
from newir.kernels.buffer import Buffer
from newir.kernels.cpu import packing
from newir.kernels.cpu.depthwise import depthwise, interleaves_rows, row_groups
from newir.kernels.cpu.dots import DOTS
from newir.kernels.cpu.elementwise import dense
from newir.kernels.cpu.epilogue import destinations
from newir.kernels.cpu.gemm import emit_gemm
from newir.kernels.cpu.kernel import CpuEmitter
from newir.kernels.cpu.target import Target
from newir.kernels.cpu.tile import filter_tiling
from newir.kernels.cpu.winograd import POINTS, winograd
from newir.kernels.emitter import Fused
from newir.kernels.sizes import Size
from newir.kernels.windows import Filter, Taps

Algorithm: TypeAlias = Literal["gemm", "depthwise", "winograd"]


@lru_cache(maxsize=1024)
def algorithms(f: Filter) -> list[Algorithm]:
    """Those that can compute it, the usual best first."""
    if f.inputs == f.outputs == 1 and f.x.size <= 32:
        return ["depthwise", "gemm"]
    if f.groups > 1 or f.dot != "f32" or not f.y == f.x == Taps(3):
        return ["gemm"]
    # With few channels the transforms cost more than they save. With many, so does reading four times the weights.
    pays = min(f.inputs, f.outputs) >= 16 and f.inputs * f.outputs <= 256**2
    return ["winograd", "gemm"] if pays else ["gemm", "winograd"]


def pack_filter(filter: Array, f: Filter, algorithm: Algorithm, target: Target) -> Array:
    if algorithm == "depthwise" and interleaves_rows(f):
        return packing.pack_interleaved(filter, f, target)
    if algorithm == "depthwise":
        return packing.pack_depthwise(filter, target)
    if algorithm == "winograd":
        return packing.pack_winograd(filter, filter_tiling(f, target))
    return packing.pack_dense(filter, f, filter_tiling(f, target))


@lru_cache(maxsize=1024)
def packed_size(f: Filter, algorithm: Algorithm, target: Target) -> int:
    if algorithm == "depthwise":
        words = row_groups(f) * f.x.size + 1 if interleaves_rows(f) else f.depth
        return -(-f.groups // target.lanes) * target.lanes * words
    layout = filter_tiling(f, target)
    return f.groups * (packing.packed_words(f, layout) if algorithm == "gemm" else layout.padded * POINTS * f.inputs)


def packed_type(f: Filter, algorithm: Algorithm) -> DType:
    return DOTS[f.dot].word if algorithm == "gemm" or interleaves_rows(f) else F32


def emit_convolution(
    e: CpuEmitter,
    x: Buffer,
    weights: Buffer,
    f: Filter,
    algorithm: Algorithm,
    shape: Sequence[Size],
    before: Sequence[Size],
    fused: Fused,
) -> None:
    """`shape` is that of its own result, and `before` the top and left padding."""
    x = dense(e, x)
    if algorithm == "gemm":
        is_pointwise = f.groups == 1 and f.y == f.x == Taps() and x.shape[1:3] == tuple(shape[1:3])
        emit_gemm(e, x, weights, f, shape, fused, before=None if is_pointwise else before)
        return
    kernel = depthwise if algorithm == "depthwise" else winograd
    for out, inputs, epilogue, stride in destinations(e, shape, fused):
        e.launch(kernel, x, weights, out, *before, *inputs, per_image=True, f=f, epilogue=epilogue, stride=stride)
