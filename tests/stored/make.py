"""Store what this release writes, for every later one to open. Run it once for each release, and commit the folder:

python -m tests.stored.make
"""

from pathlib import Path

import numpy as np

import newir
from newir import nn, static
from newir.ir.printer import print_program
from newir.translator.legacy.program_desc import serialize_program_desc
from tests.control_flow import Flow
from tests.programs import Legacy, random


def inference():
    """Layers, a size that is left open, a loop, a branch, a tensor array, and a name that the text must quote."""
    flow = Flow()
    x, trips = flow.feed(random(2, 2, 5, 4), "图 像", [None, 2, None, 4]), flow.feed([3], "trips")
    x = flow.op("conv2d", {"Input": x, "Filter": flow.parameter(random(3, 2, 3, 3))}, ["Output"], paddings=[1, 1])
    names = ("Mean", "Variance", "Scale", "Bias")
    statistics = {name: flow.parameter(np.abs(random(3, seed=seed)) + 1) for seed, name in enumerate(names)}
    x = flow.op("relu", {"X": flow.op("batch_norm", {"X": x, **statistics}, ["Y"], is_test=True)})
    x = flow.op("pool2d", {"X": x}, ksize=[1, 1], pooling_type="avg", adaptive=True)
    x, matrix, steps = flow.op("reshape2", {"X": x}, shape=[0, 3]), flow.parameter(random(3, 3)), flow.array()
    with flow.repeat(trips) as trip:
        y, is_first = flow.binary("matmul_v2", x, matrix), flow.binary("less_than", trip, flow.constant(1))
        flow.assign(flow.cond(is_first, lambda: flow.op("tanh", {"X": y}), lambda: flow.op("softmax", {"X": y})), x)
        flow.write(steps, x)
    joined, _ = flow.op("tensor_array_to_tensor", {"X": steps}, ["Out", "OutIndex"], axis=0)
    return flow.fetch(joined, flow.op("arg_max", {"X": x}, axis=1, dtype=3))


def training():
    """A step of momentum on sum(x @ w)."""
    legacy = Legacy()
    x, w = legacy.feed(random(4, 3), "x"), legacy.parameter(random(3, 2), "w")
    state = {"Velocity": legacy.parameter(0 * random(3, 2), "v"), "LearningRate": legacy.parameter(np.float32([0.125]))}
    ones = legacy.op("fill_any_like", {"X": (y := legacy.op("matmul_v2", {"X": x, "Y": w}))}, value=1.0, op_role=1)
    gradient = legacy.op("matmul_v2", {"X": x, "Y": ones}, trans_x=True, op_role=1)
    updated = {"ParamOut": w, "VelocityOut": "v"}
    legacy.op("momentum", {"Param": w, "Grad": gradient, **state}, updated, mu=0.5, op_role=2)
    return legacy.fetch(y)


def learner():
    layer = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1D(2), nn.Tanh())
    schedule = newir.optimizer.lr.ExponentialDecay(0.125, gamma=0.5)
    return layer, newir.optimizer.Adam(schedule, epsilon=1e-3, parameters=layer.parameters()), schedule


def learn(layer, optimizer, schedule, x):
    """One step. Gives the layer's state."""
    layer(newir.to_tensor(x)).sum().backward()
    optimizer.step(), optimizer.clear_grad(), schedule.step()
    return [tensor.numpy() for tensor in layer.state_dict().values()]


def record(path, feed, outputs):
    np.savez(path, *outputs, **{f"feed {name}": value for name, value in feed.items()})


def main():
    (folder := Path(__file__).with_name(newir.__version__)).mkdir()  # what a release has stored never changes

    model = (flow := inference()).load()
    model.save(folder / "model")
    text = print_program(newir.load_model(folder / "model").program, locations=True)
    (folder / "text.ir").write_text(text, encoding="utf-8")
    newir.load_model(folder / "model").compile(folder / "model.newir", cpu="sse2,neon", system="linux")
    record(folder / "model.npz", flow.feeds, model.run(flow.feeds))

    legacy, executor = training(), static.Executor()
    program = static.Program.parse_from_string(serialize_program_desc(legacy.program))
    for name, value in legacy.parameters.items():
        static.global_scope().var(name).set(value)
    executor.run(program, legacy.feeds)
    static.save(program, folder / "checkpoint")
    record(folder / "checkpoint.npz", legacy.feeds, executor.run(program, legacy.feeds, ["w", "v"]))

    (layer, optimizer, schedule), x = learner(), random(4, 3)
    learn(layer, optimizer, schedule, x)
    newir.save(layer.state_dict(), folder / "state.pdparams")
    newir.save(optimizer.state_dict(), folder / "state.pdopt")
    record(folder / "state.npz", {"x": x}, learn(layer, optimizer, schedule, x))


if __name__ == "__main__":
    main()
