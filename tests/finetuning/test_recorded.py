"""`io`, `metric` and `vision` give what Paddle 3.3.1 gave. tests/differential/test_finetuning.py records that."""

import json
from pathlib import Path

import numpy as np
import pytest

import newir
from tests.eager import calls
from tests.finetuning import cases

RECORDED = Path(__file__).with_name("recorded.json")


def summary(found):
    """A key for the names, element types and shapes, then a weighted sum of all the elements, and its scale."""
    elements = np.concatenate([array.ravel() for array in found.values()], dtype="float64")
    return [calls.summary(found)[0], *map(float, calls.digest(elements))]


@pytest.mark.parametrize("name", cases.CASES)
def test_a_use_gives_what_paddle_gave(name):
    types, total, scale = json.loads(RECORDED.read_text())[name]
    found = summary(cases.record(newir, name))
    assert found[0] == types, "the names, shapes or element types differ"
    assert found[1] == pytest.approx(total, abs=2e-6 * scale)
