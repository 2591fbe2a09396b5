"""Long sums do not drift, an infinity reaches only the results that depend on it, and shapes are Paddle's."""

import numpy as np
import pytest

from newir.ir.runtime.expansion import evaluator
from newir.ir.schema import OPS
from tests.programs import WAYS, Legacy, assert_same, random, run_op

FLAT = np.full((400_000, 2), 0.1, "float32")  # added row by row in float32, it is 0.4% off
IMAGE = FLAT.reshape(1, -1, 1, 2)
ROIS = np.array([[0, 0, 7, 1]], "float32"), np.array([1], "int32")


def reference(name, *operands, **attrs):
    arrays = [np.array(each) if isinstance(each, tuple) else each for each in operands]
    with np.errstate(all="ignore"):
        return evaluator(OPS[name], OPS[name].complete(attrs), len(operands))(arrays)[0]


@pytest.mark.parametrize(
    ("name", "operands", "attrs", "want"),
    [
        ("pd.sum", [FLAT, (0,)], {}, 40_000),
        ("pd.mean", [FLAT, (0,)], {}, 0.1),
        ("pd.reduce_as", [FLAT, FLAT[0]], {}, 40_000),
        ("pd.einsum", [[FLAT]], {"equation": "ij->j"}, 40_000),
        ("pd.pool2d", [IMAGE, (1, 1)], {"pooling_type": "avg", "global_pooling": True, "data_format": "NHWC"}, 0.1),
        ("pd.layer_norm", [FLAT.T, None, None], {}, 0),
    ],
)
def test_a_long_sum_does_not_drift(name, operands, attrs, want):
    np.testing.assert_allclose(reference(name, *operands, **attrs), want, rtol=1e-6, atol=1e-6)


def test_a_long_softmax_sums_to_one():
    logits = np.log(FLAT)
    logits[0] = 0
    np.testing.assert_allclose(reference("pd.softmax", logits, axis=0).sum(0, dtype="float64"), 1, rtol=1e-5)


@pytest.mark.parametrize("extreme", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize(
    ("name", "shape", "others", "attrs"),
    [
        ("pd.roi_align", (1, 1, 2, 8), ROIS, {"pooled_width": 4, "sampling_ratio": 1}),
        ("pd.psroi_pool", (1, 2, 2, 8), ROIS, {"pooled_width": 2}),
        ("pd.interp_antialias", (1, 1, 2, 12), [(2, 5), None, None], {"align_corners": False}),
        (
            "pd.roi_grad",
            (1, 1, 1, 4),
            [(1, 1, 2, 8), *ROIS, None],
            {"method": "pd.roi_align", "settings": [("pooled_width", 4)]},
        ),
        (
            "pd.roi_grad",
            (1, 1, 1, 2),
            [(1, 2, 2, 8), *ROIS, None],
            {"method": "pd.psroi_pool", "settings": [("pooled_width", 2)]},
        ),
        (
            "pd.interp_grad",
            (1, 1, 4, 8),
            [(1, 1, 2, 4), (4, 8), None, None],
            {"method": "pd.nearest_interp", "settings": []},
        ),
        *[
            (
                "pd.pool_grad",
                (1, 1, 2, 2),
                [random(1, 1, 4, 4), (2, 2)],
                {"strides": [2, 2], "paddings": [0, 0], "pooling_type": kind},
            )
            for kind in ("avg", "max")
        ],
    ],
)
def test_an_infinity_reaches_only_what_depends_on_it(name, shape, others, attrs, extreme):
    for position in range(np.prod(shape)):
        x, probe = np.ones(shape, "float32"), np.zeros(shape, "float32")
        x.flat[position], probe.flat[position] = extreme, 1
        depends = reference(name, probe, *others, **attrs) != 0
        want = np.where(depends, np.float32(extreme), reference(name, np.ones_like(x), *others, **attrs))
        assert_same(reference(name, x, *others, **attrs), want)


@pytest.mark.parametrize(
    ("window", "stride", "dilation", "groups"), [(3, 2, 1, 1), (4, 2, 1, 2), (2, 3, 1, 1), (2, 2, 2, 1), (3, 2, 1, 4)]
)
def test_an_infinity_stays_in_its_window_of_a_transposed_convolution(window, stride, dilation, groups):
    weight = np.abs(random(4, 8 // groups, window, window))
    x, probe = np.ones((1, 4, 4, 5), "float32"), np.zeros((1, 4, 4, 5), "float32")
    x[0, 1, 2, 2], probe[0, 1, 2, 2] = np.inf, 1
    legacy = Legacy()
    inputs = {"Input": legacy.feed(x, "x"), "Filter": legacy.parameter(weight)}
    attrs = {"strides": [stride] * 2, "dilations": [dilation] * 2, "paddings": [1, 0], "groups": groups}
    legacy.fetch(legacy.op("conv2d_transpose", inputs, ["Output"], **attrs))
    (reached,), (finite,) = legacy.run({"x": probe}), legacy.run({"x": np.ones_like(x)})
    assert_same(legacy.run()[0], np.where(reached != 0, np.float32(np.inf), finite))


@pytest.mark.parametrize("way", ["native", "reference"])
@pytest.mark.parametrize(
    ("shape", "attrs"),
    [
        ((1, 1, 4000, 6000), {"global_pooling": True, "ksize": [1, 1]}),
        ((1, 3, 2000, 3000), {"adaptive": True, "ksize": [1, 1]}),
        ((1, 2000, 3000, 3), {"global_pooling": True, "ksize": [1, 1], "data_format": "NHWC"}),
        ((1, 1, 2000, 6000), {"adaptive": True, "ksize": [1, 2]}),
    ],
)
def test_the_average_of_a_large_flat_image_is_its_colour(shape, attrs, way):
    legacy = Legacy()
    image = legacy.feed(np.full(shape, 0.7, "float32"))
    legacy.fetch(legacy.op("pool2d", {"X": image}, pooling_type="avg", **attrs))
    np.testing.assert_allclose(legacy.load(**WAYS[way]).run(legacy.feeds)[0], 0.7, rtol=1e-4)


@pytest.mark.parametrize("batch", [2, 3])
def test_solve_takes_a_vector_for_each_matrix(batch):
    x, z = random(batch, 2, 2) + 4 * np.eye(2, dtype="float32"), random(batch, 2)
    assert_same(run_op("solve", {"X": x, "Y": np.einsum("bij,bj->bi", x, z)}), z)


def test_rank_loss_pairs_a_vector_with_a_column():
    inputs = {"Label": np.float32([1, 0]), "Left": np.float32([[1], [2]]), "Right": np.float32([[0], [0]])}
    assert_same(run_op("rank_loss", inputs), np.float32([0.3132616, 2.126928]))


def test_a_real_operand_becomes_complex_beside_a_complex_one():
    x, y = random(2, 2), (random(2, 2, seed=1) * 1j).astype("complex64")
    for op_type, want in {"elementwise_sub": x - y, "matmul_v2": x @ y, "kron": np.kron(x, y)}.items():
        assert_same(run_op(op_type, {"X": x, "Y": y}), want)


def test_the_diagonal_of_a_matrix_may_be_given_as_a_row():
    got = run_op("fill_diagonal_tensor", {"X": np.zeros((2, 2), "int32"), "Y": np.int32([[3, 4]])})
    assert_same(got, np.int32([[3, 0], [0, 4]]))


def test_integers_take_a_sign():
    assert_same(reference("pd.copysign", np.int32([3, -3, 0, 5]), np.int32([-1, 0, -2, 7])), np.int32([-3, 3, 0, 5]))


def test_a_slot_that_was_never_shown_is_normalised_to_zeros():
    ones = np.ones(4, "float32")
    inputs = {"X": np.float32([[0, 5, 2, 3]]), "BatchSize": ones, "BatchSum": ones, "BatchSquareSum": ones}
    assert_same(run_op("data_norm", inputs, ["Y"], slot_dim=2), np.float32([[0, 0, 1, 2]]))
