"""Ops of rare families that Paddle 2.6 lacks, or that draw random numbers, give what their formulas do."""

import math

import numpy as np
import pytest

import newir
from newir.dygraph import apply, ops
from tests.programs import Legacy, assert_same, random, run_op

tensor = newir.to_tensor


def test_a_legacy_program_trains_through_ctc():
    """Of the three ways to say one label in two frames, two have it in each frame."""
    legacy = Legacy()
    logits, frames = legacy.feed(np.zeros((3, 1, 2), "float32")), legacy.feed(np.array([2]))
    inputs = {"Logits": logits, "Label": np.int32([[1]]), "LogitsLength": frames, "LabelLength": np.array([1])}
    loss, slopes = legacy.op("warpctc", inputs, ["Loss", "WarpCTCGrad"], norm_by_times=True)
    given = {"Logits": logits, "LogitsLength": frames, "WarpCTCGrad": slopes, "Loss@GRAD": np.float32([[6]])}
    gradient = legacy.op("warpctc_grad", given, ["Logits@GRAD"], blank=0, norm_by_times=True)
    want = [np.float32([[-math.log(0.75)]]), np.float32([[[0.5, -0.5]], [[0.5, -0.5]], [[0, 0]]])]
    assert_same(legacy.fetch(loss, gradient).run(), want)


def test_erfinv_is_exact_far_into_the_tail():
    rests = 2.0 ** -np.arange(1, 53)
    roots = newir.erfinv(tensor(1 - rests)).numpy()
    np.testing.assert_allclose([math.erfc(root) for root in roots], rests, rtol=1e-12)


def test_gammaincc_is_a_poisson_tail_and_continuous_where_its_method_changes():
    point = 7.5
    tails = np.cumsum([math.exp(-point) * point**k / math.factorial(k) for k in range(30)])
    np.testing.assert_allclose(
        newir.gammaincc(tensor(np.arange(1.0, 31)), tensor(np.array(point))).numpy(), tails, 1e-12
    )
    below, above = newir.gammaincc(tensor(np.array([1e7 - 1e-4, 1e7])), tensor(np.array(1e7 + 2000))).numpy()
    assert below == pytest.approx(above, abs=1e-7)


def test_the_fused_norms_add_before_they_normalise():
    x, residual, bias, weight = random(2, 4), random(2, 4, seed=1), random(4), random(4, seed=1)
    inputs = {"x": x, "bias": bias, "residual": residual, "norm_weight": weight}
    outputs = ["out", "residual_out"]
    total = x + 2 * residual + bias
    got = run_op("fused_bias_residual_layernorm", inputs, outputs, release=3, epsilon=0.0, residual_alpha=2.0)
    assert_same(got, [(total - total.mean(1, keepdims=True)) / total.std(1, keepdims=True) * weight, total])
    total = x + residual + bias
    got = run_op("fused_rms_norm_quant", inputs, outputs, release=3, epsilon=0.0)
    assert_same(got, [total / np.sqrt((total**2).mean(1, keepdims=True)) * weight, total])


X = np.float32([[1, 2, 7, 4], [3, np.nan, 5, 6]])
SQUARE = np.float32([[0, 2], [3, 1]])


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "want"),
    [
        ("median", {"x": X}, {"axis": [1], "keepdim": False}, {"out": [3, np.nan]}),
        ("median", {"x": X}, {"axis": [1], "mode": "min"}, {"out": [[2], [np.nan]], "medians": [[1], [1]]}),
        ("nansum", {"x": X}, {"axis": [1]}, {"out": [14, 14]}),
        ("var", {"x": X[:1]}, {}, {"out": 7}),
        ("std", {"x": X[:1]}, {"correction": 0.0}, {"out": 5.25**0.5}),
        ("variance", {"x": X[:1]}, {"axis": [1]}, {"out": [5.25]}),
        ("trunc_divide", {"x": -X[0], "y": np.float32([2])}, {}, {"out": [0, -1, -3, -2]}),
        ("slogdet_v2", {"x": SQUARE}, {}, {"sign": -1, "logdet": math.log(6)}),
        ("tensor_unfold", {"input": X[0]}, {"axis": 0, "size": 3, "step": 1}, {"out": [[1, 2, 7], [2, 7, 4]]}),
        ("index_select_strided", {"x": SQUARE}, {"index": -1, "axis": 1}, {"out": [2, 1]}),
        ("view_shape", {"input": SQUARE}, {"dims": [4]}, {"out": [0, 2, 3, 1]}),
        ("identity_loss", {"X": SQUARE}, {"reduction": 0}, {"Out": 6}),
        ("fused_softmax_mask_upper_triangle", {"X": SQUARE * 0}, {}, {"Out": [[1, 0], [0.5, 0.5]]}),
        ("batch_fc", {"Input": SQUARE[None], "W": SQUARE[None], "Bias": SQUARE[:1]}, {}, {"Out": [[[6, 4], [3, 9]]]}),
    ],
)
def test_by_formula(op_type, inputs, attrs, want):
    got = run_op(op_type, inputs, list(want), release=3, **attrs)
    for array, values in zip(got if len(want) > 1 else [got], want.values(), strict=True):
        assert_same(array, np.array(values, array.dtype))


def test_a_closed_range_has_its_end():
    assert ops.range_v2(np.array(5), np.array(1), np.array(-2), dtype=np.dtype("int64")).tolist() == [5, 3, 1]


@pytest.mark.parametrize(("release", "want"), [(2, [1.7578125, 1, 1.0078125]), (3, [1.765625, 1, 1.015625])])
def test_a_cast_through_bfloat16(release, want):
    legacy = Legacy(release)
    narrow = legacy.op("cast", {"X": np.float32([1.7640524, 1.00390625, 1.01171875])}, in_dtype=5, out_dtype=22)
    wide = legacy.op("cast", {"X": narrow}, in_dtype=22, out_dtype=5)
    assert legacy.fetch(wide).run()[0].tolist() == want
    assert legacy.fetch(legacy.op("relu", {"X": narrow})).run()[-1].tolist() == want


@pytest.mark.parametrize(
    ("draw", "mean", "variance"),
    [
        (newir.poisson, 3, 3),
        (newir.standard_gamma, 3, 3),
        (lambda x: newir.binomial(x, x / 6), 1.5, 0.75),
        (lambda x: ops.exponential(x, lam=2), 0.5, 0.25),
        (lambda x: ops.dirichlet(x)[:, 0], 0.5, 1 / 28),
        (lambda x: ops.gumbel_softmax(x * tensor([0.0, math.log(3) / 3]), hard=True)[:, 0], 0.25, 3 / 16),
    ],
)
def test_a_distribution_has_its_moments(draw, mean, variance):
    newir.seed(0)
    drawn = draw(newir.full([20_000, 2], 3.0)).numpy()
    assert (drawn.mean(), drawn.var()) == pytest.approx((mean, variance), rel=0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: newir.linalg.svd(tensor([[np.nan]])), "NaN or an infinity"),
        (lambda: newir.linalg.lu_unpack(tensor(SQUARE), tensor([3, 1])), "a pivot must be from 1 to 2"),
        (lambda: newir.linalg.lstsq(tensor(SQUARE * 0), tensor(SQUARE), driver="gels"), "full rank"),
        (lambda: newir.signal.frame(tensor(X), 5, 1), "a frame of 5 does not fit in 4"),
        (lambda: newir.fft.irfft(tensor([1.0])), "cannot have 0 points"),
        (lambda: newir.geometric.send_u_recv(tensor(X), tensor([0]), tensor([2])), "the index 2 is outside"),
        (lambda: apply("pd.warpctc", tensor(X[None]), *map(tensor, ([[4], [1]], [1, 1], [1, 1]))), "a label must be"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(newir.OpError, match=message):
        call()
