"""Plan a stretch for real shapes: check each op, do the shape arithmetic, and collect the launches."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from newir.executor.backends.cpu.batching import runs
from newir.executor.backends.cpu.runtime import Runtime
from newir.executor.backends.cpu.selection import SHAPE_OPS
from newir.executor.backends.cpu.table import NATIVE, Site, parts
from newir.executor.compiler.eligibility import is_float32
from newir.executor.runtime.frame import failure
from newir.executor.runtime.store import read_only
from newir.ir.core import Operation, Value
from newir.ir.runtime.reference import Reference, host_value, operand_type, type_of
from newir.ir.schema import Operand
from newir.ir.types import ListType
from newir.kernels.buffer import ARENA, Buffer, constant
from newir.kernels.cpu.elementwise import copied
from newir.kernels.cpu.plan import Planner
from newir.support.errors import FAILURES


def is_on_host(op: Operation) -> bool:
    return op.kernel is not None and op.kernel.name.startswith("plan.")


def each(value: Any, function: Callable[[Any], Any]) -> Any:
    """Apply `function` to a tensor, or to those of a list."""
    return [function(element) for element in value] if isinstance(value, list) else function(value)


def _only_user(value: Value, name: str) -> Operation | None:
    user = next(iter(value.users)) if len(value.users) == 1 else None
    return user if user and user.name == name and user.operands.count(value) == 1 else None


def _with_batch(type_: Any, count: int) -> Any:
    if isinstance(type_, ListType):
        return ListType(tuple(_with_batch(element, count) for element in type_.elements or ()))
    return type_.with_shape((count, *type_.shape[1:]))


class Planning:
    """`data` has the arrays that change from call to call, and `known` those that the plan may depend on."""

    def __init__(self, p: Planner, data: Mapping[Value, Any], known: Mapping[Value, Any], runtime: Runtime) -> None:
        self._p, self._runtime = p, runtime
        self._known = dict(known)
        self._types: dict[Value, Any] = {value: type_of(arrays) for value, arrays in data.items()}
        self._buffers = {
            value: each(arrays, lambda array: p.expose(p.empty(array.shape))) for value, arrays in data.items()
        }
        self._placed: dict[Value, Buffer] = {}
        #: The type and buffer of fixed data, which every plan of a stretch can share.
        self.weights: Mapping[Value, tuple[Any, Buffer]] = {}

    def add(self, ops: Sequence[Operation]) -> None:
        """All the types come first, so that an op can see the shape of a concat that is yet to come."""
        for op in ops:
            self._infer(op)
        for run, batch, step in runs([op for op in ops if not is_on_host(op)], self._types, self._p.target.cache_bytes):
            if batch:
                self._launch_in_parts(run, batch, step)
            else:
                self._launch(run)

    def _launch(self, ops: Sequence[Operation]) -> None:
        for op in ops:
            operands = list(map(self._operand, op.definition.slots(len(op.operands)), op.operands))
            site = Site(self._p, op, self._types[op.result], self._destination(op))
            self._buffers[op.result] = NATIVE[op.name].plan(site, *operands)
            if self._runtime.seen is not None and isinstance(operands[0], Buffer):
                self._runtime.seen[op] = operands[0].shape
            if self._runtime.probe:
                self._runtime.probe.launched(self._p, op)

    def _launch_in_parts(self, ops: Sequence[Operation], batch: int, step: int) -> None:
        inside = set(ops)
        kept = {
            op.result: self._p.empty(self._types[op.result].shape)
            for op in ops
            if not inside.issuperset(op.result.users)
        }
        read = {value: self._buffers[value] for op in ops for value in op.inputs if value in self._buffers}
        for start in range(0, batch, step):
            count, part = min(step, batch - start), Planning(self._p, {}, self._known, self._runtime)
            part._types = {op.result: _with_batch(self._types[op.result], count) for op in ops}
            part._buffers, part._placed = (
                {value: whole.narrowed(0, start, count) for value, whole in wholes.items()} for wholes in (read, kept)
            )
            part.weights = self.weights
            part._launch(ops)
        self._buffers |= kept

    def output(self, value: Value) -> Any:
        """An array that planning computed, or the buffer of one that each call allocates."""
        return (
            each(self._known[value], read_only) if value in self._known else each(self._buffers[value], self._exposed)
        )

    def _infer(self, op: Operation) -> None:
        given = list(map(self._type, op.definition.slots(len(op.operands)), op.operands))
        try:
            if op.name in SHAPE_OPS:
                self._known[op.result] = np.array(given[0].shape, op.result.tensor.dtype)
            elif is_on_host(op):
                operands = [value and self._known[value] for value in op.operands]
                self._known.update(zip(op.results, Reference(op.definition, op.attrs, len(operands))(operands)))
            else:
                self._types[op.result] = op.definition.infer(given, op.attrs)[0]
        except FAILURES as error:
            raise failure(op, given, error) from error

    def _type(self, slot: Operand, value: Value | None) -> Any:
        if value is None or value in self._types:
            return value and self._types[value]
        return (
            self.weights[value][0] if value in self.weights else operand_type(slot, self._known[value], contents=True)
        )

    def _operand(self, slot: Operand, value: Value | None) -> Any:
        if value is None or value in self._buffers:
            return value and self._buffers[value]
        if value in self.weights:
            return self.weights[value][1]
        if slot.kind.host or not is_float32(value.type):
            return host_value(slot, self._known[value])
        return each(self._known[value], constant)

    def _destination(self, op: Operation) -> Buffer | None:
        """A result that only a concat uses is written straight into its part of that."""
        if op.result in self._placed or not NATIVE[op.name].is_strided:
            return self._placed.get(op.result)
        combine = _only_user(op.result, "builtin.combine")
        concat = combine and _only_user(combine.result, "pd.concat")
        if not (combine and concat and combine.result in self._types and concat.result in self._types):
            return None
        if concat.result not in self._placed:
            self._placed[concat.result] = self._destination(concat) or self._p.empty(self._types[concat.result].shape)
        axis = self._known[concat.operand("axis")].item()
        views = parts(self._placed[concat.result], axis, self._types[combine.result].elements)
        return views[combine.operands.index(op.result)]

    def _exposed(self, buffer: Buffer) -> Buffer:
        """An output is an array of its own, so that whoever gets it may keep it."""
        is_whole = buffer.storage.base == ARENA and buffer.size == buffer.storage.size and buffer.is_dense
        return self._p.expose(buffer if is_whole else copied(self._p, buffer))
