"""An LSTM whose input at each step is an attention over its whole sequence."""

from itertools import pairwise

import numpy as np

from newir.ir.ops.sequence_layers import ACTIVATIONS, check_states, initial_state
from newir.ir.rules.cells import Activation
from newir.ir.rules.sequences import check_levels
from newir.ir.rules.shapes import same_dim, same_dtype, same_shape
from newir.ir.samples import f32, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, IntTensor, Tensor, Xp
from newir.ir.types import Array, TensorType
from newir.support.limits import timed


@op(
    "lod.attention_lstm",
    ranks={"x": 2, "offsets": 1, "c0": 2, "h0": 2, "scorer": 2, "weight": 2},
    host=True,
    samples=[sample(f32[5, 2], [0, 2, 2, 5], f32[3, 3], None, f32[5, 1], f32[1], f32[1], None, f32[5, 12], f32[1, 12])],
)
def attention_lstm(
    x: FloatTensor,
    offsets: IntTensor,
    c0: FloatTensor,
    h0: FloatTensor | None,
    scorer: FloatTensor,
    score_bias: FloatTensor | None,
    gain: FloatTensor | None,
    gain_bias: FloatTensor | None,
    weight: FloatTensor,
    bias: FloatTensor,
    *,
    gate_activation: Activation = "sigmoid",
    cell_activation: Activation = "tanh",
    candidate_activation: Activation = "tanh",
) -> tuple[Tensor, Tensor]:
    """The hidden state and the cell after each step. A sequence takes as many steps as it has rows.

    A row's score is `relu([row, cell] @ scorer + score_bias)`, and then `relu(score * gain + gain_bias)` if there is a
    gain. The input is the sum of the rows, weighed by the softmax of their scores. `[hidden, input] @ weight + bias`
    gives the gates: forget, input, output and candidate.
    """
    dtype = same_dtype(x, c0, h0, scorer, score_bias, gain, gain_bias, weight, bias)
    rows, width = x.dims
    size = c0.dims[1]
    joined = None if width is None or size is None else width + size
    check_states(offsets, size, c0, h0)
    same_shape([scorer.dims, (joined, 1)], "the shape of the attention's weight and (width + size, 1)")
    same_shape([weight.dims, (joined, size and 4 * size)], "the shape of the weight and (width + size, 4 * size)")
    same_dim(bias.size, weight.dims[1], "the size of the bias and the columns of the weight")
    for number in filter(None, (score_bias, gain, gain_bias)):
        same_dim(number.size, 1, "the size of the attention's bias or gain and one")
    out = TensorType(dtype, (rows, size))
    return out, out


@attention_lstm.reference
def _attention_lstm(
    xp: Xp,
    x: Array,
    offsets: Array,
    c0: Array,
    h0: Array | None,
    scorer: Array,
    score_bias: Array | None,
    gain: Array | None,
    gain_bias: Array | None,
    weight: Array,
    bias: Array,
    *,
    gate_activation: Activation,
    cell_activation: Activation,
    candidate_activation: Activation,
) -> tuple[Array, Array]:
    def attended(rows: Array, cell: Array) -> Array:
        scores = rows @ scorer[:width, 0] + cell @ scorer[width:, 0]
        scores = np.maximum(scores + (0 if score_bias is None else score_bias.item()), 0)
        if gain is not None:
            scores = np.maximum(scores * gain.item() + (0 if gain_bias is None else gain_bias.item()), 0)
        shares = np.exp(scores - scores.max())
        return shares @ rows / shares.sum()

    check_levels([offsets], len(x))
    width, size = x.shape[1], c0.shape[1]
    hiddens, cells = np.empty((2, len(x), size), x.dtype)
    for (start, stop), hidden, cell in zip(pairwise(offsets), initial_state(np, h0, offsets, c0.T), c0):
        for row in timed(range(start, stop)):
            totals = np.concatenate([hidden, attended(x[start:stop], cell)]) @ weight + bias.ravel()
            forget, admit, emit = np.split(ACTIVATIONS[gate_activation](np, totals[: 3 * size]), 3)
            cell = forget * cell + admit * ACTIVATIONS[candidate_activation](np, totals[3 * size :])
            hidden = emit * ACTIVATIONS[cell_activation](np, cell)
            hiddens[row], cells[row] = hidden, cell
    return hiddens, cells
