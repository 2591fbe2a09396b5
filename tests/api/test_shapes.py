import re

import numpy as np
import pytest

import newir
from tests.programs import WAYS, Legacy, assert_same, random


@pytest.fixture
def legacy():
    legacy = Legacy()
    x, w = legacy.feed(random(2, 3), "x"), legacy.parameter(np.eye(3, 4, dtype="f4"))
    return legacy.fetch(legacy.op("matmul_v2", {"X": x, "Y": w}))


def test_a_contradicted_dimension_points_to_shapes(legacy):
    with pytest.raises(newir.FeedError, match=r"shapes=\{'x': \[None, 3\]\}"):
        legacy.load().run({"x": random(5, 3)})


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("free", [None, -1])
def test_shapes_replaces_the_declaration(legacy, way, free):
    model = legacy.load(shapes={"x": [free, 3]}, **way)
    assert model.inputs[0].shape == (None, 3)
    assert_same(model.run({"x": random(5, 3)}), [np.pad(random(5, 3), [(0, 0), (0, 1)])])


def test_types_are_inferred_again_and_the_first_model_is_kept(legacy):
    model = legacy.load()
    assert model.with_shapes({"x": (7, 6, 3)}).outputs[0].shape == (7, 6, 4)
    assert model.with_shapes({}).outputs[0].shape == (2, 4)


def test_a_shape_that_the_graph_cannot_take_is_refused_on_loading(legacy):
    with pytest.raises(newir.TranslationError, match="matmul_v2"):
        legacy.load(shapes={"x": [2, 5]})


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"y": [1]}, "no input 'y'.*inputs are 'x'"),
        ({"x": [-2, 3]}, "list of sizes"),
        ({"x": "23"}, "list of sizes"),
        ({"x": [2.0, 3]}, "list of sizes"),
        ([2, 3], "dict"),
    ],
)
def test_bad_shapes(legacy, shapes, message):
    with pytest.raises(newir.OptionError, match=message):
        legacy.load(shapes=shapes)


def image_model(tail):
    legacy = Legacy()
    x = legacy.feed(random(1, 3, 8, 8), "x", [None, 3, None, None])
    inputs = {"Input": x, "Filter": legacy.parameter(random(5, 3, 3, 3))}
    features = legacy.op("conv2d", inputs, {"Output": legacy.declare("features")}, paddings=[1, 1])
    return legacy.fetch(tail(legacy, features))


def skip_connection(join):
    """Down by two and up again, which loses a row of an odd size."""

    def tail(legacy, features):
        small = legacy.op("pool2d", {"X": features}, pooling_type="max", ksize=[2, 2], strides=[2, 2])
        large = legacy.op("nearest_interp_v2", {"X": small}, scale=[2.0, 2.0], align_corners=False)
        if join == "concat":
            return legacy.op(join, {"X": [features, large]}, axis=1)
        return legacy.op("relu", {"X": legacy.op(join, {"X": features, "Y": large})})

    return tail


@pytest.mark.parametrize("way", WAYS.values(), ids=list(WAYS))
@pytest.mark.parametrize("join", ["elementwise_add", "concat"])
def test_a_size_error_shows_the_shapes_as_the_model_has_them(join, way):
    with pytest.raises(newir.Error, match=join) as raised:
        image_model(skip_connection(join)).load(**way).run({"x": random(1, 3, 9, 12)})
    message = str(raised.value)
    assert re.search(r"9, 12\] and \[.*8, 12\]", message)
    assert not re.search(r"12(x|, )[5?]|nhwc", message)


def test_an_image_with_its_channels_last_is_told_to_transpose():
    with pytest.raises(newir.FeedError, match=r"x.transpose\(0, 3, 1, 2\)") as raised:
        image_model(lambda legacy, features: features).load().run({"x": random(1, 8, 8, 3)})
    assert "shapes=" not in str(raised.value)
