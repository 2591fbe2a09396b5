"""What a converted function hands back: the outputs of its program, and how Python values are made from them."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from newir.dygraph import Number, Tensor
from newir.dygraph.conversion.arrays import HostArray, HostScalar
from newir.dygraph.conversion.converter import Converter
from newir.dygraph.conversion.holders import CONTENTS, MISSING, Holder, Items, slots_of
from newir.dygraph.conversion.objects import is_library, is_plain, is_record
from newir.dygraph.conversion.snapshot import Snapshot
from newir.dygraph.conversion.values import Rows, Spill, Steps, Unusable, choice_of
from newir.dygraph.trace import operand
from newir.ir.core import Value
from newir.ir.runtime.reference import Undefined
from newir.support.errors import OpError


class Run:
    """One call: what the guards found, the program's outputs as tensors, and the objects made so far."""

    __slots__ = ("found", "made", "outputs")

    def __init__(self, found: list[Any], outputs: list[Any]) -> None:
        self.found = found
        self.outputs = outputs
        self.made: dict[int, Any] = {}


#: Makes one Python value for a call.
Maker: TypeAlias = Callable[[Run], Any]


class Results:
    def __init__(self, trace: Converter, snapshot: Snapshot) -> None:
        self._trace = trace
        self._snapshot = snapshot
        #: The outputs, each with whether it may have a gradient.
        self.outputs: list[tuple[Value, bool]] = []
        #: The objects from outside, for which a later call may have others.
        self.wanted: list[Any] = []
        #: Whether the run chooses among any of the values so far.
        self.has_choice = False
        self._columns: dict[tuple[int, bool], int] = {}
        self._makers: dict[int, tuple[Any, Maker]] = {}
        self._positions: dict[int, int] = {}

    def position(self, outer: Any) -> int:
        """The position in `Run.found` of an object from outside."""
        if id(outer) not in self._positions:
            self._positions[id(outer)] = len(self.wanted)
            self.wanted.append(outer)
        return self._positions[id(outer)]

    def output(self, tensor: Tensor, *, cut: bool = False) -> int:
        """The position of a tensor in `Run.outputs`. With `cut`, no gradient passes through it."""
        if (id(tensor), cut) not in self._columns:
            binding = self._trace.binding(tensor)
            self._columns[id(tensor), cut] = len(self.outputs)
            value = operand(self._trace.builder("return"), binding, cut=cut)
            has_gradient = not (cut or binding.stop)
            self.outputs.append((value, has_gradient))
        return self._columns[id(tensor), cut]

    def maker(self, value: Any) -> Maker:
        """How each call makes its counterpart of a traced value."""
        if id(value) not in self._makers:
            self._makers[id(value)] = value, _circular
            self._makers[id(value)] = value, self._maker(value)
        return self._makers[id(value)][1]

    def _maker(self, value: Any) -> Maker:
        if is_plain(value) or value is MISSING:
            return lambda run: value
        if isinstance(value, (Unusable, Steps)):
            value.refuse()
        if (choice := choice_of(value)) is not None:
            self.has_choice = True
            selector = self.maker(choice.selector)
            options = [self._tensor(each) if each is value else self.maker(each) for each in choice.options]
            return lambda run: options[selector(run)](run)
        if isinstance(value, Tensor) and (value not in self._snapshot and type(value._data) is Value):
            return self._tensor(value)
        if isinstance(value, Tensor) or (value in self._snapshot and type(value) is not tuple):
            position = self.position(value)
            return lambda run: run.found[position]
        make = self._container(value)
        key = id(value)  # an object that is in two places is made once
        return lambda run: run.made[key] if key in run.made else run.made.setdefault(key, make(run))

    def _tensor(self, tensor: Tensor) -> Maker:
        position = self.output(tensor)
        if isinstance(tensor, Number):
            return lambda run: _defined(run.outputs[position]).item()
        if isinstance(tensor, HostScalar):
            return lambda run: _defined(run.outputs[position]).numpy()[()]
        if isinstance(tensor, HostArray):
            return lambda run: _defined(run.outputs[position]).numpy()
        return lambda run: _defined(run.outputs[position])

    def items(self, items: Any) -> Maker:
        """Of a new list with these elements."""
        parts = [self._spill(each) if isinstance(each, Spill) else self.maker(each) for each in items]
        if not any(isinstance(each, Spill) for each in items):
            return lambda run: [part(run) for part in parts]
        spread = [isinstance(each, Spill) for each in items]
        return lambda run: [x for part, many in zip(parts, spread) for x in (part(run) if many else [part(run)])]

    def _spill(self, spill: Spill) -> Maker:
        if isinstance(spill, Rows):
            kind = spill.kind
            columns = [self.items(each) for each in spill.columns]
            return lambda run: [tuple.__new__(kind, row) for row in zip(*(each(run) for each in columns))]
        whole = self.maker(spill.array) if spill.array is not None else spill.refuse()
        return (lambda run: [each.item() for each in whole(run)]) if spill.holds_numbers else whole

    def _entries(self, entries: dict[Any, Any]) -> Maker:
        makers = [(self.maker(key), self.maker(each)) for key, each in entries.items()]
        return lambda run: {key(run): each for key, make in makers if (each := make(run)) is not MISSING}

    def _container(self, value: Any) -> Maker:
        kind = type(value)
        if kind is list:
            return self.items(value)
        if isinstance(value, tuple) and (kind is tuple or hasattr(kind, "_fields")):
            items = self.items(value)
            return lambda run: tuple.__new__(kind, items(run))
        if kind is dict:
            return self._entries(value)
        if kind in (set, np.ndarray):
            kept = value.copy()
            return lambda run: kept.copy()
        if not (is_record(kind) or isinstance(value, (dict, list, deque))):
            return lambda run: value
        return self._record(value)

    def _record(self, value: Any) -> Maker:
        """An object of the user's own class, or of a subclass of a container. None of its methods is run."""
        kind: Any = type(value)
        base: Any = next(each for each in (dict, list, deque, SimpleNamespace, object) if isinstance(value, each))
        own = self._entries(getattr(value, "__dict__", {}))
        slots = self._entries(slots_of(value))
        contents = self._entries(dict(value)) if base is dict else self.items(value) if base in (list, deque) else None

        def make(run: Run) -> Any:
            made = copy.copy(value) if is_library(kind.__module__) else base.__new__(kind)
            if contents and base is dict:
                Holder(made).restore(contents(run))
            elif contents:
                Items(made).put(made, CONTENTS, contents(run))
            if attributes := own(run):
                object.__getattribute__(made, "__dict__").update(attributes)
            for name, each in slots(run).items():
                object.__setattr__(made, name, each)
            return made

        return make


def _circular(run: Run) -> Any:
    raise OpError("a converted function cannot return an object that contains itself")


def _defined(output: Any) -> Any:
    if isinstance(output, Undefined):
        raise OpError("a result has no value on the path that this call took")
    return output
