"""Kernels, the interpreter and the scheduler compile and link for AArch64. `.ci/platforms` runs such code."""

from newir.executor.backends.cpu.launches import specialization
from newir.kernels.cpu import jit
from newir.kernels.cpu.target import TARGETS
from tests.graphs import Graph

_RET = (0xD65F03C0).to_bytes(4, "little")


def test_kernels_compile(monkeypatch):
    monkeypatch.setenv("NEWIR_CPU_TARGET", "neon")
    g = Graph()
    x = g.gelu(g.conv2d(g.input(1, 3, 9, 9), g.weight(18, 3, 3, 3, scale=0.2), strides=[2, 1]))
    x = g.depthwise_conv2d(g.conv2d(x, g.weight(18, 18, 3, 3, scale=0.1)), g.weight(18, 1, 1, 3), groups=18)
    x = g.softmax(g.pool2d(g.bilinear_interp(g.conv2d(x, g.weight(6, 18, 1, 1, scale=0.2)), [5, 7]), [2, 2]))
    x = g.call("pd.layer_norm", g.tanh(g.matmul(x, x, transpose_y=True)), None, None)[0]
    x = g.reshape(g.softmax(g.reshape(x, [4, 24])), [96])
    state = [g.input(1, 4, 2)] * 2
    x = g.call("pd.recurrence", g.reshape(x, [3, 4, 8]), g.weight(1, 2, 8), g.weight(1, 8), state, mode="LSTM")[0]
    image = g.input(1, 3, 4, 4)
    dx = g.pool_grad(g.input(1, 3, 2, 2), image, [2, 2], strides=[2, 2], paddings=[0, 0])
    window = {"strides": [2, 2], "paddings": [0, 0], "dilations": [1, 1]}
    dw = g.conv_filter_grad(image, g.input(1, 3, 2, 2), [3, 1, 2, 2], groups=3, **window)
    g.outputs(x, dw, g.sum(dx, [0, 2, 3]), g.argmax(image, 3), *g.call("pd.topk", image, 2))

    launches = [op for op in g.lowered().walk() if op.name == "kernel.launch"]
    assert len({op.attrs["kernel"] for op in launches}) > 12
    for image in jit.images([*jit.RUNTIME, *map(specialization, launches)], TARGETS["neon"]):
        assert _RET in image.code
