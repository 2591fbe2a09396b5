"""Threads that share a model."""

import copy
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import newir
from newir import nn, static
from newir.executor.runtime.frame import Frame
from newir.support.collector import collector_paused
from newir.translator.legacy.program_desc import serialize_program_desc
from tests.control_flow import Flow
from tests.networks import image
from tests.programs import WAYS, Legacy, assert_same, random
from tests.reliability.concurrency import PATIENCE, meanwhile, stuck_in
from tests.reliability.models import counter, load_network, save_network, step_of

pytestmark = pytest.mark.usefixtures("jittery")
THREADS = 8
ways = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


def together(function, count=THREADS):
    """The results of `function(number)` on threads that start at the same moment."""
    start = threading.Barrier(count, timeout=PATIENCE)
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(lambda number: (start.wait(), function(number))[1], range(count)))


def bits(outputs):
    return [(each.shape, each.tobytes()) for each in outputs]


@pytest.mark.parametrize(
    ("settings", "sizes", "calls"),
    [
        ({"options": {"threads": 2}}, 12, 500),
        ({"options": {"threads": 3}}, 40, 20),  # more sizes than a stretch keeps plans for
        *((way, 4, 4) for name, way in WAYS.items() if name != "native"),
    ],
)
def test_threads_get_the_serial_results_bit_for_bit(settings, sizes, calls):
    feeds = [image(1 + size % 2, 5 + size, 9 - size % 4) for size in range(sizes)]
    serial = [*map(bits, map(load_network(**settings).run, feeds))]
    model = load_network(**settings)  # so that the threads also race to make the first plans

    def call(number):
        picks = np.random.default_rng(number).integers(sizes, size=calls)
        return sum(bits(model.run(feeds[pick])) == serial[pick] for pick in picks)

    assert together(call) == [calls] * THREADS


def test_clones_of_a_predictor_get_the_serial_results(tmp_path):
    first = newir.inference.create_predictor(newir.inference.Config(save_network(tmp_path / "model")))
    feeds = [[image(1, 8 + number, 8)["x0"]] for number in range(THREADS)]

    def call(number):
        predictor = first.clone()
        return [bits(predictor.run(feeds[number])) for _ in range(10)]

    assert together(call) == [[bits(first.run(feed))] * 10 for feed in feeds]


@pytest.mark.parametrize("convert", [lambda layer: layer, newir.jit.to_static], ids=["eager", "to_static"])
def test_threads_that_share_a_layer_get_the_serial_results(convert):
    layer = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1D(4), nn.Tanh()).eval()
    serial, shared = convert(copy.deepcopy(layer)), convert(layer)

    def outputs(layer, number):
        return bits(layer(newir.to_tensor(random(1 + call % 3, 4, seed=number))).numpy() for call in range(6))

    assert together(lambda number: outputs(shared, number)) == [outputs(serial, number) for number in range(THREADS)]


@ways
def test_steps_do_not_interleave(way):
    model = counter().load(**way)
    steps = together(lambda number: [step_of(model.run({}, ["b", "a"] if number % 2 else None)) for _ in range(40)])
    assert sorted(np.ravel(steps)) == list(range(1, 40 * THREADS + 1))


@ways
def test_a_copy_or_a_save_has_the_state_between_two_steps(way, tmp_path):
    model = counter().load(**way)
    with meanwhile(lambda: model.run({})):
        for _ in range(3):
            model.save(tmp_path / "model")
            assert step_of(newir.load_model(tmp_path / "model").run({})) <= step_of(copy.deepcopy(model).run({}))


def test_a_program_that_only_reads_sees_no_half_of_another_s_step():
    reader = Flow()
    a, b = (reader.parameter(np.zeros(4096, "float32"), name) for name in "ab")
    a = reader.op("relu", {"X": a})
    b = reader.cond(reader.feed([True]), lambda: reader.op("abs", {"X": b}), lambda: a)  # read only once entered
    graphs = (serialize_program_desc(each.program) for each in (counter(), reader))
    writing, reading = map(static.Program.parse_from_string, graphs)
    scope, executor, steps = static.Scope(), static.Executor(), []
    for name, value in reader.parameters.items():
        scope.var(name).set(value)

    def read():
        steps.append(step_of(executor.run(reading, reader.feeds, [a, b], scope)))

    read()
    executor.run(writing, scope=scope)
    with stuck_in(Frame, "__init__", read):
        executor.run(writing, scope=scope)
    read()
    assert steps == [0, 1, 2]


@ways
def test_one_thread_s_error_is_no_other_s(way):
    legacy = Legacy()
    table = legacy.parameter(np.arange(4, dtype="float32"))
    model = legacy.fetch(legacy.op("gather", {"X": table, "Index": legacy.feed([0], "i")})).load(**way)

    def call(number):
        for _ in range(20):
            if number < 4:
                assert_same(model.run({"i": [number]}), [np.float32([number])])
            else:
                with pytest.raises(newir.OpError):
                    model.run({"i": [number]})

    together(call)


def test_pauses_that_overlap_leave_the_garbage_collector_running():
    def pause(number):
        for _ in range(2000):
            with collector_paused():
                pass

    together(pause)
    assert gc.isenabled()
