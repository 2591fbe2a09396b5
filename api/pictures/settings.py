"""Read the YAML file that a toolkit leaves beside a model, and the settings of one step in it."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NoReturn

from newir.pictures.files import optional
from newir.pictures.sizes import Size
from newir.support.errors import OptionError
from newir.translator.files.sources import Source, read

_LARGEST = 4 << 20  # bytes; one with a dictionary of 18,000 characters has 150 kB
_NULLS = ("", "~", "null", "Null", "NULL", "None")
_TRUTHS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
WAY_OUT = "To prepare pictures without it, give --preprocess none, with --resize, --mean and --std"


def read_yaml(file: Source) -> Mapping[str, object]:
    """Every scalar stays a string, and tags are ignored, so nothing in the file is evaluated."""
    yaml = optional("yaml")
    if file.size > _LARGEST:
        raise OptionError(f"{file.name} has {file.size:,} bytes, and a file of settings may have {_LARGEST:,}")
    try:
        document = yaml.load(read(file), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = f"line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else str(error).partition("\n")[0]
        raise OptionError(f"{file.name} is not valid YAML ({problem}). {WAY_OUT}") from error
    return document if isinstance(document, dict) else {}


def is_null(value: object) -> bool:
    return value is None or value in _NULLS


class Settings:
    """The settings of one step. It notes which have been read, so that the others can be refused."""

    def __init__(self, step: str, file: str, values: object) -> None:
        self._place = f"the step {step} in {file}"
        if not is_null(values) and not isinstance(values, dict):
            self.refuse("must have settings by name")
        given = values if isinstance(values, dict) else {}
        self._values = {name: value for name, value in given.items() if not is_null(value)}
        self._unread = set(self._values)

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def refuse(self, problem: str) -> NoReturn:
        raise OptionError(f"{self._place} {problem}. {WAY_OUT}")

    def ignore(self, *names: str) -> None:
        """For settings that make no difference to the pixels. With no names, it is all of them."""
        self._unread -= set(names or self._values)

    def require_all_read(self) -> None:
        if self._unread:
            self.refuse(f"has settings that newir does not know: {', '.join(sorted(self._unread))}")

    def _take(self, name: str, default: object) -> object:
        self._unread.discard(name)
        value = self._values.get(name, default)
        if value is None:
            self.refuse(f"lacks {name}")
        return value

    def _wrong(self, name: str, wanted: str) -> NoReturn:
        value = self._values[name]
        is_flat = isinstance(value, str) or (isinstance(value, list) and all(isinstance(each, str) for each in value))
        self.refuse(f"needs {wanted} as {name}, got {repr(value)[:80] if is_flat else 'nested values'}")

    def flag(self, name: str, default: bool) -> bool:
        return _TRUTHS[self.choice(name, _TRUTHS, str(default))]

    def choice(self, name: str, choices: Collection[str], default: str) -> str:
        """In lower case."""
        value = self._take(name, default)
        if not isinstance(value, str) or value.lower() not in choices:
            self._wrong(name, f"one of {', '.join(choices)}")
        return value.lower()

    def numbers(self, name: str, default: list[float] | None = None) -> tuple[float, ...]:
        """One number or a list. The toolkits write a quotient too, as in `1./255.`."""
        value = self._take(name, default)
        numbers = tuple(map(_number, value if isinstance(value, list) else [value]))
        if not numbers or not all(map(math.isfinite, numbers)):
            self._wrong(name, "numbers")
        return numbers

    def positive(self, name: str, default: list[float] | None = None) -> tuple[float, ...]:
        numbers = self.numbers(name, default)
        if min(numbers) <= 0:
            self._wrong(name, "positive numbers")
        return numbers

    def lengths(self, name: str, counts: Collection[int], default: int | None = None) -> list[int]:
        numbers = self.positive(name, None if default is None else [default])
        if len(numbers) not in counts or any(number % 1 for number in numbers):
            self._wrong(name, f"{' or '.join(map(str, counts))} whole number(s)")
        return [int(number) for number in numbers]

    def length(self, name: str, default: int | None = None) -> int:
        return self.lengths(name, [1], default)[0]

    def height_and_width(self, name: str, default: int | None = None) -> Size:
        lengths = self.lengths(name, [1, 2], default)
        return Size(lengths[0], lengths[-1])

    def width_and_height(self, name: str, default: int | None = None) -> Size:
        return Size(*reversed(self.height_and_width(name, default)))


def _number(value: object) -> float:
    """NaN if it is none."""
    if isinstance(value, (str, int, float)):
        dividend, slash, divisor = str(value).partition("/")
        with suppress(ValueError, ZeroDivisionError):
            return float(dividend) / (float(divisor) if slash else 1)
    return math.nan
