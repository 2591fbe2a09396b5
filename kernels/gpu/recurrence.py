"""A recurrent layer's whole loop over time in one launch: a block for each sequence and direction, a thread a unit."""

from __future__ import annotations

from collections.abc import Sequence

from newir.kernels.gpu.elementwise import dense
from newir.kernels.gpu.plan import Planner
from newir.kernels.gpu.scalars import render
from newir.kernels.gpu.source import BLOCK, View
from newir.kernels.recurrent import Cell, next_state

MAX_HIDDEN = BLOCK

_RECURRENCE = """
    constexpr int GATES = {gates};
    __shared__ float previous[BLOCK];
    const Int unit = threadIdx.x, direction = blockIdx.x / batch, sequence = blockIdx.x % batch, width = GATES * hidden;
    const bool is_live = unit < hidden;
    const Int own = Int(blockIdx.x) * hidden + least(unit, hidden - 1);
    float state[] = {{{initial}}};
    for (Int step = 0; step < steps; ++step) {{
      previous[unit] = state[0];
      __syncthreads();
      if (is_live) {{
        const Int position = ((direction ? steps - 1 - step : step) * batch + sequence) * directions + direction;
        const float* outer = projected + position * width + unit;
        float inner[GATES];
        for (int gate = 0; gate < GATES; ++gate) inner[gate] = bias[direction * width + gate * hidden + unit];
        for (Int index = 0; index < hidden; ++index)
          for (int gate = 0; gate < GATES; ++gate)
            inner[gate] += previous[index] * weight[(direction * hidden + index) * width + gate * hidden + unit];
        {cell}
        out[position * hidden + unit] = state[0];
      }}
      __syncthreads();
    }}
  """


def plan_recurrence(p: Planner, projected: View, weight: View, bias: View, state: Sequence[View], cell: Cell) -> View:
    (steps, batch, _), (directions, hidden, width) = projected.shape, weight.shape
    out = p.empty((steps, batch, directions * hidden))
    gates = width // hidden
    held = [f"state[{index}]" for index in range(len(state))]
    inputs = (
        *(f"outer[{gate} * hidden]" for gate in range(gates)),
        *(f"inner[{gate}]" for gate in range(gates)),
        *held,
    )
    lines = render(next_state(cell), inputs, *held)
    states = {f"state{index}": each for index, each in enumerate(state)}
    initial = ", ".join(f"{name}[own]" for name in states)
    body = _RECURRENCE.format(gates=gates, initial=initial, cell="\n        ".join(lines))
    given = {"projected": projected, "weight": weight, "bias": bias, **states}
    sizes = {"steps": steps, "batch": batch, "directions": directions, "hidden": hidden}
    threads = directions * batch * BLOCK
    p.launch("recurrence", body, threads, out=out, **{name: dense(p, each) for name, each in given.items()}, **sizes)
    return out
