"""Training programs that Paddle builds take the steps that it takes. A line is `expression ; optimizer`."""

import json
import subprocess
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from newir.translator.legacy.program_desc import parse_program_desc
from tests.differential.cases import Case
from tests.differential.oracle import compare, paddle_python
from tests.programs import Legacy, random

pytestmark = pytest.mark.paddle

HERE = Path(__file__).parent
CASES = [(release, line) for release in (1, 2) for line in (HERE / f"training{release}.txt").read_text().splitlines()]


@pytest.fixture(scope="module")
def trainer():
    @cache
    def start(release):
        command, pipe = [paddle_python(release), HERE / "paddle_training.py"], subprocess.PIPE
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True)
        return stack.enter_context(process)

    with ExitStack() as stack:
        yield start


@pytest.mark.parametrize(("release", "line"), CASES)
def test_steps(trainer, tmp_path, release, line):
    expression, _, optimizer = line.partition(" ; ")
    print(json.dumps([expression, optimizer or "O.SGD(2.0)", str(tmp_path)]), file=trainer(release).stdin, flush=True)
    assert json.loads(trainer(release).stdout.readline()) is None
    steps = [dict(np.load(tmp_path / f"step{step}.npz")) for step in range(3)]
    feeds = [{name: step.pop(name) for name in "ai"} for step in steps]

    legacy = Legacy()
    legacy.program = parse_program_desc((tmp_path / "program").read_bytes())
    legacy.parameters = dict(np.load(tmp_path / "parameters.npz"))
    for name, value in legacy.parameters.items():
        legacy.declare(name, value, persistable=True)
    for name, value in feeds[0].items():
        legacy.feed(value, name, [None, value.shape[1]])
    legacy.program.blocks[0].ops.sort(key=lambda op: op.type != "feed")
    legacy.fetch(*steps[0])
    runs = [(feed, list(want.values())) for feed, want in zip(feeds, steps)]
    Case.of_program(legacy, runs, rtol=1e-3, atol=1e-4).check()


ADAM = ["Moment1", "Moment2", "Beta1Pow", "Beta2Pow"]


@pytest.mark.parametrize("release", [2, 3])
@pytest.mark.parametrize(
    ("op_type", "state", "attrs"),
    [
        ("momentum", ["Velocity"], {"mu": 0.5, "rescale_grad": 0.25}),
        ("adagrad", ["Moment"], {}),
        ("rmsprop", ["Moment", "MeanSquare", "MeanGrad"], {"momentum": 0.5}),
        ("adam", ADAM, {"epsilon": 0.5}),
        ("adamw", ADAM, {"with_decay": True}),
        ("adamw", ADAM, {"coeff": 0.5, "use_global_beta_pow": True}),
    ],
)
def test_one_update(release, op_type, state, attrs):
    legacy, half = Legacy(release), np.array([0.5], "f4")
    values = {slot: half if "Pow" in slot else abs(random(2, 3, seed=len(slot))) for slot in ("Param", *state)}
    slots = {slot: legacy.parameter(value) for slot, value in values.items()}
    inputs = {**slots, "Grad": legacy.feed(random(2, 3)), "LearningRate": legacy.parameter(half)}
    legacy.op(op_type, inputs, {f"{slot}Out": name for slot, name in slots.items()}, **attrs)
    compare(legacy.fetch(*slots.values()))
