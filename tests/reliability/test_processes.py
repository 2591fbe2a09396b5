"""fork, spawn and exit."""

import gc
import multiprocessing
import subprocess
import sys
import threading

import numpy as np
import pytest

import newir
from newir.kernels.cpu import llvm
from newir.kernels.cpu.workers import Pool
from newir.support import randomness
from newir.translator import translate
from tests.graphs import Graph
from tests.networks import image
from tests.programs import WAYS, Legacy, assert_same
from tests.reliability.concurrency import PATIENCE, in_child, meanwhile, needs_fork, stuck_in
from tests.reliability.models import counter, load_network, save_network, step_of


@needs_fork
def test_a_forked_child_runs_on_workers_of_its_own():
    model, feed = load_network(options={"threads": 2}), image(1, 60, 60)
    want = model.run(feed)

    def child():
        assert_same(model.run(feed), want, 0, 0)
        assert "newir-1" in [thread.name for thread in threading.enumerate()]

    assert in_child(child) == 0
    with meanwhile(lambda: model.run(feed)):
        assert [in_child(child) for _ in range(5)] == [0] * 5
    assert_same(model.run(feed), want, 0, 0)


@needs_fork
@pytest.mark.parametrize("way", ["native", "flag off"])
def test_a_child_forked_during_a_step_has_the_state_from_before_it(way):
    model = counter().load(**WAYS[way])
    model.run({})
    with stuck_in(model._store, "adopt", lambda: model.run({})):
        assert in_child(lambda: assert_same(np.array(step_of(model.run({}))), 2)) == 0
    assert step_of(model.run({})) == 3


@needs_fork
def test_a_child_forked_at_any_moment_has_whole_steps(jittery):
    model = counter().load()
    model.run({})
    with meanwhile(lambda: model.run({})):
        assert [in_child(lambda: step_of(model.run({}))) for _ in range(10)] == [0] * 10


@needs_fork
def test_a_child_forked_during_a_load_can_load_and_collects_its_garbage():
    def child():
        assert step_of(counter().load().run({})) == 1 and gc.isenabled()

    with stuck_in(translate, "require_supported", counter().load):
        assert in_child(child) == 0


@needs_fork
def test_a_child_forked_during_a_compile_can_compile():
    def leak(slope):
        g = Graph()
        g.outputs(g.leaky_relu(g.input(5), negative_slope=slope)).check()

    with stuck_in(llvm, "compile_object", lambda: leak(0.31337), seconds=0.1):  # the fork waits for it
        assert in_child(lambda: leak(0.73313)) == 0


@needs_fork
def test_a_child_forked_while_the_workers_are_taken_starts_its_own():
    model, feed = load_network(options={"threads": 7}), image(1, 60, 60)

    def child():
        model.run(feed)
        assert threading.active_count() == 7

    with stuck_in(Pool, "_start", lambda: model.run(feed)):
        assert in_child(child) == 0


@needs_fork
@pytest.mark.parametrize("is_seeded", [False, True])
def test_children_draw_numbers_of_their_own_unless_there_is_a_seed(is_seeded, tmp_path, monkeypatch):
    legacy = Legacy()
    model = legacy.fetch(legacy.op("uniform_random", shape=[8], dtype=5)).load()
    monkeypatch.setattr(randomness, "_stream", [])
    if is_seeded:
        randomness.seed(1)
    model.run({})

    def draw():
        with stream.bit_generator.lock:
            randomness.generator()

    stream = randomness.generator()
    with stuck_in(randomness, "generator", draw):
        assert in_child(lambda: np.save(tmp_path / "child", model.run({}))) == 0
    assert np.array_equal(np.load(tmp_path / "child.npy"), model.run({})) == is_seeded


def test_a_spawned_process_takes_a_model_and_gives_back_results_and_errors():
    model, feed = load_network(), image(2, 20, 24)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_same(pool.apply_async(model.run, [feed]).get(PATIENCE), model.run(feed), 0, 0)
        with pytest.raises(newir.FeedError, match="'x0' is missing"):
            pool.apply_async(model.run, [{}]).get(PATIENCE)


FORKING = """
import os, signal, sys, threading, time, newir
importing = threading.Event()
class Slow:
    def find_spec(name, *args):
        if name == "llvmlite.binding.ffi":
            importing.set(), time.sleep(0.1)
sys.meta_path.insert(0, Slow)
threading.Thread(target=newir.load_model, args=[sys.argv[1]]).start()
importing.wait()
if os.fork() == 0:
    signal.alarm(60)
    print(newir.load_model(sys.argv[1]).run({})[0][0], flush=True)
    os._exit(0)
os.wait()
"""


@needs_fork
def test_a_child_forked_while_the_first_load_imports_llvm_can_run(tmp_path, monkeypatch):
    monkeypatch.setenv("NEWIR_CACHE_DIR", str(tmp_path / "empty"))
    command = [sys.executable, "-c", FORKING, counter().save(tmp_path)]
    assert subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE).stdout == "1.0\n"


EXITING = """
import sys, threading, numpy as np, newir
feed = {"x0": np.ones((1, 3, 60, 60), "float32")}
parked, spinning, busy = (
    newir.load_model(sys.argv[1], options={"threads": threads, "mode": mode})
    for threads, mode in [(2, "default"), (3, "reduce-overhead"), (4, "default")]
)
for model in (parked, busy, spinning):
    model.run(feed)
threading.Thread(target=lambda: [busy.run(feed) and None for _ in iter(int, 1)], daemon=True).start()
print(threading.active_count())
"""


def test_python_exits_cleanly_with_workers_parked_spinning_and_busy(tmp_path):
    command = [sys.executable, "-X", "dev", "-W", "error", "-c", EXITING, save_network(tmp_path / "model")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stdout, done.stderr) == (0, "8\n", "")
