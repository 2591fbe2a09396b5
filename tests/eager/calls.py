"""Evaluate the lines of calls.txt and newer_calls.txt in Paddle or in newir. As a script: paddle OUTPUT_PICKLE.

A line's record is its results, the gradients of the inputs that it names, and the state of the layers that it runs.
"""

import importlib
import pickle
import re
import sys
import warnings
import zlib
from functools import partial
from pathlib import Path

import numpy as np


def _lines(name):
    return [line for line in Path(__file__).with_name(name).read_text().splitlines() if line and line[0] != "#"]


#: By the release of Paddle that gives the answers.
BY_RELEASE = {2: _lines("calls.txt"), 3: _lines("newer_calls.txt")}
LINES = BY_RELEASE[2] + BY_RELEASE[3]


def _arrays():
    rng = np.random.RandomState(0)

    def floats(*shape, low=-1.0):
        return rng.uniform(low, 1.0, shape).astype("float32")

    return {
        "x": floats(2, 3, 4),
        "y": floats(2, 3, 4),
        "p": floats(2, 3, 4, low=0.05),
        "v": floats(4),
        "s": floats(),
        "a": floats(3, 4),
        "b": floats(3, 4),
        "sq": floats(3, 3) + 2 * np.eye(3, dtype="float32"),
        "d": floats(3, 4).astype("float64"),
        "seq": floats(2, 5, 4),
        "line": floats(2, 4, 7),
        "img": floats(2, 4, 6, 5),
        "vol": floats(2, 4, 4, 5, 4),
        "i": rng.randint(-9, 9, (3, 4)).astype("int32"),
        "n": rng.randint(1, 4, (3, 4)).astype("int64"),
        "idx": np.array([2, 0, 2], "int64"),
        "two": np.array(2, "int64"),
        "lengths": np.array([3, 5], "int64"),
        "m": rng.rand(3, 4) > 0.5,
        "boxes": np.array([[0, 0, 4, 4], [0.5, 0.2, 4, 5], [2, 1, 3, 5], [1, 3, 4.5, 4]], "float32"),
        "counts": np.array([3, 1], "int32"),
    }


ARRAYS = _arrays()


def inputs_of(pd, line):
    names = [name for name in ARRAYS if re.search(rf"(?<![\w.\"']){name}\b(?!=[^=])", line)]
    return {name: pd.to_tensor(ARRAYS[name], stop_gradient=ARRAYS[name].dtype.kind != "f") for name in names}


def prepare(pd, line):
    """A function of the line's inputs, and its layer. `LAYER ; ARGUMENTS` calls the layer, which is `net` there."""
    scope = {"pd": pd, "nn": pd.nn, "F": pd.nn.functional, "T": pd.to_tensor, "np": np, "lr": pd.optimizer.lr}
    scope |= {
        "put": put,
        "evaluating": evaluating,
        "trained": partial(trained, pd),
        "rates": rates,
        "opt": pd.optimizer,
        "V": pd.vision.ops,
        "layer_wise": layer_wise,
        "changed": changed,
    }
    constructor, _, expression = line.rpartition(" ; ")
    net = scope["net"] = seeded(eval(constructor, scope)) if constructor else None
    expression = f"net({expression})" if constructor and "net" not in expression else expression
    return eval(f"lambda {', '.join(inputs_of(pd, line))}: ({expression})", scope), net


def put(x, index, value):
    x = x * 1
    x[index] = value
    return x


def changed(owner, **attributes):
    for name, value in attributes.items():
        setattr(owner, name, value)
    return owner


def layer_wise(base, *args, **kwargs):
    """An optimizer that slows the weights down, in the way of layer-wise decay."""

    class Slower(base):
        def _append_optimize_op(self, block, param_and_grad):
            parameter = (param_and_grad["params"] if isinstance(param_and_grad, dict) else param_and_grad)[0]
            rate = parameter.optimize_attr["learning_rate"]
            parameter.optimize_attr["learning_rate"] = rate * (0.3 if parameter.ndim == 2 else 1.0)
            super()._append_optimize_op(block, param_and_grad)
            parameter.optimize_attr["learning_rate"] = rate

    return Slower(*args, **kwargs)


def evaluating(layer):
    layer.eval()
    return layer


def rates(scheduler, *metrics):
    found = []
    for epoch in range(14):
        found.append(float(scheduler()))
        scheduler.step(*[each[epoch % len(each)] for each in metrics])
    return np.array(found) * 1000


def trained(pd, optimizer_for, scheduler=None, zeros=True, **attr):
    """The parameters after four steps. The first weight has the `attr`; one layer sits out the middle steps."""
    layers = [pd.nn.Linear(4, 3, pd.ParamAttr(**attr)), pd.nn.Linear(3, 3), pd.nn.Linear(3, 2)]
    net, x = seeded(pd.nn.LayerList(layers)), pd.to_tensor(ARRAYS["x"])
    optimizer = optimizer_for(net.parameters(), *filter(None, [scheduler]))
    for step in range(4):
        hidden = net[0](x).tanh()
        net[2](hidden if step % 3 else net[1](hidden)).square().sum().backward()
        optimizer.step()
        optimizer.clear_grad(zeros)
        if scheduler:
            scheduler.step()
    return [each.numpy() for each in net.parameters()]


def seeded(layer):
    rng = np.random.RandomState(1)
    for name, tensor in layer.state_dict().items():
        low = 0.5 if name.endswith("_variance") else -0.5
        tensor.set_value(rng.uniform(low, low + 1, tensor.shape).astype("float32"))
    return layer


def flat(value):
    return [leaf for each in value for leaf in flat(each)] if isinstance(value, (list, tuple)) else [value]


def record(pd, line, wrap=lambda function, inputs: function):
    inputs, (function, net) = inputs_of(pd, line), prepare(pd, line)
    results = flat(wrap(function, inputs)(*inputs.values()))
    found = {f"result {index}": np.array(each) for index, each in enumerate(results)}
    live = [each for each in results if hasattr(each, "numpy") and not each.stop_gradient]
    if live := [each for each in live if each.numpy().dtype.kind == "f"]:
        sum((each * pd.to_tensor(weights(each.numpy()))).sum().astype("float32") for each in live).backward()
    state = {} if net is None else net.state_dict()
    found |= {name: each.numpy() for name, each in state.items()}
    for name, each in (*inputs.items(), *state.items()):
        if not each.stop_gradient:
            found[f"gradient of {name}"] = np.zeros_like(each.numpy()) if each.grad is None else each.grad.numpy()
    return found


def weights(array):
    return np.cos(np.arange(array.size) * 1.7 + 0.3).reshape(array.shape).astype(array.dtype)


def digest(array):
    """A number that a wrong or misplaced element changes, and the scale of its rounding errors."""
    values = np.nan_to_num(array.real + 2.0 * array.imag, nan=7.0, posinf=11.0, neginf=-13.0).astype("float64")
    return float((values * (weights(values) + 1.5)).sum()), float(abs(values).sum())


def summary(found):
    """A key for the names, element types and shapes of a record, and then the digests."""
    types = " ".join(f"{name} {array.dtype}{array.shape}" for name, array in found.items())
    return [key(types), *(float(f"{digest(array)[0]:.7g}") for array in found.values())]


def key(text):
    return f"{zlib.crc32(text.encode()):08x}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    framework, records = importlib.import_module(sys.argv[1]), {}
    for each in BY_RELEASE[int(framework.__version__[0])]:
        try:
            records[each] = record(framework, each)
        except Exception as error:
            records[each] = f"{type(error).__name__}: {error}"
    Path(sys.argv[2]).write_bytes(pickle.dumps(records))
