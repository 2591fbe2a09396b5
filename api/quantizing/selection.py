"""Which layers are worth their error."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence

import numpy as np

from newir.executor.compiler.fusion.integer_layers import MOVES
from newir.ir.core import Program, Value
from newir.ir.types import Array

# A layer may take this many times its share of the squared error, by its share of the work. That keeps the many small
# and sensitive layers of PP-OCRv4's recogniser in float32, and lets nearly all of ResNet-50's through.
_FAIR_SHARES = 3
_FEW_SHARES = 0.5  # with fewer, the recogniser often gains too little speed
_HEAVY_TAIL = 2.4  # the ninth decile of the errors over their median; a trained ResNet-50 has 2
_TRIES = 3  # with more, layers get in because they happen to suit these samples


def _labels_a_sequence(output: Value) -> bool:
    """Whether it is probabilities by batch, position and label."""
    while move := output.producer(*MOVES):
        output = move.inputs[0]
    return output.producer("pd.softmax") is not None and len(output.tensor.shape or ()) == 3


def fair_shares(program: Program, errors: Array) -> float:
    """Fewer, where a few samples have most of the error: the median, by which layers are taken, then understates it.

    That is always so of a sequence of labels, which one undecided position spoils, although a few dozen samples often
    fail to show it.
    """
    typical, high = np.quantile(errors, [0.5, 0.9], method="nearest")
    is_sequence = any(_labels_a_sequence(op.inputs[0]) for op in program.output_ops)
    return _FEW_SHARES if is_sequence or high > _HEAVY_TAIL * typical else _FAIR_SHARES


def worthwhile(
    errors: Sequence[Array], work: Sequence[float], max_error: float, fair: float = _FAIR_SHARES
) -> list[int]:
    """The layers to try, the best first. `errors` has each sample's, with one layer alone quantised.

    Errors add roughly in squares, and so layers are taken by their squared error for their work, while the sum allows.
    That goes by the median, since a sample on which the float model is undecided magnifies every error alike.
    """
    shares = np.array(work) / sum(work)
    budgets = (np.median(errors, axis=1) / max_error) ** 2
    chosen: list[int] = []
    spent = 0.0
    for index in np.argsort(budgets / shares, kind="stable").tolist():
        is_fair = not chosen or budgets[index] <= fair * shares[index]
        if is_fair and spent + budgets[index] <= 1:
            chosen.append(index)
            spent += budgets[index]
    return chosen


def accepted(candidates: list[int], is_within: Callable[[list[int]], bool]) -> list[int]:
    """The leading candidates that keep the error within its bound. The one that breaks it may be a lone culprit, which
    clips some sample, so the search goes on past it.
    """
    if is_within(candidates):
        return candidates
    chosen: list[int] = []

    def breaks(last: int) -> bool:
        return not is_within(chosen + candidates[: last + 1])

    for _ in range(_TRIES):
        count = bisect_left(range(len(candidates)), True, key=breaks)
        chosen += candidates[:count]
        candidates = candidates[count + 1 :]
    return chosen
