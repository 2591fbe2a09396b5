import numpy as np
import pytest

from newir.support.errors import Error
from tests.programs import assert_same, random, run_op

f32 = np.float32
COLUMN = f32([[1], [5]])  # its mean is 3 and its biased variance 4
STORED = {"Mean": f32([1]), "Variance": f32([16]), "Scale": f32([2]), "Bias": f32([-1])}


@pytest.mark.parametrize("op_type", ["batch_norm", "sync_batch_norm"])
@pytest.mark.parametrize(
    ("attrs", "stored"),
    [
        ({}, False),
        ({"is_test": True}, True),
        ({"use_global_stats": True}, True),
        ({"is_test": True, "trainable_statistics": True}, False),
    ],
)
def test_which_statistics_batch_norm_uses(op_type, attrs, stored):
    found = run_op(op_type, {"X": COLUMN, **STORED}, ["Y", "MeanOut", "VarianceOut"], momentum=0.75, **attrs)
    want = ([[-1], [1]], [1], [16]) if stored else ([[-3], [1]], [1.5], [13])
    assert_same(found, list(map(f32, want)))


def test_a_batch_of_one_value_passes_through():
    assert_same(run_op("batch_norm", {"X": f32([[7]]), **STORED}, ["Y", "MeanOut"]), [f32([[7]]), f32([1])])


@pytest.mark.parametrize(("activation", "low"), [("", -1), ("leaky_relu", -0.5), ("elu", 0.5 * np.expm1(-1))])
def test_inplace_abn(activation, low):
    out = run_op(
        "inplace_abn", {"X": COLUMN, **STORED}, ["Y"], release=1, is_test=True, activation=activation, alpha=0.5
    )
    assert_same(out, f32([[low], [1]]))


@pytest.mark.parametrize(("release", "shape"), [(1, (2,)), (2, (1, 2))])
def test_the_shape_of_layer_norm_statistics(release, shape):
    found = run_op("layer_norm", {"X": f32([[[1, 5], [0, 2]]])}, ["Y", "Mean"], release=release, begin_norm_axis=2)
    assert_same(found, [f32([[[-1, 1], [-1, 1]]]), f32([3, 1]).reshape(shape)])


def test_layer_norm_covers_all_axes_but_the_first_by_default():
    assert_same(run_op("layer_norm", {"X": f32([[[1, 1], [5, 5]]])}, ["Y"]), f32([[[-1, -1], [1, 1]]]))


def test_group_norm():
    inputs = {"X": f32([[[1, 5, 0, 2]]]), "Scale": f32([1, 2, 3, 4])}
    found = run_op("group_norm", inputs, ["Y", "Mean", "Variance"], groups=2, data_layout="NHWC")
    assert_same(found, [f32([[[-1, 2, -3, 4]]]), f32([[3, 1]]), f32([[4, 1]])])


def test_instance_norm_saves_the_inverse_deviation():
    found = run_op("instance_norm", {"X": f32([[[1, 5], [0, 2]]])}, ["Y", "SavedMean", "SavedVariance"])
    assert_same(found, [f32([[[-1, 1], [-1, 1]]]), f32([3, 1]), f32([0.5, 1])])


@pytest.mark.parametrize(("attrs", "want"), [({"data_layout": "NCHW"}, [[2, 2], [4, 4]]), ({}, [[2, 4], [2, 4]])])
def test_affine_channel_has_the_channels_last_by_default(attrs, want):
    inputs = {"X": np.ones((1, 2, 2), f32), "Scale": f32([2, 3]), "Bias": f32([0, 1])}
    assert_same(run_op("affine_channel", inputs, **attrs), f32([want]))


def test_lrn():
    x, mid = f32([1, 2, 3]).reshape(1, 3, 1, 1), f32([7, 16, 15]).reshape(1, 3, 1, 1)
    assert_same(run_op("lrn", {"X": x}, ["Out", "MidOut"], n=3, alpha=1.0, beta=1.0), [x / mid, mid])


def test_spectral_norm_converges_to_the_largest_singular_value():
    weight = random(3, 4)
    out = run_op("spectral_norm", {"Weight": weight, "U": random(4), "V": random(3)}, dim=1, power_iters=50)
    assert_same(out, weight / np.linalg.norm(weight, 2))


def test_data_norm():
    totals = {"BatchSize": f32([2]), "BatchSum": f32([6]), "BatchSquareSum": f32([8])}
    assert_same(run_op("data_norm", {"X": COLUMN, **totals}, ["Y"]), f32([[-1], [1]]))


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "message"),
    [
        ("group_norm", {}, {"groups": 2}, "do not make 2 groups"),
        ("instance_norm", {"Scale": f32([1])}, {}, "must be equal"),
        ("lrn", {}, {"n": 2}, "odd"),
    ],
)
def test_refusals(op_type, inputs, attrs, message):
    with pytest.raises(Error, match=message):
        run_op(op_type, {"X": random(1, 3, 2, 2), **inputs}, ["Y"], **attrs)
