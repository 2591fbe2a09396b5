"""Run an op's reference on arrays, held to its type rule."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

from newir.ir.types import UNDEFINED, UNKNOWN, Array, ArrayType, ListType, TensorType, Type, compatible
from newir.support.errors import OpError
from newir.support.limits import require_countable

if TYPE_CHECKING:
    from newir.ir.schema import OpDef, Operand
    from newir.ir.signature import Xp


class Undefined:
    """The run-time value of a variable that has none. A kernel that looks at it gets an error."""

    @property
    def shape(self) -> NoReturn:
        raise OpError("a variable has no value on the path that this run took")

    dtype = ndim = size = flags = __array_interface__ = shape


class Tensors:
    """The run-time value of a tensor array; a plain list is that of a list type. None marks a place never written.

    It never changes. Arrays that grew from one another are prefixes of one list, so that to append copies nothing.
    """

    __slots__ = ("_items", "_length")

    def __init__(self, items: list[Any]) -> None:
        self._items = items
        self._length = len(items)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Any:
        if not 0 <= index < self._length:
            raise OpError(f"a tensor array of length {self._length} has no element {index}")
        if self._items[index] is None:
            raise OpError(f"element {index} of the tensor array was never written")
        return self._items[index]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(self._length))

    def places(self) -> list[Any]:
        return self._items[: self._length]

    def with_element(self, index: int, tensor: Any) -> Tensors:
        require_countable(index - self._length, "places skipped in a tensor array")
        appends = index >= self._length == len(self._items) > 0
        items = self._items if appends else self.places()
        items += [None] * (index + 1 - len(items))
        items[index] = tensor
        return Tensors(items)


#: What a variable holds while a program runs: a tensor, a list of them, a tensor array, or nothing.
RunValue: TypeAlias = Array | list[Array] | Tensors | Undefined


def type_of(value: Any, *, contents: bool = False) -> Type:
    if isinstance(value, Tensors):
        return ArrayType(UNKNOWN)
    if isinstance(value, list):
        return ListType(tuple([TensorType.of(element, contents=contents) for element in value]))
    return UNDEFINED if isinstance(value, Undefined) else TensorType.of(value, contents=contents)


def host_value(slot: Operand, array: Any) -> Any:
    """What a reference or a kernel receives for an operand."""
    if slot.kind.host is None or array is None:
        return array
    return array.item() if slot.kind.host == "scalar" else tuple(array.ravel().tolist())


def operand_type(slot: Operand, value: Any, *, contents: bool = False) -> Type | None:
    """The exact type of an operand, with its contents if the op reads it on the host."""
    if value is None:
        return None
    if slot.kind.host and isinstance(value, np.ndarray):
        return TensorType(value.dtype, value.shape, tuple(value.ravel().tolist()))
    return type_of(value, contents=contents)


class Reference:
    """An op with its attributes, callable on arrays. It reruns the type rule whenever the operands' types change."""

    __slots__ = ("_attrs", "_checked", "_definition", "_slots", "_xp")

    def __init__(self, definition: OpDef, attrs: Mapping[str, Any], operand_count: int, xp: Xp = np) -> None:
        self._definition = definition
        self._attrs = attrs
        self._xp = xp
        self._slots = definition.slots(operand_count)
        self._checked: tuple[Any, tuple[Type, ...]] = (None, ())

    def __call__(self, operands: Sequence[Any]) -> list[Any]:
        definition = self._definition
        assert definition.compute is not None, f"{definition.name} has only a decomposition"
        key = [*map(signature_of, self._slots, operands)]
        seen, types = self._checked
        if key != seen:
            types = definition.infer([*map(operand_type, self._slots, operands)], self._attrs)
            self._checked = key, types
        found = definition.compute(self._xp, *map(host_value, self._slots, operands), **self._attrs)
        if definition.single:
            return [self._conform(found, types[0])]
        return [self._conform(*pair) for pair in zip(found or (), types, strict=True)]

    def _conform(self, value: Any, type_: Type) -> Any:
        if isinstance(type_, ListType):
            elements = type_.elements or [UNKNOWN] * len(value)
            return [self._conform(*pair) for pair in zip(value, elements, strict=True)]
        if not isinstance(type_, TensorType) or isinstance(value, (Tensors, Undefined)):
            return value
        array = self._xp.asarray(value, type_.dtype)
        if array.shape != type_.shape and not compatible(type_of(array), type_):
            raise OpError(f"the result is a {type_of(array)}, but its operands imply {type_}")
        return array


def signature_of(slot: Operand, value: Any) -> Any:
    """What a type rule can see of an operand, in a form that is quick to compare."""
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes() if slot.kind.host else None
    if hasattr(value, "device"):  # on a GPU
        return value.shape, value.dtype
    return None if value is None else type_of(value)
