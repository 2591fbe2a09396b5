"""Eager mode runs a large op, and its gradient, on generated kernels."""

import pytest

import newir
import newir.nn.functional as F
from newir.dygraph import large
from tests.programs import assert_same, random

CALLS = {
    "gelu": lambda x, w: F.gelu(x),
    "conv2d": lambda x, w: F.conv2d(x, w, padding=1),
    "max_pool2d": lambda x, w: F.max_pool2d(x, 2),
    "softmax": lambda x, w: F.softmax(x, axis=1),
}


def value_and_gradient(call, side):
    x = newir.to_tensor(random(2, 8, side, side), stop_gradient=False)
    y = call(x, newir.to_tensor(random(4, 8, 3, 3, seed=1) / 8))
    y.backward(newir.to_tensor(random(*y.shape, seed=2)))
    return [y.numpy(), x.grad.numpy()]


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_only_a_large_op_is_compiled_and_it_agrees_with_its_reference(call, monkeypatch):
    runs, run = [], large.Compiled.run
    monkeypatch.setattr(large.Compiled, "run", lambda *args: runs.append(0) or run(*args))
    value_and_gradient(call, 6)
    assert not runs
    got = value_and_gradient(call, 112)
    assert len(runs) == 2
    x = random(2, 8, 112, 112).astype("float64")
    wide = newir.to_tensor(x, stop_gradient=False)
    y = call(wide, newir.to_tensor(random(4, 8, 3, 3, seed=1).astype("float64") / 8))
    y.backward(newir.to_tensor(random(*y.shape, seed=2).astype("float64")))
    assert len(runs) == 2
    assert_same(got, [y.numpy().astype("float32"), wide.grad.numpy().astype("float32")], 1e-4, 1e-4)
