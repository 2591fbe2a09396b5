"""A file's bfloat16 opens as float32, which holds each of its values exactly. Paddle gives NumPy its bits as uint16."""

from __future__ import annotations

from typing import Any

import numpy as np

from newir.ir.types import F32, U16, Array


def from_bits(bits: Array) -> Array:
    wide = bits.astype(np.uint32)
    wide <<= 16
    return wide.view(F32)


def as_float32(value: Any) -> Any:
    """For what stands where bfloat16 is expected: Paddle's bits, an array of ml_dtypes's type, or anything else."""
    is_bfloat16 = isinstance(value, np.ndarray) and (value.dtype == U16 or value.dtype.name == "bfloat16")
    return from_bits(value.view(U16)) if is_bfloat16 else value
