"""Padding, shuffles and patches."""

import numpy as np
import pytest

from newir.support.errors import Error
from tests.programs import assert_same, random, run_op

ROW = np.int64([[[[1, 2, 3]]]])


def count(*shape):
    return np.arange(np.prod(shape), dtype="float32").reshape(shape)


@pytest.mark.parametrize(
    ("mode", "want"),
    [
        ("constant", [9, 9, 1, 2, 3, 9]),
        ("reflect", [3, 2, 1, 2, 3, 2]),
        ("replicate", [1, 1, 1, 2, 3, 3]),
        ("circular", [2, 3, 1, 2, 3, 1]),
    ],
)
def test_pad3d_starts_from_the_last_axis(mode, want):
    out = run_op("pad3d", {"X": ROW[None]}, paddings=[2, 1, 0, 0, 0, 0], mode=mode, value=9.5)
    assert_same(out, np.int64([[[[want]]]]))


def test_a_negative_padding_crops():
    out = run_op("pad3d", {"X": ROW[None], "Paddings": np.int32([-1, 1, 0, 0, 0, 0])}, paddings=[5] * 6)
    assert_same(out, np.int64([[[[[2, 3, 0]]]]]))


@pytest.mark.parametrize("fed", [False, True])
def test_pad2d_starts_from_the_top(fed):
    inputs, paddings = (
        {"X": ROW} | ({"Paddings": np.int32([1, 0, 0, 2])} if fed else {}),
        [0] * 4 if fed else [1, 0, 0, 2],
    )
    out = run_op("pad2d", inputs, release=1, paddings=paddings, mode="edge")
    assert_same(out, np.int64([[[[1, 2, 3, 3, 3]] * 2]]))


def test_pad_starts_from_the_first_axis():
    want = np.float32([[7, 7, 7], [0, 1, 7]])
    assert_same(run_op("pad", {"X": count(1, 2)}, paddings=[1, 0, 0, 1], pad_value=7.0), want)
    assert_same(run_op("pad_constant_like", {"X": want, "Y": count(1, 2)}, pad_value=7.0), want[::-1])


def test_pixel_shuffle_and_back():
    x, shuffled = count(1, 4, 1, 2), np.float32([[[[0, 2, 1, 3], [4, 6, 5, 7]]]])
    assert_same(run_op("pixel_shuffle", {"X": x}, upscale_factor=2), shuffled)
    assert_same(run_op("pixel_unshuffle", {"X": shuffled}, downscale_factor=2), x)


def test_space_to_depth_is_darknet_reorg():
    want = np.float32([0, 4, 1, 5, 8, 12, 9, 13, 2, 6, 3, 7, 10, 14, 11, 15]).reshape(1, 16, 1, 1)
    assert_same(run_op("space_to_depth", {"X": count(1, 4, 2, 2)}, release=1), want)


def test_channel_shuffles():
    want = np.float32([[[[0, 3, 1, 4, 2, 5]]]])
    assert_same(run_op("channel_shuffle", {"X": count(1, 1, 1, 6)}, groups=2, data_format="NHWC"), want)
    assert_same(run_op("shuffle_channel", {"X": count(1, 6, 1, 1)}, group=2), want.reshape(1, 6, 1, 1))


def test_temporal_shift():
    out = run_op("temporal_shift", {"X": count(2, 4, 1, 1) + 1}, seg_num=2)
    assert_same(out, np.float32([[0, 6, 3, 4], [1, 0, 7, 8]])[..., None, None])


def test_patches_pad_top_left_bottom_right():
    x, columns = ROW.astype("float32"), np.float32([[[0, 1, 2], [1, 2, 3]]])
    window = {"kernel_sizes": [1, 2], "strides": [1, 1], "paddings": [0, 1, 0, 0], "dilations": [1, 1]}
    assert_same(run_op("unfold", {"X": x}, ["Y"], **window), columns)
    assert_same(run_op("im2sequence", {"X": x}, kernels=[1, 2], paddings=[0, 1, 0, 0]), columns[0].T)
    assert_same(run_op("fold", {"X": columns}, ["Y"], output_sizes=[1, 3], **window), np.float32([[[[2, 4, 3]]]]))


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "message"),
    [
        ("pad", {}, {"paddings": [1, 1]}, "8 numbers"),
        ("pad2d", {}, {"paddings": [2, 0, 0, 0], "mode": "reflect"}, "smaller"),
        ("pixel_shuffle", {}, {"upscale_factor": 2}, "cannot be divided"),
        ("temporal_shift", {}, {"seg_num": 2}, "cannot be divided"),
        ("im2sequence", {"Y": random(1, 3)}, {"kernels": [1, 1]}, "sizes"),
    ],
)
def test_refusals(op_type, inputs, attrs, message):
    with pytest.raises(Error, match=message):
        run_op(op_type, {"X": random(1, 3, 2, 2), **inputs}, **attrs)
