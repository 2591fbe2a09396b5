"""Grids in which a team of threads shares each line of a tensor, and combines its members' totals."""

from __future__ import annotations

from typing import NamedTuple

from newir.kernels.gpu.plan import Planner
from newir.kernels.gpu.source import BLOCK, Argument, Struct

_TERMS_EACH = 4  # what a member should have to do, for the barriers to be worth it
_WARP = 32
_WARPS_EACH = 16  # that keep a multiprocessor busy
_CACHED_LINE = 1024  # floats that each of those can read again from the first-level cache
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
    const int self = threadIdx.x, span = size * step;  // a team's threads are `step` apart among `span`
    for (int apart = step; apart < least(span, 32); apart *= 2) {
      const T other = __shfl_xor_sync(~0u, value, apart);
      value = self & apart ? combine(other, value) : combine(value, other);
    }
    const int pitch = most(step, 32);  // between members that no warp has combined
    if (span <= pitch) return value;
    __shared__ T parts[BLOCK];
    parts[self] = value;
    __syncthreads();
    const int first = (self & -span) + (self & (step - 1));
    value = parts[first];
    for (int at = pitch; at < span; at += pitch) value = combine(value, parts[first + at]);
    __syncthreads();
    return value;
  }
};
"""


class Team(NamedTuple):
    size: int
    #: Whether a line lies along memory. If it lies across, neighbouring threads take neighbouring lines.
    is_along: bool


def team_for(p: Planner, lines: int, length: int, is_along: bool) -> Team:
    """A team that is larger than a warp needs barriers, which pay only if the lines alone would not fill the card."""
    wanted = 1 << (max(length - 1, 0) // _TERMS_EACH).bit_length()
    is_full = lines >= p.card.multiprocessors * _WARPS_EACH and length <= _CACHED_LINE
    most = BLOCK // _SECTOR if not is_along else _WARP if is_full else BLOCK
    return Team(min(wanted, most), is_along)


def launch_teams(p: Planner, name: str, body: str, lines: int, team: Team, /, **arguments: Argument) -> None:
    """Add a grid with a team for each line. Its last block may have teams whose `team.line()` is `lines` or more."""
    step = 1 if team.is_along else BLOCK // team.size
    p.launch(name, body, lines * team.size, team=Struct("Team", _TEAM, [team.size, step]), lines=lines, **arguments)
