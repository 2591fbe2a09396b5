"""Which sources each result depends on, on the path that a run takes.

A backward program gives zeros for a source that the path did not use. An optimizer must be able to tell that from a
gradient of zero, since momentum and weight decay move a parameter in the one case and not in the other.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import TypeAlias

import numpy as np

from newir.ir.autodiff.control import append_carried, append_result, append_yielded
from newir.ir.autodiff.rules import is_constant, is_differentiable
from newir.ir.builder import Builder
from newir.ir.core import Block, Operation, Value
from newir.ir.types import BOOL, TensorType

#: A set of sources. An int is one source's position. A value is a mask, with a bool for each source, known at run time.
Reach: TypeAlias = frozenset["int | Value"]
_NONE: Reach = frozenset()


def reach(block: Block, sources: Sequence[Value], results: Sequence[Value]) -> list[frozenset[int] | Value]:
    """For each result, the positions of its sources. Where the path decides them, a mask that is added to the block."""
    analysis = _Analysis(block, sources)
    answers: list[frozenset[int] | Value] = []
    for result in results:
        reached = analysis.of(result)
        positions = frozenset(part for part in reached if isinstance(part, int))
        answers.append(positions if positions == reached else analysis.mask(Builder(block), reached))
    return answers


class _Analysis:
    """A forward dataflow analysis. Branches and loops gain results that carry its masks."""

    def __init__(self, block: Block, sources: Sequence[Value]) -> None:
        self._count = len(sources)
        self._found: dict[Value, Reach] = {source: frozenset([index]) for index, source in enumerate(sources)}
        self._block(block)

    def of(self, value: Value) -> Reach:
        return self._found.get(value, _NONE)

    def mask(self, b: Builder, reached: Reach) -> Value:
        """Build one mask for the whole set."""
        masks = [part for part in reached if isinstance(part, Value)]
        has_positions = len(masks) < len(reached)
        if has_positions or not masks:
            masks.append(b.constant(np.array([index in reached for index in range(self._count)], BOOL)))
        return reduce(b.logical_or, masks)

    def _block(self, ops: Iterable[Operation]) -> None:
        for op in list(ops):
            if op.name == "pd.if":
                self._branch(op)
            elif op.name == "pd.while":
                self._loop(op)
            elif op.inputs and not is_constant(op.definition):
                inputs = op.inputs[1:] if op.name == "builtin.with_gradient_of" else op.inputs
                found = _NONE.union(*map(self.of, inputs))
                self._found.update({result: found for result in op.results if is_differentiable(result.type)})

    def _branch(self, op: Operation) -> None:
        blocks = [region.block for region in op.regions]
        for block in blocks:
            self._block(block)
        for result, *ends in zip(op.results, *(block.yielded for block in blocks)):
            found = {self.of(end) for end in ends if end.producer("builtin.undefined") is None}
            is_outer = all(isinstance(part, int) or not _is_inside(part, op) for each in found for part in each)
            if len(found) < 2 and is_outer:
                self._found[result] = found.pop() if found else _NONE
                continue
            for block, end in zip(blocks, ends):
                append_yielded(block, self.mask(Builder(block, block.last, op.location), self.of(end)))
            self._found[result] = frozenset([append_result(op, Value(TensorType(BOOL, (self._count,)), op))])

    def _loop(self, op: Operation) -> None:
        if not any(self.of(value) for inner in op.walk() for value in inner.inputs):
            return
        assert op.block is not None
        body = op.regions[0].block
        before = Builder(op.block, op, op.location)
        positions = [index for index, arg in enumerate(body.args) if is_differentiable(arg.type)]
        for index in positions:
            initial_mask = self.mask(before, self.of(op.inputs[1 + index]))
            final_mask = append_carried(op, initial_mask, TensorType(BOOL, (self._count,)))
            self._found[body.args[index]] = frozenset([body.args[-1]])
            self._found[op.results[index]] = frozenset([final_mask])
        self._block(body)
        end = Builder(body, body.last, op.location)
        for index in positions:
            append_yielded(body, self.mask(end, self.of(body.yielded[1 + index])))


def _is_inside(value: Value, op: Operation) -> bool:
    return any(value in inner.results for region in op.regions for inner in region.block)
