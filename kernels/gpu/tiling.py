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
    Tile(128, 128, 2, 1),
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


def _tile_count(problem: Problem, rows: int, columns: int) -> int:
    return problem.matrices * ceil_div(problem.rows, rows) * ceil_div(problem.columns, columns)


def tilings(problem: Problem, card: Card) -> Iterator[Tiling]:
    for tile in TILES:
        if not tile.fits(DOTS[problem.dot].held, card):
            continue
        steps = ceil_div(problem.depth, tile.depth)
        tiles = _tile_count(problem, tile.rows, tile.columns)
        wanted = [parts for parts in _PARTS if parts == 1 or tiles * parts <= 4 * card.multiprocessors]
        for parts in dict.fromkeys(ceil_div(steps, ceil_div(steps, parts)) for parts in wanted):  # none is empty
            yield Tiling(tile, parts)


class Work(NamedTuple):
    """What the busiest multiprocessor does for a product. Its time is taken to be linear in these."""

    launches: float
    #: Of blocks that run side by side. Each waits for memory when it starts, and a little at every step.
    rounds: float
    steps: float
    multiply_adds: float
    #: The elements that its blocks copy to shared memory, and those that its warps read from there.
    copied: float
    read: float
    #: Those that go through the epilogue, and those that a second pass goes over.
    written: float
    passed: float


#: The microseconds for one of each, on the tiled kernel and on cuBLAS. They are estimates for an H100, and not timings.
#: `benchmarks/gpu_tiles.py` fits them to a card.
_TILED: dict[DotName, Work] = {
    "f32": Work(1.5, 1.0, 0.15, 5e-6, 2.5e-5, 2e-5, 1.5e-4, 2e-4),
    "tf32": Work(1.5, 1.0, 0.15, 8e-7, 2.5e-5, 1.5e-5, 1.5e-4, 2e-4),
    "f16": Work(1.5, 1.0, 0.15, 4e-7, 2e-5, 1e-5, 1.5e-4, 2e-4),
}
_CUBLAS: dict[DotName, Work] = {
    "f32": Work(6, 0, 0, 5.5e-6, 0, 0, 1e-4, 4e-4),
    "tf32": Work(6, 0, 0, 8e-7, 0, 0, 1e-4, 4e-4),
    "f16": Work(6, 0, 0, 4.5e-7, 0, 0, 1e-4, 4e-4),
}
_CUBLAS_TILE = 128  # each way. A product that is smaller is not for it


def tiled_work(problem: Problem, tiling: Tiling, card: Card) -> Work:
    tile, parts = tiling
    blocks = ceil_div(_tile_count(problem, tile.rows, tile.columns) * parts, card.multiprocessors)
    rounds = ceil_div(blocks, 2)
    steps = ceil_div(ceil_div(problem.depth, tile.depth), parts)
    depth = blocks * steps * tile.depth
    warps_across = 8 // tile.slices // tile.warps_down
    results = problem.matrices * problem.rows * problem.columns
    return Work(
        launches=1 if parts == 1 else 2,
        rounds=rounds,
        steps=rounds * steps,
        multiply_adds=depth * tile.rows * tile.columns,
        copied=depth * (tile.rows + tile.columns),
        read=depth * (tile.rows * warps_across + tile.columns * tile.warps_down),
        written=blocks * tile.rows * tile.columns,
        passed=0 if parts == 1 else parts * results / card.multiprocessors,
    )


def cublas_work(problem: Problem, card: Card) -> Work:
    """The epilogue is a pass of its own, and so is rounding the left operand to halves."""
    written = ceil_div(_tile_count(problem, _CUBLAS_TILE, _CUBLAS_TILE), card.multiprocessors) * _CUBLAS_TILE**2
    rounds_left = DOTS[problem.dot].held.itemsize == 2
    passed = problem.matrices * problem.rows * (problem.columns + rounds_left * problem.depth) / card.multiprocessors
    return Work(2 + rounds_left, 0, 0, written * problem.depth, 0, 0, written, passed)


def _microseconds(work: Work, rates: dict[DotName, Work], dot: DotName) -> float:
    return sum(count * rate for count, rate in zip(work, rates["f16" if dot == "bf16" else dot]))


def tiled_microseconds(problem: Problem, tiling: Tiling, card: Card) -> float:
    return _microseconds(tiled_work(problem, tiling, card), _TILED, problem.dot)


@lru_cache(maxsize=4096)
def best_tiling(problem: Problem, card: Card) -> Tiling:
    return min(tilings(problem, card), key=lambda tiling: tiled_microseconds(problem, tiling, card))


def suits_cublas(problem: Problem, card: Card) -> bool:
    if min(problem.rows, problem.columns, problem.depth) < _CUBLAS_TILE:
        return False
    tiled = tiled_microseconds(problem, best_tiling(problem, card), card)
    return _microseconds(cublas_work(problem, card), _CUBLAS, problem.dot) < tiled
