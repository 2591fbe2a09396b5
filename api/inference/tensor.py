"""The handle through which an input is given and an output is read."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np

from newir.executor.backends.gpu.card import gpu_array
from newir.executor.runtime.lod_tensor import LoDTensor, integer_levels
from newir.ir.core import TensorSpec
from newir.ir.runtime.transfer import is_on_gpu, to_host
from newir.ir.types import Array
from newir.support.errors import FeedError, UnsupportedError


class DataType(enum.IntEnum):
    FLOAT32 = 0
    INT64 = 1
    INT32 = 2
    UINT8 = 3
    INT8 = 4
    FLOAT16 = 5
    BOOL = 6
    FLOAT64 = 7
    BFLOAT16 = 8


def get_num_bytes_of_data_type(dtype: DataType) -> int:
    return 2 if dtype is DataType.BFLOAT16 else np.dtype(dtype.name.lower()).itemsize


class Tensor:
    """One input or output of one predictor. It stays valid from run to run."""

    def __init__(self, spec: TensorSpec) -> None:
        self._spec = spec
        self._array: Array | None = None
        self._shape: Sequence[int] = (0,)  # as in Paddle, until there is data
        self._lod: list[list[int]] = []

    @property
    def array(self) -> Array:
        """The data itself, not a copy."""
        if self._array is None:
            raise FeedError(f"{self._spec.name!r} has no data yet: inputs need copy_from_cpu, and outputs a run")
        return self._array

    def hold(self, array: Array, lod: Sequence[list[int]] = ()) -> None:
        self._array = array
        self._shape = array.shape if is_on_gpu(array) else np.shape(array)
        self._lod = list(lod)

    def copy_from_cpu(self, data: Array) -> None:
        self.hold(np.array(_checked(data), order="C"), self._lod_for(data))

    def share_external_data(self, data: Array) -> None:
        """Each run reads the array as it then is. For a predictor on a GPU, it may be one of CuPy's."""
        on_gpu = gpu_array(data)
        self.hold(np.asarray(_checked(data)) if on_gpu is None else on_gpu, self._lod_for(data))

    def _lod_for(self, data: Array) -> list[list[int]]:
        """As in Paddle, what `set_lod` gave stays when new data comes, unless that brings LoD of its own."""
        return data.lod() if isinstance(data, LoDTensor) else self._lod

    def copy_to_cpu(self) -> Array:
        return np.array(to_host(self.array))

    def reshape(self, shape: Sequence[int]) -> None:
        """Paddle sizes a buffer here. The data that is copied in brings its own shape."""
        self._shape = tuple(map(int, shape))

    def shape(self) -> list[int]:
        return list(self._shape)

    def type(self) -> DataType:
        dtype = self._spec.dtype if self._array is None else self._array.dtype
        name = "FLOAT32" if dtype is None else dtype.name.upper()
        if name not in DataType.__members__:
            raise UnsupportedError(f"{self._spec.name!r} is of {dtype}, for which there is no DataType")
        return DataType[name]

    def lod(self) -> list[list[int]]:
        """The offsets of each level of sequences. For detections, they say which rows belong to each image."""
        return [list(level) for level in self._lod]

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        """Divide the rows into sequences, before or after the data is copied in. A run checks that the offsets fit."""
        self._lod = [level.tolist() for level in integer_levels(lod)]


def _checked(data: Any) -> Array:
    if not isinstance(data, np.ndarray):
        raise TypeError(f"the data must be a NumPy array, got {type(data).__name__}")
    return data
