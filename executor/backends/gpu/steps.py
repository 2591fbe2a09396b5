"""The ops of the kernel dialect as steps in Python, for a GPU.

At batch 1 the GPU waits for Python, so a step works out what it can once for each set of sizes, and then looks it up.
The run-time value of a buffer is a dense CuPy array. A view has none: a launch plans from its sizes.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial

from newir.executor.backends.gpu.card import ready
from newir.executor.dialect import base_of, settings_of
from newir.executor.runtime.failures import ShapeFailure
from newir.executor.runtime.frame import Frame, Step
from newir.executor.runtime.recent import Recent
from newir.executor.runtime.size_steps import check_message, refusal, size_step
from newir.executor.runtime.traffic import Grouping
from newir.ir.core import Operation, Value
from newir.ir.runtime.checks import refuse_any
from newir.ir.runtime.reference import Undefined
from newir.ir.signature import Xp
from newir.ir.types import Array, BufferType, TensorType
from newir.kernels import sizes
from newir.kernels.emitter import KERNELS
from newir.kernels.faults import fault_message
from newir.kernels.gpu.plan import Plan, Planner
from newir.kernels.gpu.source import View
from newir.support.errors import FAILURES, OpError
from newir.support.limits import LIMITS, require_holdable

_REMEMBERED = 32  # sets of sizes, for each step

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
    "size.select": sizes.select,
}


class GpuSteps:
    """Makes the steps of one program, for one set of weights."""

    def __init__(self, xp: Xp) -> None:
        self._xp = xp

    def grouping(self, op: Operation) -> Grouping:
        """What makes the op's step. Ops in a row share a step if this is equal for them."""
        if op.name in _ARITHMETIC or op.name in ("size.constant", "kernel.check"):
            return _sizes_step
        if op.name == "mem.import" and op.inputs[0].fixed:
            return self._weights_step
        return partial(self._own_step, op)

    def _own_step(self, op: Operation, _: Sequence[Operation]) -> Step:
        match op.name:
            case "kernel.launch":
                return _Launch(self._xp, op).run
            case "mem.alloc":
                return _alloc_step(self._xp, op)
            case "mem.import":
                return _import_step(self._xp, op)
            case "mem.export":
                return _export_step(op)
            case "size.limit":
                return partial(_read_limit, op.result)
            case "size.dim" | "size.is_defined" | "size.items" | "size.tensor":
                return size_step(op, Frame.__setitem__)
        raise OpError(f"a GPU's interpreter cannot run {op.name}")

    def _weights_step(self, ops: Sequence[Operation]) -> Step:
        """Import some weights, which are the same on every run."""
        imported: dict[Value | None, Array] | None = None

        def step(frame: Frame) -> None:
            nonlocal imported
            if imported is None:
                imported = {op.result: _imported_weight(self._xp, op, frame) for op in ops}
            frame.update(imported)

        return step


def _key_reader(values: Iterable[Value]) -> Callable[[Frame], Hashable]:
    """A function that gives equal keys for two frames just if these sizes are equal in them."""
    varying = [value for value in dict.fromkeys(values) if not value.producer("size.constant")]
    return operator.itemgetter(None, *varying)  # a frame holds None for None, so the getter always has an item


def _sizes_step(ops: Sequence[Operation]) -> Step:
    """Compute and check some sizes. Sizes that have passed the checks are not checked again."""
    results = [value for op in ops for value in op.results]
    own = set(results)
    key_of = _key_reader(value for op in ops for value in op.inputs if value not in own)
    remembered: Recent[Hashable, dict[Value | None, int]] = Recent(_REMEMBERED)

    def step(frame: Frame) -> None:
        key = key_of(frame)
        found = remembered.get(key)
        if found is not None:
            frame.update(found)
            return
        for op in ops:
            _run_size_op(op, frame)
        remembered.add(key, {value: frame[value] for value in results})

    return step


def _run_size_op(op: Operation, frame: Frame) -> None:
    if op.name == "size.constant":
        frame[op.result] = op.attrs["value"]
    elif op.name != "kernel.check":
        frame[op.result] = _ARITHMETIC[op.name](*[frame[value] for value in op.inputs])
    elif not frame[op.inputs[0]]:
        raise ShapeFailure(op, frame.size_of, check_message(op, frame.size_of))


def _read_limit(result: Value, frame: Frame) -> None:
    frame[result] = LIMITS["tensor_bytes"]


def _alloc_step(xp: Xp, op: Operation) -> Step:
    extents = op.inputs
    dtype = op.attrs["dtype"]
    result = op.result

    def step(frame: Frame) -> None:
        shape = tuple([frame[extent] for extent in extents])
        try:
            require_holdable(shape, dtype, "the result")
            frame[result] = xp.empty(shape, dtype)
        except FAILURES as error:
            raise ShapeFailure(op, frame.size_of, error) from error

    return step


def _imported(xp: Xp, op: Operation, frame: Frame) -> Array:
    """The operand of a `mem.import`, dense."""
    tensor, *extents = op.inputs
    array = frame[tensor]
    if isinstance(array, Undefined) and op.attrs["optional"]:
        return array
    type_ = op.result.type
    assert isinstance(type_, BufferType)
    shape = tuple([frame[extent] for extent in extents])
    if not isinstance(array, xp.ndarray) or array.dtype != type_.dtype or array.shape != shape:
        raise refusal(op, array, f"an operand must be a {TensorType(type_.dtype, type_.shape)}")
    return array if array.flags.c_contiguous else array.copy()


def _imported_weight(xp: Xp, op: Operation, frame: Frame) -> Array:
    array = _imported(xp, op, frame)
    is_copy = array is not frame[op.inputs[0]]
    return ready(array) if is_copy else array


def _import_step(xp: Xp, op: Operation) -> Step:
    def step(frame: Frame) -> None:
        frame[op.result] = _imported(xp, op, frame)

    return step


def _view_of(buffer: Value, base_number: int, frame: Frame) -> View:
    """A buffer, with the sizes that it has in this run."""
    assert isinstance(buffer.type, BufferType)
    view = buffer.producer("mem.view")
    if view is None:
        return View(base_number, buffer.type.dtype, frame[buffer].shape)
    offset, *rest = [frame[value] for value in view.inputs[1:]]
    rank = len(buffer.type.shape)
    return View(base_number, buffer.type.dtype, rest[:rank], rest[rank:], offset)


def _export_step(op: Operation) -> Step:
    (buffer,) = op.inputs
    base = base_of(buffer)

    def step(frame: Frame) -> None:
        array = frame[base]
        view = _view_of(buffer, 0, frame)
        if view.shape != array.shape:
            array = array.ravel()[view.offset : view.offset + view.size].reshape(view.shape)
        frame[op.result] = array

    return step


def _sizes_of(operand: Value) -> list[Value]:
    """The sizes that a launch's plan depends on through one operand."""
    if not isinstance(operand.type, BufferType):
        return [operand]
    op = operand.producer("mem.alloc", "mem.import", "mem.view")
    if op is None:
        raise OpError("a GPU's interpreter cannot carry a buffer through control flow")
    return op.inputs if op.name == "mem.alloc" else op.inputs[1:]


class _Launch:
    """A `kernel.launch`, with its plans for the sizes that it has met."""

    def __init__(self, xp: Xp, op: Operation) -> None:
        self._xp = xp
        self._op = op
        self._kernel = KERNELS[op.attrs["kernel"]]
        if not self._kernel.name.startswith("cuda."):
            raise OpError(f"{self._kernel.name} is no kernel of a GPU")
        buffers = [value for value in op.inputs if isinstance(value.type, BufferType)]
        self._bases = list(dict.fromkeys(map(base_of, buffers)))
        self._key_of = _key_reader(size for operand in op.inputs for size in _sizes_of(operand))
        self._plans: Recent[Hashable, Plan] = Recent(_REMEMBERED)

    def run(self, frame: Frame) -> None:
        key = self._key_of(frame)
        try:
            plan = self._plans.get(key) or self._plans.add(key, self._plan(frame))
            fault = plan.run([frame[base].data.ptr for base in self._bases])
        except FAILURES as error:
            raise ShapeFailure(self._op, frame.size_of, error) from error
        if fault is not None:
            assert frame.checks is not None
            frame.checks.culprit = self._op.origin.op if self._op.origin else self._op
            refuse_any(self._xp, fault[0], lambda: fault_message(*fault.tolist()))

    def _plan(self, frame: Frame) -> Plan:
        operands: list[View | int] = []
        for value in self._op.inputs:
            if isinstance(value.type, BufferType):
                operands.append(_view_of(value, self._bases.index(base_of(value)), frame))
            else:
                operands.append(frame[value])
        planner = Planner(self._xp, len(self._bases))
        self._kernel.function(planner, *operands, **settings_of(self._op))
        return planner.finish()
