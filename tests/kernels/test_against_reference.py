"""Each generated kernel on random shapes, strides, paddings and tails, at each vector width."""

import math

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from newir.support.errors import OpError
from tests.graphs import Graph

pytestmark = pytest.mark.usefixtures("target")
few = settings(max_examples=settings.default.max_examples // 3)  # each example compiles, for each target

batches = st.sampled_from([1, 2, 3, 0])
channels = st.one_of(st.integers(1, 40), st.sampled_from([48, 64, 72, 100]))
extents = st.integers(1, 21)
layouts = st.sampled_from(["NCHW", "NHWC"])
shapes = st.lists(st.sampled_from([1, 2, 3, 5, 16, 19, 35]), max_size=4).filter(lambda shape: math.prod(shape) < 30_000)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def image(g, data, count, layout):
    batch, height, width = data.draw(batches), data.draw(extents), data.draw(extents)
    if layout == "NCHW":
        return g.input(batch, count, height, width, free=(0, 2, 3)), (batch, count, height, width)
    return g.input(batch, height, width, count, free=(0, 1, 2)), (batch, height, width, count)


def window(data):
    return {
        "strides": data.draw(pairs(1, 3)),
        "paddings": data.draw(st.tuples(*[st.integers(0, 3)] * 4)),
        "padding_algorithm": data.draw(st.sampled_from(["EXPLICIT", "EXPLICIT", "SAME", "VALID"])),
    }


def finish(g, data, y, **tolerance):
    """Add an epilogue whose side is broadcast in some way, then check."""
    g.outputs(y)
    try:
        shape = g.run(enabled=False)[0].shape
    except OpError:  # the window does not fit
        assume(False)
    g.program.output_ops[0].erase()
    side = [dim if data.draw(st.booleans()) else 1 for dim in shape]
    choices = [
        lambda: y,
        lambda: g.relu(g.add(y, g.input(*shape))),
        lambda: g.hardswish(g.add(y, g.weight(*side) if math.prod(side) else 1.0)),
        lambda: g.gelu(g.multiply(g.input(*side), y)),
    ]
    g.outputs(data.draw(st.sampled_from(choices))()).check(**tolerance)


@few
@given(st.data(), channels, channels, st.integers(1, 3), pairs(1, 4), pairs(1, 2), layouts)
def test_dense_convolution(data, inputs, outputs, groups, size, dilations, layout):
    g = Graph()
    x, _ = image(g, data, inputs * groups, layout)
    weights = g.weight(outputs * groups, inputs, *size, scale=(inputs * math.prod(size)) ** -0.5)
    y = g.conv2d(x, weights, groups=groups, dilations=dilations, data_format=layout, **window(data))
    finish(g, data, y, atol=2e-4)


@few
@given(st.data(), st.integers(1, 4), channels, st.integers(1, 7), st.integers(2, 7), pairs(1, 2), layouts)
def test_first_convolution(data, inputs, outputs, rows, columns, dilations, layout):
    g = Graph()
    x, _ = image(g, data, inputs, layout)
    weights = g.weight(outputs + 1, inputs, rows, columns, scale=0.2)
    finish(g, data, g.conv2d(x, weights, dilations=dilations, data_format=layout, **window(data)))


def test_a_stem_reads_its_image_where_it_lies():
    g = Graph()
    y = g.conv2d(g.input(1, 3, 9, 30, free=(0, 2, 3)), g.weight(16, 3, 3, 3), strides=[2, 2], paddings=[1, 1])
    g.outputs(g.transpose(y, perm=[0, 2, 3, 1])).check()
    assert g.kernels() == ["cpu.stem"]


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize(("outputs", "strides"), [(24, (2, 2)), (48, (3, 2)), (16, (1, 4))])
def test_transposed_convolution_whose_window_is_its_stride(outputs, strides, batch):
    """Its epilogue has a vector, gates, and a tensor as large as the result."""
    g = Graph()
    y = g.conv2d_transpose(
        g.input(batch, 7, 5, 11, free=(0, 2, 3)), g.weight(7, outputs, *strides), None, strides=strides
    )
    y = g.multiply(g.add(y, g.weight(outputs, 1, 1)), g.input(batch, outputs, 1, 1, free=[0]))
    side = g.input(batch, 5 * strides[0], 11 * strides[1], outputs, free=(0, 1, 2))
    g.outputs(g.add(g.transpose(y, perm=[0, 2, 3, 1]), side)).check()
    assert "cpu.upsample" in g.kernels()


@pytest.mark.parametrize(("batch", "gated"), [(1, 1), (3, 3), (3, 1)])
def test_a_pyramid_adds_a_gated_level(batch, gated):
    g = Graph()
    level, gates = g.input(batch, 20, 6, 10, free=(0, 2, 3)), g.input(gated, 20, 1, 1, free=[0])
    level = g.conv2d(level, g.weight(20, 20, 1, 1, scale=0.2))
    above = g.call("pd.nearest_interp", g.input(batch, 20, 3, 5, free=(0, 2, 3)), None, scale=[2.0])
    g.outputs(g.add(g.add(level, g.multiply(level, gates)), above), g.mean(level, [2, 3])).check()


@few
@given(st.data(), st.one_of(channels, st.sampled_from([600, 2048])), channels, st.booleans())
def test_pointwise_convolution(data, inputs, outputs, gated):
    g = Graph()
    x, (batch, *_) = image(g, data, inputs, "NCHW")
    x = g.multiply(x, g.input(data.draw(st.sampled_from([batch, 1])), inputs, 1, 1, free=[0])) if gated else x
    finish(g, data, g.conv2d(x, g.weight(outputs, inputs, 1, 1, scale=inputs**-0.5)))


@few
@given(st.data(), st.integers(16, 70), st.sampled_from([16, 17, 24, 64, 90]), st.tuples(*[st.integers(0, 2)] * 4))
def test_winograd(data, inputs, outputs, paddings):
    g = Graph()
    x, _ = image(g, data, inputs, "NCHW")
    finish(
        g, data, g.conv2d(x, g.weight(outputs, inputs, 3, 3, scale=(9 * inputs) ** -0.5), paddings=paddings), atol=2e-4
    )
    assert "cpu.winograd" in g.kernels()


@few
@given(st.data(), channels, pairs(1, 5), pairs(1, 3), layouts)
def test_depthwise_convolution(data, count, size, dilations, layout):
    g = Graph()
    x, _ = image(g, data, count, layout)
    attrs = {"groups": count, "dilations": dilations, "data_format": layout, **window(data)}
    y = g.depthwise_conv2d(x, g.weight(count, 1, *size, scale=0.3), **attrs)
    if data.draw(st.booleans()):
        y = g.conv2d(g.relu(y), g.weight(data.draw(channels), count, 1, 1, scale=count**-0.5), data_format=layout)
    finish(g, data, y)


@few
@given(st.data(), st.integers(1, 20), st.integers(1, 20), st.integers(1, 2), pairs(1, 4), pairs(1, 2), layouts)
def test_transposed_convolution(data, inputs, outputs, groups, size, dilations, layout):
    g, attrs = Graph(), window(data)
    if data.draw(st.booleans()):
        attrs, dilations = {"strides": size}, (1, 1)
    x, _ = image(g, data, inputs * groups, layout)
    extra = [data.draw(st.integers(0, stride - 1)) for stride in attrs["strides"]]
    weights = g.weight(inputs * groups, outputs, *size, scale=0.2)
    attrs |= {"groups": groups, "dilations": dilations, "output_padding": extra, "data_format": layout}
    finish(g, data, g.conv2d_transpose(x, weights, **attrs))


@few
@given(st.data(), shapes, st.sampled_from([1, 7, 64, 130, 1536]), channels, st.booleans())
def test_linear(data, leading, depth, columns, transposed):
    g = Graph()
    weights = g.weight(*(depth, columns)[:: -1 if transposed else 1], scale=depth**-0.5)
    finish(g, data, g.matmul(g.input(*leading[:2], depth), weights, transpose_y=transposed))


@few
@given(st.data(), st.tuples(*[st.sampled_from([1, 2, 7, 16, 33, 101, 0])] * 3), st.booleans(), st.booleans())
def test_matmul(data, sizes, transpose_x, transpose_y):
    g, (rows, depth, columns) = Graph(), sizes
    x_batch, y_batch = data.draw(
        st.sampled_from([((), ()), ((2, 3), (2, 3)), ((2, 1), (3,)), ((), (4,)), (None, (2,)), ((3,), None)])
    )
    x = (depth,) if x_batch is None else (*x_batch, *(rows, depth)[:: -1 if transpose_x else 1])
    y = (depth,) if y_batch is None else (*y_batch, *(depth, columns)[:: -1 if transpose_y else 1])
    g.outputs(g.matmul(g.input(*x), g.input(*y), transpose_x=transpose_x, transpose_y=transpose_y)).check()


@few
@given(st.data(), st.one_of(channels, st.just(150)), pairs(1, 4), layouts, st.sampled_from(["max", "avg"]))
def test_pooling(data, count, size, layout, kind):
    g = Graph()
    switches = {name: data.draw(st.booleans()) for name in ("ceil_mode", "exclusive")}
    switches |= data.draw(st.sampled_from([{}, {}, {"adaptive": True}, {"global_pooling": True}]))
    x, _ = image(g, data, count, layout)
    y = g.pool2d(x, size, pooling_type=kind, data_format=layout, **switches, **window(data))
    try:
        g.outputs(y).run(enabled=False)
    except OpError:
        assume(False)
    g.check()


@pytest.mark.parametrize("kind", ["max", "avg"])
def test_global_pooling_in_bands(kind):
    g = Graph()
    g.outputs(g.pool2d(g.input(2, 24, 45, 37), [1, 1], pooling_type=kind, adaptive=True)).check()


@few
@given(st.data(), channels, pairs(1, 30), st.sampled_from(["nearest", "bilinear", "bicubic"]), st.booleans())
def test_resize(data, count, size, method, corners):
    g = Graph()
    x, _ = image(g, data, count, "NCHW")
    finish(g, data, g.call(f"pd.{method}_interp", x, size, align_corners=corners, align_mode=0))


@few
@given(st.data(), shapes)
def test_softmax(data, shape):
    g = Graph()
    axis = data.draw(st.integers(-max(len(shape), 1), max(len(shape), 1) - 1))
    g.outputs(g.softmax(g.scale(g.input(*shape), 30.0), axis=axis)).check(atol=0)


@few
@given(st.data(), shapes.filter(len), st.booleans(), st.booleans())
def test_layer_norm(data, shape, scaled, shifted):
    g, axis = Graph(), data.draw(st.integers(0, len(shape) - 1))
    scale, bias = (g.weight(math.prod(shape[axis:])) if wanted else None for wanted in (scaled, shifted))
    g.outputs(g.call("pd.layer_norm", g.input(*shape), scale, bias, begin_norm_axis=axis)[0]).check(atol=1e-4)


@few
@given(st.data(), shapes)
def test_broadcast_chain(data, shape):
    g = Graph()

    def operand():
        dims = [dim if data.draw(st.booleans()) else 1 for dim in shape][data.draw(st.integers(0, len(shape))) :]
        perm = data.draw(st.permutations(range(len(dims))))
        return g.transpose(g.input(*[dims[perm.index(axis)] for axis in range(len(dims))]), perm=perm)

    g.outputs(g.tanh(g.subtract(g.multiply(g.add(g.input(*shape), operand()), operand()), operand()))).check()


@few
@given(st.data(), shapes.filter(len))
def test_views_and_copies(data, shape):
    g, axes = Graph(), st.integers(0, len(shape) - 1)
    x = g.transpose(g.relu(g.input(*shape)), perm=data.draw(st.permutations(range(len(shape)))))
    axis = data.draw(axes)
    x = g.concat([x, g.abs(x), g.sigmoid(x)], axis)
    x = g.slice(x, [data.draw(st.integers(-3, 2))], [data.draw(st.integers(1, 40))], axes=[axis])
    parts = g.elements(g.split_with_num(g.concat([x, g.square(x)], other := data.draw(axes)), other, num=2))
    x = g.stack(parts[::-1], axis=data.draw(axes))
    g.outputs(g.exp(g.flatten(x, start_axis=data.draw(axes), stop_axis=-1))).check()


@few
@given(st.data(), st.lists(st.sampled_from([2, 5, 19]), min_size=4, max_size=4))
def test_kernels_read_an_expanded_tensor(data, shape):
    g, kept = Graph(), data.draw(st.lists(st.booleans(), min_size=4, max_size=4))
    x = g.expand(g.relu(g.input(*[extent if keeps else 1 for extent, keeps in zip(shape, kept)])), shape)
    turned = g.transpose(x, perm=data.draw(st.permutations(range(4))))
    product, total = g.matmul(x, x, transpose_y=True), g.sum(x, [data.draw(st.integers(0, 3))])
    g.outputs(x, g.abs(turned), g.softmax(turned), product, total, g.concat([x, x], 1)).check()


@pytest.mark.parametrize(
    "name",
    [
        "abs",
        "erf",
        "exp",
        "gelu",
        "hardsigmoid",
        "hardswish",
        "leaky_relu",
        "relu",
        "relu6",
        "rsqrt",
        "sigmoid",
        "silu",
        "sqrt",
        "square",
        "swish",
        "tanh",
    ],
)
def test_formulas_over_the_whole_range(name):
    magnitudes = np.concatenate([np.linspace(0, 12, 3001), np.geomspace(1e-30, 1e37, 500), [np.inf, np.nan, 88.7, 103]])
    g = Graph()
    y = g.call(f"pd.{name}", g.input(values=np.concatenate([magnitudes, -magnitudes])))
    # These two subtract nearly equal numbers where they are close to 0.
    g.outputs(y).check(rtol=2e-6, atol=2e-6 if name in ("gelu", "hardswish", "hardsigmoid") else 1e-36)


def test_nan_and_infinity_reach_the_same_places():
    values = np.random.default_rng(0).standard_normal((1, 20, 9, 9))
    values[0, 3, 0, 0], values[0, 19, 5, 5], values[0, 7, 8, 2] = np.nan, np.inf, -np.inf
    g = Graph()
    x = g.input(values=values)
    results = [
        g.relu(g.conv2d(x, g.weight(5, 20, 1, 1))),
        g.depthwise_conv2d(x, g.weight(20, 1, 3, 3), groups=20, paddings=[1, 1]),
        g.pool2d(x, [2, 2], strides=[2, 2], ceil_mode=True),
        g.softmax(x),
        g.softmax(g.reshape(x, [2, -1]), axis=0),
    ]
    g.outputs(*results).check()


@few
@given(
    st.sampled_from([("LSTM", 4), ("GRU", 3), ("RNN_TANH", 1), ("RNN_RELU", 1)]), st.integers(1, 2), batches, channels
)
def test_recurrence(cell, directions, batch, hidden):
    g, (mode, gates) = Graph(), cell
    weights = g.weight(directions, hidden, gates * hidden, scale=hidden**-0.5), g.weight(directions, gates * hidden)
    state = [g.input(directions, batch, hidden) for _ in range(2 if mode == "LSTM" else 1)]
    g.outputs(
        g.call("pd.recurrence", g.input(5, batch, directions * gates * hidden), *weights, state, mode=mode)[0]
    ).check()
