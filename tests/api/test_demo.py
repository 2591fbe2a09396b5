import numpy as np
import pytest
from click.testing import CliRunner

import newir
from newir.cli import main
from newir.demo import MODEL, SAMPLES
from tests.programs import WAYS, assert_same


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_the_classifier_gives_paddles_answers(way):
    with np.load(SAMPLES) as samples:
        (probabilities,) = newir.load_model(MODEL, **way).run({"image": samples["images"]})
        assert_same(probabilities, samples["paddle"])
        assert (probabilities.argmax(1) == samples["labels"]).mean() > 0.97


def test_its_files_are_small_and_hold_no_traceback():
    assert sum(path.stat().st_size for path in (MODEL, MODEL.with_suffix(".pdiparams"), SAMPLES)) < 300_000
    assert b"op_callstack" not in MODEL.read_bytes() and b".py" not in MODEL.read_bytes()


def test_the_demo_shows_each_stage_the_predictions_and_the_times():
    result = CliRunner().invoke(main, ["demo"], catch_exceptions=False)
    assert result.exit_code == 0
    for shown in ("= conv2d(", "= pd.conv2d(", "optimized:", "kernel.launch(", "read correctly", "reference"):
        assert shown in result.output
