"""How an integer tensor holds the levels of a quantised one, which run from -128 to 127."""

from __future__ import annotations

from newir.ir.formulas import Expression, cast
from newir.ir.types import F32, I8, I16, I32, U8, DType

#: Each suits one kind of product instruction.
LEVEL_TYPES = (U8, I8, I16)


def level_offset(dtype: DType) -> int:
    """What is added to each level. Only uint8 needs it."""
    return 128 if dtype == U8 else 0


def held(level: Expression, dtype: DType) -> Expression:
    """The element that stands for a level, which is given as a float."""
    return cast(cast(level, I32), U8) ^ 128 if dtype == U8 else cast(level, dtype)


def level_of(element: Expression) -> Expression:
    """The level that an element stands for, as a float."""
    return cast(cast(element ^ 128, I8) if element.dtype == U8 else element, F32)
