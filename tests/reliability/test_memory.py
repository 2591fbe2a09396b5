"""Nothing piles up. These count live objects and bytes; `benchmarks/memory.py` watches the whole process."""

import gc
import os
import sys
import threading
import tracemalloc
import weakref
from collections import Counter

import numpy as np
import pytest

import newir
from newir.kernels.cpu import jit
from tests.control_flow import Flow
from tests.networks import image
from tests.programs import WAYS, Legacy
from tests.reliability.models import counter, load_network, save_network


def growth(function, count):
    """The bytes that `count` calls leave allocated, once as many have filled the caches. NumPy's arrays count."""

    def allocated_after_calls(numbers):
        for number in numbers:
            function(number)
        gc.collect()
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()  # it keeps the names of attributes
        return tracemalloc.get_traced_memory()[0]

    function(0)
    tracemalloc.start()
    try:
        before = allocated_after_calls(range(count))
        return allocated_after_calls(range(count, 2 * count)) - before
    finally:
        tracemalloc.stop()


def looping():
    flow = Flow()
    x, array = flow.feed(np.ones(64, "float32"), "x"), flow.array()
    with flow.repeat(flow.feed([1], "trips")):
        flow.write(array, flow.op("tanh", {"X": x}, {"Out": x}))
    return flow.fetch(x, flow.read(array, flow.constant(0)))


def test_the_measure_sees_a_leak_of_one_reference_a_call():
    kept = []
    assert growth(kept.append, 500) > 8 * 500


@pytest.mark.parametrize(("build", "way"), [(counter, "native"), (counter, "flag off"), (looping, "native")])
def test_calls_leave_nothing_behind(build, way):
    model = (legacy := build()).load(**WAYS[way])
    assert growth(lambda _: model.run(legacy.feeds), 100) < 8 * 100


def test_refused_calls_leave_nothing_behind():
    model = (legacy := looping()).load()

    def refused(_):
        with pytest.raises(newir.OpError):
            model.run(legacy.feeds | {"trips": [0]})

    assert growth(refused, 100) < 8 * 100


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_inputs_and_outputs_are_freed_without_a_collection(way, no_collector):
    model, feed = load_network(**way), image(1, 9, 9)
    arrays = [weakref.ref(array) for array in (*model.run(feed), feed.pop("x0"))]
    assert [array() is None for array in arrays] == [True] * 3


@pytest.mark.parametrize("way", ["native", "flag off"])
def test_a_dropped_model_leaves_no_object_file_thread_or_kernel(way, tmp_path):
    path, feed = save_network(tmp_path / "model"), image(1, 9, 9)

    def held_after_a_load():
        newir.load_model(path, **WAYS[way]).run(feed)
        gc.collect()
        files = len(os.listdir("/dev/fd")) if os.path.isdir("/dev/fd") else None
        kinds = Counter(map(type, gc.get_objects()))
        ours = {kind: count for kind, count in kinds.items() if str(kind.__module__).startswith("newir.")}
        return ours, files, threading.active_count(), len(jit._loaded)

    assert held_after_a_load() == held_after_a_load()


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_dropped_model_frees_its_weights_without_a_collection(way, no_collector):
    legacy = Legacy()
    x = legacy.feed(np.ones((1, 1024), "float32"))
    legacy.fetch(legacy.op("matmul_v2", {"X": x, "Y": legacy.parameter(np.ones((1024, 1024), "float32"))}))
    legacy.load(**way).run(legacy.feeds)
    tracemalloc.start()
    try:
        (model := legacy.load(**way)).run(legacy.feeds)
        loaded, _ = tracemalloc.get_traced_memory()
        del model
        assert loaded > 4e6 and tracemalloc.get_traced_memory()[0] < 4e5
    finally:
        tracemalloc.stop()
