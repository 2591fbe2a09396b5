"""`jit.save` and `jit.load`."""

import numpy as np
import pytest

import newir as pd
from newir import nn
from newir.static import InputSpec
from tests.jit.agreement import assert_alike, tensor


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2D(1, 2, 3), nn.BatchNorm2D(2), nn.ReLU(), nn.Dropout(0.5), nn.Flatten())
        self.head = nn.Linear(8, 3)

    def forward(self, image, limit):
        y, steps = self.head(self.body(image)), []
        while y.abs().max() > limit:
            y = y / 2
            steps.append(y)
            if len(steps) > 3:
                return y, pd.stack(steps).sum(0)
        return y / image.shape[0], y


SPEC = [InputSpec([None, 1, 4, 4]), InputSpec([], name="bound")]


def test_a_saved_model_runs_as_the_layer_does_in_eval_mode(tmp_path):
    net = Net()
    net(pd.rand([4, 1, 4, 4]), 1.0)
    pd.jit.save(net, tmp_path / "net", SPEC)
    assert net.body.training
    model, loaded = pd.load_model(tmp_path / "net"), pd.jit.load(tmp_path / "net")
    assert [(spec.name, spec.shape) for spec in model.inputs] == [("image", (None, 1, 4, 4)), ("bound", ())]
    for count, limit in ((1, 1e-4), (3, 0.3), (2, 99.0)):
        image, bound = pd.rand([count, 1, 4, 4]), tensor(limit)
        want = list(net.eval()(image, bound))
        assert_alike([*map(pd.to_tensor, model.run({"image": image.numpy(), "bound": bound.numpy()}))], want)
        got = loaded(image, bound)
        assert_alike(got, want)
        weight = loaded.state_dict()[net.head.weight.name]
        assert_alike(pd.grad(got[1], weight), pd.grad(want[1], net.head.weight))


def test_a_loaded_model_is_tuned_inside_another_and_saved_again(tmp_path):
    first = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1D(4), nn.Tanh())
    first[0].bias.trainable = False
    pd.jit.to_static(first)(x := pd.rand([8, 3]))
    pd.jit.save(first, tmp_path / "first")
    loaded = pd.jit.load(tmp_path / "first")
    assert [each.name for each in loaded.parameters() if each.trainable] == sorted(
        each.name for each in first.parameters() if each.trainable
    )
    net = pd.jit.to_static(nn.Sequential(loaded, nn.Linear(4, 1)).train())
    optimizer, losses = pd.optimizer.Adam(0.05, parameters=net.parameters()), []
    for _ in range(20):
        losses.append(loss := ((net(x) - x[:, :1]) ** 2).mean())
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
    assert losses[-1] < losses[0] / 4
    assert not np.allclose(loaded.state_dict()[first[1]._mean.name].numpy(), first[1]._mean.numpy())
    pd.jit.save(net, tmp_path / "second")
    assert_alike([pd.jit.load(tmp_path / "second")(x)], [net.eval()(x)])


class Counts(nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", pd.zeros([2]))
        self.calls = 0

    def forward(self, x, unused, how="tensor"):
        self.total = self.total + x
        if how == "python":
            self.calls += 1
        return (x if x[0] > 0 else None) if how == "none" else (self.total, x)


def test_state_is_saved_or_refused(tmp_path):
    spec, x = [InputSpec([2]), InputSpec([1])], np.ones(2, "f4")
    pd.jit.save(Counts(), tmp_path / "counts", spec)
    model = pd.load_model(tmp_path / "counts")
    assert [model.run({"x": x, "unused": x[:1]})[0][0] for _ in range(3)] == [1, 2, 3]
    for how, message in (("python", "changes 'calls'"), ("none", "fixed outputs")):
        with pytest.raises(pd.jit.ConversionError, match=message):
            pd.jit.save(Counts(), tmp_path / "refused", [*spec, how])
    with pytest.raises(pd.OptionError, match="needs an input_spec"):
        pd.jit.save(Counts(), tmp_path / "refused")
    assert not list(tmp_path.glob("refused*"))


def test_dicts_are_saved_in_the_order_of_their_keys(tmp_path):
    def both(batch):
        return {"loss": batch["y"] - batch["x"], "acc": [{"b": batch["x"], "a": batch["y"] * 2}]}

    pd.jit.save(both, tmp_path / "both", [{name: InputSpec([1], name=name) for name in ("y", "x")}])
    loaded = pd.jit.load(tmp_path / "both")
    assert [each.name for each in loaded.input_spec] == ["x", "y"]
    assert [each.item() for each in loaded(tensor([1]), tensor([5]))] == [10, 1, 4]
