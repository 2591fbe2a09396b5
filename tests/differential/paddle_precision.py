"""Runs under Paddle's own Python. `halves FOLDER` saves a network in each float type. `run PREFIX` runs a model."""

import sys

import numpy as np
import paddle
from paddle import inference, nn


def save_halves(folder):
    paddle.seed(0)
    network = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4))
    paddle.jit.save(network, f"{folder}/float32/model", [paddle.static.InputSpec([None, 8], "float32", "x")])
    for dtype in ("float16", "bfloat16"):
        paddle.seed(0)
        network = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4))
        network.to(dtype=dtype)
        paddle.save(network.state_dict(), f"{folder}/{dtype}.pdparams")
        if (paddle.__version__[0], dtype) != ("3", "float16"):  # which it will not trace on a CPU
            paddle.jit.save(network, f"{folder}/{dtype}/model", [paddle.static.InputSpec([None, 8], dtype, "x")])


def run(prefix):
    predictor = inference.create_predictor(inference.Config(f"{prefix}.pdmodel", f"{prefix}.pdiparams"))
    predictor.get_input_handle("x").copy_from_cpu(np.load(f"{prefix}.x.npy"))
    predictor.run()
    np.save(f"{prefix}.y.npy", predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu())


{"halves": save_halves, "run": run}[sys.argv[1]](sys.argv[2])
