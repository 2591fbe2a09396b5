"""`pickle`, `copy` and `deepcopy` in eager mode."""

import copy
import itertools
import tempfile

import numpy as np
import pytest

import newir
from newir import nn
from newir.dygraph import tape
from tests.programs import assert_same, random
from tests.reliability.models import pickled
from tests.stored.make import learn, learner

independent = pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy])


class Decorated(nn.Linear):
    @newir.jit.to_static
    def forward(self, x):
        return super().forward(x) if x.sum() > -1e3 else x


def translated():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        newir.jit.save(nn.Linear(4, 2), f"{folder}/model", [newir.static.InputSpec([None, 3, 4])])
        return newir.jit.load(f"{folder}/model")


LAYERS = {
    "converted": lambda: newir.jit.to_static(nn.Linear(4, 2)),
    "decorated": lambda: Decorated(4, 4),
    "translated": translated,
    "convolution": lambda: nn.Sequential(nn.Conv1D(3, 2, 3), nn.BatchNorm1D(2), nn.LeakyReLU(0.3), nn.MaxPool1D(2)),
    "recurrent": lambda: nn.SimpleRNN(4, 2, activation="relu"),
    "lstm": lambda: nn.LSTM(4, 2, direction="bidirect"),
    "attention": lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0), 2),
    "tied": lambda: nn.Sequential(*[nn.Linear(4, 4)] * 2),
}


def output_of(layer):
    found = layer(newir.to_tensor(random(2, 3, 4)))
    return found[0] if isinstance(found, tuple) else found


def test_every_class_can_be_found_by_its_name():
    modules = nn, nn.initializer, newir.optimizer, newir.optimizer.lr
    classes = [each for module in modules for name in module.__all__ if isinstance(each := getattr(module, name), type)]
    assert len(classes) > 50 and pickled(classes) == classes


@independent
@pytest.mark.parametrize("build", LAYERS.values(), ids=LAYERS)
def test_a_copy_of_a_layer_computes_the_same_and_learns_alone(duplicate, build):
    layer = build()
    output_of(layer).sum().backward()
    want, other = output_of(layer).numpy(), duplicate(layer)
    assert_same(output_of(other).numpy(), want, 0, 0)
    assert len(other.parameters()) == len(layer.parameters())
    (output_of(other) ** 3).sum().backward()
    newir.optimizer.SGD(0.5, other.parameters()).step()
    assert not np.array_equal(output_of(other).numpy(), want)
    assert_same(output_of(layer).numpy(), want, 0, 0)


def test_a_shallow_copy_shares_the_parameters():
    layer = nn.Linear(4, 2)
    assert copy.copy(layer).weight is layer.weight


@independent
def test_training_goes_on_in_a_copy(duplicate):
    original, x = learner(), random(4, 3)
    learn(*original, x)
    assert_same(learn(*duplicate(original), x), learn(*original, x), 0, 0)


def doubled(layer, inputs, output):
    return 2 * output


def test_hooks_survive_and_new_ones_join_them_in_another_process(monkeypatch):
    layer = nn.Identity()
    for _ in range(2):
        monkeypatch.setattr(tape, "_clock", itertools.count())  # as each process starts it
        layer.register_forward_post_hook(doubled)
        layer = pickled(layer)
    assert_same(output_of(layer).numpy(), 4 * random(2, 3, 4))
