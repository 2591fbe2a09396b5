"""What Python does in a run on any device: a program's inputs and outputs, references, and copies between devices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from newir.executor.backends.gpu.card import namespace
from newir.executor.runtime.checks import settle
from newir.executor.runtime.failures import failure
from newir.executor.runtime.frame import Frame, Step
from newir.ir.core import Operation, Value
from newir.ir.ops.builtin import INPUT_OPS
from newir.ir.ops.copies import COPIES
from newir.ir.runtime.expansion import evaluator
from newir.ir.runtime.reference import Undefined, type_of
from newir.ir.runtime.transfer import HOST, device_of, moved, to_host
from newir.ir.types import TensorType
from newir.support.errors import FAILURES, OpError

#: Makes one step of several ops of a kind. A training step has dozens of inputs and outputs in a row.
Grouping: TypeAlias = Callable[[Sequence[Operation]], Step]


def grouping(op: Operation) -> Grouping | None:
    is_placed = op.results and isinstance(op.result.type, TensorType) and op.result.type.place
    return None if is_placed else _GROUPINGS.get(op.name)


def tensor_step(op: Operation) -> Step:
    """For an op that is no part of the kernel dialect, and has no regions."""
    if group := grouping(op):
        return group([op])
    place = device_of(op)
    if op.name in INPUT_OPS:
        return _input_step(op, place)
    if op.name == "builtin.get_parameter":
        return _parameter_step(op, place)
    if op.definition in COPIES:
        return _copy_step(op, place)
    reference = evaluator(op.definition, op.attrs, len(op.operands), namespace(place))

    def step(frame: Frame) -> None:
        operands = [frame[value] for value in op.operands]
        if frame.checks:
            frame.checks.culprit = op
        try:
            frame.update(zip(op.results, reference(operands)))
        except FAILURES as error:
            raise failure(op, operands, error) from error

    return step


def _read_feeds(ops: Sequence[Operation]) -> Step:
    values, names = [op.result for op in ops], [op.attrs["name"] for op in ops]
    return lambda frame: frame.update(zip(values, map(frame.feeds.__getitem__, names)))


def _read_parameters(ops: Sequence[Operation]) -> Step:
    values, names = [op.result for op in ops], [op.attrs["name"] for op in ops]
    return lambda frame: frame.update(zip(values, map(frame.store.__getitem__, names)))


def _write_parameters(ops: Sequence[Operation]) -> Step:
    values, names = [op.inputs[0] for op in ops], [op.attrs["name"] for op in ops]
    return lambda frame: frame.written.update(zip(names, map(frame.__getitem__, values)))


def _write_outputs(ops: Sequence[Operation]) -> Step:
    values = [op.inputs[0] for op in ops]
    return lambda frame: frame.outputs.update(zip(ops, map(frame.__getitem__, values)))


_GROUPINGS: dict[str, Grouping] = {
    "pd.data": _read_feeds,
    "cf.saved": _read_feeds,
    "pd.fetch": _write_outputs,
    "builtin.shadow_output": _write_outputs,
    "builtin.get_parameter": _read_parameters,
    "builtin.set_parameter": _write_parameters,
}


def _input_step(op: Operation, place: str) -> Step:
    """An input whose place is declared has no `shadow_feed`, but the caller may still give it from elsewhere."""
    name, xp = op.attrs["name"], namespace(place)

    def read(frame: Frame) -> None:
        frame[op.result] = moved(xp, frame.feeds[name])

    return read


def _parameter_step(op: Operation, place: str) -> Step:
    def read(frame: Frame) -> None:
        frame[op.result] = frame.store.at(place, op.attrs["name"])

    return read


def _copy_step(op: Operation, place: str) -> Step:
    (source,), result = op.inputs, op.result
    is_download = op.name == "builtin.memcpy_d2h"
    xp = namespace(HOST if is_download else place)

    def leave(frame: Frame) -> None:
        frame[result] = frame[source]

    def upload(frame: Frame) -> None:
        frame[result] = moved(xp, frame[source])

    def download(frame: Frame) -> None:
        settle(frame.checks)
        frame[result] = to_host(frame[source])

    if all(user.name == "pd.fetch" for user in result.users):
        return leave  # outputs move when the run ends, and only if the caller wants them on the host
    return download if is_download else upload


# Between tensors and the kernel dialect's sizes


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
        array, count = frame[tensor], len(op.results)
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
