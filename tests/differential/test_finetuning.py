"""`io`, `metric` and `vision` against Paddle 3.3.1's. NEWIR_RECORD=1 rewrites what tests/finetuning checks alone."""

import json
import os
import pickle

import numpy as np
import pytest

import newir
from tests.differential.test_eager import in_paddle
from tests.finetuning import cases
from tests.finetuning.test_recorded import RECORDED, summary

pytestmark = pytest.mark.paddle


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    path = tmp_path_factory.mktemp("finetuning") / "records"
    in_paddle(cases, path, release=3)
    found = pickle.loads(path.read_bytes())
    if os.environ.get("NEWIR_RECORD"):
        rows = [f"{json.dumps(name)}: {json.dumps(summary(found[name]))}" for name in cases.CASES]
        RECORDED.write_text("{\n" + ",\n".join(rows) + "\n}\n")
    return found


@pytest.mark.parametrize("name", cases.EVERY_CASE)
def test_a_use_gives_what_paddle_gives(records, name):
    if name not in records:
        pytest.skip("Paddle's Python has no OpenCV")
    found = cases.record(newir, name)
    assert list(found) == list(records[name])
    for path, want in records[name].items():
        rounding = 2e-5 * np.abs(want).max(initial=0) if want.dtype.kind == "f" else 0
        assert (found[path].dtype, found[path].shape) == (want.dtype, want.shape), path
        np.testing.assert_allclose(found[path], want, rtol=0, atol=rounding, err_msg=path)
