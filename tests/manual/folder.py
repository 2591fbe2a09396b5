"""The files that the manual's examples find around them."""

import shutil
import tarfile

import numpy as np
from PIL import Image

import newir
from newir.demo import MODEL, SAMPLES
from newir.translator.legacy.program_desc import serialize_program_desc
from tests.programs import Legacy, random


def prepare(folder):
    """`digits` is the demo's model, and `inference` the same with its input called x."""
    for suffix in (".pdmodel", ".pdiparams"):
        shutil.copy(MODEL.with_suffix(suffix), folder)
    text = str(newir.load_model(MODEL).program).replace('"image"', '"x"').replace("%image", "%x")
    newir.load_model(text.encode(), params=MODEL).save(folder / "inference")
    with tarfile.open(folder / "model.tar", "w") as archive:
        for path in folder.glob("inference.*"):
            archive.add(path, path.name)
    with np.load(SAMPLES) as samples:
        np.save(folder / "in.npy", samples["images"][:1])
        np.savez(folder / "paddle.npz", samples["paddle"][:1])
        Image.fromarray(np.uint8(255 * samples["images"][0, 0]).repeat(4, 0).repeat(4, 1)).save(folder / "digit.png")

    np.savez(folder / "data.npz", x=(x := random(5, 8, 3)), label=x.sum(-1, keepdims=True))
    step, startup = regression(), Legacy()
    for name, value in step.parameters.items():
        filled = {"Out": startup.declare(name, value, persistable=True)}
        startup.op("fill_constant", {}, filled, shape=list(value.shape), dtype=5, value=float(value.flat[0]))
    for name, legacy in {"startup": startup, "main": step}.items():
        (folder / f"{name}.pdmodel").write_bytes(serialize_program_desc(legacy.program))
    step.fetch("mean_0.tmp_0").save(folder, "train_step")


def regression():
    """A step of SGD on a linear layer, under the names that Paddle would give."""
    legacy = Legacy()
    x, label = legacy.feed(random(8, 3), "x"), legacy.feed(random(8, 1), "label")
    weight, rate = legacy.parameter(np.ones((3, 1), "f") / 2, "fc_0.w_0"), legacy.parameter(np.float32([0.05]), "rate")
    y = legacy.op("matmul_v2", {"X": x, "Y": weight}, {"Out": legacy.declare("fc_0.tmp_0")})
    error = legacy.op("elementwise_sub", {"X": y, "Y": label})
    legacy.op("mean", {"X": legacy.op("square", {"X": error})}, {"Out": legacy.declare("mean_0.tmp_0")})
    gradient = legacy.op("matmul_v2", {"X": x, "Y": error}, trans_x=True, op_role=1)
    legacy.op("sgd", {"Param": weight, "Grad": gradient, "LearningRate": rate}, {"ParamOut": weight}, op_role=2)
    return legacy
