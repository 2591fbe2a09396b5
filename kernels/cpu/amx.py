"""The GEMM's inner step on Intel's AMX, which multiplies whole tiles of bfloat16: 16 rows of 16 words each.

Four of its eight registers hold sums, two rows and two weights. Tiles come from memory and go back to it, so the sums
pass through the stack on their way to the epilogue. The portable form adds in the order of Intel's manual.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from newir.ir.types import I64
from newir.kernels.cpu.code import Code, Variable
from newir.kernels.cpu.dots import TILE, bfloat16_pair, row_pitch, row_words
from newir.kernels.cpu.epilogue import Output
from newir.kernels.cpu.processor import TILES
from newir.kernels.cpu.tile import filter_tiling
from newir.kernels.cpu.values import Int, Pointer, Span, Term
from newir.kernels.windows import Filter

_ROWS, _WEIGHTS = 4, 6  # the first register of each; the sums are in 0 to 3
_SUMS_PITCH = 2 * TILE
_PREFETCHING = 4  # blocks of rows, which between them fetch the next panel
#: Palette 1, with the bytes in a row and then the rows of each of 16 registers, of which 8 exist.
_CONFIGURATION = struct.pack("<B15x16H16B", 1, *[4 * TILE] * 8, *[0] * 8, *[TILE] * 8, *[0] * 8)


class Ahead(NamedTuple):
    """The next panel, and the number of the block of rows that is being multiplied by this one."""

    panel: Pointer
    block: Int

    def prefetch(self, k: Code, depth: Int) -> None:
        share = 2 * TILE * TILE // _PREFETCHING  # of the words that one step reads
        with k.when(self.block < _PREFETCHING):
            (self.panel + (depth * (2 * TILE) + self.block * share)).prefetch(share)


def _instruction(k: Code, text: str, *operands: Term) -> None:
    """LLVM knows nothing of what the registers hold, so it must keep these in order with all that touches memory."""
    constraints = ",".join([*"r" * len(operands), "~{memory}"])
    k.emit(f'call void asm sideeffect "{text}", "{constraints}"({", ".join(map(str, operands))})')


def _load(k: Code, register: int, start: Pointer, pitch: int) -> None:
    _instruction(k, f"tileloadd ($0,$1,4), %tmm{register}", start, k.int(pitch))


@contextmanager
def _configured(k: Code) -> Iterator[None]:
    """The registers are given back afterwards, so that the system need not save them and other libraries find none."""
    if not k.target.has(TILES):
        yield
        return
    configuration = k.allocate("[8 x i64]").to(I64)
    for index, word in enumerate(struct.unpack("<8q", _CONFIGURATION)):
        configuration[index] = word
    _instruction(k, "ldtilecfg ($0)", configuration)
    yield
    _instruction(k, "tilerelease")


def _on_tiles(
    k: Code, sums: Pointer, rows: Pointer, panel: Pointer, shape: tuple[int, int], f: Filter, ahead: Ahead | None
) -> None:
    """`sums = rows @ panel`, of `shape` in tiles."""
    down, across = shape
    corners = list(itertools.product(range(down), range(across)))
    pitch = row_pitch(f)
    for i, j in corners:
        _instruction(k, f"tilezero %tmm{2 * i + j}")
    for depth in k.range(0, row_words(f), TILE):
        for i, j in corners:  # each is loaded just before its first use, so that products start early
            if j == 0:
                _load(k, _ROWS + i, rows + (i * TILE * pitch + depth), pitch)
            if i == 0:
                _load(k, _WEIGHTS + j, panel + (depth * across + j) * TILE, across * TILE)
            _instruction(k, f"tdpbf16ps %tmm{_WEIGHTS + j}, %tmm{_ROWS + i}, %tmm{2 * i + j}")
        if ahead:
            ahead.prefetch(k, depth)
    for i, j in corners:
        corner = sums + (i * _SUMS_PITCH + j) * TILE
        _instruction(k, f"tilestored %tmm{2 * i + j}, ($0,$1,4)", corner, k.int(_SUMS_PITCH))


def _on_vectors(k: Code, sums: Pointer, rows: Pointer, panel: Pointer, height: Int, across: int, f: Filter) -> None:
    """The portable form. Within a tile, the first and the second elements of the words have a sum each."""
    line = Span(TILE, TILE)
    for row in k.range(0, height):
        for column in k.range(0, across * TILE, TILE):
            total = Variable(k.constant(0, TILE))
            for first in k.range(0, row_words(f), TILE):
                halves = [Variable(k.constant(0, TILE)) for _ in range(2)]
                for depth in k.range(first, first + TILE):
                    x = bfloat16_pair((rows + (row * row_pitch(f) + depth)).broadcast(TILE))
                    weights = bfloat16_pair((panel + (depth * (across * TILE) + column)).load(line))
                    for half, factor, weight in zip(halves, x, weights):
                        half.value = factor.fma(weight, half.value)
                total.value += halves[0].value + halves[1].value
            (sums + (row * _SUMS_PITCH + column)).store(total.value, line)


def _multiply_block(
    k: Code, sums: Pointer, rows: Pointer, panel: Pointer, height: Int, across: int, f: Filter, ahead: Ahead | None
) -> None:
    if not k.target.has(TILES):
        _on_vectors(k, sums, rows, panel, height, across, f)
        return
    for is_tall in k.either(height > TILE):
        _on_tiles(k, sums, rows, panel, (2 if is_tall else 1, across), f, ahead)


def multiply_tiles(
    k: Code, rows: Pointer, count: Int, weights: Pointer, panels: tuple[Int, Int], out: Output, f: Filter, streams: bool
) -> None:
    """`out = rows @ weights`, for a range of panels. The rows past `count`, up to a whole tile, may hold anything."""
    layout = filter_tiling(f, k.target)
    real_columns = layout._replace(columns=f.outputs)  # the packed ones are whole tiles
    panel_words = row_words(f) * layout.width
    sums = k.allocate(f"[{layout.rows * _SUMS_PITCH} x float]")
    with _configured(k):
        for number in k.range(*panels):
            panel = weights + number * panel_words
            for columns in real_columns.panel(k, number):
                for first in k.range(0, count, layout.rows):
                    height = (count - first).at_most(layout.rows)
                    corner = out.at(first, number * layout.width)
                    ahead = Ahead(panel + panel_words, first // layout.rows) if streams else None
                    for row in k.range(0, height):
                        corner.at(row, 0).prefetch(len(columns) * TILE)
                    _multiply_block(k, sums, rows + first * row_pitch(f), panel, height, len(columns), f, ahead)
                    for row in k.range(0, height):
                        for offset, span in columns:
                            corner.at(row, offset).write((sums + (row * _SUMS_PITCH + offset)).load(span), span)
