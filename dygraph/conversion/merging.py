"""Merge the Python states at the ends of two paths into one. What differs becomes a result of the region, a phi node.

The paths are the two sides of a branch, or the start of a loop and the end of its body. Values of one *form*, such as
two tensors, or two tuples of one length, are merged part by part. Values of different forms become a `Choice`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple, TypeAlias

from newir.dygraph import Number, Tensor
from newir.dygraph.conversion import mutables
from newir.dygraph.conversion.arrays import HostArray, HostScalar
from newir.dygraph.conversion.converter import Converter
from newir.dygraph.conversion.lists import ElementKind, are_numbers, as_array, column, element_kind, row_form
from newir.dygraph.conversion.mutables import CONTENTS, MISSING
from newir.dygraph.conversion.numbers import kind_of, widest
from newir.dygraph.conversion.objects import is_library, is_plain, library_bases, same_plain
from newir.dygraph.conversion.snapshot import Snapshot
from newir.dygraph.conversion.values import Choice, Segment, TupleSegment, Unusable, choice_of, has_dynamic_length
from newir.dygraph.trace import Binding, operand
from newir.ir.builder import Builder
from newir.ir.core import Block, Value
from newir.ir.ops.control import joined
from newir.ir.types import I64, ArrayType, TensorType, Type, new_array

#: What a path has where it does not matter: a variable that it never set, or anything after it has failed.
DONT_CARE: Any = object()
#: What each of the two paths has in one place, such as a variable.
PerPath: TypeAlias = Sequence[Any]


@dataclass
class Path:
    """The state at the end of one path. `b` builds there."""

    b: Builder
    #: The tensors that were changed in place, and the contents of the Python objects that were, by id.
    bindings: Mapping[int, Binding]
    changes: Mapping[int, mutables.Entries] = field(default_factory=dict)
    result: Any = None
    error: Exception | None = None


class Form(NamedTuple):
    """Values of equal forms can be merged into one."""

    family: Literal["tensor", "number", "absent", "plain", "object", "items", "tuple", "dict", "record"]
    #: The Python class, where it matters.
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
    per_path: PerPath


class Merge:
    """The state after a region, given that at the end of its two paths."""

    def __init__(self, trace: Converter, snapshot: Snapshot, paths: Sequence[Path], *, is_loop: bool = False) -> None:
        self._trace = trace
        self._snapshot = snapshot
        self._paths = paths
        self._is_loop = is_loop
        #: For each result of the region, the value that each path yields, and the tensor that stands for it.
        self.incoming: list[list[Value]] = []
        self.results: list[Tensor] = []
        #: A record of the decisions made. It is equal for two merges whose results correspond.
        self.signature: list[object] = []
        self._merged: dict[tuple[int, ...], _Merged] = {}
        #: How many lists deep the merge is.
        self._lists_open = 0
        changed = [key for key in snapshot.mutables if any(key in path.changes for path in paths)]
        self._entries = [entry for key in changed for entry in self._changed_entries(key)]
        self._written = [(each, self._in_place(each)) for each in self._tensors_written() if self._is_outer(each)]

    def install(self, values: Sequence[Value]) -> None:
        """Make this the state, with `values` for the region's results."""
        for tensor, value in zip(self.results, values, strict=True):
            tensor._data = value
        for mutable, key, entry in self._entries:
            mutable.put(mutable.target, key, entry)
        for tensor, new in self._written:
            binding = new if isinstance(new, Binding) else self._trace.original(new)._replace(tensor=tensor)
            self._trace.changed[id(tensor)] = binding

    def value(self, per_path: PerPath) -> Any:
        """Merge what the paths have in one place into the value that it is to have after the region."""
        present = _present(per_path)
        first = present[0] if present else DONT_CARE
        if all(self._is_same(first, each) for each in present):
            self.signature.append(repr(first) if is_plain(first) else id(first))
            return first
        if is_plain(first):
            return self._differing(per_path)
        key = tuple(map(id, per_path))  # variables that held one object on each path still hold one
        if key not in self._merged:
            self._merged[key] = _Merged(len(self._merged), self._differing(per_path), per_path)
        self.signature.append(self._merged[key].serial)
        return self._merged[key].value

    # What the paths changed.

    def _changed_entries(self, key: int) -> list[tuple[mutables.Mutable, Hashable, object]]:
        """The entries of a mutable object that either path changed, with the value that each is to have."""
        mutable = self._snapshot.mutables[key]
        before = self._snapshot.before[key]
        ends = [DONT_CARE if path.error else path.changes.get(key, before) for path in self._paths]
        names = dict.fromkeys(name for end in _present(ends) for name in mutable.changed_keys(before, end))
        found = []
        for name in names:
            per_path = _on_each_path(ends, _entry_or_missing, name)
            self.signature.append((key, name))
            if isinstance(mutable, mutables.ListItems) or any(each is before.get(name, MISSING) for each in per_path):
                self._trace.note_kept(mutable, name)
            found.append((mutable, name, self._entry(mutable, per_path)))
        return found

    def _entry(self, mutable: mutables.Mutable, per_path: PerPath) -> object:
        """Merge one entry of a mutable object."""
        if isinstance(mutable, (mutables.SetMembers, mutables.ArrayElements)):
            problem = f"a {type(mutable.target).__name__} is changed in a branch or a loop that depends on a tensor"
            self._trace.refuse(problem, "keep that in a tensor or a list")
        if isinstance(mutable, mutables.ListItems):
            return self._items(per_path)
        if mutable.names is not None:  # a variable, which a correct program reads only on the paths that set it
            per_path = [DONT_CARE if each is MISSING else each for each in per_path]
        merged = self.value(per_path)
        return MISSING if merged is DONT_CARE else merged

    def _tensors_written(self) -> list[Tensor]:
        written = {}
        for path in self._paths:
            for key, binding in path.bindings.items():
                if self._trace.changed.get(key) is not binding:
                    written[key] = binding.tensor
        return list(written.values())

    def _in_place(self, tensor: Tensor) -> Binding | Tensor:
        """Merge a tensor that a path changed in place. If one path leaves it unreadable, it stays so."""
        self.signature.append(id(tensor))
        for path in self._paths:
            binding = self._binding(path, tensor)
            if binding.stale and not path.error:
                return binding
        merged = self._tensors([DONT_CARE if path.error else tensor for path in self._paths], Tensor)
        assert isinstance(merged, Tensor)
        return merged

    def _is_outer(self, tensor: Tensor) -> bool:
        """Whether it was made before the region."""
        return type(tensor._data) is not Value or self._trace.is_visible(tensor._data)

    def _binding(self, path: Path, tensor: Tensor) -> Binding:
        return path.bindings.get(id(tensor)) or self._trace.original(tensor)

    def _is_same(self, a: object, b: object) -> bool:
        """Whether they need no merging. What a path has made needs it, even if the other path has nothing."""
        if is_plain(a) or a is MISSING:
            return same_plain(a, b)
        if a is not b or type(a) is Unusable:
            return False
        return self._is_outer(a) if isinstance(a, Tensor) else a in self._snapshot

    # Forms.

    def _differing(self, per_path: PerPath) -> Any:
        """Merge values that differ. Options of one form become one value, and if several forms remain, a `Choice`."""
        options = [_options_of(each) for each in per_path]
        unusable = _first_unusable([option for own in options for option in own])
        if unusable is not None:
            return self._unusable(unusable.problem, unusable.instead)
        groups, renumberings = self._grouped(options)
        merged = [self._group(form, members) for form, members in groups.items()]
        unusable = _first_unusable(merged)
        if unusable is not None:
            return unusable
        if len(merged) == 1:
            return merged[0]
        selectors = [
            self._selector(path, choice_of(value), renumbering)
            for path, value, renumbering in zip(self._paths, per_path, renumberings)
        ]
        choice = Choice(self._phi(selectors, Number), merged)
        is_optional_tensor = _TENSOR in groups and all(form == _TENSOR or form.family == "absent" for form in groups)
        if not is_optional_tensor:
            return choice
        tensor = merged[list(groups).index(_TENSOR)]
        tensor._choice = choice
        return tensor

    def _grouped(self, options: Sequence[Sequence[object]]) -> tuple[dict[Form, list[Any]], list[list[int]]]:
        """Group the paths' options by form. Also gives, for each path, the group number of each of its options."""
        everything = [option for own in options for option in own]
        groups: dict[Form, list[Any]] = {}
        renumberings: list[list[int]] = [[] for _ in options]
        for side, own in enumerate(options):
            for option in own:
                form = self._form(option, everything)
                while groups.setdefault(form, [DONT_CARE] * len(options))[side] is not DONT_CARE:
                    form = form._replace(repeat=form.repeat + 1)
                groups[form][side] = option
                renumberings[side].append(list(groups).index(form))
        return groups, renumberings

    def _unusable(self, problem: str, instead: str) -> Unusable:
        self.signature.append(Unusable)
        return Unusable(problem, instead)

    def _selector(self, path: Path, choice: Choice | None, renumbering: list[int]) -> Value | None:
        """Build the number that says which of the merged options a path has."""
        if choice is None:
            return path.b.constant(renumbering[0], I64) if renumbering else None
        old = self._binding(path, choice.selector).value
        if renumbering == list(range(len(renumbering))):
            return old
        return path.b.gather(path.b.constant(renumbering, I64), old, 0)

    def _form(self, value: object, others: Sequence[object]) -> Form:
        """The form of a value, which may depend on the `others` that it is to be merged with."""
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

    def _group(self, form: Form, per_path: PerPath) -> Any:
        """Merge values of one form."""
        present = _present(per_path)
        first = present[0]
        if form.family == "object" and self._is_loop and first not in self._snapshot:
            problem = f"a loop that depends on a tensor makes a new {type(first).__name__} for this variable"
            return self._unusable(problem, "carry tensors, numbers and containers of those from trip to trip")
        self.signature.append(form)
        if form.family in ("tensor", "number"):
            merged = self._tensors(per_path, _class_of(present))
            if isinstance(merged, Tensor) and not isinstance(merged, Number):
                self._trace.note_may_alias(merged, [each for each in per_path if isinstance(each, Tensor)])
            return merged
        if form.family in ("absent", "plain", "object") or all(self._is_same(first, each) for each in present):
            return first
        if form.family in ("items", "tuple"):
            items = self._items(self._contents(per_path))
            return items if form.kind is list else tuple.__new__(form.kind, items)
        if form.family == "dict":
            merged = first.copy()
            merged.update(self._entries_of(per_path))
            return merged
        record = SimpleNamespace() if form.kind is SimpleNamespace else object.__new__(form.kind)
        vars(record).update(self._entries_of(_on_each_path(per_path, vars)))
        return record

    # Containers.

    def _contents(self, per_path: PerPath) -> PerPath:
        """What each path's container held at the end of that path, before the snapshot put it back."""
        found = []
        for path, container in zip(self._paths, per_path):
            changed = path.changes.get(id(container))
            if changed is None:
                found.append(container)
            else:
                found.append(changed[CONTENTS] if type(container) is list else changed)
        return found

    def _entries_of(self, dicts: PerPath) -> mutables.Entries:
        """Merge dicts key by key."""
        ends = self._contents(dicts)
        keys = dict.fromkeys(key for end in _present(ends) for key in end)
        return {key: self.value(_on_each_path(ends, _entry_or_missing, key)) for key in keys}

    def _items(self, per_path: PerPath) -> list[Any]:
        self._lists_open += 1
        items = self._elements(per_path)
        self._lists_open -= 1
        return items

    def _elements(self, per_path: PerPath) -> list[object]:
        """Merge lists: element by element if they have one length, and otherwise as tensor arrays."""
        lists = _present(per_path)
        if len({len(each) for each in lists}) == 1 and not any(map(has_dynamic_length, lists)):
            return [self.value(_on_each_path(per_path, operator.getitem, index)) for index in range(len(lists[0]))]
        everything = [item for each in lists for item in each]
        if form := row_form(everything):
            self.signature.append(form)
            row_class, width = form
            columns = [self._items(_on_each_path(per_path, column, field)) for field in range(width)]
            return [TupleSegment(row_class, columns)]
        kind = element_kind(everything)
        if kind is None or any(map(self._has_stale, self._paths, per_path)):
            self.signature.append(Segment)
            return [Segment(None)]
        return [self._segment(per_path, kind)]

    def _segment(self, per_path: PerPath, kind: ElementKind) -> Segment:
        """Merge lists of different lengths, as one tensor array."""
        arrays: list[Value | None] = []
        stop = True
        for path, items in zip(self._paths, per_path):
            if items is DONT_CARE:
                arrays.append(None)
                continue
            array, all_stop = as_array(path.b, items, kind, partial(self._binding, path))
            arrays.append(array)
            stop = stop and all_stop
        result = self._phi(arrays, Tensor, stop)
        self._trace.note_may_alias(result, [tensor for items in _present(per_path) for tensor in _real_tensors(items)])
        return Segment(result, holds_numbers=are_numbers(kind))

    def _has_stale(self, path: Path, items: Sequence[object]) -> bool:
        return items is not DONT_CARE and any(self._binding(path, each).stale for each in _real_tensors(items))

    # Tensors.

    def _tensors(self, per_path: PerPath, kind: type[Tensor]) -> Tensor | Unusable:
        """Merge tensors and numbers into one result of the region."""
        bindings = {
            side: self._binding(self._paths[side], each)
            for side, each in enumerate(per_path)
            if isinstance(each, Tensor)
        }
        if stale := [each.stale for each in bindings.values() if each.stale]:
            return self._unusable(stale[0], "clone() it where the paths part")
        real = [each.value.type for each in bindings.values() if not isinstance(each.tensor, Number)]
        like = real[0] if real else TensorType(widest(*_present(per_path)), ())
        values: list[Value | None] = []
        for side, (path, each) in enumerate(zip(self._paths, per_path)):
            if each is DONT_CARE:
                values.append(None)
            elif kind_of(each):
                values.append(_number_like(path.b, bindings[side].value if side in bindings else each, like))
            else:
                values.append(operand(path.b, bindings[side]))
        return self._phi(values, kind, all(each.stop for each in bindings.values()))

    def _phi(self, values: Sequence[Value | None], kind: type[Tensor], stop: bool = True) -> Tensor:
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
        self.incoming.append(ends)
        self.signature.append((kind, type_, stop))
        self.results.append(kind(Value(type_, Block()), stop))
        return self.results[-1]


def _present(per_path: PerPath) -> list[Any]:
    return [each for each in per_path if each is not DONT_CARE]


def _on_each_path(per_path: PerPath, function: Callable[..., object], *args: object) -> list[object]:
    """Call `function(value, *args)` on the value of each path that has one."""
    return [DONT_CARE if value is DONT_CARE else function(value, *args) for value in per_path]


def _entry_or_missing(entries: mutables.Entries, key: Hashable) -> object:
    return entries.get(key, MISSING)


def _options_of(value: object) -> list[Any]:
    if value is DONT_CARE:
        return []
    choice = choice_of(value)
    return [value] if choice is None else choice.options


def _first_unusable(values: Sequence[object]) -> Unusable | None:
    return next((each for each in values if isinstance(each, Unusable)), None)


def _structure(value: Any) -> Form | None:
    """The form of a container or of a plain object of the user's, and None for what cannot be taken apart."""
    kind = type(value)
    if kind is list or (kind is tuple and has_dynamic_length(value)):
        fits_array = element_kind(value) is not None or row_form(value) is not None
        return Form("items", kind, None if fits_array else len(value))
    if isinstance(value, tuple):
        return Form("tuple", kind, len(value))
    if kind is dict or (issubclass(kind, dict) and is_library(kind.__module__)):
        return Form("dict", kind, tuple(value))
    if kind.__dictoffset__ and (kind is SimpleNamespace or not library_bases(kind)):
        return Form("record", kind, tuple(vars(value)))
    return None


def _class_of(values: Sequence[object]) -> type[Tensor]:
    """The class of the tensor that stands for any of these tensors and numbers."""
    kinds = {type(each) for each in values if not kind_of(each)}
    if not kinds:
        return Number
    return next((kind for kind in (HostScalar, HostArray) if all(issubclass(each, kind) for each in kinds)), Tensor)


def _element_kind(tensor: Tensor) -> str:
    return str(tensor._data.tensor.kind if type(tensor._data) is Value else tensor._data.dtype.kind)


def _real_tensors(items: Sequence[object]) -> list[Tensor]:
    """The tensors and tensor arrays in a list, without the numbers."""
    found = [each.array if isinstance(each, Segment) else each for each in items]
    return [each for each in found if isinstance(each, Tensor) and not isinstance(each, Number)]


def _blank(b: Builder, like: Type) -> Value:
    """An empty array, or zeros."""
    return b.create_array() if isinstance(like, ArrayType) else _number_like(b, 0, like)


def _number_like(b: Builder, number: Value | float, like: Type) -> Value:
    """Give a number the type and the shape of the tensor that it is merged with, as for a sum that starts at 0."""
    assert isinstance(like, TensorType)
    value = number if isinstance(number, Value) else b.constant(new_array(number))
    if like.dtype is not None and like.dtype != value.tensor.dtype:
        value = b.cast(value, dtype=like.dtype)
    return b.expand(value, [1 if dim is None else dim for dim in like.shape]) if like.shape else value
