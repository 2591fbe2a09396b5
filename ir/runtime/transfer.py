"""Move run-time values between the host and a GPU."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from newir.ir.core import Operation
from newir.ir.runtime.reference import Tensors, Undefined
from newir.ir.types import ArrayType, ListType, TensorType, Type

if TYPE_CHECKING:
    from newir.ir.schema import OpDef, Operand
    from newir.ir.signature import Xp

HOST = "cpu"
#: They read a size, which the host knows wherever the tensor is.
SIZE_OPS = ("pd.shape", "pd.shape64", "pd.numel", "pd.array_length")


def is_on_gpu(value: Any) -> bool:
    """Whether it is one of CuPy's arrays."""
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def is_tensor(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_on_gpu(value)


def place_of(value: Any) -> str:
    return f"gpu:{value.device.id}" if is_on_gpu(value) else HOST


def moved(xp: Xp, value: Any) -> Any:
    """The value on the host if `xp` is NumPy, and otherwise on the current GPU. It is copied only if need be."""
    if isinstance(value, np.ndarray):
        return value if xp is np else xp.asarray(value, order="C")
    if isinstance(value, Tensors):
        return Tensors(moved(xp, value.places()))
    if isinstance(value, list):
        return [moved(xp, element) for element in value]
    if value is None or isinstance(value, Undefined):
        return value
    if is_on_gpu(value) and xp is np:
        return value.get()
    if is_on_gpu(value) and value.device.id != xp.cuda.runtime.getDevice():
        # CuPy copies only dense arrays between GPUs, and the copy does not wait for the GPU that it reads.
        with value.device as source:
            value = xp.asarray(value, order="C")
            source.synchronize()
    return xp.asarray(value)


def to_host(value: Any) -> Any:
    return moved(np, value)


def reading(definition: OpDef, slot: Operand) -> Literal["shape", "host", "data"]:
    """How an op reads an operand: its shape, wherever it is; its contents on the host; or them where the op runs."""
    if slot.name in definition.shape_only or definition.name in SIZE_OPS:
        return "shape"
    return "host" if definition.host or slot.kind.host or slot.name in definition.on_host else "data"


def device_of(op: Operation) -> str:
    """Where an op of a lowered program runs: where its results are, or else its operands."""
    if op.definition.host:
        return HOST
    for value in (*op.results, *op.inputs):
        if place := _first_place(value.type):
            return place
    return HOST


def _first_place(type_: Type) -> str | None:
    if isinstance(type_, ListType):
        return _first_place(type_.elements[0]) if type_.elements else None
    if isinstance(type_, ArrayType):
        return type_.element.place if type_.element else None
    return type_.place if isinstance(type_, TensorType) else None
