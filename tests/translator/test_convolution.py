import numpy as np
import pytest

from newir.support.errors import Error
from tests.programs import assert_same, random, run_op


def row(*values):
    return np.float32([[[values]]])


def convolve(op_type, x, weights, **attrs):
    return run_op(op_type, {"Input": x, "Filter": weights}, ["Output"], **attrs)


@pytest.mark.parametrize(
    ("attrs", "want"),
    [
        ({}, [21, 32]),
        ({"data_format": "AnyLayout"}, [21, 32]),
        ({"dilations": [1, 2]}, [31]),
        ({"paddings": [0, 0, 1, 0]}, [10, 21, 32]),
        ({"paddings": [3, 3], "padding_algorithm": "VALID"}, [21, 32]),
        ({"paddings": [3, 3], "dilations": [1, 2], "padding_algorithm": "SAME"}, [21, 32, 3]),
    ],
)
def test_padding(attrs, want):
    assert_same(convolve("conv2d", row(1, 2, 3), row(1, 10), **attrs), row(*want))


@pytest.mark.parametrize(
    ("attrs", "want"),
    [
        ({}, [1, 10, 102, 20, 200]),
        ({"paddings": [0, 1]}, [10, 102, 20]),
        ({"paddings": [0, 1], "output_padding": [0, 1]}, [10, 102, 20, 200]),
        ({"output_size": [1, 6]}, [1, 10, 102, 20, 200, 0]),
    ],
)
@pytest.mark.parametrize("op_type", ["conv2d_transpose", "depthwise_conv2d_transpose"])
def test_transposed(op_type, attrs, want):
    assert_same(convolve(op_type, row(1, 2), row(1, 10, 100), strides=[1, 2], **attrs), row(*want))


def test_volumes():
    x, weights = np.float32([1, 2, 3]).reshape(1, 1, 3, 1, 1), np.float32([1, 10]).reshape(1, 1, 2, 1, 1)
    assert_same(convolve("conv3d", x, weights), np.float32([21, 32]).reshape(1, 1, 2, 1, 1))
    assert_same(convolve("conv3d_transpose", x, weights), np.float32([1, 12, 23, 30]).reshape(1, 1, 4, 1, 1))


def test_an_empty_batch():
    assert convolve("conv2d", random(0, 2, 4, 4), random(3, 2, 2, 2)).shape == (0, 3, 3, 3)


def test_deformable_with_no_offset_is_plain():
    x, weights, attrs = random(2, 4, 5, 5), random(6, 2, 2, 3), {"groups": 2, "strides": [2, 1], "paddings": [1, 0]}
    inputs = {"Input": x, "Filter": weights, "Offset": np.zeros((2, 24, 3, 3), "float32")}
    out = run_op("deformable_conv_v1", inputs, ["Output"], deformable_groups=2, **attrs)
    assert_same(out, convolve("conv2d", x, weights, **attrs))


def test_deformable_moves_and_scales_each_tap():
    offset = np.float32([[[[0, 0.5, 0]], [[0.25, 0, 1]]]])
    inputs = {"Input": row(4, 8, 16), "Filter": row(1), "Offset": offset, "Mask": row(2, 1, 1)}
    assert_same(run_op("deformable_conv", inputs, ["Output"]), row(10, 4, 0))


@pytest.mark.parametrize(
    ("op_type", "attrs", "message"),
    [
        ("conv2d", {"groups": 2}, "groups"),
        ("conv2d", {"strides": [0, 1]}, "positive"),
        ("conv2d", {"fuse_activation": "relu"}, "fuse_activation"),
        ("conv2d_transpose", {"output_size": [1, 9]}, "output_size"),
    ],
)
def test_refusals(op_type, attrs, message):
    with pytest.raises(Error, match=message):
        convolve(op_type, row(1, 2, 3), row(1, 10), **attrs)
