"""The tiled product in every tiling and type, cuBLAS in its place, and the choice between them."""

import re

import numpy as np
import pytest

import newir
from newir.ir.ops.uncommon import round_bfloat16
from newir.kernels.gpu import tiling
from newir.kernels.gpu.grids import card_of
from tests import standin
from tests.debug.models import FEED, command, network
from tests.gpu.running import lowered, on_gpu
from tests.gpu.test_kernels import check_case, fenced_card  # noqa: F401
from tests.gpu.test_sources import sources  # noqa: F401
from tests.graphs import Graph
from tests.programs import assert_same
from tests.shim.nvrtc import compile_cubin

NARROW = ["tf32", "float16", "bfloat16"]
ROUNDED = {
    "tf32": lambda x: ((x.view("uint32") + 0x1000) >> 13 << 13).view("float32"),
    "float16": lambda x: x.astype("float16").astype("float32"),
    "bfloat16": lambda x: round_bfloat16.compute(np, x, truncates=False),
}


@pytest.fixture(params=["product", "cublas"])
def engine(request, monkeypatch):
    monkeypatch.setattr(tiling, "suits_cublas", lambda *_: request.param == "cublas")
    with standin.watching() as traffic:
        yield
    assert any(launch.startswith(request.param) for launch in traffic.launches)


def dots(program, precision):
    launches = [op.attrs for op in lowered(program, precision).walk() if op.name == "kernel.launch"]
    return [attrs["f"].dot if "f" in attrs else attrs["dot"] for attrs in launches if attrs.keys() & {"f", "dot"}]


@pytest.mark.parametrize("tile", tiling.TILES, ids=lambda tile: "x".join(map(str, tile)))
@pytest.mark.parametrize(("precision", "parts"), [("float32", 1), ("tf32", 2), ("float16", 1)])
def test_every_tile(tile, precision, parts, monkeypatch):
    """Two tiles each way, of which the second is part empty, and more steps than there are stages."""
    monkeypatch.setattr(tiling, "best_tiling", lambda *_: tiling.Tiling(tile, parts))
    monkeypatch.setattr(tiling, "suits_cublas", lambda *_: False)
    rng, g = np.random.default_rng(0), Graph()
    depth = 5 * tile.depth + 8
    x, w = (
        rng.integers(-8, 8, shape).astype("float32") for shape in [(tile.rows + 3, depth), (depth, tile.columns + 4)]
    )
    g.outputs(g.matmul(g.input(values=x), g.constant(w)))
    assert_same(on_gpu(g.program, (), precision)(g.feed), [x @ w], 0, 0)


@pytest.mark.parametrize(
    ("precision", "architecture"), [("float32", "sm_75"), ("tf32", "sm_80"), ("bfloat16", "sm_90")]
)
def test_nvrtc_keeps_the_largest_tile_in_registers(sources, precision, architecture, monkeypatch):  # noqa: F811
    monkeypatch.setattr(standin.card, "shared_bytes", {"sm_75": 64, "sm_80": 163, "sm_90": 227}[architecture] << 10)
    monkeypatch.setattr(tiling, "best_tiling", lambda *arguments: next(tiling.tilings(*arguments)))
    g = Graph()
    g.outputs(g.relu(g.conv2d(g.input(1, 9, 9, 8), g.weight(8, 8, 3, 3), data_format="NHWC")))
    on_gpu(g.program, g.weights, precision)(g.feed)
    (code,) = sources
    compiled, log = compile_cubin(code, architecture)
    assert compiled and "warning" not in log, log
    assert int(re.search(r"(\d+) bytes stack frame", log)[1]) < 128  # half of what its 64 sums would take


@pytest.mark.parametrize("precision", NARROW)
def test_operands_are_rounded_to_the_nearest_and_sums_are_float32(engine, precision):
    rng, g = np.random.default_rng(0), Graph()
    x, w = rng.standard_normal((21, 72), "float32"), rng.standard_normal((72, 20), "float32")
    x[0, 0], x[1, 1], w[2, 2] = np.nan, np.inf, np.nan
    g.outputs(g.matmul(g.input(values=x), g.constant(w)))
    with np.errstate(invalid="ignore"):
        want = ROUNDED[precision](x) @ ROUNDED[precision](w)
    assert_same(on_gpu(g.program, (), precision)(g.feed), [want], 1e-5, 1e-5)


@pytest.mark.parametrize("name", ["linear", "batched product", "attention", "grouped convolution", "float16 layers"])
def test_either_engine_serves_every_product(engine, name):
    check_case(name)


@pytest.mark.parametrize("shared_bytes", [64 << 10, 99 << 10, 163 << 10, 227 << 10])
def test_a_tiling_fits_the_card_and_has_no_empty_part(cupy, shared_bytes, monkeypatch):
    monkeypatch.setattr(standin.card, "shared_bytes", shared_bytes)
    card, rng = card_of(cupy, 0), np.random.default_rng(0)
    for sizes in np.exp(rng.uniform(0, [3, 12, 9, 10], (300, 4))).astype(int).tolist():
        tile, parts = tiling.best_tiling(problem := tiling.Problem(*sizes, "f32"), card)
        held, steps = np.dtype("float32"), -(-problem.depth // tile.depth)
        assert max(tile.stages(held, card) * tile.stage_bytes(held), tile.sum_bytes) <= shared_bytes
        assert (parts - 1) * -(-steps // parts) < steps


def test_what_stays_wide():
    """Depthwise layers and gates stay float32. Halves need fixed weights whose rows are whole vectors."""
    g = Graph()
    x = g.conv2d(g.input(1, 3, 9, 9), g.weight(8, 3, 3, 3))
    x = g.conv2d(g.conv2d(x, g.weight(8, 1, 3, 3), groups=8), g.weight(16, 8, 1, 1))
    gates = g.conv2d(g.pool2d(x, [1, 1], pooling_type="avg", adaptive=True), g.weight(16, 16, 1, 1))
    g.outputs(gates, g.matmul(g.input(40, 16), g.input(16, 40)))
    assert dots(g.program, "float16") == ["tf32", "f32", "f16", "f32", "tf32"]
    assert set(dots(g.program, "float32")) == {"f32"}


def test_an_old_card_gets_float32_and_a_warning(monkeypatch):
    monkeypatch.setattr(standin.card, "generation", 7)
    want = network().load(device="gpu").run(FEED)
    with pytest.warns(UserWarning, match="float32, and not float16: this GPU is older"):
        model = network().load(device="gpu", options={"precision": "float16"})
        assert_same([model.run(FEED) for _ in range(3)], [want] * 3, 0, 0)


@pytest.mark.parametrize("precision", ["tf32", "float16"])
def test_a_cpu_gets_float32_and_a_warning(precision):
    with pytest.warns(UserWarning, match=f"float32, and not {precision}: only a GPU"):
        assert_same(network().load(options={"precision": precision}).run(FEED), network().load().run(FEED), 0, 0)


def test_auto_is_tf32(capsys):
    auto, tf32 = (network().load(device="gpu", options={"precision": each}).run(FEED) for each in ("auto", "tf32"))
    assert_same(auto, tf32, 0, 0)
    assert "'auto' is tf32" in capsys.readouterr().err


def test_a_config_takes_paddles_precision_mode(tmp_path):
    path = network().save(tmp_path)

    def answer(*mode):
        config = newir.inference.Config(f"{path}", f"{path}".replace(".pdmodel", ".pdiparams"))
        config.enable_mkldnn_bfloat16()  # which is for the CPU
        config.enable_use_gpu(100, 0, *mode)
        return newir.inference.create_predictor(config).run([FEED["x"]])

    for mode, precision in [((), "float32"), ((newir.inference.PrecisionType.Half,), "float16")]:
        want = network().load(device="gpu", options={"precision": precision}).run(FEED)
        assert_same([np.asarray(each) for each in answer(*mode)], want, 0, 0)


def test_diff_shows_what_a_narrow_type_costs(tmp_path):
    arguments = "diff", network().save(tmp_path), "--random", "--device", "gpu", "--against", "float32", "--rtol", 1e-5
    assert "The first is 'active'" in command(*arguments, "--precision", "tf32", status=1)
    assert "give --precision" in command(*arguments, status=1)


def test_a_layer_that_writes_bfloat16_is_refused():
    g = Graph()
    g.outputs(g.call("fused.linear", g.input(2, 8), g.weight(1, 1, 8, 8), filter=(8, 8, 1, 1), narrows=True))
    with pytest.raises(newir.Error, match="only a CPU holds tensors in bfloat16"):
        lowered(g.program)
