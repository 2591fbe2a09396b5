"""Tell conversion, which lies below the public face, what it must know of newir's layers and tensor functions.

The functions here take or give a list whose length depends on a tensor. `open_sizes` has those that take such a number.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import NotImplementedType
from typing import Any

import newir.tensor
from newir.dygraph import Tensor, apply
from newir.dygraph.conversion.builtins import summed
from newir.dygraph.conversion.control import for_loop
from newir.dygraph.conversion.indexing import multiplied
from newir.dygraph.conversion.lists import ArrayList
from newir.dygraph.conversion.numbers import as_number
from newir.dygraph.conversion.objects import AnyLayer
from newir.dygraph.conversion.replacements import Function, replaces
from newir.dygraph.conversion.runtime import CONVERTED_LIBRARY_FUNCTIONS
from newir.dygraph.conversion.values import DynamicSequence, Int, has_dynamic_length
from newir.ir.types import F64
from newir.nn import RNN, Layer
from newir.tensor.arguments import Name
from newir.tensor.spellings import renamed

AnyLayer.register(Layer)
CONVERTED_LIBRARY_FUNCTIONS.add(RNN.forward)


def replaces_own(original: Function) -> Callable[[Function], Function]:
    """Register a replacement for a function of newir's, in every spelling. Other keywords are left to the original."""

    def register(replacement: Function) -> Function:
        parameters = inspect.signature(replacement).parameters

        @replaces(original)
        def call(*args: Any, **keywords: Any) -> Any:
            keywords = renamed(keywords, parameters)
            return replacement(*args, **keywords) if keywords.keys() <= parameters.keys() else NotImplemented

        return replacement

    return register


@replaces_own(newir.tensor.stack)
def _stack(x: object, axis: Int = 0, name: Name = None) -> Tensor | NotImplementedType:
    return ArrayList(x).joined(axis, use_stack=True) if has_dynamic_length(x) else NotImplemented


@replaces_own(newir.tensor.concat)
def _concat(x: object, axis: Int = 0, name: Name = None) -> Tensor | NotImplementedType:
    return ArrayList(x).joined(axis, use_stack=False) if has_dynamic_length(x) else NotImplemented


@replaces_own(newir.tensor.add_n)
def _add_n(inputs: object, name: Name = None) -> object:
    return summed(inputs) if has_dynamic_length(inputs) else NotImplemented


@replaces_own(newir.tensor.to_tensor)
def _to_tensor(data: object, dtype: object = None, place: object = None, stop_gradient: bool = True) -> object:
    if not has_dynamic_length(data):
        return NotImplemented
    stacked = ArrayList(data).joined(0, use_stack=True)
    if dtype is None and stacked.dtype == F64:  # as for any list
        dtype = newir.tensor.get_default_dtype()
    return newir.tensor.to_tensor(stacked, dtype, place, stop_gradient)


@replaces_own(newir.tensor.split)
def _split(x: Tensor, num_or_sections: object, axis: Int = 0, name: Name = None) -> object:
    sizes = num_or_sections
    if isinstance(sizes, Tensor) and sizes.ndim == 0 and isinstance(count := as_number(sizes), Tensor):
        sizes = multiplied([x.shape[int(axis)] // count], count)
    if not has_dynamic_length(sizes):
        return NotImplemented
    axis = int(axis)
    lacking = x.shape[axis] - summed(sizes)  # which a size of -1 makes up for
    parts: list[Tensor] = []
    start: Int = 0

    def take(size: Int) -> None:
        nonlocal start
        end = start + size + (size == -1) * lacking
        parts.append(newir.tensor.slice(x, [axis], [start], [end]))
        start = end

    for_loop(sizes, take, None)
    apply("pd.assert", start == x.shape[axis], None, message="split: the sizes must add up to that of the axis")
    return parts


@replaces_own(newir.tensor.unstack)
def _unstack(x: Tensor, axis: int = 0, num: int | None = None) -> object:
    if num or not isinstance(x, Tensor) or not -x.ndim <= axis < x.ndim or not isinstance(x.shape[axis], Tensor):
        return NotImplemented
    leading = [slice(None)] * (axis % x.ndim)
    parts: list[Tensor] = []
    for_loop(DynamicSequence(x.shape[axis], lambda index: x[(*leading, index)]), parts.append, None)
    return parts


@replaces_own(newir.tensor.unbind)
def _unbind(input: Tensor, axis: int = 0) -> object:
    return _unstack(input, axis)
