"""Grids in which a team of threads shares each line of a tensor, and combines its members' totals."""

from __future__ import annotations

from typing import NamedTuple

from newir.kernels.gpu.plan import Planner
from newir.kernels.gpu.source import BLOCK, Argument, Struct

_TERMS_EACH = 4  # what a member should have to do, for the barriers to be worth it
_SECTOR = 8  # floats that memory delivers together

_TEAM = """
// A block is teams of `size` threads, a power of two. Either a team's members are neighbours, or the teams are.
struct Team {
  Int size, step;
  __device__ int member() const { return step == 1 ? threadIdx.x & (size - 1) : threadIdx.x / step; }
  __device__ Int line() const {
    return Int(blockIdx.x) * (BLOCK / size) + (step == 1 ? threadIdx.x / size : threadIdx.x & (step - 1));
  }
  // Every thread of the block must come here, even one with no line. Each gets its team's total.
  template <class T, class Combine> __device__ T total(T value, Combine combine) const {
    __shared__ T parts[BLOCK];
    const int self = threadIdx.x, place = member();
    parts[self] = value;
    for (int half = size / 2; half; half /= 2) {
      __syncthreads();
      if (place < half) parts[self] = combine(parts[self], parts[self + half * step]);
    }
    __syncthreads();
    value = parts[self - place * step];
    __syncthreads();
    return value;
  }
};
"""


class Team(NamedTuple):
    size: int
    #: Whether a line lies along memory. If it lies across, neighbouring threads take neighbouring lines.
    is_along: bool


def team_for(length: int, is_along: bool) -> Team:
    wanted = 1 << (max(length - 1, 0) // _TERMS_EACH).bit_length()
    most = BLOCK if is_along else BLOCK // _SECTOR
    return Team(min(wanted, most), is_along)


def launch_teams(p: Planner, name: str, body: str, lines: int, team: Team, /, **arguments: Argument) -> None:
    """Add a grid with a team for each line. Its last block may have teams whose `team.line()` is `lines` or more."""
    step = 1 if team.is_along else BLOCK // team.size
    p.launch(name, body, lines * team.size, team=Struct("Team", _TEAM, [team.size, step]), lines=lines, **arguments)
