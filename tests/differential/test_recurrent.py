import numpy as np
import pytest

from tests.detections import rnn_inputs
from tests.differential.oracle import compare, compare_op
from tests.programs import Legacy

pytestmark = [pytest.mark.paddle, pytest.mark.parametrize("release", [2, 3])]


@pytest.mark.parametrize("mode", ["LSTM", "GRU", "RNN_TANH", "RNN_RELU"])
@pytest.mark.parametrize("seed", range(6))
def test_rnn(release, mode, seed):
    rng = np.random.default_rng(seed)
    layers, steps, dtype = int(rng.integers(1, 4)), int(rng.integers(1, 7)), rng.choice(["float32", "float64"])
    inputs, attrs = rnn_inputs(rng, mode, layers, 1 + seed % 2, steps, 3, 4, 5, dtype)
    if seed % 3:
        inputs["SequenceLength"] = rng.integers(0, steps + 1, 3).astype(rng.choice(["int32", "int64"]))
    attrs |= {"dropout_prob": 0.5} if seed < 4 else {"is_test": False}
    legacy = Legacy(release)
    outputs = {"Reserve": 1, "DropoutState": 1, "Out": 1, "State": len(inputs["PreState"])}
    legacy.fetch(*legacy.op("rnn", inputs, outputs, **attrs)[2:])
    compare(legacy)


@pytest.mark.parametrize("seed", range(8))
def test_viterbi_decode(release, seed):
    rng = np.random.default_rng(seed)
    potentials, transitions = (rng.integers(-8, 8, shape).astype("float32") / 4 for shape in [(4, 6, 5), (5, 5)])
    lengths = rng.integers(0, 7 - seed % 4, 4) + (np.arange(4) == 0) * (seed % 4 > 0)
    inputs = {"Input": potentials, "Transition": transitions, "Length": lengths}
    compare_op("viterbi_decode", inputs, ["Scores", "Path"], release=release, include_bos_eos_tag=seed < 5)
