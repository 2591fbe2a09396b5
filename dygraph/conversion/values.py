"""The dynamic values that a Python variable may hold during a conversion: those that are known only at run time."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias, TypeGuard

from newir.dygraph import Tensor
from newir.dygraph.conversion.converter import current, refuse
from newir.dygraph.conversion.mutables import MISSING, slots_of
from newir.dygraph.conversion.objects import is_record, sorted_keys

#: Python's own where the value is known, and otherwise a `Number`.
Int: TypeAlias = int | Tensor
Bool: TypeAlias = bool | Tensor
Scalar: TypeAlias = int | float | Tensor


class Choice:
    """One of several options, selected at run time. Using it runs the use on each option, in a branch of its own.

    Where the options are a tensor and None, the variable holds that tensor, with the choice as its `_choice`.
    """

    _parts = ("options",)

    def __init__(self, selector: Tensor, options: list[object]) -> None:
        self.selector = selector
        self.options = options

    def position_of(self, option: object) -> int:
        """The value of the selector that gives this very object, or -1 if none does."""
        return next((index for index, each in enumerate(self.options) if each is option), -1)

    def each(self, use: Callable[[Any], Any]) -> Any:
        """Trace `use` on each option, and merge the results."""
        options = self.options
        return current().switch(self.selector, range(len(options)), lambda index: use(options[index]))

    def __call__(self, *args: object, **kwargs: object) -> object:
        return self.each(lambda option: current().converted(option)(*args, **kwargs))

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        if all(callable(getattr(option, name, None)) for option in self.options):
            return Choice(self.selector, [getattr(option, name) for option in self.options])
        return self.each(lambda option: getattr(option, name))

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("selector", "options"):
            object.__setattr__(self, name, value)
        else:
            self.each(lambda option: setattr(option, name, value))

    def __eq__(self, other: object) -> Any:
        return self.each(lambda option: option == other)

    def __ne__(self, other: object) -> Any:
        return self.each(lambda option: option != other)

    def __iter__(self) -> Iterator[Any]:
        items: tuple[Any, ...] | Choice = self.each(tuple)
        if isinstance(items, Choice):
            self._refuse()
        return iter(items)

    def _refuse(self, *args: object) -> NoReturn:
        kinds = " or ".join(dict.fromkeys(type(option).__name__ for option in self.options))
        refuse(f"which value this is ({kinds}) depends on a tensor", "use it inside the branch that sets it")

    __bool__ = __len__ = __hash__ = __str__ = __format__ = __index__ = __float__ = __array__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __mod__ = _refuse


def choice_of(value: object) -> Choice | None:
    """The choice that a value stands for, if it is one or is an optional tensor."""
    if type(value) is Choice:
        return value
    return vars(value).get("_choice") if isinstance(value, Tensor) else None


def may_be_missing(value: object) -> bool:
    """Whether it is an attribute or an entry of a dict that only some paths have set."""
    choice = choice_of(value)
    return choice is not None and choice.position_of(MISSING) >= 0


class Unusable:
    """What a variable holds when the paths' values cannot be merged. That is an error only if the variable is used."""

    def __init__(self, problem: str, instead: str) -> None:
        self.problem = problem
        self.instead = instead

    def refuse(self, *args: object, **kwargs: object) -> NoReturn:
        refuse(self.problem, self.instead)

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        self.refuse()

    __call__ = __bool__ = __len__ = __iter__ = __getitem__ = __hash__ = __str__ = __format__ = __array__ = refuse
    __eq__ = __ne__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __index__ = refuse


class Segment(Unusable):
    """An item of a Python list that stands for any number of elements, which are in a tensor array.

    The list stays the object that the user made: after `xs = []` and a loop that appends, `xs` is `[Segment(array)]`.
    `array` is None if no tensor array can hold the elements.
    """

    def __init__(self, array: Tensor | None, holds_numbers: bool = False) -> None:
        if array is None:
            instead = "keep only tensors, only numbers, or tuples of those in it"
        else:
            instead = "use len, indexing, for, pop, sum, stack or concat on it"
        super().__init__("the length of this list depends on a tensor", instead)
        self.array = array
        self.holds_numbers = holds_numbers


class TupleSegment(Segment):
    """A segment whose elements are tuples of one class and length. `columns` has a list for each of their fields."""

    def __init__(self, kind: type, columns: list[list[object]]) -> None:
        super().__init__(None)
        self.kind = kind
        self.columns = columns


def tensors_in(value: object) -> Iterator[Tensor]:
    """Every tensor in a value, in the order in which Paddle flattens it: a dict goes by sorted key."""
    if isinstance(value, Tensor):
        yield value
        return
    parts: Iterable[object]
    if type(value) is Choice:
        parts = [value.selector, *value.options]
    elif isinstance(value, Segment):
        parts = value.columns if isinstance(value, TupleSegment) else [value.array]
    elif isinstance(value, dict):
        parts = [dict.__getitem__(value, key) for key in sorted_keys(value)]
    elif isinstance(value, (list, tuple, deque)):
        parts = list(value)
    elif is_record(type(value)):
        parts = [*getattr(value, "__dict__", {}).values(), *slots_of(value).values()]
    else:
        parts = []
    for part in parts:
        yield from tensors_in(part)


def has_dynamic_length(value: object) -> TypeGuard[list[Any]]:
    """Whether it is a list or a tuple with a `Segment` in it."""
    if type(value) is not list and type(value) is not tuple:
        return False
    return any(isinstance(each, Segment) for each in value)


def segment_in(items: Iterable[object]) -> Segment:
    return next(each for each in items if isinstance(each, Segment))


@dataclass
class DynamicSequence:
    """A sequence of dynamic length: a range, the rows of a tensor, or one that is made from those."""

    length: Int
    #: Gives the item at an index.
    at: Callable[[Int], object]
    _parts = ("at",)

    def refuse(self) -> NoReturn:
        refuse("the length of this sequence depends on a tensor", "go through it with `for` or a list comprehension")

    __len__ = __iter__ = refuse
