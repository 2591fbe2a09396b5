"""The tiled product, with its epilogue. As its left operand may be an image's windows, it is also the convolution.

A block computes one tile. It streams both operands through shared memory, a few stages ahead of its warps. Where there
are too few tiles to fill the card, the depth is divided too: into slices for a block's warps, and into parts for
several blocks. Their sums are added in a fixed order.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from newir.kernels.gpu.dots import DOTS, INSTRUCTIONS
from newir.kernels.gpu.elementwise import PLAIN, Epilogue, plan_epilogue, plan_items
from newir.kernels.gpu.plan import Planner, ceil_div
from newir.kernels.gpu.scalars import c_type
from newir.kernels.gpu.source import ALIGNMENT, BLOCK, LANES, Argument, Definitions, Extent, Struct, View, walk
from newir.kernels.gpu.tiling import Tile, Tiling
from newir.kernels.windows import DotName

_SPOT = """
// A line of an operand, or a tap along it. An element is at the sum of its two `at`, if the operand `holds` it.
struct Spot { Int at, y, x; };
"""

_MATRIX = """
struct Matrix {
  Int lines, depth, line_stride, depth_stride;
  __device__ Spot line(Int index) const { return {index * line_stride, index < lines ? depth : 0}; }
  __device__ Spot tap(Int index) const { return {index * depth_stride, index}; }
  __device__ bool holds(Spot line, Spot tap) const { return tap.y < line.y; }
};
"""

_PANEL = """
// One thread's share in copying LINES lines of an operand to shared memory, WIDTH elements at a time.
template <class T, int LINES, int DEPTH, int PITCH, int WIDTH> struct Panel {
  static constexpr int CHUNKS = DEPTH / WIDTH, WANTED = LINES < BLOCK / 8 ? BLOCK / LINES : 8;
  static constexpr int TEAM = CHUNKS < WANTED ? CHUNKS : WANTED;  // threads that share a line
  static constexpr int TEAMS = BLOCK / TEAM, PASSES = (LINES + TEAMS - 1) / TEAMS;
  Spot lines[PASSES];

  template <class Operand> __device__ Panel(const Operand& operand, Int first, Int offset) {
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      lines[pass] = operand.line(first + pass * TEAMS + int(threadIdx.x) / TEAM);
      lines[pass].at += offset;
    }
  }
  template <class Operand> __device__ void copy(T* to, const T* from, const Operand& operand, Int first) const {
    const int team = threadIdx.x / TEAM;
    if (TEAMS > LINES && team >= LINES) return;
#pragma unroll 4
    for (int chunk = 0; chunk < CHUNKS; chunk += TEAM) {
      const int k = (chunk + threadIdx.x % TEAM) * WIDTH;
      const Spot tap = operand.tap(first + k);
#pragma unroll
      for (int pass = 0; pass < PASSES; ++pass) {
        T* const place = to + (team + pass * TEAMS) * PITCH + k;
        copy_async<WIDTH * sizeof(T)>(place, from + (lines[pass].at + tap.at), operand.holds(lines[pass], tap));
      }
    }
  }
};

// Which block has which tile, and where a tile's sums are among the elements of the result.
struct Tiles {
  Extent across, down, count;
  Int rows, columns, steps, part_steps, row_stride, batch_stride, part_stride;
};
"""

_PRODUCT = """
    constexpr int ROWS = {tile.rows}, COLUMNS = {tile.columns}, SLICES = {tile.slices}, DEPTH = {tile.depth};
    constexpr int STAGES = {stages}, WARPS_DOWN = {tile.warps_down}, WARPS_ACROSS = BLOCK / 32 / SLICES / WARPS_DOWN;
    constexpr int DOWN = ROWS / WARPS_DOWN / 16, ACROSS = COLUMNS / WARPS_ACROSS / 8;  // a warp's pieces
    constexpr int A_PITCH = {a_pitch}, B_PITCH = {b_pitch}, SUM_PITCH = {tile.sum_pitch};
    typedef {held} Held;
    struct Stage {{ float a[ROWS * A_PITCH]; Held b[COLUMNS * B_PITCH]; }};
    Stage* const stages = (Stage*)shared;
    {formula}

    Int part = blockIdx.x, starts[2] = {{}};
    const Int first_column = tiles.across.take(part) * COLUMNS, first_row = tiles.down.take(part) * ROWS;
    const Int matrix = tiles.count.take(part);
    batch.advance(matrix, starts);
    const Int first_step = part * tiles.part_steps, steps = least(tiles.part_steps, tiles.steps - first_step);
    const Panel<float, ROWS, DEPTH, A_PITCH, {a_width}> a_panel(a_lines, first_row, starts[0]);
    const Panel<Held, COLUMNS, DEPTH, B_PITCH, {b_width}> b_panel(b_lines, first_column, starts[1]);
    const int quad = threadIdx.x % 32 / 4, mate = threadIdx.x % 4, warp = threadIdx.x / 32;
    const int slice = warp / (WARPS_DOWN * WARPS_ACROSS);
    const int top = warp / WARPS_ACROSS % WARPS_DOWN * DOWN * 16, side = warp % WARPS_ACROSS * ACROSS * 8;
    float sums[DOWN][ACROSS][4] = {{}};

    // Each trip starts to fill one stage, and multiplies the one after it, which is the oldest.
    int filled = 0;
#pragma unroll 1
    for (Int step = 1 - STAGES; step < steps; ++step) {{
      if (step >= 0) await_copies<STAGES - 2>(), __syncthreads();
      if (const Int ahead = step + STAGES - 1; ahead < steps) {{
        a_panel.copy(stages[filled].a, a, a_lines, (first_step + ahead) * DEPTH);
        b_panel.copy(stages[filled].b, b, b_lines, (first_step + ahead) * DEPTH);
      }}
      commit_copies();
      filled = filled + 1 < STAGES ? filled + 1 : 0;
      if (step < 0) continue;
      const float* const rows = stages[filled].a + top * A_PITCH + 32 * slice;
      const Held* const columns = stages[filled].b + side * B_PITCH + 32 * slice;{step}
    }}

    // The sums change hands in shared memory, so that the threads write along the rows of the result.
    __syncthreads();
    float* const totals = (float*)shared;
#pragma unroll
    for (int i = 0; i < 2 * DOWN; ++i)
#pragma unroll
      for (int j = 0; j < ACROSS; ++j) {{
        const Vector<float, 2> pair = {{sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]}};
        pair.store(totals + (slice * ROWS + top + 8 * i + quad) * SUM_PITCH + side + 8 * j + 2 * mate);
      }}
    __syncthreads();
    constexpr int TEAM = COLUMNS / LANES, TEAMS = BLOCK / TEAM, TOGETHER = ROWS >= 4 * TEAMS ? {together} : 1;
    const int column = threadIdx.x % TEAM * LANES, height = least(tiles.rows - first_row, ROWS);
    if (first_column + column >= tiles.columns) return;
    const Int corner = part * tiles.part_stride + matrix * tiles.batch_stride + first_column + column;
#pragma unroll 1
    for (int row = threadIdx.x / TEAM; row < height; row += TOGETHER * TEAMS) {{
      Operands fetched[TOGETHER];
#pragma unroll
      for (int n = 0; n < TOGETHER; ++n)
        fetched[n] = fetch((corner + (first_row + least(row + n * TEAMS, height - 1)) * tiles.row_stride) / LANES);
#pragma unroll
      for (int n = 0; n < TOGETHER; ++n) {{
        if (row + n * TEAMS >= height) break;
        const auto* const total = (const Vector<float, LANES>*)(totals + (row + n * TEAMS) * SUM_PITCH + column);
        Vector<float, LANES> value = *total;
#pragma unroll
        for (int other = 1; other < SLICES; ++other) value += total[other * ROWS * SUM_PITCH / LANES];
        finish(fetched[n], value);
      }}
    }}
  """

_ADD_PARTS = """
    Vector<float, LANES> value = {};
#pragma unroll 4
    for (Int part = 0; part < parts; ++part) value += ((const Vector<float, LANES>*)sums)[part * items + item];"""

_FEW_INPUTS = 3  # of an epilogue, for registers to hold those of several rows at once


class Lines(NamedTuple):
    """An operand: for each matrix of a batch, a `number` of lines that are as long as the product's depth."""

    view: View
    number: int
    #: A struct with the methods of `Matrix`.
    finder: Struct
    batch_strides: Sequence[int]
    #: Whether every aligned run of 16 bytes along a line is one in memory too.
    has_vectors: bool


def lines_of(matrices: View) -> Lines:
    """The rows of `[..., rows, depth]`."""
    *batch_strides, line_stride, depth_stride = matrices.strides
    *_, count, depth = matrices.shape
    finder = Struct("Matrix", _MATRIX, [count, depth, line_stride, depth_stride])
    return Lines(matrices, count, finder, batch_strides, matrices.has_vectors)


class Product(NamedTuple):
    """Each line of `left` times each line of `right`, for each matrix of a batch."""

    left: Lines
    right: Lines
    depth: int
    batch: tuple[int, ...]
    dot: DotName
    #: That of the result, whose elements are in the order `[batch, rows, columns]`, or else `[rows, batch, columns]`.
    shape: tuple[int, ...]
    is_interleaved: bool = False

    @property
    def matrices(self) -> int:
        return math.prod(self.batch)


def plan_tiles(p: Planner, product: Product, tiling: Tiling, epilogue: Epilogue) -> View:
    """Nothing may be empty."""
    if epilogue.widens(product.shape):
        return plan_epilogue(p, plan_tiles(p, product, tiling, PLAIN), epilogue)
    lanes = 1 if product.right.number % LANES else LANES
    if tiling.parts == 1:
        out = epilogue.destination(p, product.shape)
        _launch_product(p, product, tiling, epilogue, out, lanes)
        return out
    sums = p.empty((tiling.parts, *product.shape))
    _launch_product(p, product, tiling, PLAIN, sums, lanes)
    return plan_items(p, "add_parts", _ADD_PARTS, product.shape, epilogue, lanes, sums=sums, parts=tiling.parts)


def _launch_product(p: Planner, product: Product, tiling: Tiling, epilogue: Epilogue, out: View, lanes: int) -> None:
    left, right = product.left, product.right
    tile = tiling.tile
    across = ceil_div(right.number, tile.columns)
    down = ceil_div(left.number, tile.rows)
    steps = ceil_div(product.depth, tile.depth)
    part_steps = ceil_div(steps, tiling.parts)
    if product.is_interleaved:
        strides = [product.matrices * right.number, right.number]
    else:
        strides = [right.number, left.number * right.number]
    counts = [*map(Extent, (across, down, product.matrices)), left.number, right.number, steps, part_steps]
    formula, of_formula = epilogue.into(p, out, lanes)
    arguments: dict[str, Argument] = {
        "a": left.view,
        "b": right.view,
        "a_lines": left.finder,
        "b_lines": right.finder,
        "batch": walk(product.batch, left.batch_strides, right.batch_strides),
        "tiles": Struct("Tiles", _PANEL, [*counts, *strides, math.prod(product.shape)]),
        "uses": Definitions([INSTRUCTIONS, _SPOT]),
    }
    held = DOTS[product.dot].held
    stages = tile.stages(held, p.card)
    together = 4 if len(epilogue.inputs) <= _FEW_INPUTS else 1
    body = _body(tile, product.dot, stages, left.has_vectors, right.has_vectors, formula, together)
    shared_bytes = max(min(stages, part_steps) * tile.stage_bytes(held), tile.sum_bytes)
    blocks = across * down * product.matrices * tiling.parts
    p.launch("product", body, blocks * BLOCK, shared_bytes, **arguments, **of_formula)


@lru_cache(maxsize=1024)
def _body(tile: Tile, dot: DotName, stages: int, a_vectors: bool, b_vectors: bool, formula: str, together: int) -> str:
    held, step = DOTS[dot]
    return _PRODUCT.format(
        tile=tile,
        stages=stages,
        held=c_type(held),
        a_pitch=tile.pitch(4),
        b_pitch=tile.pitch(held.itemsize),
        a_width=ALIGNMENT // 4 if a_vectors else 1,
        b_width=ALIGNMENT // held.itemsize if b_vectors else 1,
        step=step,
        formula=formula,
        together=together,
    )
