"""SyncBatchNorm on two ranks, which threads play, against batch norm of their batches together."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import newir as paddle
from newir import nn
from newir.ir.ops import collectives
from newir.ir.process.world import World
from newir.nn import sync_norm


class TwoThreads(World):
    size = 2

    def __init__(self):
        self.barrier, self.parts = threading.Barrier(2, timeout=30), {}

    def reduce(self, x, kind, root=None):
        self.parts[threading.get_ident()] = x
        self.barrier.wait()
        total = sum(self.parts.values())
        self.barrier.wait()
        return np.asarray(total)


def trained(layer, rows):
    x = paddle.to_tensor(rows, stop_gradient=False)
    out = layer(x)
    (out.exp() * x.detach()).sum().backward()
    return [each.numpy() for each in (out, x.grad, layer.weight.grad, layer._mean, layer._variance)]


@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
def test_uneven_batches_are_normalised_as_one(monkeypatch, data_format):
    rows = np.random.default_rng(0).normal(1, 2, (5, 3, 3, 3)).astype("float32")
    wanted = trained(nn.BatchNorm2D(3, data_format=data_format), rows)
    ranks = TwoThreads()
    for module in (collectives, sync_norm):
        monkeypatch.setattr(module, "world", lambda: ranks)
    layers = [nn.SyncBatchNorm(3, data_format=data_format) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        outs, slopes, weights, means, variances = zip(*pool.map(trained, layers, [rows[:2], rows[2:]]))
    found = np.concatenate(outs), np.concatenate(slopes), sum(weights), means[0], variances[1]
    for mine, theirs in zip(found, wanted):
        np.testing.assert_allclose(mine, theirs, rtol=1e-4, atol=1e-4)
