"""Recurrent cells and layers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

from newir.dygraph import Tensor, apply, expect_shape, ops
from newir.nn import functional as F
from newir.nn.container import LayerList
from newir.nn.initializer import Constant, Uniform
from newir.nn.layer import Layer
from newir.support.errors import require
from newir.tensor import ParamAttr, full, stack, zeros
from newir.tensor.arguments import Name, choice, is_list
from newir.tensor.attributes import Unsupported

__all__ = ["GRU", "LSTM", "RNN", "BiRNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCellBase", "SimpleRNN", "SimpleRNNCell"]

_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
_OWN_CELL = "write the cell's forward in a subclass of RNNCellBase"


def _mapped(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Over the tensors of nested states."""
    if is_list(first):
        return tuple(_mapped(function, *each) for each in zip(first, *others))
    return function(first, *others)


class RNNCellBase(Layer):
    """A cell maps an input and its states to an output and the next states. It has a `state_shape`."""

    def get_initial_states(
        self, batch_ref: Tensor, shape: Any = None, dtype: Any = None, init_value: float = 0.0, batch_dim_idx: int = 0
    ) -> Any:
        shape = self.state_shape if shape is None else shape
        dtype = getattr(self, "state_dtype", None) if dtype is None else dtype
        if is_list(shape[0]):
            dtypes = dtype if is_list(dtype) else [dtype] * len(shape)
            return tuple(
                self.get_initial_states(batch_ref, *each, init_value, batch_dim_idx) for each in zip(shape, dtypes)
            )
        dtype = batch_ref.dtype if dtype is None and batch_ref.dtype.kind == "f" else dtype
        return full([batch_ref.shape[batch_dim_idx], *shape[shape[0] == -1 :]], init_value, dtype)


class _Cell(RNNCellBase):
    _gates: ClassVar[int] = 1
    mode: str
    _activation = Unsupported(_OWN_CELL)
    _activation_fn = Unsupported(_OWN_CELL)
    _gate_activation = Unsupported(_OWN_CELL)

    def __init__(
        self, input_size: int, hidden_size: int, weight_ih_attr: Any = None, weight_hh_attr: Any = None,
        bias_ih_attr: Any = None, bias_hh_attr: Any = None, name: Name = None,
    ) -> None:  # fmt: skip
        super().__init__()
        require(hidden_size > 0, f"hidden_size must be positive, got {hidden_size}")
        self.input_size = input_size
        self.hidden_size = hidden_size
        rows = self._gates * hidden_size
        limit = 1 / math.sqrt(hidden_size)
        shapes = [rows, input_size], [rows, hidden_size], [rows], [rows]
        for key, shape, attr in zip(_WEIGHTS, shapes, (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)):
            is_bias = len(shape) == 1
            if attr is False:  # Paddle keeps it in the state dict
                attr = ParamAttr(initializer=Constant(float(not is_bias)), trainable=False)
            self.add_parameter(key, self.create_parameter(shape, attr, None, is_bias, Uniform(-limit, limit)))

    @property
    def state_shape(self) -> Any:
        return ((self.hidden_size,),) * 2 if self.mode == "LSTM" else (self.hidden_size,)

    def forward(self, inputs: Tensor, states: Any = None) -> tuple[Tensor, Any]:
        states = self.get_initial_states(inputs) if states is None else states
        steps = [ops.unsqueeze(each, [0]) for each in (inputs, *(states if is_list(states) else [states]))]
        last = [ops.squeeze(each, [0]) for each in _recur([self], steps[0], steps[1:], None)[1]]
        return last[0], tuple(last) if self.mode == "LSTM" else last[0]

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}"


def _recur(cells: list[_Cell], x: Tensor, states: list[Tensor], lengths: Tensor | None) -> tuple[Tensor, list[Tensor]]:
    """One layer, with a cell for each direction, over [time, batch, features]."""
    weights = [getattr(cell, key) for keys in (_WEIGHTS[:2], _WEIGHTS[2:]) for cell in cells for key in keys]
    attrs = {"input_size": cells[0].input_size, "hidden_size": cells[0].hidden_size, "mode": cells[0].mode}
    out, _, last, _ = apply("pd.rnn", x, states, weights, lengths, None, is_bidirec=len(cells) == 2, **attrs)
    return out, last


class SimpleRNNCell(_Cell):
    def __init__(
        self, input_size: int, hidden_size: int, activation: str = "tanh", weight_ih_attr: Any = None,
        weight_hh_attr: Any = None, bias_ih_attr: Any = None, bias_hh_attr: Any = None, name: Name = None,
    ) -> None:  # fmt: skip
        super().__init__(input_size, hidden_size, weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)
        self.activation = activation
        self.mode = f"RNN_{choice('activation', activation, ['tanh', 'relu']).upper()}"


class LSTMCell(_Cell):
    _gates = 4
    mode = "LSTM"


class GRUCell(_Cell):
    _gates = 3
    mode = "GRU"


class RNN(Layer):
    """Runs any cell over time. Past a sequence's length its states stand still."""

    def __init__(self, cell: Any, is_reverse: bool = False, time_major: bool = False) -> None:
        super().__init__()
        self.cell = cell
        self.is_reverse = is_reverse
        self.time_major = time_major

    def forward(self, inputs: Tensor, initial_states: Any = None, sequence_length: Any = None, **kwargs: Any) -> Any:
        axis = 0 if self.time_major else 1
        states = initial_states
        outputs = []
        if states is None:
            states = self.cell.get_initial_states(inputs, batch_dim_idx=1 - axis)
        count = inputs.shape[axis]
        for trip in range(count):
            time = count - 1 - trip if self.is_reverse else trip
            output, following = self.cell(inputs[time] if self.time_major else inputs[:, time], states, **kwargs)
            states = following if sequence_length is None else _advanced(states, following, sequence_length > time)
            outputs.append(output)
        stacked = stack(outputs, axis)
        return ops.flip(stacked, axis=[axis]) if self.is_reverse else stacked, states


def _advanced(states: Any, following: Any, is_live: Tensor) -> Any:
    return _mapped(
        lambda old, new: ops.where(ops.reshape(is_live, [-1] + [1] * (new.ndim - 1)), new, old), states, following
    )


class BiRNN(Layer):
    def __init__(self, cell_fw: Any, cell_bw: Any, time_major: bool = False) -> None:
        super().__init__()
        self.cell_fw = cell_fw
        self.cell_bw = cell_bw
        self.time_major = time_major
        self._passes = RNN(cell_fw, False, time_major), RNN(cell_bw, True, time_major)

    def forward(self, inputs: Tensor, initial_states: Any = None, sequence_length: Any = None, **kwargs: Any) -> Any:
        starts = (None, None) if initial_states is None else initial_states
        outputs, states = zip(
            *[run(inputs, start, sequence_length, **kwargs) for run, start in zip(self._passes, starts)]
        )
        return ops.concat(outputs, -1), states


class RNNBase(LayerList):
    """As in Paddle, the state dict has each weight twice: as `weight_ih_l0`, and as `0.cell.weight_ih`."""

    _cell: Any
    _cudnn_impl = Unsupported("override forward")

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, direction: str = "forward",
        time_major: bool = False, dropout: float = 0.0, weight_ih_attr: Any = None, weight_hh_attr: Any = None,
        bias_ih_attr: Any = None, bias_hh_attr: Any = None, name: Name = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.num_directions = 1 + (
            choice("direction", direction, ["forward", "bidirect", "bidirectional"]) != "forward"
        )
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.num_layers = num_layers
        self.time_major = time_major
        self.dropout = dropout
        attrs = dict(
            zip([f"{key}_attr" for key in _WEIGHTS], (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr))
        )
        for depth in range(num_layers):
            features = self.num_directions * hidden_size if depth else input_size
            cells = [self._cell(features, hidden_size, **attrs) for _ in range(self.num_directions)]
            self.append(RNN(cells[0], False, time_major) if len(cells) == 1 else BiRNN(cells[0], cells[1], time_major))
            for cell, suffix in zip(cells, ("", "_reverse")):
                for key in _WEIGHTS:
                    self.add_parameter(f"{key}_l{depth}{suffix}", getattr(cell, key))

    def forward(self, inputs: Tensor, initial_states: Any = None, sequence_length: Any = None) -> tuple[Tensor, Any]:
        """States are [layers * directions, batch, hidden]. An LSTM has two."""
        expect_shape(
            inputs, f"{type(self).__name__} takes 3 dimensions, the last {self.input_size}", (3,), {2: self.input_size}
        )
        x = inputs if self.time_major else ops.transpose(inputs, perm=[1, 0, 2])
        each_layer = list[Any]()
        if initial_states is None:
            blank = zeros([self.num_layers * self.num_directions, x.shape[1], self.hidden_size], x.dtype)
            initial_states = [blank] * (1 + isinstance(self, LSTM))
        states = initial_states if is_list(initial_states) else [initial_states]
        for layer, *own in zip(self, *(ops.split_with_num(state, 0, num=self.num_layers) for state in states)):
            x = F.dropout(x, self.dropout, training=self.training) if each_layer else x
            x, last = _recur(list(layer._sub_layers.values()), x, own, sequence_length)
            each_layer.append(last)
        finals = tuple(ops.concat(parts, 0) for parts in zip(*each_layer))
        return x if self.time_major else ops.transpose(x, perm=[1, 0, 2]), finals if len(finals) > 1 else finals[0]

    def flatten_parameters(self) -> None:
        """Paddle packs the weights for cuDNN here. Newir's kernels pack them by themselves."""


class SimpleRNN(RNNBase):
    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, direction: str = "forward",
        time_major: bool = False, dropout: float = 0.0, activation: str = "tanh", weight_ih_attr: Any = None,
        weight_hh_attr: Any = None, bias_ih_attr: Any = None, bias_hh_attr: Any = None, name: Name = None,
    ) -> None:  # fmt: skip
        self._cell = functools.partial(SimpleRNNCell, activation=activation)
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__(input_size, hidden_size, num_layers, direction, time_major, dropout, *attrs)


class LSTM(RNNBase):
    _cell = LSTMCell


class GRU(RNNBase):
    _cell = GRUCell
