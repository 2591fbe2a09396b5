"""Back-propagation through time."""

from typing import Any

from newir.ir.ops.recurrent import Mode, next_state, recurrence
from newir.ir.rules.shapes import same_dtype, same_shape
from newir.ir.runtime.special import logistic
from newir.ir.samples import f32, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, IntTensor, Tensor, TensorList, Xp
from newir.ir.types import Array
from newir.support.errors import require
from newir.support.limits import timed

_STATE = [f32[2, 3, 2]]


@op(
    "pd.recurrence_grad",
    ranks={"dout": 3, **recurrence.ranks},
    samples=[sample(f32[4, 3, 4], _STATE, f32[4, 3, 4], f32[2, 2, 2], f32[2, 2], _STATE, None, mode="RNN_TANH")],
)
def recurrence_grad(
    dout: FloatTensor,
    dlast: TensorList,
    projected: FloatTensor,
    weight: FloatTensor,
    bias: FloatTensor,
    state: TensorList,
    lengths: IntTensor | None,
    *,
    mode: Mode,
) -> tuple[Tensor, Tensor, Tensor, TensorList]:
    """The gradients of the operands of `pd.recurrence`, which is run again, from those of its results."""
    out, last = recurrence.rule(projected, weight, bias, state, lengths, mode=mode)
    require(len(dlast) == len(last), f"there are {len(last)} last states, but {len(dlast)} gradients")
    same_dtype(out, dout, *dlast)
    for result, gradient in zip([out, *last], [dout, *dlast]):
        same_shape([result.dims, gradient.dims], "the shapes of a result and its gradient")
    dprojected, dweight, dbias, *dstate = (each.with_shape(each.dims) for each in (projected, weight, bias, *state))
    return dprojected, dweight, dbias, dstate


def _step_back(
    xp: Xp, mode: Mode, outer: Array, inner: Array, old: list[Array], new: list[Array], dnew: list[Array]
) -> tuple[Array, Array, list[Array]]:
    """The gradients of the two shares of the gates, and of the old state but for its way through `inner`."""
    if mode == "GRU":
        *outers, direct = xp.split(outer, 3, -1)
        *inners, gated = xp.split(inner, 3, -1)
        reset, update = (logistic(xp, a + b) for a, b in zip(outers, inners))
        candidate = xp.tanh(direct + reset * gated)
        ddirect = dnew[0] * (1 - update) * (1 - candidate**2)
        dgates = [ddirect * gated * reset * (1 - reset), dnew[0] * (old[0] - candidate) * update * (1 - update)]
        douter, dinner = (xp.concatenate([*dgates, last], -1) for last in (ddirect, ddirect * reset))
        return douter, dinner, [dnew[0] * update]
    if mode != "LSTM":
        dtotal = dnew[0] * (1 - new[0] ** 2 if mode == "RNN_TANH" else new[0] > 0)
        return dtotal, dtotal, [0]
    totals = xp.split(outer + inner, 4, -1)
    admit, keep, emit = (logistic(xp, totals[index]) for index in (0, 1, 3))
    candidate, squashed = xp.tanh(totals[2]), xp.tanh(new[1])
    dcell = dnew[1] + dnew[0] * emit * (1 - squashed**2)
    dgates = [
        dcell * candidate * admit * (1 - admit),
        dcell * old[1] * keep * (1 - keep),
        dcell * admit * (1 - candidate**2),
        dnew[0] * squashed * emit * (1 - emit),
    ]
    dtotal = xp.concatenate(dgates, -1)
    return dtotal, dtotal, [0, dcell * keep]


@recurrence_grad.reference
def _recurrence_grad_reference(
    xp: Xp, dout: Array, dstate: list[Array], projected: Array, *operands: Any, mode: Mode
) -> Any:
    weight, bias, state, lengths = operands
    steps, batch, _ = projected.shape
    directions, hidden, gates = weight.shape
    ways = [slice(None), slice(None, None, -1)][:directions]

    def by_step(x: Array) -> Array:
        """`[steps, directions, batch, features]`, with time reversed for the second direction."""
        return xp.stack([part[way] for part, way in zip(xp.split(x, directions, -1), ways)], 1)

    ends = xp.full(batch, steps) if lengths is None else lengths
    live = xp.stack([xp.arange(steps)[way, None, None] < ends[:, None] for way in ways], 1)
    outers = by_step(projected)
    douts = by_step(dout)
    weight = xp.ascontiguousarray(weight)
    states = [state]
    inners = xp.empty_like(outers)
    hiddens = xp.empty_like(douts)
    for time in timed(range(steps)):
        hiddens[time], inners[time] = state[0], state[0] @ weight + bias[:, None]
        new = next_state(xp, mode, outers[time], inners[time], state)
        states.append(state := [xp.where(live[time], *pair) for pair in zip(new, state)])
    douters, dinners = xp.empty_like(outers), xp.empty_like(outers)
    for time in timed(reversed(range(steps))):
        dnew = [xp.where(live[time], each, 0) for each in (dstate[0] + douts[time], *dstate[1:])]
        douters[time], dinners[time], dold = _step_back(
            xp, mode, outers[time], inners[time], states[time], states[time + 1], dnew
        )
        dold[0] = dold[0] + dinners[time] @ weight.swapaxes(1, 2)
        dstate = [xp.where(live[time], *pair) for pair in zip(dold, dstate)]
    rows = dinners.swapaxes(0, 1).reshape(directions, steps * batch, gates)
    dweight = hiddens.transpose(1, 3, 0, 2).reshape(directions, hidden, steps * batch) @ rows
    dprojected = xp.concatenate([douters[way, direction] for direction, way in enumerate(ways)], -1)
    return dprojected, dweight, rows.sum(1), dstate
