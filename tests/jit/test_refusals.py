"""What cannot be converted is an error that names the line, and leaves everything as it was."""

import inspect
import random
import time
import traceback

import numpy as np
import pytest

import newir as pd
from newir.jit import ConversionError, to_static
from tests.jit.agreement import assert_alike, tensor

X = tensor([1, 2])
NUMBERS = iter(range(100))


def reads_the_value(x):
    return x * np.median(x.numpy())  # here


def swallows_the_error(x):
    try:
        return x * x.numpy().std()  # here
    except Exception:
        return x


def writes_an_array(x):
    array = x.numpy()
    array += 1  # here
    return array


def wakes_a_tensor_on_one_path(x):
    if x[0] > 0:
        x.stop_gradient = False  # here
    return x * 2


def draws(x):
    return x * random.random()  # here


def draws_with_numpy(x):
    return x * np.random.rand()  # here


def reads_the_clock(x):
    return x * time.time()  # here


def advances(x):
    return x * next(NUMBERS)  # here


def recurses(x):
    return x if x.sum() < 1 else recurses(x / 2)  # here


def catches(x):
    try:
        if x[0] > 1:  # here
            raise KeyError
    except KeyError:
        return -x
    return x


def makes_text(x):
    return {f"key{int(x[0])}": x}  # here


def sorts(x):
    seen = []
    while x.sum() > 1:
        seen.append(x := x / 2)
    return sorted(seen)  # here


def collects_words(x):
    words = []
    while x.sum() > 1:
        x = x / 2
        words.append("half")
    return len(words)  # here


def writes_an_alias(x):
    y = x * 1
    z = y if x[0] > 0 else y * 2
    z[0] = 5
    return y + 1  # here


def writes_what_a_list_holds(x):
    seen, y = [], x * 1
    while y.sum() < 9:
        y[0] = y[0] + 1
        seen.append(y)  # here
    return pd.stack(seen)  # here


def changes_a_set(x):
    seen = set()
    if x[0] > 0:  # here
        seen.add(1)
    return len(seen)


def makes_a_layer(x):
    return pd.nn.Linear(2, 2)(x)  # here


def differentiates(x):
    x.sum().backward()  # here


@pytest.mark.parametrize(
    "function", [each for each in list(globals().values()) if getattr(each, "__module__", "") == __name__]
)
def test_the_error_has_the_line_and_advice(function):
    lines, first = inspect.getsourcelines(function)
    marked = "|".join(str(first + index) for index, line in enumerate(lines) if "# here" in line)
    with pytest.raises(ConversionError, match=rf"test_refusals.py:({marked}), in \S+: .+; \w+"):
        to_static(function)(X)


def test_without_a_full_graph_it_runs_eagerly():
    converted = to_static(reads_the_value, full_graph=False)
    with pytest.warns(UserWarning, match="runs eagerly"):
        converted(X)
    assert_alike([converted(X + 1)], [(X + 1) * 2.5])


def test_code_without_source_converts_unless_it_branches_on_a_tensor():
    space = {"by": 2}
    exec("def straight(x): return x * by\ndef branches(x): return x if x[0] > 0 else -x", space)
    straight = to_static(space["straight"])
    for space["by"] in (2, 3):
        assert_alike([straight(X)], [X * space["by"]])
    with pytest.raises(ConversionError, match="<string>:2, in branches"):
        to_static(space["branches"])(X)


def test_a_file_that_changed_since_it_was_imported_is_not_believed(tmp_path):
    space, file = {}, tmp_path / "edited.py"
    exec(compile("def f(x):\n    return x + 1\n", file, "exec"), space)
    file.write_text("def f(x):\n    return x - 1\n")
    assert_alike([to_static(space["f"])(X)], [X + 1])


def test_a_failed_conversion_changes_nothing():
    log, y = [], X * 1

    def fails(x):
        log.append(1)
        y[0] = 9
        return x @ pd.ones([3, 3])

    with pytest.raises(pd.OpError, match="matmul") as caught:
        to_static(fails)(X)
    assert "return x @ pd.ones([3, 3])" in [frame.line for frame in traceback.extract_tb(caught.tb)]
    assert_alike([log, y], [[], X])


def test_an_error_of_the_run_names_the_line():
    def picks(x, i):
        if i < 0:
            raise KeyError("negative")
        return x[i]

    converted, first = to_static(picks), picks.__code__.co_firstlineno
    with pytest.raises(pd.OpError, match=f"test_refusals.py:{first + 3}, in picks"):
        converted(X, pd.to_tensor(2))
    with pytest.raises(KeyError, match="negative") as caught:
        converted(X, pd.to_tensor(-1))
    assert traceback.extract_tb(caught.tb)[-1].lineno == first + 2


def test_a_call_must_fit_the_spec():
    converted = to_static(lambda x: x, [pd.static.InputSpec([None, 2])])
    assert_alike([converted(np.ones((3, 2), "f4"))], [pd.ones([3, 2])])
    for wrong in (X, pd.ones([1, 3]), pd.ones([1, 2], "int64"), 3):
        with pytest.raises(pd.FeedError, match=r"x must be a tensor of float32 \[\?, 2\]"):
            converted(wrong)
