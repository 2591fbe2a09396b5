import numpy as np
import pytest

import newir
from newir.executor.backends.cpu.library import CpuLibrary
from newir.ir.formulas import IDENTITY
from tests.control_flow import Flow
from tests.debug.models import FEED, SECOND, X, command, network
from tests.programs import WAYS, Legacy


@pytest.fixture
def wrong_kernel(monkeypatch):
    """The generated convolution of the second layer forgets its activation."""
    right = CpuLibrary.convolution

    def convolution(self, e, x, weights, gates, layer, fused):
        is_second = layer.f.outputs == len(SECOND)
        right(self, e, x, weights, gates, layer, fused._replace(formula=IDENTITY) if is_second else fused)

    monkeypatch.setattr(CpuLibrary, "convolution", convolution)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_every_way_agrees(way):
    result = newir.debug.diff(network().load(), network().load(**way), FEED)
    assert result.first is None and [each.name for each in result.tensors] == ["active", "y"]


@pytest.mark.parametrize("against", ["reference", "no-passes", "legacy"])
def test_a_wrong_kernel_is_found(wrong_kernel, against):
    text = command("diff", network().save("."), "--random", "--against", against, status=1)
    assert text.endswith("The first is 'y', from conv2d 4, sigmoid 5.\n") and "\n   active " in text


def test_two_models_and_the_tolerance():
    network().save(".", "old")
    network(second=SECOND * np.float32(1.01)).save(".", "new")
    assert "They agree" in command("diff", "old", "old", "--random")
    assert "The first is 'y'" in command("diff", "old", "new", "--random", status=1)
    assert "They agree" in command("diff", "old", "new", "--random", "--rtol", 0.1)
    unfused = (newir.load_model(name, new_ir=False) for name in ("old", "new"))
    first = newir.debug.diff(*unfused, FEED).first
    assert (first.name, first.ops) == ("logits", "conv2d 4") and first.relative == pytest.approx(0.01, rel=0.02)


def test_the_error_grows_from_trip_to_trip():
    def model(factor):
        flow = Flow()
        total = flow.assign(flow.feed(X, "x"))
        with flow.repeat(flow.constant(6)):
            flow.assign(flow.op("scale", {"X": total}, {"Out": flow.declare("next")}, scale=factor), total)
        return flow.fetch(total).load()

    result = newir.debug.diff(model(2.0), model(2.0008), FEED)
    assert result.first.name == "next (trip 3)"
    errors = [each.error for each in result.tensors if each.name.startswith("next")]
    assert len(errors) == 6 and errors == sorted(errors)


def test_a_variable_that_is_written_twice_is_not_confused():
    legacy = Legacy()
    h = legacy.op("exp", {"X": legacy.feed(X, "x")}, {"Out": legacy.declare("h")})
    legacy.fetch(legacy.op("sqrt", {"X": h}, {"Out": h}))
    result = newir.debug.diff(legacy.load(), legacy.load(new_ir=False), FEED)
    assert result.first is None and [each.ops for each in result.tensors] == ["exp 1, sqrt 2"]


def test_nans_shapes_and_the_number_of_outputs():
    def first(other):
        return newir.debug.diff(network("sqrt").load(), other, FEED).first

    assert first(network("sqrt").load(new_ir=False)) is None
    assert "NaNs" in first(network("abs").load()).note
    assert "against float32 [1, 2, 8, 8]" in first(network("sqrt", SECOND[:2]).load()).note
    assert "only one" in first(network("sqrt").load(outputs=["y", "conv"])).note


def test_random_ops_draw_alike_and_parameters_are_left_alone():
    legacy = Legacy()
    step = legacy.parameter(np.zeros(1, "f4"))
    legacy.op("increment", {"X": step}, {"Out": step}, step=1.0)
    model = legacy.fetch(legacy.op("uniform_random", shape=[9], dtype=5), step).load()
    assert newir.debug.diff(model, legacy.load(new_ir=False), {}).first is None
    assert model.run({})[1] == 1
