"""Choose a convolution's algorithm, and emit its launches."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, TypeAlias

import numpy as np

from newir.ir.types import F32, Array, DType
from newir.kernels.buffer import Buffer
from newir.kernels.cpu import packing
from newir.kernels.cpu.depthwise import depthwise, interleaves_rows, row_groups
from newir.kernels.cpu.dots import DOTS
from newir.kernels.cpu.elementwise import dense
from newir.kernels.cpu.epilogue import destinations
from newir.kernels.cpu.gemm import emit_gemm
from newir.kernels.cpu.kernel import CpuEmitter
from newir.kernels.cpu.minimal_filters import Scheme, can_tile
from newir.kernels.cpu.narrow import MOST_OUTPUTS, narrow
from newir.kernels.cpu.shifted import can_shift, shifted
from newir.kernels.cpu.stem import in_whole_words, is_stem, stem
from newir.kernels.cpu.target import Target
from newir.kernels.cpu.tile import filter_tiling
from newir.kernels.cpu.values import round_up
from newir.kernels.cpu.winograd import winograd
from newir.kernels.emitter import Fused
from newir.kernels.sizes import Size
from newir.kernels.windows import Filter

Algorithm: TypeAlias = Literal["gemm", "depthwise", "narrow", "winograd"]


@lru_cache(maxsize=1024)
def algorithms(f: Filter, target: Target) -> list[Algorithm]:
    """Those that can compute it, the usual best first. Whether Winograd's pays depends on the image too."""
    is_float = f.dot == "f32"
    groups_fit_vectors = f.inputs == f.outputs and f.groups > 1 and target.lanes % f.inputs == 0
    groups_fit_vectors &= is_float or f.inputs < target.lanes  # a whole vector of levels is the GEMM's
    if (f.inputs == f.outputs == 1 and f.x.size <= 32) or (groups_fit_vectors and f.x.size * f.inputs <= 48):
        return ["depthwise", "gemm"]
    if is_float and f.groups == 1 and f.outputs <= min(MOST_OUTPUTS, target.lanes // 2) and f.inputs >= target.lanes:
        return ["narrow", "gemm"]
    return ["gemm", "winograd"] if can_tile(f) else ["gemm"]


def pack_filter(filter: Array, f: Filter, algorithm: Algorithm, target: Target) -> Array:
    if algorithm == "depthwise" and interleaves_rows(f):
        return packing.pack_interleaved(filter, f, target)
    if algorithm == "depthwise":
        return packing.pack_depthwise(filter, target) if f.inputs == 1 else packing.pack_grouped(filter, target)
    if algorithm == "narrow":
        return packing.pack_narrow(filter, target)
    if algorithm == "winograd":
        return packing.pack_winograd(filter, Scheme(f, filter_tiling(f, target)))
    if is_stem(f):
        filter = np.pad(filter, [(0, 0), (0, in_whole_words(f).inputs - f.inputs), (0, 0), (0, 0)])
        f = in_whole_words(f)
    return packing.pack_dense(filter, f, filter_tiling(f, target))


@lru_cache(maxsize=1024)
def packed_size(f: Filter, algorithm: Algorithm, target: Target) -> int:
    if algorithm == "depthwise":
        words = row_groups(f) * f.x.size + 1 if interleaves_rows(f) else f.depth
        return round_up(f.channels, target.lanes) * words
    if algorithm == "narrow":
        return f.y.size * f.x.size * round_up(f.inputs, target.lanes) * f.outputs
    layout = filter_tiling(f, target)
    if algorithm == "winograd":
        return Scheme(f, layout).rows * layout.padded
    return f.groups * packing.packed_words(in_whole_words(f) if is_stem(f) else f, layout)


def packed_type(f: Filter, algorithm: Algorithm) -> DType:
    return DOTS[f.dot].word if algorithm in ("gemm", "winograd") or interleaves_rows(f) else F32


def _emit_stem(
    e: CpuEmitter, x: Buffer, weights: Buffer, f: Filter, shape: Sequence[Size], before: Sequence[Size], fused: Fused
) -> None:
    if f.dot != "f32" and x.strides[2] != 1:
        x = dense(e, x.moved(3, 1)).moved(1, 3)
    is_planar = f.dot != "f32" or x.strides[2] == 1
    x = x if is_planar else dense(e, x)
    for out, inputs, epilogue, stride in destinations(e, shape, fused):
        settings = {"f": f, "is_planar": is_planar, "epilogue": epilogue, "stride": stride}
        e.launch(stem, x, weights, out, *before, *inputs, per_image=True, **settings)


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
    if algorithm == "gemm" and is_stem(f):
        _emit_stem(e, x, weights, f, shape, before, fused)
        return
    x = x if algorithm in ("narrow", "winograd") and x.strides[-1] == 1 else dense(e, x)
    if algorithm == "gemm" and not can_shift(f):
        is_pointwise = f.is_pointwise and x.shape[1:3] == tuple(shape[1:3])
        emit_gemm(e, x, weights, f, shape, fused, before=None if is_pointwise else before)
        return
    kernel = {"gemm": shifted, "depthwise": depthwise, "narrow": narrow, "winograd": winograd}[algorithm]
    for out, inputs, epilogue, stride in destinations(e, shape, fused):
        e.launch(kernel, x, weights, out, *before, *inputs, per_image=True, f=f, epilogue=epilogue, stride=stride)
