"""Building branches and loops, and the tensor arrays that they carry."""

import numpy as np
import pytest

from newir.ir.builder import Builder
from newir.ir.core import Program
from newir.ir.regions import build_if, build_while
from newir.ir.runtime.reference import Tensors
from newir.ir.types import BOOL, F32, I64
from newir.ir.verifier import verify
from newir.support.errors import OpError
from tests.programs import assert_same, run_ir

X = np.array([1, 2], "f4")


@pytest.fixture
def b():
    return Builder(Program().block)


def inputs(b):
    return b.data(name="x", shape=[2], dtype=F32), b.data(name="c", shape=[], dtype=BOOL)


def run(b, *results, c=True):
    for col, result in enumerate(results):
        b.fetch(result, name=f"y{col}", col=col)
    verify(program := Program(b.block))
    return run_ir(program, {"x": X, "c": np.array(c)})


@pytest.mark.parametrize(
    ("step", "want"),
    [
        (lambda b, v: b.relu(v), "tensor<2xf32>"),
        (lambda b, v: b.concat([v, v], 0), "tensor<?xf32>"),
        (lambda b, v: b.stack([v]), "tensor<*xany>"),
        (lambda b, v: b.constant([1, 2], I64), "tensor<2xany>"),
    ],
)
def test_a_carried_type_widens_only_as_far_as_it_must(b, step, want):
    x, c = inputs(b)
    (y,) = build_while(b, c, [x], lambda b, v: [c, step(b, v)])
    verify(Program(b.block))
    assert str(y.type) == want


def test_a_loop_that_is_sure_to_run_forgets_its_initial_types(b):
    x, c = inputs(b)
    (y,) = build_while(b, b.constant(True), [b.constant(0)], lambda b, v: [c, x])
    assert str(y.type) == "tensor<2xf32>"


def test_a_value_that_no_path_changes_is_not_threaded_through(b):
    x, c = inputs(b)
    assert build_while(b, c, [x, x], lambda b, u, v: [c, u, b.relu(v)])[0] is x
    assert build_if(b, c, lambda b: [x, b.relu(x)], lambda b: [x, x])[0] is x
    assert [len(op.results) for op in b.block if op.regions] == [1, 1]


def test_a_branch_with_a_type_error_fails_only_when_taken(b):
    x, c = inputs(b)
    (y,) = build_if(b, c, lambda b: [b.relu(x)], lambda b: [b.reshape(b.relu(x), [3])])
    assert_same(run(b, y), [X])
    with pytest.raises(OpError, match=r"\[3\]"):
        run(b, c=False)


def test_paths_cannot_give_a_tensor_and_an_array(b):
    x, c = inputs(b)
    with pytest.raises(OpError, match="one path gives tensor<2xf32> and the other array<>"):
        build_while(b, c, [x], lambda b, v: [c, b.create_array()])
    verify(Program(b.block))


def test_array_ops(b):
    x, _ = inputs(b)
    array = b.create_array()
    for index in range(4):
        array = b.array_write_(array, b.scale(x, index), index)
    rest, popped = b.call("pd.array_pop", array, index=-3)
    results = [popped, rest, b.slice_array(array, [-3], [3]), b.slice_array(array, [-1], [0])]
    results += [b.slice_array_dense(array, [-1]), b.create_array_like(rest, val=7), b.array_length(array)]
    want = [X, [0 * X, 2 * X, 3 * X], [X, 2 * X], [3 * X], 3 * X, [0 * X + 7] * 3, np.array([4])]
    assert_same(run(b, *results), want)


def test_appending_shares_storage_and_changes_no_older_array():
    one = Tensors([]).with_element(0, "a")
    two = one.with_element(1, "b")
    other, overwritten = one.with_element(1, "c"), two.with_element(0, "d")
    assert two._items is one._items
    assert [list(each) for each in (one, two, other, overwritten)] == [["a"], ["a", "b"], ["a", "c"], ["d", "b"]]
