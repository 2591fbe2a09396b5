"""Where values live: those of one run in a frame, and those of every run in the weights."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, MutableSequence
from typing import Any, TypeAlias

import numpy as np

from newir.executor.backends.gpu.card import namespace, ready
from newir.executor.runtime.failures import failure
from newir.executor.runtime.store import ParameterStore, read_only
from newir.ir.core import Operation, Value
from newir.ir.runtime.checks import Pending, at_once
from newir.ir.runtime.transfer import HOST, device_of
from newir.ir.types import Array, TensorType
from newir.support.errors import FAILURES
from newir.support.threads import for_each_on_threads

_LARGE = 1 << 16  # elements
_MOST_THREADS = 4  # each holds a weight in two or three forms while it works


class Weights(dict[Value, Any]):
    """Fixed values, each computed when first asked for. What it is computed from is not kept."""

    def __init__(self, store: ParameterStore, frozen: ParameterStore | None = None) -> None:
        self.store = store
        self._frozen = frozen or store
        #: Copies of those whose elements did not lie in order, at the addresses that kernels have been given.
        self.dense: dict[Value, Array] = {}
        #: Results that came with the one that was wanted. Each is kept until it is first asked for.
        self._spare: dict[Value, Any] = {}

    def __missing__(self, wanted: Value) -> Any:
        assert wanted.fixed, f"{wanted} has no value"
        with np.errstate(all="ignore"), at_once():
            found = self._computed(wanted)
        return self.setdefault(wanted, ready(_protected(found)))

    def _computed(self, wanted: Value) -> Any:
        found: dict[Value | None, Any] = {None: None}
        pending = [wanted]
        while pending:
            value = pending[-1]
            op = value.producer()
            assert op is not None
            if value in found:
                pending.pop()
            elif (known := self.get(value, self._spare.pop(value, None))) is not None:
                found[pending.pop()] = known
            elif missing := [operand for operand in op.operands if operand and operand not in found]:
                pending += missing
            else:
                results = dict(zip(op.results, self._evaluate(op, [found[operand] for operand in op.operands])))
                found[pending.pop()] = results.pop(value)
                self._spare.update({other: result for other, result in results.items() if other.users})
        return found[wanted]

    def compute(self, wanted: Iterable[Value], threads: int) -> None:
        """Compute these now. Reading and packing a large one frees the GIL, so threads share those, largest first."""
        elements = {value: value.type.size or 0 if isinstance(value.type, TensorType) else 0 for value in wanted}
        large = sorted((value for value in elements if elements[value] >= _LARGE), key=elements.__getitem__)
        for_each_on_threads(self.__getitem__, reversed(large), min(threads, len(large), _MOST_THREADS))
        for value in elements:
            self[value]

    def _evaluate(self, op: Operation, operands: list[Any]) -> list[Any]:
        if op.name == "builtin.frozen_parameter":
            return [self._frozen.read(op.attrs["name"])]
        if op.name == "builtin.constant" and device_of(op) == HOST:
            return [op.attrs["value"]]
        from newir.ir.runtime.expansion import evaluator  # it imports the ops, which a compiled model does without

        try:
            return evaluator(op.definition, op.attrs, len(operands), namespace(device_of(op)))(operands)
        except FAILURES as error:
            raise failure(op, operands, error) from error


def _protected(value: Any) -> Any:
    if isinstance(value, list):
        return type(value)(map(read_only, value))
    return read_only(value)


class Frame(dict[Value | None, Any]):
    """All that one run changes, so that threads can share a model. An absent operand reads as None."""

    __slots__ = ("checks", "feeds", "outputs", "register_of", "registers", "store", "weights", "written")

    def __init__(self, weights: Weights, feeds: Mapping[str, Array], checks: Pending | None = None) -> None:
        self[None] = None
        #: On a GPU, those that the run has yet to read.
        self.checks = checks
        self.weights = weights
        self.store = weights.store
        self.feeds = feeds
        self.outputs: dict[Operation, Any] = {}
        self.written: dict[str, Array] = {}
        #: The native interpreter keeps sizes in registers. The one in Python keeps them with the other values.
        self.registers: MutableSequence[int] = []
        self.register_of: Mapping[Value, int] | None = None

    def size_of(self, value: Value) -> int:
        size: int = self[value] if self.register_of is None else self.registers[self.register_of[value]]
        return size

    def __missing__(self, value: Value) -> Any:
        return self.weights[value]


Step: TypeAlias = Callable[[Frame], None]
