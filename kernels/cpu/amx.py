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
from newir.kernels.cpu.dots import TILE, bfloat16_pair, row_words
from newir.kernels.cpu.epilogue import Output
from newir.kernels.cpu.processor import TILES
from newir.kernels.cpu.tile import filter_tiling, is_streamed
from newir.kernels.cpu.values import LINE, Index, Int, Pointer, Span, Term, ceil_div
from newir.kernels.windows import Filter

_ROWS, _WEIGHTS = 4, 6  # the first register of each; the sums are in 0 to 3
_SUMS_PITCH = 2 * TILE
#: Palette 1, with the bytes in a row and then the rows of each of 16 registers, of which 8 exist.
_CONFIGURATION = struct.pack("<B15x16H16B", 1, *[4 * TILE] * 8, *[0] * 8, *[TILE] * 8, *[0] * 8)


class Rows:
    """The left operand: `count` rows of words, `pitch` apart. More follow, up to a whole tile, and hold anything."""

    def __init__(self, start: Pointer, count: Int, pitch: int) -> None:
        self.start = start
        self.count = count
        self.pitch = pitch

    def at(self, row: Index, depth: Int) -> Pointer:
        """A tile's words lie side by side, from any `depth` that is a whole number of tiles."""
        return self.start + (row * self.pitch + depth)

    def results(self, first: Int, count: Int) -> Iterator[tuple[Int, Int]]:
        """Loop over those of some rows that are wanted. Gives each one's number among them, and its pixel."""
        for row in self.start.code.range(0, count):
            yield row, first + row


class _Block(NamedTuple):
    """Up to two tiles of rows, times a panel that is `across` tiles wide."""

    rows: Rows
    first: Int
    height: Int
    panel: Pointer
    across: int


class _Ahead(NamedTuple):
    """A block's share of the next panel, of which it fetches `pace` words for each word of the depth."""

    start: Pointer
    pace: Int

    def prefetch(self, k: Code, depth: Int) -> None:
        for offset in k.range(depth * self.pace, (depth + TILE) * self.pace, LINE):
            (self.start + offset).prefetch()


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


def _on_tiles(k: Code, sums: Pointer, block: _Block, down: int, f: Filter, ahead: _Ahead | None) -> None:
    """`sums = rows @ panel`, for `down` tiles of rows."""
    rows, first, _, panel, across = block
    corners = list(itertools.product(range(down), range(across)))
    for i, j in corners:
        _instruction(k, f"tilezero %tmm{2 * i + j}")
    for depth in k.range(0, row_words(f), TILE):
        top = rows.at(first, depth)
        for i, j in corners:  # each is loaded just before its first use, so that products start early
            if j == 0:
                _load(k, _ROWS + i, top + i * TILE * rows.pitch, rows.pitch)
            if i == 0:
                _load(k, _WEIGHTS + j, panel + (depth * across + j) * TILE, across * TILE)
            _instruction(k, f"tdpbf16ps %tmm{_WEIGHTS + j}, %tmm{_ROWS + i}, %tmm{2 * i + j}")
        if ahead:
            ahead.prefetch(k, depth)
    for i, j in corners:
        corner = sums + (i * _SUMS_PITCH + j) * TILE
        _instruction(k, f"tilestored %tmm{2 * i + j}, ($0,$1,4)", corner, k.int(_SUMS_PITCH))


def _on_vectors(k: Code, sums: Pointer, block: _Block, f: Filter) -> None:
    """The portable form. Within a tile, the first and the second elements of the words have a sum each."""
    line = Span(TILE, TILE)
    width = block.across * TILE
    for row in k.range(0, block.height):
        for column in k.range(0, width, TILE):
            total = Variable(k.constant(0, TILE))
            for depth in k.range(0, row_words(f), TILE):
                words = block.rows.at(block.first + row, depth)
                halves = [Variable(k.constant(0, TILE)) for _ in range(2)]
                for word in k.range(0, TILE):
                    x = bfloat16_pair((words + word).broadcast(TILE))
                    weights = bfloat16_pair((block.panel + ((depth + word) * width + column)).load(line))
                    for half, factor, weight in zip(halves, x, weights):
                        half.value = factor.fma(weight, half.value)
                total.value += halves[0].value + halves[1].value
            (sums + (row * _SUMS_PITCH + column)).store(total.value, line)


def _multiply_block(k: Code, sums: Pointer, block: _Block, f: Filter, ahead: _Ahead | None) -> None:
    if not k.target.has(TILES):
        _on_vectors(k, sums, block, f)
        return
    for is_tall in k.either(block.height > TILE):
        _on_tiles(k, sums, block, 2 if is_tall else 1, f, ahead)


def multiply_tiles(k: Code, rows: Rows, weights: Pointer, panels: tuple[Int, Int], out: Output, f: Filter) -> None:
    """`out = rows @ weights`, for a range of panels. If they stream, the blocks of rows prefetch the next together."""
    layout = filter_tiling(f, k.target)
    real_columns = layout._replace(columns=f.outputs)  # the packed ones are whole tiles
    panel_words = row_words(f) * layout.width
    streams = is_streamed(row_words(f) * f.outputs, k.target)
    pace = ceil_div(k.int(layout.width), ceil_div(rows.count, layout.rows))
    sums = k.allocate(f"[{layout.rows * _SUMS_PITCH} x float]")
    with _configured(k):
        for number in k.range(*panels):
            panel = weights + number * panel_words
            for columns in real_columns.panel(k, number):
                for first in k.range(0, rows.count, layout.rows):
                    height = (rows.count - first).at_most(layout.rows)
                    share = (first // layout.rows * pace).at_most(layout.width - pace)
                    ahead = _Ahead(panel + (panel_words + share * row_words(f)), pace) if streams else None
                    corner = out.at(0, number * layout.width)
                    for _, pixel in rows.results(first, height):
                        corner.at(pixel, 0).prefetch(len(columns) * TILE)
                    _multiply_block(k, sums, _Block(rows, first, height, panel, len(columns)), f, ahead)
                    for row, pixel in rows.results(first, height):
                        for offset, span in columns:
                            corner.at(pixel, offset).write((sums + (row * _SUMS_PITCH + offset)).load(span), span)
