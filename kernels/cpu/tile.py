"""The register tile of every matrix product, and the layout of the weights that it streams."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from newir.kernels.cpu.code import Code, Variable, spans
from newir.kernels.cpu.dots import DOTS, TILE, Dot
from newir.kernels.cpu.target import Target
from newir.kernels.cpu.values import Index, Int, Pointer, Span, Vec, ceil_div, round_up
from newir.kernels.windows import Filter

Sums = list[list[Variable[Vec]]]  # by row, then by vector
Columns = Sequence[tuple[int, Span]]

_UNROLL = 4
_FLOAT32 = DOTS["f32"]


class Stream(NamedTuple):
    """Memory that is needed soon: `pace` elements are prefetched for each step through the depth."""

    start: Pointer
    pace: int


def share_of(panel: Pointer, depth: int, width: int, tile: Int, shares: int) -> Stream:
    """The first `shares` tiles prefetch the next panel between them."""
    pace = ceil_div(width, shares)
    return Stream(panel + tile.at_most(shares - 1) * (depth * pace), pace)


class Tiling(NamedTuple):
    """A matrix of `columns` is cut into panels of `width`, the last maybe narrower. Each is stored row after row."""

    columns: int
    width: int
    rows: int  # of a tile
    lanes: int

    @property
    def panels(self) -> int:
        return ceil_div(self.columns, self.width)

    @property
    def padded(self) -> int:
        """The columns that are stored: whole vectors."""
        return (
            sum(span.width for _, span in spans(self.columns % self.lanes, self.lanes))
            + self.columns // self.lanes * self.lanes
        )

    def panel(self, k: Code, index: Int) -> Iterator[Columns]:
        """The vectors of a panel. Where the last panel differs, the body is written for both kinds."""
        whole, tail = divmod(self.columns, self.width)
        for is_whole in k.either(index < whole if whole and tail else not tail):
            yield spans(self.width if is_whole else tail, self.lanes)


@cache
def tiling(columns: int, target: Target, across: int = 0) -> Tiling:
    """Unless told how many vectors go `across`, take the tile that leaves the least of a last panel.

    Of two that leave as much, an even number of panels is the better, since threads share those.
    """
    vectors = ceil_div(columns, target.lanes)
    usual = (4, 3) if target.registers >= 32 else (2,)
    best = min(usual, key=lambda count: (-vectors % count, ceil_div(vectors, count) % 2))
    across = min(vectors, across or (vectors if vectors <= usual[0] else best))
    # Three quarters of the registers hold sums; the rest, a row of weights and a broadcast value.
    rows = min(target.registers * 3 // 4, target.registers - across - 1) // across
    return Tiling(columns, across * target.lanes, min(rows, 12), target.lanes)


def filter_tiling(f: Filter, target: Target) -> Tiling:
    if f.dot == "amx":
        return Tiling(round_up(f.outputs, TILE), 2 * TILE, 2 * TILE, TILE)
    return tiling(f.outputs, target, f.vectors)


def row_tiles(k: Code, count: Int, height: int, thirds: Sequence[int] = (1,)) -> Iterator[tuple[Int, int]]:
    """Cover `count` rows with tiles of `height`, then of some `thirds` of that, then of 1. Gives their first rows."""
    start = k.int(0)
    for size in dict.fromkeys([height, *(max(height * share // 3, 1) for share in thirds), 1]):
        stop = count - (count - start) % size
        for row in k.range(start, stop, size):
            yield row, size
        start = stop


def zero_sums(k: Code, height: int, columns: Columns, dot: Dot = _FLOAT32) -> Sums:
    return [[Variable(k.constant(0, span.width, dot.total)) for _, span in columns] for _ in range(height)]


def accumulate(
    k: Code,
    sums: Sums,
    rows: Sequence[Pointer],
    panel: Pointer,
    depth: Index,
    ahead: Sequence[Stream] = (),
    dot: Dot = _FLOAT32,
) -> None:
    """`sums += rows @ panel`, with the prefetches of `ahead` spread among the products. The depth counts words."""
    widths = [each.value.width for each in sums[0]]
    stride = sum(widths)
    # Left to itself, LLVM broadcasts a second time for a narrow tail, and runs out of registers.
    is_mixed = widths[-1] < widths[0] and k.target.has_avx512

    def step(starts: Sequence[Pointer], line: Pointer, offset: int) -> None:
        weights = [(line + (offset * stride + sum(widths[:index]))).load(Span(n, n)) for index, n in enumerate(widths)]
        for start, row in zip(starts, sums):
            x = (start + offset).broadcast(widths[0])
            x = x.assembly("") if is_mixed else x
            for weight, total in zip(weights, row):
                factor = x.narrowed(weight.width)
                total.value = (
                    total.value.assembly("vfmadd231ps $2, $3, $0", factor, weight)
                    if is_mixed and dot is _FLOAT32
                    else dot.multiply_add(total.value, factor, weight)
                )

    unroll = _UNROLL if ahead or len(sums) * len(widths) < 16 else 2
    unrolled = depth - depth % unroll
    for index in k.range(0, unrolled, unroll):
        for stream in ahead:
            (stream.start + index * stream.pace).prefetch(unroll * stream.pace)
        starts = [row + index for row in rows]
        line = panel + index * stride
        for offset in range(unroll):
            step(starts, line, offset)
    for index in k.range(unrolled, depth):
        step([row + index for row in rows], panel + index * stride, 0)
