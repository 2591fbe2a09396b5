"""Pack a filter that changes from run to run, by launches. The layouts are those of `packing.py`."""

from __future__ import annotations

import math
from typing import cast

from newir.ir.formulas import constant
from newir.kernels.buffer import Buffer
from newir.kernels.cpu.convolution import Algorithm, packed_size
from newir.kernels.cpu.elementwise import emit_copy, emit_map, reshaped
from newir.kernels.cpu.kernel import CpuEmitter
from newir.kernels.cpu.matmul import emit_matmul
from newir.kernels.cpu.minimal_filters import Scheme
from newir.kernels.cpu.tile import filter_tiling
from newir.kernels.cpu.values import round_up
from newir.kernels.windows import Filter
from newir.support.errors import require

_MOST_TRANSFORMED = 128  # channels, which are one stage; more do not repay a transform on every run


def _copy(e: CpuEmitter, out: Buffer, x: Buffer) -> None:
    """Copy, reading forwards, so that a flipped filter is still transposed by whole vectors."""
    backwards = [axis for axis, stride in enumerate(x.strides) if isinstance(stride, int) and stride < 0]
    emit_copy(e, out.flipped(backwards), x.flipped(backwards))


def emit_panels(e: CpuEmitter, matrices: Buffer, width: int, padded: int) -> Buffer:
    """Cut each group of `[groups, *depth, columns]` into panels of `width` columns, with zeros up to `padded`."""
    groups, *depth, columns = cast(tuple[int, ...], matrices.shape)  # only a filter of a known shape is packed
    rows = math.prod(depth)
    whole_panels, tail = divmod(columns, width)
    whole_columns = whole_panels * width
    out = e.empty((groups, rows * padded))
    if whole_panels:
        group_stride, *strides = matrices.strides
        panel_stride = strides[-1] * width
        panels = matrices.view((groups, whole_panels, *depth, width), (group_stride, panel_stride, *strides))
        target = reshaped(e, out.narrowed(1, 0, rows * whole_columns), panels.shape)
        _copy(e, target, panels)
    if tail:
        last_width = padded - whole_columns
        last = reshaped(e, out.narrowed(1, rows * whole_columns, rows * last_width), (groups, *depth, last_width))
        emit_map(e, [last.narrowed(-1, tail, last_width - tail)], [], constant(0))
        _copy(e, last.narrowed(-1, 0, tail), matrices.narrowed(-1, whole_columns, tail))
    return out.view((out.size,))


def can_repack(f: Filter, algorithm: Algorithm) -> bool:
    if algorithm == "winograd":
        return f.y.size <= 3 and f.x.size <= 3 and 1 not in f.tile and max(f.inputs, f.outputs) <= _MOST_TRANSFORMED
    return algorithm == "gemm" or (algorithm == "depthwise" and f.inputs == 1)


def emit_pack(e: CpuEmitter, filter: Buffer, f: Filter, algorithm: Algorithm) -> Buffer:
    """Pack a filter, `[outputs, inputs, rows, columns]`, as the algorithm's kernel reads it."""
    require(can_repack(f, algorithm), "only weights that never change can be packed for this algorithm")
    if algorithm == "depthwise":
        lanes = e.target.lanes
        return emit_panels(e, filter.moved(0, -1), lanes, round_up(f.groups, lanes))
    tiling = filter_tiling(f, e.target)
    grouped = reshaped(e, filter, (f.groups, f.outputs, *filter.shape[1:]))
    matrices = grouped.transposed((0, 3, 4, 2, 1))  # [groups, rows, columns, inputs, outputs]
    panels = emit_panels(e, matrices, tiling.width, tiling.padded)
    if algorithm == "winograd":
        panels = _emit_winograd_panels(e, panels, f, tiling.width, tiling.padded)
    if tiling.fold == 1:
        return panels
    steps = panels.view((panels.size // (tiling.fold * tiling.padded), tiling.fold, tiling.padded))
    return reshaped(e, steps.moved(1, 2), panels.shape)


def _emit_winograd_panels(e: CpuEmitter, panels: Buffer, f: Filter, width: int, padded: int) -> Buffer:
    """Transform the taps of each of a GEMM's panels into Winograd's points."""
    out = e.empty((packed_size(f, "winograd", e.target),))
    (matrix,) = Scheme(f, filter_tiling(f, e.target)).tap_matrix()
    points, taps = matrix.shape
    transform = e.constant(matrix)
    for first_column in range(0, padded, width):
        per_tap = f.inputs * min(width, padded - first_column)
        before = f.inputs * first_column  # of each tap or point, in the earlier panels
        source = panels.view((taps, per_tap), offset=taps * before)
        target = out.view((points, per_tap), offset=points * before)
        emit_matmul(e, target, transform, source)
    return out
