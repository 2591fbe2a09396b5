"""Integer kernels give exactly what the simulated quantisers do, with each inner step."""

import numpy as np
import pytest

import newir
from newir.executor.compiler import precision
from newir.executor.dialect import kernel_name
from tests.precision.graphs import Quantized
from tests.programs import Legacy, assert_same, random

#: No processor pairs the last two, so that is sure to be the portable form.
STEPS = [("avx512+vnni", "u8"), ("avx2", "i16"), ("neon+dotprod", "i8"), ("sse2", "u8")]


@pytest.fixture(params=STEPS, ids="-".join)
def dot(request, use_target, monkeypatch):
    target, dot = request.param
    use_target(target)
    if target == "sse2":
        monkeypatch.setattr(precision, "integer_dot", lambda target: dot)
    return dot


def test_convolutions(dot):
    """Odd depths and widths, groups, padding, a residual, and a pool of levels."""
    g = Quantized()
    x = g.conv2d(g.rounded(g.image(2, 3, 13, 9, free=[0, 2])), g.levels(20, 3, 3, 3), paddings=[1, 2], strides=[1, 2])
    x = g.rounded(g.pool2d(g.relu(x), [3, 3], strides=[2, 1], paddings=[1, 1]))
    y = g.rounded(g.conv2d(x, g.levels(6, 10, 2, 1), groups=2, padding_algorithm="SAME"), round_type=1)
    z = g.rounded(g.add(g.conv2d(y, g.levels(20, 6, 1, 1)), x))
    g.outputs(z, g.conv2d(z, g.levels(5, 20, 1, 1))).check_exactly()
    assert g.dots() == {dot}
    assert "cpu.pool" in g.kernels()


def test_one_channel_past_a_whole_vector_is_stored_alone(use_target):
    """With groups, the neighbour that a wider store would spoil has been written already."""
    use_target("avx512")
    g = Quantized()
    x = g.rounded(g.conv2d(g.rounded(g.image(1, 4, 3, 3)), g.levels(34, 2, 1, 1), groups=2))
    g.outputs(x, g.conv2d(x, g.levels(4, 34, 1, 1))).check_exactly()


def test_depthwise(dot):
    g = Quantized()
    x = g.rounded(g.image(1, 19, 7, 27))
    x = g.rounded(g.depthwise_conv2d(x, g.levels(19, 1, 3, 3), groups=19, paddings=[1, 1]))
    y = g.depthwise_conv2d(x, g.levels(19, 1, 5, 2), groups=19, paddings=[3, 0], strides=[1, 2], dilations=[2, 1])
    tall = g.depthwise_conv2d(x, g.levels(19, 1, 51, 1), groups=19, paddings=[25, 0])
    g.outputs(y, tall).check_exactly()
    assert g.dots() == {dot}


@pytest.mark.parametrize(
    ("channels", "window", "attrs"),
    [
        (3, (3, 3), {"strides": [2, 2], "paddings": [1, 1]}),
        (1, (2, 7), {"paddings": [3, 0, 20, 1]}),
        (4, (3, 2), {"dilations": [2, 3], "paddings": [0, 2], "data_format": "NHWC"}),
    ],
)
def test_a_first_layer_reads_planes_of_levels(dot, channels, window, attrs):
    g = Quantized()
    shape = (2, 7, 37, channels) if "data_format" in attrs else (2, channels, 7, 37)
    g.outputs(g.conv2d(g.rounded(g.image(*shape, free=[0, 2])), g.levels(70, channels, *window), **attrs))
    g.check_exactly()
    assert g.dots() == {dot} and "cpu.stem" in g.kernels()


def test_small_groups(dot):
    g = Quantized()
    g.outputs(g.conv2d(g.rounded(g.image(2, 22, 5, 11)), g.levels(22, 2, 3, 3), groups=11, paddings=[1, 1]))
    g.check_exactly()
    assert g.dots() == {dot} and "cpu.depthwise" in g.kernels()


def test_a_concat_joins_levels(dot):
    """One part comes from a resize, one from a layer, and one is also needed in float32."""
    g = Quantized()
    small = g.conv2d(g.rounded(g.image(2, 8, 3, 4)), g.levels(5, 8, 1, 1))
    x = g.rounded(g.image(2, 8, 6, 8))
    shared = g.conv2d(x, g.levels(3, 8, 1, 1))
    parts = [g.nearest_interp(small, None, None, None, out_h=6, out_w=8), g.conv2d(x, g.levels(17, 8, 1, 1)), shared]
    stretch, shift = (g.stored(np.float32(each).reshape(-1, 1, 1)) for each in (2.0 ** (np.arange(25) % 3), range(25)))
    joined = g.add(g.multiply(g.concat(parts, 1), stretch), shift)
    g.outputs(shared, g.conv2d(g.rounded(joined), g.levels(4, 25, 1, 1))).check_exactly()


def test_products(dot):
    """The last has an epilogue that is too long to write for each register."""
    g = Quantized()
    x = g.rounded(g.matmul(g.rounded(g.image(2, 7, 37)), g.levels(37, 72, axis=1)))
    y = g.matmul(g.reshape(x, [14, 72]), g.levels(7, 72), transpose_y=True)
    for step in range(8):
        y = g.abs(g.subtract(y, step))
    g.outputs(g.matmul(g.rounded(y), g.levels(7, 3, axis=1))).check_exactly()
    assert g.dots() == {dot}


@pytest.mark.parametrize(
    ("round_type", "want"), [(0, [0, 0, 2, -2, -2, 127, -128, 127]), (1, [0, 1, 2, -2, -3, 127, -127, 127])]
)
def test_rounding_is_paddles(round_type, want):
    g = Quantized()
    x = g.rounded(
        g.input(8, 1, values=[[0.49999997], [0.5], [1.5], [-1.5], [-2.5], [1e20], [-200], [np.inf]]), round_type
    )
    one = g.call("pd.dequantize_linear", g.stored(np.int8([[1]])), g.stored(np.float32([127])))[0]
    assert g.outputs(g.matmul(x, one)).run()[0].ravel().tolist() == want


def test_scales_along_the_depth_keep_a_product_in_float32():
    g = Quantized()
    g.outputs(g.matmul(g.rounded(g.image(3, 8)), g.levels(8, 5, axis=0))).check_exactly()
    assert g.dots() == {"f32"}


X, WEIGHT = random(2, 4, 5, 5), random(6, 4, 3, 3)
SCALES = np.abs(WEIGHT).max(axis=(1, 2, 3))
LEVELS = np.rint(WEIGHT / SCALES.reshape(-1, 1, 1, 1) * 127)


def fake(legacy, x, scale):
    inputs = {"X": x, "InScale": scale}
    x = legacy.op("fake_quantize_dequantize_moving_average_abs_max", inputs, is_test=True)
    outputs = {"Out": 1, "OutScale": legacy.parameter(SCALES)}
    weight, _ = legacy.op("fake_channel_wise_quantize_dequantize_abs_max", {"X": legacy.parameter(WEIGHT)}, outputs)
    return legacy.op("conv2d", {"Input": x, "Filter": weight}, ["Output"])


def frozen(legacy, x, scale, levels=LEVELS):
    x = legacy.op("fake_quantize_range_abs_max", {"X": x, "InScale": scale}, is_test=True)
    sums = legacy.op("conv2d", {"Input": x, "Filter": legacy.parameter(levels)}, ["Output"])
    inputs = {"X": sums, "Scales": [legacy.parameter(SCALES), scale]}
    return legacy.op("fake_channel_wise_dequantize_max_abs", inputs, quant_bits=[8, 8])


def linear(legacy, x, scale, stored=WEIGHT):
    def op(name, x, scale, axis):
        return legacy.op(name, {"X": x, "Scale": scale}, ["Y"], quant_axis=axis)

    x = op("dequantize_linear", op("quantize_linear", x, scale, -1), scale, -1)
    weight, scales = legacy.parameter(stored), legacy.parameter(SCALES)
    weight = op("quantize_linear", weight, scales, 0) if stored is WEIGHT else weight
    return legacy.op("conv2d", {"Input": x, "Filter": op("dequantize_linear", weight, scales, 0)}, ["Output"])


def saved(form, *arguments, scale=4):
    legacy = Legacy()
    return legacy.fetch(form(legacy, legacy.feed(X), legacy.parameter(np.float32([scale])), *arguments))


def integer_launches(model):
    return sum(
        op.name == "kernel.launch" and "f" in op.attrs and op.attrs["f"].dot != "f32" for op in model.lowered.walk()
    )


@pytest.mark.parametrize("form", [[fake], [frozen], [linear], [linear, LEVELS], [linear, LEVELS.astype("int8")]])
def test_each_form_runs_in_integers(form, use_target):
    use_target("avx2")
    legacy = saved(*form)
    assert_same(legacy.run(), saved(linear).run())
    model = legacy.load()
    assert integer_launches(model) == 1
    assert "builtin.set_parameter" not in map(kernel_name, model.lowered.walk())


@pytest.mark.parametrize("form", [frozen, linear])
@pytest.mark.parametrize("weights", [LEVELS + 0.25, LEVELS * 2])
def test_stored_weights_that_are_not_levels_stay_floats(form, weights):
    legacy = saved(form, weights)
    legacy.run()
    assert integer_launches(legacy.load()) == 0


def test_a_negative_scale_is_refused(use_target):
    use_target("avx2")
    with pytest.raises(newir.Error, match="scale cannot be negative"):
        saved(linear, scale=-4).load()
