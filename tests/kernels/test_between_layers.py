"""The kernels for what models hold between their layers, on sizes that only the run tells."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from newir.support.errors import OpError
from tests.graphs import Graph
from tests.programs import random

pytestmark = pytest.mark.usefixtures("target")
few = settings(max_examples=max(settings.default.max_examples // 8, 1))  # each example compiles, for each target

extents = st.sampled_from([1, 2, 3, 5, 17, 35])
shapes = st.lists(extents, min_size=1, max_size=3)
dtypes = st.sampled_from(["float32", "float32", "float64", "int32", "int64"])


def tensor(g, shape, dtype="float32"):
    return g.input(values=random(*shape, seed=len(g.feed)) * 9, dtype=dtype, free=range(len(shape)))


def permuted(g, data, shape, dtype="float32"):
    """Of this shape, and with its axes in any order in memory."""
    order = data.draw(st.permutations(range(len(shape))))
    return g.transpose(tensor(g, [shape[axis] for axis in order], dtype), perm=np.argsort(order).tolist())


def indices(g, shape, extent, low=0):
    values = np.random.default_rng(len(g.feed)).integers(low, extent, shape)
    return g.input(values=values, dtype="int64", free=range(len(shape) - 1))


@few
@given(st.data(), shapes, dtypes)
def test_searches_and_reductions_on_any_axis(data, shape, dtype):
    g, axis = Graph(), data.draw(st.integers(0, len(shape) - 1))
    x = permuted(g, data, shape, dtype)
    top = g.call("pd.topk", x, data.draw(st.integers(1, shape[axis])), axis=axis, largest=data.draw(st.booleans()))
    extremes = g.argmax(x, axis), g.argmin(x, axis, keepdims=True), g.max(x, [axis])
    g.outputs(*extremes, g.sum(x, [axis]), g.cumsum(x, axis), top[0]).check(atol=1e-3)


@few
@given(st.data(), shapes, dtypes, extents)
def test_reading_by_index(data, shape, dtype, count):
    g, axis = Graph(), data.draw(st.integers(0, len(shape) - 1))
    x = permuted(g, data, shape, dtype)
    along = [count if each == axis else extent for each, extent in enumerate(shape)]
    g.outputs(
        g.gather(x, indices(g, [count], shape[axis], -shape[axis]), axis),
        g.gather_nd(x, indices(g, [count, 1], shape[0])),
        g.take_along_axis(x, indices(g, along, shape[axis]), axis=axis),
        g.embedding(indices(g, shape, 7), g.weight(7, count), padding_idx=2),
        g.one_hot(indices(g, shape, count), count),
    ).check()


@few
@given(st.data(), shapes, dtypes, extents)
def test_writing_by_index_leaves_the_operand_as_it_was(data, shape, dtype, count):
    g = Graph()
    x = g.abs(permuted(g, data, shape, dtype))
    updates = tensor(g, [count, *shape[1:]], dtype)
    g.outputs(
        g.scatter(x, indices(g, [count], shape[0]), updates, overwrite=False),
        g.scatter_nd_add(x, indices(g, [count, 1], shape[0]), updates),
        g.put_along_axis(x, indices(g, [count, *shape[1:]], shape[0]), updates, axis=0, reduce="add"),
        g.set_value_with_tensor(x, tensor(g, shape[1:] or [1], dtype), [0], [9], [2], axes=[0]),
        g.add(x, x),
    ).check(atol=1e-3)


@pytest.mark.parametrize("index", [4, -5, 2**40])
@pytest.mark.parametrize("name", ["embedding", "gather", "gather_nd", "take_along_axis", "scatter", "index_add"])
def test_an_index_out_of_range_is_refused(name, index):
    g = Graph()
    x = g.input(4, 3)
    column = g.input(values=[[1], [index]], dtype="int64")
    line = g.reshape(column, [2])
    build = {
        "embedding": lambda: g.embedding(line, x),
        "gather": lambda: g.gather(x, line, 0),
        "gather_nd": lambda: g.gather_nd(x, column),
        "take_along_axis": lambda: g.take_along_axis(x, column, axis=0),
        "scatter": lambda: g.scatter(x, line, g.input(2, 3)),
        "index_add": lambda: g.index_add(x, line, g.input(2, 3)),
    }
    g.outputs(build[name]())
    assert all(kernel.startswith("cpu.") for kernel in g.kernels())
    with pytest.raises(OpError, match=f"the index {index} is outside"):
        g.run()


@few
@given(st.data(), extents, st.sampled_from(["constant", "reflect", "replicate", "circular"]))
def test_padding_rolling_and_shuffling(data, channels, mode):
    g = Graph()
    x = permuted(g, data, [2, 4 * channels, 5, 7])
    paddings = data.draw(st.lists(st.integers(0, 3), min_size=4, max_size=4))
    g.outputs(
        g.pad3d(g.unsqueeze(x, [2]), [*paddings, 0, 0], mode=mode, pad_value=1.5),
        g.roll(x, [data.draw(st.integers(-9, 9)), 3], axis=[1, 3]),
        g.pixel_shuffle(x, upscale_factor=2),
    ).check()


@few
@given(extents, extents, st.sampled_from([1, 2]))
def test_group_and_instance_norm(channels, width, groups):
    g = Graph()
    x = g.input(2, channels * groups, 3, width, free=(0, 2, 3))
    terms = g.weight(channels * groups), g.weight(channels * groups)
    g.outputs(g.call("pd.group_norm", x, *terms, groups=groups)[0], g.call("pd.instance_norm", x, *terms)[0])
    g.check(atol=1e-4)


@few
@given(extents, st.sampled_from(["bilinear", "nearest"]), st.sampled_from(["zeros", "border", "reflection"]))
def test_grid_sample(channels, mode, padding):
    g = Graph()
    x, grid = tensor(g, [2, channels, 4, 6]), g.input(2, 3, 5, 2, free=(0, 1, 2))
    g.outputs(g.grid_sample(x, grid, mode=mode, padding_mode=padding, align_corners=channels % 2 == 0)).check(atol=1e-4)


@few
@given(st.integers(1, 90), st.integers(1, 5), st.sampled_from([-1, 1, 7]), st.sampled_from([-1, 5]))
def test_non_maximum_suppression(count, classes, of_class, in_all):
    g = Graph()
    corners = np.abs(random(2, count, 2, seed=5))
    boxes = g.input(values=np.concatenate([corners, corners + np.abs(random(2, count, 2, seed=6))], -1), free=(0, 1))
    scores = g.input(2, classes, count, free=(0, 2))
    attrs = {"score_threshold": 0.1, "nms_top_k": of_class, "keep_top_k": in_all, "background_label": classes % 2 - 1}
    g.outputs(*g.call("pd.multiclass_nms3", boxes, scores, None, **attrs)).check()
