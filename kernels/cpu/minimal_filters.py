"""Winograd's minimal filters along one axis, and the cost model that chooses among them.

F(m, 3) gives m outputs of a 3-tap filter from m + 2 products. The pixels and the taps are each taken to m + 2 points,
multiplied there, and the products are taken back. Two axes nest, so F(4x4, 3x3) makes 36 products in place of 144.
A longer window is a sum of pieces of 3 taps, which add up at the points.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from newir.ir.types import F32, Array
from newir.kernels.cpu.dots import DOTS, row_words
from newir.kernels.cpu.target import Target
from newir.kernels.cpu.tile import Tiling, filter_tiling
from newir.kernels.cpu.values import LINE, IndexT, Int, Vec, ceil_div, odd_lines, round_up
from newir.kernels.windows import Filter, Taps

Transform: TypeAlias = Callable[[Sequence[Vec]], list[Vec]]

#: The most words of channels that are transformed and multiplied at a time. Of 32 to 512, the fastest on Ice Lake.
_STAGE = 128
#: The share of the second-level cache that a block of tiles fills, while weights stream past it. Measured likewise.
_BLOCK_SHARE = 1.0
#: Weights that fit in this share stay in that cache from block to block, and the tiles take half of the rest.
_RESIDENT_SHARE = 0.6
#: In multiply-adds of one vector, as fitted to timings of 3x3 layers on Ice Lake: to transform one vector at one
#: point, and to fetch one cache line of weights from memory.
_TRANSFORM_COST = 8
_FETCH_COST = 20
_PANELS_SHARING = 2  # the least that share one transform of the pixels, where there are as many
_MARGIN = 0.85  # a smaller gain is within the model's error, and the direct product is the more accurate
#: Outputs along an axis. Rounding the points of F(4, 3) to bfloat16 would cost several times the error.
_MOST_IN_BFLOAT16 = 2


class MinimalFilter(NamedTuple):
    outputs: int
    of_taps: Sequence[Sequence[float]]  # a matrix, since weights are transformed once, by NumPy
    of_pixels: Transform
    of_products: Transform

    @property
    def points(self) -> int:
        return len(self.of_taps)

    @property
    def taps(self) -> int:
        return len(self.of_taps[0])

    def pieces(self, window: Taps) -> int:
        return ceil_div(window.size, self.taps)

    def tiles(self, extent: IndexT, window: Taps) -> IndexT:
        """With a dilation, each of its phases is tiled apart."""
        return ceil_div(extent, self.outputs * window.dilation) * window.dilation

    def first_output(self, tile: Int, window: Taps) -> Int:
        run, phase = divmod(tile, window.dilation)
        return run * (self.outputs * window.dilation) + phase


# F(4, 3), at the points 0, 1, -1, 2, -2 and infinity.

_SIX_OF_TAPS = (
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)


def _six_of_pixels(d: Sequence[Vec]) -> list[Vec]:
    even = d[2].fma(-4.0, d[4])
    odd = d[1].fma(-4.0, d[3])
    near = d[4] - d[2]
    far = d[3] - d[1]
    first = d[0].fma(4.0, d[2].fma(-5.0, d[4]))
    last = d[1].fma(4.0, d[3].fma(-5.0, d[5]))
    return [first, even + odd, even - odd, far.fma(2.0, near), far.fma(-2.0, near), last]


def _four_of_products(m: Sequence[Vec]) -> list[Vec]:
    near_sum = m[1] + m[2]
    near_difference = m[1] - m[2]
    far_sum = m[3] + m[4]
    far_difference = m[3] - m[4]
    return [
        m[0] + near_sum + far_sum,
        far_difference.fma(2.0, near_difference),
        far_sum.fma(4.0, near_sum),
        far_difference.fma(8.0, near_difference) + m[5],
    ]


# F(2, 3), at the points 0, 1, -1 and infinity.

_FOUR_OF_TAPS = ((1, 0, 0), (1 / 2, 1 / 2, 1 / 2), (1 / 2, -1 / 2, 1 / 2), (0, 0, 1))


def _four_of_pixels(d: Sequence[Vec]) -> list[Vec]:
    return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]]


def _two_of_products(m: Sequence[Vec]) -> list[Vec]:
    return [m[0] + m[1] + m[2], m[1] - m[2] + m[3]]


#: By the outputs of a tile. With one, each tap is a piece of its own, as in the direct product.
MINIMAL_FILTERS = {
    1: MinimalFilter(1, ((1,),), list, list),
    2: MinimalFilter(2, _FOUR_OF_TAPS, _four_of_pixels, _two_of_products),
    4: MinimalFilter(4, _SIX_OF_TAPS, _six_of_pixels, _four_of_products),
}


class Scheme:
    """How a filter is computed by its tiles. A stage is one piece of the window, for `depth` of the input channels.

    The packed weights are `[panel, stage, point, word of channels, column]`.
    """

    def __init__(self, f: Filter, layout: Tiling) -> None:
        self.f = f
        self.layout = layout
        self.y, self.x = (MINIMAL_FILTERS[size] for size in f.tile)
        self.points = self.y.points * self.x.points
        self.dot = DOTS[f.dot]
        self.runs = ceil_div(f.inputs, _STAGE * self.dot.depth)  # of channels
        self.depth = f.inputs if self.runs == 1 else round_up(ceil_div(f.inputs, self.runs), LINE)
        self.words = self.depth // self.dot.depth
        self.stages = self.y.pieces(f.y) * self.x.pieces(f.x) * self.runs
        #: The rows of the packed weights, with the zeros that fill the last run of channels.
        self.rows = self.stages * self.points * self.words
        #: From one tile to the next, in words: of transformed pixels, and of one panel's products.
        self.pixels_step = odd_lines(self.points * self.words)
        self.products_step = odd_lines(self.points * layout.width)

    def tap_matrix(self) -> Array:
        """`[piece, point, tap]`: from the whole window's taps to each piece's points."""

        def along(minimal: MinimalFilter, window: Taps) -> Array:
            by_piece = np.kron(np.eye(minimal.pieces(window)), minimal.of_taps)
            return by_piece.reshape(minimal.pieces(window), minimal.points, -1)[..., : window.size]

        nested = np.einsum("ayi,bxj->abyxij", along(self.y, self.f.y), along(self.x, self.f.x))
        return nested.reshape(-1, self.points, self.f.y.size * self.f.x.size).astype(F32)

    def is_resident(self, target: Target) -> bool:
        return 4 * self.rows * self.layout.padded <= _RESIDENT_SHARE * target.cache_bytes

    def room(self, target: Target) -> int:
        """In float32, for the transformed pixels and the products of a block of tiles."""
        if self.is_resident(target):
            return (target.cache_bytes // 4 - self.rows * self.layout.padded) // 2
        return int(target.cache_bytes * _BLOCK_SHARE) // 4

    def most_tiles(self, target: Target) -> int:
        """In a block. A single stage is finished a panel at a time, so it holds the products of only one."""
        panels = 1 if self.stages == 1 else min(self.layout.panels, _PANELS_SHARING)
        return max(self.room(target) // (self.pixels_step + panels * self.products_step), self.layout.rows)


def can_tile(f: Filter) -> bool:
    """An axis with a stride must have tiles of one output."""
    strides_fit = all(size == 1 or window.stride == 1 for size, window in zip(f.tile, (f.y, f.x)))
    type_fits = f.dot == "f32" or (f.dot == "bf16" and f.inputs % 2 == 0 and max(f.tile) <= _MOST_IN_BFLOAT16)
    return f.groups == 1 and f.tile != (1, 1) and strides_fit and type_fits


def estimated_cost(f: Filter, batch: int, extents: Sequence[int], target: Target) -> float:
    """Of a result of these extents, by the filter's tile. A tile of one output stands for the direct product.

    That is given its margin, so that the costs compare as they are. Larger tiles multiply less, but their weights are
    larger, and a small image cannot hide the time to fetch those.
    """
    height, width = extents
    layout = filter_tiling(f, target)
    vectors_in = ceil_div(f.inputs, target.lanes)
    vectors_out = ceil_div(f.outputs, target.lanes)

    def product_cost(words: int, rows: int, fetches: int) -> float:
        multiplying = rows * (vectors_out if layout.fold == 1 else layout.padded / target.lanes)
        fetching = fetches * _FETCH_COST * layout.padded / LINE
        return words * math.hypot(multiplying, fetching)  # they overlap, but not wholly

    if f.tile == (1, 1):
        pixels = batch * height * width
        copying = 2 * pixels * f.y.size * f.x.size * vectors_in  # the windows
        return _MARGIN * (product_cost(row_words(f), pixels, 1) + copying)
    s = Scheme(f, layout)
    tiles = batch * s.y.tiles(height, f.y) * s.x.tiles(width, f.x)
    fetches = 1 if s.is_resident(target) else ceil_div(tiles, s.most_tiles(target))
    groups = 1 if s.stages == 1 else ceil_div(layout.panels, _PANELS_SHARING)
    transformed = tiles * s.points * (s.stages / s.runs * vectors_in * groups + s.stages * vectors_out)
    return product_cost(s.rows, tiles, fetches) + _TRANSFORM_COST * transformed


def best_tile(f: Filter, batch: int, extents: Sequence[int], target: Target) -> tuple[int, int] | None:
    """For a result of these extents. None if the direct product is about as fast."""
    if max(f.y.size, f.x.size) < 3 or min(f.inputs, f.outputs) < target.lanes // 2:
        return None
    tiles = [(y, x) for y, x in itertools.product(MINIMAL_FILTERS, repeat=2) if can_tile(f._replace(tile=(y, x)))]
    best = min([(1, 1), *tiles], key=lambda tile: estimated_cost(f._replace(tile=tile), batch, extents, target))
    return None if best == (1, 1) else best
