"""Runs under the Python of Paddle 2 or 3: each line of stdin is a call of `tests/functions/calls.py`, and a folder."""

import json
import os
import sys
from pathlib import Path

answers = os.fdopen(os.dup(1), "w", buffering=1)
os.dup2(2, 1)  # Paddle prints
sys.path[0] = str(Path(__file__).parents[1] / "functions")

import numpy as np  # noqa: E402
import paddle  # noqa: E402
from calls import eagerly, evaluate  # noqa: E402


def record(line, folder):
    """Eager mode's results and gradients."""
    paddle.disable_static()
    _, results, gradients = eagerly(paddle, line)
    np.savez(f"{folder}/eager.npz", *results, *gradients)


def export(line, folder):
    """A saved model, with its feeds and the results of Paddle's executor."""
    paddle.enable_static()
    feed, inputs, program = {}, [], paddle.static.Program()

    def data(array):
        feed[name := f"x{len(feed)}"] = array
        inputs.append(paddle.static.data(name, array.shape, array.dtype.name))
        return inputs[-1]

    with paddle.static.program_guard(program, paddle.static.Program()):
        results = evaluate(paddle, line, data)
        executor = paddle.static.Executor(paddle.CPUPlace())
        np.savez(f"{folder}/feeds.npz", **feed)
        np.savez(f"{folder}/results.npz", *executor.run(program, feed=feed, fetch_list=results))
        paddle.static.save_inference_model(f"{folder}/model", inputs, results, executor, program=program)


def run_saved(line, folder):
    """The results of the model that newir saved."""
    paddle.enable_static()
    executor = paddle.static.Executor(paddle.CPUPlace())
    program, names, results = paddle.static.load_inference_model(f"{folder}/saved", executor)
    with np.load(f"{folder}/feeds.npz") as feed:
        found = executor.run(program, feed={name: feed[name] for name in names}, fetch_list=results)
    np.savez(f"{folder}/saved.npz", *found)


for request in sys.stdin:
    action, *arguments = json.loads(request)
    try:
        {"record": record, "export": export, "run_saved": run_saved}[action](*arguments)
        print("null", file=answers)
    except Exception as error:
        print(json.dumps(" ".join(str(error).split())[-400:]), file=answers)
