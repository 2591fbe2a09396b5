"""`newir quantize`, and `newir diff --against float32`."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import newir
from newir.cli import main
from newir.quantizing.rounding import rounded
from newir.quantizing.selection import accepted, fair_shares
from tests.programs import Legacy, random

SAMPLES = [{"x": random(1, 3, 8, 8, seed=seed) + 1} for seed in range(24)]
OTHER = {"x": random(4, 3, 8, 8, seed=99) + 1}


def network():
    """Its channels differ widely in range. The layer `fragile` takes a small difference of two large inputs."""
    legacy = Legacy()

    def conv(x, weight, name, **attrs):
        inputs = {"Input": x, "Filter": legacy.parameter(np.float32(weight))}
        return legacy.op("conv2d", inputs, {"Output": legacy.declare(name)}, **attrs)

    spread = np.geomspace(0.1, 10, 8).reshape(-1, 1, 1, 1)
    x = legacy.feed(SAMPLES[0]["x"], "x", [None, 3, 8, 8])
    x = legacy.op("relu", {"X": conv(x, random(8, 3, 3, 3) * spread, "first", paddings=[1, 1])})
    x = conv(x, random(8, 1, 3, 3) / spread, "depthwise", groups=8)
    twins = conv(x, random(1, 8, 1, 1) * 100 + random(2, 8, 1, 1), "twins")
    fragile = conv(twins, np.reshape([1, -1], (1, 2, 1, 1)), "fragile")
    rows = legacy.op("flatten_contiguous_range", {"X": fragile}, start_axis=1, stop_axis=3)
    return legacy.fetch(legacy.op("matmul_v2", {"X": rows, "Y": legacy.parameter(random(36, 40))}))


def command(*arguments):
    return CliRunner().invoke(main, [*map(str, arguments)])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quantize")
    network().save(folder)
    (folder / "samples").mkdir()
    for index, sample in enumerate(SAMPLES):
        np.save(folder / f"samples/{index:02}.npy", sample["x"])
    done = command(
        "quantize", folder / "model", folder / "samples", folder / "int8/model", "--max-error", 0.05, "--json"
    )
    assert done.exit_code == 0, done.output
    (folder / "report.json").write_text(done.stdout)
    return folder


def test_the_harmful_layer_stays_in_float32_and_the_error_holds_on_other_inputs(folder):
    report = json.loads((folder / "report.json").read_text())
    layers = {layer["name"]: layer for layer in report["layers"]}
    assert layers["fragile"]["harm"] > 0.1 and not layers["fragile"]["is_quantized"]
    assert layers["first"]["is_quantized"] and layers["depthwise"]["is_quantized"]
    assert (report["calibrated_on"], report["held_out"]) == (18, 6)
    assert report["after"]["bytes"] < report["before"]["bytes"] / 2
    (want,), (got,) = (newir.load_model(folder / name).run(OTHER) for name in ("model", "int8/model"))
    assert 0 < report["error"] <= 0.05
    assert 0 < np.linalg.norm(got - want) / np.linalg.norm(want) < 0.1


def test_the_command_prints_before_and_after(folder):
    done = command("quantize", folder / "model", folder / "samples", folder / "again", "--max-error", 0.05)
    assert all(word in done.stdout for word in ("Kept in float32", "fragile", "before", "after", "again.pdiparams"))


def test_harm_that_only_the_samples_to_calibrate_on_show_is_seen(tmp_path):
    """The held-out samples, which are every fourth, saturate the sigmoid and so hide any error."""
    legacy = Legacy()
    x, offset = legacy.feed(random(8, 16), "x"), legacy.feed(random(1), "offset")
    twins = np.tile(random(16, 8) * 10, 2) + random(16, 16, seed=1) / 4
    for name, weight in (("safe", random(16, 16) / 4), ("twins", twins), ("fragile", np.kron([[1], [-1]], np.eye(8)))):
        x = legacy.op("matmul_v2", {"X": x, "Y": legacy.parameter(np.float32(weight))}, {"Out": legacy.declare(name)})
    legacy.fetch(legacy.op("sigmoid", {"X": legacy.op("elementwise_add", {"X": x, "Y": offset})}))
    samples = [{"x": random(8, 16, seed=seed), "offset": np.float32([8 * (seed % 4 == 3)])} for seed in range(24)]
    report = newir.quantize(legacy.load(), samples, tmp_path / "out")
    layers = {layer.name: layer for layer in report.layers}
    assert layers["fragile"].harm < 0.002
    assert layers["safe"].is_quantized and not layers["fragile"].is_quantized


def ending_in(*op_types, shape=(2, 5, 7)):
    legacy = Legacy()
    x = legacy.feed(random(*shape), "x")
    for op_type in op_types:
        x = legacy.op(op_type, {"X": x}, **({"axis": [1, 0, 2]} if op_type == "transpose2" else {}))
    return legacy.fetch(x).load().program


def test_layers_get_a_smaller_share_where_few_samples_have_the_error():
    errors = (np.r_[np.full(16, 0.01), np.full(4, worst)] for worst in (0.01, 0.015, 0.03, np.inf))
    even, mild, heavy, endless = (fair_shares(ending_in("relu"), each) for each in errors)
    assert fair_shares(ending_in("relu"), np.zeros(20)) == even == mild > heavy == endless > 0


def test_layers_get_a_smaller_share_before_a_sequence_of_labels():
    def shares(*op_types, **options):
        return fair_shares(ending_in(*op_types, **options), np.full(20, 0.01))

    assert shares("softmax") == shares("softmax", "transpose2") < shares("softmax", "exp")
    assert shares("softmax", shape=(2, 7)) == shares("softmax", shape=(1, 2, 9, 9)) == shares("softmax", "exp")


def test_one_culprit_does_not_cost_the_layers_after_it():
    assert accepted([*range(9)], lambda some: 0 not in some and len(some) <= 5) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("size", [1e-25, 1e-40])
def test_a_layer_whose_weights_have_decayed_spoils_no_other(size, tmp_path):
    legacy = Legacy()
    x = legacy.feed(SAMPLES[0]["x"], "x", [None, 3, 8, 8])

    def conv(x, weight):
        return legacy.op("conv2d", {"Input": x, "Filter": legacy.parameter(weight)}, ["Output"])

    live = conv(x, random(8, 3, 3, 3))
    dead = conv(live, random(8, 8, 1, 1) * np.float32(size))
    model = legacy.fetch(legacy.op("elementwise_add", {"X": live, "Y": dead})).load()
    report = newir.quantize(model, SAMPLES, tmp_path / "out")
    assert all(layer.is_quantized for layer in report.layers) and 0 < report.error < 0.02


def test_compensation_beats_rounding_where_inputs_vary_together():
    x = random(500, 4) @ random(4, 70) + random(500, 70) / 10
    weights = random(9, 70) * 20
    levels = rounded(weights[:, :, None, None], np.cov(x.T), 500)[:, :, 0, 0]
    errors = [np.linalg.norm(x @ (each - weights).T) for each in (levels, weights.round())]
    assert np.array_equal(levels, levels.round()) and errors[0] < 0.6 * errors[1]


@pytest.mark.parametrize("window", [(3, 3), (5, 5), (1, 7), (7, 1)])
def test_compensation_beats_rounding_where_neighbouring_pixels_are_alike(window):
    windows = random(500, 1, 1, 1) + random(500, 1, *window, seed=1) / 4
    weights = random(200, 1, *window) * 20
    levels = rounded(weights, None, 500)
    errors = [np.linalg.norm(np.einsum("nchw,ochw", windows, each - weights)) for each in (levels, weights.round())]
    assert np.array_equal(levels, levels.round()) and errors[0] < 0.75 * errors[1]


def sparse_product(folder):
    """The identity after a `relu`, quantised on inputs of at most 1."""
    legacy = Legacy()
    x = legacy.op("relu", {"X": legacy.feed(random(64, 32), "x")})
    model = legacy.fetch(legacy.op("matmul_v2", {"X": x, "Y": legacy.parameter(np.eye(32, dtype="float32"))})).load()
    samples = [{"x": np.random.default_rng(seed).uniform(-3, 1, (64, 32)).astype("float32")} for seed in range(16)]
    newir.quantize(model, samples, folder / "out")
    return newir.load_model(folder / "out")


def test_the_zeros_of_a_relu_stay_zero(tmp_path):
    (got,) = sparse_product(tmp_path).run({"x": np.full((64, 32), -1, "float32")})
    assert np.abs(got).max() < 1e-5


def test_the_spare_levels_lie_above_the_range_of_a_relu(tmp_path):
    (got,) = sparse_product(tmp_path).run({"x": np.full((64, 32), 1.2, "float32")})
    assert np.abs(got - 1.2).max() < 0.01


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (SAMPLES[:7], "at least 8 different samples; got 7"),
        (SAMPLES[:2] * 8, "got 16, of which only 2 differ"),
        ([{"x": np.full((1, 3, 8, 8), value, "float32")} for value in range(8)], "one number throughout"),
        ([*SAMPLES, {"x": SAMPLES[0]["x"] * np.nan}], "sample 24: the input 'x' holds a NaN"),
        ([*SAMPLES, {"x": random(8, 8)}], "sample 24: the input 'x' must be"),
        ("no such folder", "found no"),
    ],
)
def test_bad_samples_are_refused(folder, tmp_path, samples, message):
    with pytest.raises(newir.FeedError, match=message):
        newir.quantize(folder / "model", samples, tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_other_refusals(folder, tmp_path):
    with pytest.raises(newir.OptionError, match="is the float model itself"):
        newir.quantize(folder / "model", SAMPLES, folder / "model")
    with pytest.raises(newir.UnsupportedError, match="quantised already"):
        newir.quantize(folder / "int8/model", SAMPLES, tmp_path / "out")
    with pytest.raises(newir.OptionError, match="no layer is worth quantising within an error of 1e-06"):
        newir.quantize(folder / "model", SAMPLES, tmp_path / "out", max_error=1e-6)
    with pytest.raises(newir.OptionError, match="above 0"):
        newir.quantize(folder / "model", SAMPLES, tmp_path / "out", max_error=float("nan"))


def costs(folder, *models):
    feed = f"x={folder}/samples/00.npy"
    done = command("diff", *(folder / name for name in models), "-i", feed, "--against", "float32", "--json")
    report = json.loads(done.stdout)
    return {tensor["name"]: tensor["relative"] for tensor in report["tensors"]}, report["outputs"][0]["relative"]


@pytest.mark.parametrize("models", [["int8/model"], ["int8/model", "model"]])
def test_diff_shows_what_int8_costs(folder, models):
    tensors, output = costs(folder, *models)
    assert 1e-4 < tensors["first"] < 0.05 and 1e-4 < tensors["depthwise"] < 0.05 and 1e-4 < output < 0.1


def test_diff_shows_what_bfloat16_costs_on_any_processor(folder):
    tensors, output = costs(folder, "model")
    assert tensors["depthwise"] == 0 and 1e-4 < output < 0.02
