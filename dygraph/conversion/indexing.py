"""Subscripts and membership of Python's containers, where the key or the length depends on a tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from newir.dygraph import Number, Tensor, is_tracing
from newir.dygraph.conversion.control import (
    any_or_all,
    branch,
    dynamic_sequence,
    for_loop,
    lazy_and,
    lazy_or,
    negation,
    switch,
    truth,
)
from newir.dygraph.conversion.converter import current
from newir.dygraph.conversion.lists import ArrayList, array_list, element_kind
from newir.dygraph.conversion.mutables import MISSING
from newir.dygraph.conversion.numbers import as_number, kind_of
from newir.dygraph.conversion.objects import is_layer
from newir.dygraph.conversion.values import (
    Choice,
    DynamicSequence,
    Int,
    Segment,
    Unusable,
    choice_of,
    has_dynamic_length,
    may_be_missing,
    segment_in,
)


def indexed(value: object) -> Any:
    """What converted code subscripts in place of `value`."""
    if isinstance(value, Tensor) and is_tracing():
        return _IndexedTensor(value)
    is_container = isinstance(value, (list, tuple, dict, range, str, Choice, DynamicSequence)) or is_layer(value)
    return _Indexed(value) if is_container and is_tracing() else value


class _IndexedTensor:
    """Indexes a tensor. An index that is a list of dynamic length is stacked into a tensor first."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def __getitem__(self, key: object) -> Tensor:
        return self._tensor[_stacked_lists(key)]

    def __setitem__(self, key: object, value: object) -> None:
        self._tensor[_stacked_lists(key)] = value


def _stacked_lists(key: object) -> object:
    if type(key) is tuple:
        return tuple(map(_stacked_lists, key))
    return ArrayList(key).joined(0, use_stack=True) if has_dynamic_length(key) else key


class _Indexed:
    """Indexes a Python container, where the key, the length or the container itself may be dynamic."""

    _parts = ("_target",)

    def __init__(self, target: Any) -> None:
        self._target = target

    def _settled(self, key: Any, use: Callable[[Any, Any], Any]) -> Any:
        """Call `use(target, key)`, in a branch for each target and key that the dynamic ones may turn out to be."""
        target = self._target
        if type(target) is Choice:
            return target.each(lambda option: _Indexed(option)._settled(key, use))
        if type(key) is Choice:
            return key.each(lambda option: self._settled(option, use))
        if not isinstance(key, Tensor) or isinstance(target, Tensor):
            return use(target, key)
        if isinstance(target, dict) and kind_of(key):
            return _by_key(key, [each for each in target if kind_of(each)], lambda number: use(target, number))
        if isinstance(target, dict):
            return use(target, key)
        index = as_number(key)
        if not isinstance(index, Tensor) or has_dynamic_length(target) or type(target) is DynamicSequence:
            return use(target, index)
        count = len(target)
        position = index + (index < 0) * count
        # The first and the last case are out of range, and raise what Python would.
        return switch(position, range(-1, count + 1), lambda i: use(target, i if i >= 0 else count))

    def __getitem__(self, key: Any) -> Any:
        target = self._target
        is_array = type(target) in (list, tuple) and target and element_kind(target) is not None
        if is_array and isinstance(key, Tensor) and isinstance(as_number(key), Tensor):
            return array_list(target).at(key)
        return self._settled(key, _item)

    def __setitem__(self, key: Any, value: Any) -> None:
        def store(target: Any, key: Any) -> None:
            if not has_dynamic_length(target):
                target[key] = value
            elif isinstance(key, slice):
                segment_in(target).refuse()
            else:
                target[:] = array_list(list(target)).replaced(key, value)

        self._settled(key, store)

    def __delitem__(self, key: Any) -> None:
        def delete(target: Any, key: Any) -> None:
            if has_dynamic_length(target):
                pop(target, key)
            else:
                del target[key]

        self._settled(key, delete)


def _by_key(key: Tensor, keys: list[object], use: Callable[[object], object]) -> object:
    """Call `use` on the one of a dict's `keys` that a dynamic number equals."""
    if not keys:
        raise KeyError("the dict has no such number among its keys")
    return branch(truth(key == keys[0]), lambda: use(keys[0]), lambda: _by_key(key, keys[1:], use))


def _item(target: Any, key: Any) -> Any:
    if type(target) is DynamicSequence:
        position = key + (key < 0) * target.length
        inside = truth((position >= 0) & (position < target.length))
        return branch(inside, lambda: target.at(position), _raise_out_of_range)
    if isinstance(key, slice) and type(target) in (list, tuple):
        key = slice(*map(as_number, (key.start, key.stop, key.step)))
        if has_dynamic_length(target) or any(isinstance(each, Tensor) for each in (key.start, key.stop)):
            return type(target)(array_list(list(target)).sliced(key))
    if has_dynamic_length(target):
        return target[key] if _is_outside_segments(target, key) else array_list(list(target)).at(key)
    return target[key]


def _is_outside_segments(items: list[object], index: Int) -> bool:
    """Whether no segment lies between an item and the end that its index counts from."""
    if isinstance(index, Tensor):
        return False
    passed = items[index:] if index < 0 else items[: index + 1]
    return not has_dynamic_length(passed)


def _raise_out_of_range() -> None:
    raise IndexError("index out of range")


def pop(items: list[Any], index: Any = -1) -> object:
    """`items.pop(index)`, for a list of dynamic length."""
    if isinstance(index, (Tensor, slice)):
        segment_in(items).refuse()
    if index in (0, -1) and not isinstance(items[index], Segment):
        return items.pop(index)
    items[:], element = array_list(list(items)).popped(index)
    return element


def multiplied(a: Any, b: object) -> object:
    """`a * b`, where one of them is written as a list, as in `[0] * batch_size`."""
    items, count = (a, b) if type(a) is list else (b, a)
    if not isinstance(count, Number) or kind_of(count) == "f":
        return a * b
    repeated: list[Any] = []
    for_loop(DynamicSequence(count * (count > 0), lambda index: items), repeated.extend, None)
    return repeated


def is_same(a: object, b: object) -> object:
    """`a is b`."""
    for each in (a, b):
        if type(each) is Unusable:
            each.refuse()
    for one, other in ((a, b), (b, a)):
        if type(one) is Choice:
            return one.each(lambda option: is_same(option, other))  # noqa: B023
        if (choice := choice_of(one)) is not None and (other is None or other is MISSING):
            return choice.selector == choice.position_of(other)
        if isinstance(one, Number) and type(other) is bool:
            return kind_of(one) == "b" and (one if other else negation(one))
    if isinstance(a, Tensor) and isinstance(b, Tensor) and is_tracing():
        current().compare(a, b)
    return a is b


def is_equal(a: Any, b: Any, negated: bool = False) -> object:
    """`a == b`. Python compares two sequences by their lengths first, and then by the truth of each pair."""
    if not (type(a) in (list, tuple) and type(b) is type(a) and is_tracing()):
        return a != b if negated else a == b
    are_equal: Any = len(a) == len(b)
    if has_dynamic_length(a) or has_dynamic_length(b):
        if a and b:  # only a comparison with an empty list can be made
            segment_in([*a, *b]).refuse()
        are_equal = negation(a or b)
    for x, y in zip(a, b):
        are_equal = lazy_and(are_equal, lambda: x is y or truth(is_equal(x, y)))  # noqa: B023
    return negation(are_equal) if negated else are_equal


def is_among(item: Any, container: Any) -> object:
    """`item in container`."""
    if type(container) is Choice:
        return container.each(lambda option: is_among(item, option))
    if type(item) is Choice:
        return item.each(lambda option: is_among(option, container))
    if (steps := dynamic_sequence(container)) is not None:
        return any_or_all(DynamicSequence(steps.length, lambda index: steps.at(index) == item), wanted=True)
    is_traced = isinstance(item, Tensor) and is_tracing()
    if isinstance(container, (dict, set, frozenset)) and not isinstance(item, Number):
        entry = dict.get(container, item) if isinstance(container, dict) else None
        if may_be_missing(entry):
            return negation(is_same(entry, MISSING))
        return item in container
    if not is_traced and not (type(container) in (list, tuple) and any(isinstance(each, Tensor) for each in container)):
        return item in container
    found: Any = False
    for each in container:
        found = lazy_or(found, lambda: each is item or truth(each == item))  # noqa: B023
    return found
