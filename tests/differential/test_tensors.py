"""Seeded uses of the ops that create, move, index and sort tensors, compared with each release that has the op."""

import pytest

from tests.differential.oracle import Refused, compare
from tests.differential.tensor_cases import GENERATORS, Draw
from tests.programs import Legacy

pytestmark = pytest.mark.paddle

CASES = 24
WITH_XSHAPE = ("reshape2", "flatten2", "squeeze2", "unsqueeze2")  # Paddle needs that output, but cannot fetch it


def build(op_type, release, seed):
    inputs, outputs, attrs = GENERATORS[op_type][0](Draw(seed, release))
    legacy = Legacy(release)
    if op_type in WITH_XSHAPE:
        return legacy.fetch(legacy.op(op_type, inputs, ["Out", "XShape"], **attrs)[0])
    names = legacy.op(op_type, inputs, outputs, **attrs)
    return legacy.fetch(*([names] if isinstance(names, str) else names))


@pytest.mark.parametrize(("op_type", "release"), [(name, n) for name, (_, each) in GENERATORS.items() for n in each])
def test_op(op_type, release):
    refusals = []
    for seed in range(CASES):
        legacy = build(op_type, release, seed)
        try:
            compare(legacy)
        except Refused as refusal:
            refusals.append(refusal)
        except Exception as error:
            raise AssertionError(f"seed {seed}:\n{legacy.program}{legacy.feeds}") from error
    assert len(refusals) <= CASES * 2 / 3, refusals[0]
