import numpy as np
import pytest

from newir.support.errors import Error
from tests.programs import assert_same, run_op

LOWEST = np.finfo("float32").min


def row(*values, dtype="float32"):
    return np.array([[[values]]], dtype)


def pool_row(pooling_type, size, stride=1, padding=0, **attrs):
    attrs = {"ksize": [1, size], "strides": [1, stride], "paddings": [0, padding]} | attrs
    return run_op("pool2d", {"X": row(2, 4, 6, 8, 10)}, pooling_type=pooling_type, **attrs)


def test_padding_is_left_out_of_an_average_by_default():
    assert_same(pool_row("avg", 3, 2, 1), row(3, 6, 9))
    assert_same(pool_row("avg", 3, 2, 1, exclusive=False), row(2, 6, 6))


@pytest.mark.parametrize(("release", "last"), [(1, 5), (2, 10), (3, 10)])
def test_the_divisor_of_an_overhanging_window(release, last):
    assert_same(pool_row("avg", 2, 2, ceil_mode=True, exclusive=False, release=release), row(3, 7, last))


def test_a_window_with_no_pixel_is_kept():
    assert_same(pool_row("max", 2, 2, 1, ceil_mode=True), row(2, 6, 10, LOWEST))
    assert_same(pool_row("avg", 2, 2, 1, ceil_mode=True), row(2, 5, 9, np.nan))
    assert_same(pool_row("avg", 1, 3, ceil_mode=True), row(2, 8, 0))


def test_same_puts_the_odd_pixel_last():
    assert_same(pool_row("max", 2, 2, 9, padding_algorithm="SAME"), row(4, 8, 10))


def test_adaptive_and_global_averages():
    assert_same(pool_row("avg", 2, adaptive=True), row(4, 8))
    assert_same(pool_row("avg", 2, 1, 1, global_pooling=True), row(6))
    assert_same(pool_row("avg", 2, adaptive=True, global_pooling=True), row(2, 4, 6, 8, 10))


@pytest.mark.parametrize("release", [1, 2, 3])
def test_adaptive_max_slides_a_window_of_the_output_size(release):
    assert_same(pool_row("max", 2, adaptive=True, release=release), row(4, 6))
    assert_same(pool_row("max", 3, 3, adaptive=True, release=release), row(6, 10, LOWEST))


def test_pool3d():
    x = np.arange(8, dtype="float32").reshape(1, 2, 2, 2, 1)
    out = run_op("pool3d", {"X": x}, pooling_type="avg", ksize=[2, 1, 2], data_format="NDHWC")
    assert_same(out, np.float32([2.5, 4.5]).reshape(1, 1, 2, 1, 1))


@pytest.mark.parametrize(
    ("attrs", "maxima", "indices"),
    [
        ({"ksize": [2, 2]}, [5, 5], [1, 1]),
        ({"ksize": [2, 2], "strides": [3, 2], "paddings": [1, 1]}, [0, 5], [0, 1]),
        ({"ksize": [1, 3], "adaptive": True}, [5, 5, 4], [3, 1, 5]),
        ({"ksize": [1, 1], "global_pooling": True}, [5], [1]),
    ],
)
def test_the_first_maximum_gives_the_index(attrs, maxima, indices):
    found = run_op("max_pool2d_with_index", {"X": np.float32([[[[0, 5, 2], [5, 1, 4]]]])}, ["Out", "Mask"], **attrs)
    assert_same(found, [row(*maxima), row(*indices, dtype="int32")])


def test_unpool():
    attrs = {"ksize": [1, 2], "strides": [1, 2], "unpooling_type": "max"}
    inputs = {"X": row(7, 8), "Indices": row(1, 2, dtype="int32")}
    assert_same(run_op("unpool", inputs, release=1, **attrs), row(0, 7, 8, 0))
    assert_same(run_op("unpool", inputs, output_size=[1, 5], **attrs), row(0, 7, 8, 0, 0))
    with pytest.raises(Error, match="index 2 is outside the range"):
        run_op("unpool", inputs, output_size=[1, 2], **attrs)


def test_spp():
    out = run_op("spp", {"X": np.float32([[[[1, 2], [3, 6]]]])}, pyramid_height=2, pooling_type="avg")
    assert_same(out, np.float32([[3, 1, 2, 3, 6]]))


def test_a_window_that_does_not_fit_is_refused():
    with pytest.raises(Error, match="does not fit"):
        pool_row("max", 7)
