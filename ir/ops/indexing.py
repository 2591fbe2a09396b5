"""Ops that index one tensor by another."""

from typing import TYPE_CHECKING, Any

from newir.ir.rules.adjoints import Gradients, moved_back
from newir.ir.rules.shapes import axis_in, broadcast, known_axis, same_dim, same_dtype, same_shape, show, with_dim
from newir.ir.runtime.checks import refuse_any
from newir.ir.runtime.portable import open_grid
from newir.ir.samples import boolean, f32, i32, i64, sample
from newir.ir.schema import op
from newir.ir.signature import BoolTensor, IntTensor, Scalar, Tensor, TensorList, Xp
from newir.ir.types import F32, I64, Array, Shape, TensorType
from newir.support.errors import OpError, require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


def check_indices(xp: Xp, indices: Array, low: int, high: int) -> None:
    """NumPy would wrap a negative index. CuPy wraps any, which makes it harmless until the check is read."""
    outside = (indices < low) | (indices >= high)

    def message() -> str:
        return f"the index {indices[outside].ravel()[0]} is outside the range from {low} to {high - 1}"

    if indices.size and high <= 0:  # there is nothing to wrap round
        raise OpError(message())
    refuse_any(xp, outside, message)


@op(
    "pd.embedding",
    ranks={"weight": 2},
    samples=[sample(i64[2, 3].within(0, 5), f32[5, 4]), sample(i32[6].within(0, 3), f32[3, 2], padding_idx=1)],
)
def embedding(x: IntTensor, weight: Tensor, *, padding_idx: int = -1) -> Tensor:
    """Rows of `weight`. The row `padding_idx` reads as zeros, and -1 means that there is no such row."""
    return weight.with_shape((*x.dims, weight.dims[1]))


@embedding.reference
def _embedding_reference(xp: Xp, x: Array, weight: Array, *, padding_idx: int) -> Array:
    if padding_idx == -1:
        return xp.take(weight, positions(xp, x, len(weight), wrap=False), axis=0)
    padding = x == padding_idx
    rows = positions(xp, xp.where(padding, 0, x), len(weight), wrap=False)
    return xp.where(padding[..., None], 0, xp.take(weight, rows, axis=0))


@embedding.gradient
def _embedding_gradient(
    b: "Builder", dout: "Value", x: "Value", weight_like: "Value", *, padding_idx: int
) -> Gradients:
    ids = b.unsqueeze(x, [-1])
    if padding_idx != -1:
        padding = b.equal(ids, padding_idx)
        ids, dout = b.where(padding, 0, ids), b.where(padding, 0, dout)
    return {"weight": b.scatter_nd_add(b.full_like(weight_like, 0), ids, dout, wrap=False)}


@op("pd.one_hot", samples=[sample(i64[2, 3].within(0, 4), 4), sample(i32[5], 2, allow_out_of_range=True)])
def one_hot(x: IntTensor, num_classes: Scalar, *, allow_out_of_range: bool = False) -> Tensor:
    """An index that is out of range is an error, or if that is allowed gives a row of zeros."""
    valid = num_classes.kind in "iu?" and (num_classes.item is None or num_classes.item >= 0)
    require(valid, f"the depth must be an integer, not negative, got {num_classes.item}")
    return TensorType(F32, (*x.dims, num_classes.item))


@one_hot.reference
def _one_hot_reference(xp: Xp, x: Array, num_classes: int, *, allow_out_of_range: bool) -> Array:
    if not allow_out_of_range:
        check_indices(xp, x, 0, num_classes)
    return x[..., None] == xp.arange(num_classes)


def positions(xp: Xp, index: Array, extent: int, wrap: bool = True) -> Array:
    """Checked indices, counted from the front. A negative one counts from the end if `wrap`, and is an error if not."""
    check_indices(xp, index, -extent if wrap else 0, extent)
    if index.dtype.kind == "u":  # NumPy 1 takes no uint64
        return index.astype(I64)
    return xp.where(index < 0, index + xp.int64(extent), index) if wrap and index.dtype.kind == "i" else index


def row_index_shape(index: Shape) -> Shape:
    """An index of rows is a scalar, a vector, or a column, which acts as a vector."""
    require(
        len(index) < 2 or index[1:] in ((1,), (None,)), f"the index must be a vector or a column, got {show(index)}"
    )
    return index[:1]


@op(
    "pd.gather",
    moves_data=True,
    samples=[sample(f32[3, 4], i32[5], 1), sample(i64[3], i64[()], 0), sample(f32[3, 2], i64[2, 1], 0)],
)
def gather(x: Tensor, index: IntTensor, axis: Scalar, *, wrap: bool = True) -> Tensor:
    picked = row_index_shape(index.dims)
    if (along := known_axis(axis, x.rank)) is None:
        return x.with_shape((None,) * (x.rank - 1 + len(picked)))
    return x.with_shape((*x.dims[:along], *picked, *x.dims[along + 1 :]))


@gather.reference
def _gather_reference(xp: Xp, x: Array, index: Array, axis: int, *, wrap: bool) -> Array:
    return xp.take(x, positions(xp, index.reshape(index.shape[:1]), x.shape[axis], wrap), axis)


@gather.gradient
def _gather_gradient(
    b: "Builder", dout: "Value", x_like: "Value", index: "Value", axis: "Value", *, wrap: bool
) -> Gradients:
    if axis.tensor.item is None or index.tensor.rank != 1:
        return {"x": moved_back(b, dout, x_like, lambda x: b.gather(x, index, axis, wrap=wrap))}
    return {"x": b.index_add(b.full_like(x_like, 0), index, dout, axis=axis.tensor.item, wrap=wrap)}


@op("pd.nonzero", syncs=True, samples=[sample(boolean[3, 4]), sample(i32[5])])
def nonzero(condition: Tensor) -> Tensor:
    """A row of coordinates for each element that is not zero."""
    return TensorType(I64, (None, condition.rank))


@nonzero.reference
def _nonzero_reference(xp: Xp, condition: Array) -> Array:
    return xp.argwhere(condition)


@op("pd.index_select", moves_data=True, samples=[sample(f32[2, 3], i64[4], axis=-1)])
def index_select(x: Tensor, index: IntTensor, *, axis: int = 0, wrap: bool = True) -> Tensor:
    require(x.rank > 0 and index.rank > 0, "neither x nor the index can be 0-D")
    return x.with_shape(with_dim(x.dims, axis_in(axis, x.rank), row_index_shape(index.dims)[0]))


index_select.decomposition(lambda b, x, index, *, axis, wrap: b.gather(x, index, axis, wrap=wrap))


def picked_shape(x: TensorType, index: TensorType) -> Shape | None:
    """The last axis of `index` holds coordinates along the first axes of `x`."""
    require(index.rank > 0, "the index cannot be 0-D")
    if (depth := index.dims[-1]) is None:
        return None
    require(depth <= x.rank, f"{depth} coordinates are too many for {show(x.dims)}")
    return (*index.dims[:-1], *x.dims[depth:])


def coordinates(xp: Xp, x: Array, index: Array, wrap: bool) -> tuple[Array, ...]:
    """An index into `x[None]`. The extra axis carries the index's shape even if there are no coordinates."""
    columns = [positions(xp, index[..., axis], x.shape[axis], wrap) for axis in range(index.shape[-1])]
    return xp.zeros(index.shape[:-1], I64), *columns


@op("pd.gather_nd", moves_data=True, samples=[sample(f32[3, 4, 2], i32[5, 1, 2]), sample(i64[3], i64[2, 0])])
def gather_nd(x: Tensor, index: IntTensor, *, wrap: bool = True) -> Tensor:
    return x.with_shape(picked_shape(x, index))


@gather_nd.reference
def _gather_nd_reference(xp: Xp, x: Array, index: Array, *, wrap: bool) -> Array:
    return x[None][coordinates(xp, x, index, wrap)]


@gather_nd.gradient
def _gather_nd_gradient(b: "Builder", dout: "Value", x_like: "Value", index: "Value", *, wrap: bool) -> Gradients:
    return {"x": b.scatter_nd_add(b.full_like(x_like, 0), index, dout, wrap=wrap)}


def check_along_axis(arr: TensorType, indices: TensorType, axis: int) -> None:
    """Across the other axes the indices may cover less than the tensor, and are not broadcast."""
    require(
        arr.rank == indices.rank > 0, f"the tensor and the indices must have one rank, not 0, got {arr} and {indices}"
    )
    others = with_dim(indices.dims, axis_in(axis, arr.rank), None)
    inside = all(a is None or b is None or a <= b for a, b in zip(others, arr.dims))
    require(inside, f"indices of shape {show(indices.dims)} reach outside {show(arr.dims)}")


def along_axis(xp: Xp, arr: Array, indices: Array, axis: int, wrap: bool) -> tuple[Array, ...]:
    where = open_grid(xp, indices.shape)
    where[axis] = positions(xp, indices, arr.shape[axis], wrap)
    return tuple(where)


@op("pd.take_along_axis", moves_data=True, samples=[sample(f32[3, 4], i64[2, 6], axis=1)])
def take_along_axis(arr: Tensor, indices: IntTensor, *, axis: int, wrap: bool = True) -> Tensor:
    check_along_axis(arr, indices, axis)
    return arr.with_shape(indices.shape)


@take_along_axis.reference
def _take_along_axis_reference(xp: Xp, arr: Array, indices: Array, *, axis: int, wrap: bool) -> Array:
    return arr[along_axis(xp, arr, indices, axis, wrap)]


@take_along_axis.gradient
def _take_along_axis_gradient(
    b: "Builder", dout: "Value", arr_like: "Value", indices: "Value", **attrs: Any
) -> Gradients:
    return {"arr": b.put_along_axis(b.full_like(arr_like, 0), indices, dout, reduce="add", **attrs)}


@op("pd.index_sample", ranks={"x": 2, "index": 2}, samples=[sample(f32[2, 4], i32[2, 3].within(0, 4))])
def index_sample(x: Tensor, index: IntTensor) -> Tensor:
    """From each row, the elements that the index's row lists."""
    return x.with_shape((same_dim(x.dims[0], index.dims[0], "the numbers of rows"), index.dims[1]))


@index_sample.reference
def _index_sample_reference(xp: Xp, x: Array, index: Array) -> Array:
    return x[along_axis(xp, x, index, 1, wrap=False)]


@index_sample.gradient
def _index_sample_gradient(b: "Builder", dout: "Value", x_like: "Value", index: "Value") -> Gradients:
    return {"x": b.put_along_axis(b.full_like(x_like, 0), index, dout, axis=1, reduce="add", wrap=False)}


@op("pd.masked_select", syncs=True, samples=[sample(f32[3, 4], boolean[3, 4]), sample(i64[2, 1], boolean[3])])
def masked_select(x: Tensor, mask: BoolTensor) -> Tensor:
    broadcast(x.shape, mask.shape)
    return x.with_shape((None,))


@masked_select.reference
def _masked_select_reference(xp: Xp, x: Array, mask: Array) -> Array:
    x, mask = xp.broadcast_arrays(x, mask)
    return x[mask]


@masked_select.gradient
def _masked_select_gradient(b: "Builder", dout: "Value", x_like: "Value", mask: "Value") -> Gradients:
    return {"x": moved_back(b, dout, x_like, lambda x: b.masked_select(x, mask))}


@op("pd.multiplex", ranks={"index": 2}, samples=[sample([f32[3, 2], f32[3, 2]], i32[3, 1].within(0, 2))])
def multiplex(inputs: TensorList, index: IntTensor) -> Tensor:
    """Each row from the input that the index names for it."""
    dtype = same_dtype(*inputs)
    dims = same_shape([each.dims for each in inputs])
    require(dims, "a 0-D tensor has no rows")
    rows, _ = same_shape([index.dims, (None, 1)], "the shapes of the index and of a column")
    require(rows is None or dims[0] is None or rows <= dims[0], f"there are {rows} indices, but only {dims[0]} rows")
    return TensorType(dtype, (rows, *dims[1:]))


@multiplex.reference
def _multiplex_reference(xp: Xp, inputs: list[Array], index: Array) -> Array:
    return xp.stack(inputs)[positions(xp, index[:, 0], len(inputs), wrap=False), xp.arange(len(index))]


@multiplex.gradient
def _multiplex_gradient(b: "Builder", dout: "Value", inputs_like: list["Value"], index: "Value") -> Gradients:
    choices = b.reshape(index, [0] + [1] * (dout.tensor.rank - 1))
    return {"inputs": [b.where(b.equal(choices, choice), dout, 0) for choice in range(len(inputs_like))]}


@op("pd.shard_index", unranked=True, samples=[sample(i64[6, 1].within(0, 9), index_num=9, nshards=2, shard_id=1)])
def shard_index(input: IntTensor, *, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1) -> Tensor:
    """Each index within its shard, or `ignore_value` if it is in another."""
    require(index_num > 0 and 0 <= shard_id < nshards, f"there is no shard {shard_id} of {nshards} over {index_num}")
    return input.with_shape(input.shape)


@shard_index.reference
def _shard_index_reference(
    xp: Xp, input: Array, *, index_num: int, nshards: int, shard_id: int, ignore_value: int
) -> Array:
    check_indices(xp, input, 0, index_num)
    shard, within = divmod(input, -(-index_num // nshards))
    return xp.where(shard == shard_id, within, ignore_value)
