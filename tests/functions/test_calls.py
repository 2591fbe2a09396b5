"""Signal, matrix, graph and special functions give the results and gradients that Paddle did, also once saved."""

import numpy as np
import pytest

import newir
from tests.functions.calls import HERE, LINES, eagerly, evaluate
from tests.programs import assert_same

CASES = [pytest.param(number, line, id=line[:60]) for number, line in enumerate(LINES)]


@pytest.fixture(scope="module")
def recorded():
    with np.load(HERE / "recorded.npz") as file:
        return [[file[key] for key in file if key.startswith(f"{number}/")] for number in range(len(LINES))]


@pytest.mark.parametrize(("number", "line"), CASES)
def test_eager(recorded, number, line):
    _, results, gradients = eagerly(newir, line)
    assert_same(results + gradients, recorded[number], rtol=2e-4, atol=2e-5)


@pytest.mark.parametrize(("number", "line"), [case for case in CASES if "gammainc" not in case.id])  # 2.6 has none
def test_saved(recorded, number, line, tmp_path):
    arrays = []
    evaluate(newir, line, lambda array: arrays.append(array) or newir.to_tensor(array))

    def function(*inputs):
        remaining = iter(inputs)
        return evaluate(newir, line, lambda _: next(remaining))

    specs = [newir.static.InputSpec(array.shape, array.dtype, f"x{index}") for index, array in enumerate(arrays)]
    newir.jit.save(newir.jit.to_static(newir.jit.not_to_static(function), input_spec=specs), tmp_path / "model")
    model = newir.load_model(tmp_path / "model", new_ir=False)
    got = model.run({spec.name: arrays[int(spec.name[1:])] for spec in model.inputs})
    assert_same(got, recorded[number][: len(got)], rtol=2e-4, atol=2e-5)
