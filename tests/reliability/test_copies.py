"""`pickle`, `copy` and `deepcopy`."""

import copy
import pickle
import tarfile
import zipfile
from pathlib import Path
from random import Random

import numpy as np
import pytest

import newir
from newir import inference, static
from newir.demo import MODEL
from newir.ir.printer import print_program
from newir.ir.schema import OPS
from newir.ir.verifier import verify
from newir.support import errors
from newir.translator.legacy.program_desc import serialize_program_desc
from tests.control_flow import RandomFlow
from tests.graphs import Graph
from tests.programs import WAYS, Legacy, assert_same, random
from tests.reliability.models import counter, pickled, step_of
from tests.translator.test_pir_json import Json

independent = pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy])
every = pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy, copy.copy])
ways = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


def affine():
    legacy = Legacy()
    x = legacy.feed(random(2, 3), "x", [None, 3])
    y = legacy.op("matmul_v2", {"X": x, "Y": legacy.parameter(random(3, 4), "w")}, {"Out": legacy.declare("y")})
    traceback = ['  File "model.py", line 7, in forward']
    return legacy.fetch(legacy.op("relu", {"X": y}, op_callstack=traceback))


@every
@ways
def test_a_model_keeps_its_settings_and_its_answers(duplicate, way):
    model = (legacy := affine()).load(**way, outputs=["y"], shapes={"x": [2, 3]})
    want = model.run(legacy.feeds)
    other = duplicate(model)
    for name in ("inputs", "outputs", "options", "device", "executor"):
        assert getattr(other, name) == getattr(model, name)
    assert_same(other.run(legacy.feeds), want, 0, 0)


@independent
@ways
def test_a_model_s_state_goes_with_it_and_is_then_its_own(duplicate, way):
    model = counter().load(**way)
    model.run({})
    other = duplicate(model)
    assert [step_of(each.run({})) for each in (other, other, model, copy.copy(model), model)] == [2, 3, 2, 3, 4]


@independent
@ways
def test_so_does_that_of_a_model_on_a_gpu(duplicate, way, cupy):
    model = counter().load(**way, device="gpu:1")
    model.run({})
    other = duplicate(model)
    assert other.device == "gpu:1" and [step_of(each.run({})) for each in (other, other, model)] == [2, 3, 2]


def archived(path, suffix):
    members, archive = list(path.parent.iterdir()), path.with_suffix(suffix)
    with zipfile.ZipFile(archive, "w") if suffix == ".zip" else tarfile.open(archive, "w:gz") as packed:
        for member in members:
            (packed.write if suffix == ".zip" else packed.add)(member, member.name)
    return archive


def as_text(path):
    (text := path.with_suffix(".ir")).write_text(str(newir.load_model(path).program))
    return newir.load_model(text, params=path)


SOURCES = {
    "files": newir.load_model,
    "bytes": lambda path: newir.load_model(path.read_bytes(), params=path.with_suffix(".pdiparams").read_bytes()),
    "zip": lambda path: newir.load_model(archived(path, ".zip")),
    "tgz": lambda path: newir.load_model(archived(path, ".tgz")),
    "text": as_text,
    "tuned": lambda path: newir.load_model(path, options={"mode": "max-autotune"}),
}


@pytest.mark.parametrize("load", SOURCES.values(), ids=SOURCES)
def test_a_pickle_needs_no_files(load, tmp_path):
    model = load((legacy := affine()).save(tmp_path))
    want, data = model.run(legacy.feeds), pickle.dumps(model)
    for path in tmp_path.iterdir():
        path.write_bytes(b"")
    assert_same(pickled(pickle.loads(data)).run(legacy.feeds), want, 0, 0)


@every
def test_a_model_from_json(duplicate):
    program, x, w = Json(), random(3), random(3, seed=1)
    program.fetch(program.op("1.add", program.data("x", x), program.parameter("w", w)))
    assert_same(duplicate(program.load()).run({"x": x}), [x + w])


def test_a_pickle_holds_each_weight_once():
    data = pickle.dumps(newir.load_model(MODEL))
    assert 1 < len(data) / Path(MODEL).with_suffix(".pdiparams").stat().st_size < 1.5


@every
@pytest.mark.parametrize("stage", ["program", "lowered"])
@pytest.mark.parametrize("build", [affine, lambda: RandomFlow(Random(3))])
def test_a_program_keeps_its_text_and_its_locations(duplicate, stage, build):
    program = getattr(build().load(), stage)
    verify(other := duplicate(program))
    assert print_program(other, locations=True) == print_program(program, locations=True)
    assert not set(other.walk()) & set(program.walk())


@every
def test_a_long_program_does_not_exhaust_the_stack(duplicate):
    g = Graph()
    x = g.input(2)
    for _ in range(1000):
        x = g.relu(x)
    assert str(duplicate(g.outputs(x).program)) == str(g.program)


def test_a_program_says_which_op_must_be_declared_first(monkeypatch):
    data = pickle.dumps(affine().load().program)
    monkeypatch.delitem(OPS, "pd.relu")
    with pytest.raises(newir.UnsupportedError, match=r"'pd.relu'; import the module"):
        pickle.loads(data)


@every
def test_a_predictor_has_handles_of_its_own(duplicate, tmp_path):
    config = duplicate(inference.Config(affine().save(tmp_path), tmp_path / "model.pdiparams"))
    first = inference.create_predictor(config)
    first.get_input_handle("x").copy_from_cpu(x := random(2, 3))
    (want,) = duplicate(first).run([-x])
    first.run()
    got = first.get_output_handle(first.get_output_names()[0]).copy_to_cpu()
    assert_same(got - want, x @ random(3, 4))


@independent
def test_a_static_program_goes_on_in_a_copy_of_its_scope(duplicate):
    legacy, scope, executor = counter(), static.Scope(), static.Executor()
    program = static.Program.parse_from_string(serialize_program_desc(legacy.program))
    for name, value in legacy.parameters.items():
        scope.var(name).set(value)
    original = executor, program, program.global_block().var("a"), scope

    def step(executor, program, variable, scope):
        return step_of(executor.run(program, fetch_list=[variable], scope=scope))

    assert step(*original) == 1
    other = duplicate(original)
    assert [step(*other), step(*other), step(*original)] == [2, 3, 2]


@every
def test_settings(duplicate):
    options = newir.CompileOptions(backend="reference", threads=3)
    devices = newir.Device("dla", 1, 0, True), newir.DeviceType.GPU, newir.CPUPlace(), newir.CUDAPlace(1)
    for each in (options, *devices, newir.TensorSpec("x", np.dtype("int64"), (None, 3))):
        assert duplicate(each) == each


@every
def test_errors(duplicate):
    for kind in (each for each in vars(errors).values() if isinstance(each, type)):
        other = duplicate(kind("what went wrong"))
        assert (type(other), str(other)) == (kind, "what went wrong")
