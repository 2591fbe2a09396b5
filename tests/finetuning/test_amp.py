import numpy as np
import pytest

import newir
from newir.amp import GradScaler, auto_cast, decorate


def training():
    weight = newir.create_parameter([2], "float32", default_initializer=newir.nn.initializer.Constant(1.0))
    return weight, newir.optimizer.SGD(0.5, parameters=[weight])


def take_step(scaler, weight, optimizer, slope):
    loss = scaler.scale((weight * slope).sum())
    loss.backward()
    scaler.minimize(optimizer, loss)
    optimizer.clear_grad()


def test_a_model_stays_in_float32():
    layer, x = newir.nn.Linear(3, 2), newir.rand([4, 3])
    want = layer(x).numpy()
    with auto_cast(level="O2"):
        np.testing.assert_array_equal(decorate(layer, level="O2")(x).numpy(), want, strict=True)
    with pytest.raises(newir.OpError, match="level must be one of"), auto_cast(level="O3"):
        pass


def test_the_scale_cancels_and_a_step_that_overflows_is_skipped():
    weight, optimizer = training()
    scaler = GradScaler(init_loss_scaling=8, incr_every_n_steps=2, decr_every_n_nan_or_inf=2)
    history = []
    for slope in (1, 1, np.inf, 1, np.nan, np.inf, 1):
        take_step(scaler, weight, optimizer, slope)
        history.append((float(weight[0]), scaler.state_dict()["scale"].item()))
    assert history == [(0.5, 8), (0, 16), (0, 16), (-0.5, 16), (-0.5, 16), (-0.5, 8), (-1, 8)]

    resumed = GradScaler()
    resumed.load_state_dict(scaler.state_dict())
    take_step(resumed, weight, optimizer, 1)
    assert resumed.state_dict()["scale"] == 16


def test_gradients_are_unscaled_once():
    weight, optimizer = training()
    scaler = GradScaler(init_loss_scaling=4)
    scaler.scale(weight.sum()).backward()
    assert weight.grad.tolist() == [4, 4]
    scaler.unscale_(optimizer)
    with pytest.raises(newir.OpError, match="already"):
        scaler.unscale_(optimizer)
    scaler.step(optimizer)
    assert weight.tolist() == [0.5, 0.5]


def test_a_disabled_scaler_only_steps():
    weight, optimizer = training()
    take_step(GradScaler(enable=False), weight, optimizer, np.inf)
    assert weight.tolist() == [-np.inf, -np.inf]
