"""The passes and the lowering together, on random graphs whose values are shared, joined, fetched and reshaped."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from newir.executor.backends.cpu import native
from newir.executor.compiler.passes import bands, batches
from tests.graphs import Graph
from tests.programs import assert_same


def grow(g, rng, values):
    """One more NCHW value from those so far. `values` maps each to its real shape."""

    def pick(wanted=lambda shape: True):
        found = [value for value, shape in values.items() if wanted(shape)]
        return rng.choice(found[-3:] + found)

    x = pick()
    n, c, h, w = shape = values[x]
    same, outputs, size = pick(lambda other: other == shape), rng.choice([1, 4, 16, 18]), rng.choice([1, 1, 3])
    window = {"paddings": [size // 2] * 2, "strides": [rng.choice([1, 1, 2])] * 2}
    fixed = rng.choice([(), (1,), (c, 1, 1), (1, c, 1, 1), (w,), (h, 1), (n, 1, 1, 1), shape])
    axis = rng.choice([1, 1, 1, 0, 2, -1])
    return rng.choice([
        lambda: g.conv2d(x, g.weight(outputs, c, size, size, scale=(c * size * size) ** -0.5), **window),
        lambda: g.conv2d(x, g.weight(c, c, 1, 1, scale=c**-0.5)),
        lambda: g.depthwise_conv2d(x, g.weight(c, 1, size, size, scale=0.3), groups=c, **window),
        lambda: g.conv2d_transpose(x, g.weight(c, outputs, 2, 2, scale=c**-0.5), strides=[2, 2]),
        lambda: g.call("pd.batch_norm", x, g.weight(c), g.weight(c, positive=True), g.weight(c), None, is_test=True)[0],
        lambda: g.call(rng.choice(["pd.add", "pd.multiply", "pd.subtract"]), *rng.sample([x, g.weight(*fixed)], 2)),
        lambda: g.call(rng.choice(["pd.add", "pd.multiply", "pd.subtract"]), x, same),
        lambda: g.call(rng.choice(["pd.relu", "pd.hardswish", "pd.tanh", "pd.sin"]), x),
        lambda: g.scale(x, 0.5, bias=0.25, bias_after_scale=rng.random() < 0.5),
        lambda: g.multiply(x, g.sigmoid(g.mean(same, [2, 3], keepdim=True))),
        lambda: g.multiply(x, g.pool2d(same, [1, 1], pooling_type="avg", adaptive=True)),
        lambda: g.pool2d(x, [size, size], **window),
        lambda: g.nearest_interp(x, g.slice(g.shape(pick()), [2], [4], axes=[0])),
        lambda: g.concat([g.relu(x), same, *[x] * rng.randrange(2)], axis),
        lambda: g.concat([g.tanh(x), g.concat([g.abs(same), g.conv2d(x, g.weight(3, c, 1, 1, scale=0.2))], 1)], 1),
        lambda: rng.choice(g.elements(g.split(x, [shape[axis] // 2 or 1, -1], axis))[: min(shape[axis], 2)]),
        lambda: g.reshape(g.transpose(g.reshape(x, [0, 2 - c % 2, -1, h, w]), perm=[0, 2, 1, 3, 4]), g.shape(x)),
        lambda: g.transpose(x, perm=rng.choice([[0, 1, 3, 2], [0, 3, 1, 2], [0, 2, 3, 1]])),
        lambda: g.matmul(x, g.weight(w, outputs, scale=w**-0.5)),
        lambda: g.softmax(x, axis=axis),
    ])()  # fmt: skip


@given(st.randoms(use_true_random=True))
def test_every_way_agrees(rng):
    g, shape = Graph(), (rng.choice([1, 3]), rng.choice([3, 16]), rng.choice([1, 4, 7]), rng.choice([4, 9]))
    values = {g.input(*shape, free=rng.choice([(), (0,), (0, 2, 3)])): shape}
    while len(values) < 12:
        value = grow(g, rng, values)
        (result,) = g.outputs(value).run(enabled=False)
        g.program.output_ops[0].erase()
        if result.size < 20_000:
            values[value] = result.shape
    g.outputs(*list(values)[-3:], *rng.sample(list(values), rng.randrange(2)))
    want = g.run(enabled=False)
    scale = max(np.abs(each).max() for each in want)
    with pytest.MonkeyPatch.context() as patch:  # so that these small tensors are shared out, and go in parts
        cache_bytes = rng.choice([64, 2048, 1 << 20])
        patch.setattr(native, "_CHUNK_CYCLES", 1)
        patch.setattr(bands, "_LARGE", 0)
        for tiler in (bands._Tiler, batches._Tiler):
            patch.setattr(tiler, "tile", lambda self, _, tile=tiler.tile: tile(self, cache_bytes))
        for backend in ("reference", "native"):
            assert_same(g.run(backend=backend, threads=2), want, 1e-3, 2e-4 * max(scale, 1))
