"""The calls of `tests/functions/calls.txt` and of `exported_calls.txt`, exported by each release and saved again.

`python -m tests.differential.test_functions` records Paddle's eager answers for `tests/functions/test_calls.py`.
"""

import json
import subprocess
import tempfile
import threading
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import newir
from tests.differential.cases import Case
from tests.differential.oracle import TIMEOUT, paddle_python
from tests.functions.calls import HERE, LINES, calls_in
from tests.programs import assert_same

pytestmark = pytest.mark.paddle


@cache
def worker(release):
    command, pipe = [paddle_python(release), Path(__file__).with_name("paddle_functions.py")], subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True)


def stop(release):
    worker(release).communicate()


@pytest.fixture(scope="module", autouse=True)
def stopping():
    yield
    stop(2), stop(3)


def ask(release, action, line, folder):
    """None, or why Paddle could not do it."""
    print(json.dumps([action, line, str(folder)]), file=worker(release).stdin, flush=True)
    watchdog = threading.Timer(TIMEOUT / 4, worker(release).kill)
    watchdog.start()
    answer = worker(release).stdout.readline()
    watchdog.cancel()
    if answer:
        return json.loads(answer)
    stop(2), stop(3)
    worker.cache_clear()
    return "Paddle died"


def arrays(path):
    with np.load(path) as file:
        return dict(file)


@pytest.mark.parametrize("release", [2, 3])
@pytest.mark.parametrize("line", LINES + calls_in(Path(__file__).with_name("exported_calls.txt")))
def test_export(line, release, tmp_path):
    if problem := ask(release, "export", line, tmp_path):
        pytest.skip(problem)
    want = list(arrays(tmp_path / "results.npz").values())
    graph = tmp_path / ("model.pdmodel" if release == 2 else "model.json")
    Case.of_file(graph, [(arrays(tmp_path / "feeds.npz"), want)]).check()
    try:
        newir.load_model(graph, options={"backend": "reference"}).save(tmp_path / "saved")
    except newir.UnsupportedError:
        assert release == 3  # which has ops that 2.6 lacks
        return
    assert ask(2, "run_saved", line, tmp_path) is None
    assert_same(list(arrays(tmp_path / "saved.npz").values()), want)


def record():
    """From Paddle 2.6, or from 3 where that lacks a function or an argument."""
    answers = {}
    with tempfile.TemporaryDirectory() as folder:
        for number, line in enumerate(LINES):
            if ask(2, "record", line, folder) and (problem := ask(3, "record", line, folder)):
                print(f"{line}\n    {problem}")
                continue
            answers |= {f"{number}/{name}": array for name, array in arrays(f"{folder}/eager.npz").items()}
    np.savez_compressed(HERE / "recorded.npz", **answers)
    stop(2), stop(3)


if __name__ == "__main__":
    record()
