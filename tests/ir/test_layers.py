"""Layers that only Paddle 3's programs hold, so no legacy op reaches them."""

import numpy as np
import pytest

from newir.ir.runtime.expansion import evaluator
from newir.ir.schema import OPS
from newir.support.errors import OpError
from tests.programs import assert_same


def row(*values, dtype="float32"):
    return np.array([[[values]]], dtype)


def run(name, *operands, **attrs):
    return evaluator(OPS[name], OPS[name].complete(attrs), len(operands))(operands)


def test_antialiasing_stretches_the_filter_and_leaves_out_what_is_outside():
    # The weights are 1, 3, 3 and 1, of which an outer one falls off the image.
    out = run("pd.interp_antialias", row(7, 0, 14, 0), None, None, None, out_h=1, out_w=2, align_corners=False)
    assert_same(out, [row(5, 6)])


@pytest.mark.parametrize(("norm_type", "want"), [(1, -1), (2, 5), (np.inf, 3)])
def test_lp_pool_keeps_signs(norm_type, want):
    out = run("pd.lp_pool2d", row(3, -4), np.int64([1, 2]), strides=[1, 1], paddings=[0, 0], norm_type=norm_type)
    assert_same(out, [row(want)])


@pytest.mark.parametrize(("size", "indices"), [(0, [1, 3, 6]), (2, [1, 3, 6]), (3, [2, 4, 6])])
def test_fractional_max_pool(size, indices):
    found = run("pd.fractional_max_pool2d", row(*range(7)), output_size=[1, 3], kernel_size=[1, size], random_u=0.1)
    assert_same(found, [row(*indices), row(*indices, dtype="int32")])


def test_fractional_max_pool_refuses_a_random_phase():
    with pytest.raises(OpError, match="random_u"):
        run("pd.fractional_max_pool2d", row(1, 2), output_size=[1, 1], random_u=0)


def test_rms_norm():
    found = run("pd.rms_norm", np.float32([[1, -7]]), np.float32([5, 10]), normalized_shape=[2])
    assert_same(found, [np.float32([[1, -14]]), np.float32([0.2])])
