"""The backward pass: visit ops from last to first, and add up the gradients that each value gets from its users."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import zip_longest
from typing import TypeGuard

from newir.ir.autodiff.rules import Cotangent, apply_rule, zeros_like
from newir.ir.autodiff.tracking import active_values, reads_any, recording
from newir.ir.builder import Builder
from newir.ir.core import Operation, Value
from newir.ir.schema import Effect
from newir.ir.types import ListType, TensorType
from newir.support.errors import GradientError


def _can_be_masked(cotangent: Cotangent) -> TypeGuard[Value]:
    """Whether it is one tensor that is known to hold floats, which `where` can take."""
    return isinstance(cotangent, Value) and isinstance(cotangent.type, TensorType) and cotangent.type.kind == "f"


def _may_be_undefined(cotangent: Cotangent) -> bool:
    """Whether some path through the ops that made this gradient leaves it without a value."""
    if not isinstance(cotangent, Value):
        return False
    op = cotangent.producer()
    if op is None:  # an argument of a backward loop's body
        return True
    if op.name == "pd.if":
        position = op.results.index(cotangent)
        return any(_may_be_undefined(region.block.yielded[position]) for region in op.regions)
    if op.name == "cf.accumulate":
        return all(map(_may_be_undefined, op.inputs))
    return op.name in ("builtin.undefined", "pd.while", "pd.select_input")


class BackwardPass(ABC):
    """Build the gradients of some ops, from the last op to the first. A subclass handles the ops that have regions.

    A value that only one side of a branch uses has no gradient when the other side runs. So a gradient that comes out
    of a branch or a loop is *optional*: it may be `undefined` at run time, and ordinary ops get zeros in its place.

    Zeros alone are not safe: the derivative of sqrt at 0 is infinite, and 0 * inf is NaN. So what is computed only from
    such a gradient is masked with `where(any(gradient != 0), result, 0)`.
    """

    def __init__(self, b: Builder, ops: Sequence[Operation], sources: Iterable[Value]) -> None:
        self._b = b
        self._ops = ops
        #: The values that depend on a source. No other needs a gradient.
        self._active = active_values(ops, sources)
        #: The sum so far of each value's gradients.
        self._cotangents: dict[Value, Cotangent] = {}
        #: The values whose gradient is optional.
        self._optional: set[Value] = set()
        #: The values whose gradient comes from optional ones alone, and so may be zeros that stand for none.
        self._may_be_zeros: set[Value] = set()
        #: The condition of each mask that is yet to be applied. Putting it off lets a chain of ops share one mask.
        self._pending_masks: dict[Value, Value] = {}

    def run(self, seeds: Iterable[tuple[Value, Cotangent]], *, optional: bool = False) -> None:
        """Propagate the gradients of some results back through all the ops."""
        self._accumulate(seeds, optional=optional)
        for op in reversed(self._ops):
            has_gradient = any(result in self._cotangents for result in op.results)
            if not has_gradient or not reads_any(op, self._active):
                continue
            b = Builder(self._b.block, self._b.before, self._b.location or op.location)
            if op.regions:
                cotangents = [self._masked_gradient(result) for result in op.results]
                self._accumulate(self.through_regions(b, op, cotangents, self._active), optional=True)
            elif op.name == "pd.assign":
                self._through_assign(op)
            elif op.name == "pd.select_input":
                self._through_select(b, op)
            else:
                self._through_ordinary_op(b, op)

    def gradient(self, value: Value) -> Cotangent:
        """The gradient of a value, with zeros on the paths where it has none."""
        cotangent = self._masked_gradient(value)
        if value in self._optional:
            cotangent = self._b.call("cf.accumulate", cotangent, zeros_like(self._b, value))
        return cotangent

    def optional_gradient(self, value: Value) -> Value:
        """The gradient of a value, which is `undefined` on the paths where it has none."""
        cotangent = self._masked_gradient(value)
        return cotangent if isinstance(cotangent, Value) else self._b.undefined()

    # The gradients of one op's operands.

    @abstractmethod
    def through_regions(
        self, b: Builder, op: Operation, cotangents: Sequence[Cotangent], active: set[Value]
    ) -> Iterable[tuple[Value, Value]]:
        """Each `active` value that a branch or a loop reads, with its gradient."""

    def _through_assign(self, op: Operation) -> None:
        """Pass the gradient on as it is. No zeros can be made for it, since the value may be undefined too."""
        self._accumulate(
            [(op.inputs[0], self._masked_gradient(op.result))],
            optional=op.result in self._optional,
            may_be_zeros=op.result in self._may_be_zeros,
        )

    def _through_select(self, b: Builder, op: Operation) -> None:
        """Give the gradient to the operand that was selected, and an undefined one to the others."""
        selector, *choices = op.inputs
        positions = range(len(choices))
        for selected, choice in enumerate(choices):
            options = [self.optional_gradient(op.result) if each == selected else b.undefined() for each in positions]
            self._accumulate([(choice, b.select_input(selector, *options))], optional=True)

    def _through_ordinary_op(self, b: Builder, op: Operation) -> None:
        seeded = [result for result in op.results if result in self._cotangents]
        may_be_zeros = self._may_be_zeros.issuperset(seeded)
        mask = self._pending_masks.get(seeded[0]) if len(seeded) == 1 else None
        if mask is not None:  # it is put off again, until after this op
            cotangents = [self._cotangents.get(result) for result in op.results]
        else:
            cotangents = [self.gradient(result) for result in op.results]
            given = [each for each in cotangents if each is not None]
            if may_be_zeros and all(map(_can_be_masked, given)):
                mask = reduce(b.logical_or, (b.any(b.not_equal(each, 0)) for each in given))
        self._accumulate(self._operand_gradients(b, op, cotangents), may_be_zeros=may_be_zeros, mask=mask)

    def _operand_gradients(
        self, b: Builder, op: Operation, cotangents: Sequence[Cotangent]
    ) -> Iterable[tuple[Value, Cotangent]]:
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
        # A second expansion of a random op would draw other numbers than the first.
        if op.definition.expand and not op.definition.effects & Effect.RANDOM:
            return self._through_decomposition(b, op, cotangents)
        raise GradientError(f"{op.name} has no gradient rule")

    def _through_decomposition(
        self, b: Builder, op: Operation, cotangents: Sequence[Cotangent]
    ) -> list[tuple[Value, Cotangent]]:
        """Differentiate the ops that `op` decomposes into, and let their gradients read the op's own results."""
        expand = op.definition.expand
        assert expand is not None
        expanded, parts = recording(b, lambda: expand(b, *op.operands, **op.attrs))
        results = [expanded] if isinstance(expanded, Value) else expanded
        sources = [value for value in dict.fromkeys(op.inputs) if value in self._active]
        inner = type(self)(b, parts, sources)
        inner.run(zip(results, cotangents))
        gradients = [(source, inner.gradient(source)) for source in sources]
        for recomputed, result in zip(results, op.results):
            if recomputed is not None and recomputed.owner in parts:
                recomputed.replace_uses_with(result)
        return gradients

    # Sums and masks.

    def _accumulate(
        self,
        gradients: Iterable[tuple[Value, Cotangent]],
        *,
        optional: bool = False,
        may_be_zeros: bool = False,
        mask: Value | None = None,
    ) -> None:
        """Add each gradient to its value's sum. A sum is optional, or may be zeros, only if all of its terms are."""
        for value, term in gradients:
            if term is None or value not in self._active:
                continue
            earlier = self._masked_gradient(value)
            is_first = earlier is None
            was_optional = value in self._optional
            term_may_be_zeros = may_be_zeros or (optional and _may_be_undefined(term))
            _mark(self._may_be_zeros, value, term_may_be_zeros and (is_first or value in self._may_be_zeros))
            _mark(self._optional, value, optional and (is_first or was_optional))
            if mask is not None and is_first and _can_be_masked(term):
                self._pending_masks[value] = mask
            elif mask is not None:
                term = self._masked(mask, term)
            is_plain_sum = isinstance(value.type, TensorType) and not (optional or was_optional)
            self._cotangents[value] = self._sum(earlier, term, "pd.add" if is_plain_sum else "cf.accumulate")

    def _sum(self, earlier: Cotangent, term: Cotangent, add: str) -> Cotangent:
        """Add two gradients of one value with the op `add`. Those of a list are added element by element."""
        if isinstance(term, list):
            assert not isinstance(earlier, Value)
            return [self._b.add(x, y) if x and y else x or y for x, y in zip_longest(earlier or (), term)]
        total: Cotangent = term if earlier is None else self._b.call(add, earlier, term)
        return total

    def _masked_gradient(self, value: Value) -> Cotangent:
        """The sum of a value's gradients, once its pending mask has been applied."""
        if value in self._pending_masks:
            self._cotangents[value] = self._masked(self._pending_masks.pop(value), self._cotangents[value])
        return self._cotangents.get(value)

    def _masked(self, mask: Value, cotangent: Cotangent) -> Cotangent:
        if isinstance(cotangent, list):
            return [self._b.where(mask, each, 0) if _can_be_masked(each) else each for each in cotangent]
        return self._b.where(mask, cotangent, 0) if _can_be_masked(cotangent) else cotangent


def _mark(values: set[Value], value: Value, is_member: bool) -> None:
    if is_member:
        values.add(value)
    else:
        values.discard(value)
