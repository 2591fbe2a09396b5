"""What a user is told about files: nothing that misleads, and in any encoding."""

import json
import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import newir
from newir.cli import main
from tests.programs import Legacy, assert_same, random
from tests.translator import test_pir_json

X, W = random(2, 3), random(3, 4)


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    legacy = Legacy()
    legacy.fetch(legacy.op("matmul_v2", {"X": legacy.feed(X, "图"), "Y": legacy.parameter(W)})).save(".", "v2")


@pytest.mark.parametrize("other", ["v1.pdiparams", "v1.bin"])
def test_a_graph_paired_with_a_params_file_of_another_name_says_so(other):
    os.rename("v2.pdiparams", other)
    with pytest.warns(UserWarning, match=rf"v2\.pdmodel .* paired with {other}"):
        assert_same(newir.load_model("v2.pdmodel").run({"图": X}), [X @ W])
    newir.load_model("v2.pdmodel", params=other)  # with no warning


def test_a_folder_with_the_model_further_down_says_where():
    os.makedirs("download/det")
    for name in ("v2.pdmodel", "v2.pdiparams"):
        shutil.move(name, "download/det")
    with pytest.raises(newir.ModelFileError, match=r"below it: download.det.v2\.pdmodel; give that path"):
        newir.load_model("download")


def test_json_of_a_future_version_loads_with_a_warning():
    program = test_pir_json.linear()
    document = json.loads(program.text())
    document["base_code"]["version"] = 99
    with pytest.warns(UserWarning, match="version 99"):
        newir.load_model(json.dumps(document).encode(), params=program.params())


@pytest.mark.parametrize("out", ["out.onnx", "out.NB", "out.tar.gz"])
def test_convert_refuses_the_name_of_another_format(out):
    result = CliRunner().invoke(main, ["convert", "v2", out])
    assert result.exit_code == 1 and "writes .pdmodel and .pdiparams, not" in result.output
    assert not list(Path().glob("out*"))
    assert CliRunner().invoke(main, ["convert", "v2", "out.v1.2"]).exit_code == 0


@pytest.mark.parametrize("line", ["inspect 模型", "run 模型 --random -o 果.npz", "convert 模型 果"])
def test_what_a_pipe_cannot_encode_is_spelled_out(line):
    newir.load_model("v2").save("模型")
    result = CliRunner(charset="cp1252").invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == 0 and ("\\u56fe" in result.output or "\\u679c" in result.output)


def test_a_dump_into_such_a_pipe_loads_again():
    text = CliRunner(charset="cp1252").invoke(main, ["dump", "v2", "--full"], catch_exceptions=False).stdout_bytes
    assert_same(newir.load_model(text, params="v2").run({"图": X}), [X @ W])


def test_the_manual_names_the_results_that_differ_from_paddles_on_purpose():
    page = (Path(__file__).parents[2] / "docs/reliability.md").read_text(encoding="utf-8")
    assert all(f"`{name}`" in page for name in ("topk", "argsort", "kthvalue", "mode", "relu(NaN)"))
