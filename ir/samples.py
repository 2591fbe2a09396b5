"""Example uses of an op, written in its declaration and run by the shared tests."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from newir.ir.types import DType


@dataclass(frozen=True, slots=True)
class Random:
    """An operand filled with random numbers: `f32[2, 3]`, `f32[()]`, or `i64[4].within(0, 10)`."""

    dtype: DType
    shape: tuple[int, ...] = ()
    low: float = -3
    high: float = 3

    def __getitem__(self, shape: int | tuple[int, ...]) -> Random:
        return Random(self.dtype, shape if isinstance(shape, tuple) else (shape,))

    def within(self, low: float, high: float) -> Random:
        """From `low` up to, but not including, `high`."""
        return replace(self, low=low, high=high)


f32, f64, i32, i64, u8, boolean = (Random(np.dtype(code)) for code in ("f4", "f8", "i4", "i8", "u1", "?"))


class Sample(NamedTuple):
    operands: tuple[Any, ...]
    attrs: dict[str, Any]


def sample(*operands: Any, **attrs: Any) -> Sample:
    """An operand is a `Random`, a list of them, None, or a literal, which becomes a constant."""
    return Sample(operands, attrs)
