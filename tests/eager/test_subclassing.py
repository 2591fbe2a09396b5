"""What real code does to Paddle's layers, optimizers and tensors. calls.txt has the attributes that it sets."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import newir as paddle
from newir import nn
from newir.optimizer import SGD, AdamW


def test_attention_calls_the_override_that_prepares_its_operands():
    class Blind(nn.MultiHeadAttention):
        def _prepare_qkv(self, query, key, value, cache=None):
            q, *others = super()._prepare_qkv(query, key, value, cache)
            return q * 0, *others

    attention, x = Blind(4, 2, need_weights=True), paddle.rand([1, 5, 4])
    np.testing.assert_allclose(attention(x)[1].numpy(), 0.2, rtol=1e-6)
    assert attention(x, cache=attention.gen_cache(x))[2].k.shape == [1, 2, 5, 2]


def stepped(make_optimizer):
    weight = paddle.create_parameter([1], "float32", default_initializer=nn.initializer.Constant(1.0))
    optimizer = make_optimizer([weight])
    (weight * 4).sum().backward()
    optimizer.step()
    return float(weight)


def test_a_step_calls_the_overrides_of_an_optimizer_and_of_its_clipping():
    class Frozen(AdamW):
        def _append_optimize_op(self, block, param_and_grad):
            return None

    class Doubled(SGD):
        def _create_param_lr(self, param_and_grad):
            return super()._create_param_lr(param_and_grad) * 2

    class Halved(nn.ClipGradByGlobalNorm):
        def _dygraph_clip(self, params_grads):
            return [(each, gradient / 2) for each, gradient in super()._dygraph_clip(params_grads)]

    assert stepped(lambda ps: Frozen(0.5, parameters=ps)) == 1
    assert stepped(lambda ps: Doubled(0.5, ps)) == -3
    assert stepped(lambda ps: SGD(1.0, ps, grad_clip=Halved(1.0))) == 0.5


@pytest.mark.parametrize(
    ("base", "hook", "arguments"),
    [
        (SGD, "_finish_update", (0.1, [paddle.ones([1])])),
        (nn.LSTM, "_cudnn_impl", (1, 1)),
        (nn.Layer, "_build_once", ()),
    ],
)
def test_what_is_not_honoured_cannot_be_overridden_or_set(base, hook, arguments):
    subclass = type("Own", (base,), {hook: lambda self: None})
    with pytest.raises(paddle.UnsupportedError, match=f"does not support Own.{hook}"):
        subclass(*arguments)
    with pytest.raises(paddle.UnsupportedError, match=hook):
        setattr(base(*arguments), hook, None)


def test_parameters_are_added_to_an_optimizer_only_as_a_group():
    first, second = nn.Linear(1, 1, nn.initializer.Constant(1.0)).parameters()
    optimizer = SGD(1.0, [first])
    optimizer._add_param_group({"params": [second], "learning_rate": 0.5})
    (first + second).sum().backward()
    optimizer.step()
    assert (float(first), float(second)) == (0, -0.5)
    optimizer._parameter_list.append(paddle.ones([1]))
    with pytest.raises(paddle.UnsupportedError, match="call _add_param_group"):
        optimizer.step()


def test_a_copy_keeps_its_parameters_names_for_the_choice_of_decay():
    original = nn.LayerNorm(2)
    net = copy.deepcopy(original)
    optimizer = AdamW(
        0.1, parameters=net.parameters(), weight_decay=0.5, apply_decay_param_fun=lambda n: "norm" not in n
    )
    (net(paddle.to_tensor([[1.0, 2.0]])) * 0).sum().backward()
    optimizer.step()
    assert net.weight.tolist() == [1, 1] and net.weight.name != original.weight.name


def test_a_tensor_does_not_share_the_callers_array():
    buffer = np.ones(1, "float32")
    tensors = paddle.Tensor(buffer), nn.Parameter(buffer), paddle.Tensor(buffer, zero_copy=True)
    buffer[0] = 2
    assert [float(each) for each in tensors] == [1, 1, 2]


def test_a_checkpoint_with_another_head_loads_the_rest_and_says_so():
    old, new = (nn.Sequential(nn.Linear(2, 2), nn.Linear(2, classes, bias_attr=False)) for classes in (10, 3))
    with pytest.warns(UserWarning, match=r"1.weight has the shape \[2, 3\], but the state has \[2, 10\]"):
        assert new.set_state_dict(old.state_dict()) == (["1.weight"], ["1.weight"])
    assert new[0].weight.tolist() == old[0].weight.tolist()


def test_a_tensor_attribute_is_a_buffer_that_is_not_saved():
    layer, table = nn.Layer(), paddle.ones([1])
    layer.table = table
    layer.to(dtype="float64")
    assert [each.dtype for each in (layer.table, *layer.buffers(), table)] == ["float64", "float64", "float32"]
    assert layer.state_dict() == {}


def test_converting_to_sync_batch_norm_keeps_the_parameters_and_the_answers():
    net = nn.Sequential(nn.BatchNorm2D(2, momentum=0.5), nn.Sequential(nn.BatchNorm2D(2), nn.BatchNorm(2)))
    x, state = paddle.rand([3, 2, 2, 2]), net.state_dict()
    wanted = net(x).tolist()
    net = nn.SyncBatchNorm.convert_sync_batchnorm(net)
    assert [type(each) for each in (net[0], *net[1])] == [nn.SyncBatchNorm, nn.SyncBatchNorm, nn.BatchNorm]
    assert net(x).tolist() == wanted and all(each is state[key] for key, each in net.state_dict().items())


def test_a_tensor_that_is_reshaped_in_place_no_longer_shares_its_elements():
    base = paddle.zeros([2, 2])
    row = base[0]
    assert row.unsqueeze_(0) is row and row.add_(1).tolist() == [[1, 1]]
    base.reshape_([4]).add_(2)
    assert (base.tolist(), row.tolist()) == ([2] * 4, [[1, 1]])


def test_a_pickle_of_this_release_or_of_the_first_loads_in_a_new_process():
    data = pickle.dumps(paddle.ones([1]), protocol=2)
    old = data.replace(b"newir.tensor\nTensor", b"newir.eager.tensor\nTensor")
    program = "import pickle, sys; print(*[float(pickle.load(sys.stdin.buffer) + 1) for _ in range(2)])"
    assert old != data
    assert subprocess.check_output([sys.executable, "-c", program], input=data + old).split() == [b"2.0"] * 2


def test_a_checkpoint_keeps_its_files_mode(tmp_path):
    path = tmp_path / "net.pdparams"
    paddle.save({}, path)
    path.chmod(0o600)
    paddle.save({"epoch": 1}, path)
    assert path.stat().st_mode & 0o777 == 0o600
