"""Element types. They are NumPy's, so `newir.float32 == "float32"`."""

from __future__ import annotations

from typing import Any

import numpy as np

from newir.ir.types import DTYPE_NAMES, F32, DType
from newir.support.errors import OpError, require

__all__ = [
    "bool", "complex64", "complex128", "dtype", "finfo", "float16", "float32", "float64", "get_default_dtype", "iinfo",
    "int8", "int16", "int32", "int64", "set_default_dtype", "uint8",
]  # fmt: skip

dtype = np.dtype
bool, uint8, int8, int16, int32, int64 = map(np.dtype, ["bool", "uint8", "int8", "int16", "int32", "int64"])
float16, float32, float64 = map(np.dtype, ["float16", "float32", "float64"])
complex64, complex128 = map(np.dtype, ["complex64", "complex128"])
finfo = np.finfo
iinfo = np.iinfo

_default = [F32]


def get_default_dtype() -> str:
    return _default[0].name


def set_default_dtype(d: Any) -> None:
    """The element type of new parameters, and of tensors that are made from Python's floats."""
    require(as_dtype(d).kind == "f", f"the default element type must be a floating-point one, got {d!r}")
    _default[0] = as_dtype(d)


def as_dtype(given: Any, otherwise: DType | None = None) -> DType:
    """None is `otherwise` or, without that, the default."""
    if given is None:
        return _default[0] if otherwise is None else otherwise
    try:
        found: DType | None = np.dtype(given)
    except TypeError:
        found = None
    if found is None or found not in DTYPE_NAMES:
        raise OpError(f"{given!r} is no element type of newir's, which are {', '.join(map(str, DTYPE_NAMES))}")
    return found
