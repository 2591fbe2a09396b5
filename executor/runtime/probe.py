"""How a debugging tool follows a run. An executor that is given no probe pays nothing."""

from __future__ import annotations

from collections.abc import Sequence

from newir.executor.runtime.frame import Frame, Step
from newir.ir.core import Operation
from newir.kernels.cpu.plan import Plan, Planner


class Probe:
    #: Whether each op is a step of its own, so that all its operands and results are in the frame.
    isolates = True

    def after(self, ops: Sequence[Operation], frame: Frame) -> None:
        """A step has run these ops, and has not yet released their operands."""

    def launched(self, p: Planner, op: Operation | None) -> None:
        """A stretch is being planned, and `p` has just been given the launches of `op`. None is the beginning."""

    def planned(self, plan: Plan) -> None:
        """A stretch has been planned."""

    def following(self, step: Step, ops: Sequence[Operation]) -> Step:
        def followed(frame: Frame) -> None:
            step(frame)
            self.after(ops, frame)

        return followed
