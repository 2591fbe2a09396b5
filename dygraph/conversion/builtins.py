"""Python's own functions, on what only the run will tell. Each returns NotImplemented to let the original run."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from newir.dygraph import Number, Tensor, apply, ops
from newir.dygraph.conversion.arrays import HostArray, example_of, to_numpy
from newir.dygraph.conversion.control import both, branch, either, for_loop, require_own, search, steps_of, truth
from newir.dygraph.conversion.converter import current
from newir.dygraph.conversion.indexing import indexed
from newir.dygraph.conversion.numbers import as_number, held_as, kind_of, unary, widest
from newir.dygraph.conversion.values import Choice, Steps, choice_of, is_spilled
from newir.ir.types import F64, I64

#: By the id of the function that each replaces.
REPLACEMENTS: dict[int, Callable[..., Any]] = {}
_EXAMPLES = {"b": False, "i": 0, "f": 0.0}


def replaces(*originals: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        REPLACEMENTS.update(dict.fromkeys(map(id, originals), function))
        return function

    return register


def _has_tensor(*values: Any) -> bool:
    return any(isinstance(each, Tensor) for each in values)


@replaces(len)
def _len(value: Any) -> Any:
    steps = steps_of(value)
    return NotImplemented if steps is None else steps.length


@replaces(range)
def _range(*bounds: Any) -> Any:
    if not _has_tensor(*bounds):
        return NotImplemented
    numbers = list(map(as_number, bounds))
    range(*(_EXAMPLES[kind_of(each) or "i"] + 1 if _has_tensor(each) else each for each in numbers))  # type: ignore[arg-type]
    if not _has_tensor(*numbers):
        return range(*numbers)
    start, stop, step = (0, numbers[0], 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    is_plain = not _has_tensor(step) and step == 1
    length = stop - start if is_plain else -((start - stop) // step)
    return Steps(length * (length > 0), lambda index: start + (index if is_plain else index * step))


@replaces(enumerate)
def _enumerate(iterable: Any, start: Any = 0) -> Any:
    steps = steps_of(iterable)
    return NotImplemented if steps is None else Steps(steps.length, lambda index: (start + index, steps.at(index)))


@replaces(reversed)
def _reversed(sequence: Any) -> Any:
    steps = steps_of(sequence)
    return NotImplemented if steps is None else Steps(steps.length, lambda index: steps.at(steps.length - 1 - index))


@replaces(zip)
def _zip(*iterables: Any, strict: bool = False) -> Any:
    def fixed(iterable: Any) -> Steps:
        items = iterable if isinstance(iterable, Tensor) else list(iterable)
        return Steps(len(items), lambda index: indexed(items)[index])

    found = [steps_of(each) for each in iterables]
    if all(each is None for each in found):
        return NotImplemented
    parts = [fixed(iterable) if steps is None else steps for steps, iterable in zip(found, iterables)]
    lengths = [each.length for each in parts]
    for length in lengths[1:] if strict else ():
        branch(truth(length == lengths[0]), lambda: None, lambda: [*zip([], [0], strict=True)])
    shortest = functools.reduce(lambda a, b: a + (b - a) * (b < a), lengths)
    return Steps(shortest, lambda index: tuple(each.at(index) for each in parts))


@replaces(map)
def _map(function: Any, *iterables: Any) -> Any:
    function = current().converted(function)
    if (steps := _zip(*iterables)) is NotImplemented:
        return map(function, *iterables)
    return Steps(steps.length, lambda index: function(*steps.at(index)))


@replaces(list)
def _list(iterable: Any = ()) -> Any:
    if steps_of(iterable) is None:
        return NotImplemented
    items: list[Any] = []
    items.extend(iterable) if is_spilled(iterable) else for_loop(iterable, items.append, None)
    return items


@replaces(tuple)
def _tuple(iterable: Any = ()) -> Any:
    return NotImplemented if (items := _list(iterable)) is NotImplemented else tuple(items)


def _folded(iterable: Any, total: Any, combine: Callable[[Any, Any], Any]) -> Any:
    def add(item: Any) -> None:
        nonlocal total
        total = combine(total, item)

    for_loop(iterable, add, None)
    return total


@replaces(sum)
def summed(iterable: Any, start: Any = 0) -> Any:
    return NotImplemented if steps_of(iterable) is None else _folded(iterable, start, lambda total, item: total + item)


replaces(any)(functools.partial(search, wanted=True))
replaces(all)(functools.partial(search, wanted=False))


def _extreme(is_better: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def extreme(*args: Any, **keywords: Any) -> Any:
        items = args if len(args) > 1 else args[0] if args else ()
        steps = steps_of(items)
        if keywords or not (steps is not None or _has_tensor(items, *(items if type(items) in (list, tuple) else ()))):
            return NotImplemented
        first = items[0] if steps is None else steps.at(0)
        rest = list(items)[1:] if steps is None else steps
        return _folded(rest, first, lambda best, item: branch(truth(is_better(item, best)), lambda: item, lambda: best))

    return extreme


replaces(max)(_extreme(lambda a, b: a > b))
replaces(min)(_extreme(lambda a, b: a < b))
replaces(bool)(lambda value=False: truth(value))


def _on_numbers(original: Any, function: Callable[..., Any]) -> None:
    def replacement(*args: Any, **keywords: Any) -> Any:
        if keywords or not _has_tensor(*args):
            return NotImplemented
        numbers = list(map(as_number, args))
        return function(*numbers) if _has_tensor(*numbers) else original(*numbers)

    replaces(original)(replacement)


_on_numbers(int, lambda x: as_number(held_as(x, I64)))
_on_numbers(float, lambda x: as_number(held_as(x, F64)))
_on_numbers(math.floor, math.floor)
_on_numbers(math.ceil, math.ceil)
_on_numbers(math.pow, lambda x, y: (1.0 * x) ** y)
_on_numbers(math.log, lambda x, *base: unary("log", x, F64) / (unary("log", base[0], F64) if base else 1))
_on_numbers(math.trunc, lambda x: as_number(held_as(x, I64)))
_on_numbers(math.fabs, lambda x: unary("abs", x, F64))
for _name in ("sqrt", "exp", "log2", "log10", "sin", "cos", "tanh", "isnan", "isinf", "isfinite"):
    _on_numbers(getattr(math, _name), functools.partial(unary, _name, dtype=F64))


def _in_common_type(function: Callable[[Tensor, Tensor], Tensor], x: Any, y: Any) -> Any:
    dtype = widest(x, y)
    return as_number(function(held_as(x, dtype), held_as(y, dtype)))


def _numpy_on_numbers(original: Callable[..., Any], function: Callable[..., Any]) -> None:
    """Code calls NumPy on sizes, as in `int(np.ceil(height / window))`."""

    def replacement(*args: Any, **keywords: Any) -> Any:
        is_on_numbers = _has_tensor(*args) and all(map(kind_of, args)) and not keywords
        return function(*args) if is_on_numbers else NotImplemented

    replaces(original)(replacement)


_on_numbers(np.sqrt, functools.partial(unary, "sqrt", dtype=F64))
for _name in ("exp", "log", "log2", "log10", "sin", "cos", "tanh", "floor", "ceil"):
    _numpy_on_numbers(getattr(np, _name), functools.partial(unary, _name, dtype=F64))
_numpy_on_numbers(np.abs, abs)
_numpy_on_numbers(np.mod, operator.mod)
_numpy_on_numbers(np.power, operator.pow)
_numpy_on_numbers(np.round, lambda x: 1.0 * round(x) if kind_of(x) == "f" else x)
_numpy_on_numbers(np.maximum, functools.partial(_in_common_type, ops.maximum))
_numpy_on_numbers(np.minimum, functools.partial(_in_common_type, ops.minimum))


@replaces(np.array, np.asarray)
def _array(data: Any = None, dtype: Any = None, **keywords: Any) -> Any:
    """Of a tensor, or of a list of sizes."""
    if keywords:
        return NotImplemented
    if isinstance(data, Tensor):
        whole = data
    elif type(data) in (list, tuple) and all(map(kind_of, data)) and _has_tensor(*data):
        whole = ops.stack([held_as(each, widest(*data)) for each in data])
    else:
        return NotImplemented
    return to_numpy(whole if dtype is None else held_as(whole, np.dtype(dtype)))


@replaces(np.prod)
def _prod(sizes: Any = None, *args: Any, **keywords: Any) -> Any:
    is_shape = type(sizes) in (list, tuple) and all(map(kind_of, sizes)) and _has_tensor(*sizes)
    return math.prod(sizes) if is_shape and not args and not keywords else NotImplemented


@replaces(isinstance)
def _isinstance(value: Any, kinds: Any) -> Any:
    if type(value) is Choice:
        return value.each(lambda option: _isinstance(option, kinds))
    if isinstance(value, HostArray):
        return isinstance(example_of(value), kinds)
    found = isinstance(_EXAMPLES[kind_of(value) or ""] if isinstance(value, Number) else value, kinds)
    if (choice := choice_of(value)) is None:
        return found
    is_there = choice.selector == choice.position_of(value)
    return either(both(is_there, lambda: found), lambda: isinstance(None, kinds) and is_there == 0)


@replaces(next)
def _next(iterator: Any, *default: Any) -> Any:
    require_own(iterator)
    return NotImplemented


@replaces(print)
def _print(*values: Any, **keywords: Any) -> Any:
    """Tensors are printed by each run, with the text before them."""
    if not _has_tensor(*values):
        return NotImplemented
    words: list[str] = []
    for value in values:
        if isinstance(value, Tensor):
            apply("pd.print", value, message=" ".join(words))
        words = [] if isinstance(value, Tensor) else [*words, str(value)]
    return None
