"""Batches in one process. test_cluster.py has those on Dask."""

import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import newir
from newir import batch
from newir.cli import main
from tests.programs import Legacy, assert_same, random
from tests.scale.batches import W, answer, results, save_inputs, save_model


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model()
    save_inputs(4)


def counts(report):
    return report.done, report.skipped, [Path(source).name for source in report.failed]


def test_results_lie_as_their_inputs_do():
    os.makedirs("in/a=b/.hidden")
    np.savez("in/a=b/v1.2.npz", x=random(5, 3))
    np.save("in/a=b/.hidden/x.npy", random(5, 3))
    Path("in/notes.txt").touch()
    os.symlink("..", "in/a=b/up")
    assert counts(batch.run("model", "in", "out")) == (5, 0, [])
    assert sorted(os.listdir("out")) == ["0.npz", "1.npz", "2.npz", "3.npz", "a=b"]
    assert_same(results("out")["a=b/v1.2"], np.maximum(random(5, 3) @ W, 0))
    assert_same(results("out")["2"], answer(2))


@pytest.mark.parametrize(
    ("inputs", "names"),
    [("in/[12].npy", ["1", "2"]), ("*/1.npy", ["in/1"]), ("in/**", list("0123")), (["in/0.npy", "in/3*"], ["0", "3"])],
)
def test_globs_and_lists(inputs, names):
    batch.run("model", inputs, "out")
    assert sorted(results("out")) == names


def test_a_second_run_does_what_is_missing_or_has_changed():
    batch.run("model", "in", "in/out")
    os.remove("in/out/0.npz")
    np.save("in/1.npy", -np.load("in/1.npy"))
    os.utime("in/1.npy", (0, 0))  # as out of an archive: older than its result
    assert counts(batch.run(shutil.copytree(".", "moved", ignore=lambda *_: ["in"]), "in", "in/out")) == (2, 2, [])
    assert_same(results("in/out")["1"], np.maximum(np.load("in/1.npy") @ W, 0))


@pytest.mark.parametrize("other", ["weights", "cut", "short"])
def test_what_this_model_did_not_write_is_neither_trusted_nor_replaced(other):
    batch.run("model", "in", "out")
    if other == "short":
        os.truncate("out/0.npz", 100)
    save_model(-W if other == "weights" else W)
    task, before = batch.Task("model", outputs=["hidden"] if other == "cut" else None), Path("out/0.npz").read_bytes()
    with pytest.raises(newir.OptionError, match=r"0\.npz.* did not write"):
        batch.run(task, "in", "out")
    assert Path("out/0.npz").read_bytes() == before
    assert batch.run(task, "in", "out", overwrite=True).done == (1 if other == "short" else 4)


def test_bad_inputs_are_named_and_the_rest_is_done():
    Path("in/0.npy").write_text("no array")
    np.save("in/2.npy", random(2, 7))
    os.symlink("nowhere", "in/gone\x1b.npy")
    result = CliRunner().invoke(main, ["batch", "model", "in", "out"], color=True)
    assert result.exit_code == 1 and "2 done, 0 done before, 3 failed" in result.output
    assert "0.npy is not a" in result.output and "2.npy: the input 'x' must be" in result.output
    assert "gone\\x1b.npy" in result.output and sorted(results("out")) == ["1", "3"]
    os.remove("in/gone\x1b.npy")
    save_inputs(3)
    result = CliRunner().invoke(main, ["batch", "model", "in", "out", "--json"])
    assert result.exit_code == 0 and json.loads(result.output)["failed"] == {}


def test_a_full_disk_stops_the_run_and_leaves_no_part_of_a_file(monkeypatch):
    def full(file, array):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "save", full)
    with pytest.raises(newir.Error, match=r"cannot write .*0\.npz: No space left"):
        batch.run("model", "in", "out")
    assert os.listdir("out") == []


@pytest.mark.parametrize(
    ("inputs", "out", "settings", "said"),
    [
        ("nothing/*.npy", "out", {}, "found no .npy"),
        ("in", "in", {}, "a folder of their own"),
        ("in/0.npy", "in/1.npy", {}, "need a folder"),
        ([], "out", {}, "inputs must be"),
        ("in", "out", {"workers": 0}, "positive integer"),
        ("in", "out", {"workers": 1, "scheduler": "tcp://127.0.0.1:1"}, "not both"),
    ],
)
def test_refusals(inputs, out, settings, said):
    with pytest.raises(newir.Error, match=said):
        batch.run("model", inputs, out, **settings)


def test_two_inputs_never_share_a_result():
    np.savez("in/1.npz", x=random(1, 3))
    with pytest.raises(newir.FeedError, match=r"1\.npy and .*1\.npz would both"):
        batch.run("model", "in", "out")


def test_copies_of_a_task_share_one_model_and_notice_another():
    task = batch.Task("model", options={"backend": "reference"})
    first, second = (pickle.loads(pickle.dumps(task)) for _ in range(2))
    assert_same(first({"x": np.load("in/1.npy")})["y"], answer(1))
    assert first._model() is second._model() and W.tobytes() not in pickle.dumps(task)
    task = batch.Task("model", options={"enabled": False})
    save_model(-W)
    with pytest.raises(newir.ModelFileError, match="is not the model that it was"):
        task({"x": random(1, 3)})


def test_a_task_keeps_the_flags_that_it_was_made_under():
    with newir.flags_guard({"FLAGS_check_nan_inf": True}):
        task = batch.Task("model")
    np.save("in/3.npy", np.full((1, 3), np.nan))
    assert counts(batch.run(task, "in", "out")) == (3, 0, ["3.npy"])


def test_a_task_does_not_depend_on_the_files_of_a_copy_of_its_model(tmp_path_factory):
    copy = shutil.copytree(".", tmp_path_factory.mktemp("elsewhere") / "copy")
    feed = {"x": np.load("in/1.npy")}
    batch.Task("model")(feed)
    save_model(-W)
    with newir.flags_guard({"FLAGS_check_nan_inf": True}):  # its check reads the weights again
        task = batch.Task(copy / "model")
    assert_same(task(feed)["y"], answer(1))


def test_a_model_with_state_is_warned_of():
    legacy = Legacy()
    legacy.op("scale", {"X": legacy.parameter(W, "h")}, {"Out": "h"}, scale=2.0)
    with pytest.warns(UserWarning, match="changes its parameters"):
        batch.Task(legacy.fetch("h").save(".", "counter"))
