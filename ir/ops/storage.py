"""Ops that speak of memory. A tensor here is a value, so strides say which elements it has, not where they lie."""

from typing import TYPE_CHECKING

from newir.ir.rules.adjoints import Gradients, moved_back
from newir.ir.rules.shapes import new_shape, show
from newir.ir.samples import f32, i64, sample
from newir.ir.schema import op
from newir.ir.signature import IntArray, Ints, Tensor, Xp
from newir.ir.types import F32, I32, I64, Array, DType, TensorType
from newir.support.errors import require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


@op("pd.empty", samples=[sample([2, 3]), sample([], dtype=I32)])
def empty(shape: IntArray, *, dtype: DType = F32) -> Tensor:
    """Nothing is promised of the contents. They are zeros, so that a run repeats and shows no stale memory."""
    return TensorType(dtype, new_shape(shape.items))


@empty.decomposition
def _empty_decomposition(b: "Builder", shape: "Value", *, dtype: DType) -> "Value":
    return b.full_with_tensor(0, shape, dtype=dtype)


@op("pd.empty_like", unranked=True, samples=[sample(f32[2, 3]), sample(f32[0], dtype=I64)])
def empty_like(x: Tensor, *, dtype: DType | None = None) -> Tensor:
    return x.with_dtype(x.dtype if dtype is None else dtype)


@empty_like.decomposition
def _empty_like_decomposition(b: "Builder", x: "Value", *, dtype: DType | None) -> "Value":
    return b.full_like(x, 0, dtype=dtype)


@op("pd.empty_permuted", samples=[sample([2, 3, 4], physical_layout=[2, 0, 1])])
def empty_permuted(shape: IntArray, *, physical_layout: Ints, dtype: DType = F32) -> Tensor:
    """`physical_layout` lists the axes from the outermost in memory to the innermost."""
    dims = (None,) * len(physical_layout) if shape.items is None else shape.items
    valid = sorted(physical_layout) == list(range(len(dims)))
    require(valid, f"{list(physical_layout)} is not a permutation of the axes of {show(dims)}")
    return TensorType(dtype, new_shape(dims))


@empty_permuted.decomposition
def _empty_permuted_decomposition(b: "Builder", shape: "Value", *, physical_layout: Ints, dtype: DType) -> "Value":
    rank = len(physical_layout)
    stored = b.empty(b.gather(b.reshape(shape, [rank]), b.int_array(physical_layout), 0), dtype=dtype)
    return b.transpose(stored, perm=[physical_layout.index(axis) for axis in range(rank)])


def _span(dims: Ints, stride: Ints) -> int:
    """How many elements lie from the first of a view to its last."""
    new_shape(dims)
    require(len(stride) == len(dims), f"{show(dims)} needs a stride for each axis, got {show(stride)}")
    require(min(stride, default=0) >= 0, f"a stride cannot be negative, got {show(stride)}")
    return 0 if 0 in dims else 1 + sum((dim - 1) * step for dim, step in zip(dims, stride))


@op("pd.empty_strided", samples=[sample(shape=[2, 3], stride=[1, 4]), sample(shape=[0, 2], stride=[2, 1], dtype=I32)])
def empty_strided(*, shape: Ints, stride: Ints, dtype: DType = F32) -> Tensor:
    _span(shape, stride)
    return TensorType(dtype, shape)


@empty_strided.decomposition
def _empty_strided_decomposition(b: "Builder", *, shape: Ints, stride: Ints, dtype: DType) -> "Value":
    return b.as_strided(b.empty([_span(shape, stride)], dtype=dtype), dims=shape, stride=stride)


@op(
    "pd.as_strided",
    unranked=True,
    moves_data=True,
    samples=[sample(f32[3, 4], dims=[2, 5], stride=[1, 2], offset=8), sample(i64[2], dims=[3], stride=[0])],
)
def as_strided(input: Tensor, *, dims: Ints = (), stride: Ints = (), offset: int = 0) -> Tensor:
    """A view of the input's elements, taken in row order. As in Paddle, strides count elements and `offset` bytes."""
    assert input.dtype is not None
    first, odd_bytes = divmod(offset, input.dtype.itemsize)
    require(first >= 0 and not odd_bytes, f"the offset of {offset} bytes is not that of an element of {input}")
    span = _span(dims, stride)
    inside = span == 0 or input.size is None or first + span <= input.size
    require(inside, f"the view reaches element {first + span - 1}, but the input has only {input.size}")
    return input.with_shape(dims)


@as_strided.reference
def _as_strided_reference(xp: Xp, input: Array, *, dims: Ints, stride: Ints, offset: int) -> Array:
    # The stride of an axis that is never stepped along is unchecked, and may not fit in a machine word.
    steps = [step * input.itemsize if dim > 1 and 0 not in dims else 0 for dim, step in zip(dims, stride)]
    elements = xp.ascontiguousarray(input).ravel()  # CuPy's `ravel` alone may give a strided view
    return xp.lib.stride_tricks.as_strided(elements[offset // input.itemsize :], dims, steps).copy()


@as_strided.gradient
def _as_strided_gradient(
    b: "Builder", dout: "Value", input_like: "Value", *, dims: Ints, stride: Ints, offset: int
) -> Gradients:
    assert dout.tensor.dtype is not None
    offset = offset // dout.tensor.dtype.itemsize * I64.itemsize
    return {
        "input": moved_back(b, dout, input_like, lambda x: b.as_strided(x, dims=dims, stride=stride, offset=offset))
    }
