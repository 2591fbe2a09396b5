"""Corners of the references that the recorded programs miss. An error planted in each passed all the other tests."""

import numpy as np
import pytest

import newir
from tests.programs import assert_same, run_op
from tests.translator.test_extremes import reference


def test_the_angle_of_a_real_number_is_pi_however_little_below_zero_it_is():
    assert_same(reference("pd.angle", np.float32([-1e-6, -0.0, 0.0, 1e-6])), np.float32([np.pi, 0, 0, 0]))


def test_any_integer_to_the_power_of_zero_is_one():
    assert_same(run_op("elementwise_pow", {"X": np.int64([0, 2, -3]), "Y": np.int64([0, 0, 0])}), np.int64([1, 1, 1]))


def test_the_first_half_of_a_linspace_is_counted_from_its_start():
    """Counted from the other end, these would be truncated to 15 and 8. The values are Paddle 2.6's."""
    assert reference("pd.linspace", (0,), (45,), (34,), dtype=np.dtype("int64"))[11] == 14
    assert reference("pd.linspace", (0,), (36,), (29,), dtype=np.dtype("int64"))[7] == 9


def test_float16_is_summed_and_squared_in_float32():
    x = np.full((1, 4), 30_000, "float16")
    assert reference("pd.mean", x, (1,)).tolist() == [30_000]
    assert reference("pd.rms_norm", x, None, normalized_shape=[4]).tolist() == [[1, 1, 1, 1]]


def test_the_epsilon_of_a_fused_rms_norm_is_added_under_the_root():
    x, weight = np.float32([[3, -3]]), np.float32([1, 2])
    found = reference("pd.fused_rms_norm_quant", x, None, None, weight, None, epsilon=16.0)
    assert_same(found, np.float32([[0.6, -1.2]]))


def test_a_quantiser_in_training_measures_each_channel_of_the_first_axis():
    x, unused = np.float32([[1, -4], [8, 2]]), np.float32([1, 1])
    found = reference("pd.quantize_linear", x, unused, None, None, None, quant_axis=0, is_test=False)
    assert_same(found, np.float32([[32, -127], [127, 32]]))


def test_reordering_by_rank_is_undone_by_its_inverse():
    x, table = np.float32([10, 20, 30]), np.int64([[2, 3], [0, 2], [1, 1]])
    ranked = reference("lod.reorder", x, None, table)
    assert ranked.tolist() == [30, 10, 20]
    assert reference("lod.reorder", ranked, None, table, inverse=True).tolist() == [10, 20, 30]


@pytest.mark.parametrize("length", [-1, 3])
def test_a_length_outside_the_steps_is_refused(length):
    potentials, moves = np.zeros((1, 2, 3), "float32"), np.zeros((3, 3), "float32")
    with pytest.raises(newir.Error, match="not between 0 and 2"):
        reference("pd.viterbi_decode", potentials, moves, np.int64([length]))


def test_float16_is_scaled_in_float32():
    assert reference("pd.scale", np.float16([60_000]), (2.0,), bias=-80_000.0).tolist() == [40_000]


def test_gaussian_sigma_sets_how_fast_a_score_decays_with_overlap():
    boxes, scores = np.float32([[[0, 0, 2, 1], [0, 0, 1, 1]]]), np.float32([[[0.9, 0.8]]])
    limits = {"score_threshold": 0.1, "nms_top_k": -1, "keep_top_k": -1, "background_label": -1}
    rows = reference("pd.matrix_nms", boxes, scores, **limits, use_gaussian=True, gaussian_sigma=4.0)
    assert_same(rows[:, 1], np.float32([0.9, 0.8 * np.exp(-4 * 0.5**2)]))
