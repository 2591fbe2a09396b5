"""LSTM and GRU layers over packed sequences, their single steps, and their fused forms."""

from typing import Any

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.rules.adjoints import dim_of
from newir.ir.rules.cells import ACTIVATION_NAMES, Activation, GruCell, LstmCell, activated, equal_parts, over_time
from newir.support.errors import OpError, UnsupportedError, require
from newir.translator.export.carriers import divided
from newir.translator.lod import lod_of, offsets_in, sequence_handler, with_lod
from newir.translator.reader import OpReader
from newir.translator.table import Outputs
from newir.translator.writer import Form, OpWriter, Written, writer

# `use_seq` chooses an order of work. The scales act only in int8 kernels, which `mkldnn_data_type` would choose.
_FUSED_KERNEL = ["use_seq", "Scale_data", "Shift_data"]
_ACTIVATION_CODES: dict[int, Activation] = {0: "identity", 1: "sigmoid", 2: "tanh", 3: "relu"}


def activation_in(op: OpReader, name: str, default: Activation) -> Activation:
    given = op.attr(name, default) or "identity"
    for activation in ACTIVATION_NAMES:
        if activation == given:
            return activation
    raise UnsupportedError(f"{name} must be one of {', '.join(ACTIVATION_NAMES)}, got {given!r}")


def _lstm_activations(op: OpReader) -> dict[str, Any]:
    defaults: dict[str, Activation] = {"gate": "sigmoid", "cell": "tanh", "candidate": "tanh"}
    return {f"{part}_activation": activation_in(op, f"{part}_activation", each) for part, each in defaults.items()}


def _lstm_bias(b: Builder, op: OpReader) -> tuple[Value, Value | None]:
    """The bias of the four gates, and the three rows of peepholes that may follow it."""
    if not op.attr("use_peepholes", True):
        return b.reshape(op.input("Bias"), [-1]), None
    rows = b.reshape(op.input("Bias"), [7, -1])
    return b.reshape(b.slice(rows, [0], [4], axes=[0]), [-1]), b.slice(rows, [4], [7], axes=[0])


def _lstm(b: Builder, op: OpReader, slot: str, projected: Value, weight: Value, peepholes: Value | None) -> Outputs:
    """`slot` has the sequences."""
    operands = projected, offsets_in(b, op, slot), weight, peepholes, op.optional("H0"), op.optional("C0")
    hidden, cell = b.call("lod.lstm", *operands, reverse=op.attr("is_reverse", False), **_lstm_activations(op))
    return with_lod("Hidden", hidden, lod_of(op, slot)) | with_lod("Cell", cell, lod_of(op, slot))


#: The operands of `lod.attention_lstm` after the offsets.
_ATTENTION = ["C0", "H0", "AttentionWeight", "AttentionBias", "AttentionScalar", "AttentionScalarBias"]
_ATTENTION += ["LSTMWeight", "LSTMBias"]


@sequence_handler("attention_lstm")
def attention_lstm(b: Builder, op: OpReader) -> Outputs:
    operands = op.input("X"), offsets_in(b, op, "X"), *map(op.optional, _ATTENTION)
    hidden, cell = b.call("lod.attention_lstm", *operands, **_lstm_activations(op))
    return with_lod("Hidden", hidden, lod_of(op, "X")) | with_lod("Cell", cell, lod_of(op, "X"))


@writer("lod.attention_lstm")
def write_attention_lstm(b: Builder, op: OpWriter) -> Written:
    names = ("c0", "h0", "scorer", "score_bias", "gain", "gain_bias", "weight", "bias")
    inputs = {"X": divided(b, op["x"], op["offsets"])} | {
        slot: op.optional(name) for slot, name in zip(_ATTENTION, names)
    }
    return Form(
        "attention_lstm", inputs, op.attrs, ["Hidden", "Cell", "AttentionedX", "AttentionFCOut", "LSTMX", "LSTMOUT"]
    )


@sequence_handler("lstm")
def lstm(b: Builder, op: OpReader) -> Outputs:
    bias, peepholes = _lstm_bias(b, op)
    return _lstm(b, op, "Input", b.add(op.input("Input"), bias), op.input("Weight"), peepholes)


@sequence_handler("fusion_lstm", ignore=_FUSED_KERNEL)
def fusion_lstm(b: Builder, op: OpReader) -> Outputs:
    bias, peepholes = _lstm_bias(b, op)
    projected = b.add(b.matmul(op.input("X"), op.input("WeightX")), bias)
    return _lstm(b, op, "X", projected, op.input("WeightH"), peepholes)


@sequence_handler("fused_embedding_fc_lstm", ignore=_FUSED_KERNEL)
def fused_embedding_fc_lstm(b: Builder, op: OpReader) -> Outputs:
    """The projection and the bias are in the table already."""
    projected = b.embedding(b.reshape(op.input("Ids"), [-1]), op.input("Embeddings"))
    return _lstm(b, op, "Ids", projected, op.input("WeightH"), _lstm_bias(b, op)[1])


@sequence_handler("lstmp")
def lstmp(b: Builder, op: OpReader) -> Outputs:
    """An LSTM whose hidden state is projected to a narrower one, which is its output and what the next step sees."""
    bias, peepholes = _lstm_bias(b, op)
    projection = op.input("ProjWeight")
    clip = op.attr("proj_clip", 0.0)
    cell = LstmCell(op.input("Weight"), peepholes, **_lstm_activations(op), clip=op.attr("cell_clip", 0.0))
    # Unless it is the identity, Paddle takes the cell's activation in its place.
    activation = "identity" if activation_in(op, "proj_activation", "tanh") == "identity" else cell.cell_activation

    def step(b: Builder, projected: Value, *states: Value) -> list[Value]:
        hidden, memory = cell(b, projected, *states)
        narrow = activated(b, b.matmul(hidden, projection), activation)
        return [b.clip(narrow, -clip, clip) if clip > 0 else narrow, memory]

    states = [(op.optional("H0"), dim_of(b, projection, 1)), (op.optional("C0"), dim_of(b, projection, 0))]
    projected = b.add(op.input("Input"), bias)
    offsets = offsets_in(b, op, "Input")
    outputs, cells = over_time(b, step, projected, offsets, states, reverse=op.attr("is_reverse", False))
    return with_lod("Projection", outputs, lod_of(op, "Input")) | with_lod("Cell", cells, lod_of(op, "Input"))


@sequence_handler("lstm_unit")
def lstm_unit(b: Builder, op: OpReader) -> Outputs:
    """Its gates are in another order than those of `lstm`."""
    admit, forget, emit, candidate = equal_parts(b, op.input("X"), 4)
    forget = b.sigmoid(b.add(forget, op.attr("forget_bias", 0.0)))
    cell = b.add(b.multiply(forget, op.input("C_prev")), b.multiply(b.sigmoid(admit), b.tanh(candidate)))
    return {"C": cell, "H": b.multiply(b.sigmoid(emit), b.tanh(cell))}


def _gru_weights(b: Builder, weight: Value) -> tuple[Value, Value]:
    """Though it is declared as [size, 3 * size], it holds a [size, 2 * size] and then a [size, size]."""
    rows, columns = weight.tensor.dims if weight.tensor.rank == 2 else (0, 1)
    require(rows is None or columns in (None, 3 * rows), f"the weight must be [size, 3 * size], got {weight.type}")
    size = dim_of(b, weight, 0)
    thirds = b.reshape(weight, [3, -1])
    gates = b.slice(thirds, [0], [2], axes=[0])
    candidate = b.slice(thirds, [2], [3], axes=[0])
    return b.reshape(gates, [size, -1]), b.reshape(candidate, [size, size])


def _biased(b: Builder, projected: Value, bias: Value | None) -> Value:
    return projected if bias is None else b.add(projected, b.reshape(bias, [-1]))


def _gru(b: Builder, op: OpReader, projected: Value, offsets: Value, weight: Value, reverse: bool) -> Value:
    hidden: Value = b.call(
        "lod.gru",
        projected,
        offsets,
        *_gru_weights(b, weight),
        op.optional("H0"),
        reverse=reverse,
        origin_mode=op.attr("origin_mode", False),
        gate_activation=activation_in(op, "gate_activation", "sigmoid"),
        activation=activation_in(op, "activation", "tanh"),
    )
    return hidden


@sequence_handler("gru")
def gru(b: Builder, op: OpReader) -> Outputs:
    projected = _biased(b, op.input("Input"), op.optional("Bias"))
    hidden = _gru(b, op, projected, offsets_in(b, op, "Input"), op.input("Weight"), op.attr("is_reverse", False))
    return with_lod("Hidden", hidden, lod_of(op, "Input"))


def _as_matrix(b: Builder, x: Value) -> Value:
    """The fused GRUs also take [rows, 1, features]."""
    return b.reshape(x, [0, dim_of(b, x, 2)]) if x.tensor.rank == 3 else x


@sequence_handler("fusion_gru", ignore=_FUSED_KERNEL)
def fusion_gru(b: Builder, op: OpReader) -> Outputs:
    projected = _biased(b, b.matmul(_as_matrix(b, op.input("X")), op.input("WeightX")), op.optional("Bias"))
    hidden = _gru(b, op, projected, offsets_in(b, op, "X"), op.input("WeightH"), op.attr("is_reverse", False))
    return with_lod("Hidden", hidden, lod_of(op, "X"))


@sequence_handler("multi_gru", ignore=[*_FUSED_KERNEL, "Scale_weights"])
def multi_gru(b: Builder, op: OpReader) -> Outputs:
    """Layers that run in both directions. Each has the weights of its forward GRU, and then of its backward one."""
    x = _as_matrix(b, op.input("X"))
    offsets = offsets_in(b, op, "X")
    count = 2 * op.attr("layers", 1)
    inputs, hiddens = op.inputs("WeightX"), op.inputs("WeightH")
    biases: list[Value | None] = [*op.inputs("Bias")] or [None] * len(inputs)
    require(len(inputs) == len(hiddens) == len(biases) == count, f"it needs {count} of each weight and bias")
    for first in range(0, count, 2):
        halves = [
            _gru(b, op, _biased(b, b.matmul(x, inputs[at]), biases[at]), offsets, hiddens[at], reverse=at > first)
            for at in (first, first + 1)
        ]
        x = b.concat(halves, 1)
    return with_lod("Hidden", x, lod_of(op, "X"))


@sequence_handler("gru_unit")
def gru_unit(b: Builder, op: OpReader) -> Outputs:
    codes = op.attr("gate_activation", 1), op.attr("activation", 2)
    if not all(code in _ACTIVATION_CODES for code in codes):
        raise OpError(f"the codes of the activations must be from 0 to 3, got {list(codes)}")
    gate_activation, activation = (_ACTIVATION_CODES[code] for code in codes)
    cell = GruCell(*_gru_weights(b, op.input("Weight")), op.attr("origin_mode", False), gate_activation, activation)
    old = op.input("HiddenPrev")
    hidden, gates = cell.with_gates(b, _biased(b, op.input("Input"), op.optional("Bias")), old)
    return {"Hidden": hidden, "Gate": b.concat(gates, 1), "ResetHiddenPrev": b.multiply(gates[1], old)}


def _recurrence_attrs(op: OpWriter) -> dict[str, Any]:
    return {"is_reverse" if name == "reverse" else name: value for name, value in op.attrs.items()}


@writer("lod.lstm")
def write_lstm(b: Builder, op: OpWriter) -> Written:
    """The bias is in the input already, and Paddle takes both first states or neither."""
    weight = op["weight"]
    peepholes = op.optional("peepholes")
    h0 = op.optional("h0")
    c0 = op.optional("c0")
    bias = b.full_with_tensor(0, [1, dim_of(b, weight, 1)], dtype=weight.tensor.dtype)
    inputs = {
        "Input": divided(b, op["projected"], op["offsets"]),
        "Weight": weight,
        "Bias": b.concat([bias, b.reshape(peepholes, [1, -1])], 1) if peepholes else bias,
        "H0": h0 or (c0 and b.full_like(c0, 0)),
        "C0": c0 or (h0 and b.full_like(h0, 0)),
    }
    attrs = _recurrence_attrs(op) | {"use_peepholes": bool(peepholes)}
    return Form("lstm", inputs, attrs, ["Hidden", "Cell", "BatchGate", "BatchCellPreAct"])


@writer("lod.gru")
def write_gru(b: Builder, op: OpWriter) -> Written:
    flat = b.concat([b.reshape(op[name], [-1]) for name in ("gate_weight", "candidate_weight")], 0)
    inputs = {
        "Input": divided(b, op["projected"], op["offsets"]),
        "Weight": b.reshape(flat, [dim_of(b, op["gate_weight"], 0), -1]),
        "H0": op.optional("h0"),
    }
    return Form("gru", inputs, _recurrence_attrs(op), ["Hidden", "BatchGate", "BatchResetHiddenPrev", "BatchHidden"])
