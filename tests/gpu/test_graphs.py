"""Runs after the first of a size, which replay CUDA graphs."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from newir.executor.backends.gpu import replays
from newir.executor.runtime.interpreter import Interpreter
from newir.executor.runtime.store import ParameterStore
from newir.kernels.gpu import tiling
from newir.support.errors import DeviceError, LimitError, OpError
from newir.support.limits import LIMITS
from tests import standin
from tests.gpu.running import lowered, on_gpu
from tests.gpu.test_kernels import CASES, fenced_card  # noqa: F401
from tests.graphs import Graph
from tests.programs import assert_same, random, run_ir
from tests.standin.driver import GRAPHS, Driver


def network():
    g = Graph()
    first = g.relu(g.conv2d(g.input(1, 4, 8, 8, free=(0, 2, 3)), g.weight(8, 4, 3, 3), paddings=[1, 1]))
    x = g.conv2d(g.conv2d(first, g.weight(8, 1, 3, 3), groups=8, paddings=[1, 1]), g.weight(8, 8, 1, 1))
    return g.outputs(g.softmax(g.pool2d(g.add(x, first), [2, 2]), axis=1))


def check(run, g, *shape, seed=0):
    feed = {"x0": random(*shape, seed=seed)}
    assert_same(run(feed), run_ir(g.program, feed, g.weights, enabled=False), 1e-4, 1e-5)


def test_a_size_that_recurs_is_one_graph():
    run = on_gpu((g := network()).program, g.weights)
    counts = []
    for seed, shape in enumerate([(1, 4, 8, 8)] * 3 + [(2, 4, 16, 12)] * 2 + [(1, 4, 8, 8), (2, 4, 16, 12)]):
        with standin.watching() as traffic:
            check(run, g, *shape, seed=seed)
        counts.append(len(traffic.graphs))
    assert counts == [0, 1, 1, 0, 1, 1, 1]


@pytest.mark.parametrize("name", [name for name in CASES if "large" not in name and "formulas" not in name])
def test_a_replay_has_the_bits_of_the_first_run(name, monkeypatch):
    monkeypatch.setattr(replays, "_FEWEST_LAUNCHES", 1)
    case = CASES[name]
    run = on_gpu(case.program, (), case.precision)
    first = run(case.feed)
    with standin.watching() as traffic:
        assert_same([run(case.feed), run(case.feed)], [first, first], 0, 0)
    assert traffic.graphs


def test_results_are_not_overwritten_and_only_their_nodes_move(cupy):
    g, store = network(), ParameterStore()
    store.update(g.weights)
    runner = Interpreter(lowered(g.program), store)
    images = [random(1, 4, 8, 8, seed=seed) for seed in range(4)]
    feeds = [{"x0": cupy.asarray(image)} for image in images]
    with standin.watching() as traffic:
        kept = [runner.run(feed, list)[0] for feed in feeds]
    assert len(traffic.moves) == 2 * 2  # the first launch and the last, in the two runs after the graph was made
    for image, got in zip(images, kept):
        assert_same([got.get()], run_ir(g.program, {"x0": image}, g.weights, enabled=False), 1e-4, 1e-5)


def test_cublas_is_called_between_graphs(monkeypatch):
    monkeypatch.setattr(tiling, "suits_cublas", lambda *_: True)
    run = on_gpu((g := network()).program, g.weights)
    for seed in range(3):
        with standin.watching() as traffic:
            check(run, g, 1, 4, 8, 8, seed=seed)
    assert len(traffic.graphs) == 2 and sum(each.startswith("cublas") for each in traffic.launches) == 1


def test_a_bad_index_is_blamed_on_its_own_op_and_is_forgotten():
    g = Graph()
    ids = [g.input(values=[[1, 2]], dtype="int64") for _ in range(2)]
    g.outputs(
        g.softmax(g.embedding(ids[0], g.weight(5, 4))), g.softmax(g.gather(g.weight(9, 4), g.reshape(ids[1], [2]), 0))
    )
    run = on_gpu(g.program, g.weights)
    for _ in range(2):
        assert_same(run(g.feed), g.run(enabled=False))
        with pytest.raises(OpError, match=r"embedding.*the index 7 is outside"):
            run(g.feed | {"x0": np.array([[7, 0]])})
        with pytest.raises(OpError, match=r"gather.*the index 11 is outside"):
            run(g.feed | {"x1": np.array([[0, 11]])})


def test_each_stream_has_an_arena_of_its_own(cupy, monkeypatch):
    arenas, empty = [], cupy.empty
    monkeypatch.setattr(cupy, "empty", lambda shape, dtype: arenas.append(dtype == "uint8") or empty(shape, dtype))
    run = on_gpu((g := network()).program, g.weights)
    for stream in [cupy.cuda.Stream(), cupy.cuda.Stream()] * 3:
        with stream:
            check(run, g, 1, 4, 8, 8)
    assert sum(arenas) == 2


def test_threads_share_a_model():
    run = on_gpu((g := network()).program, g.weights)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: check(run, g, 1, 4, 8, 8 + seed % 2 * 4, seed=seed), range(24)))


def test_with_no_room_for_an_arena_it_launches_one_by_one(cupy, monkeypatch):
    def refusing(shape, dtype, empty=cupy.empty):
        if dtype == "uint8":
            raise cupy.cuda.memory.OutOfMemoryError
        return empty(shape, dtype)

    monkeypatch.setattr(cupy, "empty", refusing)
    run = on_gpu((g := network()).program, g.weights)
    with standin.watching() as traffic:
        for seed in range(3):
            check(run, g, 1, 4, 8, 8, seed=seed)
    assert traffic.graphs == []


def test_a_limit_that_is_lowered_holds_for_a_size_that_has_run(monkeypatch):
    run = on_gpu((g := network()).program, g.weights)
    check(run, g, 1, 4, 8, 8)
    monkeypatch.setitem(LIMITS, "tensor_bytes", 2000)
    with pytest.raises(LimitError):
        run(g.feed)


def test_a_failure_of_the_driver_is_an_error_and_spoils_no_later_run(monkeypatch):
    run = on_gpu((g := network()).program, g.weights)
    check(run, g, 1, 4, 8, 8)
    with monkeypatch.context() as patch, pytest.raises(DeviceError, match="cuGraphAddKernelNode_v2, with the error 2"):
        patch.setattr(Driver, "cuGraphAddKernelNode_v2", staticmethod(lambda *_: 2))
        run(g.feed)
    check(run, g, 1, 4, 8, 8)


def test_graphs_go_with_their_model():
    gc.collect()
    before = set(GRAPHS)
    run = on_gpu((g := network()).program, g.weights)
    run(g.feed), run(g.feed)
    assert set(GRAPHS) > before
    del run
    gc.collect()
    assert set(GRAPHS) <= before


def test_a_long_chain_takes_the_room_of_two_temporaries(cupy, monkeypatch):
    sizes, layout = [], replays.arena_layout
    monkeypatch.setattr(replays, "arena_layout", lambda schedule: sizes.append(layout(schedule)[1]) or layout(schedule))
    g = Graph()
    x = g.input(16, 64)
    for _ in range(9):
        x = g.softmax(x)
    run = on_gpu(g.outputs(x).program)
    assert_same(run(g.feed), run(g.feed), 0, 0)
    assert sizes == [2 * 16 * 64 * 4]
