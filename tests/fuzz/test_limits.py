import gzip
import itertools
import os
import pickle
import signal
import struct
import subprocess
import sys
import tarfile
import threading
import zipfile

import numpy as np
import pytest
from click.testing import CliRunner

import newir
from newir.cli import main
from newir.demo import MODEL
from newir.executor.backends.cpu import native
from newir.kernels.cpu.workers import Pool
from newir.support import limits
from newir.translator.legacy.program_desc import serialize_program_desc
from newir.translator.legacy.proto import ProgramDesc, TensorDesc
from tests.control_flow import Flow
from tests.fuzz.specimens import as_json
from tests.programs import WAYS, Legacy, assert_same, random, run_op
from tests.translator.test_layouts import GRAPH, LAYOUTS, PARAMS, B, W, X, check, linear, packed, write

every_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


@pytest.fixture(autouse=True)
def limits_restored():
    yield
    limits.LIMITS.clear()


def forms(legacy):
    program = legacy.load().program
    return serialize_program_desc(legacy.program), as_json(program), str(program).encode()


def assert_limited(name, enough, attempt):
    newir.set_limits({name: enough - 1})
    with pytest.raises(newir.LimitError, match=f"is {enough:,}, above .*'{name}'.*NEWIR_MAX_{name.upper()}"):
        attempt()
    newir.set_limits({name: enough})
    attempt()


def test_sizes_of_files():
    for graph in forms(linear()):
        assert_limited("graph_bytes", len(graph), lambda graph=graph: check(graph, params=PARAMS))
    for weights in (PARAMS, pickle.dumps({"w": W, "b": B})):
        assert_limited("file_bytes", len(weights), lambda weights=weights: check(GRAPH, params=weights))


def test_unpacked_sizes():
    files = LAYOUTS["combined"]
    assert_limited("unpacked_bytes", len(GRAPH + PARAMS), lambda: check(packed("zip", files)))
    assert_limited("unpacked_bytes", len(packed("", files)), lambda: check(packed("gz", files)))


def test_the_number_of_ops():
    for graph, count in zip(forms(linear()), (4, 6, 6)):  # a parameter is an op in two of the forms
        assert_limited("ops", count, lambda graph=graph: check(graph, params=PARAMS))


def test_nesting():
    flow = Flow()
    x, yes = flow.feed(X), flow.feed(True)
    with flow.when(yes), flow.when(yes):
        flow.op("tanh", {"X": x}, {"Out": x})
    for graph in forms(flow.fetch(x)):
        assert_limited("nesting", 2, lambda graph=graph: newir.load_model(graph))


@every_way
def test_a_tensor_whose_size_only_the_run_tells(way):
    legacy = Legacy()
    x = legacy.feed(X, "x", [None, 3])
    legacy.fetch(legacy.op("tanh", {"X": legacy.op("concat", {"X": [x, x]})}))
    assert_limited("tensor_bytes", 2 * X.nbytes, lambda: legacy.load(**way).run({"x": X}))
    newir.set_limits({"tensor_bytes": X.nbytes})
    # Generated kernels allocate a run's results before they compute anything.
    with pytest.raises(newir.LimitError, match=r"op (1 \(concat\)|2 \(tanh\)).*\[4, 3\]"):
        legacy.load(**way).run({"x": X})


def filled(count, *shape):
    flow = Flow()
    return flow.fetch(*(flow.constant(value, "float32", shape) for value in range(count)))


def test_constants_have_a_budget():
    assert_limited("constant_bytes", 3 * 4 * 5000, lambda: filled(3, 5000).load())


def test_limits_come_from_the_environment_unless_they_are_set(monkeypatch):
    limits.LIMITS.clear()
    monkeypatch.setenv("NEWIR_MAX_OPS", "7")
    monkeypatch.setenv("NEWIR_MAX_NESTING", "deep")
    with pytest.raises(newir.OptionError, match="NEWIR_MAX_NESTING must be a positive integer"):
        newir.get_limits()
    newir.set_limits({"nesting": 3})
    assert (newir.get_limits()["ops"], newir.get_limits()["nesting"]) == (7, 3)
    for wrong in ({"op": 1}, {"ops": 0}, {"ops": 1.5}, 5):
        with pytest.raises(newir.OptionError):
            newir.set_limits(wrong)


def monsters(folder):
    """Files that are small, or sparse, and ask for a great deal. Gives what the refusal of each must say."""
    huge, vast = Legacy(), (2**20, 2**20)
    huge.fetch(huge.declare("w", shape=vast, persistable=True))
    header = TensorDesc(data_type=5, dims=vast).SerializeToString()
    member = tarfile.TarInfo("m.pdiparams")
    member.size = 8 << 30
    crowd = ProgramDesc(blocks=[{"idx": 0, "parent_idx": -1, "ops": [{}] * 600_000}])
    files = {
        "header.pdmodel": serialize_program_desc(huge.program),
        "header.pdiparams": struct.pack("<IQIi", 0, 0, 0, len(header)) + header,
        "bomb.tgz": gzip.compress(member.tobuf()) + gzip.compress(bytes(1 << 23)) * 1024,
        "crowd.pdmodel": crowd.SerializeToString(),
        "deep.json": b'{"base_code":' + b"[" * 500_000,
        "tensor.pdmodel": serialize_program_desc(filled(1, *vast).program),
        "constants.pdmodel": serialize_program_desc(filled(100, 2**27).program),
        "sparse.pdmodel": GRAPH,
        "memo.pdparams": b"\x80\x02}r\xff\xff\xff\x7f.",
        "key.pdparams": b"\x80\x02})" + b"\x85" * 300_000 + b"Ns.",
    }
    write(folder, files | {"memo.pdmodel": GRAPH, "key.pdmodel": GRAPH})
    os.truncate(folder / "sparse.pdmodel", 3 << 30)
    with zipfile.ZipFile(folder / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("m.pdmodel", GRAPH)
        archive.filelist[0].file_size = 1 << 40
    return {
        "header": "cut short",
        "bomb.tgz": "compression_ratio",
        "bomb.zip": "unpacked_bytes",
        "crowd": "'ops'",
        "deep.json": "damaged",
        "tensor": "tensor_bytes",
        "constants": "constant_bytes",
        "sparse": "graph_bytes",
        "memo": "lacks the parameter",
        "key": "a key is not",
    }


_CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
import newir
for path in sys.argv[1:]:
    try:
        newir.load_model(path).run({})
    except newir.Error as error:
        print(repr(str(error)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_the_default_limits_refuse_within_2_gb(tmp_path):
    expected = monsters(tmp_path)
    flow = Flow()  # within every limit, but not within the cap
    wide = flow.op("expand_v2", {"X": flow.op("uniform_random", shape=[1], dtype=5)}, shape=[2**30])
    expected[flow.fetch(wide).save(tmp_path).name] = "more memory"
    command, environment = [sys.executable, "-c", _CAPPED, *expected], os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    lines = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True).stdout
    for line, cause in zip(lines.splitlines(), expected.values(), strict=True):
        assert cause in line


@pytest.mark.parametrize("index", [3, -4, 2**40])
@pytest.mark.parametrize(
    ("op_type", "table", "indices"),
    [("gather", "X", "Index"), ("index_select", "X", "Index"), ("lookup_table_v2", "W", "Ids")],
)
def test_an_index_out_of_range(op_type, table, indices, index):
    with pytest.raises(newir.OpError, match=str(index)):
        run_op(op_type, {table: W, indices: np.array([0, index])})


def endless():
    """It counts its trips in a parameter, until the count is `trips`."""
    flow = Flow()
    count, trips = flow.parameter(np.array([0]), "count"), flow.feed([0], "trips")
    with flow.repeat(trips):
        flow.op("increment", {"X": count}, {"Out": count}, step=1.0)
    return flow.fetch(flow.assign(count))


FOREVER = {"trips": [2**62]}


@every_way
def test_a_timeout_stops_a_loop_and_leaves_the_model_as_it_was(way):
    model = endless().load(**way)
    for fetch in (None, [model.outputs[0].name]):
        with pytest.raises(newir.RunTimeoutError, match=r"timeout of 0\.02 s"):
            model.run(FOREVER, fetch, timeout=0.02)
    assert_same(model.run({"trips": [2]}, timeout=600), [np.array([2])])


@every_way
def test_a_timeout_stops_a_loop_with_no_body(way):
    flow = Flow()
    with flow.while_(yes := flow.feed([True], "yes")):
        pass
    flow.fetch(yes)
    text = b"""%c = pd.data() {name = "yes", shape = [1], dtype = bool}
        %y = pd.while(%c, %c) { ^(%v: tensor<1xbool>) cf.yield(%v, %v) }
        pd.fetch(%y) {name = "y"}"""
    model = flow.load(**way) if "new_ir" in way else newir.load_model(text, **way)
    with pytest.raises(TimeoutError):
        model.run({"yes": [True]}, timeout=0.02)


def test_a_timeout_stops_a_loop_inside_one_op(monkeypatch):
    monkeypatch.setattr(limits, "monotonic", itertools.count().__next__)
    text = b"""%x = pd.data() {name = "x", shape = [-1, 4], dtype = f32} %y = pd.nms(%x) pd.fetch(%y) {name = "y"}"""
    with pytest.raises(newir.RunTimeoutError) as caught:  # empty boxes all stay, so each meets every other
        newir.load_model(text).run({"x": np.zeros((10_000, 4), "f4")}, timeout=5)
    assert "suppress" in [frame.name for frame in caught.traceback]


def test_a_timeout_stops_generated_kernels_between_launches(monkeypatch):
    monkeypatch.setattr(native, "_TICK_CYCLES", 0)
    model, feed = newir.load_model(MODEL), {"image": random(2, 1, 8, 8)}
    want, calls, run = model.run(feed), [], Pool.run
    monkeypatch.setattr(Pool, "run", lambda *args: calls.append(run(*args)))
    monkeypatch.setattr(limits, "monotonic", lambda: len(calls))  # each piece takes a second
    with pytest.raises(newir.RunTimeoutError):
        model.run(feed, timeout=1.5)
    assert len(calls) == 2
    assert_same(model.run(feed, timeout=600), want, 0, 0)
    assert len(calls) > 5


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), "1", True])
def test_a_wrong_timeout(timeout):
    with pytest.raises(newir.OptionError, match="positive number of seconds"):
        linear().load().run({"x": X}, timeout=timeout)


def test_the_command_takes_a_timeout(tmp_path):
    np.save(tmp_path / "trips.npy", FOREVER["trips"])
    arguments = ["run", str(endless().save(tmp_path)), "-i", str(tmp_path / "trips.npy"), "--timeout", "0.02"]
    result = CliRunner().invoke(main, arguments)
    assert (result.exit_code, result.output) == (1, "Error: the run was stopped at its timeout of 0.02 s\n")


@every_way
def test_ctrl_c_stops_a_loop_and_leaves_the_model_as_it_was(way):
    model, previous = endless().load(**way), signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
            model.run(FOREVER)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert_same(model.run({"trips": [2]}), [np.array([2])])
