"""The entry points of reverse-mode differentiation."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from newir.ir.autodiff.control import StructuredPass
from newir.ir.autodiff.rules import Cotangent
from newir.ir.autodiff.tracking import active_values, erase_dead, recording
from newir.ir.builder import Builder
from newir.ir.core import Operation, Value

__all__ = ["active_values", "backpropagate", "erase_dead", "gradients", "recording"]


def gradients(b: Builder, seeds: Mapping[Value, Value], sources: Sequence[Value]) -> list[Value | None]:
    """Build the gradient of each source, given those of some results, all in the builder's block.

    A source that no seeded value depends on gets None. Branches and loops on the way gain results, which hold what
    their gradients need. What was built for other operands is left for dead-code removal.
    """
    return backpropagate(b, list(b.block), seeds.items(), sources)


def backpropagate(
    b: Builder, ops: Sequence[Operation], seeds: Iterable[tuple[Value, Cotangent]], sources: Sequence[Value]
) -> list[Value | None]:
    """Like `gradients`, through these ops alone."""
    backward = StructuredPass(b, ops, sources)
    backward.run(seeds)
    return [each if isinstance(each, Value) else None for each in map(backward.gradient, sources)]
