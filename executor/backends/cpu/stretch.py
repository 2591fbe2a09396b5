"""A run of ops that one native call executes. It is planned anew for each set of input shapes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from newir.executor.backends.cpu.planning import Planning, each, is_on_host
from newir.executor.backends.cpu.recycling import allocator
from newir.executor.backends.cpu.runtime import Runtime
from newir.executor.backends.cpu.selection import SHAPE_OPS
from newir.executor.compiler.eligibility import host_operands, is_float32
from newir.executor.runtime.frame import Frame
from newir.executor.runtime.recent import Recent
from newir.ir.core import Operation, Value
from newir.ir.runtime.reference import type_of
from newir.ir.types import F32, Array
from newir.kernels.buffer import Buffer, constant
from newir.kernels.cpu.plan import Plan, Planner
from newir.kernels.cpu.target import current_target
from newir.support.errors import Error, OpError


def is_planned(op: Operation) -> bool:
    return op.kernel is not None and op.kernel.name.startswith(("native.", "plan."))


def group_stretches(ops: Iterable[Operation]) -> list[list[Operation]]:
    """Gather planned ops into stretches. Another op goes before the open stretch if it can, and otherwise ends it."""
    groups: list[list[Operation]] = []
    stretch: dict[Operation, None] = {}
    for op in ops:
        if is_planned(op):
            stretch[op] = None
            continue
        if stretch and (op.regions or any(value.owner in stretch for value in op.inputs)):
            groups.append(list(stretch))
            stretch = {}
        groups.append([op])
    return [*groups, list(stretch)] if stretch else groups


def _arrays(frame: Frame, values: Sequence[Value]) -> list[Array]:
    found: list[Array] = []
    for value in values:
        if isinstance(held := frame[value], list):
            found += held
        else:
            found.append(held)
    return found


def _dense(array: Array) -> Array:
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned and array.dtype == F32 else np.array(array, F32, order="C")


class Stretch:
    def __init__(self, ops: Sequence[Operation], runtime: Runtime) -> None:
        self._ops, self._runtime = ops, runtime
        inside = set(ops)
        self._outputs = [value for op in ops for value in op.results if not inside.issuperset(value.users)]
        reading = [op for op in ops if op.name not in SHAPE_OPS]
        read = {value for op in reading for value in (op.inputs if is_on_host(op) else host_operands(op))}
        outer = dict.fromkeys(value for op in ops for value in op.inputs if value.owner not in inside)
        self._fixed = [value for value in outer if value.fixed]
        # A plan depends on the shapes of the data, and on the contents of the sizes.
        self._data = [value for value in outer if not value.fixed and value not in read and is_float32(value.type)]
        self._sizes = [value for value in outer if not value.fixed and value not in self._data]
        self._weighted = [value for value in self._fixed if value not in read and is_float32(value.type)]
        self._weights: dict[Value, tuple[Any, Buffer]] | None = None
        self._plans: Recent[Any, tuple[Plan, list[Any]]] = Recent(runtime.plans)

    def __call__(self, frame: Frame) -> None:
        try:
            arrays = [_dense(array) for array in _arrays(frame, self._data)]
        except (AttributeError, TypeError):
            raise OpError(f"{self._ops[0].location}: an operand has no value on the path that this run took") from None
        key = (*[array.shape for array in arrays], *[(a.shape, a.tobytes()) for a in _arrays(frame, self._sizes)])
        if (planned := self._plans.get(key)) is None:
            planned = self._plans.add(key, self._plan(frame))

        def allocate(output: Any) -> Array:
            if not callable(output):
                return output
            arrays.append(array := output())
            return array

        plan, outputs = planned
        try:
            for value, output in zip(self._outputs, outputs):
                frame[value] = [*map(allocate, output)] if isinstance(output, list) else allocate(output)
            plan.run(arrays, self._runtime.spin_seconds)
        except MemoryError as error:
            raise OpError(f"the ops from {self._ops[0].location} on need more memory than there is: {error}") from error

    def _plan(self, frame: Frame) -> tuple[Plan, list[Any]]:
        if (target := current_target()) is None:
            raise Error("this program names generated kernels, and llvmlite cannot be used")
        p = Planner(target, self._runtime.threads)
        data, known = ({value: frame[value] for value in values} for values in (self._data, self._fixed + self._sizes))
        planning = Planning(p, data, known, self._runtime)
        if self._weights is None:
            arrays = {value: known[value] for value in self._weighted if not isinstance(known[value], list)}
            self._weights = {value: (type_of(array), constant(array)) for value, array in arrays.items()}
        planning.weights = self._weights
        if probe := self._runtime.probe:
            probe.launched(p, None)
        planning.add(self._ops)
        outputs = []
        for value in self._outputs:
            outputs.append(each(planning.output(value), self._source))  # which copies a view
            if probe:
                probe.launched(p, value.producer())
        plan = p.finish()
        if probe:
            probe.planned(plan)
        return plan, outputs

    def _source(self, output: Array | Buffer) -> Array | Callable[[], Array]:
        """An array that planning computed serves every call. A buffer needs a new array each time."""
        return allocator(output.shape, self._runtime.recycles) if isinstance(output, Buffer) else output
