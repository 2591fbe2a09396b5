"""Ask an installed Paddle what a program gives. NEWIR_PADDLE1, 2 and 3 name the Pythons of 1.8.5, 2.6.2 and 3.3.1."""

import atexit
import json
import os
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest

from tests.differential.cases import Case
from tests.programs import Legacy

TIMEOUT = 120  # seconds for one answer; the first includes Paddle's start
_workers = {}


class Refused(Exception):
    """Paddle raised an error, or died."""


def paddle_python(release):
    return os.environ.get(f"NEWIR_PADDLE{release}") or pytest.skip(f"NEWIR_PADDLE{release} is not set")


def _worker(release):
    if release not in _workers:
        command = [paddle_python(release), Path(__file__).with_name("paddle_worker.py")]
        pipe = subprocess.PIPE
        _workers[release] = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True)
    return _workers[release]


@atexit.register
def _stop(*releases):
    for release in releases or list(_workers):
        _workers.pop(release).communicate()


def ask_paddle(legacy):
    """The outputs of a `Legacy` program on its own feeds, from the release that it is stamped with."""
    worker, late = _worker(release := legacy.program.release), threading.Event()

    def give_up():
        late.set()
        worker.kill()

    with tempfile.TemporaryDirectory() as folder:
        legacy.save(folder)
        np.savez(f"{folder}/feeds.npz", **legacy.feeds)
        np.savez(f"{folder}/parameters.npz", **legacy.parameters)
        print(json.dumps(folder), file=worker.stdin, flush=True)
        (watchdog := threading.Timer(TIMEOUT, give_up)).start()
        try:
            answer = worker.stdout.readline()
        finally:
            watchdog.cancel()
        if late.is_set() or not answer:
            _stop(release)
            if late.is_set():  # not `Refused`, which tests pass over
                raise TimeoutError(f"Paddle {release} gave no answer in {TIMEOUT} s")
            raise Refused("Paddle died")
        if (problem := json.loads(answer)) is not None:
            raise Refused(problem)
        with np.load(f"{folder}/outputs.npz") as outputs:
            return [outputs[f"arr_{index}"] for index in range(len(outputs.files))]


def compare(legacy, **tolerance):
    """Run a program in Paddle and, every way, in newir. Raises `Refused` if Paddle does not run it."""
    Case.of_program(legacy, [(legacy.feeds, ask_paddle(legacy))], **tolerance).check()


def compare_op(op_type, inputs=(), outputs=("Out",), /, *, release=2, rtol=1e-4, atol=1e-5, **attrs):
    legacy = Legacy(release)
    names = legacy.op(op_type, inputs, outputs, **attrs)
    compare(legacy.fetch(*([names] if isinstance(names, str) else names)), rtol=rtol, atol=atol)
