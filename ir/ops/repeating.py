"""Ops that repeat a tensor's elements."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from newir.ir.rules.adjoints import Gradients, moved_back, reshape_like, sum_to
from newir.ir.rules.shapes import (
    axis_in,
    broadcast,
    new_shape,
    require_expandable,
    same_dim,
    same_dtype,
    show,
    with_dim,
    with_rank,
)
from newir.ir.samples import f32, i32, i64, sample
from newir.ir.schema import op
from newir.ir.signature import IntArray, Ints, IntTensor, Tensor, TensorList, Xp
from newir.ir.types import Array, Dim, Shape, TensorType, product
from newir.support.errors import require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


def _expanded(source: Shape, target: Sequence[Dim]) -> Shape:
    added = len(target) - len(source)
    require(added >= 0, f"the shape {show(source)} does not broadcast to {show(target)}")
    kept = [old if new == -1 or (new is None and old != 1) else new for old, new in zip(source, target[added:])]
    new_shape(dims := (*target[:added], *kept))
    require_expandable(source, dims)
    return dims


@op("pd.expand", moves_data=True, samples=[sample(f32[3, 1], [2, -1, 4]), sample(i64[()], [0, 2])])
def expand(x: Tensor, shape: IntArray) -> Tensor:
    """Broadcast to a shape, in which -1 keeps a dimension."""
    return x.with_shape(None if shape.items is None else _expanded(x.dims, shape.items))


@expand.reference
def _expand_reference(xp: Xp, x: Array, shape: Ints) -> Array:
    return xp.broadcast_to(x, _expanded(x.shape, shape))


@op("pd.expand_as", samples=[sample(f32[3, 1], i64[2, 3, 4]), sample(f32[2], None, target_shape=[3, 2])])
def expand_as(x: Tensor, y: Tensor | None, *, target_shape: Ints = ()) -> Tensor:
    """Broadcast to the shape of `y` or, without one, to `target_shape`."""
    return x.with_shape(_expanded(x.dims, target_shape if y is None else y.dims))


@expand_as.decomposition
def _expand_as_decomposition(b: "Builder", x: "Value", y: "Value | None", *, target_shape: Ints) -> "Value":
    return b.expand(x, target_shape if y is None else b.shape64(y))


@expand.gradient
@expand_as.gradient
def _expand_gradient(b: "Builder", dout: "Value", x_like: "Value") -> Gradients:
    return {"x": sum_to(b, dout, x_like)}


@op("pd.broadcast_tensors", samples=[sample([f32[2, 1], f32[3], f32[()]])])
def broadcast_tensors(input: TensorList) -> TensorList:
    return [TensorType(same_dtype(*input), broadcast(*(each.shape for each in input)))] * len(input)


@broadcast_tensors.reference
def _broadcast_tensors_reference(xp: Xp, input: list[Array]) -> list[Array]:
    shape = broadcast(*(each.shape for each in input))
    return [xp.broadcast_to(each, shape) for each in input]


broadcast_tensors.gradient(lambda b, dout, input_like: {"input": [sum_to(b, *pair) for pair in zip(dout, input_like)]})


@op("pd.meshgrid", samples=[sample([f32[2], f32[()], f32[3]])])
def meshgrid(inputs: TensorList) -> TensorList:
    """Each vector along an axis of its own, repeated along the others'."""
    require(all(each.rank <= 1 for each in inputs), "the inputs must be vectors")
    return [TensorType(same_dtype(*inputs), tuple(each.size for each in inputs))] * len(inputs)


@meshgrid.reference
def _meshgrid_reference(xp: Xp, inputs: list[Array]) -> list[Array]:
    return list(xp.meshgrid(*(each.ravel() for each in inputs), indexing="ij"))


@meshgrid.gradient
def _meshgrid_gradient(b: "Builder", dout: list["Value"], inputs_like: list["Value"]) -> Gradients:
    others = [[other for other in range(len(dout)) if other != axis] for axis in range(len(dout))]
    sums = [b.sum(each, axes) if axes else each for each, axes in zip(dout, others)]
    return {"inputs": [reshape_like(b, *pair) for pair in zip(sums, inputs_like)]}


@op("pd.tile", moves_data=True, samples=[sample(f32[2, 3], [2, 1, 2]), sample(i64[2, 1], [3])])
def tile(x: Tensor, repeat_times: IntArray) -> Tensor:
    """The shorter of the shape and the counts is padded with leading ones."""
    if (times := new_shape(repeat_times.items)) is None:
        return x.with_shape(None)
    rank = max(x.rank, len(times))
    return x.with_shape(map(product, zip(with_rank(x.dims, rank), with_rank(times, rank))))


@tile.reference
def _tile_reference(xp: Xp, x: Array, repeat_times: Ints) -> Array:
    return xp.tile(x, repeat_times)


tile.gradient(
    lambda b, dout, x_like, repeat_times: {"x": moved_back(b, dout, x_like, lambda x: b.tile(x, repeat_times))}
)


def _interleaved(x: TensorType, axis: int, size: Dim, output_size: int) -> TensorType:
    size = size if output_size < 0 else same_dim(size, output_size, "the number of repeats and output_size")
    return x.with_shape(with_dim(x.dims, axis, size))


@op("pd.repeat_interleave", moves_data=True, samples=[sample(f32[2, 3], repeats=2, axis=-1)])
def repeat_interleave(x: Tensor, *, repeats: int, axis: int, output_size: int = -1) -> Tensor:
    require(x.rank > 0 and repeats >= 0, f"cannot repeat {x} {repeats} times")
    along = axis_in(axis, x.rank)
    return _interleaved(x, along, product([x.dims[along], repeats]), output_size)


@repeat_interleave.reference
def _repeat_interleave_reference(xp: Xp, x: Array, *, repeats: int, axis: int, output_size: int) -> Array:
    return xp.repeat(x, repeats, axis)


@repeat_interleave.gradient
def _repeat_interleave_gradient(b: "Builder", dout: "Value", x_like: "Value", **attrs: Any) -> Gradients:
    return {"x": moved_back(b, dout, x_like, lambda x: b.repeat_interleave(x, **attrs))}


@op(
    "pd.repeat_interleave_with_tensor_index",
    ranks={"repeats": 1},
    syncs=True,
    samples=[sample(f32[2, 3], i32[3].within(0, 3), axis=1)],
)
def repeat_each(x: Tensor, repeats: IntTensor, *, axis: int, output_size: int = -1) -> Tensor:
    require(x.rank > 0, "a 0-D tensor has no axis")
    along = axis_in(axis, x.rank)
    same_dim(x.dims[along], repeats.dims[0], f"the size of axis {along} and the number of counts")
    return _interleaved(x, along, None, output_size)


@repeat_each.reference
def _repeat_each_reference(xp: Xp, x: Array, repeats: Array, *, axis: int, output_size: int) -> Array:
    require(not (repeats < 0).any(), "a count cannot be negative")
    return xp.repeat(x, repeats.tolist(), axis)


@repeat_each.gradient
def _repeat_each_gradient(b: "Builder", dout: "Value", x_like: "Value", repeats: "Value", **attrs: Any) -> Gradients:
    return {"x": moved_back(b, dout, x_like, lambda x: b.repeat_interleave_with_tensor_index(x, repeats, **attrs))}
