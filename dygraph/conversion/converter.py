"""The trace of a conversion, which also follows Python's objects, unknown sizes, and tensors that may be aliases."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any, NoReturn

from newir.dygraph import Number, Tensor
from newir.dygraph.conversion.mutables import Mutable
from newir.dygraph.conversion.names import Names
from newir.dygraph.conversion.objects import LAYER_TABLES, is_layer
from newir.dygraph.conversion.sizes import Sizes
from newir.dygraph.conversion.snapshot import Snapshot
from newir.dygraph.modes import modes
from newir.dygraph.trace import Binding, Trace, user_frame
from newir.ir.builder import Builder
from newir.ir.core import Value

_ALIASED = "on some path this tensor shares its elements with one that was changed in place"


class Converter(Trace, ABC):
    """A `Trace` with what conversion must know besides the ops. `current()` gives the one that is open."""

    def __init__(self) -> None:
        super().__init__()
        #: The Python state before the call, and before each region that is open.
        self.snapshots: list[Snapshot] = []
        #: What the user's code raised in a region, by the message of the `cf.fail` that stands for it.
        self.failures: dict[str, Exception] = {}
        #: The entries whose old value may survive, since only some path sets them: by the mutable's id and the key.
        self.kept: set[tuple[int, object]] = set()
        #: Of the attributes of objects from outside, those that converted code set, and those that were read before.
        self.overwritten: set[tuple[int, object]] = set()
        self.read_first: set[tuple[int, object]] = set()
        #: The functions that newir's own code called during the trace, such as a layer's `forward`, by id.
        self.called: dict[int, object] = {}
        #: The code that is traced as it is, because its source is missing.
        self.without_source: set[CodeType] = set()
        #: Whether the code asked if two tensors are the same object.
        self.compares_tensors = False
        #: How many `try` blocks with handlers are open.
        self.catching = 0
        #: How many `raise` statements are making their exception.
        self.describing = 0
        #: The results of arithmetic on numbers, by operator and operands, so that the same sum is the same value.
        self.computed: dict[tuple[object, ...], Value] = {}
        #: The ranges whose bounds were given as tensors, although their values are known, by id.
        self.tensor_ranges: dict[int, range] = {}
        self._sizes = Sizes(self.is_visible)
        #: By id, the tensors that a merged tensor may be, and the merged tensors that may be a given one.
        self._sources: dict[int, list[Tensor]] = defaultdict(list)
        self._merged_into: dict[int, list[Tensor]] = defaultdict(list)

    @abstractmethod
    def switch(self, selector: Tensor, cases: Sequence[int], body: Callable[[int], Any]) -> Any:
        """`control.switch`, for the values that `control` itself is built on."""

    def refuse(self, problem: str, instead: str) -> NoReturn:
        if (code := user_frame().f_code) in self.without_source:
            problem += f" (the source of {code.co_name} is missing, or has changed since it was loaded)"
        super().refuse(problem, instead)

    def enter(self, function: FunctionType, code: CodeType) -> None:
        for snapshot in self.snapshots:
            snapshot.enter(function, code)

    def add_names(self, names: Names) -> None:
        for snapshot in self.snapshots:
            snapshot.add_names(names)

    def escape(self, callables: Sequence[object]) -> None:
        if callables:
            for snapshot in self.snapshots:
                snapshot.escape(callables)

    def note_attribute_read(self, owner: object, name: str) -> None:
        self.read_first.update(self._untouched_entries(owner, name))

    def note_attribute_set(self, owner: object, name: str) -> None:
        """Record a store. If unconverted code names the attribute, that code may have read the old value unseen."""
        names = self.snapshots[0].names
        entries = self._untouched_entries(owner, name)
        self.overwritten.update(entries)
        if names.reflection or name in names.unconverted:
            self.read_first.update(entries)

    def _untouched_entries(self, owner: object, name: str) -> list[tuple[int, str]]:
        """The places where an object from outside may keep an attribute, and which have not been changed yet."""
        first = self.snapshots[0]
        if id(owner) not in first.namespaces:
            return []
        own = first.namespaces[id(owner)][0].entries
        tables = [own[table] for table in LAYER_TABLES] if is_layer(owner) else []
        return [(id(table), name) for table in (own, *tables) if first.is_untouched(table, name)]

    def note_kept(self, mutable: Mutable, key: Any) -> None:
        """Some path through a region leaves this entry as it is now."""
        first = self.snapshots[0]
        if id(mutable.target) not in first.attribute_tables or first.is_untouched(mutable.target, key):
            self.kept.add((id(mutable.target), key))

    def apply(self, name: str, operands: Sequence[object], keywords: Mapping[str, object]) -> object:
        """Record an op, and note which unknown sizes its first result shares with its operands."""
        results = super().apply(name, operands, keywords)
        first = results[0] if type(results) is tuple and results else results
        if isinstance(first, Tensor):
            self._sizes.note(first._data.producer(), [first._data])
        elif type(first) is list and first:
            elements = [tensor._data for tensor in first]
            whole_list = elements[0].producer().inputs[0]
            self._sizes.note(whole_list.producer(), elements)
        return results

    def shape(self, tensor: Tensor) -> list[Any]:
        self.rank(tensor)  # which refuses one that is unknown
        b = self.builder("shape")
        sizes = self._sizes.of(self.value(tensor))
        return [size if isinstance(size, int) else Number(self._sizes.scalar(b, size)) for size in sizes]

    def read(self, b: Builder, tensor: Tensor) -> Binding:
        """Before an op uses an optional tensor, make the program check that it is there."""
        choice = vars(tensor).get("_choice")
        if choice is not None:
            present = b.equal(self.value(choice.selector), choice.position_of(tensor))
            b.call("pd.assert", present, None, message="a tensor is used that is None, or not set, on this path")
        return self.binding(tensor)

    def note_may_alias(self, merged: Tensor, sources: Iterable[Tensor]) -> None:
        """Note that in eager mode `merged` would be one of these very tensors."""
        for source in sources:
            for each in _with_bases(source):
                self._sources[id(merged)].append(each)
                self._merged_into[id(each)].append(merged)

    def compare(self, a: Tensor, b: Tensor) -> None:
        """Allow the user's code to ask `a is b`, unless the answer depends on the path."""
        self.compares_tensors = True
        if a is not b and any(each is b for each in self._aliases(a)):
            self.refuse("whether these are the same tensor depends on the path taken", "keep a flag for that")

    def _aliases(self, tensor: Tensor) -> list[Tensor]:
        return _closure(_closure([tensor], self._sources), self._merged_into)

    def write(self, tensor: Tensor, new: Tensor) -> None:
        """Record an in-place change. A program has no aliases, so a tensor that may be an alias becomes unreadable."""
        super().write(tensor, new)
        if tensor._view is None:  # a view is written because its base was
            for each in self._aliases(tensor):
                if each is not tensor:
                    self.changed[id(each)] = self.original(each)._replace(stale=_ALIASED)


def _with_bases(tensor: Tensor) -> Iterator[Tensor]:
    yield tensor
    if tensor._view is not None:
        yield from _with_bases(tensor._view.base)


def _closure(start: list[Tensor], links: dict[int, list[Tensor]]) -> list[Tensor]:
    """The tensors that can be reached from `start` along the links."""
    reached = {id(each): each for each in start}
    pending = list(start)
    while pending:
        for linked in links.get(id(pending.pop()), ()):
            if id(linked) not in reached:
                reached[id(linked)] = linked
                pending.append(linked)
    return list(reached.values())


def current() -> Converter:
    assert isinstance(modes.trace, Converter), "a value of a conversion has outlived it"
    return modes.trace


def refuse(problem: str, instead: str) -> NoReturn:
    current().refuse(problem, instead)
