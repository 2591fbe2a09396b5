"""Constants, lists, and a program's traffic with the outside. The executor runs those that have no reference."""

from typing import Any

import numpy as np

from newir.ir.runtime.reference import Undefined
from newir.ir.samples import f32, i32, i64, sample
from newir.ir.schema import Effect, op
from newir.ir.signature import Anything, Ints, Tensor, TensorList, Xp
from newir.ir.types import I64, UNDEFINED, UNKNOWN, Array, DType, ListType, TensorType
from newir.support.errors import require

#: They give what the caller feeds.
INPUT_OPS = ("pd.data", "cf.saved")
PARAMETER_READS = ("builtin.get_parameter", "builtin.frozen_parameter")


def _declared(dtype: DType, shape: Ints | None) -> TensorType:
    return TensorType(dtype, None if shape is None else tuple(None if dim < 0 else dim for dim in shape))


@op("pd.data", effects=Effect.READS)
def data(*, name: str, shape: Ints | None, dtype: DType, place: str | None = None) -> Tensor:
    """An input. -1 is a dimension of any size; `place` is the device that the caller has it on, if that is known."""
    return _declared(dtype, shape)


@op("pd.fetch", effects=Effect.WRITES)
def fetch(x: Anything, *, name: str, col: int = 0) -> None:
    """An output."""


@op("builtin.shadow_output", effects=Effect.WRITES)
def shadow_output(x: Anything, *, name: str) -> None:
    """Keep a value under a name, for the caller or for a backward program."""


@op("builtin.get_parameter", effects=Effect.READS)
def get_parameter(*, name: str, shape: Ints | None, dtype: DType) -> Tensor:
    """The value that a parameter had when the run began."""
    return _declared(dtype, shape)


@op("builtin.frozen_parameter")
def frozen_parameter(*, name: str, shape: Ints | None, dtype: DType) -> Tensor:
    """A parameter that the program never writes. What is computed from it is kept until it is set from outside."""
    return _declared(dtype, shape)


@op("builtin.set_parameter", effects=Effect.WRITES)
def set_parameter(x: Tensor, *, name: str) -> None:
    """The value that a parameter has once the run has succeeded."""


@op("builtin.constant", samples=[sample(value=np.array([[1.5, np.nan]], "f4")), sample(value=np.array(True))])
def constant(*, value: np.ndarray) -> Tensor:
    return TensorType.of(value)


@constant.reference
def _constant_reference(xp: Xp, *, value: Array) -> Array:
    return value


@op("builtin.undefined")
def undefined() -> Anything:
    """Stands for a variable that has no value on this path."""
    return UNDEFINED


@undefined.reference
def _undefined_reference(xp: Xp) -> Any:
    return Undefined()


@op("builtin.combine")
def combine(*elements: Anything) -> Anything:
    """A list of tensors."""
    tensors = tuple(element for element in elements if isinstance(element, TensorType))
    require(len(tensors) == len(elements), "a list can hold only tensors")
    return ListType(tensors)


@combine.reference
def _combine_reference(xp: Xp, *elements: Array) -> list[Array]:
    return list(elements)


@op("builtin.slice")
def element(list: Anything, *, index: int) -> Tensor:
    """One tensor of a list."""
    require(isinstance(list, ListType), "the operand must be a list")
    assert isinstance(list, ListType)
    if list.elements is None:
        return UNKNOWN
    require(0 <= index < len(list.elements), f"a list of {len(list.elements)} has no element {index}")
    return list.elements[index]


@element.reference
def _element_reference(xp: Xp, elements: list[Array], *, index: int) -> Array:
    return elements[index]


@op("builtin.pack_ints", unranked=True, moves_data=True, host=True, samples=[sample([i32[1], i64[()]])])
def pack_ints(x: TensorList) -> Tensor:
    """A vector from one-element integer tensors: how a shape is put together."""
    for each in x:
        require(each.kind in "iu" and each.size in (1, None), f"expected a single integer, got {each}")
    return TensorType(I64, (len(x),))


@pack_ints.reference
def _pack_ints_reference(xp: Xp, x: list[Array]) -> Array:
    return [each.item() for each in x]


@op("pd.assign", unranked=True, moves_data=True, samples=[sample(f32[2, 3])])
def assign(x: Anything) -> Anything:
    return x


@assign.reference
def _assign_reference(xp: Xp, x: Any) -> Any:
    return x


assign.gradient(lambda b, dout: {"x": dout})
