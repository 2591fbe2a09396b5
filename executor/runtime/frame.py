"""Where values live: those of one run in a frame, and those of every run in the weights."""

from __future__ import annotations

from collections.abc import Callable, Mapping, MutableSequence
from typing import Any, TypeAlias

import numpy as np

from newir.executor.backends.gpu.card import namespace, ready
from newir.executor.runtime.failures import failure
from newir.executor.runtime.store import ParameterStore, read_only
from newir.ir.core import Operation, Value
from newir.ir.runtime.checks import Pending, at_once
from newir.ir.runtime.transfer import device_of
from newir.ir.types import Array
from newir.support.errors import FAILURES


class Weights(dict[Value, Any]):
    """Fixed values, each computed when first asked for. What it is computed from is not kept."""

    def __init__(self, store: ParameterStore, frozen: ParameterStore | None = None) -> None:
        self.store, self._frozen = store, frozen or store
        #: Copies of those whose elements did not lie in order, at the addresses that kernels have been given.
        self.dense: dict[Value, Array] = {}

    def __missing__(self, wanted: Value) -> Any:
        assert wanted.fixed, f"{wanted} has no value"
        found: dict[Value, Any] = {}
        pending = [wanted]
        while pending:
            op = pending[-1].producer()
            assert op is not None
            found.update({value: self[value] for value in op.inputs if value in self})
            if missing := [value for value in op.inputs if value not in found]:
                pending += missing
            elif pending.pop() not in found:
                found.update(zip(op.results, self._evaluate(op, [value and found[value] for value in op.operands])))
        return self.setdefault(wanted, ready(_protected(found[wanted])))

    def _evaluate(self, op: Operation, operands: list[Any]) -> list[Any]:
        from newir.ir.runtime.expansion import evaluator  # it imports the ops, which a compiled model does without

        if op.name == "builtin.frozen_parameter":
            return [self._frozen.read(op.attrs["name"])]
        try:
            with np.errstate(all="ignore"), at_once():
                xp = namespace(device_of(op))
                return evaluator(op.definition, op.attrs, len(operands), xp)(operands)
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
        self.weights, self.store, self.feeds = weights, weights.store, feeds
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
