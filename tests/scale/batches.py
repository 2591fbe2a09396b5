"""A model and its inputs in the current folder, and tasks that Dask's workers can import."""

import os
import signal
from pathlib import Path

import numpy as np

from newir import batch
from newir.kernels.cpu.system import usable_cores
from tests.programs import Legacy, random

W = random(3, 4)


def save_model(weight=W):
    legacy = Legacy()
    inputs = {"X": legacy.feed(random(2, 3), "x", [None, 3]), "Y": legacy.parameter(weight)}
    hidden = legacy.op("matmul_v2", inputs, {"Out": legacy.declare("hidden")})
    legacy.fetch(legacy.op("relu", {"X": hidden}, {"Out": legacy.declare("y")})).save(".")


def numbered(index):
    x = random(1 + index % 3, 3, seed=index)
    x[0, 0] = index
    return x


def save_inputs(count):
    os.makedirs("in", exist_ok=True)
    for index in range(count):
        np.save(f"in/{index}.npy", numbered(index))


def answer(index):
    return np.maximum(numbered(index) @ W, 0)


def results(folder):
    found = {}
    for path in Path(folder).rglob("*.npz"):
        with np.load(path) as arrays:
            found[path.relative_to(folder).with_suffix("").as_posix()] = arrays["y"]
    return found


class Watched(batch.Task):
    """Logs what each worker does. The worker is killed at input `once` the first time, and at `always` every time."""

    def __init__(self, path, once=None, always=None):
        super().__init__(path)
        self.log, self.once, self.always = Path("log").absolute(), once, always

    def note(self, *words):
        with self.log.open("a") as file:
            file.write(" ".join(map(str, words)) + "\n")

    def notes(self, kind):
        return [words[1:] for words in map(str.split, self.log.read_text().splitlines()) if words[0] == kind]

    def _load(self):
        model = super()._load()
        self.note("load", os.getpid(), model.options.threads or usable_cores())
        return model

    def __call__(self, feed):
        index = int(feed["x"][0, 0])
        if index == self.always or (index == self.once and [str(index)] not in self.notes("kill")):
            self.note("kill", index)
            os.kill(os.getpid(), signal.SIGKILL)
        self.note("run", index)
        return super().__call__(feed)
