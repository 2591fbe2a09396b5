"""Sequences cross a model's boundary as they do in Paddle: through `run`, the predictor and the static executor."""

import copy
import pickle

import numpy as np
import pytest

import newir
from newir import inference
from tests.programs import WAYS, Legacy, assert_same, random

X = random(5, 3)
NESTED = [[0, 2, 3], [0, 2, 2, 5]]
SUMS = np.stack([X[:2].sum(0), np.zeros(3, "float32"), X[2:].sum(0)])


@pytest.fixture
def path(tmp_path):
    legacy = Legacy()
    legacy.declare(legacy.feed(X, "x"), X, shape=(None, 3), lod_level=2)
    sums = legacy.op("sequence_pool", {"X": "x"}, {"Out": legacy.declare("sums")}, pooltype="SUM")
    return legacy.fetch(sums, legacy.op("relu", {"X": "x"}, {"Out": legacy.declare("y")})).save(tmp_path)


@pytest.mark.parametrize("way", WAYS)
def test_outputs_have_their_own_offsets(path, way):
    sums, y = newir.load_model(path, **WAYS[way]).run({"x": newir.LoDTensor(X, NESTED)})
    assert_same(sums, SUMS)
    assert (sums.lod(), y.lod()) == (NESTED[:1], NESTED)


@pytest.mark.parametrize("way", WAYS)
def test_a_plain_array_is_told_that_it_needs_offsets(path, way):
    with pytest.raises(newir.Error, match="LoD"):
        newir.load_model(path, **WAYS[way]).run({"x": X})


def test_the_predictor_sets_and_gives_offsets(path):
    predictor = inference.create_predictor(inference.Config(str(path), ""))
    handle = predictor.get_input_handle("x")
    handle.set_lod(NESTED)  # Paddle takes the two calls in either order
    handle.copy_from_cpu(X)
    predictor.run()
    sums = predictor.get_output_handle("sums")
    assert_same(sums.copy_to_cpu(), SUMS)
    assert sums.lod() == NESTED[:1]

    handle.copy_from_cpu(X[:4])
    with pytest.raises(newir.FeedError, match="4 rows"):
        predictor.run()


def test_the_static_executor_takes_and_gives_offsets(path):
    executor = newir.static.Executor()
    program, _, targets = newir.static.load_inference_model(str(path.with_suffix("")), executor)
    feed = {"x": newir.create_lod_tensor(X, [[2, 1], [2, 0, 3]], newir.CPUPlace())}
    sums, _ = executor.run(program, feed=feed, fetch_list=targets, return_numpy=False)
    assert_same(np.array(sums), SUMS)
    assert sums.recursive_sequence_lengths() == [[2, 1]]


@pytest.mark.parametrize(
    "lod", [[0, 5], [[]], [[1, 5]], [[0, 4]], [[0, 3, 2, 5]], [[0, 2.5, 5]], [[0, 3], [0, 2, 5]], [["0", "5"]]]
)
def test_offsets_that_do_not_fit_are_a_feed_error(lod):
    with pytest.raises(newir.FeedError):
        newir.LoDTensor(X, lod)


def test_a_list_of_sequences_becomes_a_column():
    tensor = newir.create_lod_tensor([[4, 5], [6]], [[2, 1]])
    assert (tensor.tolist(), tensor.lod()) == ([[4], [5], [6]], [[0, 2, 3]])
    with pytest.raises(newir.FeedError, match=r"lengths \[2, 1\]"):
        newir.create_lod_tensor([[4, 5], [6]], [[1, 2]])


def test_copies_keep_the_offsets_and_arithmetic_drops_them():
    tensor = newir.LoDTensor(X, NESTED)
    assert copy.deepcopy(tensor).lod() == pickle.loads(pickle.dumps(tensor)).lod() == NESTED
    assert type(tensor + 1) is type(tensor[1:]) is np.ndarray
    assert [len(each) for each in tensor.sequences()] == [2, 0, 3]
