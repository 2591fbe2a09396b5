"""A converted model whose sizes are left open trains on generated kernels, as one of fixed sizes does."""

import pytest

import newir
from newir import nn
from newir.executor.runtime import interpreter
from tests.programs import assert_same, random


def gradients(convert):
    newir.seed(0)
    layers = [
        nn.Conv2D(3, 8, 3, 2, 1),
        nn.BatchNorm2D(8),
        nn.Tanh(),
        nn.Conv2D(8, 6, 3, 2, 1),
        nn.Conv2D(6, 4, 3, 1, 1),
    ]
    network = convert(nn.Sequential(*layers))
    network(newir.to_tensor(random(2, 3, 11, 14))).square().sum().backward()
    return [each.grad.numpy() for each in network.parameters() if each.grad is not None]


@pytest.mark.parametrize("shape", [[None, 3, 11, 14], [None, 3, None, None]])
def test_no_layer_and_no_gradient_calls_its_reference(shape, monkeypatch):
    names, backend_of = set(), interpreter.backend_of

    def noting(program):
        names.update(op.name for op in program.walk() if not op.is_fixed)
        return backend_of(program)

    want = gradients(lambda network: network)
    monkeypatch.setattr(interpreter, "backend_of", noting)
    assert_same(
        gradients(lambda network: newir.jit.to_static(network, [newir.static.InputSpec(shape)])), want, 1e-3, 1e-3
    )
    assert "kernel.launch" in names and not [name for name in names if "conv" in name or "batch_norm" in name]
