"""Files in float16 and bfloat16."""

import pickle

import numpy as np
import pytest

import newir
from newir.executor.dialect import kernel_name
from newir.kernels.cpu.bfloat16 import bfloat16_bits
from newir.translator.files.bfloat16 import from_bits
from newir.translator.files.pickles import VARIABLE_NAMES
from newir.translator.legacy import program as legacy_program
from tests.graphs import Graph
from tests.programs import Legacy, assert_same, random

F16 = np.dtype("float16")
X, WEIGHT = random(2, 3, 6, 6), random(4, 3, 3, 3)


def network(x, weight, **declared):
    legacy = Legacy()
    y = legacy.op("conv2d", {"Input": x, "Filter": legacy.parameter(weight, "w")}, ["Output"])
    bias = legacy.op("fill_constant", shape=[1], value=0.5, dtype=declared.get("code", 5))
    return legacy.fetch(legacy.op("relu", {"X": legacy.op("elementwise_add", {"X": y, "Y": bias})}))


def references(model):
    names = {kernel_name(op) for op in model.lowered.walk() if not op.is_fixed}
    return {name for name in names if name and not name.startswith("cpu.")} - {"pd.data", "pd.fetch"}


def test_a_float16_model_runs_on_kernels_and_rounds_only_its_result():
    x, weight = X.astype(F16), WEIGHT.astype(F16)
    legacy = network(x, weight, code=4)
    model = legacy.load()
    (want,) = network(x.astype("float32"), weight.astype("float32")).run()
    assert_same(model.run(legacy.feeds), [want.astype(F16)], 1e-3, 0)
    assert references(model) == {"pd.view_dtype"}


def test_a_float16_model_runs_on_a_gpus_kernels_too(cupy):
    legacy = network(X.astype(F16), WEIGHT.astype(F16), code=4)
    model = legacy.load(device="gpu")
    assert_same([model.run(legacy.feeds) for _ in range(3)], [legacy.load().run(legacy.feeds)] * 3, 1e-3, 0)
    assert "cuda.conv" in references(model)


def test_every_float16_comes_in_and_goes_out_as_numpy_casts_it():
    g = Graph()
    halves = np.arange(1 << 16, dtype="uint16").view(F16)
    finite = np.sort(halves[np.isfinite(halves)]).astype("float32")
    between = np.concatenate([finite, (finite[1:] + finite[:-1]) / 2, [65520, -1e9, np.inf, np.nan, 1e-9]], dtype="f4")
    near = np.concatenate([between, np.nextafter(between, np.inf), np.nextafter(between, -np.inf)])
    layer = g.matmul(g.input(2, 2, dtype=F16), g.input(2, 2, dtype=F16))
    widened = g.cast(g.input(values=halves, dtype=F16), dtype=np.dtype("float32"))
    _, wide, narrow = g.outputs(layer, widened, g.cast(g.input(values=near), dtype=F16)).run()
    assert g.kernels().count("cpu.convert_float16") == 5
    assert_same(wide, halves.astype("float32"), 0, 0)
    with np.errstate(over="ignore"):
        assert_same(narrow, near.astype(F16), 0, 0)


@pytest.fixture
def in_bfloat16(monkeypatch):
    """A program whose uint16 are written with the code of bfloat16, as Paddle writes them."""
    monkeypatch.setitem(legacy_program.DTYPE_CODES, np.dtype("uint16"), legacy_program.BFLOAT16)
    return network(bfloat16_bits(X), bfloat16_bits(WEIGHT), code=legacy_program.BFLOAT16)


def test_a_bfloat16_model_opens_as_float32_and_takes_paddles_bits(in_bfloat16):
    x = from_bits(bfloat16_bits(X))
    want = network(x, from_bits(bfloat16_bits(WEIGHT))).run()
    assert_same(in_bfloat16.run(), want)
    model = pickle.loads(pickle.dumps(in_bfloat16.load()))
    assert_same(model.run({model.inputs[0].name: x}), want)
    assert references(model) == set()


def test_bfloat16_in_a_checkpoint(in_bfloat16, tmp_path):
    path = in_bfloat16.save(tmp_path)
    path.with_suffix(".pdiparams").unlink()
    bits = bfloat16_bits(WEIGHT)
    path.with_suffix(".pdparams").write_bytes(pickle.dumps({"weight": bits, VARIABLE_NAMES: {"weight": "w"}}, 4))
    assert_same(newir.load_model(path).run(in_bfloat16.feeds), in_bfloat16.run())
    assert_same(newir.load(path.with_suffix(".pdparams"))["weight"].numpy(), from_bits(bits), 0, 0)
    layer = newir.nn.Conv2D(3, 4, 3, bias_attr=False)
    layer.set_state_dict({"weight": bits})
    assert_same(layer.weight.numpy(), from_bits(bits), 0, 0)


def test_a_tensor_of_uint16_is_saved_and_loaded_as_itself(tmp_path):
    newir.save({"counts": newir.to_tensor(np.uint16([1, 40000]))}, tmp_path / "counts")
    assert_same(newir.load(tmp_path / "counts")["counts"].numpy(), np.uint16([1, 40000]))
