"""Unary ops, activations and binary ops. Where releases differ, the values are theirs."""

import math

import numpy as np
import pytest
from numpy import float32 as f32
from numpy import int32 as i32
from numpy import int64 as i64

import newir
from newir.ir.builder import Builder
from newir.ir.core import Program
from newir.support.errors import TranslationError
from tests.programs import Legacy, assert_same, random, run_ir, run_op

X = f32([-2, -0.5, 0, 0.5, 2])


@pytest.mark.parametrize(
    ("op_type", "attrs", "function"),
    [
        ("brelu", {"t_min": -1.0, "t_max": 1.0}, lambda x: min(max(x, -1), 1)),
        ("celu", {"alpha": 2.0}, lambda x: x if x > 0 else 2 * math.expm1(x / 2)),
        ("elu", {"alpha": 2.0}, lambda x: x if x > 0 else 2 * math.expm1(x)),
        ("erf", {}, math.erf),
        ("gelu", {}, lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2),
        ("hard_sigmoid", {}, lambda x: 0.2 * x + 0.5),
        ("leaky_relu", {}, lambda x: max(x, 0.02 * x)),
        ("logit", {"eps": 0.25}, lambda x: 0 if x == 0.5 else math.copysign(math.log(3), x - 0.5)),
        ("logsigmoid", {}, lambda x: -math.log1p(math.exp(-x))),
        ("mish", {}, lambda x: x * math.tanh(math.log1p(math.exp(x)))),
        ("pow", {"factor": 3.0}, lambda x: x**3),
        ("rrelu", {"is_test": True, "lower": 0.25, "upper": 0.75}, lambda x: max(x, x / 2)),
        ("selu", {"scale": 2.0, "alpha": 3.0}, lambda x: 2 * (x if x > 0 else 3 * math.expm1(x))),
        ("soft_relu", {"threshold": 1.0}, lambda x: math.log1p(math.exp(min(max(x, -1), 1)))),
        ("softplus", {"beta": 2.0, "threshold": 1.0}, lambda x: x if x > 0.5 else math.log1p(math.exp(2 * x)) / 2),
        ("softplus", {"fuse_activation_type": "", "fuse_activation_scale": 1.0}, lambda x: math.log1p(math.exp(x))),
        ("softshrink", {"lambda": 1.0}, lambda x: math.copysign(max(abs(x) - 1, 0), x)),
        ("softsign", {}, lambda x: x / (1 + abs(x))),
        ("stanh", {"scale_a": 2.0, "scale_b": 3.0}, lambda x: 3 * math.tanh(2 * x)),
        ("tanh_shrink", {}, lambda x: x - math.tanh(x)),
        ("thresholded_relu", {"threshold": 0.5}, lambda x: x * (x > 0.5)),
    ],
)
def test_function(op_type, attrs, function):
    assert_same(run_op(op_type, {"X": X}, **attrs), f32([function(x) for x in X.tolist()]))


@pytest.mark.parametrize(
    ("op_type", "attrs", "x", "by_release"),
    [
        ("round", {}, [-2.5, 0.49999997, 0.5, 1.5], [[-3, 0, 1, 2], [-3, 0, 1, 2], [-2, 0, 0, 2]]),
        ("relu6", {"threshold": 2.0}, [7], [[2], [6], [6]]),
        ("hard_swish", {"threshold": 4.0, "scale": 2.0, "offset": 1.0}, [6], [[12], [6], [6]]),
        ("swish", {"beta": 0.0}, [1], [[0.5], [0.731059], [0.731059]]),
        ("leaky_relu", {"alpha": 2.0}, [-1, 1], [[-1, 2], [-2, 1], [-2, 1]]),
        ("hard_shrink", {}, [0.4, 0.5, -1], [[0, 0, -1], [0, 0, -1], [0, 0.5, -1]]),
        ("mish", {"threshold": 1.0}, [-2.5], [[-0.204753], [-0.196816], [-0.196816]]),
    ],
)
def test_releases_differ(op_type, attrs, x, by_release):
    for release, want in enumerate(by_release, 1):
        assert_same(run_op(op_type, {"X": f32(x)}, release=release, **attrs), f32(want))


def test_exp_of_integers():
    assert_same(run_op("exp", {"X": i64([0, 2])}), f32([1, math.exp(2)]))
    assert_same(run_op("exp", {"X": i64([0, 2])}, release=1), i64([1, 7]))


def test_scale_truncates_its_numbers_for_integers():
    assert_same(run_op("scale", {"X": i32([10])}, scale=0.5, bias=1.9), i32([1]))
    assert_same(run_op("scale", {"X": f32([10])}, scale=0.5, bias=2.0, bias_after_scale=False), f32([6]))


def test_pow_prefers_its_tensor():
    assert_same(run_op("pow", {"X": f32([2, 3]), "FactorTensor": f32([3])}, factor=2.0), f32([8, 27]))


def test_integer_powers_are_exact():
    assert_same(run_op("elementwise_pow", {"X": i64([3, 2, -1]), "Y": i64([39, -1, -3])}), i64([3**39, 0, -1]))


def test_softmax_stops_its_exponents():
    assert_same(run_op("softmax", {"X": f32([0, -1e4])}), f32([1, math.exp(-64)]), atol=0)


@pytest.mark.parametrize(
    ("alpha", "attrs", "want"),
    [
        ([2], {}, [[-2, -2], [-2, 1]]),
        ([2, 3], {"mode": "channel"}, [[-2, -2], [-3, 1]]),
        ([2, 3], {"mode": "channel", "data_format": "NHWC"}, [[-2, -3], [-2, 1]]),
        ([2, 3, 4, 5], {"mode": "element"}, [[-2, -3], [-4, 1]]),
    ],
)
def test_prelu(alpha, attrs, want):
    assert_same(run_op("prelu", {"X": f32([[[-1, -1], [-1, 1]]]), "Alpha": f32(alpha)}, **attrs), f32([want]))


def test_maxout():
    assert_same(run_op("maxout", {"X": f32([1, 5, 3, 2]).reshape(1, 4, 1, 1)}, groups=2), f32([[[[5]], [[3]]]]))


@pytest.mark.parametrize(
    ("op_type", "function"),
    [("elementwise_sub", np.subtract), ("elementwise_pow", np.power), ("less_than", np.less)],
)
def test_axis_aligns_either_operand(op_type, function):
    matrix, vector = f32([[1, 2], [3, 4]]), f32([3, 2])
    assert_same(run_op(op_type, {"X": matrix, "Y": vector}, axis=0), function(matrix, vector[:, None]))
    assert_same(run_op(op_type, {"X": vector, "Y": matrix}, axis=0), function(vector[:, None], matrix))


def test_release_1_ignores_trailing_ones():
    inputs = {"X": f32([[1, 2], [3, 4]]), "Y": f32([[10], [20]])}
    assert_same(run_op("elementwise_add", inputs, axis=1, release=1), f32([[11, 22], [13, 24]]))
    with pytest.raises(TranslationError, match="axis 1 is out of range"):
        run_op("elementwise_add", inputs, axis=1)


@pytest.mark.parametrize("declared", [(2, 1), (None, 1), (None, None)])
def test_axis_means_nothing_between_equal_shapes(declared):
    legacy = Legacy()
    x, y = (legacy.feed(f32([[1], [2]]), shape=declared) for _ in range(2))
    assert_same(legacy.fetch(legacy.op("elementwise_add", {"X": x, "Y": y}, axis=1)).run(), [f32([[2], [4]])])


@pytest.mark.parametrize(
    ("op_type", "slot", "attrs"), [("elementwise_mul", "Y", {"axis": 1}), ("prelu", "Alpha", {"mode": "channel"})]
)
def test_alignment_with_a_rank_that_only_the_run_tells(op_type, slot, attrs):
    legacy, x, y = Legacy(), -abs(random(1, 2, 3, 3)), random(3)
    squeezed = legacy.op("squeeze", {"X": legacy.feed(x, shape=[None] * 4)}, axes=[0])
    assert_same(legacy.fetch(legacy.op(op_type, {"X": squeezed, slot: y}, **attrs)).run(), [x[0] * y[:, None]])


def test_only_release_3_promotes_floats():
    inputs = {"X": f32([1]), "Y": np.float64([2])}
    assert_same(run_op("elementwise_add", inputs, release=3), np.float64([3]))
    for release, other in [(2, np.float64([2])), (3, i32([2]))]:
        with pytest.raises(TranslationError, match="element types must be equal"):
            run_op("elementwise_add", {**inputs, "Y": other}, release=release)


@pytest.mark.parametrize(
    ("op_type", "in_release_1", "later"),
    [("elementwise_div", -3, -3), ("elementwise_floordiv", -3, -4), ("elementwise_mod", -1, 1)],
)
def test_integer_division(op_type, in_release_1, later):
    for release, want in enumerate([in_release_1, later, later], 1):
        assert_same(run_op(op_type, {"X": i32([-7]), "Y": i32([2])}, release=release), i32([want]))
    with pytest.raises(newir.Error, match="division by zero"):
        run_op(op_type, {"X": i32([1]), "Y": i32([0])})


@pytest.mark.parametrize("release", [1, 2])
def test_a_float_remainder_has_the_sign_of_the_divisor(release):
    assert_same(run_op("elementwise_mod", {"X": f32([-7, 7]), "Y": f32([2, -2])}, release=release), f32([1, -1]))


@pytest.mark.parametrize(("release", "tolerant"), [(2, True), (3, False)])
def test_float_equality(release, tolerant):
    x, y = f32([0, 0, np.inf, np.nan]), f32([1e-9, 1e-7, np.inf, np.nan])
    want = np.array([tolerant, False, True, False])
    assert_same(run_op("equal", {"X": x, "Y": y}, release=release), want)
    assert_same(run_op("not_equal", {"X": x, "Y": y}, release=release), ~want)
    assert_same(run_op("equal_all", {"X": x[:1], "Y": y[:1]}, release=release), np.bool_(tolerant))


def test_equal_all_does_not_broadcast():
    assert_same(run_op("equal_all", {"X": i32([1]), "Y": i32([[1]])}), np.False_)


def test_closeness():
    inputs = {"Input": f32([1, 10, np.nan]), "Other": f32([1.5, 11, np.nan])}
    assert_same(run_op("isclose", inputs, rtol="0.1", atol="0"), np.array([False, True, False]))
    assert_same(run_op("allclose", {**inputs, "Atol": np.float64([1])}, atol="0", equal_nan=True), np.True_)
    assert_same(run_op("allclose", inputs, atol=1.0, release=1), np.array([False]))


@pytest.mark.parametrize(("op_type", "want"), [("isfinite", False), ("isinf", True), ("isnan", False)])
def test_v1_checks_answer_for_the_whole_tensor(op_type, want):
    assert_same(run_op(op_type, {"X": f32([[1, np.inf]])}, release=1), np.array([want]))


def test_complex_numbers():
    z = np.complex64([complex(1, np.inf), 3 + 4j])
    assert_same(run_op("complex", {"X": f32([1, 3]), "Y": f32([np.inf, 4])}), z)
    assert_same(run_op("as_real", {"X": z}), f32([[1, np.inf], [3, 4]]))
    assert_same(run_op("as_complex", {"X": f32([[1, np.inf], [3, 4]])}), z)
    assert_same(run_op("abs", {"X": z}), f32([np.inf, 5]))


@pytest.mark.parametrize(
    ("name", "is_arithmetic", "want"),
    [("left", True, [-16, 0, 0, 0]), ("right", True, [-4, -1, -1, 0]), ("right", False, [124, 0, 0, 0])],
)
def test_shifts(name, is_arithmetic, want):
    program = Program()
    b = Builder(program.block)
    x, count = np.int8([-8, -8, -8, 8]), np.int8([1, 8, -1, 9])
    b.fetch(b.call(f"pd.bitwise_{name}_shift", x, count, is_arithmetic=is_arithmetic), name="y", col=0)
    assert_same(run_ir(program, {}), [np.int8(want)])


def test_sum_leaves_out_empty_tensors():
    assert_same(run_op("sum", {"X": [f32([]), f32([[1, 2]]), f32([[3, 4]])]}), f32([[4, 6]]))


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "message"),
    [
        ("elementwise_add", {"X": random(2, 3), "Y": random(2)}, {}, "do not broadcast"),
        ("elementwise_add", {"X": random(2, 3), "Y": random(3)}, {"axis": 2}, "does not fit at axis 2"),
        ("bitwise_and", {"X": X, "Y": X}, {}, "cannot be tensors of float32"),
        ("increment", {"X": X}, {}, "one element"),
        ("isclose", {"Input": X, "Other": X}, {"rtol": "tiny"}, "must be a number"),
        ("maxout", {"X": random(1, 5, 1, 1)}, {"groups": 2}, "cannot part 5 channels"),
        ("prelu", {"X": random(2, 3), "Alpha": random(2)}, {"mode": "channel"}, "slopes"),
        ("softplus", {"X": X}, {"fuse_activation_type": "tanh"}, "fuse_activation_type"),
        ("rrelu", {"X": X}, {}, "random slopes"),
    ],
)
def test_refused(op_type, inputs, attrs, message):
    with pytest.raises(TranslationError, match=message):
        run_op(op_type, inputs, **attrs)
