"""Models that are compiled ahead of time."""

import json
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner

import newir
from newir.cli import main
from newir.compiled import build, model
from newir.demo import MODEL
from newir.kernels.cpu.processor import HOST_SYSTEM, X86, host_processor
from newir.kernels.cpu.target import TARGETS
from newir.support.collector import collector_paused
from newir.support.container import Container
from tests.control_flow import Flow
from tests.graphs import Graph
from tests.programs import Legacy, assert_same, random
from tests.stored.make import inference, training

FEED = {"image": random(2, 1, 8, 8)}


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    path = tmp_path_factory.mktemp("compiled") / "数 字.newir"
    newir.load_model(MODEL).compile(path)
    return path


@pytest.fixture
def compiled(tmp_path):
    def compile_and_load(source, **choices):
        source.compile(path := tmp_path / f"{len([*tmp_path.iterdir()])}.newir", **choices)
        return newir.load_compiled(path)

    return compile_and_load


def from_graph(g):
    return newir.load_model(str(g.program).encode())


def command(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments])


def test_it_gives_the_same_bits_at_any_size_and_from_any_thread(digits):
    source, loaded = newir.load_model(MODEL), newir.load_compiled(digits, threads=2)
    assert (loaded.inputs, loaded.outputs) == (source.inputs, source.outputs)
    feeds = [{"image": random(batch, 1, 8, 8)} for batch in (0, 1, 3, 700)]
    with ThreadPoolExecutor(2) as threads:
        for feed, got in zip(feeds, threads.map(loaded.run, feeds)):
            assert_same(got, source.run(feed), 0, 0)
    assert_same(pickle.loads(pickle.dumps(loaded)).run(FEED), source.run(FEED), 0, 0)


def test_a_dropped_model_lets_go_of_its_file_at_once(digits):
    with collector_paused():
        loaded = newir.load_compiled(digits)
        loaded.run(FEED)
        mapping = weakref.ref(loaded._parts._objects._container.memory)
        del loaded
        assert mapping() is None


def test_loops_branches_and_tensor_arrays(compiled):
    flow = inference()
    source = flow.load()
    loaded = compiled(source)
    for trips, shape in [(1, (1, 2, 9, 4)), (5, (3, 2, 2, 4))]:
        feed = {"图 像": random(*shape), "trips": np.array([trips])}
        assert_same(loaded.run(feed), source.run(feed), 0, 0)


def test_an_op_with_no_kernel_runs_its_reference_and_words_its_errors(compiled):
    legacy = Legacy()
    x = legacy.op("scale", {"X": legacy.feed(np.eye(3, dtype="float32"), "x")}, scale=4.0)
    source = legacy.fetch(legacy.op("exp", {"X": legacy.op("cholesky", {"X": x})})).load()
    loaded = compiled(source)
    assert "pd.cholesky" in str(source.lowered)
    assert_same(loaded.run(legacy.feeds), [np.exp(2 * legacy.feeds["x"])])
    assert_fail_alike(source, loaded, {"x": -legacy.feeds["x"]}, "cholesky")


def assert_fail_alike(source, loaded, feed, match):
    with pytest.raises(newir.Error, match=match) as wanted:
        source.run(feed)
    with pytest.raises(type(wanted.value)) as got:
        loaded.run(feed)
    assert str(got.value) == str(wanted.value)


def test_errors_are_those_of_the_model_that_was_compiled(compiled):
    legacy = Legacy()
    x = legacy.op("matmul_v2", {"X": legacy.feed(random(2, 3), "x", [None, None]), "Y": legacy.parameter(random(3, 4))})
    source = legacy.fetch(legacy.op("gather", {"X": x, "Index": legacy.feed(np.array([1]), "index")})).load()
    loaded = compiled(source)
    assert_fail_alike(source, loaded, {**legacy.feeds, "x": random(2, 5)}, "matmul_v2")
    assert_fail_alike(source, loaded, {**legacy.feeds, "index": np.array([7])}, "gather")
    assert_fail_alike(source, loaded, {"x": random(2, 3)}, "'index' is missing")
    assert_same(loaded.run(legacy.feeds), source.run(legacy.feeds), 0, 0)


def test_training_goes_on_from_the_parameters_as_they_were(compiled):
    legacy = training()
    source = legacy.load()
    first = source.run(legacy.feeds)
    loaded = compiled(source)
    for _ in range(3):
        assert_same(got := loaded.run(legacy.feeds), source.run(legacy.feeds), 0, 0)
        assert not np.allclose(got, first)


def test_a_timeout_stops_an_endless_loop(compiled):
    flow = Flow()
    x = flow.feed(random(3), "x")
    with flow.repeat(flow.feed([2**62], "trips")):
        flow.assign(flow.op("tanh", {"X": x}), x)
    with pytest.raises(newir.RunTimeoutError):
        compiled(flow.fetch(x).load()).run(flow.feeds, timeout=0.01)


def test_what_it_cannot_do_is_refused(digits):
    loaded = newir.load_compiled(digits)
    assert_same(loaded.run(FEED, [loaded.outputs[0].name]), loaded.run(FEED)[:1], 0, 0)
    with pytest.raises(newir.OptionError, match="only its outputs"):
        loaded.run(FEED, ["image"])
    with pytest.raises(newir.OptionError, match="check_nan"), newir.flags_guard({"FLAGS_check_nan_inf": True}):
        loaded.run(FEED)
    with pytest.raises(newir.OptionError, match="threads"):
        newir.load_compiled(digits, threads=0)


def test_loading_imports_nothing_of_the_compiler(digits):
    script = (
        "import sys, json, numpy, newir; newir.load_compiled(sys.argv[1]).run({'image': numpy.ones((1, 1, 8, 8))});"
        "print(json.dumps([*sys.modules]))"
    )
    modules = json.loads(subprocess.check_output([sys.executable, "-c", script, digits]))
    heavy = ("llvmlite", "google.protobuf", "click", "rich", "newir.translator", "newir.ir.ops", "newir.ir.passes")
    assert [name for name in modules if name.startswith((*heavy, "newir.executor.compiler"))] == []


@pytest.mark.skipif(not host_processor().runs(X86, TARGETS["avx2"].features), reason="needs two classes that run")
def test_the_best_class_that_fits_is_chosen(tmp_path, monkeypatch):
    g = Graph()
    source = from_graph(g.outputs(g.exp(g.input(2, 37))))
    source.compile(path := tmp_path / "m.newir", cpu="sse2, avx2,neon", system=["linux", "windows", "macos"])
    assert newir.load_compiled(path).cpu == "avx2"
    monkeypatch.setattr(model, "host_processor", lambda: host_processor()._replace(features=frozenset(["avx"])))
    loaded = newir.load_compiled(path)
    assert loaded.cpu == "sse2"
    assert_same(loaded.run(g.feed), source.run(g.feed))


def test_a_file_for_another_machine_is_refused(compiled):
    g = Graph()
    source = from_graph(g.outputs(g.exp(g.input(2, 37))))
    other = "neon" if host_processor().architecture == X86 else "sse2"
    with pytest.raises(newir.DeviceError, match=f"has code for {other} on {HOST_SYSTEM}, and this machine is .*--cpu"):
        compiled(source, cpu=other)
    with pytest.raises(newir.DeviceError, match=f"--system {HOST_SYSTEM}"):
        compiled(source, system="linux" if HOST_SYSTEM == "windows" else "windows")
    for choice in ({"cpu": "avx3"}, {"system": "plan9"}, {"cpu": 5}):
        with pytest.raises(newir.OptionError, match=f"{next(iter(choice))} must be"):
            compiled(source, **choice)


def test_damage_is_caught_before_any_code_is_loaded(digits, tmp_path, monkeypatch):
    whole, (entry,) = digits.read_bytes(), Container(digits).index["builds"]
    monkeypatch.setattr(build.loader, "load", None)
    places = [entry[part][0] + entry[part][1] // 2 for part in ("host", "constants", "details", "code")]
    damaged = [whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in (*places, -40, -25, -10)]
    for number, data in enumerate([*damaged, whole[:-1], whole[:12], whole.replace(b"\r\n", b"\n")]):
        (path := tmp_path / f"{number}.newir").write_bytes(data)
        with pytest.raises(newir.ModelFileError, match="is damaged"):
            newir.load_compiled(path)


def test_weights_are_checked_on_request(tmp_path):
    legacy, weights = Legacy(), random(500)
    x = legacy.op("elementwise_add", {"X": legacy.feed(random(500)), "Y": legacy.parameter(weights)})
    legacy.fetch(x).load().compile(path := tmp_path / "m.newir")
    assert path.read_bytes().count(weights.tobytes()) == 1  # the build and the IR share them
    path.write_bytes(path.read_bytes().replace(weights.tobytes(), bytes(weights.nbytes)))
    with pytest.raises(newir.ModelFileError, match="checksum of a weight"):
        newir.load_compiled(path, verify=True)


@pytest.mark.parametrize(
    ("contents", "problem"),
    [
        (b"", "not a compiled model"),
        (MODEL.read_bytes(), "not a compiled model"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (b"\x89newir\r\n\x09\0\0\0", "has format 9"),
    ],
    ids=["empty", "graph", "pointer", "later"],
)
def test_other_files_are_named(contents, problem, tmp_path):
    (tmp_path / "m.newir").write_bytes(contents)
    with pytest.raises(newir.ModelFileError, match=problem):
        newir.load_compiled(tmp_path / "m.newir")


def test_another_release_compiles_it_again(digits, monkeypatch):
    want = newir.load_compiled(digits).run(FEED)
    monkeypatch.setattr(build, "VERSION", "99")
    monkeypatch.setattr(model, "VERSION", "99")
    with pytest.warns(UserWarning, match="this is 99, so it is compiled again"):
        assert_same(newir.load_compiled(digits).run(FEED), want, 0, 0)
    monkeypatch.setitem(sys.modules, "newir.model", None)
    with pytest.raises(newir.ModelFileError, match="needs llvmlite and protobuf"):
        newir.load_compiled(digits)


def test_it_is_refused_unless_it_is_trusted(digits, tmp_path):
    for given in (digits, digits.read_bytes()):
        with pytest.raises(newir.ModelFileError, match="holds machine code"):
            newir.load_model(given)
    np.save(tmp_path / "a.npy", FEED["image"])
    commands = {
        "run": ["--random"],
        "bench": ["--seconds", 0],
        "inspect": [],
        "dump": [],
        "convert": [tmp_path / "back"],
        "batch": [tmp_path / "a.npy", tmp_path / "results"],
        "compile": ["-o", tmp_path / "again.newir"],
    }
    for name, arguments in commands.items():
        refused = command(name, digits, *arguments)
        assert refused.exit_code == 1 and "--trust" in refused.output, name
        assert command(name, digits, *arguments, "--trust").exit_code == 0, name
    want = newir.load_model(MODEL).run(FEED)
    assert_same(newir.load_model(tmp_path / "back").run(FEED), want)
    assert_same(newir.load_compiled(tmp_path / "again.newir").run(FEED), want, 0, 0)


def test_the_command_fixes_shapes_updates_in_place_and_spares_a_model(tmp_path):
    path = tmp_path / "m.newir"
    assert "Wrote" in command("compile", MODEL, "-o", path, "--shape", "image=2,1,8,8").output
    assert command("compile", path, "--trust", "-o", path).exit_code == 0
    assert newir.load_compiled(path).inputs[0].shape == (2, 1, 8, 8)
    newir.load_model(MODEL).save(tmp_path / "other")
    assert "would be lost" in command("compile", MODEL, "-o", tmp_path / "other.pdiparams").output
    with pytest.raises(newir.ModelFileError, match="would be lost"):
        newir.load_model(MODEL).compile(tmp_path / "other.pdmodel")
