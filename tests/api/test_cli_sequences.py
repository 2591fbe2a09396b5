"""Inputs and outputs with LoD on the command line."""

import numpy as np
import pytest
from click.testing import CliRunner

from newir.cli import main
from tests.programs import Legacy, assert_same, random

X, OFFSETS = random(5, 3), np.array([0, 2, 5])
SUMS = np.stack([X[:2].sum(0), X[2:].sum(0)])


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    legacy = Legacy()
    legacy.declare(legacy.feed(X, "x"), X, shape=(None, 3), lod_level=1)
    sums = legacy.op("sequence_pool", {"X": "x"}, {"Out": legacy.declare("sums")}, pooltype="SUM")
    legacy.fetch(sums, legacy.op("relu", {"X": "x"}, {"Out": legacy.declare("y")})).save(".")
    np.save("x.npy", X)
    np.save("offsets.npy", OFFSETS)
    np.savez("in.npz", **{"x": X, "x@LOD": OFFSETS})


def written_by(line, result="out.npz"):
    outcome = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output
    with np.load(result) as arrays:
        return dict(arrays)


@pytest.mark.parametrize("inputs", ["-i in.npz", "-i x=in.npz", "-i x.npy -i x@LOD=offsets.npy"])
def test_run_reads_and_writes_offsets(inputs):
    outputs = written_by(f"run model {inputs} -o out.npz")
    assert_same(outputs["sums"], SUMS)
    assert list(outputs) == ["sums", "y", "y@LOD0"] and outputs["y@LOD0"].tolist() == [0, 2, 5]


def test_a_batch_does_too():
    outputs = written_by("batch model in.npz out", "out/in.npz")
    assert_same(outputs["sums"], SUMS)
    assert outputs["y@LOD0"].tolist() == [0, 2, 5]


def test_a_made_up_input_is_one_sequence():
    assert written_by("run model --random --size 7 -o out.npz")["y@LOD0"].tolist() == [0, 7]
