"""The ops that Paddle's inference optimiser writes. tests/differential/test_optimised.py has Paddle write them."""

import math

import numpy as np
import pytest

import newir
from tests.programs import Legacy, assert_same, random, run_op
from tests.translator.test_pir_json import Json

X, Y, W, BIAS = 3 * random(2, 4), random(2, 4, seed=1), random(4, 4), random(4)
IMAGE, TOKENS = random(2, 4, 3, 3), random(2, 3, 4)
POINTWISE = np.einsum("nchw,oc->nohw", IMAGE, W)
FILTER = W[:, :, None, None]


def relu(x):
    return np.maximum(x, 0)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def normalised(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + np.float32(1e-5)) * W[0] + BIAS


def attention(packed, alpha, mask=0):
    queries, keys, values = np.moveaxis(packed, 2, 0)
    weights = np.exp(np.einsum("bqhd,bkhd->bhqk", queries, keys) * np.float32(alpha) + mask)
    return np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), values)


def run_with(op_type, inputs, weights, output="Out", /, **attrs):
    legacy = Legacy()
    stored = {
        slot: [*map(legacy.parameter, value)] if isinstance(value, list) else legacy.parameter(value)
        for slot, value in weights.items()
    }
    return legacy.fetch(legacy.op(op_type, inputs | stored, [output], **attrs)).run()[0]


@pytest.mark.parametrize(
    ("name", "alpha", "beta", "function"),
    [
        ("abs", 0, 0, np.abs),
        ("clip", -1, 2, lambda x: x.clip(-1, 2)),
        ("gelu_erf", 0, 0, lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2),
        ("gelu_tanh", 0, 0, lambda x: x * (1 + np.tanh((2 / math.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2),
        ("hard_sigmoid", 0.3, 0.4, lambda x: (0.3 * x + 0.4).clip(0, 1)),
        ("hard_swish", 1 / 6, 0.5, lambda x: x * (x + 3).clip(0, 6) / 6),
        ("hard_swish", 0, 0, lambda x: x * (x + 3).clip(0, 6) / 6),
        ("hard_swish", 0.2, 0.5, lambda x: x * (0.2 * x + 0.5).clip(0, 1)),
        ("leaky_relu", 0.2, 0, lambda x: np.maximum(x, 0.2 * x)),
        ("mish", 20, 0, lambda x: x * np.tanh(np.log1p(np.exp(x)))),
        ("relu6", 0, 6, lambda x: x.clip(0, 6)),
        ("relu6", 6, 0, lambda x: x.clip(0, 6)),
        ("swish", 1, 0, lambda x: x * sigmoid(x)),
        ("swish", 2, 0, lambda x: x * sigmoid(2 * x)),
    ],
)
def test_an_activation_comes_before_the_scale(name, alpha, beta, function):
    attrs = {"fuse_activation": name, "fuse_alpha": float(alpha), "fuse_beta": float(beta), "fused_output_scale": 2.0}
    assert_same(run_op("fused_elementwise_sub", {"X": 2 * X, "Y": Y}, **attrs), np.float32(2 * function(2 * X - Y)))


@pytest.mark.parametrize("op_type", ["fused_conv2d", "conv2d"])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_convolution_with_a_bias_a_residual_and_an_activation(op_type, layout):
    axes = [0, 1, 2, 3] if layout == "NCHW" else [0, 2, 3, 1]
    inputs = dict.fromkeys(["Input", "ResidualData"], IMAGE.transpose(axes))
    attrs = {"data_format": layout, "fuse_activation": "relu", "fuse_residual_connection": True, "use_mkldnn": True}
    got = run_with(op_type, inputs, {"Filter": FILTER, "Bias": BIAS}, "Output", **attrs)
    assert_same(got, relu(POINTWISE + BIAS[:, None, None] + IMAGE).transpose(axes))


@pytest.mark.parametrize("op_type", ["conv2d_transpose_bias", "conv2d_transpose"])
def test_a_transposed_convolution_with_a_bias(op_type):
    weights = {"Filter": FILTER.transpose(1, 0, 2, 3), "Bias": BIAS}
    assert_same(
        run_with(op_type, {"Input": IMAGE}, weights, "Output", use_mkldnn=True), POINTWISE + BIAS[:, None, None]
    )


@pytest.mark.parametrize(
    ("op_type", "attrs"),
    [
        ("fused_matmul", {"trans_y": True, "matmul_alpha": 0.5, "alpha": 0.5, "transpose_Y": True}),
        ("matmul", {"transpose_Y": True, "alpha": 0.5}),
    ],
)
def test_a_product_between_changes_of_layout(op_type, attrs):
    layouts = {f"fused_transpose_{slot}": [0, 2, 1, 3] for slot in ("X", "Y", "Out")}
    layouts |= {"fused_reshape_X": [0, 0, 2, 2], "fused_reshape_Y": [0, -1, 2, 2], "fused_reshape_Out": [0, 0, 6]}
    got = run_op(op_type, {"X": TOKENS, "Y": -TOKENS, "ResidualData": random(3)}, use_mkldnn=True, **attrs, **layouts)
    heads = TOKENS.reshape(2, 3, 2, 2)
    assert_same(got, (np.einsum("bqhd,bkhd->bqhk", heads, -heads) / 2 + random(3)).reshape(2, 3, 6))


def test_changes_of_shape():
    got = run_op("fused_transpose", {"X": X[:, None]}, axis=[1, 0], fused_squeeze2_axes=[1], fused_reshape2_shape=[8])
    assert_same(got, X.T.ravel())
    assert_same(
        run_op("fused_elementwise_div", {"X": X, "Y": Y}, fused_unsqueeze2_axes=[-1, 0]), (X / Y)[None, ..., None]
    )
    attrs = {"fuse_activation": "tanh", "fused_reshape2_shape": [0, 2, 2]}
    assert_same(run_with("fc", {"Input": X}, {"W": W, "Bias": BIAS}, **attrs), np.tanh(X @ W + BIAS).reshape(2, 2, 2))


def test_batch_norm_with_relu():
    weights = {"Scale": W[0], "Bias": BIAS, "Mean": W[1], "Variance": np.ones(4, "float32")}
    got = run_with("batch_norm", {"X": X}, weights, "Y", is_test=True, fuse_with_relu=True, use_mkldnn=True)
    assert_same(got, relu((X - W[1]) * W[0] + BIAS))


@pytest.mark.parametrize(
    ("op_type", "attrs", "named"),
    [
        ("fused_elementwise_add", {"fuse_activation": "elu"}, "fuse_activation = 'elu'"),
        ("fused_elementwise_add", {"scale_x": 2.0}, "scale_x"),
        ("fused_matmul", {"mkldnn_data_type": "int8"}, "mkldnn_data_type"),
        ("elementwise_add", {"fuse_activation": "relu"}, "fuse_activation"),  # no kernel but oneDNN's reads it
        ("elementwise_max", {"fuse_activation": "relu", "use_mkldnn": True}, "fuse_activation"),
    ],
)
def test_what_is_not_handled_is_refused(op_type, attrs, named):
    with pytest.raises(newir.UnsupportedError, match=named):
        run_op(op_type, {"X": W, "Y": W}, **attrs)


def test_runs_of_products():
    got = run_with("fusion_repeated_fc_relu", {"X": X}, {"W": [W, W.T], "Bias": [BIAS[None], -BIAS]})
    assert_same(got, relu(relu(X @ W + BIAS) @ W.T - BIAS))
    assert_same(run_op("fusion_squared_mat_sub", {"X": Y, "Y": W}, scalar=0.5), ((Y @ W) ** 2 - Y**2 @ W**2) / 2)


def test_attention():
    packed, mask = random(2, 5, 3, 2, 4), random(2, 1, 1, 3)
    assert_same(run_op("self_dp_attention", {"X": packed}, alpha=0.5, head_number=2), attention(packed, 0.5))
    legacy, weight, bias = Legacy(), random(4, 3, 6), random(3, 6)
    legacy.parameters[legacy.parameter(random(3, 3), "bias")] = bias  # as Paddle's pass declares it
    inputs = {"Input": TOKENS, "W": legacy.parameter(weight), "Bias": "bias", "BiasQK": mask}
    (got,) = legacy.fetch(legacy.op("multihead_matmul", inputs, alpha=0.25, head_number=2, transpose_K=True)).run()
    projected = np.einsum("btw,wkd->btkd", TOKENS, weight) + bias
    assert_same(got, attention(projected.reshape(2, 3, 3, 2, 3), 0.25, mask).reshape(2, 3, 6))


def test_layer_norms():
    got = run_with("skip_layernorm", {"X": TOKENS, "Y": TOKENS**2}, {"Scale": W[0], "Bias": BIAS})
    assert_same(got, normalised(TOKENS + TOKENS**2))
    ids = np.int64([[0, 3, 1], [2, 2, 0]])
    weights = {"Embs": [W, W.T], "Scale": W[0], "Bias": BIAS}
    got = run_with("fused_embedding_eltwise_layernorm", {"Ids": [ids, 3 - ids[..., None]]}, weights)
    assert_same(got, normalised(W[ids] + W.T[3 - ids]))
    weights = {"W": W, "Bias0": W[1], "Scale": W[0], "Bias1": BIAS}
    got = run_with("fused_fc_elementwise_layernorm", {"X": X, "Y": Y}, weights, activation_type="relu")
    assert_same(got, normalised(relu(X @ W + W[1]) + Y))


def test_the_convolution_and_the_heads_of_a_graph_for_a_gpu():
    got = run_with("conv2d_fusion", {"Input": IMAGE, "ResidualData": IMAGE}, {"Filter": FILTER, "Bias": BIAS}, "Output")
    assert_same(got, relu(POINTWISE + BIAS[:, None, None] + IMAGE))
    attrs = {"trans_axis": [0, 2, 3, 1], "flatten_axis": 1, "concat_axis": 1}
    want = np.hstack([each.transpose(0, 2, 3, 1).reshape(2, -1) for each in (IMAGE, POINTWISE)])
    assert_same(run_op("fusion_transpose_flatten_concat", {"X": [IMAGE, POINTWISE]}, **attrs), want)


def test_the_dialect_of_onednn_in_json():
    p, floats = Json(), {"mkldnn_data_type": "float32", "force_fp32_output": False}
    x, bias = p.data("x", IMAGE), p.parameter("b", BIAS)
    x = p.op("onednn_op.fused_conv2d", x, p.parameter("f", FILTER), bias, 0, fuse_activation="tanh", **floats)
    statistics = [bias, p.parameter("v", np.ones(4, "float32")), bias, bias]
    x, *_ = p.op("onednn_op.batch_norm_", x, *statistics, results=6, is_test=True, fuse_with_relu=True)
    x = p.op("onednn_op.softmax", x, axis=1, is_test=True, data_format="AnyLayout", **floats)
    by_channel = BIAS[:, None, None]
    want = np.exp(relu((np.tanh(POINTWISE + by_channel) - by_channel) * by_channel + by_channel))
    assert_same(p.fetch(x).run(), [want / want.sum(1, keepdims=True)])
    with pytest.raises(newir.UnsupportedError, match="mkldnn_data_type = 'bfloat16'"):
        p.fetch(p.op("onednn_op.relu", x, mkldnn_data_type="bfloat16")).load()


def test_a_run_of_products_in_json():
    p = Json()
    weights, biases = (p.op("0.combine", *[p.parameter(name, value)] * 2) for name, value in (("w", W), ("b", BIAS)))
    _, out = p.op("1.fusion_repeated_fc_relu", p.data("x", X), weights, biases, results=2)
    assert_same(p.fetch(out).run(), [relu(relu(X @ W + BIAS) @ W + BIAS)])
