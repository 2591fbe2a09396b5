"""The layouts of `packing.py` as launches, for filters that change from run to run."""

from __future__ import annotations

import math
from typing import cast

from newir.ir.formulas import constant
from newir.kernels.buffer import Buffer
from newir.kernels.cpu.convolution import Algorithm, packed_size
from newir.kernels.cpu.elementwise import emit_copy, emit_map, reshaped
from newir.kernels.cpu.kernel import CpuEmitter
from newir.kernels.cpu.matmul import emit_matmul
from newir.kernels.cpu.packing import winograd_transform
from newir.kernels.cpu.tile import filter_tiling
from newir.kernels.cpu.values import round_up
from newir.kernels.windows import Filter


def _copy(e: CpuEmitter, out: Buffer, x: Buffer) -> None:
    """Read forwards, so that a flipped filter is still transposed by whole vectors."""
    backwards = [axis for axis, stride in enumerate(x.strides) if isinstance(stride, int) and stride < 0]
    emit_copy(e, out.flipped(backwards), x.flipped(backwards))


def _emit_panels(e: CpuEmitter, matrices: Buffer, width: int, padded: int) -> Buffer:
    """`[groups, *depth, columns]` as each group's panels."""
    groups, *depth, columns = cast(tuple[int, ...], matrices.shape)  # only a filter of a known shape is packed
    rows = math.prod(depth)
    whole, tail = divmod(columns, width)
    out = e.empty((groups, rows * padded))
    if whole:
        group_step, *steps = matrices.strides
        panels = matrices.view((groups, whole, *depth, width), (group_step, steps[-1] * width, *steps))
        _copy(e, reshaped(e, out.narrowed(1, 0, whole * rows * width), panels.shape), panels)
    if tail:
        room = padded - whole * width
        last = reshaped(e, out.narrowed(1, whole * rows * width, rows * room), (groups, *depth, room))
        emit_map(e, [last.narrowed(-1, tail, room - tail)], [], constant(0))
        _copy(e, last.narrowed(-1, 0, tail), matrices.narrowed(-1, whole * width, tail))
    return out.view((out.size,))


def emit_pack(e: CpuEmitter, filter: Buffer, f: Filter, algorithm: Algorithm) -> Buffer:
    if algorithm == "depthwise":
        lanes = e.target.lanes
        return _emit_panels(e, filter.transposed((1, 2, 3, 0)), lanes, round_up(f.groups, lanes))
    layout = filter_tiling(f, e.target)
    grouped = reshaped(e, filter, (f.groups, f.outputs, *filter.shape[1:]))
    taps = _emit_panels(e, grouped.transposed((0, 3, 4, 2, 1)), layout.width, layout.padded)
    if algorithm == "gemm":
        return taps
    out = e.empty((packed_size(f, algorithm, e.target),))
    points, window = winograd_transform().shape
    transform = e.constant(winograd_transform())
    for start in range(0, layout.padded, layout.width):
        size = f.inputs * min(layout.width, layout.padded - start)
        target = out.view((points, size), offset=points * f.inputs * start)
        emit_matmul(e, target, transform, taps.view((window, size), offset=window * f.inputs * start))
    return out
