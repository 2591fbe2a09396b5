"""Softmax and layer norm. A team of threads takes each line."""

from __future__ import annotations

import math
from collections.abc import Sequence

from newir.kernels.gpu.elementwise import dense
from newir.kernels.gpu.plan import Planner
from newir.kernels.gpu.source import Argument, View, walk
from newir.kernels.gpu.teams import launch_teams, team_for

_SOFTMAX = """
    const auto add = [](float a, float b) {{ return a + b; }};
    const Int line = team.line(), first = team.member(), stop = line < lines ? length : 0;
    Int at[2] = {{}};
    starts.advance(line, at);
    float peak = -infinity(), sum = 0;
#pragma unroll 4
    for (Int i = first; i < stop; i += team.size) peak = maximum(peak, x[at[0] + i * x_step]);
    peak = team.total(peak, [](float a, float b) {{ return maximum(a, b); }});
    const auto shifted = [&](Int i) {{ return maximum(x[at[0] + i * x_step] - peak, -64.0f); }};  // as Paddle clips
#pragma unroll 4
    for (Int i = first; i < stop; i += team.size) sum += expf(shifted(i));
    sum = team.total(sum, add);
#pragma unroll 4
    for (Int i = first; i < stop; i += team.size) out[at[1] + i * out_step] = {result};
  """

_LAYER_NORM = """
    const auto add = [](float a, float b) {{ return a + b; }};
    const Int line = team.line(), first = team.member(), stop = line < lines ? length : 0;
    const Int start = least(line, lines) * length;
    float sum = 0, squares = 0;
#pragma unroll 4
    for (Int i = first; i < stop; i += team.size) sum += x[start + i];
    const float mean = team.total(sum, add) / length;
#pragma unroll 4
    for (Int i = first; i < stop; i += team.size) squares += (x[start + i] - mean) * (x[start + i] - mean);
    const float variance = team.total(squares, add) / length, inverse = 1 / sqrtf(variance + epsilon);
#pragma unroll 4
    for (Int i = first; i < stop; i += team.size) out[start + i] = (x[start + i] - mean) * inverse{scale}{bias};
    {statistics}
  """
_STATISTICS = "if (line < lines && !first) means[line] = mean, variances[line] = variance;"


def plan_softmax(p: Planner, out: View, x: View, axis: int, is_log: bool) -> None:
    if not x.size:
        return
    length = x.shape[axis]
    x_starts = x.picked(axis, 0)
    out_starts = out.picked(axis, 0)
    arguments: dict[str, Argument] = {
        "starts": walk(x_starts.shape, x_starts.strides, out_starts.strides),
        "length": length,
        "x_step": x.strides[axis],
        "out_step": out.strides[axis],
    }
    body = _SOFTMAX.format(result="shifted(i) - logf(sum)" if is_log else "expf(shifted(i)) / sum")
    team = team_for(p, x_starts.size, length, is_along=x.strides[axis] == 1)
    launch_teams(p, "softmax", body, x_starts.size, team, x=x, out=out, **arguments)


def plan_layer_norm(
    p: Planner, outs: Sequence[View], x: View, scale: View | None, bias: View | None, first_axis: int, epsilon: float
) -> None:
    """`outs` are dense: the result, and then the means and the variances if they are wanted."""
    lines = math.prod(x.shape[:first_axis])
    length = math.prod(x.shape[first_axis:])
    inputs = {"x": x, "scale": scale, "bias": bias}
    views = {name: dense(p, view) for name, view in inputs.items() if view is not None}
    views |= zip(("out", "means", "variances"), outs)
    body = _LAYER_NORM.format(
        scale=" * scale[i]" if scale else "",
        bias=" + bias[i]" if bias else "",
        statistics=_STATISTICS if len(outs) > 1 else "",
    )
    team = team_for(p, lines, length, is_along=True)
    launch_teams(p, "layer_norm", body, lines, team, length=length, epsilon=float(epsilon), **views)
