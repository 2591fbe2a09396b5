"""A loaded model whose params file is touched or overwritten."""

import os
import pickle
import tarfile

import numpy as np
import pytest

import newir
from newir.translator.files.checksums import checksum, checksum_in
from newir.translator.files.params import serialize_params
from newir.translator.files.sources import BytesSource
from tests.programs import Legacy, assert_same, random

X, W = random(2, 64), random(64, 64)


def save_as(layout, folder, weight):
    """Writes into the files that are there. Gives the path to load, and the file with the weight."""
    legacy = Legacy()
    inputs = {"X": legacy.feed(X, "x"), "Y": legacy.parameter(weight, "w")}
    hidden = legacy.op("matmul_v2", inputs, {"Out": legacy.declare("hidden")})
    graph = legacy.fetch(legacy.op("scale", {"X": hidden}, scale=2.0)).save(folder)
    params = graph.with_suffix(".pdiparams")
    if layout == "separate":
        (folder / "w").write_bytes(serialize_params([weight]))
        params.unlink()
        return graph, folder / "w"
    if layout == "tar":
        with tarfile.open(folder / "all.tar", "w") as archive:
            archive.add(graph, graph.name), archive.add(params, params.name)
        return folder / "all.tar", folder / "all.tar"
    return graph, params


USES = {
    "run": lambda model, folder: model.run({"x": X})[0],
    "fetch": lambda model, folder: 2 * model.run({"x": X}, fetch=["hidden"])[0],
    "pickle": lambda model, folder: pickle.loads(pickle.dumps(model)).run({"x": X})[0],
    "save": lambda model, folder: model.save(folder / "copy/m") or newir.load_model(folder / "copy").run({"x": X})[0],
}
every_layout = pytest.mark.parametrize("layout", ["combined", "separate", "tar"])


@every_layout
def test_a_touch_is_harmless(layout, tmp_path):
    path, weights = save_as(layout, tmp_path, W)
    model = newir.load_model(path)
    for time, use in enumerate(USES.values()):
        os.utime(weights, (time, time))
        assert_same(use(model, tmp_path), 2 * X @ W, atol=1e-4)


@every_layout
def test_an_overwrite_of_equal_size_and_time_never_gives_new_answers(layout, tmp_path):
    path, weights = save_as(layout, tmp_path, W)
    model, before = newir.load_model(path), weights.stat()
    model.run({"x": X})
    save_as(layout, tmp_path, W.T)
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    for name, use in USES.items():
        if name == "run":
            assert_same(use(model, tmp_path), 2 * X @ W, atol=1e-4)
        else:
            with pytest.raises(newir.ModelFileError, match="has changed"):
                use(model, tmp_path)


def nudged(weight, position):
    weight = weight.copy()
    weight.flat[position] = np.nextafter(weight.flat[position], np.inf)
    return weight


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_checksum_sees_the_edits_that_people_make_to_weights(dtype):
    weight = random(1023, 512, dtype=dtype)
    edits = [-weight, weight.T, weight[::-1], np.roll(weight, 2046), *(nudged(weight, at) for at in (0, 99_999, -1))]
    contents = [np.frombuffer(each.tobytes(), np.uint8) for each in (weight, *edits)]
    assert len(set(map(checksum, contents))) == len(contents)
    assert checksum_in(BytesSource("", b"abc" + weight.tobytes()), 3, weight.nbytes) == checksum(contents[0])
