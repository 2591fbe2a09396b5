"""What a kernel can find wrong with its data, on any device, and the message for each."""

from __future__ import annotations

import enum


class Fault(enum.IntEnum):
    INDEX = 1
    DIVISION = 2
    LENGTH = 3
    OFFSETS = 4


_MESSAGES = {
    Fault.INDEX: "the index {} is outside the range from {} to {}",
    Fault.DIVISION: "integer division by zero",
    Fault.LENGTH: "a sequence's length is not between 0 and {}",
    Fault.OFFSETS: "the offsets of the sequences must rise from 0 to the number of rows, which is {}",
}


def fault_message(kind: int, *shown: int) -> str:
    return _MESSAGES[Fault(kind)].format(*shown)
