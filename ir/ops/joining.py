"""Ops that join tensors into one, or part one into several."""

import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from newir.ir.rules.adjoints import Gradients, dim_of, moved_back
from newir.ir.rules.shapes import axis_in, known_axis, same_dim, same_dtype, same_shape, show, total, with_dim, without
from newir.ir.samples import f32, i64, sample
from newir.ir.schema import op
from newir.ir.signature import IntArray, Ints, Scalar, Tensor, TensorList, Xp
from newir.ir.types import Array, Dim, ListType, TensorType
from newir.support.errors import require
from newir.support.limits import require_countable

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


@op("pd.concat", moves_data=True, samples=[sample([f32[2, 3], f32[2, 0], f32[2, 1]], -1), sample([i64[1], i64[2]], 0)])
def concat(x: TensorList, axis: Scalar) -> Tensor:
    dtype = same_dtype(*x)
    if (along := known_axis(axis, x[0].rank)) is None:
        return TensorType(dtype, (None,) * x[0].rank)
    require(len({each.rank for each in x}) == 1, f"ranks must be equal, got {', '.join(show(each.dims) for each in x)}")
    others = same_shape([with_dim(each.dims, along, None) for each in x], f"the dimensions but for axis {along}")
    return TensorType(dtype, with_dim(others, along, total(each.dims[along] for each in x)))


@concat.reference
def _concat_reference(xp: Xp, x: list[Array], axis: int) -> Array:
    return xp.concatenate(x, axis)


@concat.gradient
def _concat_gradient(b: "Builder", dout: "Value", x_like: list["Value"], axis: "Value") -> Gradients:
    along = axis.tensor.item
    sizes = [b.gather(b.shape64(each), axis, 0) if along is None else dim_of(b, each, along) for each in x_like]
    return {"x": b.elements(b.split(dout, sizes, axis), len(x_like))}


@op("pd.stack", moves_data=True, samples=[sample([f32[2, 3], f32[2, 3]], axis=-1), sample([i64[()]])])
def stack(x: TensorList, *, axis: int = 0) -> Tensor:
    dtype = same_dtype(*x)
    dims = same_shape([each.dims for each in x])
    along = axis_in(axis, len(dims) + 1)
    return TensorType(dtype, (*dims[:along], len(x), *dims[along:]))


@stack.reference
def _stack_reference(xp: Xp, x: list[Array], *, axis: int) -> Array:
    return xp.stack(x, axis)


stack.gradient(lambda b, dout, x_like, *, axis: {"x": b.unstack(dout, axis=axis, num=len(x_like))})


def _section_sizes(extent: Dim, sections: Sequence[Dim]) -> list[Dim]:
    valid = sections and sections.count(-1) <= 1 and all(size is None or size >= -1 for size in sections)
    require(valid, f"sections may hold one -1 and no other negative number, got {show(sections)}")
    given = total(size for size in sections if size != -1)
    rest = None if extent is None or given is None else extent - given
    require(
        rest is None or (rest >= 0 if -1 in sections else rest == 0), f"cannot split {extent} into {show(sections)}"
    )
    return [rest if size == -1 else size for size in sections]


@op("pd.split", samples=[sample(f32[2, 7], [2, -1, 1], 1)])
def split(x: Tensor, sections: IntArray, axis: Scalar) -> TensorList:
    along = known_axis(axis, x.rank)
    if sections.items is None:
        return ListType(None)  # type: ignore[return-value]
    if along is None:
        return [x.with_shape((None,) * x.rank)] * len(sections.items)
    return [x.with_shape(with_dim(x.dims, along, size)) for size in _section_sizes(x.dims[along], sections.items)]


@split.reference
def _split_reference(xp: Xp, x: Array, sections: Ints, axis: int) -> list[Array]:
    return list(xp.split(x, list(itertools.accumulate(_section_sizes(x.shape[axis], sections)))[:-1], axis))


@op("pd.split_with_num", samples=[sample(f32[6, 2], 0, num=3)])
def split_with_num(x: Tensor, axis: Scalar, *, num: int) -> TensorList:
    require(num > 0, f"num must be positive, got {num}")
    require_countable(num, "parts")
    if (along := known_axis(axis, x.rank)) is None:
        return [x.with_shape((None,) * x.rank)] * num
    extent = x.dims[along]
    require(extent is None or extent % num == 0, f"cannot split {extent} into {num} equal parts")
    return [x.with_shape(with_dim(x.dims, along, None if extent is None else extent // num))] * num


@split_with_num.reference
def _split_with_num_reference(xp: Xp, x: Array, axis: int, *, num: int) -> list[Array]:
    return list(xp.split(x, num, axis))


@split.gradient
@split_with_num.gradient
def _split_gradient(b: "Builder", dout: list["Value"], axis: "Value") -> Gradients:
    return {"x": b.concat(dout, axis)}


def _layers(x: TensorType, axis: int, count: Dim) -> list[TensorType]:
    require(x.rank > 0, "a 0-D tensor has no axis")
    along = axis_in(axis, x.rank)
    if (count := same_dim(x.dims[along], count, f"the size of axis {along} and the number of results")) is None:
        return ListType(None)  # type: ignore[return-value]
    require_countable(count, "results")
    return [x.with_shape(without(x.dims, along))] * count


@op("pd.unstack", samples=[sample(f32[2, 3], axis=-1, num=3), sample(i64[2], num=2)])
def unstack(x: Tensor, *, axis: int = 0, num: int = 0) -> TensorList:
    """`num`, unless it is 0, says how long the axis is."""
    return _layers(x, axis, num if num > 0 else None)


@unstack.reference
def _unstack_reference(xp: Xp, x: Array, *, axis: int, num: int) -> list[Array]:
    return list(xp.moveaxis(x, axis, 0))


unstack.gradient(lambda b, dout, *, axis: {"x": b.stack(dout, axis=axis)})


@op("pd.unbind", samples=[sample(f32[2, 3], axis=1)])
def unbind(input: Tensor, *, axis: int = 0) -> TensorList:
    return _layers(input, axis, None)


unbind.decomposition(lambda b, input, *, axis: b.unstack(input, axis=axis))


def _columns(width: int, start_index: int, length: int) -> slice:
    start = start_index + width * (start_index < 0)
    stop = width if length < 0 else start + length
    require(0 <= start < width and stop <= width, f"{width} columns do not hold {length} from {start_index} on")
    return slice(start, stop)


def _partial_type(x: list[TensorType], start_index: int, length: int, copies: int) -> TensorType:
    dtype = same_dtype(*x)
    rows, width = same_shape([(None, None), *(each.dims for each in x)], "the matrices' shapes")
    return TensorType(
        dtype, (rows, None if width is None else copies * len(range(width)[_columns(width, start_index, length)]))
    )


@op("pd.partial_concat", samples=[sample([f32[2, 5], f32[2, 5]], start_index=-3, length=2)])
def partial_concat(x: TensorList, *, start_index: int = 0, length: int = -1) -> Tensor:
    """The same columns of each matrix, side by side. A length of -1 reaches the end."""
    return _partial_type(x, start_index, length, len(x))


@partial_concat.reference
def _partial_concat_reference(xp: Xp, x: list[Array], *, start_index: int, length: int) -> Array:
    return xp.concatenate([each[:, _columns(each.shape[1], start_index, length)] for each in x], 1)


@partial_concat.gradient
def _partial_concat_gradient(b: "Builder", dout: "Value", x_like: list["Value"], **attrs: Any) -> Gradients:
    parts = b.elements(b.split_with_num(dout, 1, num=len(x_like)))
    return {"x": [moved_back(b, part, x_like[0], lambda x: b.partial_sum([x], **attrs)) for part in parts]}


@op("pd.partial_sum", samples=[sample([f32[2, 5], f32[2, 5]], start_index=1)])
def partial_sum(x: TensorList, *, start_index: int = 0, length: int = -1) -> Tensor:
    """The same columns of each matrix, added up."""
    return _partial_type(x, start_index, length, 1)


@partial_sum.reference
def _partial_sum_reference(xp: Xp, x: list[Array], *, start_index: int, length: int) -> Array:
    return functools.reduce(xp.add, [each[:, _columns(each.shape[1], start_index, length)] for each in x])


@partial_sum.gradient
def _partial_sum_gradient(b: "Builder", dout: "Value", x_like: list["Value"], **attrs: Any) -> Gradients:
    return {"x": [moved_back(b, dout, x_like[0], lambda x: b.partial_sum([x], **attrs))] * len(x_like)}
