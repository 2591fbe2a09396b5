"""Gradients through branches, loops and tensor arrays, against finite differences."""

import numpy as np
import pytest

from newir.ir.autodiff.reverse import gradients
from newir.ir.builder import Builder
from newir.ir.core import Program
from newir.ir.parser import parse_program
from newir.ir.regions import build_if, build_while
from newir.ir.schema import OPS
from newir.ir.types import F64, I64
from newir.ir.verifier import verify
from newir.support.errors import GradientError
from newir.support.randomness import seed
from tests.programs import assert_same, random, run_ir


def repeat(b, count, values, body):
    """`body(builder, i, *values)` for each i below `count`."""

    def trip(b, i, *values):
        following = b.add(i, 1)
        return [b.less_than(following, count), following, *body(b, i, *values)]

    zero = b.constant(0, I64)
    return build_while(b, b.less_than(zero, count), [zero, *values], trip)[1:]


def step(b, h, w):
    return b.tanh(b.multiply(h, w))


def is_even(b, n):
    return b.equal(b.remainder(n, 2), 0)


def branch(b, x, w, n):
    return build_if(b, is_even(b, n), lambda b: [step(b, step(b, x, w), w)], lambda b: [b.exp(x)])[0]


def branch_that_passes_a_value_on(b, x, w, n):
    return b.multiply(*build_if(b, is_even(b, n), lambda b: [x, x], lambda b: [w, b.exp(w)]))


def halves_of_a_legacy_branch(b, x, w, n):
    (first,) = build_if(b, is_even(b, n), lambda b: [step(b, x, w)], lambda b: [b.undefined()])
    (second,) = build_if(b, b.logical_not(is_even(b, n)), lambda b: [b.exp(w)], lambda b: [b.undefined()])
    return build_if(b, is_even(b, n), lambda b: [first], lambda b: [second])[0]


def loop(b, x, w, n):
    return repeat(b, n, [x], lambda b, i, h: [step(b, h, w)])[0]


def loop_that_swaps(b, x, w, n):
    """A gradient reaches the first value only by way of the others, some trips later."""
    ones = b.full_like(x, 1)
    return repeat(b, n, [ones, ones, x], lambda b, i, p, q, r: [b.multiply(p, q), b.exp(r), step(b, r, w)])[0]


def loop_that_grows(b, x, w, n):
    return repeat(b, n, [x], lambda b, i, h: [b.concat([b.tanh(h), b.multiply(w, b.sum(h, []))], 0)])[0]


def branch_in_a_loop(b, x, w, n):
    return repeat(b, n, [x], lambda b, i, h: [branch(b, h, w, i)])[0]


def loop_in_a_branch(b, x, w, n):
    return build_if(b, is_even(b, n), lambda b: [b.exp(w)], lambda b: [loop(b, x, w, n)])[0]


def loop_in_a_loop(b, x, w, n):
    return repeat(b, n, [x], lambda b, i, h: [b.add(branch_in_a_loop(b, h, w, i), h)])[0]


def states(b, x, w, n):
    def trip(b, i, array):
        return [b.array_write_(array, step(b, b.array_read(array, i), w), b.add(i, 1))]

    return repeat(b, n, [b.array_write_(b.create_array(), x, 0)], trip)[0]


def stacked_states(b, x, w, n):
    return b.call("pd.array_to_tensor", states(b, x, w, n), axis=-1, use_stack=True)[0]


def joined_states(b, x, w, n):
    array = b.array_write_(states(b, x, w, n), w, 0)
    return b.multiply(b.call("pd.array_to_tensor", array)[0], b.sum(b.slice_array_dense(array, [-1]), []))


def rearranged_states(b, x, w, n):
    array = states(b, x, w, b.add(n, 3))
    rest, popped = b.call("pd.array_pop", b.slice_array(array, [1], [9]), index=1)
    backwards = b.strided_slice_array(rest, [-1], [-99], [-2])
    return b.multiply(b.call("pd.array_to_tensor", backwards, use_stack=True)[0], popped)


def selection(b, x, w, n):
    (first,) = build_if(b, is_even(b, n), lambda b: [step(b, x, w)], lambda b: [b.undefined()])
    return b.select_input(b.remainder(n, 2), first, b.exp(w))


def dropout_in_a_loop(b, x, w, n):
    return repeat(b, n, [x], lambda b, i, h: [b.add(b.call("pd.dropout", b.multiply(h, w), None, 0.4)[0], h)])[0]


FUNCTIONS = [
    *(branch, branch_that_passes_a_value_on, halves_of_a_legacy_branch, loop, loop_that_swaps, loop_that_grows),
    *(branch_in_a_loop, loop_in_a_branch, loop_in_a_loop, stacked_states, joined_states, dropout_in_a_loop),
    *(rearranged_states, selection),
]


def loss_of(function, size=3):
    program = Program()
    b = Builder(program.block)
    x, w = (b.data(name=name, shape=[size], dtype=F64) for name in "xw")
    loss = b.sum(b.sin(function(b, x, w, b.data(name="n", shape=[], dtype=I64))), [])
    b.fetch(loss, name="loss")
    return program, loss, [x, w]


def differentiated(function, size=3):
    program, loss, sources = loss_of(function, size)
    b = Builder(program.block)
    for col, found in enumerate(gradients(b, {loss: b.constant(1.0, F64)}, sources), 1):
        b.fetch(found, name=f"d{col}", col=col)
    verify(program)
    return program


def run(program, feed, **options):
    seed(0)
    return run_ir(program, feed, **options)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_gradient(function):
    primal, program = loss_of(function)[0], differentiated(function)
    for n in (0, 3, 4):
        feed = {"x": random(3, dtype="f8"), "w": random(3, seed=1, dtype="f8"), "n": np.array(n)}
        loss, *found = got = run(program, feed, enabled=False)
        assert loss == run(primal, feed, enabled=False)[0]
        for name, gradient in zip("xw", found):
            direction = random(3, seed=2, dtype="f8") * 1e-6
            above, below = (
                run(primal, feed | {name: feed[name] + d}, enabled=False)[0] for d in (direction, -direction)
            )
            np.testing.assert_allclose(gradient @ direction, (above - below) / 2, rtol=1e-5, atol=1e-13)
    assert_same(run(parse_program(str(program)), feed), got)
    assert_same(run(differentiated(function, size=-1), feed, backend="reference"), got)


def test_an_untaken_branch_gives_no_nan():
    def guarded(b, x, w, n):
        return build_if(b, is_even(b, n), lambda b: [b.multiply(b.log(x), w)], lambda b: [w])[0]

    _, dx, dw = run(differentiated(guarded), {"x": np.zeros(3), "w": np.zeros(3), "n": np.array(1)})
    assert_same([dx, dw], [np.zeros(3), np.ones(3)])


def test_a_missing_rule_is_named(monkeypatch):
    monkeypatch.setattr(OPS["pd.tanh"], "derivative", None)
    with pytest.raises(GradientError, match=r"pd\.tanh has no gradient rule"):
        differentiated(loop)


def test_an_op_off_the_path_needs_no_rule(monkeypatch):
    def with_statistic(b, x, w, n):
        return repeat(b, n, [x, w], lambda b, i, h, seen: [b.multiply(h, w), b.tanh(b.add(seen, h))])[0]

    monkeypatch.setattr(OPS["pd.tanh"], "derivative", None)
    _, dx, _ = run(differentiated(with_statistic), {"x": np.zeros(3), "w": np.full(3, 2.0), "n": np.array(3)})
    assert_same(dx, np.full(3, 8.0))
