"""What a Python variable may hold during a conversion, where the run decides what it would have held."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

from newir.dygraph import Tensor
from newir.dygraph.conversion.converter import current, refuse
from newir.dygraph.conversion.holders import MISSING, slots_of
from newir.dygraph.conversion.objects import is_record, sorted_keys


class Choice:
    """The option that a `Number` selects. Using it runs the use on each option, in a branch of its own.

    Where the options are a tensor and None, the variable holds that tensor, with the choice as its `_choice`.
    """

    _parts = ("options",)

    def __init__(self, selector: Any, options: list[Any]) -> None:
        self.selector, self.options = selector, options

    def position_of(self, option: Any) -> int:
        return next((index for index, each in enumerate(self.options) if each is option), -1)

    def each(self, use: Callable[[Any], Any]) -> Any:
        options = self.options
        return current().switch(self.selector, range(len(options)), lambda index: use(options[index]))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.each(lambda option: current().converted(option)(*args, **kwargs))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if all(callable(getattr(option, name, None)) for option in self.options):
            return Choice(self.selector, [getattr(option, name) for option in self.options])
        return self.each(lambda option: getattr(option, name))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("selector", "options"):
            object.__setattr__(self, name, value)
        else:
            self.each(lambda option: setattr(option, name, value))

    def __eq__(self, other: Any) -> Any:
        return self.each(lambda option: option == other)

    def __ne__(self, other: Any) -> Any:
        return self.each(lambda option: option != other)

    def __iter__(self) -> Iterator[Any]:
        items: tuple[Any, ...] | Choice = self.each(tuple)
        if isinstance(items, Choice):
            self._refuse()
        return iter(items)

    def _refuse(self, *args: Any) -> NoReturn:
        kinds = " or ".join(dict.fromkeys(type(option).__name__ for option in self.options))
        refuse(f"which value this is ({kinds}) depends on a tensor", "use it inside the branch that sets it")

    __bool__ = __len__ = __hash__ = __str__ = __format__ = __index__ = __float__ = __array__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __mod__ = _refuse


def choice_of(value: Any) -> Choice | None:
    if type(value) is Choice:
        return value
    return vars(value).get("_choice") if isinstance(value, Tensor) else None


def may_be_missing(value: Any) -> bool:
    return (choice := choice_of(value)) is not None and choice.position_of(MISSING) >= 0


class Unusable:
    """What the paths left in a variable has no common form. That is an error only if it is used."""

    def __init__(self, problem: str, instead: str) -> None:
        self.problem, self.instead = problem, instead

    def refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(self.problem, self.instead)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        self.refuse()

    __call__ = __bool__ = __len__ = __iter__ = __getitem__ = __hash__ = __str__ = __format__ = __array__ = refuse
    __eq__ = __ne__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __index__ = refuse


class Spill(Unusable):
    """In a list, any number of elements: those of a tensor array. The list stays the object that the user made."""

    def __init__(self, array: Tensor | None, holds_numbers: bool = False) -> None:
        instead = "use len, indexing, for, pop, sum, stack or concat on it"
        instead = "keep only tensors, only numbers, or tuples of those in it" if array is None else instead
        super().__init__("the length of this list depends on a tensor", instead)
        self.array, self.holds_numbers = array, holds_numbers


class Rows(Spill):
    """Any number of tuples of one `kind`, as a list for each of their places."""

    def __init__(self, kind: type, columns: list[list[Any]]) -> None:
        super().__init__(None)
        self.kind, self.columns = kind, columns


def tensors_in(value: Any) -> Iterator[Tensor]:
    """All those in a value, in the order in which Paddle flattens it: those of a dict by key."""
    if isinstance(value, Tensor):
        yield value
        return
    if type(value) is Choice:
        parts = [value.selector, *value.options]
    elif isinstance(value, Spill):
        parts = value.columns if isinstance(value, Rows) else [value.array]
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


def is_spilled(value: Any) -> bool:
    return type(value) in (list, tuple) and any(isinstance(each, Spill) for each in value)


def spill_in(items: Any) -> Spill:
    return next(each for each in items if isinstance(each, Spill))


@dataclass
class Steps:
    """A sequence whose length only the run will tell: a range, the rows of a tensor, or one made from those."""

    length: Any
    at: Callable[[Any], Any]
    _parts = ("at",)

    def refuse(self) -> NoReturn:
        refuse("the length of this sequence depends on a tensor", "go through it with `for` or a list comprehension")

    __len__ = __iter__ = refuse
