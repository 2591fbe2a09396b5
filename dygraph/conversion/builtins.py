"""Replacements for Python's built-in functions, for dynamic numbers and sequences."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable
from types import NotImplementedType
from typing import Any

from newir.dygraph import Number, Tensor, apply
from newir.dygraph.conversion.arrays import HostArray, example_of
from newir.dygraph.conversion.control import (
    any_or_all,
    branch,
    dynamic_sequence,
    for_loop,
    lazy_and,
    lazy_or,
    negation,
    require_own,
    truth,
)
from newir.dygraph.conversion.converter import current
from newir.dygraph.conversion.indexing import indexed
from newir.dygraph.conversion.numbers import as_number, example_number, range_bounds
from newir.dygraph.conversion.objects import is_plain
from newir.dygraph.conversion.replacements import Function, has_tensor, replaces
from newir.dygraph.conversion.values import (
    Bool,
    Choice,
    DynamicSequence,
    Int,
    choice_of,
    has_dynamic_length,
    tensors_in,
)

# Sequences.


@replaces(len)
def _len(value: object) -> Int | NotImplementedType:
    steps = dynamic_sequence(value)
    return NotImplemented if steps is None else steps.length


@replaces(range)
def _range(*bounds: object) -> object:
    if not has_tensor(*bounds):
        return NotImplemented
    numbers = [as_number(each) for each in bounds]
    if not has_tensor(*numbers):
        known = range(*numbers)
        current().tensor_ranges[id(known)] = known
        return known
    range(*(example_number(each) if has_tensor(each) else each for each in numbers))  # for Python's own errors
    start, stop, step = range_bounds(numbers)
    if not has_tensor(step) and step == 1:
        return DynamicSequence(_at_least_zero(stop - start), lambda index: start + index)
    length = -((start - stop) // step)  # rounded up, for a step of either sign
    return DynamicSequence(_at_least_zero(length), lambda index: start + index * step)


def _at_least_zero(number: Int) -> Int:
    """`max(number, 0)`, without a branch."""
    return number * (number > 0)


@replaces(enumerate)
def _enumerate(iterable: object, start: Int = 0) -> object:
    steps = dynamic_sequence(iterable)
    if steps is None:
        return NotImplemented
    return DynamicSequence(steps.length, lambda index: (start + index, steps.at(index)))


@replaces(reversed)
def _reversed(sequence: object) -> object:
    steps = dynamic_sequence(sequence)
    if steps is None:
        return NotImplemented
    return DynamicSequence(steps.length, lambda index: steps.at(steps.length - 1 - index))


@replaces(zip)
def _zip(*iterables: object, strict: bool = False) -> object:
    dynamic = [dynamic_sequence(each) for each in iterables]
    if all(sequence is None for sequence in dynamic):
        return NotImplemented
    parts = [_as_dynamic(iterable) if sequence is None else sequence for sequence, iterable in zip(dynamic, iterables)]
    lengths = [each.length for each in parts]
    if strict:
        for length in lengths[1:]:
            branch(truth(length == lengths[0]), lambda: None, _raise_uneven)
    shortest = functools.reduce(_smaller, lengths)
    return DynamicSequence(shortest, lambda index: tuple(each.at(index) for each in parts))


def _smaller(a: Int, b: Int) -> Int:
    """`min(a, b)`, without a branch."""
    return a + (b - a) * (b < a)


def _as_dynamic(iterable: Any) -> DynamicSequence:
    """Let a sequence of known length be indexed by a dynamic number."""
    items = iterable if isinstance(iterable, Tensor) else list(iterable)
    return DynamicSequence(len(items), lambda index: indexed(items)[index])


def _raise_uneven() -> None:
    raise ValueError("zip() was given arguments of different lengths")


@replaces(map)
def _map(function: Function, *iterables: Any) -> object:
    function = current().converted(function)
    steps = _zip(*iterables)
    if steps is NotImplemented:
        return map(function, *iterables)
    return DynamicSequence(steps.length, lambda index: function(*steps.at(index)))


@replaces(list)
def _list(iterable: object = ()) -> object:
    if has_dynamic_length(iterable):
        return list(iterable)
    if dynamic_sequence(iterable) is None:
        return NotImplemented
    items: list[Any] = []
    for_loop(iterable, items.append, None)
    return items


@replaces(tuple)
def _tuple(iterable: object = ()) -> object:
    items = _list(iterable)
    return NotImplemented if items is NotImplemented else tuple(items)


@replaces(next)
def _next(iterator: object, *default: object) -> object:
    """Only check the iterator. Python's own `next` does the rest."""
    require_own(iterator)
    return NotImplemented


# Reductions.


def _folded(iterable: object, total: object, combine: Callable[[Any, Any], Any]) -> object:
    """`functools.reduce`, for a sequence whose length may be dynamic."""

    def add(item: object) -> None:
        nonlocal total
        total = combine(total, item)

    for_loop(iterable, add, None)
    return total


@replaces(sum)
def summed(iterable: object, start: object = 0) -> object:
    return NotImplemented if dynamic_sequence(iterable) is None else _folded(iterable, start, operator.add)


def _extreme(is_better: Callable[[Any, Any], Any], *args: Any, **keywords: Any) -> object:
    """`max` or `min`."""

    def better(best: object, item: object) -> object:
        return branch(truth(is_better(item, best)), lambda: item, lambda: best)

    if keywords or not args:
        return NotImplemented
    items = args if len(args) > 1 else args[0]
    if (steps := dynamic_sequence(items)) is not None:
        return _folded(steps, steps.at(0), better)
    if has_tensor(items) or (type(items) in (list, tuple) and has_tensor(*items)):
        return _folded(list(items)[1:], items[0], better)
    return NotImplemented


replaces(max)(functools.partial(_extreme, operator.gt))
replaces(min)(functools.partial(_extreme, operator.lt))
replaces(any)(functools.partial(any_or_all, wanted=True))
replaces(all)(functools.partial(any_or_all, wanted=False))


# Objects.


@replaces(bool)
def _bool(value: object = False) -> Bool:
    return truth(value)


@replaces(isinstance)
def _isinstance(value: object, kinds: Any) -> object:
    if type(value) is Choice:
        return value.each(lambda option: _isinstance(option, kinds))
    if isinstance(value, HostArray):
        return isinstance(example_of(value), kinds)
    found = isinstance(example_number(value) if isinstance(value, Number) else value, kinds)
    choice = choice_of(value)
    if choice is None:
        return found
    is_there = choice.selector == choice.position_of(value)  # otherwise it is None
    return lazy_or(lazy_and(is_there, lambda: found), lambda: isinstance(None, kinds) and negation(is_there))


@replaces(copy.copy)
def _copy(x: object) -> Any:
    return _copied(x) if isinstance(x, Tensor) else NotImplemented


@replaces(copy.deepcopy)
def _deepcopy(x: object, memo: dict[int, object] | None = None) -> object:
    """Copy tensors, and the lists and dicts that hold them. Other objects are left to Python."""
    if memo is not None or not _is_data(x):
        return NotImplemented
    return copy.deepcopy(x, {id(tensor): _copied(tensor) for tensor in tensors_in(x)})


def _is_data(value: object) -> bool:
    if type(value) is dict:
        return all(map(_is_data, value.values()))
    if type(value) is list or type(value) is tuple:
        return all(map(_is_data, value))
    return isinstance(value, Tensor) or is_plain(value)


def _copied(tensor: Tensor) -> Tensor:
    """A copy has no history, so no gradient passes through it."""
    if choice_of(tensor) is not None:
        current().refuse("a tensor that is None on some paths is copied", "test it against None first")
    detached = current().detached(tensor)
    kind = type(tensor) if isinstance(tensor, (Number, HostArray)) else Tensor
    return kind(detached._data)


@replaces(print)
def _print(*values: object, **keywords: object) -> object:
    """Tensors are printed by each run, with the text before them."""
    if not has_tensor(*values):
        return NotImplemented
    words: list[str] = []
    for value in values:
        if isinstance(value, Tensor):
            apply("pd.print", value, message=" ".join(words))
            words = []
        else:
            words.append(str(value))
    return None
