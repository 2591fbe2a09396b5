"""Paddle runs what `newir.quantize` writes, and newir opens what Paddle saves in float16 and bfloat16."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import newir
from tests.differential.oracle import paddle_python
from tests.precision.test_quantize import OTHER, SAMPLES, network
from tests.programs import assert_same, random

pytestmark = pytest.mark.paddle


def in_paddle(release, *arguments):
    script = Path(__file__).with_name("paddle_precision.py")
    subprocess.run([paddle_python(release), script, *arguments], capture_output=True, check=True)


def test_paddle_runs_a_quantised_model(tmp_path):
    paddle_python(2)
    newir.quantize(network().load(), SAMPLES, tmp_path / "int8", max_error=0.05)
    np.save(tmp_path / "int8.x.npy", OTHER["x"])
    in_paddle(2, "run", tmp_path / "int8")
    (got,), want = newir.load_model(tmp_path / "int8").run(OTHER), np.load(tmp_path / "int8.y.npy")
    assert np.linalg.norm(got - want) < 2e-3 * np.linalg.norm(want)  # a few roundings may fall the other way


@pytest.mark.parametrize("release", [2, 3])
def test_files_in_half_precision(release, tmp_path):
    in_paddle(release, "halves", tmp_path)
    feed = {"x": random(5, 8).round(0)}
    (want,) = newir.load_model(tmp_path / "float32").run(feed)
    for dtype in ("float16", "bfloat16") if release == 2 else ("bfloat16",):
        assert_same(newir.load_model(tmp_path / dtype).run(feed)[0].astype("float32"), want, 0, 0.02)
    half, brain = (newir.load(tmp_path / f"{dtype}.pdparams")["0.weight"].numpy() for dtype in ("float16", "bfloat16"))
    assert_same(brain, half.astype("float32"), 1e-2, 1e-5)
