"""Replacements for Python's built-in functions, on numbers and sequences that only the run will tell."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable
from typing import Any

from newir.dygraph import Number, Tensor, apply
from newir.dygraph.conversion.arrays import HostArray, example_of
from newir.dygraph.conversion.control import both, branch, either, for_loop, require_own, search, steps_of, truth
from newir.dygraph.conversion.converter import current
from newir.dygraph.conversion.indexing import indexed
from newir.dygraph.conversion.numbers import as_number, example_number
from newir.dygraph.conversion.objects import is_plain
from newir.dygraph.conversion.replacements import Function, has_tensor, replaces
from newir.dygraph.conversion.values import Choice, Steps, choice_of, is_spilled, tensors_in

# Sequences.


@replaces(len)
def _len(value: object) -> Any:
    steps = steps_of(value)
    return NotImplemented if steps is None else steps.length


@replaces(range)
def _range(*bounds: object) -> Any:
    if not has_tensor(*bounds):
        return NotImplemented
    numbers = [as_number(each) for each in bounds]
    if not has_tensor(*numbers):
        return range(*numbers)
    range(*(example_number(each) if has_tensor(each) else each for each in numbers))  # for Python's own errors
    start, stop, step = (0, numbers[0], 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    if not has_tensor(step) and step == 1:
        return Steps(_at_least_zero(stop - start), lambda index: start + index)
    length = -((start - stop) // step)  # rounded up, for a step of either sign
    return Steps(_at_least_zero(length), lambda index: start + index * step)


def _at_least_zero(number: Any) -> Any:
    return number * (number > 0)


@replaces(enumerate)
def _enumerate(iterable: object, start: Any = 0) -> Any:
    if (steps := steps_of(iterable)) is None:
        return NotImplemented
    return Steps(steps.length, lambda index: (start + index, steps.at(index)))


@replaces(reversed)
def _reversed(sequence: object) -> Any:
    if (steps := steps_of(sequence)) is None:
        return NotImplemented
    return Steps(steps.length, lambda index: steps.at(steps.length - 1 - index))


@replaces(zip)
def _zip(*iterables: object, strict: bool = False) -> Any:
    found = [steps_of(each) for each in iterables]
    if all(steps is None for steps in found):
        return NotImplemented
    parts = [_steps_of_known(iterable) if steps is None else steps for steps, iterable in zip(found, iterables)]
    lengths = [each.length for each in parts]
    if strict:
        for length in lengths[1:]:
            branch(truth(length == lengths[0]), lambda: None, _raise_uneven)
    shortest = functools.reduce(lambda a, b: a + (b - a) * (b < a), lengths)
    return Steps(shortest, lambda index: tuple(each.at(index) for each in parts))


def _steps_of_known(iterable: Any) -> Steps:
    items = iterable if isinstance(iterable, Tensor) else list(iterable)
    return Steps(len(items), lambda index: indexed(items)[index])


def _raise_uneven() -> None:
    raise ValueError("zip() was given arguments of different lengths")


@replaces(map)
def _map(function: Function, *iterables: Any) -> Any:
    function = current().converted(function)
    if (steps := _zip(*iterables)) is NotImplemented:
        return map(function, *iterables)
    return Steps(steps.length, lambda index: function(*steps.at(index)))


@replaces(list)
def _list(iterable: Any = ()) -> Any:
    if is_spilled(iterable):
        return list(iterable)
    if steps_of(iterable) is None:
        return NotImplemented
    items: list[Any] = []
    for_loop(iterable, items.append, None)
    return items


@replaces(tuple)
def _tuple(iterable: object = ()) -> Any:
    items = _list(iterable)
    return NotImplemented if items is NotImplemented else tuple(items)


@replaces(next)
def _next(iterator: object, *default: object) -> Any:
    require_own(iterator)
    return NotImplemented


# Reductions.


def _folded(iterable: object, total: Any, combine: Callable[[Any, Any], Any]) -> Any:
    def add(item: object) -> None:
        nonlocal total
        total = combine(total, item)

    for_loop(iterable, add, None)
    return total


@replaces(sum)
def summed(iterable: object, start: Any = 0) -> Any:
    return NotImplemented if steps_of(iterable) is None else _folded(iterable, start, operator.add)


def _extreme(is_better: Callable[[Any, Any], Any], *args: Any, **keywords: Any) -> Any:
    """`max` or `min`."""

    def better(best: object, item: object) -> Any:
        return branch(truth(is_better(item, best)), lambda: item, lambda: best)

    if keywords or not args:
        return NotImplemented
    items = args if len(args) > 1 else args[0]
    if (steps := steps_of(items)) is not None:
        return _folded(steps, steps.at(0), better)
    if has_tensor(items) or (type(items) in (list, tuple) and has_tensor(*items)):
        return _folded(list(items)[1:], items[0], better)
    return NotImplemented


replaces(max)(functools.partial(_extreme, operator.gt))
replaces(min)(functools.partial(_extreme, operator.lt))
replaces(any)(functools.partial(search, wanted=True))
replaces(all)(functools.partial(search, wanted=False))


# Objects.


@replaces(bool)
def _bool(value: object = False) -> Any:
    return truth(value)


@replaces(isinstance)
def _isinstance(value: object, kinds: Any) -> Any:
    if type(value) is Choice:
        return value.each(lambda option: _isinstance(option, kinds))
    if isinstance(value, HostArray):
        return isinstance(example_of(value), kinds)
    found = isinstance(example_number(value) if isinstance(value, Number) else value, kinds)
    if (choice := choice_of(value)) is None:
        return found
    is_there = choice.selector == choice.position_of(value)  # otherwise it is None
    return either(both(is_there, lambda: found), lambda: isinstance(None, kinds) and is_there == 0)


@replaces(copy.copy)
def _copy(x: object) -> Any:
    return _copied(x) if isinstance(x, Tensor) else NotImplemented


@replaces(copy.deepcopy)
def _deepcopy(x: object, memo: dict[int, Any] | None = None) -> Any:
    """Of tensors, and of the lists and dicts that hold them."""
    if memo is not None or not _is_data(x):
        return NotImplemented
    return copy.deepcopy(x, {id(tensor): _copied(tensor) for tensor in tensors_in(x)})


def _is_data(value: object) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(_is_data, value.values() if type(value) is dict else value))  # type: ignore[call-overload]
    return isinstance(value, Tensor) or is_plain(value)


def _copied(tensor: Tensor) -> Tensor:
    """A copy has no history, so no gradient passes through it."""
    if choice_of(tensor) is not None:
        current().refuse("a tensor that is None on some paths is copied", "test it against None first")
    twin = current().detached(tensor)
    kind = type(tensor) if isinstance(tensor, (Number, HostArray)) else Tensor
    return kind(twin._data)


@replaces(print)
def _print(*values: object, **keywords: object) -> Any:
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
