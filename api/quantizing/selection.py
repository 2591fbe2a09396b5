"""How wrong a quantised model's outputs are, and which layers are worth their error."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from newir.ir.types import F64, Array

# A layer may take this many times its share of the squared error, by its share of the work. That keeps the many small
# and sensitive layers of PP-OCRv4's recogniser in float32, and lets nearly all of ResNet-50's through.
_FAIR_SHARES = 3


def flat(output: Array | list[Array]) -> Array:
    return np.concatenate([[], *map(np.ravel, output)]) if isinstance(output, list) else np.ravel(output)


def output_error(got: Array | list[Array], wanted: Array | list[Array]) -> float:
    """The norm of the error over that of the output. Integers are labels, so for them it is the share that differ.

    A result of another size, such as other boxes, is wholly wrong.
    """
    got, wanted = flat(got), flat(wanted)
    if got.size != wanted.size:
        return 1.0
    if wanted.dtype.kind != "f":
        return float(np.count_nonzero(got != wanted) / max(wanted.size, 1))
    unit = float(np.abs(wanted).max(initial=0)) or 1.0  # so that no square overflows
    error = float(np.linalg.norm((got.astype(F64) - wanted) / unit))
    norm = float(np.linalg.norm(wanted.astype(F64) / unit))
    if math.isnan(error):
        return math.inf
    return error / norm if norm else float(error > 0)


def worthwhile(errors: Sequence[Array], work: Sequence[float], max_error: float) -> list[int]:
    """The layers to try, the last to be given up first. `errors` has each sample's, with one layer alone quantised.

    Errors add roughly in squares, and so layers are taken by their squared error for their work, while the sum allows.
    That goes by the median, since a sample on which the float model is undecided magnifies every error alike.
    """
    shares = np.array(work) / sum(work)
    budgets = (np.median(errors, axis=1) / max_error) ** 2
    chosen: list[int] = []
    spent = 0.0
    for index in np.argsort(budgets / shares, kind="stable").tolist():
        is_fair = not chosen or budgets[index] <= _FAIR_SHARES * shares[index]
        if is_fair and spent + budgets[index] <= 1:
            chosen.append(index)
            spent += budgets[index]
    return sorted(chosen, key=lambda index: errors[index].mean() ** 2 / shares[index])
