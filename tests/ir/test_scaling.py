"""The work of loading grows in step with the model. It is counted in calls and lines, not timed."""

import sys

import numpy as np
import pytest

from tests.programs import Legacy


def stack_of(count, kind):
    legacy = Legacy()
    x = legacy.feed(np.ones((2, 3), "float32"), "x", [None, 3])
    if kind == "parameters":
        operands = [legacy.parameter(np.float32([index])) for index in range(count)]
    else:
        operands = [legacy.op("scale", {"X": x}, scale=index + 2.0) for index in range(count)]
    return legacy.fetch(legacy.op("stack", {"X": operands}, ["Y"]))


def lines_run_by(function):
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        function()
    finally:
        sys.settrace(earlier)
    return count


@pytest.mark.parametrize("kind", ["parameters", "results"])
def test_loading_is_linear_in_the_operands_of_one_op(kind):
    stack_of(2, kind).load()  # which does the imports
    few, many = (lines_run_by(stack_of(count, kind).load) for count in (50, 200))
    assert many < 4.2 * few
