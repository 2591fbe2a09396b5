"""Small programs that between them use every CUDA kernel, primitive and element type, for the self-test and the tests.

Sizes are odd, so that the last block of a launch is part empty, and some inputs hold NaN and infinity.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from newir.ir.builder import Builder
from newir.ir.core import Program, Value
from newir.ir.formulas import ELEMENT_TYPES
from newir.ir.types import BOOL, F32, F64, I32, I64, Array, DType
from newir.kernels.recurrent import GATES, Cell, state_count

_OF_FRACTIONS = "acos asin asinh atan atanh cos cosh expm1 log log10 log1p log2 sin sinh tan"
_ROUNDINGS = "ceil floor rint trunc"
_OF_TWO_FLOATS = "atan2 copysign fmod nextafter remainder"
_OF_TWO_INTEGERS = "add bitwise_and bitwise_or floor_divide maximum minimum multiply remainder subtract"


class Case(NamedTuple):
    name: str
    program: Program
    feed: dict[str, Array]
    precision: str = "float32"


class _Builder(Builder):
    """A builder that makes up the values of its inputs."""

    def __init__(self, program: Program) -> None:
        super().__init__(program.block)
        self._random = np.random.default_rng(0)
        self.feed: dict[str, Array] = {}

    def floats(self, *shape: int, scale: float = 1.0, spoilt: bool = False, dtype: DType = F32) -> Value:
        """A new input. Three elements of a `spoilt` one are not finite."""
        values = np.asarray(self._random.standard_normal(shape) * scale, dtype)
        if spoilt:
            values.flat[[1, values.size // 3, -2]] = np.nan, np.inf, -np.inf
        return self.given(values)

    def integers(self, *shape: int, low: int = 0, high: int, dtype: DType = I64) -> Value:
        """A new input, with values from `low` to `high`, both included."""
        return self.given(self._random.integers(low, high, shape, dtype, endpoint=True))

    def eighths(self, *shape: int, is_weight: bool = False) -> Value:
        """Numbers that every narrow type holds, and whose products float32 adds without rounding."""
        values = (self._random.integers(-16, 16, shape) / 8).astype(F32)
        return self.call("builtin.constant", value=values) if is_weight else self.given(values)

    def given(self, values: Array) -> Value:
        name = f"x{len(self.feed)}"
        self.feed[name] = values
        return self.data(name=name, dtype=values.dtype, shape=values.shape)

    def folded(self, name: str, values: Sequence[Value]) -> Value:
        """Several results as one. They then share a kernel, and so cost little time to compile."""
        total = values[0]
        for value in values[1:]:
            total = self.call(name, total, value)
        return total


def _activations(b: _Builder) -> list[Value]:
    x = b.floats(3, 701, scale=3, spoilt=True)
    results = [
        b.clip(b.gelu(x, approximate=True), -0.1, np.inf),
        b.where_less(x, b.floats(701), b.divide(x, b.floats(3, 1)), x),
    ]
    for chain in ("hardswish leaky_relu relu6 sqrt", "silu erf hardsigmoid square", "gelu tanh exp rsqrt"):
        value = x
        for name in chain.split():
            value = b.call(f"pd.{name}", value)
        results.append(value)
    return [*results, b.relu(b.sigmoid(b.abs(x)))]


def _maths(b: _Builder, dtype: DType) -> list[Value]:
    x = b.floats(333, scale=3, dtype=dtype)
    y = b.floats(333, dtype=dtype)
    fraction = b.given(np.linspace(0.01, 0.99, 333, dtype=dtype))
    smooth = [b.call(f"pd.{name}", fraction) for name in _OF_FRACTIONS.split()]
    smooth += [b.acosh(b.reciprocal(fraction)), b.elementwise_pow(fraction, y)]
    stepped = [b.call(f"pd.{name}", x) for name in _ROUNDINGS.split()]
    stepped += [b.call(f"pd.{name}", x, y) for name in _OF_TWO_FLOATS.split()]
    tests = [b.isclose(x, y, 0.5, 0.1), b.less_equal(x, y), b.logical_not(b.equal(b.sign(x), b.sign(y)))]
    tests.append(b.integers(333, high=1, dtype=BOOL))
    return [b.folded("pd.add", smooth), b.folded("pd.add", stepped), b.folded("pd.logical_xor", tests)]


def _integers(b: _Builder, dtype: DType) -> list[Value]:
    """Over the whole range of the type, so that arithmetic wraps."""
    limits = np.iinfo(dtype)
    x = b.integers(333, low=int(limits.min), high=int(limits.max), dtype=dtype)
    edges = [limits.min or 2, limits.max, 1, 7, -1 if limits.min else 3, -9 if limits.min else 9]
    y = b.given(np.resize(np.array(edges, dtype), 333))
    count = b.integers(333, high=limits.bits - 1, dtype=dtype)
    results = [b.call(f"pd.{name}", x, y) for name in _OF_TWO_INTEGERS.split()]
    results += [b.bitwise_left_shift(x, count), b.bitwise_right_shift(x, count), b.bitwise_not(x)]
    results += [b.cast(b.less_than(x, y), dtype=dtype), b.cast(b.cast(count, dtype=F64), dtype=dtype)]
    return [b.folded("pd.bitwise_xor", results), b.cast(x, dtype=F32)]


def _broadcast(b: _Builder) -> list[Value]:
    turned = b.transpose(b.floats(3, 5, 2, 7, 4), perm=[4, 2, 0, 3, 1])
    return [b.subtract(turned, b.floats(2, 1, 7, 1))]


def _gathers(b: _Builder) -> list[Value]:
    table = b.floats(29, 11)
    return [
        b.embedding(b.integers(3, 9, high=28), table, padding_idx=4),
        b.gather_nd(table, b.integers(37, 2, high=10, dtype=I32)),
        b.take_along_axis(table, b.integers(29, 5, high=10), axis=1),
        b.one_hot(b.integers(41, high=6), 7),
        b.grid_sample(b.floats(2, 3, 5, 7), b.floats(2, 9, 4, 2)),
    ]


def _scatters(b: _Builder) -> list[Value]:
    """Most targets have several updates."""
    x = b.floats(29, 11)
    rows = b.integers(301, high=28)
    columns = b.integers(29, 19, high=10)
    return [
        b.scatter(x, rows, b.floats(301, 11)),
        b.scatter_nd_add(x, b.integers(301, 2, high=10), b.floats(301)),
        b.put_along_axis(x, columns, b.floats(29, 19, spoilt=True), axis=1, reduce="amax"),
        b.set_value_with_tensor(x, b.floats(5), [1], [10], [2], axes=[1]),
    ]


def _linear(b: _Builder) -> list[Value]:
    product = b.matmul(b.floats(2, 37, 50), b.floats(50, 21))
    return [b.relu(b.add(product, b.floats(21)))]


def _batched_product(b: _Builder) -> list[Value]:
    return [b.matmul(b.floats(2, 1, 9, 5), b.floats(3, 9, 7), transpose_x=True)]


def _attention(b: _Builder) -> list[Value]:
    query, key, value = (b.transpose(b.floats(1, 19, 3, 8), perm=[0, 2, 1, 3]) for _ in range(3))
    scores = b.add(b.matmul(query, key, transpose_y=True), b.floats(19))
    return [b.transpose(b.matmul(b.softmax(scores), value), perm=[0, 2, 1, 3])]


def _convolution(b: _Builder, inputs: int, outputs: int, groups: int, size: int) -> list[Value]:
    """Forwards, transposed, and the three gradients. `inputs` and `outputs` are the channels of one group."""
    stride = 2 if size > 1 else 1
    attrs = {"strides": [stride, 1], "paddings": [size // 2] * 2, "dilations": [1, stride], "groups": groups}
    x = b.floats(2, inputs * groups, 9, 11)
    filter = b.floats(outputs * groups, inputs, size, size, scale=0.2)
    out = b.conv2d(x, filter, **attrs)
    dout = _like(b, out)
    return [
        b.relu(b.add(out, b.floats(outputs * groups, 1, 1))),
        b.conv2d_transpose(dout, filter, None, **attrs),
        b.conv_image_grad(filter, dout, x.tensor.shape, **attrs),
        b.conv_filter_grad(x, dout, filter.tensor.shape, **attrs),
        b.conv_responses_grad(x, filter, out.tensor.shape, **attrs),
    ]


def _layers(b: _Builder) -> list[Value]:
    """Channels that make whole vectors. The second layer is deep enough for several blocks to share each tile."""
    image = b.transpose(b.eighths(2, 9, 11, 24), perm=[0, 3, 1, 2])
    window = {"strides": [2, 1], "paddings": [1, 1]}
    return [
        b.relu(b.add(b.conv2d(image, b.eighths(40, 24, 3, 3, is_weight=True), **window), b.eighths(40, 1, 1))),
        b.conv2d(image, b.eighths(24, 1, 3, 3, is_weight=True), groups=24, **window),
        b.add(b.matmul(b.eighths(3, 4104), b.eighths(4104, 12, is_weight=True)), b.eighths(12)),
        b.matmul(b.eighths(2, 19, 36), b.eighths(2, 21, 36), transpose_y=True),
    ]


def _large_product(b: _Builder) -> list[Value]:
    """It goes to cuBLAS."""
    return [b.matmul(b.eighths(2048, 1024), b.eighths(1024, 1536, is_weight=True))]


def _like(b: _Builder, x: Value) -> Value:
    return b.floats(*filter(None, x.tensor.dims))


def _pools(b: _Builder, kind: str) -> list[Value]:
    x = b.relu(b.floats(2, 5, 11, 9, spoilt=kind == "max"))
    results = []
    for size, more in ((3, {"ceil_mode": True, "exclusive": False}), (4, {"adaptive": True}), (1, {"adaptive": True})):
        attrs = {"pooling_type": kind, "strides": [2, 2], "paddings": [1, 1], **more}
        pooled = b.pool2d(x, [size, size], **attrs)
        results += [pooled, b.pool_grad(_like(b, pooled), x, [size, size], **attrs)]
    return results


def _resize(b: _Builder) -> list[Value]:
    return [
        b.call(f"pd.{method}_interp", b.floats(2, 3, 6, 5, spoilt=True), [13, 8], align_corners=False)
        for method in ("nearest", "bilinear", "bicubic")
    ]


def _sums(b: _Builder) -> list[Value]:
    return [b.mean(b.floats(3, 40_001), [1]), b.mean(b.floats(5001, 19), [0]), b.sum(b.floats(6, 7, 9), [0, 2])]


def _reductions(b: _Builder) -> list[Value]:
    flags = b.integers(301, 3, high=1, dtype=BOOL)
    return [
        b.max(b.floats(5, 301, spoilt=True), [1]),
        b.min(b.integers(301, 5, low=-999, high=999), [0]),
        b.prod(b.floats(7, 9, dtype=F64), [1]),
        b.sum(flags, [0]),
        b.any(flags, axis=[1]),
        b.all(flags, axis=[1]),
    ]


def _searches(b: _Builder) -> list[Value]:
    """Rounding makes ties."""
    x = b.rint(b.floats(3, 601, 5, scale=3, spoilt=True))
    counts = b.integers(7, 299, high=40, dtype=I32)
    return [
        b.argmax(x, 1),
        b.argmin(x, 2, dtype=I32),
        *b.call("pd.topk", x, 21, axis=1),
        *b.call("pd.topk", counts, 299, largest=False),
    ]


def _running_sums(b: _Builder) -> list[Value]:
    return [
        b.cumsum(b.floats(3, 301, 5, scale=0.1), 1, exclusive=True, reverse=True),
        b.cumsum(b.integers(17_001, high=9), 0),
    ]


def _softmax(b: _Builder) -> list[Value]:
    x = b.floats(5, 33, 1501, scale=20, spoilt=True)
    return [b.softmax(x, axis=1), b.softmax(x, axis=2), b.log_softmax(b.floats(7, 301, scale=20))]


def _layer_norm(b: _Builder) -> list[Value]:
    plain, _, _ = b.call("pd.layer_norm", b.floats(7, 769, spoilt=True), b.floats(769), b.floats(769))
    return [plain, *b.call("pd.layer_norm", b.floats(301, 9), None, None)]


def _recurrence(b: _Builder, cell: Cell, has_lengths: bool) -> list[Value]:
    steps = 6
    batch = 3
    directions = 2
    hidden = 37
    width = GATES[cell] * hidden
    projected = b.floats(steps, batch, directions * width)
    weight = b.floats(directions, hidden, width, scale=0.2)
    bias = b.floats(directions, width)
    state = [b.floats(directions, batch, hidden) for _ in range(state_count(cell))]
    lengths = b.given(np.array([4, 0, steps], I32)) if has_lengths else None
    out, last = b.call("pd.recurrence", projected, weight, bias, state, lengths, mode=cell)
    return [out, *b.elements(last)]


def _adam(b: _Builder) -> list[Value]:
    rate, power1, power2 = (b.sigmoid(b.floats(1)) for _ in range(3))
    parameter, gradient, moment1, root = (b.floats(9, 77) for _ in range(4))
    return [*b.call("pd.adam_", parameter, gradient, rate, moment1, b.abs(root), power1, power2, 0.9, 0.99, 1e-3)]


_INTEGER_TYPES = sorted((dtype for dtype in ELEMENT_TYPES if dtype.kind in "iu"), key=str)
_CASES: dict[str, Callable[[_Builder], list[Value]]] = {
    "activations": _activations,
    **{f"{dtype} formulas": partial(_maths, dtype=dtype) for dtype in (F32, F64)},
    **{f"{dtype} formulas": partial(_integers, dtype=dtype) for dtype in _INTEGER_TYPES},
    "broadcast": _broadcast,
    "gathers": _gathers,
    "scatters": _scatters,
    "linear": _linear,
    "batched product": _batched_product,
    "attention": _attention,
    "convolution": partial(_convolution, inputs=5, outputs=7, groups=1, size=3),
    "grouped convolution": partial(_convolution, inputs=3, outputs=4, groups=2, size=3),
    "pointwise convolution": partial(_convolution, inputs=17, outputs=9, groups=1, size=1),
    "depthwise convolution": partial(_convolution, inputs=1, outputs=2, groups=9, size=3),
    "max pooling": partial(_pools, kind="max"),
    "average pooling": partial(_pools, kind="avg"),
    "resize": _resize,
    "sums": _sums,
    "reductions": _reductions,
    "searches": _searches,
    "running sums": _running_sums,
    "softmax": _softmax,
    "layer norm": _layer_norm,
    "LSTM recurrence": partial(_recurrence, cell="LSTM", has_lengths=False),
    "GRU recurrence": partial(_recurrence, cell="GRU", has_lengths=True),
    "adam": _adam,
}


_IN_EVERY_PRECISION = {"layers": _layers, "large product": _large_product}


def kernel_cases() -> Iterator[Case]:
    for name, build in _CASES.items():
        yield _case(name, build, "float32")
    for name, build in _IN_EVERY_PRECISION.items():
        for precision in ("float32", "tf32", "float16", "bfloat16"):
            yield _case(f"{precision} {name}", build, precision)


def _case(name: str, build: Callable[[_Builder], list[Value]], precision: str) -> Case:
    program = Program()
    b = _Builder(program)
    for column, value in enumerate(build(b)):
        b.call("pd.fetch", value, name=f"y{column}", col=column)
    return Case(name, program, b.feed, precision)
