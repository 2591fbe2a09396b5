"""The shapes of the tiled product's tiles, and the choice of one for a product."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from newir.ir.types import DType
from newir.kernels.gpu.dots import DOTS
from newir.kernels.gpu.grids import Card
from newir.kernels.gpu.plan import ceil_div
from newir.kernels.windows import DotName

_MOST_STAGES = 4
_PARTS = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128)


class Tile(NamedTuple):
    """A block's eight warps stand `warps_down` high, in `slices` layers that each take 32 of a step's depth."""

    rows: int
    columns: int
    warps_down: int
    slices: int

    @property
    def depth(self) -> int:
        return 32 * self.slices

    def pitch(self, itemsize: int) -> int:
        """The elements from one line to the next in shared memory, padded so that a warp reads from distinct banks."""
        return self.depth + 4 if itemsize == 4 else self.depth | 32

    def stage_bytes(self, held: DType) -> int:
        return self.rows * self.pitch(4) * 4 + self.columns * self.pitch(held.itemsize) * held.itemsize

    def stages(self, held: DType, card: Card) -> int:
        """As many as let two blocks share a multiprocessor, and at least two."""
        return min(max((card.shared_bytes // 2 - 1024) // self.stage_bytes(held), 2), _MOST_STAGES)

    @property
    def sum_pitch(self) -> int:
        return self.columns + 8

    @property
    def sum_bytes(self) -> int:
        return self.slices * self.rows * self.sum_pitch * 4

    def fits(self, held: DType, card: Card) -> bool:
        return max(2 * self.stage_bytes(held), self.sum_bytes) <= card.shared_bytes


TILES = (
    Tile(128, 128, 4, 1),
    Tile(128, 64, 4, 1),
    Tile(128, 32, 8, 1),
    Tile(64, 64, 2, 2),
    Tile(64, 32, 4, 1),
    Tile(32, 32, 2, 4),
    Tile(16, 16, 1, 8),
)


class Problem(NamedTuple):
    """So many products of `[rows, depth]` by `[depth, columns]`."""

    matrices: int
    rows: int
    columns: int
    depth: int
    dot: DotName


class Tiling(NamedTuple):
    tile: Tile
    #: How many blocks share the depth of each tile.
    parts: int


def tilings(problem: Problem, card: Card) -> Iterator[Tiling]:
    for tile in TILES:
        if not tile.fits(DOTS[problem.dot].held, card):
            continue
        steps = ceil_div(problem.depth, tile.depth)
        tiles = problem.matrices * ceil_div(problem.rows, tile.rows) * ceil_div(problem.columns, tile.columns)
        wanted = [parts for parts in _PARTS if parts == 1 or tiles * parts <= 4 * card.multiprocessors]
        for parts in dict.fromkeys(ceil_div(steps, ceil_div(steps, parts)) for parts in wanted):  # none is empty
            yield Tiling(tile, parts)


def microseconds(problem: Problem, tiling: Tiling, card: Card) -> float:
    tile, parts = tiling
    steps = ceil_div(ceil_div(problem.depth, tile.depth), parts)
    blocks = problem.matrices * ceil_div(problem.rows, tile.rows) * ceil_div(problem.columns, tile.columns) * parts
    rounds = ceil_div(blocks, card.multiprocessors)
    rate = {"f32": 150e3, "tf32": 600e3}.get(problem.dot, 1200e3)
    step = tile.depth * max(tile.rows * tile.columns / rate, (tile.rows + tile.columns) * 4 / 50e3)
    return rounds * (steps * step + 0.3 + tile.rows * tile.columns / 6e3) + (parts > 1) * (
        1.5 + parts * problem.rows * problem.columns * problem.matrices / 4e5
    )


@lru_cache(maxsize=4096)
def best_tiling(problem: Problem, card: Card) -> Tiling:
    return min(tilings(problem, card), key=lambda tiling: microseconds(problem, tiling, card))


def suits_cublas(problem: Problem, card: Card) -> bool:
    return (
        min(problem.rows, problem.columns, problem.depth) >= 256
        and microseconds(problem, best_tiling(problem, card), card) > 50
    )
