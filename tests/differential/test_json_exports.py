"""Models that Paddle 3 exports as JSON give the answers that it does."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.differential.cases import Case
from tests.differential.oracle import paddle_python

pytestmark = pytest.mark.paddle

VISION = ["lenet", "resnet18", "resnext50_32x4d", "squeezenet1_1", "densenet121", "inception_v3", "googlenet"]
MOBILE = ["mobilenet_v1", "mobilenet_v2", "mobilenet_v3_small", "shufflenet_v2_x0_25", "shufflenet_v2_swish"]
SEQUENCE = ["transformer", "embedding", "lstm", "gru", "simple_rnn", "lstm_cell"]
CONTROL = ["branch", "loop", "collect", "assign", "masks", "updates", "early_exit"]
EXPRESSIONS = Path(__file__).with_name("expressions.txt").read_text().splitlines()


@pytest.fixture(scope="module")
def exporter():
    command, pipe = [paddle_python(3), Path(__file__).with_name("paddle_exports.py")], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True) as process:
        yield process


@pytest.mark.parametrize("name", [*VISION, *MOBILE, *SEQUENCE, *CONTROL, "layers", *EXPRESSIONS])
def test_export(exporter, tmp_path, name):
    print(json.dumps([name, str(tmp_path)]), file=exporter.stdin, flush=True)
    assert json.loads(exporter.stdout.readline()) is None
    runs = []
    for run in ("run0.npz", "run1.npz"):
        with np.load(tmp_path / run) as arrays:
            x, *want = arrays.values()
        runs.append(({"x": x}, want))
    # Untrained networks give outputs of any magnitude.
    Case.of_file(tmp_path / "model.json", runs, rtol=1e-3, atol=1e-4, is_scaled=True).check()
