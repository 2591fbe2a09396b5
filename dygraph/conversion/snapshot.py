"""Remember the mutable objects that a trace reaches, so that what it does to them can be seen and taken back."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from types import CodeType, FunctionType
from typing import Any, TypeAlias

from newir.dygraph.conversion.heap import Heap, Route
from newir.dygraph.conversion.mutables import MISSING, Entries, Mutable
from newir.dygraph.conversion.names import Names

#: What some mutable objects hold, by their ids.
Contents: TypeAlias = dict[int, Entries]


class Snapshot(Heap):
    """A walk that can undo changes. `before` has what each mutable object held when the snapshot was taken."""

    def __init__(self, roots: Iterable[object]) -> None:
        self.before: Contents = {}
        #: What the trace has reported, for another walk from the same roots to repeat.
        self.reports: list[Callable[[Heap], None]] = []
        self._called: dict[tuple[int, int], FunctionType] = {}
        self._undone: list[Contents] = []
        super().__init__((Route(), root) for root in roots)

    def __contains__(self, value: object) -> bool:
        return id(value) in self.objects

    def enter(self, function: FunctionType, code: CodeType) -> None:
        if (id(function), id(code)) not in self._called:
            self._called[id(function), id(code)] = function
            self._report(partial(Heap.enter, function=function, code=code))

    def add_names(self, names: Names) -> None:
        self._report(partial(Heap.add_names, names=names))

    def escape(self, value: object) -> None:
        self._report(partial(Heap.escape, value=value))

    def _report(self, report: Callable[[Heap], None]) -> None:
        self.reports.append(report)
        report(self)

    def track(self, route: Route, mutable: Mutable) -> None:
        if id(mutable.target) not in self.mutables:
            self.before[id(mutable.target)] = mutable.read()
        super().track(route, mutable)

    def entry(self, route: Route, owner: object, name: str, value: object) -> None:
        """Save a global when code first names it. Until then nothing can have changed it."""
        if id(owner) in self.globals:
            for contents in (self.before, *self._undone):
                contents.get(id(owner), {}).setdefault(name, value)
        super().entry(route, owner, name, value)

    def is_untouched(self, table: Mapping[str, Any], name: str) -> bool:
        """Whether an entry of a dict is as it was, or still absent."""
        before = self.before.get(id(table))
        return before is not None and table.get(name, MISSING) is before.get(name, MISSING)

    def undo(self) -> Contents:
        """Put everything back. Returns what each mutable that had changed held."""
        changes = {}
        for key, mutable in self.mutables.items():
            now = mutable.read()
            if mutable.changed_keys(self.before[key], now):
                changes[key] = now
                mutable.restore(self.before[key])
        self._undone.append(changes)
        return changes
