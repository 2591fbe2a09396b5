"""An image has the same bits whether it goes through a chain of layers whole or in bands."""

import mmap
import random

import pytest

from newir.executor.backends.cpu import native
from newir.executor.compiler.passes import bands
from newir.support.errors import OpError
from tests.fences import fence_all_memory
from tests.graphs import Graph
from tests.programs import assert_same


def window(rng):
    return {
        "strides": [rng.choice([1, 1, 1, 2, 3]), rng.choice([1, 2])],
        "paddings": [rng.choice([0, 1, 1, 4]), rng.choice([0, 1, 1, 4]), 1, 1],
        "padding_algorithm": rng.choice(["EXPLICIT", "EXPLICIT", "SAME"]),
    }


def layer(g, rng, x):
    channels, outputs, size = x.tensor.dims[1], rng.choice([3, 16, 32]), rng.choice([1, 2, 3, 3])
    dilated = {"dilations": [rng.choice([1, 1, 2]), 1], **window(rng)}

    def pointwise(image, count):
        return g.conv2d(image, g.weight(count, image.tensor.dims[1], 1, 1, scale=0.3))

    def depthwise(image, **attrs):
        count = image.tensor.dims[1]
        return g.depthwise_conv2d(image, g.weight(count, 1, 3, 3, scale=0.3), groups=count, **attrs)

    return rng.choice([
        lambda: g.relu(pointwise(x, outputs)),
        lambda: g.conv2d(x, g.weight(outputs, channels, size, 3, scale=0.1), **dilated),
        lambda: depthwise(x, **dilated),
        lambda: g.add(pointwise(depthwise(pointwise(x, 32), paddings=[1, 1]), channels), x),
        lambda: g.add(pointwise(x, outputs), g.relu(pointwise(x, outputs))),
        lambda: pointwise(pointwise(g.multiply(x, g.mean(x, [2, 3], keepdim=True)), 32), outputs),
        lambda: g.conv2d_transpose(x, g.weight(channels, 32, 2, 2, scale=0.3), strides=[2, 2]),
        lambda: g.pool2d(x, [3, 2], strides=[2, 1], paddings=[1, 0], ceil_mode=size > 2, pooling_type="max"),
        lambda: g.pool2d(x, [3, 3], paddings=[1, 1], exclusive=size > 1, pooling_type="avg"),
        lambda: g.concat([first := pointwise(x, 16), depthwise(first, paddings=[1, 1])], 1),
    ])()  # fmt: skip


def network(rng):
    g = Graph()
    shape = rng.choice([1, 1, 3]), rng.choice([3, 16]), rng.randrange(9, 40), 5
    values = [g.input(*shape, free=rng.choice([(), (0,), (0, 2, 3)]))]
    for _ in range(4):
        values.append(layer(g, rng, values[-1]))
    return g.outputs(values[-1], *rng.sample(values[1:-1], rng.randrange(2)))


@pytest.mark.parametrize("seed", range(24))
def test_bands_change_no_bit(monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setenv("NEWIR_CPU_TARGET", rng.choice(["avx512+bf16", "avx512+bf16+amx"]))
    monkeypatch.setattr(native, "_CHUNK_CYCLES", 1)
    monkeypatch.setattr(bands, "_LEAST_ROWS", 1)
    monkeypatch.setattr(bands, "_LARGE", 0)
    if hasattr(mmap, "PROT_READ"):
        fence_all_memory(monkeypatch)
    options = {"precision": rng.choice(["float32", "bfloat16"]), "winograd": False}
    tile, chains = bands._Tiler.tile, []
    while not chains:
        monkeypatch.setattr(bands._Tiler, "tile", lambda tiler, _: chains.append(tiler))
        try:
            g = network(rng)
            whole = g.run(**options)
        except OpError:  # some window does not fit
            chains.clear()
    for threads, cache_bytes in [(1, 2), (3, 512), (2, 8192), (2, 1 << 20)]:
        monkeypatch.setattr(bands._Tiler, "tile", lambda tiler, _, size=cache_bytes: tile(tiler, size))
        assert_same(g.run(threads=threads, **options), whole, 0, 0)


def test_images_that_go_together_keep_the_rows_that_no_window_covers(monkeypatch):
    monkeypatch.setattr(bands, "_LARGE", 0)
    g = Graph()
    x = g.input(3, 9, 5, 16, free=(0, 1, 2))
    y = g.conv2d(x, g.weight(16, 1, 2, 2), groups=16, strides=[2, 2], data_format="NHWC")
    g.outputs(g.conv2d(y, g.weight(8, 16, 1, 1), data_format="NHWC")).check()
    assert any(op.name == "size.threads" for op in g.lowered().walk())
