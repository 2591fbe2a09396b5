"""The steps in which tensors become buffers of the native interpreter, and buffers tensors."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from newir.executor.backends.cpu.recycling import allocator
from newir.executor.runtime.failures import ShapeFailure
from newir.executor.runtime.frame import Frame, Step
from newir.executor.runtime.steps import refusal
from newir.ir.core import Operation, Value
from newir.ir.runtime.reference import Undefined
from newir.ir.types import Array, BufferType, DType, Shape, TensorType, compatible
from newir.support.errors import FAILURES
from newir.support.limits import require_holdable

# In NumPy's C API, an array begins with the address of its elements. This reads it several times as fast as `.ctypes`.
_POINTER_AT, _DATA = ctypes.c_size_t.from_address, object.__basicsize__


class Slots(NamedTuple):
    """The registers of a buffer. A tensor's memory has no block, and a dense buffer no strides."""

    block: int | None
    address: int
    extents: list[int]
    strides: list[int] | None = None


def conformed(op: Operation, array: Array) -> Array:
    """What a `mem.import` can give kernels. They rely on its type, which nothing else has held the tensor to."""
    type_ = op.result.type
    assert isinstance(type_, BufferType)
    if not isinstance(array, np.ndarray):
        raise refusal(op, array, "an operand is not a tensor")
    if op.inputs[0].producer("mem.empty"):
        return array
    wanted = TensorType(type_.dtype, type_.shape)
    if not compatible(TensorType(array.dtype, array.shape), wanted):
        raise refusal(op, array, f"an operand must be a {wanted}")
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else np.array(array, order="C")


def address_of(array: Array) -> int:
    return _POINTER_AT(id(array) + _DATA).value


def importing(imports: Sequence[tuple[Operation, Slots]]) -> Step:
    made: list[tuple[Value, int]] = []
    given: list[tuple[Operation, Value, int, Shape, DType]] = []
    for op, slots in imports:
        source, type_ = op.inputs[0], op.result.type
        assert isinstance(type_, BufferType)
        if source.producer("mem.empty"):
            made.append((source, slots.address))
        else:
            given.append((op, source, slots.address, type_.shape, type_.dtype))

    def step(frame: Frame) -> None:
        registers = frame.registers
        for op, tensor, register, shape, dtype in given:
            array = frame[tensor]
            is_plain = type(array) is np.ndarray and array.shape == shape and array.dtype is dtype
            if not (is_plain and (flags := array.flags).c_contiguous and flags.aligned):
                if op.attrs["optional"] and isinstance(array, Undefined):
                    registers[register] = 0
                    continue
                array = frame[tensor] = conformed(op, array)
            registers[register] = _POINTER_AT(id(array) + _DATA).value
        for tensor, register in made:
            registers[register] = _POINTER_AT(id(frame[tensor]) + _DATA).value

    return step


def allocating(tensors: Sequence[tuple[Operation, Sequence[int]]], recycles: bool) -> Step:
    """For `mem.empty`, each with the registers of its extents."""
    fixed = [(op.result, op.result.tensor) for op, _ in tensors if None not in op.result.tensor.dims]
    makers = [(value, allocator(type_.dims, type_.dtype, recycles)) for value, type_ in fixed]  # type: ignore[arg-type]
    varying = [(op, extents) for op, extents in tensors if None in op.result.tensor.dims]

    def step(frame: Frame) -> None:
        for value, make in makers:
            frame[value] = make()
        for op, extents in varying:
            shape = tuple([frame.registers[register] for register in extents])
            try:
                require_holdable(shape, op.attrs["dtype"], "the result")
                frame[op.result] = allocator(shape, op.attrs["dtype"], recycles)()
            except FAILURES as error:
                raise ShapeFailure(op, frame.size_of, error) from error

    return step


def exporting(op: Operation, x: Slots) -> Step:
    dtype = op.result.tensor.dtype

    def step(frame: Frame) -> None:
        address = frame.registers[x.address]
        if not address:
            frame[op.result] = Undefined()
            return
        array = frame[op.result] = np.empty([frame.registers[register] for register in x.extents], dtype)
        ctypes.memmove(address_of(array), address, array.nbytes)

    return step
