"""Tensor arrays. An array is a value: an op that Paddle runs in place gives a new one."""

from newir.ir.rules.shapes import axis_in, same_shape, with_dim
from newir.ir.runtime.reference import Tensors
from newir.ir.schema import Effect, op
from newir.ir.signature import Anything, IntArray, Ints, Scalar, Tensor, TensorArray, Xp
from newir.ir.types import F32, I32, I64, Array, ArrayType, DType, TensorType, join_tensors
from newir.support.errors import OpError, require


def _element(array: ArrayType) -> TensorType:
    if array.element is None:
        raise OpError("the tensor array is empty")
    return array.element


def _check_index(i: TensorType) -> None:
    require(i.kind in "iu?", f"the index must be an integer, got {i}")


# Not pure, so that no array is computed once and then shared between runs, which would all append to its list.
@op("pd.create_array", effects=Effect.READS)
def create_array(*, dtype: DType = F32) -> TensorArray:
    """An empty array. `dtype` binds nothing: exporters write float32 for every Python list."""
    return ArrayType(None)


@create_array.reference
def _create_array_reference(xp: Xp, *, dtype: DType) -> Tensors:
    return Tensors([])


@op("pd.create_array_like")
def create_array_like(input: TensorArray, *, val: float = 0.0) -> TensorArray:
    return input


@create_array_like.reference
def _create_array_like_reference(xp: Xp, input: Tensors, *, val: float) -> Tensors:
    return Tensors([xp.full_like(x, val) for x in input])


@op("pd.array_length")
def array_length(x: TensorArray) -> Tensor:
    return TensorType(I64, (1,))


@array_length.reference
def _array_length_reference(xp: Xp, x: Tensors) -> Array:
    return [len(x)]


@op("pd.array_write_")
def array_write(array: TensorArray, x: Anything, i: Scalar) -> TensorArray:
    """The array with `x` at position `i`, grown as far as need be."""
    _check_index(i)
    if not isinstance(x, TensorType):
        raise OpError(f"x must be a tensor, got {x}")
    return ArrayType(join_tensors(array.element or x, x))


@array_write.reference
def _array_write_reference(xp: Xp, array: Tensors, x: Array, i: int) -> Tensors:
    require(i >= 0, f"the index cannot be negative, got {i}")
    return array.with_element(i, x)


@op("pd.array_read")
def array_read(array: TensorArray, i: Scalar) -> Tensor:
    _check_index(i)
    return _element(array)


@array_read.reference
def _array_read_reference(xp: Xp, array: Tensors, i: int) -> Array:
    return array[i]


@op("pd.array_pop")
def array_pop(input: TensorArray, *, index: int = -1) -> tuple[TensorArray, Tensor]:
    """The array without one element, and that element."""
    return input, _element(input)


@array_pop.reference
def _array_pop_reference(xp: Xp, input: Tensors, *, index: int) -> tuple[Tensors, Array]:
    popped = input[index + len(input) if index < 0 else index]
    rest = input.places()
    del rest[index]
    return Tensors(rest), popped


@op("pd.slice_array")
def slice_array(input: TensorArray, starts: IntArray, ends: IntArray) -> TensorArray:
    """Python's slice, but that -1 to 0 is the last element."""
    require(starts.size in (1, None) and ends.size in (1, None), "a tensor array has one axis")
    return input


@slice_array.reference
def _slice_array_reference(xp: Xp, input: Tensors, starts: Ints, ends: Ints) -> Tensors:
    return Tensors(input.places()[starts[0] : None if (*starts, *ends) == (-1, 0) else ends[0]])


@op("pd.slice_array_dense")
def slice_array_dense(input: TensorArray, starts: IntArray) -> Tensor:
    """One element. A negative position counts from the end, and stops at the first."""
    require(starts.size in (1, None), "a tensor array has one axis")
    return _element(input)


@slice_array_dense.reference
def _slice_array_dense_reference(xp: Xp, input: Tensors, starts: Ints) -> Array:
    return input[max(starts[0] + len(input), 0) if starts[0] < 0 else starts[0]]


@op("builtin.strided_slice_array")
def strided_slice_array(
    input: TensorArray, starts: IntArray, ends: IntArray, strides: IntArray, *, open_end: bool = False
) -> TensorArray:
    """Python's slice. With `open_end`, one that goes backwards takes the first element just when its end is -1."""
    require(all(each.size in (1, None) for each in (starts, ends, strides)), "a tensor array has one axis")
    require(strides.item != 0, "the stride cannot be 0")
    return input


@strided_slice_array.reference
def _strided_slice_array_reference(
    xp: Xp, input: Tensors, starts: Ints, ends: Ints, strides: Ints, *, open_end: bool
) -> Tensors:
    (start,) = starts
    (end,) = ends
    (stride,) = strides
    first = -len(input)
    if open_end and stride < 0:
        start, end = max(start, first), first - 1 if end == -1 else max(end, first)
    return Tensors(input.places()[start:end:stride])


@op("pd.array_to_tensor")
def array_to_tensor(x: TensorArray, *, axis: int = 0, use_stack: bool = False) -> tuple[Tensor, Tensor]:
    """The elements concatenated or stacked, and the size of each along `axis` (1 if it has no such axis)."""
    element = _element(x)
    sizes = TensorType(I32, (None,))
    if element.shape is None:
        return element, sizes
    if use_stack:
        along = axis_in(axis, element.rank + 1)
        return element.with_shape((*element.dims[:along], None, *element.dims[along:])), sizes
    require(element.rank > 0, "0-D tensors cannot be concatenated")
    return element.with_shape(with_dim(element.dims, axis_in(axis, element.rank), None)), sizes


@array_to_tensor.reference
def _array_to_tensor_reference(xp: Xp, x: Tensors, *, axis: int, use_stack: bool) -> tuple[Array, Array]:
    parts = list(x)
    require(parts, "the tensor array is empty")
    require(len({part.dtype for part in parts}) == 1, "the tensors in the array have different element types")
    if use_stack:
        same_shape([part.shape for part in parts])
    whole = xp.stack(parts, axis) if use_stack else xp.concatenate(parts, axis)
    return whole, [part.shape[axis] if -part.ndim <= axis < part.ndim else 1 for part in parts]
