"""Quantising a model that picks among candidates, as a detector does."""

import numpy as np
import pytest

import newir
from newir.quantizing.errors import detection_error, output_error
from tests.programs import Legacy, random

SAMPLES = [{"x": random(1, 60, 16, seed=seed)} for seed in range(24)]
LIMITS = {"score_threshold": 0.3, "nms_top_k": 50, "keep_top_k": 40, "background_label": -1}
CORNERS = np.float32(random(60, 1, 2) * 100 + [[0], [30]]).reshape(60, 4)


def linear(legacy, x, weight, name):
    inputs = {"X": x, "Y": legacy.parameter(np.float32(weight))}
    return legacy.op("matmul_v2", inputs, {"Out": legacy.declare(name)})


def fragile(legacy, x, outputs):
    """A small difference of two large numbers, for each output."""
    twins = np.tile(random(16, outputs) * 100, 2) + random(16, 2 * outputs, seed=1) / 4
    return linear(legacy, linear(legacy, x, twins, "twins"), np.kron([[1], [-1]], np.eye(outputs)), "fragile")


def detector(nms, fragile_head=None):
    legacy = Legacy()
    x = linear(legacy, legacy.feed(SAMPLES[0]["x"], "x"), random(16, 16) / 4, "trunk")
    logits, moves = (
        fragile(legacy, x, width) if head == fragile_head else linear(legacy, x, random(16, width) / 4, head)
        for head, width in (("scores", 3), ("boxes", 4))
    )
    boxes = legacy.op("elementwise_add", {"X": moves, "Y": legacy.parameter(CORNERS)})
    scores = legacy.op("transpose2", {"X": legacy.op("sigmoid", {"X": logits})}, axis=[0, 2, 1])
    return legacy.fetch(legacy.op(nms, {"BBoxes": boxes, "Scores": scores}, **LIMITS)).load()


def kept_in_float32(report):
    return {layer.name for layer in report.layers if not layer.is_quantized}


@pytest.mark.parametrize("nms", ["multiclass_nms", "matrix_nms"])
def test_a_detector_is_quantised_although_its_rows_change_places(nms, tmp_path):
    model = detector(nms)
    report = newir.quantize(model, SAMPLES, tmp_path / "out")
    assert not kept_in_float32(report) and 1e-4 < report.error < 0.02
    quantized = newir.load_model(tmp_path / "out")
    pairs = [(quantized.run(feed)[0], model.run(feed)[0]) for feed in SAMPLES]
    assert np.mean([output_error(*pair) for pair in pairs]) > 0.05
    for got, want in pairs:
        best = want[want[:, 1].argmax()]
        assert np.abs(got - best).max(axis=1).min() < 0.2


@pytest.mark.parametrize("head", ["scores", "boxes"])
def test_harm_to_either_head_is_seen(head, tmp_path):
    report = newir.quantize(detector("multiclass_nms", head), SAMPLES, tmp_path / "out")
    assert "fragile" in kept_in_float32(report) and "trunk" not in kept_in_float32(report)


@pytest.mark.parametrize("place", ["before", "after"])
def test_harm_on_either_side_of_a_top_k_is_seen(place, tmp_path):
    legacy = Legacy()
    x = linear(legacy, legacy.feed(SAMPLES[0]["x"][0], "x"), random(16, 16) / 4, "trunk")
    scores = fragile(legacy, x, 1) if place == "before" else linear(legacy, x, random(16, 1), "scores")
    scores = legacy.op("reshape2", {"X": scores}, shape=[-1])
    _, best = legacy.op("top_k_v2", {"X": scores}, ("Out", "Indices"), k=30)
    queries = legacy.op("gather", {"X": x, "Index": best})
    legacy.fetch(fragile(legacy, queries, 8) if place == "after" else linear(legacy, queries, random(16, 8), "head"))
    samples = [{"x": feed["x"][0]} for feed in SAMPLES]
    report = newir.quantize(legacy.load(), samples, tmp_path / "out", max_error=0.03)
    assert "fragile" in kept_in_float32(report) and "trunk" not in kept_in_float32(report)


@pytest.mark.parametrize("by_region", [False, True])
def test_the_error_of_detections(by_region):
    def error(**changes):
        """Of 500 boxes with a diagonal of 50, the first holds an object. Class 0 is the background."""
        sides = []
        for score, shift, ghost in ((changes.get(name, 0) for name in ("score", "shift", "ghost")), (0, 0, 0)):
            boxes = np.tile(np.float32([1000, 1000, 1030, 1040]), (500, 1))
            boxes[0, ::2] += shift
            scores = np.zeros((500, 2), "float32")
            scores[:, 0], scores[0, 1], scores[7, 1] = 1, 0.8 + score, ghost
            sides.append([np.stack([boxes] * 2, 1), scores] if by_region else [boxes[None], scores.T[None]])
        return detection_error(*sides, background=0)

    assert error() == 0
    assert error(score=0.08) == pytest.approx(0.1, rel=1e-4)
    assert error(shift=5) == pytest.approx(0.1, rel=1e-4)
    assert error(ghost=0.4) == pytest.approx(0.5, rel=1e-4)
    assert error(shift=np.inf) == 1 and error(score=np.nan) == np.inf


def test_a_mask_is_no_error():
    assert output_error(np.float32([-np.inf, 3, 5]), np.float32([-np.inf, 3, 4])) == pytest.approx(0.2)
    assert output_error(np.float32([0, 3]), np.float32([-np.inf, 3])) == np.inf
