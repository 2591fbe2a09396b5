"""Legacy training programs: gradient ops, the gradients of branches, optimizers, and the writing back of state."""

import numpy as np
import pytest

import newir
from newir.ir.schema import OPS
from newir.support.errors import UnsupportedError
from newir.translator.legacy.program import EMPTY, BlockRef, LegacyBlock
from tests.control_flow import Flow
from tests.programs import WAYS, Legacy, assert_same, random, run_op

X, Y, D = (random(2, 3, seed=seed) for seed in range(3))
RATE = np.array([0.5], "f4")


def test_a_grad_op_reads_just_what_it_is_given():
    out = np.tanh(X)
    assert_same(run_op("tanh_grad", {"Out": out, "Out@GRAD": D}, ["X@GRAD"]), D * (1 - out**2))
    given = {"XShape": np.empty((0, 3, 1, 2), "f4"), "Out@GRAD": D}
    assert_same(run_op("reshape2_grad", given, ["X@GRAD"], shape=[2, 3]), D.reshape(3, 1, 2))
    given, mode = {"Mask": (X > 0).astype("u1"), "Out@GRAD": D}, {"dropout_implementation": "upscale_in_train"}
    assert_same(run_op("dropout_grad", given, ["X@GRAD"], dropout_prob=0.75, **mode), 4 * D * (X > 0))
    assert_same(run_op("floor_grad", {"Out@GRAD": D}, ["X@GRAD"]), 0 * D)


def test_a_gradient_passes_through_all_that_a_handler_builds():
    dx, dy = run_op("elementwise_mul_grad", {"X": X, "Y": Y[:, 0], "Out@GRAD": D}, ["X@GRAD", "Y@GRAD"], axis=0)
    assert_same([dx, dy], [D * Y[:, :1], (D * X).sum(1)])


def test_a_variable_in_two_slots_and_an_unwanted_gradient():
    legacy = Legacy()
    x = legacy.feed(X)
    parts = legacy.op("elementwise_sub_grad", {"X": x, "Y": x, "Out@GRAD": D}, ["X@GRAD", "Y@GRAD"])
    wanted = {"X@GRAD": [EMPTY, legacy.declare("second")]}
    legacy.op("concat_grad", {"X": [x, x], "Out@GRAD": np.concatenate([D, Y])}, wanted, axis=0)
    assert_same(legacy.fetch(*parts, "second").run(), [D, -D, Y])


def test_a_loss_may_have_the_gradient_of_a_vector_of_one():
    assert_same(run_op("mean_grad", {"X": X, "Out@GRAD": RATE}, ["X@GRAD"]), np.full_like(X, 0.5 / 6))


def test_the_second_form_of_cross_entropy():
    legacy, chances, label = Legacy(1), np.array([[0.2, 0.8], [0.5, 0.5]], "f4"), np.array([[1], [-100]])
    _, match, xshape = legacy.op("cross_entropy2", {"X": chances, "Label": label}, ["Y", "MatchX", "XShape"])
    given = {"Label": label, "MatchX": match, "XShape": xshape, "Y@GRAD": np.ones((2, 1), "f4")}
    legacy.fetch(legacy.op("cross_entropy_grad2", given, ["X@GRAD"]))
    assert_same(legacy.run(), [np.array([[0, -1.25], [0, 0]], "f4")])


def test_what_cannot_be_computed_is_refused(monkeypatch):
    with pytest.raises(UnsupportedError, match="needs the contents of X"):
        run_op("sin_grad", {"Out@GRAD": D}, ["X@GRAD"])
    with pytest.raises(UnsupportedError, match="does not handle the attribute twist"):
        run_op("sin_grad", {"X": X, "Out@GRAD": D}, ["X@GRAD"], twist=1)
    with pytest.raises(UnsupportedError, match="needs the forward op"):
        run_op("while_grad", {"X": X}, ["X@GRAD"])
    with pytest.raises(newir.Error, match=r"Out@GRAD is a tensor<3x2xf32>, but Out is a tensor<2x3xf32>"):
        run_op("sin_grad", {"X": X, "Out@GRAD": D.T}, ["X@GRAD"])
    monkeypatch.setattr(OPS["pd.sin"], "derivative", None)
    with pytest.raises(UnsupportedError, match=r"\(sin_grad\): pd.sin has no gradient rule"):
        run_op("sin_grad", {"X": X, "Out@GRAD": D}, ["X@GRAD"])


@pytest.mark.parametrize("taken", [True, False])
def test_the_gradient_of_a_branch_reads_its_variables(taken):
    flow = Flow()
    x, condition, dy = flow.feed(X, "x"), flow.feed(np.array([taken])), flow.feed(D)
    y = flow.variable()
    with flow.when(condition):
        flow.assign(inner := flow.op("tanh", {"X": x}), y)
    scope = flow.program.blocks[0].ops[-1].outputs["Scope"]
    dy, _ = flow.op("select_output", {"X": dy, "Mask": np.array([not taken], "i4")}, {"Out": 2})
    flow.program.blocks.append(LegacyBlock(parent=1))
    flow.block = 2
    flow.op("tanh_grad", {"Out": inner, "Out@GRAD": dy}, {"X@GRAD": flow.declare("x@GRAD")})
    flow.block = 0
    given = {"Cond": condition, "Input": x, "Out": y, "Out@GRAD": dy, "Scope": scope}
    dx = flow.op("conditional_block_grad", given, ["Input@GRAD"], sub_block=BlockRef(2), is_scalar_condition=True)
    assert_same(flow.fetch(dx).run(), [D / np.cosh(X) ** 2 * taken])


def steps(op_type, state, release=2, **attrs):
    """The parameter after each of two steps with the gradient D, from X. It is the same however the program runs."""
    legacy = Legacy(release)
    slots = {slot: legacy.parameter(np.array(value, "f4")) for slot, value in {"Param": X, **state}.items()}
    outputs = {f"{slot}Out": name for slot, name in slots.items()}
    legacy.op(op_type, {**slots, "Grad": D, "LearningRate": legacy.parameter(RATE)}, outputs, **attrs)
    legacy.fetch(slots["Param"])
    models = [legacy.load(**way) for way in WAYS.values()]
    first, *others = ([model.run(legacy.feeds)[0] for _ in range(2)] for model in models)
    for each in others:
        assert_same(each, first)
    return first


def test_sgd_momentum_adagrad_and_rmsprop():
    zeros, sign = 0 * X, np.sign(D)
    assert_same(steps("sgd", {}), [X - D / 2, X - D])
    assert_same(steps("momentum", {"Velocity": zeros}, mu=0.5), [X - D / 2, X - 1.25 * D])
    assert_same(steps("momentum", {"Velocity": zeros}, mu=0.5, use_nesterov=True), [X - 0.75 * D, X - 1.625 * D])
    decay = {"regularization_method": "l2_decay", "regularization_coeff": 2.0}
    assert_same(steps("momentum", {"Velocity": zeros}, mu=0.0, **decay), [-D / 2, -D / 2])
    assert_same(steps("adagrad", {"Moment": zeros}, epsilon=0.0), [X - sign / 2, X - sign * (0.5 + 0.5**1.5)])
    state = {"Moment": zeros, "MeanSquare": zeros, "MeanGrad": zeros}
    assert_same(steps("rmsprop", state, decay=0.75)[0], X - sign)
    assert_same(steps("rmsprop", state, decay=0.5, centered=True)[0], X - sign)


def test_adam_and_adamw():
    state = {"Moment1": 0 * X, "Moment2": 0 * X, "Beta1Pow": [0.5], "Beta2Pow": [0.75]}
    attrs, step = {"beta1": 0.5, "beta2": 0.75, "epsilon": 0.25}, D / (abs(D) + 0.25) / 2
    assert_same(steps("adam", state, **attrs), [X - step, X - 2 * step])
    assert_same(steps("adam", state, release=1, **attrs)[0], X - D / (abs(D) + 0.5) / 2)
    assert_same(steps("adamw", state, with_decay=True, coeff=1.0, **attrs), [X / 2 - step, X / 4 - 1.5 * step])
    with pytest.raises(UnsupportedError, match="lr_ratio"):
        steps("adamw", state, lr_ratio=0.5)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_failed_step_changes_nothing_and_no_copy_of_a_weight_goes_stale(way):
    legacy, w = Legacy(), random(3, 8)
    weight, rate = legacy.parameter(w), legacy.parameter(RATE)
    y = legacy.op("matmul_v2", {"X": X, "Y": weight})
    legacy.op("sgd", {"Param": weight, "Grad": weight, "LearningRate": rate}, {"ParamOut": weight})
    picked = legacy.op("gather", {"X": weight, "Index": legacy.feed(np.array([0]), "index")})
    model = legacy.fetch(y, weight, picked).load(**way)
    for factor in (1, 0.5, 0.25):
        results = model.run(legacy.feeds)
        assert_same(results[:2], [X @ w * factor, w * factor / 2])
        results[1][...] = np.nan
        with pytest.raises(newir.Error, match="gather"):
            model.run(legacy.feeds | {"index": np.array([3])})
