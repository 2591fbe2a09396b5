"""One step of an LSTM or a GRU, built from plain ops, and a loop of such steps over packed sequences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.regions import build_while
from newir.ir.rules.adjoints import dim_of
from newir.ir.types import I64

Activation: TypeAlias = Literal["sigmoid", "tanh", "relu", "identity"]
ACTIVATION_NAMES: tuple[Activation, ...] = get_args(Activation)
#: Called as `(builder, the input's share of the gates, *states)`, and gives the next states.
Step: TypeAlias = Callable[..., Sequence[Value]]


def activated(b: Builder, x: Value, activation: Activation) -> Value:
    result: Value = x if activation == "identity" else b.call(f"pd.{activation}", x)
    return result


def equal_parts(b: Builder, x: Value, count: int, axis: int = 1) -> list[Value]:
    return b.elements(b.split_with_num(x, axis, num=count), count)


@dataclass(frozen=True)
class LstmCell:
    """See `lod.lstm`. The new cell is kept within `clip` of zero, if that is positive."""

    weight: Value
    peepholes: Value | None
    gate_activation: Activation
    cell_activation: Activation
    candidate_activation: Activation
    clip: float = 0.0

    def __call__(self, b: Builder, projected: Value, hidden: Value, cell: Value) -> list[Value]:
        peepholes = self.peepholes and equal_parts(b, self.peepholes, 3, axis=0)

        def gate(total: Value, index: int, seen: Value) -> Value:
            total = b.add(total, b.multiply(seen, peepholes[index])) if peepholes else total
            return activated(b, total, self.gate_activation)

        candidate, admit, forget, emit = equal_parts(b, b.add(projected, b.matmul(hidden, self.weight)), 4)
        admitted = b.multiply(activated(b, candidate, self.candidate_activation), gate(admit, 0, cell))
        cell = b.add(admitted, b.multiply(cell, gate(forget, 1, cell)))
        if self.clip > 0:
            cell = b.clip(cell, -self.clip, self.clip)
        return [b.multiply(gate(emit, 2, cell), activated(b, cell, self.cell_activation)), cell]


@dataclass(frozen=True)
class GruCell:
    """See `lod.gru`."""

    gate_weight: Value
    candidate_weight: Value
    origin_mode: bool
    gate_activation: Activation
    activation: Activation

    def __call__(self, b: Builder, projected: Value, hidden: Value) -> list[Value]:
        return [self.with_gates(b, projected, hidden)[0]]

    def with_gates(self, b: Builder, projected: Value, hidden: Value) -> tuple[Value, list[Value]]:
        """The next state, and the update gate, the reset gate and the candidate."""
        *outer, candidate = equal_parts(b, projected, 3)
        inner = equal_parts(b, b.matmul(hidden, self.gate_weight), 2)
        update, reset = (activated(b, b.add(*shares), self.gate_activation) for shares in zip(outer, inner))
        candidate = b.add(candidate, b.matmul(b.multiply(reset, hidden), self.candidate_weight))
        candidate = activated(b, candidate, self.activation)
        weighed, other = (hidden, candidate) if self.origin_mode else (candidate, hidden)
        return b.add(other, b.multiply(update, b.subtract(weighed, other))), [update, reset, candidate]


def over_time(
    b: Builder,
    step: Step,
    projected: Value,
    offsets: Value,
    states: Sequence[tuple[Value | None, int | Value]],
    *,
    reverse: bool,
) -> list[Value]:
    """Each state after each row, from a loop. A state is given as its first value, or None, and its width."""

    def in_order(rows: Value) -> Value:
        ordered: Value = b.call("lod.sequence_reverse", rows, offsets) if reverse else rows
        return ordered

    dtype = projected.tensor.dtype
    count = len(states)
    padded, lengths = b.call("lod.sequence_pad", in_order(projected), b.constant([0], dtype), offsets)
    batch = dim_of(b, padded, 0)
    steps = dim_of(b, padded, 1)
    # The loop makes at least one trip, which gives the results their shape even if every sequence is empty.
    padded = b.concat([padded, b.full_with_tensor(0, [batch, 1, dim_of(b, padded, 2)], dtype=dtype)], 1)

    def trip(b: Builder, time: Value, *carried: Value) -> list[Value]:
        new = step(b, b.gather(padded, time, 1), *carried[:count])
        histories = [b.array_write_(history, state, time) for history, state in zip(carried[count:], new)]
        following = b.add(time, 1)
        return [b.less_than(following, steps), following, *new, *histories]

    first = [given or b.full_with_tensor(0, [batch, width], dtype=dtype) for given, width in states]
    initial = [b.constant(0, I64), *first, *(b.create_array() for _ in states)]
    histories = build_while(b, b.constant(True), initial, trip)[1 + count :]
    stacked = [b.call("pd.array_to_tensor", history, axis=1, use_stack=True)[0] for history in histories]
    return [in_order(b.call("lod.sequence_unpad", each, lengths)[0]) for each in stacked]
