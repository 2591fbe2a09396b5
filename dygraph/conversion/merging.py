"""Where two paths meet, make one Python state of their two. What differs passes through the region's results.

Everything here works on *pairs*: what each of the two paths has in some place. Values of one *form*, such as two
tensors, or two tuples of one length, are merged part by part. Values of different forms become a `Choice`.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from newir.dygraph import Number, Tensor
from newir.dygraph.conversion import holders
from newir.dygraph.conversion.arrays import HostArray, HostScalar
from newir.dygraph.conversion.converter import Converter
from newir.dygraph.conversion.holders import CONTENTS, MISSING
from newir.dygraph.conversion.lists import as_array, column, element_kind, row_form
from newir.dygraph.conversion.numbers import kind_of, widest
from newir.dygraph.conversion.objects import is_library, is_plain, library_bases, same_plain
from newir.dygraph.conversion.snapshot import Snapshot
from newir.dygraph.conversion.values import Choice, Rows, Spill, Unusable, choice_of, is_spilled
from newir.dygraph.trace import Binding, operand
from newir.ir.builder import Builder
from newir.ir.core import Block, Value
from newir.ir.ops.control import joined
from newir.ir.types import I64, ArrayType, TensorType

#: What a path has where it does not matter: a variable that it never set, or anything after it has failed.
ANY: Any = object()
Pair: TypeAlias = Sequence[Any]


@dataclass
class Path:
    """The state at the end of one path. `b` builds there."""

    b: Builder
    #: The tensors that were changed in place, and the contents of the Python objects that were, by id.
    bindings: Mapping[int, Binding]
    changes: Mapping[int, dict[Any, Any]] = field(default_factory=dict)
    result: Any = None
    error: Exception | None = None


class Form(NamedTuple):
    """Values of equal forms can be merged into one."""

    #: One of tensor, number, absent, plain, object, items, tuple, dict and record.
    family: str
    kind: Any = None
    #: A length, keys or an identity, as the family needs.
    detail: Hashable = None
    #: Tells apart the options of one path that have the same form.
    repeat: int = 0


_TENSOR = Form("tensor")


class _Merged(NamedTuple):
    serial: int
    value: Any
    #: Kept, so that the ids by which it is found stay in use.
    pair: Pair


class Merge:
    """The state after a region, given that at the end of its two paths."""

    def __init__(self, trace: Converter, snapshot: Snapshot, paths: Sequence[Path], *, is_loop: bool = False) -> None:
        self._trace = trace
        self._snapshot = snapshot
        self._paths = paths
        self._is_loop = is_loop
        #: For each result of the region, the value that each path yields, and the tensor that stands for it.
        self.columns: list[list[Value]] = []
        self.results: list[Tensor] = []
        #: A record of the decisions made. It is equal for two merges whose results correspond.
        self.outline: list[object] = []
        self._merged: dict[tuple[int, ...], _Merged] = {}
        self._lists_open = 0
        changed = [key for key in snapshot.holders if any(key in path.changes for path in paths)]
        self._entries = [entry for key in changed for entry in self._holder(key)]
        self._written = [(each, self._in_place(each)) for each in self._tensors_written() if self._is_outer(each)]

    def install(self, values: Sequence[Value]) -> None:
        """Make this the state, with `values` for the region's results."""
        for tensor, value in zip(self.results, values, strict=True):
            tensor._data = value
        for holder, key, value in self._entries:
            holder.put(holder.target, key, value)
        for tensor, new in self._written:
            binding = new if isinstance(new, Binding) else self._trace.original(new)._replace(tensor=tensor)
            self._trace.changed[id(tensor)] = binding

    def value(self, pair: Pair) -> Any:
        """What stands for the value that each path has."""
        present = _present(pair)
        first = present[0] if present else ANY
        if all(self._is_same(first, each) for each in present):
            self.outline.append(repr(first) if is_plain(first) else id(first))
            return first
        if is_plain(first):
            return self._differing(pair)
        key = tuple(map(id, pair))  # variables that held one object on each path still hold one
        if key not in self._merged:
            self._merged[key] = _Merged(len(self._merged), self._differing(pair), pair)
        self.outline.append(self._merged[key].serial)
        return self._merged[key].value

    # What the paths changed.

    def _holder(self, key: int) -> list[tuple[holders.Holder, Any, Any]]:
        """The entries of a mutable object that either path changed, with the value that each is to have."""
        holder = self._snapshot.holders[key]
        before = self._snapshot.before[key]
        ends = [ANY if path.error else path.changes.get(key, before) for path in self._paths]
        names = dict.fromkeys(name for end in _present(ends) for name in holder.changed_keys(before, end))
        found = []
        for name in names:
            pair = [ANY if end is ANY else end.get(name, MISSING) for end in ends]
            self.outline.append((key, name))
            if isinstance(holder, holders.Items) or any(each is before.get(name, MISSING) for each in pair):
                self._trace.note_kept(holder, name)
            found.append((holder, name, self._entry(holder, pair)))
        return found

    def _entry(self, holder: holders.Holder, pair: Pair) -> Any:
        if isinstance(holder, (holders.Members, holders.Elements)):
            problem = f"a {type(holder.target).__name__} is changed in a branch or a loop that depends on a tensor"
            self._trace.refuse(problem, "keep that in a tensor or a list")
        if isinstance(holder, holders.Items):
            return self._items(pair)
        if holder.names is not None:  # a variable, which a correct program reads only on the paths that set it
            pair = [ANY if each is MISSING else each for each in pair]
        merged = self.value(pair)
        return MISSING if merged is ANY else merged

    def _tensors_written(self) -> list[Tensor]:
        written = {}
        for path in self._paths:
            for key, binding in path.bindings.items():
                if self._trace.changed.get(key) is not binding:
                    written[key] = binding.tensor
        return list(written.values())

    def _in_place(self, tensor: Tensor) -> Any:
        self.outline.append(id(tensor))
        for path in self._paths:
            if not path.error and (binding := self._binding(path, tensor)).stale:
                return binding
        return self._tensors([ANY if path.error else tensor for path in self._paths], Tensor)

    def _is_outer(self, tensor: Tensor) -> bool:
        """Whether it was made before the region."""
        return type(tensor._data) is not Value or self._trace.is_visible(tensor._data)

    def _binding(self, path: Path, tensor: Tensor) -> Binding:
        return path.bindings.get(id(tensor)) or self._trace.original(tensor)

    def _is_same(self, a: Any, b: Any) -> bool:
        """Whether they need no merging. What a path has made needs it, even if the other path has nothing."""
        if is_plain(a) or a is MISSING:
            return same_plain(a, b)
        if a is not b or type(a) is Unusable:
            return False
        return self._is_outer(a) if isinstance(a, Tensor) else a in self._snapshot

    # Forms.

    def _differing(self, pair: Pair) -> Any:
        """Options that have one form are merged into one. If several forms remain, the run chooses."""
        options = [_options_of(each) for each in pair]
        spoilt = _first_unusable([option for own in options for option in own])
        if spoilt is not None:
            return self._unusable(spoilt.problem, spoilt.instead)
        groups, renumberings = self._grouped(options)
        merged = [self._group(form, members) for form, members in groups.items()]
        if (spoilt := _first_unusable(merged)) is not None:
            return spoilt
        if len(merged) == 1:
            return merged[0]
        selectors = [self._selector(*each) for each in zip(self._paths, map(choice_of, pair), renumberings)]
        choice = Choice(self._column(selectors, Number), merged)
        is_optional_tensor = _TENSOR in groups and all(form == _TENSOR or form.family == "absent" for form in groups)
        if not is_optional_tensor:
            return choice
        tensor = merged[list(groups).index(_TENSOR)]
        tensor._choice = choice
        return tensor

    def _grouped(self, options: Sequence[Sequence[Any]]) -> tuple[dict[Form, list[Any]], list[list[int]]]:
        """A pair for each form, and for each path the position of the form of each of its options."""
        everything = [option for own in options for option in own]
        groups: dict[Form, list[Any]] = {}
        renumberings: list[list[int]] = [[] for _ in options]
        for side, own in enumerate(options):
            for option in own:
                form = self._form(option, everything)
                while groups.setdefault(form, [ANY] * len(options))[side] is not ANY:
                    form = form._replace(repeat=form.repeat + 1)
                groups[form][side] = option
                renumberings[side].append(list(groups).index(form))
        return groups, renumberings

    def _unusable(self, problem: str, instead: str) -> Unusable:
        self.outline.append(Unusable)
        return Unusable(problem, instead)

    def _selector(self, path: Path, choice: Choice | None, renumbering: list[int]) -> Value | None:
        """Which of the merged options a path has."""
        if choice is None:
            return path.b.constant(renumbering[0], I64) if renumbering else None
        old = self._binding(path, choice.selector).value
        if renumbering == list(range(len(renumbering))):
            return old
        return path.b.gather(path.b.constant(renumbering, I64), old, 0)

    def _form(self, value: Any, others: Sequence[Any]) -> Form:
        if kind := kind_of(value):  # a number joins a tensor that can hold it
            kinds = {_element_kind(each) for each in others if isinstance(each, Tensor) and not kind_of(each)}
            is_truncated = (kind == "f" and not kinds.isdisjoint("biu")) or (kind == "i" and "b" in kinds)
            return Form("number") if is_truncated else _TENSOR
        if isinstance(value, Tensor):
            return _TENSOR
        if value is None or value is MISSING:
            return Form("absent", detail=id(value))
        if is_plain(value):
            return Form("plain", type(value), repr(value))
        structure = _structure(value)
        if structure is None:
            return Form("object", detail=id(value))
        # Two mutable objects that were there before stay apart, since others may refer to them.
        is_any_new = any(each not in self._snapshot and _structure(each) == structure for each in others)
        return structure if isinstance(value, tuple) or is_any_new else Form("object", detail=id(value))

    def _group(self, form: Form, pair: Pair) -> Any:
        """Merge values of one form."""
        present = _present(pair)
        first = present[0]
        if form.family == "object" and self._is_loop and first not in self._snapshot:
            problem = f"a loop that depends on a tensor makes a new {type(first).__name__} for this variable"
            return self._unusable(problem, "carry tensors, numbers and containers of those from trip to trip")
        self.outline.append(form)
        if form.family in ("tensor", "number"):
            merged = self._tensors(pair, _class_of(present))
            if isinstance(merged, Tensor) and not isinstance(merged, Number):
                self._trace.may_be(merged, [each for each in pair if isinstance(each, Tensor)])
            return merged
        if form.family in ("absent", "plain", "object") or all(self._is_same(first, each) for each in present):
            return first
        if form.family in ("items", "tuple"):
            items = self._items(self._contents(pair))
            return items if form.kind is list else tuple.__new__(form.kind, items)
        if form.family == "dict":
            merged = first.copy()
            merged.update(self._entries_of(pair))
            return merged
        record = SimpleNamespace() if form.kind is SimpleNamespace else object.__new__(form.kind)
        vars(record).update(self._entries_of([ANY if each is ANY else vars(each) for each in pair]))
        return record

    # Containers.

    def _contents(self, pair: Pair) -> Pair:
        """Of containers, as each path left them."""
        found = []
        for path, container in zip(self._paths, pair):
            changed = path.changes.get(id(container))
            if changed is None:
                found.append(container)
            else:
                found.append(changed[CONTENTS] if type(container) is list else changed)
        return found

    def _entries_of(self, dicts: Pair) -> dict[Any, Any]:
        ends = self._contents(dicts)
        keys = dict.fromkeys(key for end in _present(ends) for key in end)
        return {key: self.value([ANY if end is ANY else end.get(key, MISSING) for end in ends]) for key in keys}

    def _items(self, pair: Pair) -> list[Any]:
        self._lists_open += 1
        items = self._elements(pair)
        self._lists_open -= 1
        return items

    def _elements(self, pair: Pair) -> list[Any]:
        """Lists of one length are merged element by element. Others become tensor arrays."""
        lists = _present(pair)
        if len({len(each) for each in lists}) == 1 and not any(map(is_spilled, lists)):
            pairs = [[ANY if each is ANY else each[index] for each in pair] for index in range(len(lists[0]))]
            return [self.value(each) for each in pairs]
        everything = [item for each in lists for item in each]
        if form := row_form(everything):
            self.outline.append(form)
            row_class, width = form
            columns = [[ANY if each is ANY else column(each, place) for each in pair] for place in range(width)]
            return [Rows(row_class, [self._items(each) for each in columns])]
        kind = element_kind(everything)
        if kind is None or any(map(self._has_stale, self._paths, pair)):
            self.outline.append(Spill)
            return [Spill(None)]
        return [self._spill(pair, kind)]

    def _spill(self, pair: Pair, kind: Any) -> Spill:
        arrays: list[Value | None] = []
        stop = True
        for path, items in zip(self._paths, pair):
            if items is ANY:
                arrays.append(None)
                continue
            array, all_stop = as_array(path.b, items, kind, partial(self._binding, path))
            arrays.append(array)
            stop = stop and all_stop
        result = self._column(arrays, Tensor, stop)
        self._trace.may_be(result, [tensor for items in _present(pair) for tensor in _real_tensors(items)])
        return Spill(result, holds_numbers=kind is not Tensor)

    def _has_stale(self, path: Path, items: Sequence[Any]) -> bool:
        return items is not ANY and any(self._binding(path, each).stale for each in _real_tensors(items))

    # Tensors.

    def _tensors(self, pair: Pair, kind: type[Tensor]) -> Tensor | Unusable:
        """Merge tensors and numbers into one result of the region."""
        bindings = {
            side: self._binding(self._paths[side], each) for side, each in enumerate(pair) if isinstance(each, Tensor)
        }
        if stale := [each.stale for each in bindings.values() if each.stale]:
            return self._unusable(stale[0], "clone() it where the paths part")
        real = [each.value.type for each in bindings.values() if not isinstance(each.tensor, Number)]
        like = real[0] if real else TensorType(widest(*_present(pair)), ())
        values: list[Value | None] = []
        for side, (path, each) in enumerate(zip(self._paths, pair)):
            if each is ANY:
                values.append(None)
            elif kind_of(each):
                values.append(_number_like(path.b, bindings[side].value if side in bindings else each, like))
            else:
                values.append(operand(path.b, bindings[side]))
        return self._column(values, kind, all(each.stop for each in bindings.values()))

    def _column(self, values: Sequence[Value | None], kind: type[Tensor], stop: bool = True) -> Tensor:
        """Add a result to the region. A path that has no value for it yields a placeholder."""
        like = next(value.type for value in values if value is not None)
        # A later merge may cast a number, or put an element in an array, so those need a real value on every path.
        needs_value = kind is Number or self._lists_open > 0
        ends = []
        for path, value in zip(self._paths, values):
            if value is None:
                value = _blank(path.b, like) if needs_value else path.b.undefined()
            ends.append(value)
        (type_,) = joined([ends[0].type], [ends[1].type])
        self.columns.append(ends)
        self.outline.append((kind, type_, stop))
        self.results.append(kind(Value(type_, Block()), stop))
        return self.results[-1]


def _present(pair: Pair) -> list[Any]:
    return [each for each in pair if each is not ANY]


def _options_of(value: Any) -> list[Any]:
    if value is ANY:
        return []
    choice = choice_of(value)
    return [value] if choice is None else choice.options


def _first_unusable(values: Sequence[Any]) -> Unusable | None:
    return next((each for each in values if isinstance(each, Unusable)), None)


def _structure(value: Any) -> Form | None:
    """The form of a container or of a plain object of the user's, and None for what cannot be taken apart."""
    kind = type(value)
    if kind is list or (kind is tuple and is_spilled(value)):
        fits_array = element_kind(value) is not None or row_form(value) is not None
        return Form("items", kind, None if fits_array else len(value))
    if isinstance(value, tuple):
        return Form("tuple", kind, len(value))
    if kind is dict or (issubclass(kind, dict) and is_library(kind.__module__)):
        return Form("dict", kind, tuple(value))
    if kind.__dictoffset__ and (kind is SimpleNamespace or not library_bases(kind)):
        return Form("record", kind, tuple(vars(value)))
    return None


def _class_of(values: Sequence[Any]) -> type[Tensor]:
    """That of the tensor which stands for any of these tensors and numbers."""
    kinds = {type(each) for each in values if not kind_of(each)}
    if not kinds:
        return Number
    return next((kind for kind in (HostScalar, HostArray) if all(issubclass(each, kind) for each in kinds)), Tensor)


def _element_kind(tensor: Tensor) -> str:
    return str(tensor._data.tensor.kind if type(tensor._data) is Value else tensor._data.dtype.kind)


def _real_tensors(items: Sequence[Any]) -> list[Tensor]:
    """The tensors and tensor arrays in a list, without the numbers."""
    found = [each.array if isinstance(each, Spill) else each for each in items]
    return [each for each in found if isinstance(each, Tensor) and not isinstance(each, Number)]


def _blank(b: Builder, like: Any) -> Value:
    return b.create_array() if isinstance(like, ArrayType) else _number_like(b, 0, like)


def _number_like(b: Builder, number: Any, like: Any) -> Value:
    """A number that takes a tensor's place, as the 0 that a sum starts from, is spread to its shape."""
    value = number if isinstance(number, Value) else b.constant(np.array(number))
    if like.dtype is not None and like.dtype != value.tensor.dtype:
        value = b.cast(value, dtype=like.dtype)
    return b.expand(value, [1 if dim is None else dim for dim in like.shape]) if like.shape else value
