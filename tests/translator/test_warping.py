import numpy as np
import pytest

from newir.support.errors import Error
from tests.programs import assert_same, random, run_op


def sample_row(positions, *, volume=False, **attrs):
    """Read the pixels 10, 20 and 30 at positions counted in pixels."""
    grid = np.zeros((1, 1, len(positions), 2 + volume), "float32")
    grid[..., 0] = np.float32(positions) - 1
    x = np.float32([[[[10, 20, 30]]]])
    inputs = {"X": x[None], "Grid": grid[None]} if volume else {"X": x, "Grid": grid}
    return run_op("grid_sampler", inputs, ["Output"], **attrs).ravel().tolist()


@pytest.mark.parametrize(
    ("padding_mode", "want"),
    [("zeros", [5, 12.5, 0]), ("border", [10, 12.5, 30]), ("reflection", [15, 12.5, 20])],
)
def test_what_lies_outside(padding_mode, want):
    assert sample_row([-0.5, 0.25, 3], padding_mode=padding_mode) == want


@pytest.mark.parametrize(("release", "want"), [(2, [0, 20, 30]), (3, [10, 10, 30])])
def test_the_nearest_pixel_to_a_half(release, want):
    assert sample_row([-0.5, 0.5, 1.5], mode="nearest", release=release) == want


@pytest.mark.parametrize(("volume", "release", "want"), [(False, 2, 30), (True, 2, 0), (True, 3, 30)])
def test_the_nearest_pixel_just_outside(volume, release, want):
    assert sample_row([2.25], mode="nearest", volume=volume, release=release) == [want]


@pytest.mark.parametrize("align_corners", [True, False])
@pytest.mark.parametrize("shape", [(1, 2, 3, 4), (1, 2, 2, 3, 4)])
def test_a_mirroring_grid_flips_the_image(shape, align_corners):
    x, theta = random(*shape), np.eye(len(shape) - 2, len(shape) - 1, dtype="float32")[None]
    theta[0, 0, 0] = -1
    grid = run_op(
        "affine_grid", {"Theta": theta, "OutputShape": np.int32(shape)}, ["Output"], align_corners=align_corners
    )
    assert_same(run_op("grid_sampler", {"X": x, "Grid": grid}, ["Output"], align_corners=align_corners), x[..., ::-1])


def test_affine_grid_between_the_edges():
    theta = np.float32([[[1, 0, 10], [0, 1, 20]]])
    grid = run_op("affine_grid", {"Theta": theta}, ["Output"], output_shape=[1, 1, 1, 2], align_corners=False)
    assert_same(grid, np.float32([[[[9.5, 20], [10.5, 20]]]]))


def test_a_grid_with_too_many_coordinates_is_refused():
    with pytest.raises(Error, match="coordinates"):
        run_op("grid_sampler", {"X": random(1, 1, 2, 2), "Grid": random(1, 2, 2, 3)}, ["Output"])
