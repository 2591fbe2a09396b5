"""The ops of the kernel dialect as steps in Python, for a GPU. Most are part of a stretch, which is one step.

The run-time value of a buffer is a dense and aligned CuPy array. A view has none: a launch plans from its sizes.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from newir.executor.backends.gpu.card import ready
from newir.executor.backends.gpu.replays import Launcher
from newir.executor.backends.gpu.stretches import Stretch, is_foreseeable
from newir.executor.runtime.frame import Frame, Step
from newir.executor.runtime.size_steps import refusal, size_step
from newir.executor.runtime.traffic import Grouping
from newir.ir.core import Operation, Value
from newir.ir.runtime.reference import Undefined
from newir.ir.signature import Xp
from newir.ir.types import Array, BufferType, TensorType
from newir.kernels.gpu.grids import Card
from newir.kernels.gpu.source import ALIGNMENT
from newir.support.errors import OpError


class GpuSteps:
    """Makes the steps of one program, for one set of weights."""

    def __init__(self, card: Card) -> None:
        self._card = card
        self._launcher = Launcher(card)

    def grouping(self, op: Operation) -> Grouping | None:
        """What makes the op's step, unless it is plain control flow. Ops in a row with equal answers share one."""
        if is_foreseeable(op):
            return self._stretch_step
        if op.regions:
            return None
        if op.name == "mem.import" and op.inputs[0].fixed:
            return self._weights_step
        return partial(self._own_step, op)

    def _stretch_step(self, ops: Sequence[Operation]) -> Step:
        stretch = Stretch(self._card, ops)
        return lambda frame: self._launcher.run(stretch.schedule_for(frame), frame)

    def _own_step(self, op: Operation, _: Sequence[Operation]) -> Step:
        match op.name:
            case "mem.import":
                return lambda frame: frame.__setitem__(op.result, _imported(self._card.xp, op, frame))
            case "size.dim" | "size.is_defined" | "size.items" | "size.tensor":
                return size_step(op, Frame.__setitem__)
        raise OpError(f"a GPU's interpreter cannot run {op.name}")

    def _weights_step(self, ops: Sequence[Operation]) -> Step:
        """Import some weights, which are the same on every run."""
        imported: dict[Value | None, Array] | None = None

        def step(frame: Frame) -> None:
            nonlocal imported
            if imported is None:
                imported = {op.result: _imported_weight(self._card.xp, op, frame) for op in ops}
            frame.update(imported)

        return step


def _imported(xp: Xp, op: Operation, frame: Frame) -> Array:
    """The operand of a `mem.import`, dense and aligned."""
    tensor, *extents = op.inputs
    array = frame[tensor]
    if isinstance(array, Undefined) and op.attrs["optional"]:
        return array
    type_ = op.result.type
    assert isinstance(type_, BufferType)
    shape = tuple([frame[extent] for extent in extents])
    if not isinstance(array, xp.ndarray) or array.dtype != type_.dtype or array.shape != shape:
        raise refusal(op, array, f"an operand must be a {TensorType(type_.dtype, type_.shape)}")
    return array if array.flags.c_contiguous and array.data.ptr % ALIGNMENT == 0 else array.copy()


def _imported_weight(xp: Xp, op: Operation, frame: Frame) -> Array:
    array = _imported(xp, op, frame)
    is_copy = array is not frame[op.inputs[0]]
    return ready(array) if is_copy else array
