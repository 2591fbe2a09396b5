"""The kernels that only the CPU has for particular shapes and chains of ops."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from newir.executor.compiler.fusion import winograd
from newir.kernels.cpu.target import TARGETS
from newir.kernels.cpu.tile import filter_tiling
from newir.kernels.windows import Filter
from newir.support.errors import OpError
from tests.graphs import Graph
from tests.kernels.test_against_reference import finish, image, pairs, window
from tests.programs import assert_same, random

pytestmark = pytest.mark.usefixtures("target")
few = settings(max_examples=max(settings.default.max_examples // 6, 1))  # each example compiles, for each target


def fits(shape, size, attrs):
    """Whether the window has a position in the image."""
    top, bottom, left, right = attrs["paddings"] if attrs.get("padding_algorithm") != "VALID" else (0, 0, 0, 0)
    spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(size, attrs.get("dilations", (1, 1)))]
    return shape[2] + top + bottom >= spans[0] and shape[3] + left + right >= spans[1]


@few
@given(st.data(), st.sampled_from([8, 17, 64, 150]), st.sampled_from([9, 64, 100]), pairs(1, 7), pairs(1, 2))
def test_winograd_on_any_window_and_tile(data, inputs, outputs, size, dilations):
    tile = data.draw(st.sampled_from([(1, 2), (1, 4), (2, 1), (2, 2), (2, 4), (4, 2), (4, 4)]))
    strides = [1 if along > 1 else data.draw(st.integers(1, 2)) for along in tile]
    attrs = {"paddings": data.draw(st.tuples(*[st.integers(2, 6)] * 4)), "strides": strides, "dilations": dilations}
    g = Graph()
    x, shape = image(g, data, inputs, "NCHW")
    assume(fits(shape, size, attrs))
    y = g.conv2d(x, g.weight(outputs, inputs, *size, scale=(inputs * size[0] * size[1]) ** -0.5), **attrs)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "best_tile", lambda *_: tile)
        finish(g, data, y, atol=2e-4)
        assert "cpu.winograd" in g.kernels()


def test_without_winograd_a_huge_pixel_spoils_only_the_outputs_that_see_it():
    g, pixels = Graph(), random(1, 32, 24, 24)
    pixels[0, :, 9, 9] = 1e8
    g.outputs(g.conv2d(g.input(values=pixels), g.weight(32, 32, 3, 3, scale=0.06), paddings=[1, 1]))
    (want,), (direct,), (tiled,) = g.run(enabled=False), g.run(winograd=False), g.run()
    assert_same([direct[..., 11:, :]], [want[..., 11:, :]])
    assert np.abs(tiled - want)[..., 11:, :].max() > 0.1


@few
@given(st.data(), st.sampled_from([16, 21, 64]), st.integers(1, 2), pairs(1, 4), pairs(1, 2))
def test_few_outputs(data, inputs, outputs, size, dilations):
    g, attrs = Graph(), {"dilations": dilations, **window(data)}
    x, shape = image(g, data, inputs, "NCHW")
    assume(fits(shape, size, attrs))
    finish(g, data, g.conv2d(x, g.weight(outputs, inputs, *size, scale=0.1), **attrs), atol=1e-4)
    assert "cpu.narrow" in g.kernels()


@pytest.mark.parametrize("outputs", [3, 4])
def test_few_outputs_on_a_long_row(outputs):
    g = Graph()
    g.outputs(g.conv2d(g.input(2, 32, 2, 530), g.weight(outputs, 32, 3, 3, scale=0.1), paddings=[1, 1])).check(
        atol=1e-4
    )


@few
@given(st.data(), st.sampled_from([2, 4, 8, 16]), st.integers(2, 9), pairs(1, 3))
def test_small_groups(data, members, groups, size):
    g, attrs = Graph(), window(data)
    x, shape = image(g, data, members * groups, "NCHW")
    assume(fits(shape, size, attrs))
    finish(g, data, g.conv2d(x, g.weight(members * groups, members, *size, scale=0.2), groups=groups, **attrs))


@few
@given(st.data(), st.sampled_from([1, 5, 26, 64]), st.sampled_from([3, 32, 40]), st.booleans())
def test_attention(data, depth, features, transposes):
    batch, rows, count = (data.draw(st.sampled_from(each)) for each in ([1, 2], [1, 7, 13, 110], [1, 16, 33, 70]))
    g = Graph()

    def heads(length, size):
        return g.transpose(g.input(batch, length, 3, size, free=(0, 1)), perm=[0, 2, 1, 3])

    queries, keys, values = g.scale(heads(rows, depth), 0.3), heads(count, depth), heads(count, features)
    keys = keys if transposes else g.transpose(keys, perm=[0, 1, 3, 2])
    scores = g.matmul(queries, keys, transpose_y=transposes)
    mask_shape = data.draw(st.sampled_from([(batch, 1, 1, count), (3, rows, count), (rows, 1)]))
    mask = g.input(values=random(*mask_shape) > 0.5, dtype="bool", free=range(len(mask_shape)))
    adjusted = data.draw(
        st.sampled_from([scores, g.add(scores, g.scale(g.cast(mask, dtype=np.dtype("float32")), -1e4))])
    )
    g.outputs(g.transpose(g.matmul(g.softmax(adjusted, axis=-1), values), perm=[0, 2, 1, 3])).check(1e-3, 2e-3)
    assert "cpu.attention" in g.kernels() and "cpu.softmax" not in g.kernels()


def test_attention_to_no_keys_is_zero():
    g = Graph()
    queries, keys, values = g.input(2, 3, 8), g.input(2, 0, 8, free=[1]), g.input(2, 0, 5, free=[1])
    (got,) = g.outputs(g.matmul(g.softmax(g.matmul(queries, keys, transpose_y=True), axis=-1), values)).run()
    assert_same([got], [np.zeros((2, 3, 5), "float32")], 0, 0)


@few
@given(st.data(), st.sampled_from([1, 2, 19, 48]), st.sampled_from(["nearest", "bilinear", "bicubic"]), st.booleans())
def test_resize_and_argmax_give_the_bits_of_the_two_apart(data, classes, method, keepdims):
    g = Graph()
    x, shape = image(g, data, classes, "NCHW")
    size = data.draw(pairs(1, 70) | st.just(shape[2:]))
    large = g.call(f"pd.{method}_interp", x, list(size), None, None, interp_method=method)
    g.outputs(g.argmax(large, 1, keepdims=keepdims))
    assert "cpu.resize" not in g.kernels()
    fused = g.run(threads=3)
    g.fetch(large, name="large", col=1)
    assert_same(fused, g.run()[:1], 0, 0)


@pytest.mark.parametrize("batch", [1, 7, 26])
def test_sequences_of_different_lengths_step_together(batch):
    g = Graph()
    lengths = g.input(values=np.arange(batch) * 5 % 7, dtype="int64")
    state = [g.input(2, batch, 21), g.input(2, batch, 21)]
    operands = g.input(6, batch, 2 * 84), g.weight(2, 21, 84, scale=0.2), g.weight(2, 84), state, lengths
    out, last = g.call("pd.recurrence", *operands, mode="LSTM")
    g.outputs(out, *g.elements(last)).check()


def test_a_chain_of_concats_shares_one_buffer():
    g = Graph()
    x = g.tanh(g.input(2, 9, 9, 16, free=(0, 1, 2)))
    for channels in (16, 20, 24):
        grown = g.conv2d(g.relu(x), g.weight(4, channels, 1, 1, scale=0.2), data_format="NHWC")
        x = g.concat([x, grown], 3)
    g.outputs(x).check()
    assert 'formula = "x0", steps' not in str(g.lowered())


@pytest.mark.parametrize("dtype", ["float32", "int64", "bool"])
def test_a_long_row_of_indices_is_gathered_by_vectors(dtype):
    g = Graph()
    x = g.input(values=random(3, 9) > 0 if dtype == "bool" else random(3, 9) * 9, dtype=dtype, free=[0])
    g.outputs(g.gather(x, g.input(values=np.arange(45) % 18 - 9, dtype="int64"), 1)).check(0, 0)
    g.feed["x1"] = np.arange(45) // 44 * 9
    with pytest.raises(OpError, match="the index 9 is outside"):
        g.run()


@pytest.mark.parametrize("lengths", [[2, 0, 5], [0, 0], []])
@pytest.mark.parametrize("marker", [False, True])
def test_offsets_from_lengths(lengths, marker):
    g = Graph()
    g.outputs(g.call("lod.from_lengths", g.input(values=lengths, dtype="int32", free=[0]), marker=marker)).check(0, 0)


@pytest.mark.parametrize(("inputs", "outputs"), [(24, 8), (18, 12), (48, 12), (32, 16), (96, 18), (64, 24), (120, 40)])
def test_a_narrow_panel_is_folded(target, inputs, outputs):
    """Directly, by Winograd's tiles, in stages, in groups, and with weights that are packed on every run."""
    assert target != "avx512" or filter_tiling(Filter(inputs, outputs), TARGETS[target]).fold > 1
    g = Graph()
    x = g.input(1, inputs, 14, 13)
    changing = g.scale(g.input(outputs, inputs, 3, 3), 0.1)
    g.outputs(
        g.relu(g.conv2d(x, g.weight(outputs, inputs, 1, 1, scale=0.2))),
        g.conv2d(x, g.weight(outputs, inputs, 3, 3, scale=0.1), paddings=[1, 1]),
        g.conv2d(x, g.weight(outputs, inputs, 7, 7, scale=0.03), strides=[3, 3]),
        g.conv2d(g.concat([x, x], 1), g.weight(2 * outputs, inputs, 1, 1, scale=0.2), groups=2),
        g.conv2d(x, changing),
        g.conv2d(x, changing, strides=[2, 2]),
    ).check(atol=2e-4)


@pytest.mark.parametrize(
    ("outputs", "strides", "size"), [(1, (2, 2), 1), (3, (2, 2), 2), (1, (4, 3), 2), (3, (3, 1), 1)]
)
def test_the_phases_of_a_few_channels_are_shuffled(outputs, strides, size):
    g = Graph()
    filter = g.weight(6, outputs, size * strides[0], size * strides[1])
    y = g.conv2d_transpose(g.input(2, 6, 3, 21, free=(0, 2, 3)), filter, strides=strides, paddings=[size - 1, 0])
    g.outputs(g.sigmoid(y)).check()
    assert "cpu.spread_phases" in g.kernels()


@pytest.mark.parametrize("batch", [1, 3])
def test_squeeze_and_excite_after_a_convolution_that_widens(batch):
    g = Graph()
    x = g.relu(g.conv2d(g.input(batch, 3, 5, 7, free=(0, 2, 3)), g.weight(8, 3, 1, 1)))
    wide = g.add(g.conv2d(x, g.weight(32, 8, 1, 1)), g.weight(32, 1, 1))
    gates = g.sigmoid(g.pool2d(wide, [1, 1], pooling_type="avg", adaptive=True))
    g.outputs(g.relu(g.add(g.multiply(wide, gates), g.input(batch, 32, 5, 7, free=(0, 2, 3))))).check()
    launches = [op for op in g.lowered().walk() if op.attrs.get("kernel") == "cpu.reduce_across"]
    assert {op.inputs[0].type.shape[-1] for op in launches} == {8}
