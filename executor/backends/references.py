"""The back end with no kernels: every op calls its reference, on NumPy or CuPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from newir.executor.backends.protocol import Executable, Settings
from newir.executor.dialect import Target
from newir.executor.runtime.body import Body
from newir.executor.runtime.frame import Weights
from newir.ir.core import Origin, Program
from newir.ir.passes.manager import Pass
from newir.ir.runtime.transfer import HOST


class ReferenceBackend(NamedTuple):
    device: str
    fusion: Sequence[Pass] = ()
    scheduling: Sequence[Pass] = ()

    def lower(self, program: Program, exports_all: bool = False) -> Program:
        lowered = Program(program.block.clone({}), source=program)
        for op, call in zip(program.walk(), lowered.walk()):
            call.origin = Origin(op, [], [], ())
        if self.device != HOST:
            from newir.executor.backends.gpu.copies import place_values

            place_values(lowered, self.device)
        lowered.block.insert(Target(self.device).op(), lowered.block.first)
        return lowered

    def executable(self, program: Program, weights: Weights, settings: Settings) -> Executable:
        return Body(program.block, settings.probe).run
