"""`precision`, on the portable form of bfloat16's products unless the processor has the real one."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

import newir
from newir.debug import diff
from newir.debug.precision import low_and_float32
from newir.executor.compiler import precision
from newir.executor.compiler.fusion import bfloat16
from newir.executor.compiler.pipeline import optimize
from newir.inference import Config, create_predictor
from newir.kernels.cpu import target as targets
from newir.kernels.cpu.bfloat16 import bfloat16_bits
from newir.kernels.cpu.processor import host_processor
from newir.translator.files.bfloat16 import from_bits
from tests.graphs import Graph
from tests.programs import Legacy, assert_same, random


def rounded(x):
    return from_bits(bfloat16_bits(x))


def product():
    legacy = Legacy()
    return legacy.fetch(legacy.op("matmul_v2", {"X": random(3, 40), "Y": legacy.parameter(random(40, 32))}))


EXACT = random(3, 40) @ random(40, 32)
NARROW = rounded(random(3, 40)) @ rounded(random(40, 32))


def test_rounding_is_to_the_nearest_even():
    x = np.float32([1 + 2**-8, 1 + 3 * 2**-8, -1.7640524, 3.4e38, -np.inf, np.nan, 1e-40])
    assert_same(rounded(x), np.float32([1, 1 + 2**-6, -1.765625, np.inf, -np.inf, np.nan, 0]), 0, 0)


def test_layers_round_their_operands_and_nothing_else(use_target):
    """Gathered windows of an odd depth, gated pixels, and a product in stages."""
    use_target("avx512+bf16")
    g = Graph()
    x = g.input(2, 5, 9, 7)
    gated = g.multiply(g.input(2, 33, 3, 5), g.input(2, 33, 1, 1, values=np.full((2, 33, 1, 1), 0.5)))
    g.outputs(
        g.relu(g.conv2d(x, g.weight(35, 5, 3, 3), paddings=[1, 1], strides=[2, 1])),
        g.conv2d(gated, g.weight(32, 33, 1, 1)),
        g.matmul(g.input(7, 2400), g.weight(2400, 33, scale=0.1)),
    )
    got = g.run(precision="bfloat16", threads=1)
    assert_same(g.run(precision="bfloat16", threads=3), got, 0, 0)
    assert all(np.abs(narrow - exact).max() > 1e-3 for narrow, exact in zip(got, g.run(enabled=False)))
    g.feed = {name: rounded(array) for name, array in g.feed.items()}
    g.weights = {name: rounded(array) for name, array in g.weights.items()}
    assert_same(got, g.run(enabled=False), atol=1e-4)


def narrowed(g):
    """How many layers write bfloat16."""
    program = optimize(g.program, newir.CompileOptions(precision="bfloat16"))
    return sum(bool(op.attrs.get("narrows")) for op in program.walk())


@pytest.mark.parametrize("target", ["avx512+bf16", "avx512+bf16+amx"])
@pytest.mark.parametrize("channels", [33, 36, 64])
def test_holding_a_product_s_input_in_bfloat16_changes_no_bit(use_target, target, channels):
    """Its readers take it in place, copy it to whole words, and gather its windows. An output must stay float32."""
    use_target(target)

    def chain(is_fetched):
        g = Graph()
        first = g.gelu(g.conv2d(g.input(2, 3, 9, 7, free=[0, 2, 3]), g.weight(channels, 3, 3, 3)))
        second = g.relu(g.conv2d(first, g.weight(channels, channels, 1, 1)))
        third = g.conv2d(second, g.weight(32, channels, 3, 3), strides=[2, 2], paddings=[1, 1])
        hidden = g.tanh(g.matmul(g.input(7, 40), g.weight(40, channels)))
        return g.outputs(third, g.matmul(hidden, g.weight(channels, 32)), *[first, second, hidden] * is_fetched)

    held, fetched = chain(False), chain(True)
    assert (narrowed(held), narrowed(fetched)) == (3, 0)
    assert_same(held.run(precision="bfloat16"), fetched.run(precision="bfloat16")[:2], 0, 0)


@pytest.mark.parametrize(("rows", "other_rows"), [(5, 5), (1, 5), (5, 1), (0, 0)])
def test_a_residual_adds_what_the_product_multiplied(use_target, rows, other_rows):
    """Also where the run shows that it broadcasts, and the epilogue becomes a pass of its own."""
    use_target("avx512+bf16")

    def block(rounds):
        g = Graph()
        x = rounds(g, g.matmul(g.input(rows, 8, free=[0]), g.weight(8, 40)))
        other = g.matmul(g.input(other_rows, 8, free=[0]), g.weight(8, 40))
        joined = rounds(g, g.add(other, x))
        g.weights |= {"w2": rounded(random(40, 32))}
        weight = g.get_parameter(name="w2", dtype=np.dtype("float32"), shape=(40, 32))
        return g.outputs(g.matmul(x, weight), g.matmul(joined, weight))

    held = block(lambda g, x: x)
    assert narrowed(held) == 2
    assert_same(held.run(precision="bfloat16"), block(lambda g, x: g.round_bfloat16(x)).run(enabled=False), atol=1e-4)


@pytest.mark.parametrize(("inputs", "outputs", "size"), [(24, 24, 3), (32, 24, 3), (38, 72, 5), (300, 33, 3)])
@pytest.mark.parametrize("tile", [(2, 2), (1, 2), (2, 1)])
def test_winograd_in_bfloat16(use_target, monkeypatch, inputs, outputs, size, tile):
    """Small integers lose nothing at its points, so they give the exact answer. Other numbers come close."""
    use_target("avx512+bf16")
    monkeypatch.setattr(bfloat16, "_tile_that_gains", lambda *_: tile)
    g = Graph()
    g.outputs(g.conv2d(g.input(1, inputs, 27, 29), g.weight(outputs, inputs, size, size), paddings=[1, 2]))
    (layer,) = [
        op for op in optimize(g.program, newir.CompileOptions(precision="bfloat16")).walk() if "filter" in op.attrs
    ]
    assert (layer.attrs["algorithm"], layer.attrs["dot"]) == ("winograd", "bf16")
    (got,), (want,) = g.run(precision="bfloat16"), g.run(enabled=False)
    assert 1e-3 < np.linalg.norm(got - want) / np.linalg.norm(want) < 6e-3
    g.feed = {name: np.rint(2 * array) for name, array in g.feed.items()}
    g.weights = {name: np.rint(2 * array) for name, array in g.weights.items()}
    assert_same(g.run(precision="bfloat16", threads=3), g.run(enabled=False), 0, 0)


@pytest.mark.skipif("avx512bf16" not in host_processor().features, reason="the processor lacks the instructions")
def test_the_instructions_give_the_bits_of_the_portable_form(use_target, monkeypatch):
    use_target("avx512+bf16")
    g = Graph()
    tiled = g.relu(g.conv2d(g.input(1, 128, 14, 14), g.weight(128, 128, 3, 3), paddings=[1, 1]))
    held = g.gelu(g.conv2d(tiled, g.weight(33, 128, 1, 1)))
    g.outputs(g.conv2d(held, g.weight(40, 33, 3, 3), strides=[2, 2]), g.matmul(g.input(7, 2400), g.weight(2400, 33)))
    real = g.run(precision="bfloat16")
    own = targets.current_target()
    monkeypatch.setattr(targets, "_target", lambda spec: replace(own, features=targets.TARGETS["avx512"].features))
    assert_same(g.run(precision="bfloat16"), real, 0, 0)


def test_float32_is_the_default_even_where_there_is_bfloat16(use_target):
    use_target("avx512+bf16")
    legacy = product()
    assert_same(legacy.load().run(legacy.feeds), [EXACT])


def test_a_processor_without_it_gets_float32_and_one_warning(use_target):
    use_target("avx2")
    legacy = product()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = legacy.load(options={"precision": "bfloat16"})
        assert_same(model.run(legacy.feeds), [EXACT])
    assert ["does not have" in str(each.message) for each in caught] == [True]


@pytest.mark.parametrize(
    ("target", "is_faster", "choice", "want"),
    [
        ("avx512+bf16", True, "bfloat16", NARROW),
        ("avx512+bf16", False, "float32", EXACT),
        ("avx2", True, "float32", EXACT),
    ],
)
def test_auto_says_what_it_chose(use_target, monkeypatch, capsys, target, is_faster, choice, want):
    use_target(target)
    monkeypatch.setattr(precision, "_bfloat16_is_faster", lambda target: is_faster)
    precision._say_once.cache_clear()
    legacy = product()
    assert_same(legacy.load(options={"precision": "auto"}).run(legacy.feeds), [want])
    assert f"'auto' is {choice}" in capsys.readouterr().err


def test_the_config_asks_for_it(use_target, tmp_path):
    use_target("avx512+bf16")
    config = Config(str(product().save(tmp_path)), str(tmp_path / "model.pdiparams"))
    config.enable_mkldnn_bfloat16()
    predictor = create_predictor(Config(config))
    predictor.get_input_handle(predictor.get_input_names()[0]).copy_from_cpu(random(3, 40))
    predictor.run()
    assert_same(predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu(), NARROW)


def test_another_precision_is_refused():
    with pytest.raises(newir.OptionError, match="float32, tf32, float16, bfloat16, auto"):
        newir.CompileOptions(precision="int8")


def test_diff_reads_a_tensor_that_is_held_in_bfloat16():
    legacy = Legacy()
    hidden = legacy.op("matmul_v2", {"X": random(3, 40), "Y": legacy.parameter(random(40, 32))})
    legacy.fetch(legacy.op("matmul_v2", {"X": hidden, "Y": legacy.parameter(random(32, 32))}))
    report = diff(*low_and_float32(legacy.load()), legacy.feeds)
    assert [1e-3 < tensor.relative < 1e-2 for tensor in report.tensors] == [True, True]
