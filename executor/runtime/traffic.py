"""The steps in which a run reads its inputs and parameters, and writes its outputs and parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from newir.executor.runtime.frame import Step
from newir.ir.core import Operation
from newir.ir.types import TensorType

#: Makes one step of several ops of a kind. A training step has dozens of inputs and outputs in a row.
Grouping: TypeAlias = Callable[[Sequence[Operation]], Step]


def grouping(op: Operation) -> Grouping | None:
    is_placed = op.results and isinstance(op.result.type, TensorType) and op.result.type.place
    return None if is_placed else _GROUPINGS.get(op.name)


def _read_feeds(ops: Sequence[Operation]) -> Step:
    values = [op.result for op in ops]
    names = [op.attrs["name"] for op in ops]
    return lambda frame: frame.update(zip(values, map(frame.feeds.__getitem__, names)))


def _read_parameters(ops: Sequence[Operation]) -> Step:
    values = [op.result for op in ops]
    names = [op.attrs["name"] for op in ops]
    return lambda frame: frame.update(zip(values, map(frame.store.__getitem__, names)))


def _write_parameters(ops: Sequence[Operation]) -> Step:
    values = [op.inputs[0] for op in ops]
    names = [op.attrs["name"] for op in ops]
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
