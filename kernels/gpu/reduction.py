"""Kernels in which a team of threads shares each line of a tensor: sums, maxima, softmax and layer norm."""

from __future__ import annotations

import math
from collections.abc import Sequence

from newir.kernels.gpu.elementwise import dense
from newir.kernels.gpu.plan import Planner
from newir.kernels.gpu.source import BLOCK, Argument, Extent, Struct, View, walk
from newir.kernels.reductions import Reduction

_BAND = 128  # the most terms that one thread adds in a row, which bounds both the wait and the rounding error
_SECTOR = 8  # floats that memory delivers together
_STARTS = {"sum": "0", "prod": "1", "max": "-infinity()", "min": "infinity()"}

_TEAM = """
struct Sum { __device__ float operator()(float a, float b) const { return a + b; } };
struct Max { __device__ float operator()(float a, float b) const { return maximum(a, b); } };
struct Min { __device__ float operator()(float a, float b) const { return -maximum(-a, -b); } };
struct Prod { __device__ float operator()(float a, float b) const { return a * b; } };

// A block is teams of `size` threads, a power of two. Either a team's members are neighbours, or the teams are.
struct Team {
  Int size, step;
  __device__ int member() const { return step == 1 ? threadIdx.x & (size - 1) : threadIdx.x / step; }
  __device__ Int line() const {
    return Int(blockIdx.x) * (BLOCK / size) + (step == 1 ? threadIdx.x / size : threadIdx.x & (step - 1));
  }
  // Every thread of the block must come here, even one with no line. Each gets its team's total.
  template <class Combine> __device__ float total(float value, Combine combine) const {
    __shared__ float parts[BLOCK];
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

_REDUCE = """
    const Int line = team.line();
    Int part = line;
    const Int element = elements.take(part), stop = line < lines ? least((part + 1) * band, length) : 0;
    float value = {start};
    for (Int index = part * band + team.member(); index < stop; index += team.size) {{{term}
      value = {combine}()(value, term);
    }}
    value = team.total(value, {combine}());
    if (line < lines && !team.member()) out[line] = value / divisor;
  """

_STRIDED_TERM = """
      Int at[1] = {};
      kept.advance(element, at);
      reduced.advance(index, at);
      const float term = x[at[0]];"""

_SOFTMAX = """
    const Int line = team.line(), first = team.member(), stop = line < lines ? length : 0;
    Int at[2] = {};
    starts.advance(line, at);
    float peak = -infinity(), sum = 0;
    for (Int i = first; i < stop; i += team.size) peak = maximum(peak, x[at[0] + i * x_step]);
    peak = team.total(peak, Max());
    const auto weight = [&](Int i) { return expf(maximum(x[at[0] + i * x_step] - peak, -64.0f)); };  // as Paddle clips
    for (Int i = first; i < stop; i += team.size) sum += weight(i);
    sum = team.total(sum, Sum());
    for (Int i = first; i < stop; i += team.size) out[at[1] + i * out_step] = weight(i) / sum;
  """

_LAYER_NORM = """
    const Int line = team.line(), first = team.member(), stop = line < lines ? length : 0;
    const Int start = least(line, lines) * length;
    float sum = 0, squares = 0;
    for (Int i = first; i < stop; i += team.size) sum += x[start + i];
    const float mean = team.total(sum, Sum()) / length;
    for (Int i = first; i < stop; i += team.size) squares += (x[start + i] - mean) * (x[start + i] - mean);
    const float inverse = 1 / sqrtf(team.total(squares, Sum()) / length + epsilon);
    for (Int i = first; i < stop; i += team.size) out[start + i] = (x[start + i] - mean) * inverse{scale}{bias};
  """


def _team_size(length: int, is_along: bool) -> int:
    """About four terms each. Where a line runs across memory, neighbouring threads take neighbouring lines."""
    return min(1 << (max(length - 1, 0) // 4).bit_length(), BLOCK if is_along else BLOCK // _SECTOR)


def _launch(p: Planner, name: str, body: str, lines: int, size: int, is_along: bool, /, **arguments: Argument) -> None:
    team = Struct("Team", _TEAM, [size, 1 if is_along else BLOCK // size])
    p.launch(name, body, lines * size, team=team, lines=lines, **arguments)


def plan_terms(
    p: Planner,
    name: str,
    term: str,
    elements: int,
    length: int,
    arguments: dict[str, Argument],
    *,
    is_along: bool = False,
    how: Reduction = "sum",
    divisor: float = 1.0,
) -> View:
    """A vector of `elements` totals. `term` computes `float term` for each `index` below `length` of an `element`."""
    size = _team_size(length, is_along)
    parts = max(-(-length // (size * _BAND)), 1)
    body = _REDUCE.format(term=term, combine=how.title(), start=_STARTS[how])
    out = p.empty((parts, elements))
    sizes = {"elements": Extent(elements), "length": length, "band": size * _BAND}
    _launch(
        p, name, body, out.size, size, is_along, out=out, divisor=1.0 if parts > 1 else divisor, **sizes, **arguments
    )
    return plan_reduce(p, out, [0], how, divisor) if parts > 1 else out.view([elements])


def plan_reduce(p: Planner, x: View, axes: Sequence[int], how: Reduction = "sum", divisor: float = 1.0) -> View:
    """The totals over `axes`, divided, as a vector."""
    axes = sorted(axes, key=lambda axis: -abs(x.strides[axis]))
    others = [axis for axis in range(len(x.shape)) if axis not in axes]
    kept, reduced = x.transposed(others), x.transposed(axes)
    is_along = kept.size == 1 or any(x.shape[axis] > 1 and x.strides[axis] == 1 for axis in axes)
    views = {"kept": walk(kept.shape, kept.strides), "reduced": walk(reduced.shape, reduced.strides)}
    return plan_terms(
        p,
        "reduce",
        _STRIDED_TERM,
        kept.size,
        reduced.size,
        {"x": x, **views},
        is_along=is_along,
        how=how,
        divisor=divisor,
    )


def plan_softmax(p: Planner, x: View, axis: int) -> View:
    out = p.empty(x.shape)
    source, target = x.moved(axis, -1), out.moved(axis, -1)
    length, is_along = x.shape[axis], x.strides[axis] == 1
    starts = walk(source.shape[:-1], source.strides[:-1], target.strides[:-1])
    steps = {"length": length, "x_step": x.strides[axis], "out_step": out.strides[axis]}
    lines, size = x.size // max(length, 1), _team_size(length, is_along)
    _launch(p, "softmax", _SOFTMAX, lines, size, is_along, x=x, out=out, starts=starts, **steps)
    return out


def plan_layer_norm(
    p: Planner, x: View, scale: View | None, bias: View | None, first_axis: int, epsilon: float
) -> View:
    out, length = p.empty(x.shape), math.prod(x.shape[first_axis:])
    body = _LAYER_NORM.format(scale=" * scale[i]" if scale else "", bias=" + bias[i]" if bias else "")
    given = {name: dense(p, each) for name, each in {"x": x, "scale": scale, "bias": bias}.items() if each}
    lines, size = x.size // max(length, 1), _team_size(length, True)
    _launch(p, "layer_norm", body, lines, size, True, out=out, length=length, epsilon=float(epsilon), **given)
    return out
