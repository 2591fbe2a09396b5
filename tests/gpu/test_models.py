"""A GPU through the public faces: `load_model`, `inference`, `static`, pairs, the tools and the command line."""

import pickle

import numpy as np
import pytest

import newir
from newir import static
from newir.executor.options import CompileOptions
from newir.executor.pairs import Pair
from newir.ir.autodiff.pairs import split_pair
from tests import standin
from tests.api import test_static as training
from tests.debug.models import ACTIVE, FEED, LOGITS, X, command, network
from tests.ir import test_autodiff as control
from tests.programs import WAYS, Legacy, assert_same, random

Y = 1 / (1 + np.exp(-LOGITS))
every_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
pytestmark = pytest.mark.usefixtures("cupy")


def counts(traffic):
    return len(traffic.uploads), len(traffic.downloads), len(traffic.syncs)


class Foreign:
    """Another library's tensor, which speaks only DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@every_way
def test_a_run_is_one_upload_and_one_download(way):
    model = network().load(device="gpu:1", **way)
    model.run(FEED)
    with standin.watching() as traffic:
        (y,) = model.run(FEED)
    assert type(y) is np.ndarray and counts(traffic) == (1, 1, 0)
    assert_same([y, *model.run(FEED, fetch=["active"]), *pickle.loads(pickle.dumps(model)).run(FEED)], [Y, ACTIVE, Y])


@every_way
@pytest.mark.parametrize("wrap", [lambda array: array, Foreign])
def test_arrays_on_the_card_go_in_and_out_with_no_copy_and_no_wait(cupy, way, wrap):
    model, x = network().load(device="gpu", **way), cupy.asarray(X)
    model.run(FEED)
    with standin.watching() as traffic:
        (y,) = model.run({"x": wrap(x)}, to_host=False)
    assert counts(traffic) == (0, 0, 0)
    assert_same([y.get(), x.get()], [Y, X])


def test_other_inputs(cupy):
    model = network().load(device="gpu:1")
    for x in (cupy.asarray(X), cupy.asarray(X, "float64"), Foreign(X.copy()), X.tolist()):  # the first two on gpu:0
        (y,) = model.run({"x": x}, to_host=False)
        assert y.device.id == 1
        assert_same(y.get(), Y)
    with pytest.raises(newir.FeedError, match=r"must be float32 \[1, 3, 8, 8\], got float32 \[3, 8, 8\]"):
        model.run({"x": cupy.asarray(X[0])})
    with pytest.raises(newir.FeedError, match="'x' is on gpu:0, and the model runs on the CPU"):
        network().load().run({"x": cupy.asarray(X)})
    assert_same(network().load().run(FEED, to_host=False), [Y])


@every_way
def test_results_on_the_card_are_the_callers_to_keep(cupy, way):
    legacy = Legacy()
    x, weight, state = legacy.feed(X, "x"), legacy.parameter(X), legacy.parameter(X)
    legacy.op("scale", {"X": state}, {"Out": state}, scale=2.0)
    model = legacy.fetch(x, weight, state, legacy.op("shape", {"Input": x})).load(device="gpu", **way)
    given = cupy.asarray(X)
    for factor in (2, 4):
        results = model.run({"x": given}, to_host=False)
        assert_same([each.get() for each in results], [X, X, X * factor, np.int32(X.shape)])
        for each in results:
            each[...] = 0


@every_way
def test_a_parameter_does_not_share_the_callers_array(cupy, way):
    legacy = Legacy()
    earlier = legacy.op("scale", {"X": (state := legacy.parameter(X))})
    legacy.op("assign", {"X": legacy.feed(X, "x")}, {"Out": state})
    model, x = legacy.fetch(earlier).load(device="gpu", **way), cupy.asarray(2 * X)
    model.run({"x": x})
    x[...] = 0
    assert_same(model.run({"x": x}), [2 * X])


@every_way
@pytest.mark.parametrize("to_host", [True, False])
def test_a_bad_index_names_its_op_and_changes_no_state(way, to_host):
    legacy = Legacy()
    table = legacy.parameter(W := random(30, 2), "table")
    rows = legacy.op("lookup_table_v2", {"Ids": legacy.feed(np.arange(30), "ids"), "W": table})
    legacy.op("elementwise_add", {"X": table, "Y": rows}, {"Out": table})
    model = legacy.fetch(table).load(device="gpu", **way)
    with pytest.raises(newir.OpError, match=r"(?s)op 1 \(lookup_table_v2\).*30.*'ids'"):
        model.run({"ids": np.arange(1, 31)}, to_host=to_host)
    assert_same(model.run({"ids": np.arange(30)}), [2 * W])


def test_a_predictor(cupy, tmp_path):
    config = newir.inference.Config(str(network().save(tmp_path)), str(tmp_path / "model.pdiparams"))
    config.enable_use_gpu(100, 1)
    predictor = newir.inference.create_predictor(config)
    with standin.watching() as traffic:
        assert_same(predictor.clone().run([X]), [Y])
    assert counts(traffic) == (1, 1, 0)
    predictor.get_input_handle("x").share_external_data(cupy.asarray(X))
    predictor.run()
    assert_same(predictor.get_output_handle("y").copy_to_cpu(), Y)


@pytest.mark.parametrize("new_ir", [True, False])
def test_training_keeps_its_parameters_on_the_card(new_ir, tmp_path):
    program, feed = training.training(), {"x": training.X}
    with static.scope_guard(static.Scope()), newir.flags_guard({training.FLAG: new_ir}):
        gpu = static.Executor(newir.CUDAPlace(0))
        gpu.run(training.startup())
        gpu.run(program, feed, ["loss"])
        with standin.watching() as traffic:
            gpu.run(program, feed, ["loss"])
        assert counts(traffic) == (1, 1, 0)
        assert_same(training.value("w"), training.after(2))
        for other in (newir.CPUPlace(), newir.CUDAPlace(1), gpu.place):  # they all share the scope
            static.Executor(other).run(program, feed)
        static.save(program, tmp_path / "saved")
        static.global_scope().find_var("w").set(training.W)
        gpu.run(program, feed)
        assert_same(training.value("w"), training.after(1))
        static.load(program, tmp_path / "saved")
        assert_same(training.value("w"), training.after(5))


def test_a_pair_keeps_what_it_saves_on_the_card(cupy):
    function = control.loop_in_a_loop
    pair = Pair(*split_pair(control.loss_of(function, size=-1)[0], ["x", "w"]), ["loss"], CompileOptions())
    feed = {"x": random(3, dtype="f8"), "w": random(3, seed=1, dtype="f8"), "n": np.array(3)}
    want = control.run(control.differentiated(function), feed)
    for x in (feed["x"].copy(), cupy.asarray(feed["x"])):
        call = pair(feed | {"x": x}, "gpu")
        x[...] = 0
        assert_same([each.get() for each in (*call.results, *call.backward([1.0]).values())], want)
    assert not call.backward([None])["x@GRAD"].get().any()


@every_way
def test_the_first_nan_is_found(way):
    model = network("log").load(device="gpu", **way)
    with newir.flags_guard({"FLAGS_check_nan_inf": True}), pytest.raises(newir.NonFiniteError) as caught:
        model.run(FEED)
    assert "op 5 (log)" in str(caught.value) and "input  'logits': float32 [1, 5, 8, 8], min" in str(caught.value)


def test_diff_finds_a_fault_of_the_card(cupy, tmp_path, monkeypatch):
    arguments = "diff", network("sin").save(tmp_path), "--random", "--device", "gpu", "--all"
    assert "They agree" in (text := command(*arguments)) and "active" in text
    compiler = standin.card.compiler
    monkeypatch.setattr(standin.card, "compiler", lambda code, *rest: compiler(code.replace("sinf(", "cosf("), *rest))
    standin.forget_card()
    assert "The first is 'y'" in command(*arguments, status=1)


def test_the_other_commands(tmp_path):
    model = network().save(tmp_path), "--device", "gpu:1"
    assert "gpu:1)" in command("run", *model, "--random")
    assert "throughput" in command("bench", *model, "--seconds", 0)
    assert "cuda." in command("profile", *model, "--random", "--runs", 1)
    assert "lay_out_layers" in command("dump", *model, "--diff")
    assert "digraph" in command("view", *model, "--format", "dot")


def test_a_profile_counts_the_cards_memory():
    result = newir.debug.profile(network().load(device="gpu", options={"backend": "reference"}), FEED, runs=1)
    assert result.weight_bytes >= 4 * (12 + 20) and sum(each.flops for each in result.kernels) == 2 * 64 * (12 + 20)


def test_a_copy_in_the_text_of_a_model_is_refused(tmp_path):
    (path := tmp_path / "model.ir").write_text("""newir 1
        %x = pd.data() {name = "x", shape = [3], dtype = f32}
        %y = builtin.memcpy_d2h(%x)
        %z = pd.relu(%y)
        pd.fetch(%z) {name = "z"}
    """)
    with pytest.raises(newir.ModelFileError, match="compiled for one machine"):
        newir.load_model(path)
