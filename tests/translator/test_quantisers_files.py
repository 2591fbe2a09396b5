"""Files as Paddle's own quantisers and optimiser leave them: with notes on ops, and with wrong declarations."""

import numpy as np
import pytest

import newir
from tests.programs import Legacy, assert_same, random, run_op

X = random(2, 3)
LEVELS, SCALES = np.int8([[127, -3], [5, -127], [0, 64]]), np.float32([0.5, 2])


def test_what_a_quantiser_notes_on_an_op_changes_nothing():
    notes = {"Out0_threshold": 4.4, "X0_threshold": 1.0, "activation_bits": 8, "x.min": -1.0, "out_max": 2.0}
    assert_same(run_op("relu", {"X": X}, **notes), np.maximum(X, 0))
    with pytest.raises(newir.UnsupportedError, match="cut_threshold"):
        run_op("relu", {"X": X}, cut_threshold=1.0)


def in_onnx_format(**in_file):
    """A product whose graph declares a float32 weight, and scales of [1] and [2]."""
    legacy = Legacy()
    weight, scale, scales = map(legacy.parameter, (LEVELS.astype("float32"), np.float32([4]), SCALES), "wst")
    legacy.parameters |= {"w": LEVELS, "s": np.array(4, "float32"), "t": SCALES[None]} | in_file
    levels = legacy.op("quantize_linear", {"X": X, "Scale": scale}, ["Y"], quant_axis=-1)
    x = legacy.op("dequantize_linear", {"X": levels, "Scale": scale}, ["Y"], quant_axis=-1)
    weight = legacy.op("dequantize_linear", {"X": weight, "Scale": scales}, ["Y"], quant_axis=1)
    return legacy.fetch(legacy.op("matmul_v2", {"X": x, "Y": weight}))


def test_int8_weights_and_scales_of_another_rank_than_is_declared():
    want = (np.rint(X / 4 * 127) * 4 / 127) @ (LEVELS * SCALES / 127)
    assert_same(in_onnx_format().run(), [want.astype("float32")])


@pytest.mark.parametrize(
    "in_file",
    [{"w": LEVELS.T}, {"w": LEVELS.astype("int16")}, {"t": SCALES[:, None]}, {"t": SCALES[0]}, {"s": np.int8([4])}],
)
def test_any_other_difference_from_the_declaration_is_refused(in_file):
    with pytest.raises(newir.ModelFileError, match="does not match the graph"):
        in_onnx_format(**in_file).load()


def test_an_int8_weight_is_refused_if_an_op_reads_it_as_floats():
    with pytest.raises(newir.ModelFileError, match="does not match the graph"):
        (legacy := in_onnx_format()).fetch(legacy.op("relu", {"X": "w"})).load()


def test_the_padded_weight_of_an_fc_has_no_declared_type():
    legacy, weight = Legacy(), random(3 + 4, 5 + 4)
    legacy.parameters[legacy.parameter(False, "w/0")] = weight
    out = legacy.op("fc", {"Input": X, "W": "w/0"}, padding_weights=True, support_int8=False)
    assert_same(legacy.fetch(out).run(), [X @ weight[:3, :5]])
