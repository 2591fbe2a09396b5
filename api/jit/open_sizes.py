"""Replacements for the functions that model code passes an open size to, where their op has a fixed attribute."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import newir.tensor
from newir.dygraph import Number, Tensor, ops
from newir.dygraph.conversion.converter import refuse
from newir.dygraph.conversion.replacements import Function, has_tensor, replaces
from newir.jit.library import replaces_own
from newir.nn import functional
from newir.tensor import argmax, mean, take_along_axis
from newir.tensor.arguments import Name, is_list, per_axis
from newir.tensor.creation import arange, zeros_like
from newir.tensor.manipulation import unsqueeze


@replaces_own(functional.conv2d)
def _conv2d(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: object = 1, padding: Any = 0, dilation: object = 1,
    groups: object = 1, data_format: str = "NCHW", name: Name = None,
) -> object:  # fmt: skip
    """Convolve with a dynamic number of groups, as a model with a filter for each image does."""
    if not isinstance(groups, Tensor):
        return NotImplemented
    is_symmetric = isinstance(padding, int) or (is_list(padding) and len(padding) == 2)
    if data_format != "NCHW" or not is_symmetric or has_tensor(*weight.shape[1:]):
        refuse("the number of groups depends on a tensor", "use NCHW, a filter of fixed size and symmetric padding")
    window = weight.shape[2:]
    strides = per_axis(stride, 2, "stride")
    paddings = per_axis(padding, 2, "padding")
    dilations = per_axis(dilation, 2, "dilation")
    sizes = [
        (size + 2 * pad - spacing * (taps - 1) - 1) // step + 1
        for size, taps, step, pad, spacing in zip(x.shape[2:], window, strides, paddings, dilations)
    ]
    batch = x.shape[0]
    depth = math.prod(weight.shape[1:])
    patches = functional.unfold(x, window, strides, paddings, dilations).reshape([batch, groups, depth, -1])
    y = (weight.reshape([groups, -1, depth]) @ patches).reshape([batch, weight.shape[0], *sizes])
    return y if bias is None else y + bias.reshape([-1, 1, 1])


def _pool_whole_axes(
    pool: Function, reduce: Callable[[Tensor, int], Tensor], *args: object, **keywords: object
) -> object:
    """Pool with a window as large as an open size, as in `avg_pool2d(x, x.shape[2:])`, by reducing over that axis."""
    signature = inspect.signature(pool)
    if not keywords.keys() <= signature.parameters.keys():
        return NotImplemented
    given = signature.bind(*args, **keywords).arguments
    window = given["kernel_size"]
    is_plain = given.get("padding", 0) == 0 and not given.get("return_mask") and not given.get("divisor_override")
    if not (is_plain and is_list(window) and len(window) == 2 and has_tensor(*window)):
        return NotImplemented
    x = given["x"]
    window = list(window)
    strides = per_axis(given.get("stride") or window, 2, "stride")
    first_axis = 1 if given.get("data_format") == "NHWC" else 2
    for index, size in enumerate(window):
        if isinstance(size, Number) and (size == given["x"].shape[first_axis + index]) is True:
            x = reduce(x, first_axis + index)
            window[index] = strides[index] = 1
    return pool(**{**given, "x": x, "kernel_size": window, "stride": strides})


def _mean(x: Tensor, axis: int) -> Tensor:
    return mean(x, axis, keepdim=True)


def _first_largest(x: Tensor, axis: int) -> Tensor:
    """The maximum over an axis. As in pooling, only the first of equal elements gets the gradient."""
    return take_along_axis(x, argmax(x, axis, keepdim=True), axis)


replaces(functional.avg_pool2d)(partial(_pool_whole_axes, functional.avg_pool2d, _mean))
replaces(functional.max_pool2d)(partial(_pool_whole_axes, functional.max_pool2d, _first_largest))


@replaces_own(newir.tensor.triu)
def _triu(x: Tensor, diagonal: object = 0, name: Name = None) -> object:
    return _masked(x, _diagonals(x) >= diagonal) if isinstance(diagonal, Tensor) else NotImplemented


@replaces_own(newir.tensor.tril)
def _tril(x: Tensor, diagonal: object = 0, name: Name = None) -> object:
    return _masked(x, _diagonals(x) <= diagonal) if isinstance(diagonal, Tensor) else NotImplemented


def _diagonals(x: Tensor) -> Tensor:
    """The number of the diagonal that each element of a matrix is on."""
    rows, columns = x.shape[-2:]
    return arange(columns) - unsqueeze(arange(rows), 1)


def _masked(x: Tensor, is_kept: Tensor) -> Tensor:
    return ops.where(is_kept, x, zeros_like(x))
