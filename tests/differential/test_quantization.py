import itertools

import numpy as np
import pytest

from tests.differential.oracle import compare, compare_op
from tests.programs import Legacy, random

pytestmark = [pytest.mark.paddle, pytest.mark.parametrize("release", [1, 2, 3])]

# With a scale of 127 or 7, many of these lie exactly between two levels, and some beyond the last.
HALVES = np.concatenate([np.arange(-20, 20) / 2, [-140, -127.5, -127, 126.5, 127, 127.5, 130, 0]]).astype("float32")
X = HALVES.reshape(2, 3, 8)


def f32(*values):
    return np.array(values, "float32")


def settings(release, **more):
    choices = {"bit_length": [8, 4]} | ({"round_type": [None, 0, 1]} if release > 1 else {}) | more
    for values in itertools.product(*choices.values()):
        yield {name: value for name, value in zip(choices, values) if value is not None}


def test_abs_max(release):
    names = ["quantize", "channel_wise_quantize"]
    for name in names + [f"{name}_dequantize" for name in names if release > 1]:
        for attrs in settings(release, quant_axis=[0, 1] if "channel" in name and release > 1 else [None]):
            for x in (X.clip(-127, 127), X.clip(-7, 7), X * 0):
                compare_op(f"fake_{name}_abs_max", {"X": x}, ["Out", "OutScale"], release=release, **attrs)


@pytest.mark.parametrize("name", ["quantize", "quantize_dequantize"])
def test_moving_average(release, name):
    name = f"fake_{name}_moving_average_abs_max"
    for attrs in settings(release):
        legacy, scale = Legacy(release), f32(2 ** (attrs["bit_length"] - 1) - 1)
        scale = legacy.parameter(scale)
        out, _ = legacy.op(name, {"X": X, "InScale": scale}, {"Out": 1, "OutScale": scale}, is_test=True, **attrs)
        compare(legacy.fetch(out, scale))
    inputs = {"X": random(3, 4), "InScale": f32(1), "InAccum": f32(2), "InState": f32(1.5)}
    compare_op(name, inputs, ["Out", "OutScale", "OutState", "OutAccum"], release=release, moving_rate=0.8)


def test_observer_and_range(release):
    inputs = {"X": random(3, 4), "InAccum": f32(2), "InState": f32(1.5)}
    compare_op("moving_average_abs_max_scale", inputs, ["Out", "OutScale", "OutState", "OutAccum"], release=release)
    legacy = Legacy(release)
    scale = legacy.parameter(f32(127))
    out, _ = legacy.op(
        "fake_quantize_range_abs_max", {"X": X, "InScale": scale}, {"Out": 1, "OutScale": scale}, is_test=True
    )
    compare(legacy.fetch(out))


def test_dequantize(release):
    compare_op("fake_dequantize_max_abs", {"X": X, "Scale": f32(3)}, release=release, max_range=127.0)
    compare_op("dequantize_abs_max", {"X": X.astype("int8"), "Scale": f32(3)}, release=release, max_range=127.0)
    name = "fake_channel_wise_dequantize_max_abs"
    compare_op(name, {"X": X, "Scales": [f32(1, 2)]}, release=release, quant_bits=[4])
    compare_op(name, {"X": X, "Scales": [f32(1, 2, 3), f32(5)]}, release=release, quant_bits=[4, 8])
    if release > 1:
        compare_op(name, {"X": X, "Scales": [f32(1, 2, 3)]}, release=release, quant_axis=1)
        compare_op(name, {"X": X, "Scales": [random(8), f32(5)]}, release=release, quant_bits=[8, 8], x_num_col_dims=2)


@pytest.mark.parametrize("name", ["quantize_linear", "dequantize_linear"])
def test_linear(release, name):
    if release == 1:
        pytest.skip("1.8.5 has no such op")
    for attrs in settings(release, quant_axis=[-1, 0, 1], only_observer=[None, True], qmax=[None, 7]):
        scale = {-1: f32(127), 0: f32(7, 127), 1: f32(7, 0, 127)}[attrs["quant_axis"]]
        x = X.astype("int8") if name == "dequantize_linear" and attrs["bit_length"] == 4 else X
        compare_op(name, {"X": x, "Scale": scale, "ZeroPoint": scale * 0 + 3}, ["Y"], release=release, **attrs)
    if name == "quantize_linear":
        inputs = {"X": random(3, 4), "Scale": f32(1), "ZeroPoint": f32(0), "InAccum": f32(2), "InState": f32(1.5)}
        outputs = ["Y", "OutScale", "OutState", "OutAccum"]
        compare_op(name, inputs, outputs, release=release, quant_axis=-1, is_test=False, moving_rate=0.5)
