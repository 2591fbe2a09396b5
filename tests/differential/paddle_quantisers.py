"""Runs under Paddle 2's own Python: quantises one small network with each of its quantisers, and saves the answers."""

import sys
import tempfile

import numpy as np
import paddle
from paddle import nn
from paddle.quantization import ImperativeQuantAware
from paddle.static.quantization import PostTrainingQuantization

X = np.random.default_rng(0).normal(size=(4, 3, 8, 8)).astype("float32")
SPECS = [paddle.static.InputSpec([None, 3, 8, 8], "float32", "x")]
FILES = {"model_filename": "model.pdmodel", "params_filename": "model.pdiparams"}


def network():
    paddle.disable_static()
    paddle.seed(0)
    features = [nn.Conv2D(3, 4, 3), nn.BatchNorm2D(4), nn.ReLU(), nn.Conv2D(4, 4, 3, groups=4)]
    return nn.Sequential(*features, nn.Conv2DTranspose(4, 2, 2), nn.MaxPool2D(2), nn.Flatten(), nn.Linear(8, 3))


def while_training(folder, **settings):
    model, quantiser = network(), ImperativeQuantAware(**settings)
    quantiser.quantize(model)
    for _ in range(3):
        model(paddle.to_tensor(X))
    model.eval()
    quantiser.save_quantized_model(model, f"{folder}/model", input_spec=SPECS)


def after_training(folder, **settings):
    with tempfile.TemporaryDirectory() as source:
        paddle.jit.save(network(), f"{source}/model", SPECS)
        paddle.enable_static()
        feeds = [paddle.static.data("x", [None, 3, 8, 8])]
        samples = paddle.io.DataLoader([[x] for x in X], feeds, paddle.CPUPlace(), return_list=False, batch_size=2)
        quantiser = PostTrainingQuantization(paddle.static.Executor(), source, data_loader=samples, **FILES, **settings)
        quantiser.quantize()
    quantiser.save_quantized_model(folder, **FILES)


def record_answers(folder):
    paddle.enable_static()
    executor = paddle.static.Executor()
    with paddle.static.scope_guard(paddle.static.Scope()):
        program, _, fetches = paddle.static.load_inference_model(f"{folder}/model", executor)
        np.savez(f"{folder}/answers.npz", X, *executor.run(program, {"x": X}, fetches))


CASES = [
    (while_training, {}),
    (while_training, {"weight_quantize_type": "channel_wise_abs_max", "fuse_conv_bn": True}),
    (after_training, {"algo": "abs_max"}),
    (after_training, {"algo": "min_max"}),
    (after_training, {"algo": "hist", "is_full_quantize": True, "weight_quantize_type": "abs_max"}),
]

for index, (quantise, settings) in enumerate(CASES):
    for onnx_format in (False, True):
        with paddle.static.scope_guard(paddle.static.Scope()):
            quantise(folder := f"{sys.argv[1]}/{index}_{onnx_format}", onnx_format=onnx_format, **settings)
        record_answers(folder)
