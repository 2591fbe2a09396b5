"""Lay weights out, once, in the order in which the kernels read them."""

from __future__ import annotations

import numpy as np

from newir.ir.types import F32, I8, I32, U16, Array, DType
from newir.kernels.buffer import aligned_zeros
from newir.kernels.cpu.depthwise import row_groups
from newir.kernels.cpu.dots import DOTS, bfloat16_bits, row_words
from newir.kernels.cpu.target import Target
from newir.kernels.cpu.tile import Tiling
from newir.kernels.windows import Filter

# Winograd's F(4, 3) at the points 0, 1, -1, 2, -2 and infinity.
_POINTS = np.array([[1, 0, 0], [1, 1, 1], [1, -1, 1], [1, 2, 4], [1, -2, 4], [0, 0, 1]])
_FILTER_TRANSFORM = _POINTS / np.array([4, -6, -6, 24, 24, 1])[:, None]


def pack_panels(matrices: Array, layout: Tiling) -> Array:
    """`[groups, *depth, columns]` of 32-bit words, as each group's panels. The input may be any view."""
    groups, *depth, columns = matrices.shape
    rows = int(np.prod(depth))
    packed = aligned_zeros(groups * rows * layout.padded).view(matrices.dtype)
    for start in range(0, columns, layout.width):
        part, width = matrices[..., start : start + layout.width], min(layout.width, layout.padded - start)
        panel = packed.reshape(groups, -1)[:, start * rows : (start + width) * rows].reshape(groups, *depth, width)
        panel[..., : part.shape[-1]] = part
    return packed


def packed_words(f: Filter, layout: Tiling) -> int:
    """Of one group of a GEMM: its panels, and then a correction for each column if its rows have an offset."""
    return (row_words(f) + bool(DOTS[f.dot].offset)) * layout.padded


def pack_dense(filter: Array, f: Filter, layout: Tiling) -> Array:
    """The depth runs over the window's rows, its columns, then the channels, as gathered pixels do."""
    by_column = filter.reshape(f.groups, -1, *filter.shape[1:]).transpose(0, 1, 3, 4, 2)
    dot = DOTS[f.dot]
    if dot.depth == 1:
        return pack_panels(np.moveaxis(by_column, 1, -1), layout)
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
    vectors = -(-len(filter) // target.lanes)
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


def winograd_transform() -> Array:
    """From a filter's 9 taps to its 36 points."""
    return np.kron(_FILTER_TRANSFORM, _FILTER_TRANSFORM).astype(np.float32)


def pack_winograd(filter: Array, layout: Tiling) -> Array:
    """Each panel holds its columns of all 36 transformed matrices."""
    taps = np.ascontiguousarray(filter.transpose(2, 3, 1, 0)).reshape(9, -1)
    # Not a matrix product, which would wake BLAS's threads to spin beside ours.
    return pack_panels(np.einsum("pt,tn->pn", winograd_transform(), taps).reshape(1, -1, len(filter)), layout)
