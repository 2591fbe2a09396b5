"""Process-wide switches under Paddle's names. Open to all layers.

The most explicit source wins: `flags_guard`, then `set_flags`, then the environment, then the default.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType

from newir.support.errors import OptionError

NEW_IR = "FLAGS_enable_new_ir_in_executor"
CHECK_NAN = "FLAGS_check_nan_inf"
PRINT_IR = "FLAGS_print_ir"

_DEFAULTS = {NEW_IR: True, CHECK_NAN: False, PRINT_IR: False}
_ALIASES = {"FLAGS_enable_pir_in_executor": NEW_IR}
_SPELLINGS = {name: [name, *(alias for alias in _ALIASES if _ALIASES[alias] == name)] for name in _DEFAULTS}
_WORDS = {"1": True, "true": True, "on": True, "yes": True, "0": False, "false": False, "off": False, "no": False}

_set: dict[str, bool] = {}
_guarded: ContextVar[Mapping[str, bool]] = ContextVar("flags", default=MappingProxyType({}))


def _canonical(name: str) -> str:
    if name not in _DEFAULTS and name not in _ALIASES:
        raise OptionError(f"unknown flag {name!r}; the flags are {', '.join([*_DEFAULTS, *_ALIASES])}")
    return _ALIASES.get(name, name)


def _boolean(name: str, value: object) -> bool:
    word = str(value).strip().lower()
    if word not in _WORDS:
        raise OptionError(f"{name} must be true or false (or 1 or 0), got {value!r}")
    return _WORDS[word]


def _checked(flags: Mapping[str, object]) -> dict[str, bool]:
    checked: dict[str, bool] = {}
    for name, value in flags.items():
        if checked.setdefault(_canonical(name), _boolean(name, value)) != _boolean(name, value):
            raise OptionError(f"{' and '.join(flags)} give one flag two values")
    return checked


def flag(name: str) -> bool:
    name = _canonical(name)
    for source in (_guarded.get(), _set):
        if name in source:
            return source[name]
    environment = {spelling: word for spelling in _SPELLINGS[name] if (word := os.environ.get(spelling))}
    return _checked(environment)[name] if environment else _DEFAULTS[name]


def get_flags(flags: str | Iterable[str]) -> dict[str, bool]:
    """The values now in force for one flag or several."""
    return {name: flag(name) for name in ([flags] if isinstance(flags, str) else flags)}


def set_flags(flags: Mapping[str, object]) -> None:
    """Set flags for the whole process."""
    _set.update(_checked(flags))


@contextmanager
def flags_guard(flags: Mapping[str, object]) -> Iterator[None]:
    """Set flags inside a `with` block, for this thread or task alone."""
    token = _guarded.set({**_guarded.get(), **_checked(flags)})
    try:
        yield
    finally:
        _guarded.reset(token)
