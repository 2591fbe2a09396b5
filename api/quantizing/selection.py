"""Which layers are worth their error."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from newir.ir.types import Array

# A layer may take this many times its share of the squared error, by its share of the work. That keeps the many small
# and sensitive layers of PP-OCRv4's recogniser in float32, and lets nearly all of ResNet-50's through.
_FAIR_SHARES = 3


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
