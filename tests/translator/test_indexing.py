"""Ops that index, scatter, sort and search."""

import numpy as np
import pytest

import newir
from tests.programs import assert_same, run_op

A = np.array
X = A([[0, 1, 2], [3, 4, 5]])
TIES = A([2, 7, 2, 7, 1])
PAIR = ["Out", "Indices"]
PUT = {"Input": A([4, 5]), "Index": A([0, 0]), "Value": A([-8, -3])}

CASES = [
    ("gather", {"X": X, "Index": A([[1], [1]])}, ["Out"], {}, [[3, 4, 5]] * 2),
    ("gather", {"X": X, "Index": A(2), "Axis": A([1])}, ["Out"], {}, [2, 5]),
    ("gather_nd", {"X": X, "Index": A([1, 2])}, ["Out"], {}, 5),
    ("gather_nd", {"X": X, "Index": X[:, :0]}, ["Out"], {}, [X, X]),
    ("index_select", {"X": X, "Index": A([2, 0])}, ["Out"], {"dim": -1}, [[2, 0], [5, 3]]),
    ("index_sample", {"X": X, "Index": A([[2], [0]])}, ["Out"], {}, [[2], [3]]),
    ("take_along_axis", {"Input": X, "Index": A([[1, 0]])}, ["Result"], {"Axis": 0}, [[3, 1]]),
    ("masked_select", {"X": X, "Mask": A([True, False, True])}, ["Y"], {}, [0, 2, 3, 5]),
    ("where_index", {"Condition": X % 5 == 0}, ["Out"], {}, [[0, 0], [1, 2]]),
    ("multiplex", {"X": [X, -X], "Ids": A([[1], [0]])}, ["Out"], {}, [[0, -1, -2], [3, 4, 5]]),
    ("lookup_table", {"W": X, "Ids": A([[1], [0]])}, ["Out"], {"padding_idx": 0}, [[3, 4, 5], [0, 0, 0]]),
    ("lookup_table_v2", {"W": X, "Ids": A([[1]])}, ["Out"], {"padding_idx": -1}, [[[3, 4, 5]]]),
    ("one_hot", {"X": A([[1]])}, ["Out"], {"depth": 2, "dtype": 3}, [[0, 1]]),
    (
        "one_hot_v2",
        {"X": A([2])},
        ["Out"],
        {"depth": 2, "dtype": 3, "allow_out_of_range": True, "release": 1},
        [[0, 0]],
    ),
    ("sequence_mask", {"X": A([1, 2])}, ["Y"], {"out_dtype": 3}, [[1, 0], [1, 1]]),
    (
        "gather_tree",
        {"Ids": A([[[5, 6]], [[7, 8]]]), "Parents": A([[[0, 0]], [[1, 0]]])},
        ["Out"],
        {},
        [[[6, 5]], [[7, 8]]],
    ),
    ("scatter", {"X": A([4, 5]), "Ids": A([0, 0]), "Updates": A([1, 2])}, ["Out"], {}, [2, 5]),
    ("scatter", {"X": A([4, 5]), "Ids": A([0, 0]), "Updates": A([1, 2])}, ["Out"], {"overwrite": False}, [3, 5]),
    ("scatter_nd_add", {"X": A([4, 5]), "Index": A([[0], [0]]), "Updates": A([1, 2])}, ["Out"], {}, [7, 5]),
    ("index_add", {"X": X[:1], "Index": A([2, 2]), "AddValue": A([[1, 2]])}, ["Out"], {"axis": 1}, [[0, 1, 5]]),
    ("index_put", {"x": X, "indices": [X > 3], "value": A([9])}, ["out"], {"accumulate": True}, X + 9 * (X > 3)),
    ("put_along_axis", PUT, ["Result"], {"Axis": 0, "Reduce": "mean"}, [-2, 5]),
    ("put_along_axis", PUT, ["Result"], {"Axis": 0, "Reduce": "amax", "Include_self": False}, [-3, 5]),
    ("arg_max", {"X": TIES}, ["Out"], {"axis": 0, "dtype": -1}, 1),
    ("arg_min", {"X": A([np.nan, 3, 1])}, ["Out"], {"axis": 0, "keepdims": True}, [2]),
    ("argsort", {"X": TIES}, PAIR, {"descending": True}, [[7, 7, 2, 2, 1], [1, 3, 0, 2, 4]]),
    ("top_k_v2", {"X": TIES, "K": A([2])}, PAIR, {"largest": False}, [[1, 2], [4, 0]]),
    ("kthvalue", {"X": TIES}, PAIR, {"k": 3}, [2, 2]),
    ("mode", {"X": TIES}, PAIR, {}, [2, 2]),
    (
        "unique_with_counts",
        {"X": TIES},
        ["Out", "Index", "Count"],
        {"dtype": 3},
        [[2, 7, 1], [0, 1, 0, 1, 2], [2, 2, 1]],
    ),
    ("unique", {"X": TIES}, PAIR, {"is_sorted": True, "return_index": True}, [[1, 2, 7], [4, 0, 1]]),
    ("unique", {"X": X[:0]}, ["Out"], {"is_sorted": True, "axis": [0]}, X[:0]),
    ("unique_consecutive", {"X": A([3, 3, 1, 3])}, ["Out", "Counts"], {"dtype": 3}, [[3, 1, 3], [2, 1, 1]]),
    ("searchsorted", {"SortedSequence": X, "Values": A([[1], [1]])}, ["Out"], {"right": True}, [[2], [0]]),
    ("bincount", {"X": A([2, 0, 2])}, ["Out"], {"minlength": 4}, [1, 0, 2, 0]),
    ("histogram", {"X": TIES}, ["Out"], {"bins": 3}, [3, 0, 2]),
]


@pytest.mark.parametrize(("op_type", "inputs", "outputs", "attrs", "want"), CASES, ids=[case[0] for case in CASES])
def test_op(op_type, inputs, outputs, attrs, want):
    assert_same(run_op(op_type, inputs, outputs, **attrs), want if len(outputs) > 1 else A(want))


BY_INDEX = {
    "gather": lambda i: ({"X": TIES, "Index": A([i])}, ["Out"], {}),
    "gather_nd": lambda i: ({"X": TIES, "Index": A([[i]])}, ["Out"], {}),
    "index_select": lambda i: ({"X": TIES, "Index": A([i])}, ["Out"], {}),
    "index_add": lambda i: ({"X": TIES, "Index": A([i]), "AddValue": A([9])}, ["Out"], {}),
    "scatter": lambda i: ({"X": TIES, "Ids": A([i]), "Updates": A([9])}, ["Out"], {}),
    "scatter_nd_add": lambda i: ({"X": TIES, "Index": A([[i]]), "Updates": A([9])}, ["Out"], {}),
    "take_along_axis": lambda i: ({"Input": TIES, "Index": A([i])}, ["Result"], {"Axis": 0}),
    "put_along_axis": lambda i: ({"Input": TIES, "Index": A([i]), "Value": A([9])}, ["Result"], {"Axis": 0}),
}


@pytest.mark.parametrize("op_type", BY_INDEX)
def test_only_3x_counts_from_the_end(op_type):
    def run(index, release):
        inputs, outputs, attrs = BY_INDEX[op_type](index)
        return run_op(op_type, inputs, outputs, release=release, **attrs)

    assert_same(run(-1, 3), run(4, 2))
    wrong = [(5, 2), (5, 3), (-6, 3)]
    if op_type == "take_along_axis":  # the `nanquantile` of 2.6 gives it -1
        assert_same(run(-1, 2), run(4, 2))
    else:
        wrong.append((-1, 2))
    for index, release in wrong:
        with pytest.raises(newir.Error, match=f"index {index} is outside"):
            run(index, release)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "message"),
    [
        ("lookup_table_v2", {"W": X, "Ids": A([-1])}, {}, "index -1 is outside"),
        ("lookup_table", {"W": X, "Ids": A([[0, 1]])}, {}, "decreased axis"),
        ("one_hot_v2", {"X": A([2])}, {"depth": 2, "allow_out_of_range": True}, "index 2 is outside"),
        ("multiplex", {"X": [X], "Ids": A([[0], [1]])}, {}, "index 1 is outside"),
        ("gather", {"X": X, "Index": X}, {}, "vector or a column"),
        ("top_k_v2", {"X": X, "K": A([4])}, {}, "k must be"),
        ("arg_max", {"X": X[:0]}, {"axis": 0}, "is empty"),
        ("bincount", {"X": A([-1])}, {}, "no bin"),
    ],
)
def test_refused(op_type, inputs, attrs, message):
    with pytest.raises(newir.Error, match=message):
        run_op(op_type, inputs, **attrs)


@pytest.mark.parametrize("largest", [True, False])
def test_top_k_of_long_rows_is_the_start_of_the_sort(largest):
    x = np.random.default_rng(0).integers(0, 300, (2000, 2)).astype("f4")
    x[[5, 900], 0] = np.nan
    want = [each[:20] for each in run_op("argsort", {"X": x}, PAIR, axis=0, descending=largest)]
    assert_same(run_op("top_k_v2", {"X": x}, PAIR, k=20, axis=0, largest=largest), want)
