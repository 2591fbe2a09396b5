"""Give a layer whose input and weights are both levels an integer kernel."""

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


def pack_integer_layers(program: Program) -> None:
    apply_patterns(program, [integer_convolution, integer_matmul])
