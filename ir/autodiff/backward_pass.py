"""The backward pass: visit ops from last to first, and add up what each value's users hand back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import zip_longest
from typing import Any

from newir.ir.autodiff.rules import Cotangent, apply_rule, zeros_like
from newir.ir.autodiff.tracking import depending, reads_any, recording
from newir.ir.builder import Builder
from newir.ir.core import Operation, Value
from newir.ir.schema import Effect
from newir.ir.types import ListType, TensorType
from newir.support.errors import GradientError


def _is_typed(cotangent: Cotangent) -> bool:
    return isinstance(cotangent, Value) and isinstance(cotangent.type, TensorType) and cotangent.type.kind == "f"


def _may_be_undefined(cotangent: Cotangent) -> bool:
    if not isinstance(cotangent, Value) or (op := cotangent.producer()) is None:
        return isinstance(cotangent, Value)
    if op.name == "pd.if":
        return any(_may_be_undefined(region.block.yielded[op.results.index(cotangent)]) for region in op.regions)
    if op.name == "cf.accumulate":
        return all(map(_may_be_undefined, op.inputs))
    return op.name in ("builtin.undefined", "pd.while", "pd.select_input")


class BackwardPass(ABC):
    """Build the gradients of some ops, from the last op to the first. A subclass handles the ops that have regions.

    A gradient that comes out of a branch or a loop is *loose*: on a path that does not use the value, it is undefined
    at run time, and ordinary ops get zeros in its place.

    Such zeros times an infinite slope, as that of sqrt at 0, would be NaN. So a gradient that may be all zeros for this
    reason, an *idle* one, is tested at run time, and what is computed from it alone is masked where the test fails.
    """

    def __init__(self, b: Builder, ops: Sequence[Operation], sources: Iterable[Value]) -> None:
        self._b, self._ops, self._active = b, ops, depending(ops, sources)
        self._cotangents: dict[Value, Cotangent] = {}
        self._loose: set[Value] = set()
        self._idle: set[Value] = set()
        #: For a gradient that is yet to be dropped, the test that it must pass.
        self._tests: dict[Value, Value] = {}

    def run(self, seeds: Iterable[tuple[Value, Cotangent]], *, loose: bool = False) -> None:
        self._add(seeds, loose)
        for op in reversed(self._ops):
            if not any(result in self._cotangents for result in op.results) or not reads_any(op, self._active):
                continue
            b = Builder(self._b.block, self._b.before, self._b.location or op.location)
            if op.regions:
                cotangents = [self._tested(result) for result in op.results]
                self._add(self.through_regions(b, op, cotangents, self._active), loose=True)
            elif op.name == "pd.assign":  # the value that it passes on may be undefined too
                self._add([(op.inputs[0], self._tested(op.result))], op.result in self._loose, op.result in self._idle)
            elif op.name == "pd.select_input":  # and so may those that it does not select
                mask, *choices = op.inputs
                for at, choice in enumerate(choices):
                    options = [self.loosely(op.result) if i == at else b.undefined() for i in range(len(choices))]
                    self._add([(choice, b.select_input(mask, *options))], loose=True)
            else:
                self._plain(b, op)

    @abstractmethod
    def through_regions(
        self, b: Builder, op: Operation, cotangents: Sequence[Cotangent], active: set[Value]
    ) -> Iterable[tuple[Value, Value]]:
        """Each `active` value that a branch or a loop reads, with its gradient."""

    def _plain(self, b: Builder, op: Operation) -> None:
        seeded = [result for result in op.results if result in self._cotangents]
        is_idle, test = self._idle.issuperset(seeded), self._tests.get(seeded[0]) if len(seeded) == 1 else None
        cotangents = [*map(self._cotangents.get if test else self.gradient, op.results)]
        given = [each for each in cotangents if each is not None]
        if is_idle and test is None and all(map(_is_typed, given)):
            test = reduce(b.logical_or, (b.any(b.not_equal(each, 0)) for each in given))
        self._add(self._through(b, op, cotangents), False, is_idle, test)

    def _dropped_unless(self, test: Value | None, cotangent: Cotangent) -> Any:
        if test is not None and isinstance(cotangent, list):
            return [self._dropped_unless(test, each) for each in cotangent]
        return self._b.where(test, cotangent, 0) if test is not None and _is_typed(cotangent) else cotangent

    def _tested(self, value: Value) -> Cotangent:
        if value in self._tests:
            self._cotangents[value] = self._dropped_unless(self._tests.pop(value), self._cotangents[value])
        return self._cotangents.get(value)

    def gradient(self, value: Value) -> Cotangent:
        found = self._tested(value)
        return self._b.call("cf.accumulate", found, zeros_like(self._b, value)) if value in self._loose else found

    def loosely(self, value: Value) -> Value:
        found = self._tested(value)
        return found if isinstance(found, Value) else self._b.undefined()

    def _add(
        self, gradients: Iterable[tuple[Value, Cotangent]], loose: bool, idle: bool = False, test: Value | None = None
    ) -> None:
        for value, cotangent in gradients:
            if cotangent is None or value not in self._active:
                continue
            earlier, was_loose = self._tested(value), value in self._loose
            is_idle = (earlier is None or value in self._idle) and (idle or (loose and _may_be_undefined(cotangent)))
            (self._idle.add if is_idle else self._idle.discard)(value)
            if test is not None and earlier is None and _is_typed(cotangent):
                self._tests[value] = test
            else:
                cotangent = self._dropped_unless(test, cotangent)
            if not isinstance(cotangent, Value):
                assert not isinstance(earlier, Value)
                pairs = zip_longest(earlier or (), cotangent)
                cotangent = [self._b.add(x, y) if x and y else x or y for x, y in pairs]
            elif earlier is not None:
                plain = not (loose or was_loose) and isinstance(value.type, TensorType)
                cotangent = self._b.call("pd.add" if plain else "cf.accumulate", earlier, cotangent)
            self._cotangents[value] = cotangent
            if loose and (earlier is None or was_loose):
                self._loose.add(value)
            else:
                self._loose.discard(value)

    def _through(self, b: Builder, op: Operation, cotangents: Sequence[Cotangent]) -> Iterable[tuple[Value, Cotangent]]:
        first = cotangents[0]
        if op.name == "builtin.combine":
            assert isinstance(first, list)
            return zip(op.inputs, first)
        if op.name == "builtin.slice":
            whole = op.inputs[0]
            assert isinstance(first, Value) and isinstance(whole.type, ListType)
            count = max(len(whole.type.elements or ()), op.attrs["index"] + 1)
            return [(whole, [first if index == op.attrs["index"] else None for index in range(count)])]
        if op.definition.derivative:
            return apply_rule(b, op, cotangents)
        # A second expansion would draw other random numbers than the first.
        if (expand := op.definition.expand) and not op.definition.effects & Effect.RANDOM:
            found, ops = recording(b, lambda: expand(b, *op.operands, **op.attrs))
            sources = [value for value in dict.fromkeys(op.inputs) if value in self._active]
            inner = type(self)(b, ops, sources)
            results = [found] if isinstance(found, Value) else found
            inner.run(zip(results, cotangents))
            handed_back = [(source, inner.gradient(source)) for source in sources]
            for again, result in zip(results, op.results):
                if again is not None and again.owner in ops:
                    again.replace_uses_with(result)
            return handed_back
        raise GradientError(f"{op.name} has no gradient rule")
