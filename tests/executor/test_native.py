"""Generated kernels as a model uses them: changing shapes, batches, modes and threads."""

import subprocess
import sys
import threading

import numpy as np
import pytest

import newir
from newir.executor.backends.cpu import autotune
from newir.executor.compiler.pipeline import compile_program
from newir.executor.modes import interpreter_for
from newir.executor.options import CompileOptions
from newir.executor.runtime.interpreter import Interpreter
from newir.executor.runtime.store import ParameterStore
from newir.kernels.cpu import jit
from newir.kernels.cpu.bytecode import PoolWord
from newir.kernels.cpu.target import current_target
from newir.kernels.cpu.workers import Pool, Runtime
from tests.graphs import Graph
from tests.networks import image, network
from tests.programs import Legacy, assert_same, random, run_ir


def load(g, **options):
    options, store = CompileOptions(**options), ParameterStore()
    store.update(g.weights)
    return interpreter_for(compile_program(g.program, options), store, options)


def expected(g, feed):
    return run_ir(g.program, feed, g.weights, enabled=False)


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(result := original(*args)) or result)
    return calls


def test_a_whole_network_is_one_native_call_for_its_sizes_and_one_for_its_kernels(monkeypatch):
    g = network()
    model = load(g)
    model.run(g.feed)
    calls = count_calls(monkeypatch, Pool, "run")
    assert_same(model.run(g.feed), expected(g, g.feed), atol=1e-4)
    assert len(calls) == 2


def test_new_sizes_compile_nothing(monkeypatch):
    g = network()
    model = load(g)
    for sizes in ((1, 20, 20), (2, 20, 20), (1, 150, 150), (3, 150, 150)):
        model.run(image(*sizes))
    asked = count_calls(monkeypatch, jit, "addresses")
    for size in range(9, 109):
        feed = image(1 + size % 3, size, 120 - size)
        got = model.run(feed)
        if size % 20 == 0:
            assert_same(got, expected(g, feed), atol=1e-4)
    assert asked == []


def test_a_batch_of_large_images_goes_in_parts_with_the_same_results():
    g, feed = network(), image(5, 128, 130)
    model = load(g)
    singles = [model.run({"x0": feed["x0"][index : index + 1]}) for index in range(5)]
    assert_same(model.run(feed), [np.concatenate(each) for each in zip(*singles)], 0, 0)
    assert "kernel.while" in str(model.program)


def test_a_side_that_spreads_one_image_over_a_batch_is_not_taken_in_parts():
    g = Graph()
    y = g.relu(g.conv2d(g.input(1, 2, 200, 200), g.weight(16, 2, 1, 1)))
    joined = g.concat([g.multiply(y, g.weight(3, 1, 1, 1)), g.add(y, g.input(3, 16, 200, 200))], 0)
    g.outputs(g.pool2d(joined, [2, 2], strides=[2, 2])).check()


def test_shapes_that_do_not_fit_are_refused_in_the_names_of_the_file():
    legacy = Legacy()
    x, y = legacy.feed(random(2, 3), "x", [None, 3]), legacy.feed(random(2, 3), "y", [None, 3])
    model = legacy.fetch(legacy.op("elementwise_add", {"X": x, "Y": y})).load()
    with pytest.raises(newir.OpError, match=r"(?s)elementwise_add.*do not broadcast.*'y': tensor<4x3xf32>"):
        model.run({"x": random(2, 3), "y": random(4, 3)})


def test_packed_weights_follow_a_parameter_that_is_set():
    g, store = network(), ParameterStore()
    store.update(g.weights)
    model = Interpreter(compile_program(g.program, CompileOptions()), store)
    before = model.run(g.feed)
    g.weights["w0"] = -g.weights["w0"]
    store.update({"w0": g.weights["w0"]})
    assert_same(after := model.run(g.feed), expected(g, g.feed), atol=1e-4)
    assert not np.allclose(before[1], after[1])


def test_workers_leave_generated_code_when_idle_and_later_in_reduce_overhead(monkeypatch):
    pool, left = Pool.shared(Runtime(*jit.addresses(jit.RUNTIME, current_target())), 5), threading.Semaphore(0)
    work, patience = pool._work, {}
    monkeypatch.setattr(pool, "_work", lambda state, thread: work(state, thread) or (thread and left.release()))
    for mode in ("default", "reduce-overhead"):
        load(network(), threads=5, mode=mode).run(image(1, 90, 90))
        patience[mode] = pool._state[PoolWord.PATIENCE]
        assert all(left.acquire(timeout=60) for _ in range(4))
    assert patience["reduce-overhead"] > 100 * patience["default"] > 0


def test_autotuning_times_once_and_applies_the_winners(monkeypatch, capsys):
    g, feed = network(), image(1, 37, 41)
    timings = count_calls(monkeypatch, autotune, "fastest")
    for expect_progress in (True, False):
        model = load(g, mode="max-autotune")
        for _ in range(2):
            assert_same(model.run(feed), expected(g, feed), atol=1e-4)
        assert ("tuning layer" in capsys.readouterr().err) == expect_progress
    assert len(timings) == 3  # the last layer has a choice of tiles, and two narrow ones of whether to fold


@pytest.mark.parametrize("rank", [1, 2, -1])
def test_every_candidate_gives_the_same_answer(monkeypatch, rank):
    def choose(op, shape, target, *_):
        return (choices := autotune.candidates(op, target))[rank % len(choices)]

    monkeypatch.setattr(autotune, "fastest", choose)
    g = Graph()
    y = g.conv2d(g.input(1, 16, 9, 10 + rank), g.weight(100, 16, 3, 3, scale=0.1))
    g.outputs(g.matmul(g.relu(y), g.weight(8 + rank, 130)))
    model = load(g, mode="max-autotune")
    usual = str(model.program)
    model.run(g.feed)
    assert str(model.program) != usual
    assert_same(model.run(g.feed), g.run(enabled=False), atol=2e-4)


def test_without_llvmlite_it_warns_and_uses_the_reference(tmp_path):
    legacy = Legacy()
    path = legacy.fetch(legacy.op("relu", {"X": legacy.feed(np.float32([-1, 2]), "x")})).save(tmp_path)
    code = "import sys; sys.modules['llvmlite'] = None; import newir; "
    code += "print(newir.load_model(sys.argv[1]).run({'x': [-1., 2.]})[0])"
    done = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "[0. 2.]" and done.stderr.count("llvmlite cannot be used") == 1
