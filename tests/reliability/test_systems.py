"""What tends to differ between systems. `.ci/ship` runs these under Wine and on AArch64 too."""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import newir
from newir.batch.inputs import find_files
from newir.demo import MODEL
from newir.translator.export.replacing import replacing
from newir.translator.files import sources
from tests.programs import assert_same, random

FEED = {"image": random(1, 1, 8, 8)}


@pytest.fixture(params=["native", "as on Windows"])
def saved(request, tmp_path, monkeypatch):
    if request.param != "native":
        monkeypatch.setattr(sources, "_OPEN_FILES_ARE_LOCKED", True)
    newir.load_model(MODEL).save(tmp_path / "folder" / "model")
    return tmp_path / "folder" / "model"


def test_a_model_can_be_saved_over_its_own_files(saved):
    model = newir.load_model(saved)
    model.save(saved)
    model.save(saved)
    assert_same(newir.load_model(saved).run(FEED), model.run(FEED), 0, 0)


@pytest.mark.parametrize("form", ["folder", "tar"])
def test_a_model_outlives_its_folder(saved, form, tmp_path):
    if form == "tar":
        archive = shutil.make_archive(tmp_path / "model", "tar", saved.parent)
        saved = Path(shutil.move(archive, saved.parent))
    model = newir.load_model(saved)
    shutil.rmtree(saved.parent)
    model.save(tmp_path / "again")  # which reads every parameter again
    assert_same(newir.load_model(tmp_path / "again").run(FEED), newir.load_model(MODEL).run(FEED), 0, 0)


def test_saves_into_one_folder_take_turns(tmp_path):
    order = []

    def save(name):
        with replacing([tmp_path / "model"]) as staged:
            order.append(name)
            if name == "first":
                second.start()
                second.join(0.3)
                order.append("first again")
            staged[tmp_path / "model"].write_text(name)

    second = threading.Thread(target=save, args=["second"])
    save("first")
    second.join()
    assert order == ["first", "first again", "second"]
    assert os.listdir(tmp_path) == ["model"] and (tmp_path / "model").read_text() == "second"


def test_a_long_read_is_made_in_pieces(tmp_path, monkeypatch):
    (tmp_path / "file").write_bytes(data := bytes(range(250)))
    monkeypatch.setattr(sources, "_LONGEST_READ", 16)
    lengths, read_some = [], sources.FileSource._read_some
    monkeypatch.setattr(
        sources.FileSource, "_read_some", lambda *args: lengths.append(len(args[2])) or read_some(*args)
    )
    assert sources.read(sources.FileSource(tmp_path / "file")) == data
    assert max(lengths) == 16


def test_python_integers_are_int64():
    assert (newir.to_tensor([100000]) ** 2).tolist() == [10**10]
    made = [newir.to_tensor(3), newir.to_tensor([[1], [2]]), newir.to_tensor([newir.to_tensor(1), 2]), newir.arange(3)]
    assert {each.numpy().dtype for each in made} == {np.dtype("int64")}
    assert newir.io.default_collate_fn([1, 2]).dtype == "int64"
    assert newir.to_tensor([np.int32(1)]).numpy().dtype == "int32"


def test_batch_sees_its_glob_and_so_resumes(tmp_path):
    def batch():
        command = [sys.executable, "-m", "newir", "batch", MODEL, os.path.join("in", "*", "*.npy"), "out", "--backend"]
        return subprocess.run([*command, "reference"], cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    for name, done_before in (("a", 0), ("b", 1)):
        (tmp_path / "in" / name).mkdir(parents=True)
        np.save(tmp_path / "in" / name / "x.npy", FEED["image"])
        assert f"1 done, {done_before} done before" in batch()
        assert (tmp_path / "out" / name / "x.npz").is_file()


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows has drives")
def test_inputs_on_two_drives_are_refused(tmp_path):
    np.save(tmp_path / "x.npy", FEED["image"])
    samples = MODEL.with_name("samples.npz")
    if samples.drive == tmp_path.drive:
        pytest.skip("newir and the temporary folder are on one drive")
    with pytest.raises(newir.OptionError, match="run a batch for each"):
        find_files([tmp_path, samples])
