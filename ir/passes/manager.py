"""Run passes in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from newir.ir.core import Program
from newir.ir.verifier import verify
from newir.support.collector import collector_paused
from newir.support.errors import VerifyError

Pass: TypeAlias = Callable[[Program], None]


class PassManager(NamedTuple):
    passes: Sequence[Pass]
    verify_each: bool = False
    #: Shown the program with None before the first pass, and then with each pass that has run.
    observe: Callable[[Pass | None, Program], None] = lambda each, program: None

    @collector_paused()
    def run(self, program: Program) -> Program:
        """Run the passes on a copy, so that a loaded program never changes."""
        return self.edit(Program(program.block.clone({}), source=program))

    def edit(self, program: Program) -> Program:
        """Run the passes on the program itself."""
        self.observe(None, program)
        for each in self.passes:
            each(program)
            self.observe(each, program)
            if self.verify_each:
                try:
                    verify(program)
                except VerifyError as error:
                    raise VerifyError(f"after the pass {each.__name__}: {error}") from error
        return program
