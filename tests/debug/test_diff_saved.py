import zipfile

import numpy as np
import pytest

import newir
from tests.debug.models import ACTIVE, CONV, FEED, LOGITS, X, command, network

Y = 1 / (1 + np.exp(-LOGITS))


@pytest.fixture(autouse=True)
def files(in_a_fresh_folder):
    network().save(".")
    np.save("x.npy", X)


def against(*positional, status=0, options=("-i", "x.npy"), **arrays):
    np.savez("paddle.npz", *positional, **arrays)
    return command("diff", "model", "--against", "paddle.npz", *options, status=status)


def test_outputs_by_name_by_position_and_alone():
    assert against(y=Y).endswith("0 of 1 outputs are beyond tolerance. They agree.\n")
    assert "y (saved as arr_0)" in against(Y) and "y (saved as out)" in against(out=Y)
    assert against(y=Y + 0.01, status=1).endswith("The first is 'y'.\n")
    np.save("y.npy", np.asfortranarray(Y.astype(">f8")))
    assert "They agree" in command("diff", "model", "-i", "x.npy", "--against", "y.npy")


def test_the_first_inner_tensor_is_found_though_fusion_removes_it():
    text = against(y=Y + 1, logits=LOGITS + 1, scaled=2 * CONV + 1.5, conv=CONV, status=1)
    assert text.endswith(
        "2 of 3 tensors and 1 of 1 outputs are beyond tolerance. The first is 'scaled', from scale 2.\n"
    )


def test_inputs_in_the_file_are_fed_or_else_compared():
    assert "They agree" in against(x=X, y=Y, options=())
    assert "They agree" in against(x=X, y=Y, options=["--random"])
    assert "The first is 'x', from the inputs" in against(x=X[:, ::-1], y=Y, status=1)


def test_an_output_that_the_file_lacks_is_named():
    assert "nothing to compare with the output 'y'" in against(active=ACTIVE)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"y": Y, "logit": LOGITS}, "did you mean 'logits'"),
        ({"x": X}, "nothing to compare"),
        ({}, "nothing to compare"),
        ({"y": np.array(["a"])}, "not numbers"),
        ({"arr_0": Y, "arr_1": Y}, "'arr_1'"),
        ({"y": Y[0]}, "float32 [1, 5, 8, 8] against float32 [5, 8, 8]"),
    ],
)
def test_nothing_in_the_file_is_passed_over(arrays, message):
    assert message in against(**arrays, status=1)


def test_wrong_arguments():
    assert "expected one of reference" in command("diff", "model", "--against", "refrence", status=2)
    assert "not with both" in command("diff", "model", "model", "--against", "a.npz", status=2)
    assert "cannot read a.npz" in command("diff", "model", "--against", "a.npz", status=1)
    with zipfile.ZipFile("a.npz", "w") as archive:
        archive.writestr("notes.txt", "y")
    assert "'notes.txt', which is no array" in command("diff", "model", "--against", "a.npz", status=1)


@pytest.mark.parametrize("new_ir", [True, False])
def test_from_python(new_ir):
    result = newir.debug.diff(network().load(new_ir=new_ir), {"y": Y, "active": ACTIVE * 2}, FEED)
    assert (result.first.name, result.first.relative) == ("active", pytest.approx(0.5))
    assert not result.outputs[0].differs
