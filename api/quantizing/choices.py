"""Pin a model's choices to those that the float model made.

NMS and top-k pick among candidates, and the least error reorders or changes what they pick. So their results say
nothing of how large an error is. With the picks pinned, the candidates are compared, and so is all that comes after.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.types import Array
from newir.quantizing.errors import detection_error, output_error
from newir.quantizing.layers import fetch_only

_RANKINGS = ("pd.topk", "pd.argsort")
_SUPPRESSIONS = ("pd.multiclass_nms3", "pd.matrix_nms")
_CHOICES = (*_RANKINGS, *_SUPPRESSIONS, "pd.nms", "pd.generate_proposals")


class _Comparison(NamedTuple):
    """`error` takes the arrays of `values` in the quantised model, and then in the float one."""

    values: Sequence[Value]
    error: Callable[[list[Array], list[Array]], float]


def _by_norm(value: Value) -> _Comparison:
    return _Comparison([value], lambda got, wanted: output_error(got[0], wanted[0]))


def _choices(program: Program) -> list[Operation]:
    return [op for op in program.block if op.name in _CHOICES and not op.is_fixed and op.inputs[0].tensor.shape]


def _picks(op: Operation) -> Sequence[Value]:
    return op.results[1:] if op.name in _RANKINGS else op.results


def picking_program(program: Program) -> Program:
    """A copy whose outputs are the model's own, and then its picks."""
    copy = program.clone()
    outputs = [op.inputs[0] for op in copy.output_ops]
    fetch_only(copy, [*outputs, *(pick for op in _choices(copy) for pick in _picks(op))])
    return copy


class Pinned:
    """`program` is a copy that takes its picks as the inputs named `picks`, and whose outputs `error` compares."""

    def __init__(self, program: Program) -> None:
        self.program = program.clone()
        self.picks: list[str] = []
        candidates = [each for op in _choices(self.program) for each in self._pin(op)]
        self._comparisons = [*(_by_norm(op.inputs[0]) for op in self.program.output_ops), *candidates]
        fetch_only(self.program, [value for each in self._comparisons for value in each.values])

    def error(self, got: Sequence[Array], wanted: Sequence[Array]) -> float:
        """That of the worst output, or of the worst candidates."""
        sides = iter(got), iter(wanted)
        return max(each.error(*[[*islice(side, len(each.values))] for side in sides]) for each in self._comparisons)

    def _pin(self, op: Operation) -> list[_Comparison]:
        """Gives the comparisons of its candidates."""
        b = Builder(self.program.block, op, op.location)
        candidates = op.inputs[:2]  # boxes and scores, where it has both
        picks = [self._input(b, pick) for pick in _picks(op)]
        for pick, pinned in zip(_picks(op), picks):
            pick.replace_uses_with(pinned)
        if op.name in _RANKINGS:
            picked = b.take_along_axis(candidates[0], picks[0], axis=op.attrs["axis"])
            op.result.replace_uses_with(picked)
            return [_by_norm(picked)]
        if op.name in _SUPPRESSIONS:
            return [_Comparison(candidates, partial(detection_error, background=op.attrs["background_label"]))]
        return [*map(_by_norm, candidates)]

    def _input(self, b: Builder, like: Value) -> Value:
        self.picks.append(f"pinned pick {len(self.picks)}")
        shape = None if like.tensor.shape is None else [-1 if dim is None else dim for dim in like.tensor.shape]
        return b.data(name=self.picks[-1], shape=shape, dtype=like.tensor.dtype)
