"""What generated kernels ask of an op, on any device. Fusion and both tables of kernels ask the same."""

from __future__ import annotations

from newir.ir.core import Operation, Value
from newir.ir.types import F32, ListType, TensorType, Type


def is_float32(type_: Type) -> bool:
    if isinstance(type_, ListType):
        return bool(type_.elements) and all(map(is_float32, type_.elements or ()))
    return isinstance(type_, TensorType) and type_.dtype is not None and type_.dtype == F32


def only_first_is_used(op: Operation) -> bool:
    return not any(result.users for result in op.results[1:])


def host_operands(op: Operation) -> list[Value]:
    """The operands that planning reads: sizes, axes, and anything else that is not float32 data."""
    pairs = zip(op.definition.slots(len(op.operands)), op.operands)
    return [value for slot, value in pairs if value is not None and (slot.kind.host or not is_float32(value.type))]


def is_image(value: Value) -> bool:
    """Whether it is known to have four dimensions."""
    return len(value.tensor.shape or ()) == 4


def gives_an_image(op: Operation) -> bool:
    return is_image(op.result)


def pools_channels_last(op: Operation) -> bool:
    return gives_an_image(op) and op.attrs["data_format"] == "NHWC" and op.attrs["pooling_type"] != "lp"
