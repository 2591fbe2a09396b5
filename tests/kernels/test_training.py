"""What a training step adds: reductions, pooling's gradient, batch statistics, and weights packed on every run."""

import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from newir.support.errors import OpError
from tests.graphs import Graph
from tests.kernels.test_against_reference import channels, extents, few, image, layouts, pairs, shapes, window
from tests.programs import random

pytestmark = pytest.mark.usefixtures("target")


def result_shape(g, y):
    try:
        shape = g.outputs(y).run(enabled=False)[0].shape
    except OpError:  # the window does not fit
        assume(False)
    g.program.output_ops[0].erase()
    return shape


@few
@given(st.data(), shapes, st.sampled_from(["pd.sum", "pd.mean"]), st.booleans())
def test_reduction(data, shape, name, keepdim):
    g, order = Graph(), data.draw(st.permutations(range(len(shape))))
    x = g.transpose(g.input(*shape, free=range(len(shape))), perm=order)
    axes = [axis for axis in range(-len(shape), 0) if data.draw(st.booleans())]
    g.outputs(g.call(name, x, axes, keepdim=keepdim)).check(atol=1e-3)


@pytest.mark.parametrize("shape", [(1_000_003,), (300_001, 3), (0, 3), (3, 0)])
def test_long_and_empty_sums_are_accurate(shape):
    g = Graph()
    (got,) = g.outputs(g.sum(g.input(values=np.full(shape, 0.1)), [0])).run()
    assert all(name.startswith("cpu.") for name in g.kernels())
    np.testing.assert_allclose(got, np.full(shape[1:], 0.1 * shape[0]), rtol=2e-6)


@few
@given(st.data(), channels, pairs(1, 4), st.sampled_from(["max", "avg"]), layouts)
def test_pool_gradient(data, count, size, kind, layout):
    g = Graph()
    x, _ = image(g, data, count, layout)
    x = g.relu(x)  # which makes ties
    flags = {name: data.draw(st.booleans()) for name in ("ceil_mode", "exclusive", "adaptive")}
    attrs = {"pooling_type": kind, "data_format": layout, **flags, **window(data)}
    dout = g.input(*result_shape(g, g.pool2d(x, size, **attrs)))
    g.outputs(g.pool_grad(dout, x, size, **attrs)).check()


@few
@given(channels, st.lists(st.integers(1, 6), max_size=3), layouts, st.booleans())
def test_batch_statistics(count, pixels, layout, is_affine):
    g = Graph()
    x = g.input(values=3 + random(*([4, count, *pixels] if layout == "NCHW" else [4, *pixels, count])))
    vectors = [g.input(count) if is_affine or index < 2 else None for index in range(4)]
    g.outputs(*g.call("pd.batch_norm", x, *vectors, momentum=0.8, data_format=layout)).check(rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 5, 1, 1), (1, 5, 1, 2), (3, 5, 4, 2)])
@pytest.mark.parametrize("is_affine", [True, False])
def test_batch_statistics_of_any_size_pass_a_single_value_through(shape, is_affine):
    g = Graph()
    vectors = [g.input(5) if is_affine or index < 2 else None for index in range(4)]
    g.outputs(*g.call("pd.batch_norm", g.input(*shape, free=(0, 2, 3)), *vectors)).check(rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("free", [(), (0,), (0, 2, 3)])
def test_an_empty_batch_does_not_make_the_running_statistics_nan(free):
    g = Graph()
    g.outputs(*g.call("pd.batch_norm", g.input(0, 5, 2, 2, free=free), *[g.input(5) for _ in range(4)]))
    with pytest.raises(OpError, match="an empty batch has no statistics"):
        g.check()


@few
@given(st.data(), pairs(1, 20), st.integers(1, 2), st.sampled_from([1, 3, 5]), pairs(1, 2), layouts)
def test_gradient_of_an_image_of_any_size(data, counts, groups, size, strides, layout):
    g, (inputs, outputs) = Graph(), counts
    x, _ = image(g, data, inputs * groups, layout)
    attrs = {
        "strides": strides,
        "paddings": [size // 2] * 2,
        "dilations": [1, 1],
        "groups": groups,
        "data_format": layout,
    }
    filter = g.input(values=0.2 * random(outputs * groups, inputs, size, size))
    dout = g.input(*result_shape(g, g.conv2d(x, filter, **attrs)), free=(0, 2, 3) if layout == "NCHW" else (0, 1, 2))
    g.outputs(g.conv_image_grad(filter, dout, g.shape64(x), **attrs)).check(atol=1e-3)


@few
@given(st.data(), channels, channels, st.integers(1, 2), st.sampled_from(["dense", "winograd", "depthwise"]), layouts)
def test_convolution_by_a_changing_filter(data, inputs, outputs, groups, kind, layout):
    g, size, attrs = Graph(), data.draw(pairs(1, 3)), window(data)
    if kind == "winograd":
        inputs, outputs, groups, size, attrs["strides"] = inputs + 16, outputs + 16, 1, (3, 3), (1, 1)
    elif kind == "depthwise":
        inputs, outputs, groups = 1, 1, inputs
    x, _ = image(g, data, inputs * groups, layout)
    filter = g.input(values=random(outputs * groups, inputs, *size) * (inputs * math.prod(size)) ** -0.5)
    result_shape(g, y := g.conv2d(x, filter, groups=groups, data_format=layout, **attrs))
    g.outputs(y).check(atol=5e-4)


@few
@given(st.data(), st.one_of(st.just((1, 1)), pairs(1, 20)), st.integers(1, 3), pairs(1, 3), extents, st.booleans())
def test_transposed_convolution_by_a_changing_filter(data, counts, groups, size, extent, is_unit):
    g, (inputs, outputs) = Graph(), counts
    attrs = {name: (1, 1) if is_unit else data.draw(pairs(1, 3)) for name in ("strides", "dilations")}
    x, filter = g.input(2, inputs * groups, extent + 4, 5), g.input(inputs * groups, outputs, *size)
    y = g.conv2d_transpose(x, filter, None, groups=groups, paddings=data.draw(pairs(0, 2)), **attrs)
    g.outputs(y).check(atol=1e-3)


@few
@given(st.integers(64, 80), st.integers(64, 80), st.integers(64, 140), st.booleans(), st.booleans())
def test_product_with_a_changing_matrix(rows, depth, columns, transpose_x, transpose_y):
    g = Graph()
    x = g.input(depth, rows) if transpose_x else g.input(2, rows, depth, free=(0,))
    y = g.input(columns, depth) if transpose_y else g.input(depth, columns)
    g.outputs(g.relu(g.matmul(x, y, transpose_x=transpose_x, transpose_y=transpose_y))).check(atol=1e-4)
    assert "cpu.gemm" in g.kernels()


@few
@given(st.data(), st.one_of(st.just((1, 1)), pairs(1, 9)), st.integers(1, 20), pairs(1, 4), pairs(1, 2), layouts)
def test_filter_gradient(data, counts, groups, size, dilations, layout):
    g, (inputs, outputs) = Graph(), counts
    (x, _), shape = image(g, data, inputs * groups, layout), [outputs * groups, inputs, *size]
    attrs = {"groups": groups, "dilations": dilations, "data_format": layout, **window(data)}
    dout = g.input(*result_shape(g, g.conv2d(x, g.weight(*shape), **attrs)))
    g.outputs(g.conv_filter_grad(x, dout, shape, transposed=data.draw(st.booleans()), **attrs)).check(atol=1e-3)


def test_filter_gradient_of_large_images_goes_in_parts():
    g, attrs = Graph(), {"strides": [1, 1], "paddings": [1, 1], "dilations": [1, 1], "groups": 2}
    g.outputs(g.conv_filter_grad(g.input(6, 4, 30, 30), g.input(6, 6, 30, 30), [6, 2, 3, 3], **attrs)).check(atol=1e-3)
