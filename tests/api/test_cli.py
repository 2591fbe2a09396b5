import json

import numpy as np
import pytest
from click.testing import CliRunner

from newir.cli import main
from tests.programs import Legacy, assert_same, random

X, W = random(2, 3), random(3, 4)


def newir(*arguments, fails=False):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, color=True)
    assert bool(result.exit_code) == fails, result.output
    return result.output


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    legacy = Legacy()
    inputs = {"X": legacy.feed(X, "x", [None, None]), "Y": legacy.parameter(W)}
    hidden = legacy.op("matmul_v2", inputs, {"Out": legacy.declare("hidden")})
    legacy.fetch(legacy.op("relu", {"X": hidden}, {"Out": legacy.declare("saved/y")})).save(".")
    np.save("in.npy", X)
    np.savez("in.npz", x=X)


def saved():
    with np.load("out.npz") as arrays:
        return dict(arrays)


@pytest.mark.parametrize("given", ["x=in.npy", "in.npy", "in.npz", "x=in.npz"])
def test_run(given):
    text = newir("run", "model.pdmodel", "-i", given, "-o", "out.npz")
    assert_same(saved()["saved/y"], want := np.maximum(X @ W, 0))
    assert "saved/y" in text and "float32 [2, 4]" in text and f"{want.max():.6g}"[:5] in text


@pytest.mark.parametrize(
    ("options", "said"),
    [([], "native backend"), (["--backend=reference", "--threads=1"], "reference"), (["--no-new-ir"], "legacy")],
)
def test_run_says_how(options, said):
    assert said in newir("run", "model", "-i", "in.npy", *options)


def test_random_inputs_and_their_sizes():
    assert "float32 [1, 3]" in newir("run", "model", "--random", "--size", 3)
    assert "float32 [5, 4]" in newir("run", "model", "--random", "--shape", "x=5,3")


def test_fetch():
    newir("run", "model", "-i", "in.npy", "--fetch", "hidden", "-o", "out.npz")
    assert_same(saved()["hidden"], X @ W)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run absent", "no file or folder absent"),
        ("run model", "--random"),
        ("run model -i y=in.npy", "no input 'y'"),
        ("run model -i x=absent.npy", "cannot read absent.npy"),
        ("run model -i x=model.pdmodel", "not a .npy or .npz"),
        ("run model -i in.npy -o absent/out.npz", "absent/out.npz"),
        ("run model -i in.npy --shape x=1,3", "--shape"),
        ("run model --random --shape x=a", "NAME=SIZES"),
        ("run model --random", "matmul_v2"),
        ("inspect in.npy", "not a Paddle program"),
        ("ops zzz", "no supported op"),
    ],
)
def test_errors_are_a_few_lines(arguments, message):
    text = newir(*arguments.split(), fails=True)
    assert message in text and len(text.splitlines()) < 8


def test_inspect():
    text = " ".join(newir("inspect", ".").split())
    for fact in ("Paddle 2.6.2", "48 bytes", "x float32 [?, ?]", "saved/y float32 [?, 4]", "1 matmul_v2", "Every op"):
        assert fact in text


def test_a_model_with_unsupported_ops_can_be_inspected_and_dumped():
    legacy = Legacy()
    legacy.fetch(legacy.op("novel", {"X": legacy.feed(X, "x")})).save(".")
    assert "1 novel unsupported" in " ".join(newir("inspect", "model").split())
    assert "novel(X=['x'])" in newir("dump", "model", "--stage", "legacy")


@pytest.mark.parametrize(
    ("stage", "mark"),
    [
        ("legacy", "matmul_v2(X="),
        ("ir", "get_parameter"),
        ("optimized", "frozen_parameter"),
        ("kernel", "kernel.launch("),
    ],
)
def test_dump(stage, mark):
    assert mark in newir("dump", "model", "--stage", stage)


@pytest.mark.parametrize("stage", ["legacy", "ir", "optimized", "kernel"])
def test_large_constants_are_elided(stage):
    legacy = Legacy()
    legacy.fetch(legacy.op("assign_value", shape=[99], dtype=2, int32_values=[7654321] * 99)).save(".", "big")
    assert "7654321" not in newir("dump", "big", "--stage", stage)
    assert newir("dump", "big", "--stage", stage, "--full").count("7654321") == 99


def test_names_stay_text():
    legacy, name = Legacy(), "../[/bold][red]:smile:\x1b]0;title\x07"
    legacy.fetch(legacy.feed(X, name), name).save(".", "odd")
    legacy.op(name, {"X": name})
    legacy.save(".", "odder")
    texts = [newir("run", "odd", "--random", "-o", "out.npz"), newir("inspect", "odder"), newir("dump", "odd")]
    for text in (*texts, newir("dump", "odder", "--stage=legacy"), newir("run", "odder", "--random", fails=True)):
        assert "[/bold][red]:smile:" in text and "\x1b]" not in text and "\x07" not in text
    assert list(saved()) == ["output_0", "output_1"]


def test_ops():
    text = newir("ops", "matmul")
    assert all(name in text for name in ("matmul_v2", "pd_op.matmul", "pd.matmul(x, y)")) and "conv2d" not in text


def report(*arguments, **how):
    return json.loads(newir(*arguments, "--json", **how), parse_constant=pytest.fail)


def test_run_as_json():
    np.save("odd.npy", np.float32([[1, np.inf, 4]]))
    (x,) = report("run", "model", "-i", "odd.npy", "-o", "out.npz")["inputs"]
    assert x == {"name": "x", "dtype": "float32", "shape": [1, 3], "min": 1, "mean": 2.5, "max": 4, "not_finite": 1}
    (y,) = report("run", "model", "-i", "in.npy", "-o", "out.npz")["outputs"]
    assert (y["name"], y["max"]) == ("saved/y", saved()["saved/y"].max())


def test_inspect_and_ops_as_json():
    found = report("inspect", "model")
    assert found["outputs"] == [{"name": "saved/y", "dtype": "float32", "shape": [None, 4]}]
    assert (found["parameters"]["bytes"], found["ops"]["relu"], found["problem"]) == (W.nbytes, 1, None)
    legacy = Legacy()
    legacy.fetch(legacy.op("novel", {"X": X})).save(".", "novel")
    found = report("inspect", "novel")
    assert found["unsupported"] == ["novel"] and "'novel'" in found["problem"]
    assert report("ops", "relu6")["legacy"] == ["relu6"]


def test_diff_and_profile_as_json():
    assert report("diff", "model", "-i", "in.npy")["first"] is None
    legacy = Legacy()
    legacy.fetch(legacy.op("relu", {"X": legacy.feed(X, "x")})).save(".", "other")
    first = report("diff", "model", "other", "-i", "in.npy", fails=True)["first"]
    assert first["differs"] and first["error"] is None  # it is infinite, since the shapes differ
    assert sum(each["flops"] for each in report("profile", "model", "-i", "in.npy")["kernels"]) == 2 * 2 * 3 * 4


def test_bench_reports_percentiles_throughput_and_memory():
    text = newir("bench", "model.pdmodel", "--shape", "x=5,3", "--seconds", "0")
    assert all(word in text for word in ("x float32 [5, 3]", "p50", "p99", "calls a second, over 5", "peak memory"))
    figures = json.loads(newir("bench", "model.pdmodel", "-i", "in.npy", "--seconds", "0.05", "--json"))
    latencies = list(figures["latency_s"].values())
    assert latencies == sorted(latencies) and 1 / latencies[-1] <= figures["calls_per_s"] <= 1 / latencies[0]
    assert figures["peak_bytes"] > 10**7
