"""What the gradients of control flow are made of: tapes, and gradients that may turn out to have no value.

A gradient that is undefined counts as zeros, whose shape then need not be known. The gradient of a tensor array is an
array in which a place that was never written counts likewise.
"""

from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np

from newir.ir.ops import arrays
from newir.ir.ops.control import joined
from newir.ir.rules.adjoints import Gradients
from newir.ir.runtime.reference import Tensors, Undefined
from newir.ir.schema import Effect, op
from newir.ir.signature import Anything, IntArray, Ints, Scalar, Tensor, TensorArray, Xp
from newir.ir.types import (
    I64,
    UNKNOWN,
    Array,
    ArrayType,
    DType,
    ListType,
    TensorType,
    UndefinedType,
    compatible,
    join_tensors,
)
from newir.support.errors import OpError, require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


@op("cf.push")
def push(tape: TensorArray, x: Anything) -> TensorArray:
    """Append a tensor, an array or an undefined value. A tape's type is that of the tensors in it, at any depth."""
    if isinstance(x, ListType):
        raise OpError("a tape cannot hold a list")
    element = x.element if isinstance(x, ArrayType) else x
    return ArrayType(join_tensors(tape.element or element, element)) if isinstance(element, TensorType) else tape


@push.reference
def _push_reference(xp: Xp, tape: Tensors, x: Any) -> Tensors:
    return tape.with_element(len(tape), x)


@op("cf.peek")
def peek(tape: TensorArray, i: Scalar, *, nested: bool = False) -> Anything:
    """An entry of a tape: an array if `nested`, and otherwise a tensor."""
    return tape if nested else tape.element or UNKNOWN


@peek.reference
def _peek_reference(xp: Xp, tape: Tensors, i: int, *, nested: bool) -> Any:
    return tape[i]


@op("cf.saved", effects=Effect.READS)
def saved(*, name: str, shape: Ints | None, dtype: DType | None, array: bool = False) -> Anything:
    """An input of a backward program that `pd.data` cannot declare: a tape, or a tensor of any element type."""
    tensor = TensorType(dtype, None if shape is None else tuple(None if dim < 0 else dim for dim in shape))
    return ArrayType(tensor) if array else tensor


@op("cf.accumulate")
def accumulate(x: Anything, y: Anything) -> Anything:
    """The sum of two gradients of one value, either of which may be undefined."""
    require(UndefinedType in (type(x), type(y)) or compatible(x, y), f"cannot add the gradients {x} and {y}")
    return y.with_shape(y.shape) if isinstance(y, TensorType) and y.shape is not None else joined([x], [y])[0]


@accumulate.reference
def _sum(xp: Xp, x: Any, y: Any) -> Any:
    if x is None or y is None:
        return y if x is None else x
    if isinstance(x, Undefined) or isinstance(y, Undefined):
        return y if isinstance(x, Undefined) else x
    if isinstance(x, Tensors):
        return Tensors([_sum(xp, *pair) for pair in zip_longest(x.places(), y.places())])
    return x + y


@op("cf.overlay")
def overlay(first: TensorArray, second: TensorArray) -> TensorArray:
    """The elements of the first array and, at the places that it never wrote, those of the second."""
    element = first.element or second.element
    other = second.element or first.element
    return ArrayType(element and other and join_tensors(element, other))


@overlay.reference
def _overlay(xp: Xp, first: Tensors, second: Tensors) -> Tensors:
    return Tensors([other if own is None else own for own, other in zip_longest(first.places(), second.places())])


@op("cf.take_gradient")
def take_gradient(array: TensorArray, i: Scalar) -> tuple[TensorArray, Tensor]:
    """The gradient of an array with that of one element taken out, and that, which may be undefined."""
    return array, array.element or UNKNOWN


@take_gradient.reference
def _take_gradient_reference(xp: Xp, array: Tensors, i: int) -> tuple[Tensors, Any]:
    places = array.places()
    if i >= len(places) or places[i] is None:
        return array, Undefined()
    return Tensors([*places[:i], None, *places[i + 1 :]]), places[i]


@op("cf.split_gradient", unranked=True)
def split_gradient(x: Tensor, sizes: IntArray, *, axis: int, use_stack: bool) -> TensorArray:
    """The inverse of `pd.array_to_tensor`."""
    if x.shape is None:
        return ArrayType(x.with_shape(None))
    along = axis % x.rank
    return ArrayType(x.with_shape([*x.dims[:along], *([] if use_stack else [None]), *x.dims[along + 1 :]]))


@split_gradient.reference
def _split_gradient_reference(xp: Xp, x: Array, sizes: Ints, *, axis: int, use_stack: bool) -> Tensors:
    return Tensors([*xp.moveaxis(x, axis, 0)] if use_stack else xp.split(x, np.cumsum(sizes)[:-1].tolist(), axis))


@op("cf.positions")
def positions(array: TensorArray) -> TensorArray:
    """Each element's position. An op that moves elements about shows, on this, where each came from."""
    return ArrayType(TensorType(I64, ()))


@positions.reference
def _positions_reference(xp: Xp, array: Tensors) -> Tensors:
    return Tensors([xp.asarray(index, I64) for index in range(len(array))])


@op("cf.place_gradient", syncs=True)
def place_gradient(array: TensorArray, positions: TensorArray) -> TensorArray:
    """The gradient of an array, with each element put back at the position that it came from."""
    return array


@place_gradient.reference
def _place_gradient_reference(xp: Xp, array: Tensors, positions: Tensors) -> Tensors:
    placed = dict(zip(map(int, positions), array.places()))
    return Tensors([placed.get(index) for index in range(max(placed, default=-1) + 1)])


@arrays.slice_array.gradient
def _slice_array_gradient(b: "Builder", dout: "Value", input: "Value", starts: "Value", ends: "Value") -> Gradients:
    return {"input": b.call("cf.place_gradient", dout, b.slice_array(b.call("cf.positions", input), starts, ends))}


@arrays.strided_slice_array.gradient
def _strided_slice_array_gradient(
    b: "Builder", dout: "Value", input: "Value", starts: "Value", ends: "Value", strides: "Value"
) -> Gradients:
    origins = b.strided_slice_array(b.call("cf.positions", input), starts, ends, strides)
    return {"input": b.call("cf.place_gradient", dout, origins)}


@arrays.array_pop.gradient_with("rest", "popped")
def _array_pop_gradient(b: "Builder", drest: "Value", dpopped: "Value", input: "Value", *, index: int) -> Gradients:
    origins, i = b.call("pd.array_pop", b.call("cf.positions", input), index=index)
    return {"input": b.array_write_(b.call("cf.place_gradient", drest, origins), dpopped, i)}


@arrays.array_write.gradient
def _array_write_gradient(b: "Builder", dout: "Value", x_like: "Value", i: "Value") -> Gradients:
    rest, taken = b.call("cf.take_gradient", dout, i)
    return {"array": rest, "x": b.call("cf.accumulate", taken, b.full_like(x_like, 0))}


@arrays.array_read.gradient
def _array_read_gradient(b: "Builder", dout: "Value", i: "Value") -> Gradients:
    return {"array": b.array_write_(b.create_array(), dout, i)}


@arrays.slice_array_dense.gradient
def _slice_array_dense_gradient(b: "Builder", dout: "Value", input: "Value", starts: "Value") -> Gradients:
    i = b.slice_array_dense(b.call("cf.positions", input), starts)
    return {"input": b.array_write_(b.create_array(), dout, i)}


@arrays.array_to_tensor.gradient_with("out", "sizes")
def _array_to_tensor_gradient(b: "Builder", dout: "Value", sizes: "Value", **attrs: Any) -> Gradients:
    return {"x": b.call("cf.split_gradient", dout, sizes, **attrs)}


arrays.create_array_like.no_gradient()
