"""The types of values. `None` stands for whatever is not known before the run."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from newir.support.errors import UnsupportedError

DType: TypeAlias = np.dtype[Any]
Dim: TypeAlias = int | None
Shape: TypeAlias = tuple[Dim, ...]
Array: TypeAlias = Any  # NumPy's or CuPy's

BOOL: DType = np.dtype("bool")
U8: DType = np.dtype("uint8")
I8: DType = np.dtype("int8")
U16: DType = np.dtype("uint16")
I16: DType = np.dtype("int16")
I32: DType = np.dtype("int32")
I64: DType = np.dtype("int64")
F16: DType = np.dtype("float16")
F32: DType = np.dtype("float32")
F64: DType = np.dtype("float64")

DTYPE_NAMES: dict[DType, str] = {BOOL: "bool"} | {
    np.dtype(f"{kind}{size}"): f"{kind}{size * 8}"
    for kind, sizes in {"i": (1, 2, 4, 8), "u": (1, 2, 4, 8), "f": (2, 4, 8), "c": (8, 16)}.items()
    for size in sizes
}

MAX_KNOWN = 16  # elements; enough for any shape, axis list or padding list


@dataclass(frozen=True, slots=True)
class TensorType:
    """A tensor. `shape` is None when even the rank is unknown."""

    dtype: DType | None
    shape: Shape | None
    #: The flattened contents of a small tensor, as far as they are known. Shape arithmetic is inferred through it.
    known: tuple[Any, ...] | None = field(default=None, compare=False)
    #: The device that holds it, in a program that has been lowered for a GPU.
    place: str | None = None

    @staticmethod
    def of(array: Array, *, contents: bool = True) -> TensorType:
        known = tuple(array.ravel().tolist()) if contents and array.size <= MAX_KNOWN else None
        return TensorType(array.dtype, array.shape, known)

    @property
    def dims(self) -> Shape:
        """The shape of a tensor whose rank is known, as it is in every type rule but an `unranked` one."""
        if self.shape is None:
            raise UnsupportedError("the rank of a tensor is not known before the run")
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def kind(self) -> str:
        """NumPy's letter for the element type: b, i, u, f or c."""
        return "?" if self.dtype is None else self.dtype.kind

    @property
    def size(self) -> Dim:
        return None if self.shape is None else product(self.shape)

    @property
    def contents(self) -> tuple[Any, ...] | None:
        """Every element, if every one is known."""
        return None if self.known is None or None in self.known else self.known

    @property
    def items(self) -> tuple[Any, ...] | None:
        """One entry for each element, None where it is unknown; None if their number is unknown too."""
        if self.known is not None:
            return self.known
        return None if self.size is None else (None,) * self.size

    @property
    def item(self) -> Any:
        """The only element, or None if it is unknown."""
        return self.known[0] if self.known else None

    def with_shape(self, shape: Iterable[Dim] | None) -> TensorType:
        return TensorType(self.dtype, None if shape is None else tuple(shape))

    def with_dtype(self, dtype: DType | None) -> TensorType:
        return TensorType(dtype, self.shape)

    def __str__(self) -> str:
        dims = ["*"] if self.shape is None else ["?" if dim is None else str(dim) for dim in self.shape]
        element = "any" if self.dtype is None else DTYPE_NAMES[self.dtype]
        return f"tensor<{'x'.join([*dims, element])}{f', {self.place}' if self.place else ''}>"


@dataclass(frozen=True, slots=True)
class ListType:
    """A fixed number of tensors, as `builtin.combine` makes."""

    elements: tuple[TensorType, ...] | None

    def __str__(self) -> str:
        return f"list<{'*' if self.elements is None else ', '.join(map(str, self.elements))}>"


@dataclass(frozen=True, slots=True)
class ArrayType:
    """A tensor array: any number of tensors, each of which fits `element`. That is None if it is sure to be empty."""

    element: TensorType | None

    def __str__(self) -> str:
        return f"array<{self.element or ''}>"


@dataclass(frozen=True, slots=True)
class UndefinedType:
    """A variable that has no value on this path."""

    def __str__(self) -> str:
        return "undefined"

    def __reduce__(self) -> str:
        return "UNDEFINED"  # there is only one


@dataclass(frozen=True, slots=True)
class SizeType:
    """In the kernel dialect, a 64-bit integer in a register: a size, an index or a condition."""

    #: Its value, if it is a constant.
    known: int | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return "size"


@dataclass(frozen=True, slots=True)
class BufferType:
    """In the kernel dialect, typed memory on the program's device, or a strided view of some."""

    dtype: DType
    shape: Shape

    def __str__(self) -> str:
        return str(TensorType(self.dtype, self.shape)).replace("tensor", "buffer")


Type: TypeAlias = TensorType | ListType | ArrayType | UndefinedType | SizeType | BufferType

UNKNOWN = TensorType(None, None)
UNDEFINED = UndefinedType()
SIZE = SizeType()


def new_array(data: Any) -> Array:
    """A dense copy, in which Python's integers are int64 on every system. NumPy 1 makes them int32 on Windows."""
    array = np.array(data, order="C")
    return array.astype(I64) if array.dtype == I32 == np.dtype(int) and _holds_integer(data) else array


def _holds_integer(data: object) -> bool:
    if isinstance(data, (list, tuple)):
        return any(map(_holds_integer, data))
    return isinstance(data, (int, range)) and not isinstance(data, bool)


def product(dims: Sequence[Dim]) -> Dim:
    if None in dims:
        return 0 if 0 in dims else None
    return math.prod(dims)  # type: ignore[arg-type]


def is_vague(type_: Type) -> bool:
    """Whether the element type or the rank of a tensor, or of one in a list, is unknown."""
    if isinstance(type_, ListType):
        return type_.elements is None or any(map(is_vague, type_.elements))
    return isinstance(type_, TensorType) and (type_.dtype is None or type_.shape is None)


def compatible(a: Type, b: Type) -> bool:
    """Whether one value could have both types."""
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        if a.dtype is not None and b.dtype is not None and a.dtype != b.dtype:
            return False
        if a.shape is None or b.shape is None or a.shape == b.shape:
            return True
        return len(a.shape) == len(b.shape) and all(x is None or y is None or x == y for x, y in zip(a.shape, b.shape))
    if isinstance(a, BufferType) and isinstance(b, BufferType):
        return compatible(TensorType(a.dtype, a.shape), TensorType(b.dtype, b.shape))
    if isinstance(a, ListType) and isinstance(b, ListType):
        if a.elements is None or b.elements is None:
            return True
        return len(a.elements) == len(b.elements) and all(map(compatible, a.elements, b.elements))
    if isinstance(a, ArrayType) and isinstance(b, ArrayType):
        return a.element is None or b.element is None or compatible(a.element, b.element)
    return a == b


def join_tensors(a: TensorType, b: TensorType) -> TensorType:
    """What is known of a tensor that has either type."""
    dtype = a.dtype if b.dtype is not None and a.dtype is not None and a.dtype == b.dtype else None
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return TensorType(dtype, None)
    return TensorType(dtype, tuple(x if x == y else None for x, y in zip(a.shape, b.shape)))


def join(a: Type, b: Type) -> Type | None:
    """The type of a value that comes from either of two paths, or None if there is no such type."""
    if isinstance(a, UndefinedType):
        return b if isinstance(b, UndefinedType) else join(b, b)
    if isinstance(b, UndefinedType):
        return join(a, a)
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        return join_tensors(a, b)
    if isinstance(a, ArrayType) and isinstance(b, ArrayType):
        first, second = a.element or b.element, b.element or a.element
        return ArrayType(first and second and join_tensors(first, second))
    return None


def placed(type_: Type, place: str | None) -> Type:
    if isinstance(type_, TensorType):
        return TensorType(type_.dtype, type_.shape, type_.known, place)
    if isinstance(type_, ListType) and type_.elements is not None:
        return ListType(tuple(replace(element, place=place) for element in type_.elements))
    if isinstance(type_, ArrayType) and type_.element is not None:
        return ArrayType(replace(type_.element, place=place))
    return type_


def has_shape(extents: tuple[int, ...], shape: Shape) -> bool:
    """Whether an array's extents are those that a type knows. Every run asks, so it is a plain loop."""
    if extents == shape or len(extents) != len(shape):
        return extents == shape
    for extent, known in zip(extents, shape):  # noqa: SIM110
        if known is not None and extent != known:
            return False
    return True
