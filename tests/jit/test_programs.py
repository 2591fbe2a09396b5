"""The programs that a conversion makes, and how they are run."""

import numpy as np
import pytest

import newir as pd
from newir import CompileOptions, nn
from newir.executor.dialect import launch
from newir.executor.legacy import LegacyExecutor
from newir.ir.verifier import verify
from newir.jit import to_static
from newir.static import InputSpec
from tests.jit.agreement import assert_alike, tensor

OFF = {"FLAGS_enable_new_ir_in_executor": False}


def assertions(converted):
    verify(converted.program)
    return [op.attrs["message"] for op in converted.program.walk() if op.name == "pd.assert"]


def test_batch_norm_keeps_only_the_checks_that_types_do_not_prove():
    for shape, count in (([None, 3, None, None], 0), ([2, None, 4, 4], 1)):
        norm = to_static(nn.BatchNorm2D(3), [InputSpec(shape)])
        norm(pd.rand([2, 3, 4, 4]))
        assert len(assertions(norm.forward)) == count
    with pytest.raises(pd.OpError, match=assertions(norm.forward)[0]):
        norm(pd.rand([2, 5, 4, 4]))
    with pytest.raises(pd.OpError, match="BatchNorm2D"):
        to_static(nn.BatchNorm2D(3))(pd.rand([2, 3, 4]))


def runner(converted, half):
    replay = converted._entries[0].replay
    (found,) = (getattr(replay.pair, half) if half else replay.plain).runners.values()
    return found


def launches_kernels(converted, half=None):
    return any(op.definition is launch for op in runner(converted, half).program.walk())


@pytest.mark.parametrize(
    "given",
    [
        {"train": CompileOptions(enabled=False), "infer": {"mode": "reduce-overhead"}},
        {"options": {"train": {"enabled": False}, "infer": CompileOptions(mode="reduce-overhead")}},
    ],
)
def test_each_role_has_its_options(given):
    net, x = to_static(nn.Linear(4, 4), **given), pd.rand([2, 4])
    (trained := net(x)).sum().backward()
    assert not launches_kernels(net.forward, "forward") and not launches_kernels(net.forward, "backward")
    with pd.no_grad():
        assert_alike([net(x)], [trained])
    assert launches_kernels(net.forward) and net.forward._entries[0].replay.plain.options.mode == "reduce-overhead"
    with pd.flags_guard(OFF):
        assert_alike([net(x)], [trained])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"options": {"training": {}}}, "the roles are train, infer"),
        ({"train": {"speed": 1}}, "train: .* the options are enabled, backend"),
        ({"options": {"infer": {"backend": "cinn"}}}, "infer: backend must be one of native, reference"),
        ({"infer": {}, "options": {"infer": {}}}, "both"),
        ({"backend": "CINN"}, "train= and infer="),
    ],
)
@pytest.mark.parametrize("flags", [{}, OFF])
def test_unknown_options_are_refused(given, message, flags):
    with pd.flags_guard(flags), pytest.raises(pd.OptionError, match=message):
        to_static(**given)


def test_with_the_flag_off_the_halves_are_legacy_programs():
    converted, x = to_static(lambda x: pd.tanh(x).reshape([-1])), tensor([[1, 2]], grad=True)
    with pd.flags_guard(OFF):
        converted(x).sum().backward()
    assert_alike([x.grad], [1 - pd.tanh(x) ** 2])
    for half in ("forward", "backward"):
        legacy = runner(converted, half)
        assert isinstance(legacy, LegacyExecutor)
        types = [op.type for op in legacy._program.blocks[0].ops]
        assert (types[0], types[-1]) == ("feed_with_place", "shadow_output") and "newir_op" not in types


def test_an_unused_result_adds_nothing_to_the_gradient():
    x = tensor([0, 4], grad=True)
    to_static(lambda x: (x * 3, pd.sqrt(x)))(x)[0].sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_a_branch_that_is_not_taken_leaves_its_parameters_to_rest():
    class Experts(nn.Layer):
        def __init__(self):
            super().__init__()
            self.experts = nn.LayerList([nn.Linear(2, 2) for _ in range(3)])

        def forward(self, x):
            return self.experts[x.argmax()](x[:2])

    def trained(convert):
        pd.seed(0)
        net = convert(Experts())
        optimizer = pd.optimizer.AdamW(0.1, parameters=net.parameters(), weight_decay=0.5)
        for row in ([3, 1, 2], [1, 2, 3], [2, 1, 0]):
            net(tensor(row)).sum().backward()
            optimizer.step()
            optimizer.clear_grad(set_to_zero=False)
        return net.parameters()

    assert_alike(trained(to_static), trained(lambda net: net))


def test_a_parameter_changed_without_gradients_still_gets_one():
    class Clipped(nn.Linear):
        def forward(self, x):
            with pd.no_grad():
                self.weight.clip_(-0.1, 0.1)
            return super().forward(x)

    net = to_static(Clipped(2, 1, nn.initializer.Constant(3)))
    net(tensor([[1, 2]])).sum().backward()
    assert_alike([net.weight * 1, net.weight.grad], [tensor([[0.1], [0.1]]), tensor([[1], [2]])])
    assert net.weight.is_leaf


def test_a_cell_runs_over_any_number_of_steps():
    rnn = nn.RNN(nn.LSTMCell(2, 3), is_reverse=True)
    converted = to_static(rnn.forward, [InputSpec([None, None, 2])])
    for shape in ([2, 3, 2], [1, 5, 2]):
        x = pd.rand(shape)
        got, want = (run(x)[0] for run in (converted, rnn))
        assert_alike([got, *pd.grad(got, rnn.parameters())], [want, *pd.grad(want, rnn.parameters())])
    assert converted.conversions == 1


def test_random_ops_draw_on_each_call_and_prints_print(capsys):
    @to_static
    def noisy(x):
        print("x is", x)
        return pd.rand([4]) + x

    assert not np.array_equal(noisy(tensor([1])).numpy(), noisy(tensor([2])).numpy())
    assert capsys.readouterr().err.splitlines() == ["x is tensor<1xf32> [1.0]", "x is tensor<1xf32> [2.0]"]


def test_a_result_with_no_gradient_rule_fails_only_its_own_backward_pass():
    @to_static
    def loss_and_metric(x):
        pd.distributed.all_reduce(worst := x * 2, pd.distributed.ReduceOp.MAX)
        return (x * x).sum(), worst

    x = pd.to_tensor([1.0, -3.0], stop_gradient=False)
    loss, worst = loss_and_metric(x)
    loss.backward(retain_graph=True)
    assert (x.grad.tolist(), worst.tolist()) == ([2, -6], [2, -6])
    with pytest.raises(pd.Error, match="max across ranks has no gradient"):
        worst.sum().backward()
