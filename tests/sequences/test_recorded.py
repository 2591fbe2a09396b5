"""Programs with LoD, and the gradients of loops, give the values and the offsets that Paddle 1.8.5 and 2.6.2 gave."""

import numpy as np
import pytest

import newir
from tests.programs import WAYS, random
from tests.sequences.recordings import ask_paddle, assert_answers, check, feeds, load, parsed, recorded, saved

CASES = {f"{name}-{release}": case for release in (1, 2) for name, case in recorded(release).items()}
ANSWERED = [name for name, case in CASES.items() if case and case["answers"]]
UNANSWERED = [name for name, case in CASES.items() if case and not case["answers"]]
#: Paddle 2.6, for which files are written, has no `sequence_topk_avg_pooling`.
SAVABLE = [name for name in ANSWERED if "@GRAD" not in CASES[name]["graph"] and "topk_avg" not in name]


def test_paddle_built_every_program():
    assert [name for name, case in CASES.items() if case is None] == []


@pytest.mark.parametrize("name", ANSWERED)
def test_every_way_agrees_with_paddle(name):
    for way in ("native", "reference", "flag off"):
        check(load(CASES[name], **WAYS[way]), CASES[name])


@pytest.mark.parametrize("name", SAVABLE)
def test_it_agrees_when_saved_and_opened_again(name, tmp_path):
    case = saved(CASES[name], tmp_path)
    check(load(case, **WAYS["reference"]), case, stray_lod=True)


@pytest.mark.paddle
def test_paddle_runs_what_newir_saved(tmp_path):
    cases = {name: saved(CASES[name], tmp_path) for name in SAVABLE if name.endswith("-2")}
    again = parsed(ask_paddle(2, cases))
    assert [name for name, case in again.items() if case is None] == []
    for name, case in again.items():
        assert_answers(case["answers"], cases[name]["answers"], stray_lod=True)


def test_the_gradient_of_a_sequence_op_is_refused_by_name_when_saved(tmp_path):
    with pytest.raises(newir.UnsupportedError, match=r"\(sequence_pool_grad\), cannot be saved"):
        saved(CASES["sequence_pool_gradients-2"], tmp_path)


@pytest.mark.parametrize("name", UNANSWERED)
def test_gradients_that_paddle_cannot_run_are_slopes(name):
    """Each program's loss is the mean sine of its first output."""
    case, step = CASES[name], 1e-3
    feed = feeds(case)[0]
    model = load(case)
    outputs = dict(zip((spec.name for spec in model.outputs), model.run(feed)))

    def loss(weight, change):
        moved = case["parameters"] | {weight: case["parameters"][weight] + change}
        return np.sin(load(case | {"parameters": moved}, **WAYS["flag off"]).run(feed)[0], dtype="float64").mean()

    assert case["parameters"]
    for weight, value in case["parameters"].items():
        direction = random(*value.shape)
        slope = (loss(weight, step * direction) - loss(weight, -step * direction)) / (2 * step)
        assert (outputs[f"{weight}@GRAD"] * direction).sum() == pytest.approx(slope, rel=0.01)
