"""The register tile of every matrix product, and the layout of the weights that it streams."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from newir.kernels.cpu.code import Code, Variable, spans
from newir.kernels.cpu.dots import DOTS, TILE, Dot
from newir.kernels.cpu.target import Target
from newir.kernels.cpu.values import Index, Int, Pointer, Span, Vec, ceil_div, round_up
from newir.kernels.windows import Filter

Sums = list[list[Variable[Vec]]]  # by row, then by vector
Columns = Sequence[tuple[int, Span]]

STEM_INPUTS = 4  # at most; `stem` reads its weights a channel at a time, so they are never folded
_UNROLL = 4
# In multiply-adds: a step of a tile that is one vector wide, which waits for its loads, and unfolding two vectors.
_LONE_VECTOR_COST = 1.7
_UNFOLDING_COST = 3
_FLOAT32 = DOTS["f32"]


class Stream(NamedTuple):
    """Memory that is needed soon: `pace` elements are prefetched for each step through the depth."""

    start: Pointer
    pace: int


def is_streamed(weights: int, target: Target) -> bool:
    """Whether this many words of weights come from beyond the second-level cache, and so are worth prefetching."""
    return 4 * weights > target.cache_bytes // 8


def share_of(panel: Pointer, depth: int, width: int, tile: Int, shares: int) -> Stream:
    """The first `shares` tiles prefetch the next panel between them."""
    pace = ceil_div(width, shares)
    return Stream(panel + tile.at_most(shares - 1) * (depth * pace), pace)


class Tiling(NamedTuple):
    """A matrix of `columns` is cut into panels of `width`, the last maybe narrower. Each is stored row after row.

    A narrow matrix may be folded: then each column has `fold` lanes, for as many consecutive steps through the depth.
    """

    columns: int
    width: int
    rows: int  # of a tile
    lanes: int
    fold: int = 1

    @property
    def panels(self) -> int:
        return ceil_div(self.columns, self.width)

    @property
    def padded(self) -> int:
        """The columns that are stored: whole vectors."""
        if self.fold > 1:
            return round_up(self.columns, self.lanes // self.fold)
        return (
            sum(span.width for _, span in spans(self.columns % self.lanes, self.lanes))
            + self.columns // self.lanes * self.lanes
        )

    def stored(self, columns: Columns) -> int:
        """The words in a row of the panel that has these vectors."""
        return self.padded if self.fold > 1 else sum(span.width for _, span in columns)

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
    return Tiling(columns, across * target.lanes, _tile_rows(across, target), target.lanes)


def _tile_rows(across: int, target: Target) -> int:
    """Three quarters of the registers hold sums; the rest, a row of weights and a broadcast value."""
    return min(min(target.registers * 3 // 4, target.registers - across - 1) // across, 12)


def _best_fold(f: Filter, target: Target) -> int:
    """Folding fills a last vector that would be partly empty, and gives a lone vector more to do for each broadcast."""
    depth = f.depth if f.tile == (1, 1) else f.inputs

    def vectors(fold: int) -> int:
        return ceil_div(f.outputs * fold, target.lanes)

    def instructions(fold: int) -> float:
        unfolding = 0 if fold == 1 else _UNFOLDING_COST * (vectors(fold) - vectors(1) or 2) + vectors(1)
        return depth // fold * max(vectors(fold), _LONE_VECTOR_COST) + unfolding

    most_vectors = 5 if target.registers >= 32 else 3
    folds = [fold for fold in (2, 4) if f.inputs % fold == 0 and 4 * fold <= target.lanes]
    return min([1, *(fold for fold in folds if vectors(fold) <= most_vectors)], key=instructions)


@lru_cache(maxsize=1024)
def filter_tiling(f: Filter, target: Target) -> Tiling:
    if f.dot == "amx":
        return Tiling(round_up(f.outputs, TILE), 2 * TILE, 2 * TILE, TILE)
    layout = tiling(f.outputs, target, f.vectors)
    if f.dot != "f32" or f.vectors or f.inputs <= STEM_INPUTS or layout.panels > 1:
        return layout
    fold = _best_fold(f, target)
    return layout._replace(fold=fold, rows=_tile_rows(ceil_div(f.outputs * fold, target.lanes), target))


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


def _steps(k: Code, depth: Index, step: int, unroll: int, ahead: Sequence[Stream]) -> Iterator[tuple[Int, range]]:
    """Loop through the depth, unrolled and then not. Gives each trip's first word, and its steps' offsets from that."""
    stride = unroll * step
    unrolled = depth - depth % stride
    for index in k.range(0, unrolled, stride):
        for stream in ahead:
            (stream.start + index * stream.pace).prefetch(stride * stream.pace)
        yield index, range(0, stride, step)
    for index in k.range(unrolled, depth, step):
        yield index, range(1)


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
    for index, offsets in _steps(k, depth, 1, unroll, ahead):
        starts = [row + index for row in rows]
        line = panel + index * stride
        for offset in offsets:
            step(starts, line, offset)


def _accumulate_folded(
    k: Code, sums: Sums, rows: Sequence[Pointer], panel: Pointer, depth: Index, ahead: Sequence[Stream], layout: Tiling
) -> None:
    """`accumulate`, of float32. Each broadcast repeats `fold` elements of a row, and the lanes are added up last."""
    fold = layout.fold
    across = layout.padded * fold // k.lanes
    folded = zero_sums(k, len(sums), spans(across * k.lanes, k.lanes))

    def step(index: Index, offset: int) -> None:
        line = panel + index * layout.padded + offset * layout.padded
        weights = [(line + vector * k.lanes).load(k.whole) for vector in range(across)]
        for row, totals in zip(rows, folded):
            x = (row + index + offset).load(Span(fold, fold)).shuffle([lane % fold for lane in range(k.lanes)])
            for weight, total in zip(weights, totals):
                total.value = x.fma(weight, total.value)

    for index, offsets in _steps(k, depth, fold, _UNROLL, ahead):
        for offset in offsets:
            step(index, offset)
    for line, totals in zip(sums, folded):
        for total, vector in zip(line, lane_sums([each.value for each in totals], fold)):
            total.value += vector.narrowed(total.value.width)


def lane_sums(vectors: Sequence[Vec], run: int) -> list[Vec]:
    """Vectors whose lanes, in order, are the sums of each `run` lanes of these. Each round adds neighbouring lanes."""
    lanes = 2 * vectors[0].width
    found = list(vectors)
    for _ in range(run.bit_length() - 1):
        pairs = zip(found[::2], [*found[1::2], found[-1]])
        found = [a.shuffle(range(0, lanes, 2), b) + a.shuffle(range(1, lanes, 2), b) for a, b in pairs]
    return found


def accumulate_panel(
    k: Code, sums: Sums, rows: Sequence[Pointer], panel: Pointer, depth: Index, ahead: Sequence[Stream], f: Filter
) -> None:
    """By a panel of a filter's weights, however those are packed."""
    layout = filter_tiling(f, k.target)
    if layout.fold > 1:
        _accumulate_folded(k, sums, rows, panel, depth, ahead, layout)
    else:
        accumulate(k, sums, rows, panel, depth, ahead, DOTS[f.dot])
