import numpy as np
import pytest

from newir.ir.ops.resizing import resize_tables
from newir.ir.schema import OPS
from newir.support.errors import Error
from tests.programs import Legacy, assert_same, run_op

RAMP = np.float32([[[[0, 1, 2]]]])  # on a ramp, a linear result is the position that it was read from
EDGES = {"align_corners": False, "align_mode": 1}
CENTRES = {"align_corners": False, "align_mode": 0}


@pytest.mark.parametrize(
    ("attrs", "want"),
    [
        ({}, [0, 0.4, 0.8, 1.2, 1.6, 2]),
        (EDGES, [0, 0.5, 1, 1.5, 2, 2]),
        (CENTRES, [0, 0.25, 0.75, 1.25, 1.75, 2]),
    ],
)
@pytest.mark.parametrize("op_type", ["bilinear_interp", "bilinear_interp_v2"])
def test_source_positions(op_type, attrs, want):
    assert_same(run_op(op_type, {"X": RAMP}, out_h=1, out_w=6, **attrs), np.float32([[[want]]]))


@pytest.mark.parametrize(
    ("op_type", "scale", "release", "step"),
    [
        ("bilinear_interp", 1.5, 1, 3 / 4),
        ("bilinear_interp", 1.5, 2, 3 / 4),
        ("bilinear_interp", 1.5, 3, 1 / 1.5),
        ("bilinear_interp_v2", [1.5, 1.5], 2, 1 / 1.5),
    ],
)
def test_the_step_that_a_scale_gives(op_type, scale, release, step):
    out = run_op(op_type, {"X": RAMP}, release=release, scale=scale, **EDGES)
    assert_same(out, np.float32([[[np.minimum(np.arange(4) * step, 2)]]]))


@pytest.mark.parametrize(("release", "size"), [(2, 7), (3, 6)])
def test_only_release_3_scales_a_size_in_float64(release, size):
    inputs = {"X": np.zeros((1, 1, 10, 10), "float32"), "Scale": np.float32([0.7])}
    assert run_op("bilinear_interp_v2", inputs, release=release).shape == (1, 1, size, size)


@pytest.mark.parametrize(("release", "position"), [(2, 0), (3, 1)])
def test_a_line_resized_to_one_pixel(release, position):
    out = run_op("linear_interp_v2", {"X": RAMP[0]}, release=release, interp_method="linear", out_w=1, **CENTRES)
    assert_same(out, np.float32([[[position]]]))


@pytest.mark.parametrize(("align_corners", "want"), [(False, [0, 0, 1, 1, 2]), (True, [0, 1, 1, 2, 2])])
def test_nearest_truncates_but_rounds_halves_up_between_corners(align_corners, want):
    attrs = {"interp_method": "nearest", "out_h": 1, "out_w": 5, "align_corners": align_corners}
    assert_same(run_op("nearest_interp_v2", {"X": RAMP.astype("int64")}, **attrs), np.int64([[[want]]]))


def test_bicubic_overshoots():
    out = run_op("bicubic_interp", {"X": np.float32([[[[0, 0, 32]]]])}, interp_method="bicubic", out_h=1, out_w=5)
    assert_same(out, np.float32([[[[0, -3, 0, 16, 32]]]]))


def test_trilinear_with_channels_last():
    x = np.float32([0, 4]).reshape(1, 2, 1, 1, 1)
    out = run_op("trilinear_interp", {"X": x}, interp_method="trilinear", out_d=3, out_h=1, out_w=2, data_layout="NHWC")
    assert_same(out, np.float32([0, 0, 2, 2, 4, 4]).reshape(1, 3, 1, 2, 1))


def test_bytes_are_truncated():
    assert_same(
        run_op("bilinear_interp_v2", {"X": np.uint8([[[[0, 255]]]])}, out_h=1, out_w=3), np.uint8([[[[0, 127, 255]]]])
    )


def test_which_source_of_the_size_wins():
    inputs = {"SizeTensor": [np.int32([2]), np.int64(5)], "OutSize": np.int32([3, 4]), "Scale": np.float32([4, 2])}
    for want in [(2, 5), (3, 4), (4, 6), (5, 3)]:
        assert run_op("bilinear_interp_v2", {"X": RAMP, **inputs}, scale=[5.0, 1.0], out_h=9, out_w=9).shape[2:] == want
        inputs = dict(list(inputs.items())[1:])


def test_a_fed_size_may_change_between_runs():
    legacy = Legacy()
    inputs = {"X": legacy.feed(RAMP, "x"), "OutSize": legacy.feed(np.int32([1, 1]), "size")}
    model = legacy.fetch(legacy.op("bilinear_interp_v2", inputs)).load()
    for width in (5, 2):
        assert_same(model.run({"x": RAMP, "size": np.int32([1, width])}), [np.float32([[[np.linspace(0, 2, width)]]])])


def test_tables():
    attrs = OPS["pd.bilinear_interp"].complete(CENTRES)
    rows, columns = resize_tables("pd.bilinear_interp", (1, 2), (1, 4), None, None, attrs)
    assert (rows.sources.tolist(), rows.weights.tolist()) == ([[0, 0]], [[1, 0]])
    assert columns.sources.tolist() == [[0, 1], [0, 1], [0, 1], [1, 1]]
    assert columns.weights.tolist() == [[1, 0], [0.75, 0.25], [0.25, 0.75], [0.75, 0.25]]


@pytest.mark.parametrize(
    ("attrs", "message"),
    [
        ({}, "cannot resize"),
        ({"scale": [2.0, -1.0]}, "positive numbers"),
        ({"interp_method": "area"}, "interp_method"),
        ({"interp_method": "trilinear"}, "5 dimensions"),
    ],
)
def test_refusals(attrs, message):
    with pytest.raises(Error, match=message):
        run_op("bilinear_interp_v2", {"X": RAMP}, **attrs)
