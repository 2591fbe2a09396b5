"""Plain text for reports."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import TypeVar

from newir.executor.runtime.failures import CHANNELS_LAST, TO_FIRST
from newir.ir.core import Location

Extent = TypeVar("Extent")


def columns(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """A header that starts with `>` is of a column aligned to the right."""
    table = [[header.lstrip(">") for header in headers], *rows]
    widths = [max(map(len, column)) for column in zip(*table)]
    pads = [str.rjust if header[:1] == ">" else str.ljust for header in headers]
    return ["  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths)).rstrip() for row in table]


def origins(location: Location | None) -> str:
    """As in `conv2d 3, batch_norm 4`, with the block before the index where it is not the first: `relu 2:7`."""
    runs = groupby(location.origins if location else (), key=lambda each: each.op_type.removeprefix("pd_op."))
    return ", ".join(f"{op_type} {' '.join(map(_number, run))}" for op_type, run in runs)


def _number(location: Location) -> str:
    return f"{location.block}:{location.index}" if location.block else str(location.index)


def in_file_layout(name: str, shape: tuple[Extent, ...]) -> tuple[Extent, ...]:
    """The shape that a variable has in the user's file, where passes have laid it out with its channels last."""
    if name.endswith(CHANNELS_LAST) and len(shape) == len(TO_FIRST):
        return tuple(shape[axis] for axis in TO_FIRST)
    return shape
