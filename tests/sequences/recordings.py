"""Paddle's answers to the programs that `tests/differential/paddle_sequences.py` builds.

`python -m tests.sequences.recordings [PATTERN...]` records them again, or those whose names match, from the Paddles
that NEWIR_PADDLE1 and 2 name.
"""

import json
import lzma
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import newir
from newir.translator.files.params import serialize_params
from tests.differential.oracle import paddle_python
from tests.programs import assert_same

SCRIPT = Path(__file__).parents[1] / "differential" / "paddle_sequences.py"


def _file(release):
    return Path(__file__).with_name(f"paddle{release}.json.xz")


def _from_json(fields):
    return np.array(fields["elements"], fields["dtype"]).reshape(fields["shape"]) if "elements" in fields else fields


def _as_json(array):
    return {"dtype": array.dtype.name, "shape": array.shape, "elements": array.ravel().tolist()}


def parsed(text):
    return json.loads(text, object_hook=_from_json)


def recorded(release):
    """Each case by name: its graph, its parameters, and the feed and the answers of each run."""
    return parsed(lzma.decompress(_file(release).read_bytes()))


def ask_paddle(release, cases=None, pattern=""):
    """The text of a new recording: of these cases, or of the programs whose names match. A case that fails is None."""
    with tempfile.TemporaryDirectory() as folder:
        target, given = Path(folder, "out.json"), Path(folder, "in.json")
        given.write_text(json.dumps(cases, default=_as_json))
        arguments = ["build", target, pattern] if cases is None else ["rerun", target, given]
        subprocess.run(
            [paddle_python(release), SCRIPT, *arguments], check=True, env=os.environ | {"GLOG_minloglevel": "1"}
        )
        return target.read_text()


def load(case, **settings):
    params = serialize_params(value for _, value in sorted(case["parameters"].items()))
    return newir.load_model(case["graph"].encode("latin-1"), params=params or None, **settings)


def feeds(case):
    return [{name: newir.LoDTensor(*pair) for name, pair in run.items()} for run in case["runs"]]


def as_answer(output):
    return np.asarray(output), output.lod() if isinstance(output, newir.LoDTensor) else []


def assert_answers(got, want, *, stray_lod=False):
    """Each is a list of runs, and a run a list of arrays with their LoD. With `stray_lod`, `got` may have more LoD."""
    for got_run, want_run in zip(got, want, strict=True):
        for position, ((array, lod), (wanted, wanted_lod)) in enumerate(zip(got_run, want_run, strict=True)):
            assert_same(array, wanted if wanted.size else wanted.astype(array.dtype))
            assert lod == wanted_lod or (stray_lod and not wanted_lod), f"output {position}: {lod} for {wanted_lod}"


def check(model, case, *, stray_lod=False):
    """Unlike Paddle, newir gives every gradient the LoD of its variable."""
    stray_lod = stray_lod or any(spec.name.endswith("@GRAD") for spec in model.outputs)
    assert_answers(
        [list(map(as_answer, model.run(feed))) for feed in feeds(case)], case["answers"], stray_lod=stray_lod
    )


def saved(case, folder):
    """The case with the graph and the parameters that newir saves for it."""
    load(case).save(Path(folder, "model"))
    model = newir.load_model(Path(folder, "model.pdmodel"))
    parameters = {name: model._store.read(name) for name in model._saved.parameters}
    return case | {"graph": Path(folder, "model.pdmodel").read_bytes().decode("latin-1"), "parameters": parameters}


if __name__ == "__main__":
    for each in (1, 2):
        kept = json.loads(lzma.decompress(_file(each).read_bytes())) if sys.argv[1:] else {}
        renewed = json.loads(ask_paddle(each, pattern="|".join(sys.argv[1:])))
        _file(each).write_bytes(lzma.compress(json.dumps(kept | renewed).encode()))
