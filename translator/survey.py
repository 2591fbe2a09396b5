"""List everything that newir refuses in a model. Translation itself stops at the first refusal.

The survey translates as usual, but where an op fails it notes why, and goes on with stand-ins for that op's results,
of the types that the file declares. What it builds is thrown away.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from newir.ir.builder import Builder
from newir.ir.core import Program, Value
from newir.ir.types import TensorType
from newir.support.errors import Error, UnsupportedError
from newir.translator.entries import entry_for
from newir.translator.legacy.program import LegacyOp, LegacyProgram
from newir.translator.pir.program import PirOp, PirProgram
from newir.translator.pir.translate import PirTranslation, Scope
from newir.translator.saved import SavedModel
from newir.translator.translate import Translation, simplified


class Refusal(NamedTuple):
    op_type: str
    reason: str


def refusals(saved: SavedModel) -> Counter[Refusal]:
    """How many ops are refused for each reason, among those of types that newir supports."""
    b = Builder(Program().block)
    found = Counter[Refusal]()
    with suppress(Error):  # a fault that is no op's ends the survey, and translation reports it
        if isinstance(saved.graph, PirProgram):
            _PirSurvey(saved.graph, saved.parameter_types, found).run(b)
        elif saved.legacy is not None:
            program = simplified(saved.legacy)
            _LegacySurvey(program, b, saved.parameter_types, found).ops(b, program.blocks[0].ops)
    return found


def _stand_in(b: Builder, declared: TensorType | None) -> Value:
    if declared is None or declared.dtype is None or declared.shape is None:
        return b.undefined()
    return b.data(name="stand-in", shape=[-1 if dim is None else dim for dim in declared.shape], dtype=declared.dtype)


class _LegacySurvey(Translation):
    def __init__(
        self, program: LegacyProgram, top: Builder, stored: Mapping[str, TensorType], found: Counter[Refusal]
    ) -> None:
        super().__init__(program, top, stored)
        self._found = found

    def op(self, b: Builder, op: LegacyOp) -> None:
        with suppress(Error):  # any other error may be the fault of a stand-in
            try:
                if entry_for(op.type):
                    self.expand(Builder(b.block, b.before, op.location), op)
                    return
            except UnsupportedError as error:
                self._found[Refusal(op.type, str(error))] += 1
        self.assign(op.writes, [_stand_in(b, self._declared(name, op)) for name in op.writes])

    def _declared(self, name: str, op: LegacyOp) -> TensorType | None:
        var = self.program.var(name, op.block)
        with suppress(Error):
            return None if var is None else var.type
        return None


class _PirSurvey(PirTranslation):
    def __init__(self, program: PirProgram, stored: Mapping[str, TensorType], found: Counter[Refusal]) -> None:
        super().__init__(program, stored)
        self._found = found

    def _op(self, b: Builder, op: PirOp, operands: Sequence[Value | None], scope: Scope) -> Sequence[Value]:
        results: Sequence[Value] = ()
        try:
            results = super()._op(b, op, operands, scope)
        except UnsupportedError as error:
            self._found[Refusal(op.type, str(error))] += 1
        except (Error, TypeError, ValueError):  # an op of an unsupported type, or the fault of a stand-in
            pass
        return [*results, *(_stand_in(b, self._declared(number, op)) for number in op.results[len(results) :])]

    def _declared(self, number: int, op: PirOp) -> TensorType | None:
        with suppress(Error):
            return op.result_type(number)
        return None
