"""The steps between tensors and the kernel dialect's sizes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from newir.executor.runtime.failures import failure
from newir.executor.runtime.frame import Frame, Step
from newir.ir.core import Operation, Value
from newir.ir.runtime.reference import Undefined, type_of
from newir.support.errors import OpError


def refusal(op: Operation, tensor: Any, problem: str) -> OpError:
    """For a tensor that cannot be what a lowered op was promised."""
    if isinstance(tensor, Undefined):
        problem = "a variable has no value on the path that this run took"
    source = op.origin.op if op.origin else op
    name = op.inputs[0].name
    shown = f"\n  {name!r}: {type_of(tensor)}" if name else ""
    return OpError(f"{failure(source, [], OpError(problem))}{shown}")


def size_step(op: Operation, store: Callable[[Frame, Value, int], None]) -> Step:
    """For an op of `size` that reads a tensor, or makes one. `store` gives a size its value."""
    if op.name == "size.tensor":
        return _size_tensor(op)
    (tensor,) = op.inputs

    def is_defined(frame: Frame) -> None:
        store(frame, op.result, int(not isinstance(frame[tensor], Undefined)))

    def dim(frame: Frame) -> None:
        array = frame[tensor]
        try:
            store(frame, op.result, array.shape[op.attrs["axis"]])
        except (OpError, IndexError):
            if not (op.attrs["optional"] and isinstance(array, Undefined)):
                raise refusal(op, array, f"an operand has no axis {op.attrs['axis']}") from None
            store(frame, op.result, 0)

    def items(frame: Frame) -> None:
        array = frame[tensor]
        count = len(op.results)
        if not isinstance(array, np.ndarray) or array.size != count or array.dtype.kind not in "biu":
            is_condition = op.origin is not None and bool(op.origin.op.regions)
            raise refusal(
                op, array, "a condition must be a single bool" if is_condition else f"expected {count} integers"
            )
        for result, item in zip(op.results, array.ravel().astype(np.int64).tolist()):
            store(frame, result, item)

    return {"size.is_defined": is_defined, "size.dim": dim, "size.items": items}[op.name]


def _size_tensor(op: Operation) -> Step:
    shape, dtype = op.attrs["shape"], op.attrs["dtype"]

    def step(frame: Frame) -> None:
        frame[op.result] = np.array([*map(frame.size_of, op.inputs)], np.int64).astype(dtype).reshape(shape)

    return step


def check_message(op: Operation, size_of: Callable[[Value], int]) -> OpError:
    """Of a `kernel.check`. Its text may come from a file, so it is never a format."""
    first, *rest = op.attrs["message"].split("{}")
    return OpError(first + "".join(f"{size_of(value)}{text}" for value, text in zip(op.inputs[1:], rest)))
