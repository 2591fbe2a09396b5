"""A call borrows its working memory, and nothing that interrupts a run can spoil it."""

import itertools
import signal
import threading

import numpy as np
import pytest

import newir
from newir.executor.backends.cpu import arenas, native
from newir.kernels.cpu import llvm
from newir.kernels.cpu.workers import Pool
from newir.support import limits
from tests.graphs import Graph
from tests.networks import image
from tests.programs import assert_same
from tests.reliability.models import load_network


def test_threads_that_take_turns_share_one_arena_until_it_is_released():
    model = load_network()
    model.release_memory()
    for _ in range(6):
        thread = threading.Thread(target=model.run, args=[image(1, 100, 100)])
        thread.start()
        thread.join()
    assert len(arenas._idle) == 1
    assert model.release_memory() >= 100 * 100 * 32 * 4
    assert arenas._idle == [] and model.release_memory() == 0
    assert_same(model.run(image(1, 9, 9)), load_network().run(image(1, 9, 9)), 0, 0)


def test_an_arena_grows_in_the_middle_of_a_run(monkeypatch):
    model, feed = load_network(), image(2, 40, 40)
    want = model.run(feed)
    monkeypatch.setattr(arenas, "_FIRST_BYTES", 64)
    model.release_memory()
    for _ in range(2):
        assert_same(model.run(feed), want, 0, 0)


def test_a_run_from_a_signal_handler_spoils_neither(monkeypatch):
    monkeypatch.setattr(native, "_TICK_CYCLES", 0)  # so that it is back in Python before each launch
    model, outer, inner = load_network(), image(1, 30, 30), image(2, 20, 25)
    want_outer, want_inner = model.run(outer), model.run(inner)
    run, got_inner, depth = Pool.run, [], threading.Lock()

    def interrupted(*args):
        run(*args)
        if depth.acquire(blocking=False):
            signal.raise_signal(signal.SIGINT)
            depth.release()

    previous = signal.signal(signal.SIGINT, lambda *_: got_inner.append(model.run(inner)))
    monkeypatch.setattr(Pool, "run", interrupted)
    try:
        assert_same(model.run(outer), want_outer, 0, 0)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(got_inner) > 5
    for each in got_inner:
        assert_same(each, want_inner, 0, 0)


def test_lack_of_memory_is_a_limit_error(monkeypatch):
    def refuse(size):
        raise MemoryError

    model = load_network()
    model.release_memory()
    with monkeypatch.context() as patch, pytest.raises(newir.LimitError, match="memory"):
        patch.setattr(arenas, "_segment", refuse)
        model.run(image(1, 9, 9))
    assert_same(model.run(image(1, 9, 9)), load_network().run(image(1, 9, 9)), 0, 0)


def test_a_timeout_stops_compiling(monkeypatch):
    g = Graph()
    x = g.input(2, 30)
    for step in range(40):  # no other test has these kernels
        x = g.softmax(g.leaky_relu(x, negative_slope=1.0 + np.pi * step))
    model = newir.load_model(str(g.outputs(x).program).encode())
    compiled, compile_object = [], llvm.compile_object
    monkeypatch.setattr(llvm, "compile_object", lambda *args: compiled.append(0) or compile_object(*args))
    monkeypatch.setattr(limits, "monotonic", itertools.count().__next__)
    with pytest.raises(newir.RunTimeoutError):
        model.run(g.feed, timeout=12)
    assert 0 < len(compiled) < 20
    assert_same(model.run(g.feed), g.run(enabled=False))
