"""Every file that newir writes is whole or absent, keeps its permissions, and is not the model."""

import os
import stat
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import newir
from newir import batch
from newir.cli import main
from newir.support.writing import whole_file, write_text
from tests.programs import random
from tests.scale.batches import W, results, save_inputs, save_model

needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model()


def command(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def test_a_run_that_fails_to_write_leaves_the_earlier_result(monkeypatch):
    def full(file, array):
        raise OSError(28, "No space left on device")

    command("run model --random -o out.npz")
    before = contents()
    monkeypatch.setattr(np, "save", full)
    assert "No space left" in command("run model --random -o out.npz").output
    assert contents() == before and "out.npz" in before


@pytest.mark.parametrize("start", ["run model --random -o", "view model -o", "profile model --random --trace"])
@pytest.mark.parametrize("name", ["model.pdmodel", "./model.pdiparams"])
def test_an_output_may_not_replace_the_model(start, name):
    before, result = contents(), command(f"{start} {name}")
    assert result.exit_code == 1 and "choose another file" in result.output and contents() == before


def test_an_output_may_not_replace_a_model_given_as_text():
    Path("model.ir").write_text(command("dump model --full").output)
    assert "is the model itself" in command("run model.ir --params model --random -o model.ir").output


@needs_posix
def test_saving_again_keeps_a_file_private():
    model = newir.load_model("model")
    command("run model --random -o out.npz")
    for name in contents():
        os.chmod(name, 0o600)
    model.save("model")
    command("run model --random -o out.npz")
    assert [stat.S_IMODE(os.stat(name).st_mode) for name in contents()] == [0o600] * 3


@pytest.mark.parametrize("change", ["input", "model"])
def test_a_batch_keeps_no_earlier_result_of_an_input_that_now_fails(change):
    save_inputs(3)
    batch.run("model", "in", "out")
    np.save("in/1.npy", random(2, 7))
    np.save("in/2.npy", random(2, 7))
    np.savez("out/2.npz", y=W)  # the user's own
    if change == "model":
        save_model(-W)
    assert len(batch.run("model", "in", "out", overwrite=True).failed) == 2
    assert sorted(results("out")) == ["0", "2"]


@needs_posix
def test_a_link_is_written_through_and_a_pipe_is_not_replaced():
    os.symlink("real", "link")
    write_text("link", "text")
    assert Path("link").is_symlink() and Path("real").read_text() == "text"
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_text("pipe", "text")
    assert os.read(reader, 9) == b"text" and Path("pipe").is_fifo()
    os.close(reader)


def test_an_error_names_the_file_that_was_asked_for():
    with pytest.raises(FileNotFoundError, match=r"out\.npz"), whole_file("nowhere/out.npz"):
        pass
