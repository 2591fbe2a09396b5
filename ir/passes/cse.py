"""Common-subexpression elimination."""

from __future__ import annotations

from collections.abc import Hashable

from newir.ir.core import Block, Operation, Program
from newir.ir.schema import attribute_key


def cse(program: Program) -> None:
    """Replace a pure op by an equal one that dominates it."""
    _merge(program.block, {})


def _merge(block: Block, available: dict[Hashable, Operation]) -> None:
    outer = len(available)
    for op in block:
        for region in op.regions:
            _merge(region.block, available)
        if op.definition.pure and not op.regions:
            key = (op.definition, tuple(op.operands), *map(attribute_key, op.attrs.values()))
            twin = available.setdefault(key, op)
            if twin is not op:
                for old, new in zip(op.results, twin.results):
                    old.replace_uses_with(new)
                op.erase()
    while len(available) > outer:  # the block's own ops dominate nothing outside it
        available.popitem()
