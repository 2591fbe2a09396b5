"""Placement in random programs with branches and loops. The stand-in refuses any operand that is in the wrong place."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from newir.ir.verifier import verify
from tests.control_flow import RandomFlow
from tests.programs import WAYS, assert_same
from tests.reliability.random_programs import RandomProgram
from tests.reliability.test_random_programs import history, search


@pytest.mark.parametrize("kind", [RandomProgram, RandomFlow])
@search
@given(choices=st.randoms())
def test_a_gpu_agrees_with_the_cpu(cupy, kind, choices):
    flow = kind(choices)
    want = history(flow.load(new_ir=False), flow, feeds := [flow.feeds] * 2)
    scale = max(1, *(np.abs(each).max(initial=0) for each in want if each.dtype.kind == "f"))
    for way in WAYS.values():
        verify((model := flow.load(device="gpu:1", **way)).lowered)
        assert_same(history(model, flow, feeds), want, atol=1e-5 * scale)
