"""Ops that create, reshape, join and slice tensors."""

import numpy as np
import pytest

import newir
from newir.support.randomness import seed
from newir.translator.legacy.program import VarRef
from newir.translator.translate import translate
from tests.programs import Legacy, assert_same, run_op

X = np.arange(6, dtype="f4").reshape(2, 3)
V = np.arange(5, dtype="f4")


def floats(values):
    return np.array(values, "f4")


def ints(*values):
    return np.array(values, "i4")


def each(*values):
    return [ints(value) for value in values]


def bounds(start, end, step, name="strides"):
    return {"axes": [0], "starts": [start], "ends": [end], name: [step]}


CASES = [
    ("fill_constant", {}, {"shape": [1], "dtype": 3, "str_value": "16777217", "value": 16777216.0}, [16777217]),
    ("fill_constant", {}, {"shape": [], "dtype": 0, "str_value": "True"}, True),
    ("fill_constant", {}, {"shape": [], "dtype": 3, "str_value": str(2**63 - 1)}, 2**63 - 1),
    ("fill_constant", {"ShapeTensor": ints(1), "ShapeTensorList": each(2)}, {"shape": [3], "value": 2.0}, floats([2])),
    (
        "fill_constant_batch_size_like",
        {"Input": X},
        {"shape": [1, -1], "input_dim_idx": 1, "output_dim_idx": 1},
        0 * X[:1],
    ),
    ("assign_value", {}, {"shape": [2], "dtype": 3, "int64_values": [2**53 + 1, -2]}, [2**53 + 1, -2]),
    ("fill", {}, {"shape": [2], "dtype": 2, "value": [1.0, 2.0]}, ints(1, 2)),
    ("fill_any", {"X": ints(0)}, {"value_float": 16777216.0, "value_int": 16777217}, ints(16777217)),
    ("range", {"Start": ints(5), "End": ints(-2), "Step": ints(-3)}, {}, ints(5, 2, -1)),
    ("range", {"Start": ints(5), "End": ints(5), "Step": ints(1)}, {}, ints()),
    ("linspace", {"Start": ints(0), "Stop": ints(10), "Num": ints(4)}, {"dtype": 2}, ints(0, 3, 6, 10)),
    ("linspace", {"Start": np.zeros(1), "Stop": np.ones(1), "Num": ints(3)}, {}, [0, 0.5, 1]),
    ("empty", {"ShapeTensor": ints(2, 0)}, {}, X[:, :0]),
    ("eye", {}, {"num_rows": 2, "dtype": 3}, [[1, 0], [0, 1]]),
    ("diag_v2", {"X": floats([7])}, {"offset": -1, "padding_value": 2.0}, floats([[2, 2], [7, 2]])),
    ("diag_embed", {"Input": floats([7])}, {"offset": 1, "dim1": 1, "dim2": 0}, floats([[0, 0], [7, 0]])),
    ("fill_diagonal", {"X": floats([[0]] * 3)}, {"value": 1.0, "wrap": True}, floats([[1], [0], [1]])),
    ("tril_triu", {"X": X}, {"diagonal": 1, "lower": True}, floats([[0, 1, 0], [3, 4, 5]])),
    ("reshape2", {"X": X}, {"shape": [0, 1, -1]}, X[:, None]),
    ("reshape2", {"X": X[:0]}, {"shape": [3, 0]}, X[:0].T),
    ("reshape2", {"X": X, "Shape": ints(3, 2), "ShapeTensor": each(6)}, {"shape": [1, 6]}, X.ravel()),
    ("flatten", {"X": X}, {"axis": 0}, X.reshape(1, 6)),
    ("flatten2", {"X": X}, {"axis": 2}, X.reshape(6, 1)),
    ("flatten_contiguous_range", {"X": X[None]}, {}, X[None]),
    ("squeeze2", {"X": X[None]}, {"axes": [0, 1]}, X),
    ("unsqueeze", {"X": V}, {"axes": [1, 0]}, V[None, :, None]),
    ("flip", {"X": X}, {"dims": [1, -1]}, X[:, ::-1]),
    ("roll", {"X": X}, {"shifts": [1]}, floats([[5, 0, 1], [2, 3, 4]])),
    ("expand", {"X": X}, {"expand_times": [2, 1]}, np.vstack([X, X])),
    ("expand_as", {"X": X, "target_tensor": np.zeros((2, 6))}, {}, np.hstack([X, X])),
    ("expand_as_v2", {"X": V, "Y": np.zeros((2, 5))}, {"target_shape": [-1, 5]}, np.stack([V, V])),
    ("expand_as_v2", {"X": V, "Y": np.zeros((2, 5))}, {"target_shape": [1, 5]}, V[None]),
    ("expand_v2", {"X": V, "Shape": ints(1, -1), "expand_shapes_tensor": each(2, 5)}, {"shape": [3, 5]}, V[None]),
    ("tile", {"X": V, "RepeatTimes": ints(1, 1), "repeat_times_tensor": each(2)}, {"repeat_times": [3]}, V[None]),
    ("repeat_interleave", {"X": V[:3], "RepeatsTensor": ints(2, 0, 1)}, {}, floats([0, 0, 2])),
    ("partial_concat", {"X": [X, -X]}, {"start_index": -2, "length": 1}, floats([[1, -1], [4, -4]])),
    ("slice", {"Input": V, "EndsTensor": ints(2), "EndsTensorList": each(3)}, {"axes": [0], "starts": [0]}, V[:2]),
    ("slice", {"Input": X}, {"axes": [0], "starts": [-1], "ends": [0], "decrease_axis": [0]}, X[-1]),
    ("strided_slice", {"Input": V}, bounds(1, 2, 1) | {"decrease_axis": [0]}, V[1:2]),
    (
        "set_value",
        {"Input": V},
        bounds(3, -1, -3, "steps") | {"shape": [2], "fp32_values": [8.0, 9.0]},
        floats([9, 1, 2, 8, 4]),
    ),
    ("crop_tensor", {"X": X, "Offsets": ints(1, 1)}, {"shape": [1, -1]}, X[1:, 1:]),
    ("crop", {"X": X, "Y": X[:1, :2]}, {"offsets": [0, 1]}, X[:1, 1:]),
]


@pytest.mark.parametrize(("op_type", "inputs", "attrs", "want"), CASES, ids=[case[0] for case in CASES])
def test_op(op_type, inputs, attrs, want):
    assert_same(run_op(op_type, inputs, **attrs), np.asarray(want))


@pytest.mark.parametrize("release", [1, 2, 3])
@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "wants"),
    [
        ("size", {"Input": X}, {}, ([6], 6, 6)),
        ("slice", {"Input": V}, {"axes": [0], "starts": [1], "ends": [2], "decrease_axis": [0]}, (V[1:2], V[1], V[1])),
        ("strided_slice", {"Input": V}, bounds(4, -1, -1), (V[::-1], V[::-1], V[:0])),
        ("strided_slice", {"Input": V}, bounds(4, 0, -2), (V[[3, 1]], V[[4, 2]], V[[4, 2]])),
        ("strided_slice", {"Input": V}, bounds(4, -6, -1), (V[::-1], V[:0:-1], V[::-1])),
        (
            "strided_slice",
            {"Input": V, "EndsTensor": ints(2), "EndsTensorList": each(3)},
            bounds(0, 4, 1),
            (V[:3], V[:2], V[:2]),
        ),
        ("unsqueeze2", {"X": V, "AxesTensor": ints(0), "AxesTensorList": each(1)}, {}, (V[:, None], V[None], V[None])),
        ("fill_constant", {}, {"shape": [1], "dtype": 3, "str_value": str(2**53 + 1)}, ([2**53 + 1], [2**53], [2**53])),
    ],
)
def test_releases_differ(op_type, inputs, attrs, wants, release):
    assert_same(run_op(op_type, inputs, release=release, **attrs), np.asarray(wants[release - 1]))


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "message"),
    [
        ("squeeze2", {"X": X}, {"axes": [0], "release": 1}, "not all 1"),
        ("range", {"Start": ints(0), "End": ints(5), "Step": ints(0)}, {}, "step cannot be 0"),
        ("assign_value", {}, {"shape": [3], "dtype": 2, "int32_values": [1]}, "do not fill"),
        ("expand", {"X": X}, {"expand_times": [2]}, "number of counts"),
        ("expand_v2", {"X": X, "Shape": ints(4, 3)}, {}, "does not broadcast"),
        ("expand_as", {"X": X, "target_tensor": np.zeros((2, 4))}, {}, "cannot reshape"),
        ("set_value", {"Input": V, "ValueTensor": V}, bounds(0, 2, 1, "steps"), "does not broadcast"),
        ("crop_tensor", {"X": X, "Offsets": ints(1, 1)}, {"shape": [2, 2]}, "has no part"),
        ("partial_sum", {"X": [X, X]}, {"start_index": 2, "length": 2}, "do not hold"),
        ("unbind", {"X": X}, {}, "number of results"),
    ],
)
def test_refused(op_type, inputs, attrs, message):
    with pytest.raises(newir.Error, match=message):
        run_op(op_type, inputs, **attrs)


@pytest.mark.parametrize(
    ("inputs", "attrs", "in_runs"),
    [
        ({}, {"axis": 1}, False),
        ({}, {"axis": -1}, True),
        ({"AxisTensor": ints(1)}, {}, False),
        ({"AxisTensor": ints(-1)}, {}, True),
    ],
)
def test_split_by_sections_on_a_negative_axis_takes_consecutive_runs(inputs, attrs, in_runs):
    want = [floats([[0], [1]]), floats([[2, 3], [4, 5]])] if in_runs else [X[:, :1], X[:, 1:]]
    assert_same(run_op("split", {"X": X} | inputs, {"Out": 2}, sections=[1, -1], **attrs), want)


def test_attribute_in_a_variable():
    legacy = Legacy()
    times = VarRef((legacy.feed(ints(2)), legacy.feed(ints(1))), many=True)
    assert_same(legacy.fetch(legacy.op("tile", {"X": V}, repeat_times=times)).run(), [np.stack([V, V])])


def test_shape_arithmetic_is_seen_through():
    legacy = Legacy()
    shape = legacy.op("shape", {"Input": legacy.feed(X[None], shape=[None, 2, 3])})
    order = legacy.op("assign_value", shape=[3], dtype=2, int32_values=[2, 0, 1])
    picked = legacy.op(
        "strided_slice", {"Input": legacy.op("gather", {"X": shape, "Index": order})}, **bounds(2, -1, -1)
    )
    legacy.fetch(legacy.op("fill_constant", {"ShapeTensor": legacy.op("tile", {"X": picked}, repeat_times=[2])}))
    assert translate(legacy.program).output_ops[0].inputs[0].type.shape == (2, None, 3) * 2


def draw(op_type, inputs=(), **attrs):
    legacy = Legacy()
    legacy.fetch(legacy.op(op_type, inputs, **attrs))
    seed(0)
    return legacy.load().run(legacy.feeds)[0]


@pytest.mark.parametrize(
    ("op_type", "attrs", "low", "high", "mean", "std"),
    [
        ("uniform_random", {"min": 1.0, "max": 4.0}, 1, 4, 2.5, 0.866),
        ("gaussian_random", {"mean": 1.0, "std": 0.5}, -2, 4, 1, 0.5),
        ("truncated_gaussian_random", {"mean": 1.0, "std": 0.5}, 0, 2, 1, 0.44),
        ("randint", {"low": -1, "high": 2}, -1, 1, 0, 0.816),
    ],
)
def test_distribution(op_type, attrs, low, high, mean, std):
    drawn = draw(op_type, shape=[100, 200], **attrs)
    assert low <= drawn.min() < drawn.max() <= high
    assert (drawn.mean(), drawn.std()) == pytest.approx((mean, std), abs=0.02)


def test_draws_by_weight():
    weights = floats([1, 0, 3])
    for drawn in (
        draw("multinomial", {"X": weights}, num_samples=9000, replacement=True),
        draw("multinomial", {"X": np.tile(weights, (9000, 1))}, num_samples=2)[:, 0],
        2 * draw("bernoulli", {"X": np.full(9000, 0.75)}).astype(int),
    ):
        assert np.bincount(drawn) / 9000 == pytest.approx([0.25, 0, 0.75], abs=0.02)
    assert sorted(draw("randperm", n=5)) == [0, 1, 2, 3, 4]


def test_uniform_like_a_batch_with_a_diagonal():
    drawn = draw("uniform_random_batch_size_like", {"Input": X}, shape=[-1, 3], diag_num=2, diag_step=3, diag_val=9.0)
    assert_same(drawn == 9, np.eye(2, 3, dtype=bool))


@pytest.mark.parametrize(("mode", "factor"), [("downgrade_in_infer", 0.75), ("upscale_in_train", 1)])
def test_dropout_at_inference(mode, factor):
    assert_same(run_op("dropout", {"X": X}, is_test=True, dropout_prob=0.25, dropout_implementation=mode), X * factor)
    assert_same(run_op("dropout", {"X": X}, is_test=True), X / 2)
