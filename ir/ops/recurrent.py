"""Recurrent layers, and decoding over time."""

from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from newir.ir.core import Value
from newir.ir.rules.adjoints import Gradients
from newir.ir.rules.shapes import same_dim, same_dtype, same_shape
from newir.ir.runtime.checks import refuse_any
from newir.ir.runtime.special import logistic
from newir.ir.samples import f32, f64, i32, i64, sample
from newir.ir.schema import op
from newir.ir.signature import Anything, FloatTensor, IntTensor, Tensor, TensorList, Xp
from newir.ir.types import I64, U8, Array, TensorType
from newir.support.errors import require
from newir.support.limits import timed

if TYPE_CHECKING:
    from newir.ir.builder import Builder

Mode: TypeAlias = Literal["LSTM", "GRU", "RNN_TANH", "RNN_RELU"]
#: An LSTM's gates are input, forget, candidate, output; a GRU's are reset, update, candidate.
_GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}


def _state_count(mode: Mode) -> int:
    return 2 if mode == "LSTM" else 1


def _check_lengths(xp: Xp, lengths: Array, steps: int) -> None:
    refuse_any(xp, (lengths < 0) | (lengths > steps), f"a sequence's length is not between 0 and {steps}")


@op(
    "pd.rnn",
    ranks={"x": 3, "sequence_length": 1},
    samples=[
        sample(
            *(f32[4, 2, 3], [f32[1, 2, 5]] * 2, [f32[20, 3], f32[20, 5], f32[20], f32[20]], None, None),
            **{"mode": "LSTM", "input_size": 3, "hidden_size": 5},
        ),
        sample(
            *(f64[4, 2, 3], [f64[2, 2, 1]], [f64[3, 3], f64[3, 1]] * 2 + [f64[3]] * 4, i32[2].within(0, 5), None),
            **{"mode": "GRU", "input_size": 3, "hidden_size": 1, "is_bidirec": True},
        ),
    ],
)
def rnn(
    x: FloatTensor,
    pre_state: TensorList,
    weight_list: TensorList,
    sequence_length: IntTensor | None,
    dropout_state_in: Anything | None,
    *,
    dropout_prob: float = 0.0,
    is_bidirec: bool = False,
    input_size: int = 10,
    hidden_size: int = 100,
    num_layers: int = 1,
    mode: Mode = "RNN_TANH",
    seed: int = 0,
    is_test: bool = False,
) -> tuple[Tensor, Tensor, TensorList, Tensor]:
    """Layers over `x`, which is [time, batch, features]. Gives the outputs and, third, the last states.

    The weights are the input and the hidden matrix of each layer and direction, and then the biases likewise.
    The second and fourth results are scratch space of Paddle's kernels, and are empty here.
    """
    require(is_test or dropout_prob == 0 or num_layers == 1, "dropout between layers in training is not supported")
    require(num_layers > 0 and hidden_size > 0, "num_layers and hidden_size must be positive")
    dtype = same_dtype(x, *pre_state, *weight_list)
    directions = 1 + is_bidirec
    gates = _GATES[mode] * hidden_size
    cells = num_layers * directions
    require(len(pre_state) == _state_count(mode), f"{mode} takes {_state_count(mode)} states, got {len(pre_state)}")
    require(len(weight_list) == 4 * cells, f"there must be {4 * cells} weights and biases, got {len(weight_list)}")
    state = same_shape([(cells, x.dims[1], hidden_size), *(each.dims for each in pre_state)], "the shapes of states")
    batch = same_dim(
        state[1], sequence_length.dims[0] if sequence_length else None, "the batch and the number of lengths"
    )
    for cell in range(cells):
        features = x.dims[2] if cell < directions else directions * hidden_size
        own = [*weight_list[2 * cell :][:2], *weight_list[2 * (cells + cell) :][:2]]
        for weight, shape in zip(own, [(gates, features), (gates, hidden_size), (gates,), (gates,)]):
            same_shape([weight.dims, shape], f"a weight's shape and that which layer {cell // directions} needs")
    out = TensorType(dtype, (x.dims[0], batch, directions * hidden_size))
    scratch = TensorType(U8, (0,))
    return out, scratch, [TensorType(dtype, state)] * len(pre_state), scratch


@rnn.decomposition
def _rnn_decomposition(
    b: "Builder", x: Value, pre_state: Value, weight_list: Value, lengths: Value | None, _: Any, **attrs: Any
) -> Any:
    """Each layer projects its whole input, for both directions, in one product before the loop over time."""
    layers = attrs["num_layers"]
    directions = 1 + attrs["is_bidirec"]
    mode = attrs["mode"]
    weights = b.elements(weight_list, 4 * layers * directions)
    states = b.elements(pre_state, _state_count(mode))
    last = []
    for first in range(0, layers * directions, directions):
        matrices, biases = (weights[start + 2 * first :][: 2 * directions] for start in (0, len(weights) // 2))
        projected = b.matmul(x, b.transpose(b.concat(matrices[::2], 0), perm=[1, 0]))
        x, state = b.call(
            "pd.recurrence",
            b.add(projected, b.concat(biases[::2], 0)),
            b.transpose(b.stack(matrices[1::2]), perm=[0, 2, 1]),
            b.stack(biases[1::2]),
            [b.slice(each, [first], [first + directions], axes=[0]) for each in states],
            lengths,
            mode=mode,
        )
        last.append(b.elements(state, len(states)))
    scratch = b.constant([], U8)
    return x, scratch, b.combine(*(b.concat(list(parts), 0) for parts in zip(*last))), scratch


@op(
    "pd.recurrence",
    ranks={"projected": 3, "weight": 3, "bias": 2, "lengths": 1},
    samples=[sample(f32[4, 3, 4], f32[2, 2, 2], f32[2, 2], [f32[2, 3, 2]], i64[3].within(0, 5), mode="RNN_RELU")],
)
def recurrence(
    projected: FloatTensor,
    weight: FloatTensor,
    bias: FloatTensor,
    state: TensorList,
    lengths: IntTensor | None,
    *,
    mode: Mode,
) -> tuple[Tensor, TensorList]:
    """One layer's loop over time, forward and, if there are two directions, backward. Gives outputs and last states.

    projected:    the input's share of the gates, [time, batch, directions * gates].
    weight, bias: the hidden state's share, [directions, hidden, gates] and [directions, gates].
    state:        each [directions, batch, hidden]. Past a sequence's length it stands still, and outputs are zero.
    """
    dtype = same_dtype(projected, weight, bias, *state)
    directions, hidden, gates = weight.dims
    require(directions in (1, 2, None), f"there can be one or two directions, got {directions}")
    require(len(state) == _state_count(mode), f"{mode} takes {_state_count(mode)} states, got {len(state)}")
    gates = same_dim(gates, hidden and hidden * _GATES[mode], f"the gates of the weight and of {mode}")
    same_shape([bias.dims, (directions, gates)], "the shape of the bias and (directions, gates)")
    same_dim(projected.dims[2], directions and gates and directions * gates, "the gates of the input and the weight")
    shape = same_shape(
        [(directions, projected.dims[1], hidden), *(each.dims for each in state)], "the shapes of states"
    )
    batch = same_dim(shape[1], lengths.dims[0] if lengths else None, "the batch and the number of lengths")
    out = TensorType(dtype, (projected.dims[0], batch, directions and hidden and directions * hidden))
    return out, [TensorType(dtype, shape)] * len(state)


def next_state(xp: Xp, mode: Mode, outer: Array, inner: Array, state: list[Array]) -> list[Array]:
    """The next state, from the input's and the hidden state's shares of the gates."""
    size = state[0].shape[-1]
    if mode == "GRU":
        gates = logistic(xp, outer[..., : 2 * size] + inner[..., : 2 * size])
        candidate = xp.tanh(outer[..., 2 * size :] + gates[..., :size] * inner[..., 2 * size :])
        return [(state[0] - candidate) * gates[..., size:] + candidate]
    total = outer + inner
    if mode != "LSTM":
        return [xp.tanh(total) if mode == "RNN_TANH" else xp.maximum(total, 0)]
    gates = logistic(xp, total)
    cell = gates[..., size : 2 * size] * state[1] + gates[..., :size] * xp.tanh(total[..., 2 * size : 3 * size])
    return [gates[..., 3 * size :] * xp.tanh(cell), cell]


@recurrence.reference
def _recurrence_reference(
    xp: Xp, projected: Array, weight: Array, bias: Array, state: list[Array], lengths: Array, *, mode: Mode
) -> Any:
    """Both directions take each step together, the second with its time reversed."""
    steps, batch, _ = projected.shape
    directions, hidden, gates = weight.shape
    ways = [slice(None), slice(None, None, -1)][:directions]
    projected = projected.reshape(steps, batch, directions, gates)
    inputs = xp.stack([projected[way, :, direction] for direction, way in enumerate(ways)], axis=1)
    weight = xp.ascontiguousarray(weight)
    bias = bias[:, None]
    live = None
    if lengths is not None:
        _check_lengths(xp, lengths, steps)
        live = xp.stack([xp.arange(steps)[way, None, None] < lengths[:, None] for way in ways], axis=1)
    outputs = xp.empty((steps, directions, batch, hidden), projected.dtype)
    for time in timed(range(steps)):
        new = next_state(xp, mode, inputs[time], state[0] @ weight + bias, state)
        state = new if live is None else [xp.where(live[time], *pair) for pair in zip(new, state)]
        outputs[time] = state[0]
    outputs = outputs if live is None else xp.where(live, outputs, 0)
    return xp.concatenate([outputs[way, direction] for direction, way in enumerate(ways)], axis=-1), state


@recurrence.gradient_with("out", "last")
def _recurrence_gradient(
    b: "Builder",
    dout: Value,
    dlast: list[Value],
    projected: Value,
    weight: Value,
    bias: Value,
    state: list[Value],
    lengths: Value | None,
    *,
    mode: Mode,
) -> Gradients:
    found = b.call("pd.recurrence_grad", dout, dlast, projected, weight, bias, state, lengths, mode=mode)
    return dict(zip(("projected", "weight", "bias", "state"), found))


@op(
    "pd.viterbi_decode",
    syncs=True,
    ranks={"potentials": 3, "transition_params": 2, "lengths": 1},
    samples=[sample(f32[3, 5, 4], f32[4, 4], i64[3].within(1, 6))],
)
def viterbi_decode(
    potentials: FloatTensor, transition_params: FloatTensor, lengths: IntTensor, *, include_bos_eos_tag: bool = True
) -> tuple[Tensor, Tensor]:
    """The score of each sequence's best path of tags, and the paths, padded with zeros to the longest.

    With `include_bos_eos_tag`, the last row of the transitions scores the first tag, and the row before it the last.
    """
    batch, steps, tags = potentials.dims
    tags = same_shape([transition_params.dims, (tags, tags)], "the shape of the transitions and (tags, tags)")[0]
    require(steps != 0 and (tags is None or tags > include_bos_eos_tag), f"too few steps or tags in {potentials}")
    batch = same_dim(batch, lengths.dims[0], "the batch and the number of lengths")
    return TensorType(same_dtype(potentials, transition_params), (batch,)), TensorType(I64, (batch, None))


@viterbi_decode.reference
def _viterbi_decode_reference(
    xp: Xp, potentials: Array, transitions: Array, lengths: Array, *, include_bos_eos_tag: bool
) -> Any:
    _check_lengths(xp, lengths, potentials.shape[1])
    longest = max(lengths.tolist(), default=0)
    everyone = xp.arange(len(lengths))
    scores = potentials[:, 0] + transitions[-1] if include_bos_eos_tag else potentials[:, 0]
    into = xp.ascontiguousarray(transitions.T)
    origins = []
    for time in timed(range(1, longest)):
        moves = scores[:, None, :] + into
        origins.append(moves.argmax(axis=-1))
        best = xp.take_along_axis(moves, origins[-1][..., None], axis=-1)[..., 0]
        scores = xp.where((time < lengths)[:, None], best + potentials[:, time], scores)
    if include_bos_eos_tag:
        scores = xp.where((lengths > 0)[:, None], scores + transitions[-2], scores)
    tags = scores.argmax(axis=-1)
    path = xp.zeros((len(lengths), longest), "int64")
    for time in reversed(range(longest)):
        path[:, time] = tags * (time < lengths)
        if time:
            tags = xp.where(time < lengths, origins[time - 1][everyone, tags], tags)
    return scores.max(axis=-1), path
