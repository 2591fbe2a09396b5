"""What gradient rules share. A value called `like` is read for its shape and element type alone.

A rule for complex numbers takes and gives the conjugates of Paddle's gradients. In those terms the rule of a
holomorphic op is the one that it has for real numbers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from newir.ir.types import I64, TensorType, is_vague
from newir.support.errors import GradientError

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value

#: By operand name: a value, a list of them for a list, or None.
Gradients: TypeAlias = dict[str, Any]


def dim_of(b: Builder, like: Value, axis: int) -> int | Value:
    dim = like.tensor.dims[axis]
    return b.gather(b.shape64(like), axis, 0) if dim is None else dim


def dims_of(b: Builder, like: Value) -> list[int | Value]:
    return [dim_of(b, like, axis) for axis in range(like.tensor.rank)]


def count_up_to(b: Builder, end: int | Value) -> Value:
    """The int64 vector 0, 1, ... `end` - 1."""
    return b.arange(b.constant(0, I64), end, 1)


def blank_like(b: Builder, value: Value) -> Value:
    """A tensor of the value's type that needs no more of it than its shape, and nothing if that is known."""
    if not isinstance(value.type, TensorType) or is_vague(value.type):
        return value
    return b.blank(b.shape64(value) if None in value.type.dims else value.type.dims, dtype=value.type.dtype)


def reshape_like(b: Builder, x: Value, like: Value) -> Value:
    return b.reshape(x, b.shape64(like))


def expand_like(b: Builder, x: Value, like: Value) -> Value:
    return b.expand(x, b.shape64(like))


def fitted(b: Builder, x: Value, axis: int, size: int | Value) -> Value:
    """`x` cut short, or filled up with zeros, to `size` along an axis."""
    if isinstance(size, int) and size == x.tensor.dims[axis]:
        return x
    dims = dims_of(b, x)
    dims[axis] = size
    zeros = b.full_with_tensor(0, dims, dtype=x.tensor.dtype)
    return b.slice(b.concat([x, zeros], axis), [0], [size], axes=[axis])


def sum_to(b: Builder, gradient: Value, like: Value, others: Sequence[Value] | None = None) -> Value:
    """Undo a broadcast of `like`. `others` are what it was broadcast with, if that is known."""
    if gradient.tensor.shape is None or like.tensor.shape is None:
        return b.reduce_as(gradient, like)
    have, want = gradient.tensor.dims, like.tensor.dims
    extra = len(have) - len(want)
    partners = [each.tensor.shape for each in ([gradient] if others is None else others)]
    for axis in range(-len(want), 0):
        # A size that is not known may turn out to be 1.
        if want[axis] is None and any(s is None or (len(s) >= -axis and s[axis] != 1) for s in partners):
            return b.reduce_as(gradient, blank_like(b, like))
    ones = [extra + axis for axis, dim in enumerate(want) if dim == 1 and have[extra + axis] != 1]
    if not extra and not ones:
        return gradient
    if not ones:
        return b.sum(gradient, list(range(extra)))
    total = b.sum(gradient, [*range(extra), *ones], keepdim=True)
    return b.squeeze(total, list(range(extra))) if extra else total


def spread_mean(b: Builder, dout: Value, like: Value) -> Value:
    """The gradient of a mean, from that of a result which broadcasts against the input."""
    count = b.floor_divide(b.numel(like), b.maximum(b.numel(dout), 1))
    return expand_like(b, b.divide(dout, scalar_like(b, count, dout)), like)


def scalar_like(b: Builder, scalar: Value, like: Value) -> Value:
    """A `Scalar` operand, fit for arithmetic with `like`."""
    return b.cast(b.reshape(scalar, []), dtype=like.tensor.dtype)


def is_complex(value: Value) -> bool:
    return isinstance(value.type, TensorType) and value.type.kind == "c"


def refuse_complex(name: str, value: Value) -> None:
    """Raise for complex operands, in a gradient rule that holds for real numbers alone."""
    if is_complex(value):
        raise GradientError(f"{name} has no gradient rule for complex numbers")


def negated(b: Builder, x: Value) -> Value:
    return b.scale(x, -1)


def above(b: Builder, gradient: Value, x: Value, low: Value | float) -> Value:
    """The gradient where `x` is strictly above `low`, and zero elsewhere."""
    return b.where_less(low, x, gradient, 0)


def inside(b: Builder, gradient: Value, x: Value, low: Value | float, high: Value | float) -> Value:
    """The gradient where `x` is strictly between the bounds, and zero elsewhere."""
    return b.where_less(x, high, above(b, gradient, x, low), 0)


def moved_back(b: Builder, dout: Value, like: Value, move: Callable[[Value], Value]) -> Value:
    """The gradient of any `move` that only copies elements, or writes zeros.

    Moving the elements' numbers, counted from 1, tells where each element of the result came from.
    """
    end = b.add(b.numel(like), 1)
    sources = move(reshape_like(b, b.arange(b.constant(1, I64), end, 1), like))
    zeros = b.full_with_tensor(0, [end], dtype=dout.tensor.dtype)
    sums = b.index_add(zeros, b.reshape(sources, [-1]), b.reshape(dout, [-1]))
    return reshape_like(b, b.slice(sums, [1], [end], axes=[0]), like)
