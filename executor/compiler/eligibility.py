"""What generated kernels ask of an op, on any device. Fusion and lowering ask the same."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

from newir.ir.core import Operation, Value
from newir.ir.formulas import ELEMENT_TYPES, Expression, argument, cast, constant
from newir.ir.schema import OpDef, attribute_key
from newir.ir.types import F32, ArrayType, DType, ListType, TensorType, Type


def is_float32(type_: Type) -> bool:
    if isinstance(type_, ListType):
        return bool(type_.elements) and all(map(is_float32, type_.elements or ()))
    return isinstance(type_, TensorType) and type_.dtype is not None and type_.dtype == F32


def fits_buffer(type_: Type) -> bool:
    """Whether its rank is known, and its element type is one that kernels can hold."""
    if isinstance(type_, ListType):
        return bool(type_.elements) and all(map(fits_buffer, type_.elements or ()))
    return isinstance(type_, TensorType) and type_.shape is not None and type_.dtype in ELEMENT_TYPES


def fits_kernels(op: Operation) -> bool:
    """Whether enough is known of its operands and results for a rule. An op that fixes an operand's rank says it."""
    for slot, value in zip(op.definition.slots(len(op.operands)), op.operands):
        if value is None or isinstance(type_ := value.type, ArrayType):
            continue
        if slot.kind.host == "ints":
            fits = isinstance(type_, TensorType) and type_.size is not None
        elif isinstance(type_, TensorType) and (slot.name in op.definition.ranks or op.name == "pd.transpose"):
            fits = type_.dtype in ELEMENT_TYPES
        else:
            fits = fits_buffer(type_)
        if not fits:
            return False
    return all(isinstance(value.type, ArrayType) or fits_buffer(value.type) for value in op.results)


def only_first_is_used(op: Operation) -> bool:
    return not any(result.users for result in op.results[1:])


def takes_float32(op: Operation) -> bool:
    """Whether every tensor of data that it takes is float32, and so is its result."""
    data = [value for slot, value in zip(op.definition.operands, op.operands) if value and not slot.kind.host]
    return all(is_float32(value.type) or _holds_integers(value.type) for value in data) and is_float32(op.result.type)


def _holds_integers(type_: Type) -> bool:
    return isinstance(type_, TensorType) and type_.kind in "iu"


def is_image(value: Value) -> bool:
    """Whether it is known to have four dimensions."""
    return len(value.tensor.shape or ()) == 4


class Elementwise(NamedTuple):
    """The formula of an elementwise op, and the position among the op's operands of each input that it reads."""

    formula: Expression
    inputs: tuple[int, ...]


def formula_of(op: Operation) -> Elementwise | None:
    """A number that is read on the host is a literal of the formula, if it is known."""
    dtypes = [value.tensor.dtype if value and isinstance(value.type, TensorType) else None for value in op.operands]
    result = op.result.tensor.dtype
    if op.definition.element is None or not ELEMENT_TYPES.issuperset([*dtypes, result]):
        return None
    if op.name == "pd.increment" and op.result.tensor.size != 1:  # its type rule has more to check than a broadcast
        return None
    arguments: list[Expression] = []
    inputs: list[int] = []
    for position, (slot, value, dtype) in enumerate(zip(op.definition.slots(len(dtypes)), op.inputs, dtypes)):
        assert dtype is not None
        if slot.kind.host and value.tensor.item is not None:
            arguments.append(constant(value.tensor.item, dtype))
        else:
            arguments.append(argument(len(inputs), dtype))
            inputs.append(position)
    formula = _applied(op.definition, tuple(arguments), _Attributes(op.attrs), result)
    return None if formula is None else Elementwise(formula, tuple(inputs))


class _Attributes(dict[str, Any]):
    """As a key, in which 1, 1.0 and True differ."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(map(attribute_key, self.values())))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, dict) and [*map(attribute_key, self.values())] == [*map(attribute_key, other.values())]


@lru_cache(maxsize=1024)
def _applied(
    definition: OpDef, arguments: tuple[Expression, ...], attrs: _Attributes, dtype: DType
) -> Expression | None:
    assert definition.element is not None
    formula = definition.element(*arguments, **attrs)
    return None if formula is None else cast(formula, dtype)
