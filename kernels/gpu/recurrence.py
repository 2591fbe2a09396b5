"""A recurrent layer's whole loop over time in one grid: a block for each sequence and direction, a thread a unit."""

from __future__ import annotations

from collections.abc import Sequence

from newir.kernels.gpu.plan import Planner
from newir.kernels.gpu.scalars import render
from newir.kernels.gpu.source import BLOCK, Argument, View
from newir.kernels.recurrent import GATES, Cell, next_state
from newir.support.errors import require

MAX_HIDDEN = BLOCK

# `length` is the same for all the threads of a block, so they all meet the same barriers.
_RECURRENCE = """
    constexpr int GATES = {gates};
    __shared__ float previous[BLOCK];
    const Int unit = threadIdx.x, direction = blockIdx.x / batch, sequence = blockIdx.x % batch, width = GATES * hidden;
    const bool is_live = unit < hidden;
    const Int own = Int(blockIdx.x) * hidden + least(unit, hidden - 1);
    const auto position = [&](Int time) {{ return (time * batch + sequence) * directions + direction; }};
    {length}
    float state[] = {{{first_states}}};
    for (Int step = 0; step < length; ++step) {{
      previous[unit] = state[0];
      __syncthreads();
      if (is_live) {{
        const Int now = position(direction ? length - 1 - step : step);
        const float* outer = projected + now * width + unit;
        float inner[GATES];
        for (int gate = 0; gate < GATES; ++gate) inner[gate] = bias[direction * width + gate * hidden + unit];
#pragma unroll 16
        for (Int index = 0; index < hidden; ++index)
          for (int gate = 0; gate < GATES; ++gate)
            inner[gate] += previous[index] * weight[(direction * hidden + index) * width + gate * hidden + unit];
        {cell}
        out[now * hidden + unit] = state[0];
      }}
      __syncthreads();
    }}
    if (is_live) {{
      for (Int time = length; time < steps; ++time) out[position(time) * hidden + unit] = 0;
      {last_states}
    }}
  """
_GIVEN_LENGTH = """const bool is_valid = Bits(lengths[sequence]) <= Bits(steps);
    if (!is_valid) report(fault, LENGTH_FAULT, steps);
    const Int length = is_valid ? Int(lengths[sequence]) : 0;"""


def plan_recurrence(
    p: Planner, outs: Sequence[View], operands: Sequence[View], lengths: View | None, cell: Cell
) -> None:
    """All are dense. `outs` is the outputs and the last states, and `operands` those of `pd.recurrence`."""
    projected, weight, bias, *first_states = operands
    steps, batch, _ = projected.shape
    directions, hidden, _ = weight.shape
    require(hidden <= MAX_HIDDEN, f"a block of threads cannot hold {hidden} hidden units")
    arguments: dict[str, Argument] = {"out": outs[0], "projected": projected, "weight": weight, "bias": bias}
    arguments |= {"steps": steps, "batch": batch, "directions": directions, "hidden": hidden}
    states = range(len(first_states))
    for index in states:
        arguments[f"first{index}"] = first_states[index]
        arguments[f"last{index}"] = outs[1 + index]
    if lengths is not None:
        arguments["lengths"] = lengths
        arguments["fault"] = p.fault()

    outer = [f"outer[{gate} * hidden]" for gate in range(GATES[cell])]
    inner = [f"inner[{gate}]" for gate in range(GATES[cell])]
    state = [f"state[{index}]" for index in states]
    body = _RECURRENCE.format(
        gates=GATES[cell],
        length="const Int length = steps;" if lengths is None else _GIVEN_LENGTH,
        first_states=", ".join(f"first{index}[own]" for index in states),
        cell="\n        ".join(render(next_state(cell), (*outer, *inner, *state), *state)),
        last_states=" ".join(f"last{index}[own] = state[{index}];" for index in states),
    )
    p.launch("recurrence", body, directions * batch * BLOCK, **arguments)
