"""The trace of a conversion, which also knows about Python's side of things."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any, NoReturn

from newir.dygraph import Number, Tensor
from newir.dygraph.conversion.holders import Holder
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
    def __init__(self) -> None:
        super().__init__()
        #: The Python state before the call, and before each region that is open.
        self.snapshots: list[Snapshot] = []
        #: What the user's code raised in a region, by the message of the `cf.fail` that stands for it.
        self.failures: dict[str, Exception] = {}
        #: The entries whose old value may survive, since only some path sets them: by the holder's id and the key.
        self.kept: set[tuple[int, object]] = set()
        #: Of the attributes of objects from outside, those that converted code set, and those that were read before.
        self.overwritten: set[tuple[int, object]] = set()
        self.read_first: set[tuple[int, object]] = set()
        self.called: dict[int, Any] = {}
        self.without_source: set[CodeType] = set()
        self.compares_tensors = False
        #: How many `try` blocks with handlers are open, and whether an error's message is being made.
        self.catching = self.describing = 0
        #: The results of arithmetic on numbers, by operator and operands, so that the same sum is the same value.
        self.computed: dict[tuple[object, ...], Value] = {}
        self._sizes = Sizes(self.is_visible)
        self._sources: dict[int, list[Tensor]] = defaultdict(list)
        self._heirs: dict[int, list[Tensor]] = defaultdict(list)

    @abstractmethod
    def switch(self, selector: Any, cases: Sequence[int], body: Callable[[int], Any]) -> Any:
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
        for snapshot in self.snapshots if callables else ():
            snapshot.escape(callables)

    def note_attribute_read(self, owner: object, name: str) -> None:
        self.read_first.update(self._untouched_entries(owner, name))

    def note_attribute_set(self, owner: object, name: str) -> None:
        """Code that is not converted may have read the old value unseen, if any that could has been met by now."""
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

    def note_kept(self, holder: Holder, key: Any) -> None:
        """Some path through a region leaves this entry as it is now."""
        first = self.snapshots[0]
        if id(holder.target) not in first.attribute_tables or first.is_untouched(holder.target, key):
            self.kept.add((id(holder.target), key))

    def apply(self, name: str, operands: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        found = super().apply(name, operands, keywords)
        first = found[0] if type(found) is tuple and found else found
        values = [each._data for each in (first if type(first) is list else [first]) if isinstance(each, Tensor)]
        if values:
            source = values[0].producer().inputs[0] if type(first) is list else values[0]
            self._sizes.note(source.producer(), values)
        return found

    def shape(self, tensor: Tensor) -> list[Any]:
        self.rank(tensor)  # which refuses one that is unknown
        b = self.builder("shape")
        sizes = self._sizes.of(self.value(tensor))
        return [size if isinstance(size, int) else Number(self._sizes.scalar(b, size)) for size in sizes]

    def read(self, b: Builder, tensor: Tensor) -> Binding:
        if (choice := vars(tensor).get("_choice")) is not None:
            present = b.equal(self.value(choice.selector), choice.position_of(tensor))
            b.call("pd.assert", present, None, message="a tensor is used that is None, or not set, on this path")
        return self.binding(tensor)

    def may_be(self, heir: Tensor, sources: Iterable[Tensor]) -> None:
        """Note that, run eagerly, `heir` would be one of these very tensors."""
        for source in sources:
            for each in _with_bases(source):
                self._sources[id(heir)].append(each)
                self._heirs[id(each)].append(heir)

    def compare(self, a: Tensor, b: Tensor) -> None:
        """Before the user's code asks whether two tensors are one."""
        self.compares_tensors = True
        if a is not b and any(each is b for each in self._kin(a)):
            self.refuse("whether these are the same tensor depends on the path taken", "keep a flag for that")

    def _kin(self, tensor: Tensor) -> list[Tensor]:
        return _closure(_closure([tensor], self._sources), self._heirs)

    def write(self, tensor: Tensor, new: Tensor) -> None:
        """A program has no aliases, so a tensor that might have been changed too cannot be read any more."""
        super().write(tensor, new)
        if tensor._view is None:  # a view is written because its base was
            for each in self._kin(tensor):
                if each is not tensor:
                    self.changed[id(each)] = self.original(each)._replace(stale=_ALIASED)


def _with_bases(tensor: Tensor) -> Iterator[Tensor]:
    yield tensor
    if tensor._view is not None:
        yield from _with_bases(tensor._view.base)


def _closure(start: list[Tensor], links: dict[int, list[Tensor]]) -> list[Tensor]:
    found, pending = {id(each): each for each in start}, list(start)
    while pending:
        fresh = {id(each): each for each in links.get(id(pending.pop()), ()) if id(each) not in found}
        found |= fresh
        pending += fresh.values()
    return list(found.values())


def current() -> Converter:
    assert isinstance(modes.trace, Converter), "a value of a conversion has outlived it"
    return modes.trace


def refuse(problem: str, instead: str) -> NoReturn:
    current().refuse(problem, instead)
