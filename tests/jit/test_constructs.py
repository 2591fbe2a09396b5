"""Each function takes different paths for different rows, and must give converted what it gives eagerly."""

import dataclasses
import functools
import itertools
import math
from collections import namedtuple

import numpy as np
import pytest

import newir as pd
from tests.jit.agreement import assert_agrees

F = pd.nn.functional
ROWS = ([1, 2, 3], [-1, -2, 0.5], [9, -3, 4], [0.1, 0.2, -0.1], [-4, -5, -6])
Pair = namedtuple("Pair", "low high")
CASES, SIZED = [], []


def case(function):
    CASES.append(function)
    return function


def sized(function):
    SIZED.append(function)
    return function


@case
def return_from_nested_loops(x, w):
    while x.abs().sum() < 40:
        for i in range(3):
            if x[i] < -4.5:
                return x * w, i
            if x[i] > 6:
                break
            x = x * 1.5
        else:
            continue
        x = x + w
    return x, -1


@case
def endless_loop(x, w):
    count = 0
    while True:
        count += 1
        if count > 5 or x.max() > 8:
            return {"x": x, "count": count}
        x = x * 2 + w


@case
def counting_without_end(x, w):
    for step in itertools.count(3, 2):  # noqa: B007
        x = x.abs() * 1.5
        if x.sum() > 20:
            break
    return x / step


@case
def long_range_with_a_break(x, w):
    for step in range(100_000):  # noqa: B007
        if x.abs().max() < 0.5:
            break
        x = x * 0.5
    return x * w, step


@case
def best_so_far(x, w):
    best = where = None
    for i, each in enumerate(x):
        if each > 0 and (best is None or each > best):
            best, where = each * w[i], i
    return (best, where) if best is not None else None


@case
def falls_off_the_end(x, w):
    if x.sum() > 0:
        return x


@case
def other_structures(x, w):
    if x[0] > 5:
        return [x, w]
    return "small" if x[0] > 0 else {"w": w * 2}


@case
def results_of_several_forms(x, w):
    for i in range(3):
        if x[i] > 2:
            if x[0] > 5:
                return [x * w], 1.5, None if w[0] > 1 else "a"
        elif x[i] < -1.5:  # noqa: SIM102
            if x[0] < -3:
                return [x, w], 2.5, "b"
    return [], 0.5, w


@case
def chosen_function(x, w):
    activation = F.relu if x.sum() > 0 else (lambda v: v * w if v[0] < -2 else v)
    return activation(x)


@case
def state_machine(x, w):
    mode = "grow"
    while mode != "done":
        if mode == "grow":
            x = x.abs() * 2
            mode = "shift" if x.sum() > 5 else "grow"
        else:
            x, mode = x + w, "done"
    return x


@case
def chosen_list(x, w):
    positive, negative = [w[0]], []
    for each in x:
        (positive if each > 0 else negative).append(each)
    return pd.stack(positive), negative, len(negative)


@case
def list_as_a_stack(x, w):
    stack, total = [x], x * 0
    while stack:
        top = stack.pop()
        if top.abs().max() > 2:
            stack += [top / 2, top / 3]
        else:
            total = total + top * w
    return total


@case
def reading_a_grown_list(x, w):
    seen = [w]
    while x.abs().max() > 0.3:
        seen.append(x * seen[-1].sum() + seen[0])
        x = x / 3
    seen[0] = seen[len(seen) // 2] * 2
    pairs = [a * b for a, b in zip(seen, reversed(seen)) if a.sum() > 0]
    return sum(seen[::2]), seen[1:], seen[::-1], pairs, max(each.sum() for each in seen), pairs == []


@case
def grown_lists_joined(x, w):
    first, second, steps = [], [w], []
    while x.abs().max() > 0.15:
        x = x / 4
        first.append(x)
        steps.append(len(first) * 2)
        second.insert(0, x * w)
    return pd.concat(first + second), steps, 4 in steps


@case
def list_of_tuples(x, w):
    kept = []
    for i in range(x.argmax() + 1):
        if x[i] > -1.5:
            kept.append((i, Pair(x[i], x * w)))
    last = kept.pop() if len(kept) > 2 else None
    return kept, last, sum((pair.high * i for i, pair in kept[::-1]), w)


@case
def guarded_against_infinite_slopes(x, w):
    positive = F.relu(x)
    length, logs = (positive * positive).sum().sqrt(), pd.concat([x, x]).sqrt()
    y = x / length if length > 0 else x * w
    while logs.min() > 0.9:
        logs = logs * 0.5
        y = y + logs[:3]
    return y


@case
def changed_by_a_helper(x, w):
    def note(log, value):
        if value.sum() > 0:
            log["total"] = log["total"] + value
            log["count"] += 1

    log = {"total": w, "count": 0}
    for scale in (1, -1, 2):
        note(log, x * scale)
    return log


@case
def key_on_some_paths(x, w):
    found = {"x": x}
    if x[0] > 0:
        found["w"] = w * 2
    return found, found["w"] if "w" in found else x  # noqa: SIM401


@dataclasses.dataclass
class State:
    value: object
    trips: int = 0


@case
def records(x, w):
    state, pair = State(x), Pair(x, w)
    while state.value.abs().sum() < 10:
        state = State(state.value * 2, state.trips + 1)
        pair = Pair(pair.high, pair.low + 1)
    if state.trips % 2:
        state.value = -state.value
    return state.value, state.trips, pair


@case
def writes_in_a_loop(x, w):
    out, i = pd.zeros([3, 3], "float64"), pd.zeros([], "int64")
    previous = w
    while i < 3 and x[i] > -1.5:
        out[i] = previous * x[i]
        previous = out[i] + 1
        out[i][0] = 5
        i += 1
    return out


@case
def python_numbers(x, w):
    n = int(x.abs().sum()) + 1
    rate = float(x[0]) / n
    scale = math.sqrt(n) + n // 2 - (-n) % 3 + min(n, 3) + 2**-1 * abs(rate) + math.floor(rate)
    return (
        w * scale,
        n,
        0 < n <= 4 < scale,
        [10, 20, 30][n % 3],
        {0: "a", 1: "b"}[n % 2],
        isinstance(n, int),
        round(n / 2),
    )


@case
def operands_of_and_or(x, w):
    return x[0] > 0 and x[1] * w, any(each > 2 for each in x), all(x > -3), not x[0] > 0


@case
def raises_on_a_path(x, w):
    assert x[0] < 5, f"{x.shape} is too large"
    if x[0] < -3:
        raise ValueError("too small")
    return x / (int(x[0]) + 1)


@case
def gradients_off_in_a_branch(x, w):
    y = x * w
    if x[0] > 0:
        with pd.no_grad():
            y = y * 2
    elif x[0] < -3:
        y = y.detach() + x
    return y


@pd.no_grad()
def _shrunk(x):
    while x.abs().max() > 1:
        x = x / 2
    return x


def _scaled(x, *, by):
    return x * by if x.sum() > 0 else x


@case
def wrapped_helpers(x, w):
    return [*map(functools.partial(_scaled, by=w), (x, _shrunk(x) + w))]


@case
def statements_around_exits(x, w):
    total = w
    for each in x:
        try:
            if (scaled := each * 2) < 0:
                continue
        except KeyError:
            total = None
        else:
            total = total + scaled
        finally:
            total = total * 0.5
        match len(x):
            case 3:
                if each > 5:
                    break
    return total


@case
def generator(x, w):
    def parts():
        for each in x:
            if each > 0:  # noqa: SIM108
                each = each * w
            else:
                each = w
            yield each

    return pd.stack(list(parts()))


@sized
def rows_of_any_number(x, w):
    total = pd.zeros_like(w)
    for i, row in enumerate(x):
        if i % 2:
            continue
        total = total * 0.5 + row * w
    return total / len(x), x.shape[0], [x[i] * i for i in range(len(x) - 1, 0, -1)]


@sized
def reshapes_by_size(x, w):
    n, width = x.shape
    assert n > 0
    y = x.reshape([-1, n]) if n in (1, 2) else pd.ones([width, n], "float64")
    return y.sum(1) * w / n**0.5, x[: n // 2]


@sized
def lists_as_long_as_the_batch(x, w):
    sizes = [2] * (len(x) - 1) + [-1]
    parts = pd.concat([x, x * w, x]).split(sizes)
    firsts = [2 * i for i in range(len(x))]
    y = pd.concat([x, x])
    y[firsts] = 0.5
    return parts, pd.to_tensor([each / 2 for each in firsts]), y[firsts, 1] + y.sum(), (x * w).T.unbind(1)


@sized
def numpy_on_sizes(x, w):
    n = x.shape[0]
    padded = int(np.ceil(n / 4)) * 4 + int(np.maximum(n, 2) + np.round(n / 2) + np.mod(n, 2))
    return w * padded * float(np.log2(n)), pd.to_tensor(np.array(x.shape, "float32") / 2)


@pytest.mark.parametrize("function", CASES)
@pytest.mark.parametrize("new_ir", [True, False])
def test_paths_agree(function, new_ir):
    with pd.flags_guard({"FLAGS_enable_new_ir_in_executor": new_ir}):
        assert_agrees(function, [(row, [0.5, 2, -1]) for row in ROWS])


@pytest.mark.parametrize("function", SIZED)
@pytest.mark.parametrize("new_ir", [True, False])
def test_sizes_agree(function, new_ir):
    with pd.flags_guard({"FLAGS_enable_new_ir_in_executor": new_ir}):
        calls = [(list(ROWS[:count]), [0.5, 2, -1]) for count in (2, 1, 5)]
        assert_agrees(function, calls, [pd.static.InputSpec([None, 3], "float64")])
