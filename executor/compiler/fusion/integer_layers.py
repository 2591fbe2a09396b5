"""Give a layer whose input and weights are both levels an integer kernel, and keep floats out of memory around it."""

from __future__ import annotations

from typing import Any, NamedTuple

from newir.executor.compiler.fusion.cpu_layers import packed, usual_algorithm
from newir.executor.compiler.fusion.layers import is_packable, window_attrs
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.rewriter import apply_patterns, pattern
from newir.ir.rules.shapes import with_rank, without
from newir.ir.types import DTYPE_NAMES, I8

LAYERS = ("pd.conv2d", "pd.depthwise_conv2d", "pd.matmul")
#: They only rearrange elements, so they can as well do it to levels.
MOVES = ("pd.transpose", "pd.reshape", "pd.flatten", "pd.squeeze", "pd.unsqueeze")

_MAX_DEPTH = (2**31 - 1) // 128**2  # a longer sum might not fit in int32


class _Scaled(NamedTuple):
    """A float tensor that is the levels in `integers`, moved by `moves` in turn, times `factors`."""

    integers: Value
    moves: list[Operation]
    factors: list[Value]

    def moved(self, b: Builder) -> Value:
        x = self.integers
        for move in self.moves:
            x = b.create(move.definition, [x, *move.operands[1:]], dict(move.attrs)).result
        return x


def _scaled(x: Value) -> _Scaled | None:
    moves: list[Operation] = []
    factors: list[Value] = []
    while op := x.producer("pd.multiply", *MOVES):
        if op.name in MOVES:
            moves.insert(0, op)
        elif op.inputs[0].tensor.shape == x.tensor.shape:
            factors.append(op.inputs[1])
        else:
            return None
        x = op.inputs[0]
    levels = x.producer("fused.levels")
    if levels is None or (moves and any(factor.tensor.size != 1 for factor in factors)):
        return None
    return _Scaled(levels.inputs[0], moves, factors)


def _operands(layer: Operation, channel_axis: int) -> tuple[_Scaled, _Scaled] | None:
    """The input and the weights, if their factors can be applied to the sums: no factor varies along the depth."""
    x, weights = map(_scaled, layer.inputs)
    type_ = layer.inputs[1].tensor
    if x is None or weights is None or not layer.inputs[1].fixed or weights.integers.tensor.dtype != I8:
        return None
    if (type_.size or 0) > _MAX_DEPTH * (type_.dims[channel_axis] or 0):
        return None
    shapes = [with_rank(factor.tensor.dims, type_.rank) for factor in weights.factors]
    is_per_channel = all(dim == 1 for shape in shapes for dim in without(shape, channel_axis))
    return (x, weights) if is_per_channel and all(factor.tensor.size == 1 for factor in x.factors) else None


def _times_factors(b: Builder, sums: Value, x: _Scaled, weights: _Scaled) -> Value:
    factors = [b.reshape(factor, [-1]) for factor in (*weights.factors, *x.factors)]
    while len(factors) > 1:
        factors = [b.multiply(*factors[:2]), *factors[2:]]
    return b.multiply(sums, factors[0]) if factors else sums


def _dot(x: _Scaled) -> Any:
    """Each integer step is named after the type that it takes."""
    assert x.integers.tensor.dtype is not None
    return DTYPE_NAMES[x.integers.tensor.dtype]


@pattern("pd.conv2d", "pd.depthwise_conv2d")
def integer_convolution(b: Builder, op: Operation) -> Value | None:
    if not is_packable(op, 4) or not (found := _operands(op, 0)):
        return None
    x, weights = found
    attrs = window_attrs(op) | {"dot": _dot(x)}
    algorithm = usual_algorithm(attrs)
    filter = packed(b, weights.moved(b), algorithm, attrs["groups"], attrs["dot"])
    return _times_factors(b, b.call("fused.conv", x.moved(b), filter, None, algorithm=algorithm, **attrs), x, weights)


@pattern("pd.matmul")
def integer_matmul(b: Builder, op: Operation) -> Value | None:
    if not is_packable(op, 2) or op.attrs["transpose_x"] or not op.result.tensor.shape:
        return None
    if not (found := _operands(op, 0 if op.attrs["transpose_y"] else 1)):
        return None
    x, weights = found
    matrix = weights.moved(b)
    filter = b.unsqueeze(matrix if op.attrs["transpose_y"] else b.transpose(matrix, perm=[1, 0]), [2, 3])
    sums = b.call("fused.linear", x.moved(b), packed(b, filter, dot=_dot(x)), filter=filter.tensor.shape, dot=_dot(x))
    return _times_factors(b, sums, x, weights)


def _requantized(b: Builder, op: Operation, x: Value, **changes: Any) -> Value:
    """The quantiser `op`, of another tensor."""
    return b.create(op.definition, [x, *op.inputs[1:]], {**op.attrs, **changes}).result


def _only_for(op: Operation, *names: str) -> Operation | None:
    """The producer of the op's first operand, if it has one of these names, and nothing else needs it."""
    x = op.inputs[0]
    return x.producer(*names) if len(x.users) == 1 else None


@pattern("fused.quantize")
def relu_is_a_lowest_level(b: Builder, op: Operation) -> Value | None:
    relu = _only_for(op, "pd.relu")
    return _requantized(b, op, relu.inputs[0], low=max(op.attrs["low"], 0)) if relu else None


@pattern("fused.quantize")
def factor_joins_the_layer(b: Builder, op: Operation) -> Value | None:
    """As a plain product, `fold_affine` can merge it with the layer's own factor and bias."""
    x, *factor = op.inputs
    if not factor or not factor[0].fixed or not _only_for(op, *LAYERS, "pd.add", "pd.multiply", "pd.batch_norm"):
        return None
    return b.create(op.definition, [b.multiply(x, factor[0])], dict(op.attrs)).result


@pattern("fused.quantize")
def quantize_before_max_pool(b: Builder, op: Operation) -> Any:
    """Rounding keeps the order of numbers, so the layer before the pool can write levels."""
    pool = _only_for(op, "pd.pool2d")
    if pool is None or not op.inputs[-1].fixed or not _pools_whole_windows(pool):
        return None
    attrs = {name: pool.attrs[name] for name in ("strides", "paddings", "padding_algorithm")}
    return b.call("fused.max_pool", _requantized(b, op, pool.inputs[0]), window=pool.inputs[1].tensor.contents, **attrs)


def _pools_whole_windows(pool: Operation) -> bool:
    """Whether it takes the maximum of sliding windows, none of which lies wholly in the padding."""
    attrs = pool.attrs
    window = pool.inputs[1].tensor.contents
    if attrs["pooling_type"] != "max" or attrs["data_format"] != "NHWC" or pool.result.tensor.dims[3] is None:
        return False
    if window is None or attrs["global_pooling"] or attrs["adaptive"] or attrs["ceil_mode"]:
        return False
    return bool(max(attrs["paddings"]) < min(window))


@pattern("pd.transpose")
def transpose_before_quantizing(b: Builder, op: Operation) -> Value | None:
    """Floats are transposed by whole vectors, and bytes one at a time."""
    quantizer = _only_for(op, "fused.quantize")
    if quantizer is None or quantizer.inputs[0].tensor.shape != quantizer.result.tensor.shape:
        return None
    return _requantized(b, quantizer, b.transpose(quantizer.inputs[0], perm=op.attrs["perm"]))


def fold_quantizers(program: Program) -> None:
    apply_patterns(program, [relu_is_a_lowest_level, factor_joins_the_layer])


def pack_integer_layers(program: Program) -> None:
    layers = [integer_convolution, integer_matmul]
    apply_patterns(program, [*layers, quantize_before_max_pool, transpose_before_quantizing, relu_is_a_lowest_level])
