"""Forward and backward programs that meet by name."""

import numpy as np
import pytest

from newir.executor import pairs
from newir.executor.backends.cpu.recycling import allocator
from newir.executor.options import CompileOptions
from newir.executor.pairs import Pair
from newir.executor.runtime.store import ParameterStore
from newir.ir.autodiff.pairs import split_pair
from newir.ir.parser import parse_program
from newir.ir.verifier import verify
from newir.support.errors import FeedError
from newir.translator.legacy.program import EMPTY
from newir.translator.translate import translate
from tests.ir import test_autodiff as control
from tests.programs import Legacy, assert_same, random

X, W = random(2, 3), random(3, seed=1)


def half(inputs):
    legacy = Legacy()
    for name, like in inputs.items():
        legacy.op("data", {}, {"out": legacy.declare(name, like)}, name=name, place=1, dtype=0, shape=[])
    return legacy


def finish(legacy, *outputs):
    for name in outputs:
        legacy.op("shadow_output", {"x": name}, {"out": EMPTY}, name=name)
    return translate(legacy.program)


def paddle_pair(saved=("xshape", "t")):
    """tanh(x * w).reshape([-1]), as Paddle's dygraph-to-static writes it."""
    forward = half({"x": X, "w": W})
    forward.op("tanh", {"X": forward.op("elementwise_mul", {"X": "x", "Y": "w"})}, {"Out": "t"})
    forward.op("reshape2", {"X": "t"}, {"Out": "y", "XShape": "xshape"}, shape=[-1])
    backward = half({"y@GRAD": X.ravel(), "xshape": np.empty((0, 2, 3), "f4"), "t": X, "x": X, "w": W})
    found = backward.op("reshape2_grad", {"Out@GRAD": "y@GRAD", "XShape": "xshape"}, ["X@GRAD"], shape=[-1])
    found = backward.op("tanh_grad", {"Out@GRAD": found, "Out": "t"}, ["X@GRAD"])
    backward.op("elementwise_mul_grad", {"Out@GRAD": found, "X": "x", "Y": "w"}, {"X@GRAD": EMPTY, "Y@GRAD": "w@GRAD"})
    return Pair(finish(forward, "y", *saved), finish(backward, "w@GRAD"), ["y"], CompileOptions())


def test_calls_own_what_they_saved_and_share_the_compiled_programs(monkeypatch):
    compiled, compile_program = [], pairs.compile_program
    monkeypatch.setattr(pairs, "compile_program", lambda *args: compiled.append(args) or compile_program(*args))
    pair, calls = paddle_pair(), []
    for factor in (1, 2):
        x = X * factor
        calls.append(call := pair({"x": x, "w": W}))
        assert_same(call.results, [np.tanh(x * W).ravel()])
        x[...] = call.results[0][...] = np.nan
    for factor, call in zip((1, 2, 1), [*calls, calls[0]]):
        want = (X * factor / np.cosh(X * factor * W) ** 2).sum(0)
        assert_same(call.backward([np.ones(6, "f4")])["w@GRAD"], want)
    assert_same(calls[0].backward([None])["w@GRAD"], np.zeros(3, "f4"))
    assert len(compiled) == 2


def test_what_does_not_fit_is_refused():
    with pytest.raises(FeedError, match="does not give 't'"):
        paddle_pair(saved=["xshape"])
    call = paddle_pair()({"x": X, "w": W})
    with pytest.raises(FeedError, match=r"'y@GRAD' must be float32 \[6\]"):
        call.backward([X])
    with pytest.raises(FeedError, match="1 results, but 0 gradients"):
        call.backward([])


@pytest.mark.parametrize("function", [control.branch, control.loop_in_a_loop, control.joined_states])
def test_a_split_program_has_the_gradients_of_the_whole(function):
    halves = [parse_program(str(each)) for each in split_pair(control.loss_of(function, size=-1)[0], ["x", "w"])]
    for each in halves:
        verify(each)
    pair, whole = Pair(*halves, ["loss"], CompileOptions()), control.differentiated(function)
    feeds = [{"x": random(3, seed=n, dtype="f8"), "w": random(3, dtype="f8"), "n": np.array(n)} for n in (0, 3, 4)]
    for feed, call in [(feed, pair(feed)) for feed in feeds]:
        assert_same([*call.results, *call.backward([1.0]).values()], control.run(whole, feed))


def test_a_gradient_is_that_of_the_parameters_which_the_call_saw():
    program = parse_program("""
        %x = pd.data() {name = "x", shape = [3], dtype = f32} : tensor<3xf32>
        %w = builtin.get_parameter() {name = "w", shape = [3], dtype = f32} : tensor<3xf32>
        %y = pd.multiply(%x, %w) : tensor<3xf32>
        pd.fetch(%y) {name = "y"}
    """)
    store = ParameterStore({"w": W.copy})
    pair = Pair(*split_pair(program, ["x", "w"]), ["y"], CompileOptions(), store)
    before = pair({"x": X[0]})
    store.update({"w": 2 * W})
    for call, w in ((pair({"x": X[0]}), 2 * W), (before, W)):
        assert_same(list(call.backward([np.ones(3, "f4")]).values()), [w, X[0]])


def test_a_result_is_recycled_only_once_nothing_sees_it():
    first = (recycled := allocator((3, 2**15), np.dtype("float32"), recycles=True))()
    address, row = first.ctypes.data, first[1]
    del first
    second = recycled()
    assert second.ctypes.data != address
    del row
    assert recycled().ctypes.data == address != second.ctypes.data
