"""The ops of the kernel dialect as steps in Python, for a GPU. At batch 1 it waits for Python, so they do little."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from newir.executor.dialect import settings_of
from newir.executor.runtime.failures import ShapeFailure
from newir.executor.runtime.frame import Frame, Step
from newir.executor.runtime.recent import Recent
from newir.executor.runtime.size_steps import check_message, refusal, size_step
from newir.ir.core import Operation, Value
from newir.ir.runtime.checks import refuse_any
from newir.ir.runtime.reference import Undefined
from newir.ir.signature import Xp
from newir.ir.types import Array, BufferType, TensorType, compatible
from newir.kernels import sizes
from newir.kernels.emitter import KERNELS
from newir.kernels.gpu.plan import Plan, Planner
from newir.kernels.gpu.scalars import FAULTS
from newir.kernels.gpu.source import View
from newir.support.errors import FAILURES, OpError
from newir.support.limits import LIMITS, require_holdable

_PLANS = 32  # sets of shapes that a launch keeps its grids for

_ARITHMETIC: dict[str, Callable[..., object]] = {
    "size.add": operator.add,
    "size.subtract": operator.sub,
    "size.multiply": operator.mul,
    "size.floor_divide": sizes.floor_divide,
    "size.min": min,
    "size.max": max,
    "size.equal": lambda a, b: int(a == b),
    "size.not_equal": lambda a, b: int(a != b),
    "size.less": lambda a, b: int(a < b),
    "size.select": lambda condition, a, b: a if condition else b,
    "size.limit": lambda: LIMITS["tensor_bytes"],
}


class _Buffer(NamedTuple):
    """The run-time value of a buffer: a view of a dense array, which it keeps alive."""

    array: Array
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None


def dialect_step(xp: Xp, op: Operation) -> Step:
    operands = op.inputs
    if op.name in _ARITHMETIC:
        function, result = _ARITHMETIC[op.name], op.result
        return lambda frame: frame.__setitem__(result, function(*[frame[value] for value in operands]))
    if op.name in _STEPS:
        return _STEPS[op.name](xp, op)
    if op.name.startswith("size."):
        return size_step(op, Frame.__setitem__)
    raise OpError(f"a GPU's interpreter cannot run {op.name}")


def _constant(xp: Xp, op: Operation) -> Step:
    result, value = op.result, op.attrs["value"]
    return lambda frame: frame.__setitem__(result, value)


def _check(xp: Xp, op: Operation) -> Step:
    condition = op.inputs[0]

    def step(frame: Frame) -> None:
        if not frame[condition]:
            raise ShapeFailure(op, frame.size_of, check_message(op, frame.size_of))

    return step


def _alloc(xp: Xp, op: Operation) -> Step:
    extents, dtype, result = op.inputs, op.attrs["dtype"], op.result

    def step(frame: Frame) -> None:
        shape = tuple([frame[extent] for extent in extents])
        try:
            require_holdable(shape, dtype, "the result")
            frame[result] = _Buffer(xp.empty(shape, dtype), 0, shape, None)
        except FAILURES as error:
            raise ShapeFailure(op, frame.size_of, error) from error

    return step


def _view(xp: Xp, op: Operation) -> Step:
    base, *others = op.inputs
    rank, result = len(others) // 2, op.result

    def step(frame: Frame) -> None:
        offset, *rest = [frame[value] for value in others]
        frame[result] = _Buffer(frame[base].array, offset, tuple(rest[:rank]), tuple(rest[rank:]))

    return step


def _import(xp: Xp, op: Operation) -> Step:
    tensor, result, type_ = op.inputs[0], op.result, op.result.type
    assert isinstance(type_, BufferType)
    wanted = TensorType(type_.dtype, type_.shape)

    def step(frame: Frame) -> None:
        array = frame[tensor]
        if isinstance(array, Undefined) and op.attrs["optional"]:
            frame[result] = array
            return
        if not isinstance(array, xp.ndarray) or not compatible(TensorType(array.dtype, array.shape), wanted):
            raise refusal(op, array, f"an operand must be a {wanted}")
        frame[result] = _Buffer(array if array.flags.c_contiguous else array.copy(), 0, array.shape, None)

    return step


def _export(xp: Xp, op: Operation) -> Step:
    def step(frame: Frame) -> None:
        array, offset, shape, _ = frame[op.inputs[0]]
        is_whole = array.shape == shape and not offset
        frame[op.result] = array if is_whole else array.ravel()[offset : offset + math.prod(shape)].reshape(shape)

    return step


def _launch(xp: Xp, op: Operation) -> Step:
    kernel, settings = KERNELS[op.attrs["kernel"]], settings_of(op)
    if not kernel.name.startswith("cuda."):
        raise OpError(f"{kernel.name} is no kernel of a GPU")
    buffers = [value for value in op.inputs if isinstance(value.type, BufferType)]
    numbers = [value for value in op.inputs if value not in buffers]
    plans: Recent[tuple[object, ...], Plan] = Recent(_PLANS)

    def planned(frame: Frame) -> Plan:
        def operand(value: Value) -> View | int:
            if not isinstance(value.type, BufferType):
                return int(frame[value])
            _, offset, shape, strides = frame[value]
            return View(buffers.index(value), value.type.dtype, shape, strides, offset)

        p = Planner(xp, len(buffers))
        try:
            kernel.function(p, *map(operand, op.inputs), **settings)
        except FAILURES as error:
            raise ShapeFailure(op, frame.size_of, error) from error
        return p.finish()

    def step(frame: Frame) -> None:
        held = [frame[value] for value in buffers]
        key = (*[each[1:] for each in held], *[frame[value] for value in numbers])
        plan = plans.get(key) or plans.add(key, planned(frame))
        fault = plan.run([each.array.data.ptr for each in held])
        if fault is not None:
            assert frame.checks is not None
            frame.checks.culprit = op.origin.op if op.origin else op
            refuse_any(xp, fault[0], lambda: _fault_message(*fault.tolist()))

    return step


def _fault_message(kind: int, *shown: int) -> str:
    return FAULTS[kind].format(*shown)


_STEPS: dict[str, Callable[[Xp, Operation], Step]] = {
    "size.constant": _constant,
    "kernel.check": _check,
    "kernel.launch": _launch,
    "mem.alloc": _alloc,
    "mem.view": _view,
    "mem.import": _import,
    "mem.export": _export,
}
