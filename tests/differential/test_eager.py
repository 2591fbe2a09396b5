"""Eager mode against Paddle 2.6.2's. NEWIR_RECORD=1 rewrites the digests that tests/eager checks without Paddle."""

import json
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import newir
from tests.differential import eager_checkpoints, eager_surface
from tests.differential.oracle import paddle_python
from tests.differential.test_export import answers_of, ask  # noqa: F401  (a fixture)
from tests.eager import calls
from tests.eager.test_calls import CONVERTIBLE, OF_ANY_SIZE, RECORDED, of_any_size
from tests.programs import assert_same

pytestmark = pytest.mark.paddle


def in_paddle(script, *arguments, release=2):
    done = subprocess.run([paddle_python(release), script.__file__, *arguments], capture_output=True, text=True)
    assert not done.returncode, done.stderr[-2000:]


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    path = tmp_path_factory.mktemp("eager") / "records"
    found = {}
    for release in calls.BY_RELEASE:
        in_paddle(calls, "paddle", path, release=release)
        found |= pickle.loads(path.read_bytes())
    assert not {line: error for line, error in found.items() if isinstance(error, str)}
    if os.environ.get("NEWIR_RECORD"):
        RECORDED.write_text(
            "".join(json.dumps([calls.key(line), calls.summary(each)]) + "\n" for line, each in found.items())
        )
    return found


@pytest.mark.parametrize("line", calls.LINES, ids=calls.key)
def test_values_gradients_and_state(records, line):
    compare(calls.record(newir, line), records[line])
    if line in OF_ANY_SIZE:
        compare(calls.record(newir, line, of_any_size), records[line])


def compare(found, want):
    assert list(found) == list(want)
    for name in want:
        assert (found[name].dtype, found[name].shape) == (want[name].dtype, want[name].shape), name
        np.testing.assert_allclose(found[name], want[name], rtol=1e-4, atol=1e-5, err_msg=name)


NOT_IN_PADDLE_2 = "as_strided|1j|stable=True|antialias=True"
SAVABLE = [line for line in CONVERTIBLE if not re.search(NOT_IN_PADDLE_2, line)]


@pytest.mark.parametrize("line", SAVABLE, ids=calls.key)
def test_paddle_runs_the_call_once_it_is_saved(ask, tmp_path, line):  # noqa: F811
    inputs, (call, net) = calls.inputs_of(newir, line), calls.prepare(newir, line)

    def tensors(*args):
        return [*filter(newir.is_tensor, calls.flat(call(*args))), newir.ones([1])]

    if net is not None:
        net.eval()
    specs = [newir.static.InputSpec([None, *x.shape[1:]][: x.ndim], x.dtype, name) for name, x in inputs.items()]
    newir.jit.save(tensors, tmp_path / "model", specs)
    (found,) = answers_of(ask, 2, tmp_path, [{name: x.numpy() for name, x in inputs.items()}])
    assert_same(found, [each.numpy() for each in tensors(*inputs.values())], 1e-4, 1e-5)


@pytest.fixture(scope="module")
def surface(tmp_path_factory):
    in_paddle(eager_surface, path := tmp_path_factory.mktemp("eager") / "surface")
    return json.loads(path.read_text())


def test_arguments_have_paddles_names_order_and_defaults(surface):
    compared = 0
    for name, ours in eager_surface.signatures(newir).items():
        if (theirs := surface["signatures"].get(name)) and name not in ("save", "load", "meshgrid", "iinfo"):
            assert ours[: len(theirs)] == theirs, name
            compared += 1
    assert compared > 450


def test_first_values_have_paddles_distributions(surface):
    for name, quantiles in eager_surface.distributions(newir).items():
        want = surface["distributions"][name]
        np.testing.assert_allclose(quantiles, want, atol=0.04 * np.ptp(want), err_msg=name)


@pytest.mark.parametrize("release", [2, 3])
@pytest.mark.parametrize("writer", ["paddle", "newir"])
def test_training_resumes_from_the_other_ones_checkpoint(tmp_path, writer, release):
    def run(framework, action):
        if framework == "paddle":
            return in_paddle(eager_checkpoints, "paddle", action, tmp_path, release=release)
        subprocess.run([sys.executable, eager_checkpoints.__file__, "newir", action, tmp_path], check=True)

    run(writer, "write")
    run("newir" if writer == "paddle" else "paddle", "resume")
    went_on, resumed = (np.load(Path(tmp_path, f"{action}.npz")) for action in ("write", "resume"))
    assert went_on.files == resumed.files
    for name in went_on.files:
        np.testing.assert_allclose(resumed[name], went_on[name], rtol=1e-3, atol=1e-5, err_msg=name)
