"""Recurrent layers and pooling over packed sequences. Sequence `i` has the rows `offsets[i] : offsets[i + 1]`."""

from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeAlias

import numpy as np

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.rules.adjoints import Gradients, dim_of
from newir.ir.rules.cells import Activation, GruCell, LstmCell, over_time
from newir.ir.rules.sequences import lengths_of, sequence_count
from newir.ir.rules.shapes import same_dim, same_dtype, same_shape
from newir.ir.runtime.special import logistic
from newir.ir.samples import f32, f64, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, IntTensor, Tensor, Xp
from newir.ir.types import Array, Dim, TensorType
from newir.support.errors import require
from newir.support.limits import timed

Pooling: TypeAlias = Literal["SUM", "AVERAGE", "SQRT", "MAX", "FIRST", "LAST"]

ACTIVATIONS: dict[Activation, Callable[[Xp, Array], Array]] = {
    "sigmoid": logistic,
    "tanh": lambda xp, x: xp.tanh(x),
    "relu": lambda xp, x: xp.maximum(x, 0),
    "identity": lambda xp, x: x,
}
_OFFSETS = [0, 2, 2, 5]


def time_steps(xp: Xp, offsets: Array, rows: int, reverse: bool) -> Iterator[tuple[Array, Array]]:
    """For each step in time, the sequences that have not ended, and the row that each of them has reached."""
    lengths = lengths_of(offsets, rows)
    for time in timed(range(lengths.max(initial=0))):
        live = np.flatnonzero(lengths > time)
        reached = offsets[live + 1] - 1 - time if reverse else offsets[live] + time
        yield xp.asarray(live), xp.asarray(reached)


def initial_state(xp: Xp, given: Array | None, offsets: Array, weight: Array) -> Array:
    """A row for each sequence, as wide as `weight` is tall, which the caller may write into."""
    return xp.zeros((len(offsets) - 1, len(weight)), weight.dtype) if given is None else given.copy()


def check_states(offsets: TensorType, size: Dim, *states: TensorType | None) -> None:
    count = sequence_count(offsets)
    for state in filter(None, states):
        same_shape([state.dims, (count, size)], "the shape of a first state and (sequences, size)")


@op(
    "lod.lstm",
    ranks={"projected": 2, "offsets": 1, "weight": 2, "peepholes": 2, "h0": 2, "c0": 2},
    on_host=["offsets"],
    samples=[
        sample(f32[5, 12], _OFFSETS, f32[3, 12], None, None, None),
        sample(f32[5, 12], _OFFSETS, f32[3, 12], f32[3, 3], f32[3, 3], f32[3, 3], reverse=True),
        sample(f64[5, 4], _OFFSETS, f64[1, 4], f64[3, 1], None, None, candidate_activation="relu"),
    ],
)
def lstm(
    projected: FloatTensor,
    offsets: IntTensor,
    weight: FloatTensor,
    peepholes: FloatTensor | None,
    h0: FloatTensor | None,
    c0: FloatTensor | None,
    *,
    reverse: bool = False,
    gate_activation: Activation = "sigmoid",
    cell_activation: Activation = "tanh",
    candidate_activation: Activation = "tanh",
) -> tuple[Tensor, Tensor]:
    """The hidden state and the cell after each row. The gates are candidate, input, forget and output.

    projected: the input's share of the gates, with the bias: [rows, 4 * size].
    weight:    the hidden state's share, [size, 4 * size].
    peepholes: the cell's share of the last three gates, [3, size]. The output gate sees the new cell.
    h0, c0:    each sequence's first state, or None for zeros.
    """
    dtype = same_dtype(projected, weight, peepholes, h0, c0)
    size, gates = weight.dims
    gates = same_dim(gates, size and 4 * size, "the columns of the weight and four times its rows")
    same_dim(projected.dims[1], gates, "the gates of the input and of the weight")
    if peepholes:
        same_shape([peepholes.dims, (3, size)], "the shape of the peepholes and (3, size)")
    check_states(offsets, size, h0, c0)
    out = TensorType(dtype, (projected.dims[0], size))
    return out, out


@lstm.reference
def _lstm(
    xp: Xp,
    projected: Array,
    offsets: Array,
    weight: Array,
    peepholes: Array | None,
    h0: Array | None,
    c0: Array | None,
    *,
    reverse: bool,
    gate_activation: Activation,
    cell_activation: Activation,
    candidate_activation: Activation,
) -> tuple[Array, Array]:
    size = len(weight)
    gate = ACTIVATIONS[gate_activation]
    hidden = initial_state(xp, h0, offsets, weight)
    cell = initial_state(xp, c0, offsets, weight)
    hiddens = xp.empty((len(projected), size), projected.dtype)
    cells = xp.empty_like(hiddens)
    for live, rows in time_steps(xp, offsets, len(projected), reverse):
        candidate, admit, forget, emit = xp.split(projected[rows] + hidden[live] @ weight, 4, axis=1)
        old = cell[live]
        if peepholes is not None:
            admit = admit + old * peepholes[0]
            forget = forget + old * peepholes[1]
        new = ACTIVATIONS[candidate_activation](xp, candidate) * gate(xp, admit) + old * gate(xp, forget)
        if peepholes is not None:
            emit = emit + new * peepholes[2]
        cells[rows] = cell[live] = new
        hiddens[rows] = hidden[live] = gate(xp, emit) * ACTIVATIONS[cell_activation](xp, new)
    return hiddens, cells


@lstm.decomposition
def _lstm_loop(
    b: Builder,
    projected: Value,
    offsets: Value,
    weight: Value,
    peepholes: Value | None,
    h0: Value | None,
    c0: Value | None,
    *,
    reverse: bool,
    **activations: Any,
) -> list[Value]:
    """Only its gradient is computed this way."""
    cell = LstmCell(weight, peepholes, **activations)
    size = dim_of(b, weight, 0)
    return over_time(b, cell, projected, offsets, [(h0, size), (c0, size)], reverse=reverse)


@op(
    "lod.gru",
    ranks={"projected": 2, "offsets": 1, "gate_weight": 2, "candidate_weight": 2, "h0": 2},
    on_host=["offsets"],
    samples=[
        sample(f32[5, 9], _OFFSETS, f32[3, 6], f32[3, 3], None),
        sample(f32[5, 9], _OFFSETS, f32[3, 6], f32[3, 3], f32[3, 3], reverse=True, origin_mode=True),
        sample(f64[5, 3], _OFFSETS, f64[1, 2], f64[1, 1], None, activation="relu"),
    ],
)
def gru(
    projected: FloatTensor,
    offsets: IntTensor,
    gate_weight: FloatTensor,
    candidate_weight: FloatTensor,
    h0: FloatTensor | None,
    *,
    reverse: bool = False,
    origin_mode: bool = False,
    gate_activation: Activation = "sigmoid",
    activation: Activation = "tanh",
) -> Tensor:
    """The hidden state after each row. The gates are update, reset and candidate.

    projected:        the input's share of the gates, with the bias: [rows, 3 * size].
    gate_weight:      the hidden state's share of the first two, [size, 2 * size].
    candidate_weight: the share of the candidate that comes from the state after it is reset, [size, size].
    origin_mode:      the update gate weighs the old state. Otherwise it weighs the candidate.
    """
    dtype = same_dtype(projected, gate_weight, candidate_weight, h0)
    size, columns = candidate_weight.dims
    size = same_dim(size, columns, "the rows and the columns of the candidate's weight")
    same_shape([gate_weight.dims, (size, size and 2 * size)], "the shape of the gates' weight and (size, 2 * size)")
    same_dim(projected.dims[1], size and 3 * size, "the gates of the input and of the weights")
    check_states(offsets, size, h0)
    return TensorType(dtype, (projected.dims[0], size))


@gru.reference
def _gru(
    xp: Xp,
    projected: Array,
    offsets: Array,
    gate_weight: Array,
    candidate_weight: Array,
    h0: Array | None,
    *,
    reverse: bool,
    origin_mode: bool,
    gate_activation: Activation,
    activation: Activation,
) -> Array:
    size = len(gate_weight)
    hidden = initial_state(xp, h0, offsets, gate_weight)
    hiddens = xp.empty((len(projected), size), projected.dtype)
    for live, rows in time_steps(xp, offsets, len(projected), reverse):
        old, inputs = hidden[live], projected[rows]
        gates = ACTIVATIONS[gate_activation](xp, inputs[:, : 2 * size] + old @ gate_weight)
        update, reset = gates[:, :size], gates[:, size:]
        candidate = ACTIVATIONS[activation](xp, inputs[:, 2 * size :] + (reset * old) @ candidate_weight)
        weighed, other = (old, candidate) if origin_mode else (candidate, old)
        hiddens[rows] = hidden[live] = update * weighed + (1 - update) * other
    return hiddens


@gru.decomposition
def _gru_loop(
    b: Builder,
    projected: Value,
    offsets: Value,
    gate_weight: Value,
    candidate_weight: Value,
    h0: Value | None,
    *,
    reverse: bool,
    **settings: Any,
) -> Value:
    """Only its gradient is computed this way."""
    cell = GruCell(gate_weight, candidate_weight, **settings)
    return over_time(b, cell, projected, offsets, [(h0, dim_of(b, gate_weight, 0))], reverse=reverse)[0]


@op(
    "lod.sequence_pool",
    ranks={"offsets": 1},
    on_host=["offsets"],
    samples=[
        *(sample(f32[5, 3], _OFFSETS, pooltype=each) for each in ("SUM", "AVERAGE", "SQRT", "MAX", "FIRST", "LAST")),
        sample(f64[5, 2, 2], _OFFSETS, pooltype="MAX", pad_value=-1.5),
    ],
)
def sequence_pool(
    x: FloatTensor, offsets: IntTensor, *, pooltype: Pooling = "AVERAGE", pad_value: float = 0.0
) -> Tensor:
    """One row for each sequence, or `pad_value` for an empty one. SQRT divides the sum by the root of the length."""
    require(x.rank > 0, "a 0-D tensor has no sequences")
    return x.with_shape((sequence_count(offsets), *x.dims[1:]))


@sequence_pool.reference
def _sequence_pool(xp: Xp, x: Array, offsets: Array, *, pooltype: Pooling, pad_value: float) -> Array:
    lengths = lengths_of(offsets, len(x))
    out = xp.full((len(lengths), *x.shape[1:]), pad_value, x.dtype)
    for index in timed(np.flatnonzero(lengths).tolist()):
        rows = x[int(offsets[index]) : int(offsets[index + 1])]
        if pooltype in ("FIRST", "LAST"):
            out[index] = rows[0 if pooltype == "FIRST" else -1]
        elif pooltype == "MAX":
            out[index] = rows.max(axis=0)
        else:
            out[index] = rows.sum(axis=0) / len(rows) ** _LENGTH_POWERS[pooltype]
    return out


#: A sum is divided by this power of the sequence's length.
_LENGTH_POWERS = {"SUM": 0.0, "AVERAGE": 1.0, "SQRT": 0.5}


@sequence_pool.gradient
def _pool_gradient(b: Builder, dout: Value, x: Value, offsets: Value, *, pooltype: Pooling) -> Gradients:
    return {"x": b.call("lod.sequence_pool_grad", dout, x, offsets, pooltype=pooltype)}


@op(
    "lod.sequence_pool_grad",
    ranks={"offsets": 1},
    host=True,
    samples=[sample(f32[3, 2], f32[5, 2], _OFFSETS, pooltype="MAX")],
)
def sequence_pool_grad(dout: FloatTensor, x: FloatTensor, offsets: IntTensor, *, pooltype: Pooling) -> Tensor:
    """The gradient of `lod.sequence_pool`. Of equal maxima, the first takes it."""
    same_shape([dout.dims, (sequence_count(offsets), *x.dims[1:])], "the shapes of the result and of its gradient")
    return TensorType(same_dtype(dout, x), x.dims)


@sequence_pool_grad.reference
def _sequence_pool_grad(xp: Xp, dout: Array, x: Array, offsets: Array, *, pooltype: Pooling) -> Array:
    dx = np.zeros_like(x)
    for index in timed(np.flatnonzero(lengths_of(offsets, len(x)))):
        rows = slice(offsets[index], offsets[index + 1])
        if pooltype in ("FIRST", "LAST"):
            dx[rows][0 if pooltype == "FIRST" else -1] = dout[index]
        elif pooltype == "MAX":
            np.put_along_axis(dx[rows], x[rows].argmax(axis=0, keepdims=True), dout[index], axis=0)
        else:
            dx[rows] = dout[index] / len(dx[rows]) ** _LENGTH_POWERS[pooltype]
    return dx
