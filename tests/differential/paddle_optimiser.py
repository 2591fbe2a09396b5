"""Runs under Paddle's own Python: saves small networks before and after its inference optimiser, with their answers.

Each network is a pattern that one of the optimiser's passes looks for.
"""

import os
import sys
import traceback
from functools import partial

import numpy as np
import paddle
from paddle import inference, nn
from paddle.base import core
from paddle.base.framework import IrGraph
from paddle.nn import functional

IMAGE, TOKENS, ROWS = [8, 6, 6], [6, 8], [8]
GPU_PASSES = [
    "gpu_cpu_map_matmul_v2_to_mul_pass",
    "gpu_cpu_map_matmul_v2_to_matmul_pass",
    "multihead_matmul_fuse_pass_v2",
    "fc_fuse_pass",
    "fc_elementwise_layernorm_fuse_pass",
    "skip_layernorm_fuse_pass",
    "transpose_flatten_concat_fuse_pass",
]
ACTIVATIONS = {
    "abs": paddle.abs,
    "clip": partial(paddle.clip, min=-0.3, max=0.6),
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate=True),
    "hardsigmoid": partial(functional.hardsigmoid, slope=0.3, offset=0.4),
    "hardswish": functional.hardswish,
    "leaky_relu": partial(functional.leaky_relu, negative_slope=0.2),
    "mish": functional.mish,
    "relu": functional.relu,
    "relu6": functional.relu6,
    "sigmoid": functional.sigmoid,
    "swish": functional.swish,
    "tanh": paddle.tanh,
}


class Network(nn.Layer):
    """`function(x, *layers)` as a layer."""

    def __init__(self, function, layers):
        super().__init__()
        self.function, self.layers = function, nn.LayerList(layers)
        self.one = self.create_parameter([1])  # the optimiser saves nothing for a model with no parameters

    def forward(self, x):
        return self.function(x + self.one, *self.layers)


def conv(**settings):
    return nn.Conv2D(8, 8, 3, padding=1, **settings)


def linears(count):
    return [nn.Linear(8, 8) for _ in range(count)]


def gram(x):
    return paddle.matmul(x, paddle.sin(x), transpose_y=True)


def after_each_layer(activation):
    def function(x, convolution, transposed, linear):
        tokens = x.mean(2).transpose([0, 2, 1])
        layers = [convolution(x), transposed(x), linear(tokens), gram(tokens), functional.softplus(x, beta=2)]
        return [activation(each) for each in (*layers, x + x.sin(), x - x.cos(), x * x.exp())]

    return function, IMAGE, [conv(), nn.Conv2DTranspose(8, 4, 2, stride=2), nn.Linear(8, 5)]


def attention(x, *projections):
    q, k, v = (layer(x).reshape([0, 0, 2, 4]).transpose([0, 2, 1, 3]) for layer in projections)
    weights = functional.softmax(paddle.matmul(q * 0.5, k, transpose_y=True) + x[:, None, None, :, 0])
    return paddle.matmul(weights, v).transpose([0, 2, 1, 3]).reshape([0, 0, 8])


def packed_attention(x, projection):
    packed = projection(x).reshape([0, 6, 3, 2, 4]).transpose([2, 0, 3, 1, 4])
    weights = functional.softmax(paddle.matmul(packed[0], packed[1].transpose([0, 1, 3, 2])) * 0.5)
    return paddle.matmul(weights, packed[2]).transpose([0, 2, 1, 3]).reshape([0, 6, 8])


def spelled_layer_norm(x, norm):
    centred = x - x.mean(-1, keepdim=True)
    return centred / paddle.sqrt((centred**2).mean(-1, keepdim=True) + 1e-5) * norm.weight + norm.bias


def squared_products(x, linear):
    return (paddle.square(x @ linear.weight) - paddle.square(x) @ paddle.square(linear.weight)) * paddle.full([1], 0.5)


def encoder(x, words, places, first, second, feed_forward, *projections):
    ids = (x[:, :, 0] > 0).astype("int64")
    tokens = first(words(ids) + places(1 - ids))
    q, k, v = (layer(tokens).reshape([0, 0, 2, 4]).transpose([0, 2, 1, 3]) for layer in projections)
    weights = functional.softmax(paddle.matmul(q * 0.5, k, transpose_y=True) + x[:, None, None, :, 1])
    attended = paddle.matmul(weights, v).transpose([0, 2, 1, 3]).reshape([0, 0, 8])
    return second(feed_forward(attended) + x), first(x.sin() + x.cos())


def heads(x, *layers):
    return paddle.concat([layer(x).transpose([0, 2, 3, 1]).flatten(1) for layer in layers], 1)


def transposes(x):
    squeezed = x.mean(2, keepdim=True).squeeze(2).transpose([0, 2, 1])
    return squeezed, x.transpose([0, 2, 3, 1]).unsqueeze(1).sin(), x.transpose([0, 3, 1, 2]).reshape([0, -1, 6]).sin()


def networks():
    """Each is a function, the shape of one input, and its layers."""
    return {f"then_{name}": after_each_layer(each) for name, each in ACTIVATIONS.items()} | {
        "residual": (lambda x, a, b: functional.relu(b(functional.relu(a(x))) + x), IMAGE, [conv(), conv(groups=8)]),
        "projection": (lambda x, a, b: a(x) + b(x), IMAGE, [conv(), conv(bias_attr=False)]),
        "concat": (lambda x, a, b: functional.relu(paddle.concat([a(x), b(x)], 1)), IMAGE, [conv(), conv()]),
        "channels_last": (lambda x, a: functional.relu(a(x)), [6, 6, 8], [conv(data_format="NHWC")]),
        "conv3d": (lambda x, a: functional.relu(a(x)), [2, 4, 4, 4], [nn.Conv3D(2, 3, 3)]),
        "conv_norm": (lambda x, a, n: functional.relu(n(a(x))), IMAGE, [conv(), nn.BatchNorm2D(8)]),
        "transposed_norm": (lambda x, a, n: n(a(x)), IMAGE, [nn.Conv2DTranspose(8, 4, 3), nn.BatchNorm2D(4)]),
        "norm_relu": (lambda x, n: functional.relu(n(x)), IMAGE, [nn.BatchNorm2D(8)]),
        "mlp": (lambda x, *layers: [x := functional.relu(layer(x)) for layer in layers][-1], ROWS, linears(3)),
        "wide": (lambda x, a: a(x), [128], [nn.Linear(128, 128)]),
        "scaled": (lambda x, a: (a(x) * 3, gram(x) * 2, (x + x.sin()) * 0.5, gram(x * 4)), TOKENS, linears(1)),
        "reshaped": (lambda x, a, b: (a(x).reshape([0, 4, 12]).sin(), (b(x) + x).sin()), TOKENS, linears(2)),
        "unsqueezed": (lambda x: (x * x.sin()).unsqueeze([1, 3]).sin(), TOKENS, []),
        "matmul_add": (lambda x: functional.relu(gram(x) + x[:, :, :6]), TOKENS, []),
        "transposes": (transposes, IMAGE, []),
        "shuffle": (lambda x: x.reshape([0, 2, 4, 6, 6]).transpose([0, 2, 1, 3, 4]).reshape([0, 8, 6, 6]), IMAGE, []),
        "attention": (attention, TOKENS, linears(3)),
        "packed_attention": (packed_attention, TOKENS, [nn.Linear(8, 24)]),
        "encoder": (
            encoder,
            TOKENS,
            [*(nn.Embedding(2, 8) for _ in "wp"), nn.LayerNorm(8), nn.LayerNorm(8), *linears(4)],
        ),
        "heads": (heads, IMAGE, [conv(), conv()]),
        "layer_norm": (spelled_layer_norm, TOKENS, [nn.LayerNorm(8)]),
        "squared_products": (squared_products, ROWS, linears(1)),
    }


def export(function, shape, layers, folder):
    network, rng = Network(function, layers), np.random.default_rng(0)
    network.eval()
    for name, parameter in network.named_parameters():
        low = 0.5 if "variance" in name else -0.5
        parameter.set_value(rng.uniform(low, low + 1, parameter.shape).astype("float32"))
    x = rng.normal(0, 1, (2, *shape)).astype("float32")
    spec = paddle.static.InputSpec([None, *shape], "float32", "x")
    outputs = [each.numpy() for each in paddle.utils.flatten(network(paddle.to_tensor(x)))]
    paddle.jit.save(paddle.jit.to_static(network, input_spec=[spec], full_graph=True), f"{folder}/model")
    np.savez(f"{folder}/answers.npz", x, *outputs)


def optimise(folder, way):
    is_json = os.path.exists(f"{folder}/model.json")
    config = inference.Config(f"{folder}/model.{'json' if is_json else 'pdmodel'}", f"{folder}/model.pdiparams")
    config.enable_mkldnn() if way == "onednn" else config.disable_mkldnn()
    os.makedirs(f"{folder}/{way}")
    config.set_optim_cache_dir(f"{folder}/{way}")
    config.enable_save_optim_model(True)
    inference.create_predictor(config)


def optimise_for_gpu(folder, way):
    """A predictor on a CPU never runs these passes, so they are applied one by one."""
    paddle.enable_static()
    executor = paddle.static.Executor()
    program, _, _ = paddle.static.load_inference_model(f"{folder}/model", executor)
    graph = IrGraph(core.Graph(program.desc), for_test=True)
    graph.graph.set_not_owned("__param_scope__", paddle.static.global_scope())
    for name in GPU_PASSES:
        each = core.get_pass(name)
        each.set("use_gpu", True)
        each.apply(graph.graph)
    program = graph.to_program()
    read = {name for op in program.global_block().ops for name in op.input_arg_names}
    for variable in program.list_vars():
        variable.persistable = variable.persistable and variable.name in {*read, "fetch"}
    stored = [each for each in program.list_vars() if each.persistable and each.name not in ("feed", "fetch")]
    paddle.static.save_vars(executor, f"{folder}/{way}", program, stored, filename="_optimized.pdiparams")
    paddle.static.save_to_file(f"{folder}/{way}/_optimized.pdmodel", program.desc.serialize_to_string())


if __name__ == "__main__":
    for name, network in networks().items():
        folder = f"{sys.argv[1]}/{name}"
        export(*network, folder)
        for way in ("plain", "onednn", "gpu") if paddle.__version__ < "3" else ("plain", "onednn"):
            if os.fork() == 0:  # some passes crash, or use instructions that the processor lacks
                try:
                    (optimise_for_gpu if way == "gpu" else optimise)(folder, way)
                except Exception:
                    traceback.print_exc()
                os._exit(0)
            os.wait()
