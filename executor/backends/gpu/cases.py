"""Small programs that between them launch every tuned kernel, for `newir selftest` and for the tests.

Sizes are odd, so that the last block of a launch is part empty, and some inputs hold NaN and infinity.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from newir.ir.builder import Builder
from newir.ir.core import Program, Value
from newir.ir.types import F32, Array


class Case(NamedTuple):
    name: str
    program: Program
    feed: dict[str, Array]


class _Inputs:
    """Calling it adds an input of that shape. Three elements of a `spoilt` one are not finite."""

    def __init__(self, b: Builder) -> None:
        self._b, self._random = b, np.random.default_rng(0)
        self.feed: dict[str, Array] = {}

    def __call__(self, *shape: int, scale: float = 1.0, spoilt: bool = False) -> Value:
        values = np.asarray(self._random.standard_normal(shape) * scale, F32)
        if spoilt:
            values.flat[[1, values.size // 3, -2]] = np.nan, np.inf, -np.inf
        self.feed[name := f"x{len(self.feed)}"] = values
        value: Value = self._b.call("pd.data", name=name, dtype=F32, shape=shape)
        return value


def _formulas(b: Any, new: _Inputs) -> Any:
    """Chains, since each is a kernel to compile."""
    x = new(3, 701, scale=3, spoilt=True)
    chains = [
        ("hardswish", "leaky_relu", "relu6", "sqrt"),
        ("silu", "erf", "hardsigmoid", "square"),
        ("gelu", "tanh", "exp", "rsqrt"),
        ("abs", "sigmoid", "relu"),
    ]
    results = [b.clip(b.gelu(x, approximate=True), -0.1, np.inf), b.where_less(x, new(701), b.divide(x, new(3, 1)), x)]
    for chain in chains:
        results.append(x)
        for name in chain:
            results[-1] = b.call(f"pd.{name}", results[-1])
    return results


def _attention(b: Any, new: _Inputs) -> Any:
    query, key, value = (b.transpose(new(1, 19, 3, 8), perm=[0, 2, 1, 3]) for _ in range(3))
    return b.matmul(b.softmax(b.matmul(query, key, transpose_y=True)), value)


def _pools(b: Any, new: _Inputs, kind: str) -> Any:
    x, results = b.relu(new(2, 5, 11, 9, spoilt=kind == "max")), []
    for size, more in ((3, {"ceil_mode": True, "exclusive": False}), (4, {"adaptive": True}), (1, {"adaptive": True})):
        attrs = {"pooling_type": kind, "strides": [2, 2], "paddings": [1, 1], **more}
        pooled = b.pool2d(x, [size, size], **attrs)
        results += [pooled, b.pool_grad(new(*pooled.tensor.shape), x, [size, size], **attrs)]
    return results


def _convolution(b: Any, new: _Inputs, inputs: int, outputs: int, groups: int, size: int) -> Any:
    """Forwards, transposed, and the three gradients."""
    stride, padding = (2, 1) if size > 1 else (1, 0)
    attrs = {"strides": [stride, 1], "paddings": [padding] * 2, "dilations": [1, stride], "groups": groups}
    x, filter = new(2, inputs * groups, 9, 11), new(outputs * groups, inputs, size, size, scale=0.2)
    out = b.conv2d(x, filter, **attrs)
    dout = new(*out.tensor.shape)
    return [
        b.relu(b.add(out, new(outputs * groups, 1, 1))),
        b.conv2d_transpose(dout, filter, None, **attrs),
        b.conv_image_grad(filter, dout, x.tensor.shape, **attrs),
        b.conv_filter_grad(x, dout, filter.tensor.shape, **attrs),
        b.conv_responses_grad(x, filter, out.tensor.shape, **attrs),
    ]


def _recurrence(b: Any, new: _Inputs, mode: str, gates: int, states: int) -> Any:
    weights, state = (new(2, 37, gates * 37, scale=0.2), new(2, gates * 37)), [new(2, 3, 37) for _ in range(states)]
    return b.call("pd.recurrence", new(6, 3, 2 * gates * 37), *weights, state, None, mode=mode)[0]


def _adam(b: Any, new: _Inputs) -> Any:
    rate, power1, power2 = (b.sigmoid(new(1)) for _ in range(3))
    return b.call(
        "pd.adam_", new(9, 77), new(9, 77), rate, new(9, 77), b.abs(new(9, 77)), power1, power2, 0.9, 0.99, 1e-3
    )


_CASES: dict[str, Callable[[Any, _Inputs], Any]] = {
    "formulas": _formulas,
    "broadcast": lambda b, new: b.subtract(b.transpose(new(3, 5, 2, 7, 4), perm=[4, 2, 0, 3, 1]), new(2, 1, 7, 1)),
    "linear": lambda b, new: b.relu(b.add(b.matmul(new(2, 37, 50), new(50, 21)), new(21))),
    "batched product": lambda b, new: b.matmul(new(2, 1, 9, 5), new(3, 9, 7), transpose_x=True),
    "attention": _attention,
    "convolution": lambda b, new: _convolution(b, new, 5, 7, 1, 3),
    "grouped convolution": lambda b, new: _convolution(b, new, 3, 4, 2, 3),
    "pointwise convolution": lambda b, new: _convolution(b, new, 17, 9, 1, 1),
    "depthwise convolution": lambda b, new: _convolution(b, new, 1, 2, 9, 3),
    "max pooling": lambda b, new: _pools(b, new, "max"),
    "average pooling": lambda b, new: _pools(b, new, "avg"),
    "resize": lambda b, new: [
        b.call(f"pd.{method}_interp", new(2, 3, 6, 5, spoilt=True), [13, 8], align_corners=False)
        for method in ("nearest", "bilinear", "bicubic")
    ],
    "sums": lambda b, new: [b.mean(new(3, 40_001), [1]), b.mean(new(5001, 19), [0]), b.sum(new(6, 7, 9), [0, 2])],
    "softmax": lambda b, new: [b.softmax(new(5, 33, 1501, scale=20, spoilt=True), axis=axis) for axis in (1, 2)],
    "layer norm": lambda b, new: b.call("pd.layer_norm", new(7, 769, spoilt=True), new(769), new(769))[0],
    "recurrence": lambda b, new: [_recurrence(b, new, *cell) for cell in (("LSTM", 4, 2), ("GRU", 3, 1))],
    "adam": _adam,
}


def kernel_cases() -> Iterator[Case]:
    for name, build in _CASES.items():
        program = Program()
        inputs = _Inputs(b := Builder(program.block))
        results = build(b, inputs)
        for col, value in enumerate([results] if isinstance(results, Value) else results):
            b.call("pd.fetch", value, name=f"y{col}", col=col)
        yield Case(name, program, inputs.feed)
