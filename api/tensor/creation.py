"""Make tensors."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from newir.dygraph import Number, Tensor, no_grad, ops
from newir.dygraph.devices import on_device
from newir.executor.backends.gpu.card import gpu_array
from newir.executor.runtime.store import snapshot
from newir.ir.types import F64, I64, new_array
from newir.support.errors import OpError
from newir.tensor.arguments import Int, Ints, Name, axis_list, choice, int_operand, is_list, stored
from newir.tensor.dtypes import as_dtype

__all__ = [
    "arange", "assign", "clone", "complex", "diag", "diag_embed", "diagflat", "empty", "empty_like", "empty_permuted",
    "empty_strided", "eye", "full", "full_like", "linspace", "logspace", "meshgrid", "ones", "ones_like", "to_tensor",
    "tril", "tril_indices", "triu", "triu_indices", "zeros", "zeros_like",
]  # fmt: skip


def to_tensor(data: Any, dtype: Any = None, place: Any = None, stop_gradient: bool = True) -> Tensor:
    """A copy of `data`, with no history. Python's floats get the default element type."""
    with no_grad():
        if not isinstance(data, (Tensor, np.ndarray)) and (array := gpu_array(data)) is not None:
            data = Tensor.wrap(snapshot(array))
        if _holds_tensor(data):
            tensor = _joined(data)
            is_python = (isinstance(data, Number) or is_list(data)) and tensor.dtype == F64
            tensor = ops.cast(tensor, dtype=as_dtype(dtype, None if is_python else tensor.dtype))
            tensor = tensor if place is None else tensor.to(place)
        else:
            tensor = Tensor.wrap(on_device(_array(data, dtype), place))
    if not stop_gradient:
        tensor.stop_gradient = False
    return tensor


def _holds_tensor(data: Any) -> bool:
    kinds = set(map(type, data)) if is_list(data) else {type(data)}
    nests = is_list(data) and kinds & {list, tuple} and any(map(_holds_tensor, data))
    return bool(nests) or any(issubclass(kind, Tensor) for kind in kinds)


def _joined(data: Any) -> Tensor:
    if not is_list(data):
        return data if isinstance(data, Tensor) else Tensor.wrap(new_array(data))
    parts = [_joined(each) for each in data]
    dtype = np.result_type(*[part.dtype for part in parts])
    return ops.stack([ops.cast(part, dtype=dtype) for part in parts])


def _array(data: Any, dtype: Any) -> Any:
    try:
        array = new_array(data)
    except ValueError as error:
        raise OpError(f"the data of a tensor must be regular: {error}") from None
    if array.dtype.kind not in "biufc":
        raise OpError(f"a tensor holds numbers, and cannot be made from this {type(data).__name__} of {array.dtype}")
    natural = array.dtype.newbyteorder("=")
    if not isinstance(data, (np.ndarray, np.generic)) and natural in (F64, np.complex128):
        natural = as_dtype(None) if natural == F64 else np.promote_types(as_dtype(None), "complex64")
    return array.astype(as_dtype(natural if dtype is None else dtype), copy=False)


def assign(x: Any, output: Tensor | None = None) -> Tensor:
    """A copy that keeps its history, put into `output` if there is one."""
    return stored(ops.assign(x) if isinstance(x, Tensor) and not isinstance(x, Number) else to_tensor(x), output)


def clone(x: Tensor, name: Name = None) -> Tensor:
    return ops.assign(x)


def _filling(value: Any) -> Any:
    """Paddle also takes a number as text, such as "-inf"."""
    if not isinstance(value, str):
        return value
    return int(value) if value.lstrip("-").isdigit() else float(value)


def full(shape: Ints, fill_value: Any, dtype: Any = None, name: Name = None) -> Tensor:
    return ops.full_with_tensor(_filling(fill_value), int_operand(shape), dtype=as_dtype(dtype))


def zeros(shape: Ints, dtype: Any = None, name: Name = None) -> Tensor:
    return full(shape, 0, dtype)


def ones(shape: Ints, dtype: Any = None, name: Name = None) -> Tensor:
    return full(shape, 1, dtype)


def full_like(x: Tensor, fill_value: Any, dtype: Any = None, name: Name = None) -> Tensor:
    with no_grad():
        return ops.full_like(x, _filling(fill_value), dtype=None if dtype is None else as_dtype(dtype))


def zeros_like(x: Tensor, dtype: Any = None, name: Name = None) -> Tensor:
    return full_like(x, 0, dtype)


def ones_like(x: Tensor, dtype: Any = None, name: Name = None) -> Tensor:
    return full_like(x, 1, dtype)


def empty(shape: Ints, dtype: Any = None, name: Name = None) -> Tensor:
    return ops.empty(int_operand(shape), dtype=as_dtype(dtype))


def empty_like(x: Tensor, dtype: Any = None, name: Name = None) -> Tensor:
    with no_grad():
        return ops.empty_like(x, dtype=None if dtype is None else as_dtype(dtype))


def empty_permuted(shape: Ints, physical_layout: Sequence[int], dtype: Any = None, name: Name = None) -> Tensor:
    return ops.empty_permuted(int_operand(shape), physical_layout=axis_list(physical_layout), dtype=as_dtype(dtype))


def empty_strided(shape: Ints, stride: Sequence[int], dtype: Any = None, name: Name = None) -> Tensor:
    return ops.empty_strided(shape=axis_list(shape), stride=axis_list(stride), dtype=as_dtype(dtype))


def arange(start: Any = 0, end: Any = None, step: Any = 1, dtype: Any = None, name: Name = None) -> Tensor:
    given = (0, start, step) if end is None else (start, end, step)
    bounds = [each if isinstance(each, Tensor) else new_array(each) for each in given]
    dtype = as_dtype(dtype, None if any(each.dtype.kind == "f" for each in bounds) else I64)
    cast = [ops.cast(each, dtype=dtype) if isinstance(each, Tensor) else each.astype(dtype) for each in bounds]
    return ops.arange(*(bounds if dtype.kind == "f" else cast), dtype=dtype)


def linspace(start: Any, stop: Any, num: Int, dtype: Any = None, name: Name = None) -> Tensor:
    return ops.linspace(start, stop, num, dtype=as_dtype(dtype))


def logspace(start: Any, stop: Any, num: Int, base: Any = 10.0, dtype: Any = None, name: Name = None) -> Tensor:
    return ops.logspace(start, stop, num, base, dtype=as_dtype(dtype))


def eye(num_rows: Int, num_columns: Int | None = None, dtype: Any = None, name: Name = None) -> Tensor:
    return ops.eye(num_rows, num_rows if num_columns is None else num_columns, dtype=as_dtype(dtype))


def meshgrid(*args: Any, name: Name = None, indexing: str = "ij") -> Any:
    """With "xy", the first vector runs along the second axis, and the second along the first."""
    vectors = list(args[0] if len(args) == 1 and is_list(args[0]) else args)
    if choice("indexing", indexing, ["ij", "xy"]) == "ij" or len(vectors) < 2:
        return ops.meshgrid(vectors)
    second, first, *others = meshgrid(vectors[1], vectors[0], *vectors[2:])
    return [first, second, *others]


def tril(x: Tensor, diagonal: int = 0, name: Name = None) -> Tensor:
    return ops.tril(x, diagonal=diagonal)


def triu(x: Tensor, diagonal: int = 0, name: Name = None) -> Tensor:
    return ops.triu(x, diagonal=diagonal)


def tril_indices(row: int, col: int | None, offset: int = 0, dtype: Any = "int64") -> Tensor:
    rows, cols = map(operator.index, (row, row if col is None else col))
    return ops.tril_indices(rows=rows, cols=cols, offset=offset, dtype=as_dtype(dtype))


def triu_indices(row: int, col: int | None = None, offset: int = 0, dtype: Any = "int64") -> Tensor:
    rows, cols = map(operator.index, (row, row if col is None else col))
    return ops.triu_indices(row=rows, col=cols, offset=offset, dtype=as_dtype(dtype))


def diag(x: Tensor, offset: int = 0, padding_value: float = 0, name: Name = None) -> Tensor:
    return ops.diag(x, offset=offset, padding_value=padding_value)


def diagflat(x: Tensor, offset: int = 0, name: Name = None) -> Tensor:
    return diag(ops.reshape(x, [-1]), offset)


def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return ops.diag_embed(input, offset=offset, dim1=dim1, dim2=dim2)


def complex(real: Tensor, imag: Tensor, name: Name = None) -> Tensor:
    return ops.complex(real, imag)
