"""`precision`, on the portable form of bfloat16's products unless the processor has the real one."""

import warnings

import numpy as np
import pytest

import newir
from newir.executor.compiler import precision
from newir.inference import Config, create_predictor
from newir.kernels.cpu.dots import bfloat16_bits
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
