"""Tell conversion, which lies below the public face, what it must know of newir's layers and tensor functions."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import newir.tensor
from newir.dygraph import Tensor, apply
from newir.dygraph.conversion.builtins import replaces, summed
from newir.dygraph.conversion.control import for_loop
from newir.dygraph.conversion.converter import refuse
from newir.dygraph.conversion.lists import Listed
from newir.dygraph.conversion.objects import AnyLayer
from newir.dygraph.conversion.runtime import CONVERTED_TOO
from newir.dygraph.conversion.values import Steps, is_spilled
from newir.ir.types import F64
from newir.nn import RNN, Layer, functional
from newir.tensor.arguments import Function, per_axis
from newir.tensor.spellings import renamed

AnyLayer.register(Layer)
CONVERTED_TOO.add(RNN.forward)


def _replaces(original: Function) -> Callable[[Function], Function]:
    """Register a replacement for every spelling of the function. Other keywords are left to the original."""

    def register(replacement: Function) -> Function:
        parameters = inspect.signature(replacement).parameters

        @replaces(inspect.unwrap(original))
        def call(*args: Any, **keywords: Any) -> Any:
            keywords = renamed(keywords, parameters)
            return replacement(*args, **keywords) if keywords.keys() <= parameters.keys() else NotImplemented

        return replacement

    return register


# These take a list whose length depends on a tensor.


@_replaces(newir.tensor.stack)
def _stack(x: Any, axis: Any = 0, name: str | None = None) -> Any:
    return Listed(x).joined(axis, use_stack=True) if is_spilled(x) else NotImplemented


@_replaces(newir.tensor.concat)
def _concat(x: Any, axis: Any = 0, name: str | None = None) -> Any:
    return Listed(x).joined(axis, use_stack=False) if is_spilled(x) else NotImplemented


@_replaces(newir.tensor.add_n)
def _add_n(inputs: Any, name: str | None = None) -> Any:
    return summed(inputs) if is_spilled(inputs) else NotImplemented


@_replaces(newir.tensor.to_tensor)
def _to_tensor(data: Any, dtype: Any = None, place: Any = None, stop_gradient: bool = True) -> Any:
    if not is_spilled(data):
        return NotImplemented
    stacked = Listed(data).joined(0, use_stack=True)
    if dtype is None and stacked.dtype == F64:  # as for any list
        dtype = newir.tensor.get_default_dtype()
    return newir.tensor.to_tensor(stacked, dtype, place, stop_gradient)


# These give one.


@_replaces(newir.tensor.split)
def _split(x: Tensor, num_or_sections: Any, axis: Any = 0, name: str | None = None) -> Any:
    if not is_spilled(num_or_sections):
        return NotImplemented
    axis = int(axis)
    rest = x.shape[axis] - summed(num_or_sections)  # what a size of -1 lacks
    parts: list[Tensor] = []
    start = 0

    def take(size: Any) -> None:
        nonlocal start
        end = start + size + (size == -1) * rest
        parts.append(newir.tensor.slice(x, [axis], [start], [end]))
        start = end

    for_loop(num_or_sections, take, None)
    apply("pd.assert", start == x.shape[axis], None, message="split: the sizes must add up to that of the axis")
    return parts


@_replaces(newir.tensor.unstack)
def _unstack(x: Tensor, axis: int = 0, num: int | None = None) -> Any:
    count = x.shape[axis]
    if num or not isinstance(count, Tensor):
        return NotImplemented
    leading = [slice(None)] * (axis % x.ndim)
    parts: list[Tensor] = []
    for_loop(Steps(count, lambda index: x[(*leading, index)]), parts.append, None)
    return parts


@_replaces(newir.tensor.unbind)
def _unbind(input: Tensor, axis: int = 0) -> Any:
    return _unstack(input, axis)


# This takes a number that depends on a tensor where its op has an attribute.


@_replaces(functional.conv2d)
def _conv2d(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1,
    groups: Any = 1, data_format: str = "NCHW", name: str | None = None,
) -> Any:  # fmt: skip
    """A model that computes a filter for each image has as many groups as images. Each is a matrix product."""
    if not isinstance(groups, Tensor):
        return NotImplemented
    window = weight.shape[2:]
    is_symmetric = isinstance(padding, int) or (isinstance(padding, (list, tuple)) and len(padding) == 2)
    if data_format != "NCHW" or not is_symmetric or any(isinstance(size, Tensor) for size in weight.shape[1:]):
        refuse("the number of groups depends on a tensor", "use NCHW, a filter of fixed size and symmetric padding")
    strides, paddings, dilations = (per_axis(each, 2, "conv2d's window") for each in (stride, padding, dilation))
    sizes = [
        (size + 2 * pad - spacing * (taps - 1) - 1) // step + 1
        for size, taps, step, pad, spacing in zip(x.shape[2:], window, strides, paddings, dilations)
    ]
    batch = x.shape[0]
    depth = math.prod(weight.shape[1:])
    patches = functional.unfold(x, window, strides, paddings, dilations).reshape([batch, groups, depth, -1])
    y = (weight.reshape([groups, -1, depth]) @ patches).reshape([batch, weight.shape[0], *sizes])
    return y if bias is None else y + bias.reshape([-1, 1, 1])
