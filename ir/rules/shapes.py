"""The checks and the shape arithmetic that type rules share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from newir.ir.types import Dim, DType, Shape, TensorType
from newir.support.errors import OpError


def axis_in(axis: int, rank: int) -> int:
    """An axis counted from the front. As in Paddle, a 0-D tensor takes 0 and -1."""
    span = max(rank, 1)
    if not -span <= axis < span:
        raise OpError(f"axis {axis} is out of range for {rank} dimensions")
    return axis % span


def axes_in(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    found = tuple(axis_in(axis, rank) for axis in axes)
    if len(set(found)) != len(found):
        raise OpError(f"an axis is listed twice in {list(found)}")
    return found


def known_axis(axis: TensorType, rank: int) -> int | None:
    """An axis that is an operand, if it is known before the run."""
    if axis.kind not in "iu?":
        raise OpError(f"the axis must be an integer, got {axis}")
    if rank == 0:
        raise OpError("a 0-D tensor has no axis")
    return None if axis.item is None else axis_in(axis.item, rank)


def known_size(size: TensorType) -> Dim:
    """A size that is an operand, if it is known before the run. Paddle truncates one that is a float."""
    if size.item is not None and not math.isfinite(size.item):
        raise OpError(f"a size cannot be {size.item}")
    return None if size.item is None else int(size.item)


def same_dim(a: Dim, b: Dim, what: str) -> Dim:
    """What is known of a dimension that is both `a` and `b`."""
    if a is not None and b is not None and a != b:
        raise OpError(f"{what} must be equal, got {a} and {b}")
    return b if a is None else a


def same_shape(shapes: Sequence[Shape], what: str = "shapes") -> Shape:
    merged = shapes[0]
    for shape in shapes[1:]:
        if len(shape) != len(merged) or any(None not in (a, b) and a != b for a, b in zip(merged, shape)):
            raise OpError(f"{what} must be equal, got {show(merged)} and {show(shape)}")
        merged = tuple(b if a is None else a for a, b in zip(merged, shape))
    return merged


def same_dtype(*tensors: TensorType | None) -> DType | None:
    dtypes = {tensor.dtype for tensor in tensors if tensor is not None}
    if len(dtypes) != 1:
        raise OpError(f"element types must be equal, got {' and '.join(sorted(map(str, dtypes))) or 'no tensor'}")
    return dtypes.pop()


def real_dtype(dtype: DType | None) -> DType:
    """The element type of a complex number's parts. Any other stays as it is."""
    return np.empty(0, dtype).real.dtype


def complex_dtype(dtype: DType | None) -> DType:
    return np.result_type(dtype, "complex64")


def broadcast(*shapes: Shape | None) -> Shape | None:
    """The shape to which some shapes broadcast.

    NumPy's rule. An unknown dimension beside a known one other than 1 must be that one, or 1.
    """
    merged: Shape = ()
    for shape in shapes:
        if shape is None:
            return None
        if not merged:
            merged = shape
        elif shape != merged and not (len(shape) <= len(merged) and _fits(shape, merged)):
            rank = max(len(shape), len(merged))
            pairs = list(zip(with_rank(merged, rank), with_rank(shape, rank)))
            if any(a != b and a not in (1, None) and b not in (1, None) for a, b in pairs):
                raise OpError(f"the shapes {show(merged)} and {show(shape)} do not broadcast")
            merged = tuple([b if a == 1 or (a is None and b != 1) else a for a, b in pairs])
    return merged


def require_expandable(shape: Shape, target: Shape) -> None:
    """Raise unless one shape can be broadcast to the other, which must stay as it is."""
    fits = all(a in (1, None, b) or b is None for a, b in zip(shape[::-1], target[::-1]))
    if not fits or len(shape) > len(target):
        raise OpError(f"the shape {show(shape)} does not broadcast to {show(target)}")


def _fits(shape: Shape, into: Shape) -> bool:
    """The usual case, and quick to see: a scalar, or a vector as long as the last axis."""
    return shape.count(1) + (bool(shape) and 1 != shape[-1] == into[-1]) == len(shape)


def with_rank(shape: Shape, rank: int) -> Shape:
    """A shape padded with leading ones to this rank."""
    return (1,) * (rank - len(shape)) + shape


def with_dim(shape: Shape, axis: int, dim: Dim) -> Shape:
    return (*shape[:axis], dim, *shape[axis + 1 :])


def without(shape: Shape, *axes: int) -> Shape:
    return tuple(dim for axis, dim in enumerate(shape) if axis not in axes)


def total(dims: Iterable[Dim]) -> Dim:
    found = list(dims)
    return None if None in found else sum(filter(None, found))


def new_shape(items: Sequence[Dim] | None) -> Shape | None:
    """The shape of a tensor to be created."""
    if items is not None and any(dim is not None and dim < 0 for dim in items):
        raise OpError(f"a shape cannot be negative, got {show(items)}")
    return None if items is None else tuple(items)


def show(shape: Sequence[Dim]) -> str:
    return f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"
