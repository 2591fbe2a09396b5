"""What a converted function gives back: the outputs of its program, and recipes that make Python values of them."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Callable, Collection
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from newir.dygraph import Number, Tensor
from newir.dygraph.conversion.arrays import HostArray, HostScalar
from newir.dygraph.conversion.converter import Converter
from newir.dygraph.conversion.mutables import CONTENTS, MISSING, Entries, ListItems, Mutable, slots_of
from newir.dygraph.conversion.objects import is_library, is_plain, is_record
from newir.dygraph.conversion.snapshot import Snapshot
from newir.dygraph.conversion.values import DynamicSequence, Segment, TupleSegment, Unusable, choice_of
from newir.dygraph.trace import operand
from newir.ir.core import Value
from newir.ir.runtime.reference import Undefined
from newir.support.errors import OpError


class Run:
    """What the recipes of one call work from."""

    __slots__ = ("made", "outer", "outputs")

    def __init__(self, outer: list[Any], outputs: list[Any]) -> None:
        #: The objects from outside, as the guards found them for this call.
        self.outer = outer
        #: The program's outputs: tensors, lists of tensors, and `Undefined`.
        self.outputs = outputs
        #: The containers that have been made so far, by the id of the traced one that each stands for.
        self.made: dict[int, object] = {}


#: Makes a call's own counterpart of one value that the trace returned or stored.
Recipe: TypeAlias = Callable[[Run], Any]


class Results:
    """Turns traced values into recipes, and collects the outputs and the outer objects that those need."""

    def __init__(self, trace: Converter, snapshot: Snapshot) -> None:
        self._trace = trace
        self._snapshot = snapshot
        #: The outputs, each with whether it may have a gradient.
        self.outputs: list[tuple[Value, bool]] = []
        #: The objects from outside, for which a later call may have others.
        self.outer: list[Any] = []
        #: Whether the run chooses among any of the values so far.
        self.has_choice = False
        self._columns: dict[tuple[int, bool], int] = {}
        self._recipes: dict[int, tuple[Any, Recipe]] = {}
        self._positions: dict[int, int] = {}

    def position(self, outer: object) -> int:
        """The position in `Run.outer` of an object from outside."""
        if id(outer) not in self._positions:
            self._positions[id(outer)] = len(self.outer)
            self.outer.append(outer)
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

    def recipe(self, value: object) -> Recipe:
        """The recipe for a traced value, which is made once for each object."""
        if id(value) not in self._recipes:
            self._recipes[id(value)] = value, _circular  # which the value's own parts get, if they lead back to it
            self._recipes[id(value)] = value, self._recipe(value)
        return self._recipes[id(value)][1]

    def _recipe(self, value: Any) -> Recipe:
        if is_plain(value) or value is MISSING:
            return lambda run: value
        if isinstance(value, (Unusable, DynamicSequence)):
            value.refuse()
        if (choice := choice_of(value)) is not None:
            self.has_choice = True
            selector = self.recipe(choice.selector)
            options = [self._tensor(each) if each is value else self.recipe(each) for each in choice.options]
            return lambda run: options[selector(run)](run)
        if isinstance(value, Tensor) and (value not in self._snapshot and type(value._data) is Value):
            return self._tensor(value)
        if isinstance(value, Tensor) or (value in self._snapshot and type(value) is not tuple):
            position = self.position(value)
            return lambda run: run.outer[position]
        return _once_per_call(id(value), self._container(value))

    def _tensor(self, tensor: Tensor) -> Recipe:
        position = self.output(tensor)
        if isinstance(tensor, Number):
            return lambda run: _defined(run.outputs[position]).item()
        if isinstance(tensor, HostScalar):
            return lambda run: _defined(run.outputs[position]).numpy()[()]
        if isinstance(tensor, HostArray):
            return lambda run: _defined(run.outputs[position]).numpy()
        return lambda run: _defined(run.outputs[position])

    def items(self, items: Collection[object]) -> Recipe:
        """The recipe for a new list with these items."""
        parts = [self._segment(each) if isinstance(each, Segment) else self.recipe(each) for each in items]
        are_segments = [isinstance(each, Segment) for each in items]
        if not any(are_segments):
            return lambda run: [part(run) for part in parts]

        def make(run: Run) -> list[object]:
            elements: list[object] = []
            for part, is_segment in zip(parts, are_segments):
                elements += part(run) if is_segment else [part(run)]
            return elements

        return make

    def _segment(self, segment: Segment) -> Recipe:
        if isinstance(segment, TupleSegment):
            kind = segment.kind
            columns = [self.items(each) for each in segment.columns]
            return lambda run: [tuple.__new__(kind, row) for row in zip(*(each(run) for each in columns))]
        if segment.array is None:
            segment.refuse()
        tensors = self.recipe(segment.array)
        if segment.holds_numbers:
            return lambda run: [tensor.item() for tensor in tensors(run)]
        return tensors

    def _entries(self, entries: Entries) -> Recipe:
        """The recipe for a new dict. It lacks the entries that the call's path did not set."""
        recipes = [(self.recipe(key), self.recipe(value)) for key, value in entries.items()]

        def make(run: Run) -> Entries:
            made = {}
            for make_key, make_value in recipes:
                value = make_value(run)
                if value is not MISSING:
                    made[make_key(run)] = value
            return made

        return make

    def _container(self, value: Any) -> Recipe:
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

    def _record(self, value: Any) -> Recipe:
        """The recipe for an object of the user's class, or of a container's subclass. It runs no user code."""
        kind: Any = type(value)
        base: Any = next(each for each in (dict, list, deque, SimpleNamespace, object) if isinstance(value, each))
        own = self._entries(getattr(value, "__dict__", {}))
        slots = self._entries(slots_of(value))
        contents = None
        if base is dict:
            contents = self._entries(dict(value))
        elif base in (list, deque):
            contents = self.items(value)

        def make(run: Run) -> Any:
            made = copy.copy(value) if is_library(kind.__module__) else base.__new__(kind)
            if contents and base is dict:
                Mutable(made).restore(contents(run))
            elif contents:
                ListItems(made).put(made, CONTENTS, contents(run))
            if attributes := own(run):
                object.__getattribute__(made, "__dict__").update(attributes)
            for name, each in slots(run).items():
                object.__setattr__(made, name, each)
            return made

        return make


def _once_per_call(key: int, recipe: Recipe) -> Recipe:
    """An object that the trace left in two places is one object in each call too."""

    def make(run: Run) -> object:
        if key not in run.made:
            run.made[key] = recipe(run)
        return run.made[key]

    return make


def _circular(run: Run) -> object:
    raise OpError("a converted function cannot return an object that contains itself")


def _defined(output: object) -> Any:
    if isinstance(output, Undefined):
        raise OpError("a result has no value on the path that this call took")
    return output
