import itertools
import random
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.control_flow import Flow, RandomFlow
from tests.differential.cases import Case
from tests.differential.oracle import Refused, compare, paddle_python

pytestmark = pytest.mark.paddle


def agrees(flow):
    """False if Paddle does not run the program."""
    try:
        compare(flow)
    except Refused:
        return False
    return True


@pytest.mark.parametrize("release", [1, 2, 3])
@pytest.mark.parametrize("seed", range(25))
def test_random_control_flow(release, seed):
    compare(RandomFlow(random.Random(seed), release))


def with_array(release, shape=(2, 3)):
    flow = Flow(release)
    array = flow.array()
    for index in range(4):
        flow.write(array, flow.feed(np.full(shape, index, "float32")))
    return flow, array


def to_tensor(flow, array, **attrs):
    return flow.op("tensor_array_to_tensor", {"X": array}, ["Out", "OutIndex"], **attrs)


@pytest.mark.parametrize("release", [1, 2, 3])
@pytest.mark.parametrize(("axis", "use_stack"), list(itertools.product([0, 1], [False, True])))
def test_array_to_tensor(release, axis, use_stack):
    flow, array = with_array(release)
    outputs = to_tensor(flow, array, axis=axis, use_stack=use_stack)
    assert agrees(flow.fetch(flow.length(array), *outputs[: 2 if release == 1 else 1]))  # later, OutIndex is left unset


@pytest.mark.parametrize("release", [2, 3])
def test_slices_of_an_array(release):
    compared = 0
    for start, end in itertools.product([-9, -2, -1, 0, 1, 3], [-1, 0, 2, 9]):
        flow, array = with_array(release)
        part = flow.op("slice", {"Input": array}, {"Out": flow.array()}, axes=[0], starts=[start], ends=[end])
        compared += agrees(flow.fetch(to_tensor(flow, part)[0]))
    for index in range(-4, 4):
        flow, array = with_array(release)
        item = flow.op("slice", {"Input": array}, axes=[0], starts=[index], ends=[index + 1], decrease_axis=[0])
        compared += agrees(flow.fetch(item))
    assert compared >= 20


@pytest.mark.parametrize("release", [2, 3])
def test_strided_slices_of_an_array(release):
    compared = 0
    for start, end, stride in itertools.product([-9, -1, 0, 2], [-9, -1, 0, 3, 9], [-2, -1, 2]):
        flow, array = with_array(release)
        bounds = {"starts": [start], "ends": [end], "strides": [stride], "infer_flags": [1]}
        part = flow.op("strided_slice", {"Input": array}, {"Out": flow.array()}, axes=[0], **bounds)
        compared += agrees(flow.fetch(to_tensor(flow, part)[0]))
    assert compared >= 10


@pytest.mark.parametrize("release", [1, 2, 3])
def test_a_variable_of_a_sub_block_hides_an_outer_one(release):
    flow = Flow(release)
    x, y = flow.constant(1), flow.variable()
    with flow.when(flow.feed([True])):
        flow.assign(flow.constant(7), flow.declare(x))
        flow.assign(x, y)
    assert agrees(flow.fetch(x, y))


@pytest.mark.parametrize("release", [1, 2, 3])
@pytest.mark.parametrize(("rows", "condition"), list(itertools.product([0, 1], [False, True])))
def test_a_branch_with_no_scalar_condition(release, rows, condition):
    flow = Flow(release)
    x, other = flow.constant(1), flow.feed(np.ones((rows, 2), "float32"), shape=[None, 2])
    with flow.when(flow.feed([condition]), scalar=False):
        flow.assign(other)
        flow.assign(flow.constant(7), x)
    assert agrees(flow.fetch(x))


def test_functions_that_paddle_exports(tmp_path):
    command = [paddle_python(2), Path(__file__).with_name("export_control.py"), tmp_path]
    subprocess.run(command, check=True, timeout=300)
    answers = sorted(tmp_path.glob("*.npz"))
    assert len(answers) >= 30
    for path in answers:
        with np.load(path) as saved:
            arrays = dict(saved)
        feed = {name: arrays.pop(name) for name in ("x", "n")}
        Case.of_file(path.with_suffix("").with_suffix(".pdmodel"), [(feed, list(arrays.values()))]).check()
