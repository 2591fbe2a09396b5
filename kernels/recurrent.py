"""The formulas of recurrent cells, for the kernels of every device."""

from __future__ import annotations

from functools import cache
from typing import Literal, TypeAlias

from newir.ir.formulas import Expression, argument, at_least, call, logistic, results

Cell: TypeAlias = Literal["LSTM", "GRU", "RNN_TANH", "RNN_RELU"]

GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}


def state_count(cell: Cell) -> int:
    return 2 if cell == "LSTM" else 1


@cache
def next_state(cell: Cell) -> Expression:
    """Its inputs are the input's share of each gate, the hidden state's share of each, and then the state."""
    gates = GATES[cell]
    outer = [argument(gate) for gate in range(gates)]
    inner = [argument(gates + gate) for gate in range(gates)]
    hidden = argument(2 * gates)
    totals = [a + b for a, b in zip(outer, inner)]
    if cell == "GRU":
        candidate = call("tanh", outer[2] + logistic(totals[0]) * inner[2])
        return (hidden - candidate) * logistic(totals[1]) + candidate
    if cell == "LSTM":
        memory = logistic(totals[1]) * argument(2 * gates + 1) + logistic(totals[0]) * call("tanh", totals[2])
        return results(logistic(totals[3]) * call("tanh", memory), memory)
    return call("tanh", totals[0]) if cell == "RNN_TANH" else at_least(totals[0], 0)
