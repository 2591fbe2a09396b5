"""The declared type of a converted function's input."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from newir.ir.types import DTYPE_NAMES, Shape
from newir.support.errors import OptionError


@dataclass(init=False, unsafe_hash=True)
class InputSpec:
    """None or -1 is a dimension of any size. As in Paddle, `shape` shows it as -1."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    name: str | None
    stop_gradient: bool

    def __init__(
        self, shape: Sequence[int | None], dtype: Any = "float32", name: str | None = None, stop_gradient: bool = False
    ) -> None:
        sizes = shape if isinstance(shape, (list, tuple)) else [-2]
        if not all(dim is None or (isinstance(dim, Integral) and int(dim) >= -1) for dim in sizes):
            raise OptionError(f"the shape must be a list of sizes, with None or -1 for any, got {shape!r}")
        try:
            self.dtype = np.dtype("float32" if dtype is None else dtype)
            DTYPE_NAMES[self.dtype]
        except (TypeError, KeyError):
            raise OptionError(f"dtype must be one of {', '.join(map(str, DTYPE_NAMES))}, got {dtype!r}") from None
        self.shape = tuple(-1 if dim is None else int(dim) for dim in sizes)
        self.name = name
        self.stop_gradient = stop_gradient

    @property
    def dims(self) -> Shape:
        return tuple(None if dim < 0 else dim for dim in self.shape)

    @classmethod
    def from_tensor(cls, tensor: Any, name: str | None = None) -> InputSpec:
        return cls(tensor.shape, tensor.dtype, name)

    from_numpy = from_tensor
