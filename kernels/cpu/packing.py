"""Lay weights out, once, in the order in which the kernels read them."""

from __future__ import annotations

import itertools

import numpy as np

from newir.ir.types import F32, I8, I32, U16, Array, DType
from newir.kernels.buffer import aligned_zeros
from newir.kernels.cpu.bfloat16 import bfloat16_bits
from newir.kernels.cpu.depthwise import row_groups
from newir.kernels.cpu.dots import DOTS, row_words
from newir.kernels.cpu.minimal_filters import Scheme
from newir.kernels.cpu.target import Target
from newir.kernels.cpu.tile import Tiling
from newir.kernels.cpu.values import ceil_div
from newir.kernels.windows import Filter

_SLICE = 768  # columns


def pack_panels(matrices: Array, layout: Tiling) -> Array:
    """`[groups, *depth, columns]` of 32-bit words, as each group's panels. The input may be any view."""
    groups, *depth, columns = matrices.shape
    rows = int(np.prod(depth))
    packed = aligned_zeros(groups * rows * layout.padded).view(matrices.dtype)
    for start in range(0, columns, layout.width):
        part = matrices[..., start : start + layout.width]
        width = min(layout.width, layout.padded - start)
        panel = packed.reshape(groups, -1)[:, start * rows : (start + width) * rows].reshape(groups, *depth, width)
        panel[..., : part.shape[-1]] = part
    return packed


def _folded(panel: Array, layout: Tiling) -> Array:
    """In place, each `fold` rows become one, with their elements interleaved."""
    if layout.fold > 1:
        panel[:] = panel.reshape(-1, layout.fold, layout.padded).swapaxes(1, 2).ravel()
    return panel


def packed_words(f: Filter, layout: Tiling) -> int:
    """Of one group of a GEMM: its panels, and then a correction for each column if its rows have an offset."""
    return (row_words(f) + bool(DOTS[f.dot].offset)) * layout.padded


def pack_dense(filter: Array, f: Filter, layout: Tiling) -> Array:
    """The depth runs over the window's rows, its columns, then the channels, as gathered pixels do."""
    by_column = filter.reshape(f.groups, -1, *filter.shape[1:]).transpose(0, 1, 3, 4, 2)
    dot = DOTS[f.dot]
    if dot.depth == 1:
        return _folded(pack_panels(np.moveaxis(by_column, 1, -1), layout), layout)
    narrow = bfloat16_bits(by_column) if dot.weight == U16 else by_column.astype(dot.weight)
    columns = np.zeros((f.groups, f.outputs, row_words(f) * dot.depth), dot.weight)
    columns[..., : f.depth] = narrow.reshape(f.groups, f.outputs, -1)
    panels = pack_panels(columns.view(I32).swapaxes(1, 2), layout)
    if not dot.offset:
        return panels
    packed = aligned_zeros(f.groups * packed_words(f, layout)).view(I32)
    groups = packed.reshape(f.groups, -1, layout.padded)
    groups[:, :-1] = panels.reshape(f.groups, -1, layout.padded)
    groups[:, -1, : f.outputs] = -dot.offset * columns.sum(-1, I32)
    return packed


def pack_depthwise(filter: Array, target: Target, dtype: DType = F32) -> Array:
    """`[vector of channels, row, column, lane]`."""
    vectors = ceil_div(len(filter), target.lanes)
    padded = np.zeros((vectors * target.lanes, filter[0].size), dtype)
    padded[: len(filter)] = filter.reshape(len(filter), -1)
    packed = aligned_zeros(padded.size).view(dtype)
    packed.reshape(vectors, -1, target.lanes)[:] = padded.reshape(vectors, target.lanes, -1).swapaxes(1, 2)
    return packed


def pack_interleaved(filter: Array, f: Filter, target: Target) -> Array:
    """`[vector of channels, word, lane]`. A word has four rows of a column, and the last is the sums' correction."""
    columns = np.zeros((f.groups, 4 * row_groups(f), f.x.size), I8)
    columns[:, : f.y.size] = filter[:, 0]
    by_word = np.ascontiguousarray(columns.reshape(f.groups, -1, 4, f.x.size).swapaxes(2, 3))
    corrections = -DOTS[f.dot].offset * columns.sum((1, 2), I32)
    words = np.column_stack([by_word.view(I32).reshape(f.groups, -1), corrections])
    return pack_depthwise(words, target, I32)


def pack_grouped(filter: Array, target: Target) -> Array:
    """As `pack_depthwise`, with a row of taps for each `turn`, in which output `c` meets input `c ^ turn`."""
    outputs, inputs = filter.shape[:2]
    channels = np.arange(outputs)[:, None]
    by_turn = filter[channels, (channels ^ np.arange(inputs)) % inputs]
    return pack_depthwise(by_turn.swapaxes(1, 2), target)


def pack_narrow(filter: Array, target: Target) -> Array:
    """`[row, column, vector of inputs, output, lane]`."""
    outputs, inputs, rows, columns = filter.shape
    padded = np.zeros((outputs, inputs + -inputs % target.lanes, rows, columns), np.float32)
    padded[:, :inputs] = filter
    packed = aligned_zeros(padded.size)
    packed[:] = padded.reshape(outputs, -1, target.lanes, rows, columns).transpose(3, 4, 1, 0, 2).ravel()
    return packed


def pack_winograd(filter: Array, s: Scheme) -> Array:
    outputs, inputs = filter.shape[:2]
    taps = np.zeros((filter[0, 0].size, s.runs * s.depth, outputs), F32)
    taps[:, :inputs] = filter.reshape(outputs, inputs, -1).T
    taps = taps.reshape(len(taps), s.runs, s.depth, outputs)
    packed = aligned_zeros(s.rows * s.layout.padded)
    matrix = s.tap_matrix()
    for start in range(0, outputs, s.layout.width):
        part = taps[..., start : start + s.layout.width]
        width = min(s.layout.width, s.layout.padded - start)
        words = packed[start * s.rows : (start + width) * s.rows]
        elements = words if s.dot.weight == F32 else np.empty(words.size * s.dot.depth, F32)
        panel = elements.reshape(len(matrix), s.runs, s.points, -1)
        columns = np.pad(part, [(0, 0)] * 3 + [(0, width - part.shape[-1])]).reshape(len(taps), s.runs, -1)
        # Products this small stay on one thread, and do not wake BLAS's others to spin beside ours.
        for piece, run, at in itertools.product(range(len(matrix)), range(s.runs), range(0, panel.shape[-1], _SLICE)):
            np.matmul(matrix[piece], columns[:, run, at : at + _SLICE], out=panel[piece, run, :, at : at + _SLICE])
        if s.dot.weight == U16:
            pairs = bfloat16_bits(elements).reshape(-1, 2, width)
            words.view(U16).reshape(-1, width, 2)[:] = pairs.swapaxes(1, 2)
    return _folded(packed.view(s.dot.word), s.layout)
