"""The rules by which Paddle's toolkits choose a picture's new size. Each rounds exactly as its toolkit does."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

_TEXT_STRIDE = 32
_LONGEST_PAGE = 4000


class Size(NamedTuple):
    height: int
    width: int

    def __str__(self) -> str:
        return f"{self.height} x {self.width}"

    def scaled(self, factor: float, rounding: Callable[[float], int] = round) -> Size:
        return Size(rounding(self.height * factor), rounding(self.width * factor))

    def rounded_up(self, multiple: int) -> Size:
        return Size(*(math.ceil(side / multiple) * multiple for side in self))


#: Gives the new size of a picture. Each function below is one, once its keyword arguments are bound.
Rule: TypeAlias = Callable[[Size], Size]


def exactly(old: Size, *, size: Size) -> Size:
    return size


def short_side(old: Size, *, length: int) -> Size:
    return old.scaled(length / min(old))


def long_side(old: Size, *, length: int) -> Size:
    return old.scaled(length / max(old))


def long_side_between(old: Size, *, least: int, most: int) -> Size:
    return long_side(old, length=min(max(max(old), least), most))


def one_side(old: Size, *, height: int | None, width: int | None) -> Size:
    """The side that is not given keeps the proportions."""
    factor = height / old.height if height else (width or old.width) / old.width
    return Size(height or max(round(old.height * factor), 1), width or max(round(old.width * factor), 1))


def within(old: Size, *, box: Size, multiple: int = 1) -> Size:
    """As large as fits in the box, lying either way up."""
    return old.scaled(min(max(box) / max(old), min(box) / min(old))).rounded_up(multiple)


def factor_within(old: Size, box: Size) -> float:
    """PaddleDetection's form of `within`, which lets the long side overshoot by less than half a pixel."""
    factor = min(box) / min(old)
    return max(box) / max(old) if round(factor * max(old)) > max(box) else factor


def page(old: Size, *, limit: int, kind: str) -> Size:
    """For text detection. `limit` is the most of the long side, the least of the short side, or the long side."""
    factors = {"max": min(limit / max(old), 1), "min": max(limit / min(old), 1), "resize_long": limit / max(old)}
    new = old.scaled(factors[kind], int)
    if max(new) > _LONGEST_PAGE:
        new = new.scaled(_LONGEST_PAGE / max(new), int)
    return Size(*(max(round(side / _TEXT_STRIDE), 1) * _TEXT_STRIDE for side in new))


def page_by_long_side(old: Size, *, length: int) -> Size:
    return old.scaled(length / max(old), int).rounded_up(4 * _TEXT_STRIDE)


def page_by_height(old: Size, *, height: int) -> Size:
    return Size(height, math.ceil(old.width * height / old.height / _TEXT_STRIDE) * _TEXT_STRIDE)


def line(old: Size, *, usual: Size, widest: int) -> Size:
    """For a line of text, which is padded afterwards if it is narrower than the usual size."""
    ratio = old.width / old.height
    room = int(usual.height * max(ratio, usual.width / usual.height))
    return Size(usual.height, min(math.ceil(usual.height * ratio), room, widest))
