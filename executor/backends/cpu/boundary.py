"""The steps in which tensors become buffers of the native interpreter and buffers tensors, and those of its frame."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import numpy as np

from newir.executor.backends.cpu.encoded import Slots
from newir.executor.backends.cpu.recycling import allocator
from newir.executor.runtime.failures import ShapeFailure
from newir.executor.runtime.frame import Frame, Step
from newir.executor.runtime.size_steps import refusal
from newir.ir.core import Operation, Value
from newir.ir.runtime.reference import Undefined
from newir.ir.types import Array, BufferType, DType, Shape, TensorType, compatible, has_shape
from newir.support.errors import FAILURES
from newir.support.limits import require_holdable


class _ArrayInterface(ctypes.Structure):
    """The start of what NumPy's `__array_struct__` points to."""

    _fields_ = (
        ("two", ctypes.c_int),
        ("rank", ctypes.c_int),
        ("kind", ctypes.c_char),
        ("element_bytes", ctypes.c_int),
        ("flags", ctypes.c_int),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("data", ctypes.c_size_t),
    )


_opened = ctypes.PYFUNCTYPE(ctypes.POINTER(_ArrayInterface), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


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
    """Of its first element. This takes half the time of `array.ctypes.data`, and a training step asks hundreds."""
    capsule = array.__array_struct__
    address: int = _opened(capsule, None)[0].data
    return address


def importing(imports: Sequence[tuple[Operation, Slots]]) -> Step:
    made: list[tuple[Value, int]] = []
    given: list[tuple[Operation, Value, int, Shape, DType]] = []
    for op, slots in imports:
        source = op.inputs[0]
        type_ = op.result.type
        assert isinstance(type_, BufferType)
        if source.producer("mem.empty"):
            made.append((source, slots.address))
        else:
            given.append((op, source, slots.address, type_.shape, type_.dtype))

    def step(frame: Frame) -> None:
        registers = frame.registers
        for op, tensor, register, shape, dtype in given:
            array = frame[tensor]
            is_plain = type(array) is np.ndarray and array.dtype is dtype and has_shape(array.shape, shape)
            if not (is_plain and (flags := array.flags).c_contiguous and flags.aligned):
                if op.attrs["optional"] and isinstance(array, Undefined):
                    registers[register] = 0
                    continue
                array = frame[tensor] = conformed(op, array)
            registers[register] = address_of(array)
        for tensor, register in made:
            registers[register] = address_of(frame[tensor])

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


def releasing(values: Sequence[Value]) -> Step:
    def release(frame: Frame) -> None:
        for value in values:
            if value in frame:
                del frame[value]

    return release


def assigning(targets: Sequence[Value], sources: Sequence[Value]) -> Step:
    return lambda frame: frame.update(zip(targets, [frame[source] for source in sources]))


def store_size(frame: Frame, value: Value, size: int) -> None:
    assert frame.register_of is not None
    frame.registers[frame.register_of[value]] = size
