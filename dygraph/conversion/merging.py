"""Where two paths meet, make one Python state of their two. What differs passes through the region's results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np

from newir.dygraph import Number, Tensor
from newir.dygraph.conversion import holders
from newir.dygraph.conversion.arrays import HostArray, HostScalar
from newir.dygraph.conversion.converter import Converter
from newir.dygraph.conversion.holders import CONTENTS, MISSING
from newir.dygraph.conversion.lists import as_array, column, element_kind, row_form
from newir.dygraph.conversion.numbers import kind_of, widest
from newir.dygraph.conversion.objects import is_library, is_plain, same_plain
from newir.dygraph.conversion.snapshot import Snapshot
from newir.dygraph.conversion.values import Choice, Rows, Spill, Unusable, choice_of, is_spilled
from newir.dygraph.trace import Binding, operand
from newir.ir.builder import Builder
from newir.ir.core import Block, Value
from newir.ir.ops.control import joined
from newir.ir.types import I64, ArrayType, TensorType

#: What a path has where it does not matter: a variable that it never set, or anything after it has failed.
ANY: Any = object()


@dataclass
class Path:
    """The state at the end of one path. `b` builds there."""

    b: Builder
    bindings: Mapping[int, Binding]
    changes: Mapping[int, dict[Any, Any]] = field(default_factory=dict)
    result: Any = None
    error: Exception | None = None


class Merge:
    """`columns` has the two values of each result. `outline` is equal for two merges whose results correspond."""

    def __init__(self, trace: Converter, snapshot: Snapshot, paths: Sequence[Path], *, is_loop: bool = False) -> None:
        self._trace, self._snapshot, self._paths, self._is_loop = trace, snapshot, paths, is_loop
        self.columns: list[list[Value]] = []
        self.outline: list[Any] = []
        self.results: list[Tensor] = []
        self._done: dict[Any, tuple[int, Any, Any]] = {}
        self._lists_open = 0
        self._entries = [entry for key in snapshot.holders for entry in self._holder(key)]
        ids = dict.fromkeys(
            key for path in paths for key, now in path.bindings.items() if trace.changed.get(key) is not now
        )
        tensors = [next(path.bindings[key] for path in paths if key in path.bindings).tensor for key in ids]
        self._written = [(each, self._in_place(each)) for each in tensors if self._is_outer(each)]

    def install(self, values: Sequence[Value]) -> None:
        """Make this the state, with `values` for the columns."""
        for tensor, value in zip(self.results, values, strict=True):
            tensor._data = value
        for holder, key, value in self._entries:
            holder.put(holder.target, key, value)
        for tensor, new in self._written:
            binding = new if isinstance(new, Binding) else self._trace.original(new)._replace(tensor=tensor)
            self._trace.changed[id(tensor)] = binding

    def _is_outer(self, tensor: Tensor) -> bool:
        return type(tensor._data) is not Value or self._trace.is_visible(tensor._data)

    def _holder(self, key: int) -> list[tuple[holders.Holder, Any, Any]]:
        holder, before, found = self._snapshot.holders[key], self._snapshot.before[key], list[Any]()
        ends = [path.changes.get(key, before) for path in self._paths if path.error is None]
        for name in dict.fromkeys(
            name for end in ends if end is not before for name in holder.changed_keys(before, end)
        ):
            pair = [ANY if path.error else path.changes.get(key, before).get(name, MISSING) for path in self._paths]
            self.outline.append((key, name))
            if isinstance(holder, holders.Items) or any(each is before.get(name, MISSING) for each in pair):
                self._trace.note_kept(holder, name)
            if isinstance(holder, (holders.Members, holders.Elements)):
                problem = f"a {type(holder.target).__name__} is changed in a branch or a loop that depends on a tensor"
                self._trace.refuse(problem, "keep that in a tensor or a list")
            elif isinstance(holder, holders.Items):
                found.append((holder, name, self._items(pair)))
            else:
                is_variable = holder.names is not None
                merged = self.value([ANY if is_variable and each is MISSING else each for each in pair])
                found.append((holder, name, MISSING if merged is ANY else merged))
        return found

    def _binding(self, path: Path, tensor: Tensor) -> Binding:
        return path.bindings.get(id(tensor)) or self._trace.original(tensor)

    def _in_place(self, tensor: Tensor) -> Any:
        self.outline.append(id(tensor))
        if stale := [each for path in self._paths if not path.error and (each := self._binding(path, tensor)).stale]:
            return stale[0]
        return self._tensors([ANY if path.error else tensor for path in self._paths], Tensor)

    def _column(self, values: Sequence[Value | None], kind: type[Tensor], stop: bool = True) -> Tensor:
        like = next(value.type for value in values if value is not None)
        blank = _blank if kind is Number or self._lists_open else lambda b, like: b.undefined()
        ends = [blank(path.b, like) if value is None else value for path, value in zip(self._paths, values)]
        (type_,) = joined([ends[0].type], [ends[1].type])
        self.columns.append(ends)
        self.outline.append((kind, type_, stop))
        self.results.append(kind(Value(type_, Block()), stop))
        return self.results[-1]

    def value(self, pair: Sequence[Any]) -> Any:
        """What stands for the value that each path has."""
        present = [each for each in pair if each is not ANY]
        first = present[0] if present else ANY
        if all(self._is_same(first, each) for each in present):
            self.outline.append(repr(first) if is_plain(first) else id(first))
            return first
        key = tuple(map(id, pair))
        if key not in self._done or is_plain(first):
            self._done[key] = len(self._done), self._differing(pair), pair
        self.outline.append(None if is_plain(first) else self._done[key][0])
        return self._done[key][1]

    def _is_same(self, a: Any, b: Any) -> bool:
        """And so needs no merging, which what a path has made does even if the other path has nothing."""
        if is_plain(a) or a is MISSING:
            return bool(same_plain(a, b))
        if a is not b or type(a) is Unusable:
            return False
        return self._is_outer(a) if isinstance(a, Tensor) else a in self._snapshot

    def _differing(self, pair: Sequence[Any]) -> Any:
        """Options that have one form are merged into one. If several forms remain, the run chooses."""
        choices = [choice_of(each) for each in pair]
        options = [
            [] if each is ANY else [each] if choice is None else choice.options for each, choice in zip(pair, choices)
        ]
        everything = [option for own in options for option in own]
        if spoilt := [each for each in everything if isinstance(each, Unusable)]:
            return self._unusable(spoilt[0].problem, spoilt[0].instead)
        groups: dict[Any, list[Any]] = {}
        tables: list[list[int]] = [[] for _ in pair]
        for side, own in enumerate(options):
            for option in own:
                form = self._form(option, everything)
                while groups.setdefault(form, [ANY] * len(pair))[side] is not ANY:
                    form = (*form, "again")
                groups[form][side] = option
                tables[side].append(list(groups).index(form))
        is_optional = len(groups) > 1 and all(form[0] == "absent" or form == ("tensor",) for form in groups)
        merged = [self._group(form, members) for form, members in groups.items()]
        if spoilt := [each for each in merged if isinstance(each, Unusable)]:
            return spoilt[0]
        if len(merged) == 1:
            return merged[0]
        selectors = [self._selector(*each) for each in zip(self._paths, choices, tables)]
        choice = Choice(self._column(selectors, Number), merged)
        if not (is_optional and ("tensor",) in groups):
            return choice
        tensor = merged[list(groups).index(("tensor",))]
        tensor._choice = choice
        return tensor

    def _unusable(self, problem: str, instead: str) -> Unusable:
        self.outline.append(Unusable)
        return Unusable(problem, instead)

    def _selector(self, path: Path, choice: Choice | None, table: list[int]) -> Value | None:
        if choice is None:
            return path.b.constant(table[0], I64) if table else None
        old = self._binding(path, choice.selector).value
        return old if table == list(range(len(table))) else path.b.gather(path.b.constant(table, I64), old, 0)

    def _form(self, value: Any, others: Sequence[Any]) -> tuple[Any, ...]:
        if kind := kind_of(value):
            kinds = {_kind(each) for each in others if isinstance(each, Tensor) and not kind_of(each)}
            is_truncated = (kind == "f" and kinds & set("biu")) or (kind == "i" and "b" in kinds)
            return ("number",) if is_truncated else ("tensor",)
        if isinstance(value, Tensor):
            return ("tensor",)
        if value is None or value is MISSING:
            return "absent", id(value)
        if is_plain(value):
            return "plain", type(value), repr(value)
        structure = self._structure(value)
        is_new = (each not in self._snapshot and self._structure(each) == structure for each in others)
        return structure if structure and (isinstance(value, tuple) or any(is_new)) else ("object", id(value))

    def _structure(self, value: Any) -> tuple[Any, ...] | None:
        kind = type(value)
        if kind is list or (kind is tuple and is_spilled(value)):
            return "items", kind, None if element_kind(value) is not None or row_form(value) else len(value)
        if isinstance(value, tuple):
            return "tuple", kind, len(value)
        if kind is dict or (issubclass(kind, dict) and is_library(kind.__module__)):
            return "dict", kind, tuple(value)
        is_record = kind is SimpleNamespace or not any(is_library(each.__module__) for each in kind.__mro__[:-1])
        return ("record", kind, tuple(vars(value))) if is_record and kind.__dictoffset__ else None

    def _contents(self, path: Path, value: Any) -> Any:
        """Of a container, as the path left it."""
        if value is ANY or id(value) not in path.changes:
            return value
        return path.changes[id(value)][CONTENTS] if type(value) is list else path.changes[id(value)]

    def _group(self, form: tuple[Any, ...], pair: list[Any]) -> Any:
        first = next(each for each in pair if each is not ANY)
        if form[0] == "object" and self._is_loop and first not in self._snapshot:
            problem = f"a loop that depends on a tensor makes a new {type(first).__name__} for this variable"
            return self._unusable(problem, "carry tensors, numbers and containers of those from trip to trip")
        self.outline.append(form)
        if form[0] in ("tensor", "number"):
            merged = self._tensors(pair, _class_of([each for each in pair if each is not ANY]))
            if isinstance(merged, Tensor) and not isinstance(merged, Number):
                self._trace.may_be(merged, [each for each in pair if isinstance(each, Tensor)])
            return merged
        if form[0] in ("absent", "plain", "object") or all(each is ANY or self._is_same(first, each) for each in pair):
            return first
        if form[0] == "record":
            pair = [each if each is ANY else vars(each) for each in pair]
        ends = list(map(self._contents, self._paths, pair))
        if form[0] in ("items", "tuple"):
            items = self._items(ends)
            return tuple.__new__(form[1], items) if form[1] is not list else items
        keys = dict.fromkeys(key for end in ends if end is not ANY for key in end)
        entries = {key: self.value([end if end is ANY else end.get(key, MISSING) for end in ends]) for key in keys}
        if form[0] == "dict":
            (copy := first.copy()).update(entries)
        else:
            vars(copy := form[1].__new__(form[1]) if form[1] is SimpleNamespace else object.__new__(form[1])).update(
                entries
            )
        return copy

    def _items(self, pair: Sequence[Any]) -> list[Any]:
        self._lists_open += 1
        items = self._elements(pair)
        self._lists_open -= 1
        return items

    def _elements(self, pair: Sequence[Any]) -> list[Any]:
        lists = [each for each in pair if each is not ANY]
        if len({len(each) for each in lists}) == 1 and not any(map(is_spilled, lists)):
            return [
                self.value([each if each is ANY else each[index] for each in pair]) for index in range(len(lists[0]))
            ]
        everything = [item for each in lists for item in each]
        if form := row_form(everything):
            self.outline.append(form)
            places = ([each if each is ANY else column(each, place) for each in pair] for place in range(form[1]))
            return [Rows(form[0], [*map(self._items, places)])]
        stale = [path for path, each in zip(self._paths, pair) if each is not ANY and self._has_stale(path, each)]
        if (kind := element_kind(everything)) is None or stale:
            self.outline.append(Spill)
            return [Spill(None)]
        arrays = [
            None if each is ANY else as_array(path.b, each, kind, lambda tensor, path=path: self._binding(path, tensor))  # type: ignore[misc]
            for path, each in zip(self._paths, pair)
        ]
        array = self._column([each and each[0] for each in arrays], Tensor, all(each[1] for each in arrays if each))
        self._trace.may_be(array, _tensors_in(everything))
        return [Spill(array, kind is not Tensor)]

    def _has_stale(self, path: Path, items: Sequence[Any]) -> bool:
        return any(self._binding(path, each).stale for each in _tensors_in(items))

    def _tensors(self, pair: Sequence[Any], kind: type[Tensor]) -> Any:
        bindings = [
            self._binding(path, each) if isinstance(each, Tensor) else None for path, each in zip(self._paths, pair)
        ]
        if stale := [each.stale for each in bindings if each and each.stale]:
            return self._unusable(stale[0], "clone() it where the paths part")
        real = [each.value.type for each in bindings if each and not isinstance(each.tensor, Number)]
        like = real[0] if real else TensorType(widest(*(each for each in pair if each is not ANY)), ())
        values = [
            None
            if each is ANY
            else _number_like(path.b, binding.value if binding else each, like)
            if kind_of(each)
            else operand(path.b, binding)  # type: ignore[arg-type]
            for path, each, binding in zip(self._paths, pair, bindings)
        ]
        return self._column(values, kind, all(each.stop for each in bindings if each))


def _class_of(values: Sequence[Any]) -> type[Tensor]:
    """That of the tensor which stands for any of these tensors and numbers."""
    kinds = {type(each) for each in values if not kind_of(each)}
    if not kinds:
        return Number
    return next((kind for kind in (HostScalar, HostArray) if all(issubclass(each, kind) for each in kinds)), Tensor)


def _blank(b: Builder, like: Any) -> Value:
    """A later merge may cast a number, or put an element in an array, so these need a value on every path."""
    return b.create_array() if isinstance(like, ArrayType) else _number_like(b, 0, like)


def _kind(tensor: Tensor) -> str:
    return str(tensor._data.tensor.kind if type(tensor._data) is Value else tensor._data.dtype.kind)


def _tensors_in(items: Sequence[Any]) -> list[Tensor]:
    found = [each.array if isinstance(each, Spill) else each for each in items]
    return [each for each in found if isinstance(each, Tensor) and not isinstance(each, Number)]


def _number_like(b: Builder, number: Any, like: Any) -> Value:
    """A number that takes a tensor's place, as the 0 that a sum starts from, is spread to its shape."""
    value = number if isinstance(number, Value) else b.constant(np.array(number))
    if like.dtype is not None and like.dtype != value.tensor.dtype:
        value = b.cast(value, dtype=like.dtype)
    return b.expand(value, [1 if dim is None else dim for dim in like.shape]) if like.shape else value
