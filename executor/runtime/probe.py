"""How a debugging tool follows a run. An executor that is given no probe pays nothing."""

from __future__ import annotations

from newir.executor.runtime.frame import Frame, Step
from newir.ir.core import Operation


class Probe:
    #: Whether it wants every variable of the user's file as a tensor, at the cost of the program's speed.
    isolates = True

    def after(self, op: Operation, frame: Frame) -> None:
        """A launch or a step in Python has run, and its operands have not yet been released."""

    def finished(self, arena_bytes: int) -> None:
        """A run on generated kernels has ended. This is the most of its arena that was in use at once."""

    def following(self, step: Step, op: Operation) -> Step:
        def followed(frame: Frame) -> None:
            step(frame)
            self.after(op, frame)

        return followed
