"""The methods of a tensor that replace or move its elements."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from newir.device import get_device
from newir.dygraph import Tensor, is_tracing, no_grad, rebind, record, view, writes
from newir.dygraph.devices import on_device
from newir.dygraph.tape import Gradients
from newir.executor.device import Device
from newir.ir.types import Array
from newir.support.errors import require
from newir.tensor.manipulation import cast

__all__ = ["_copy_to", "cpu", "cuda", "detach", "detach_", "set_value", "to"]

_NUMBER_TYPE = re.compile(r"bool|(b?float|u?int|complex)\d+")


def detach(self: Tensor) -> Tensor:
    """The same elements, with no history."""
    return view(self, writes.detached, writes.reattached)


def detach_(self: Tensor) -> Tensor:
    """Forget the history."""
    self.stop_gradient = True
    if not is_tracing():
        self._edge = None
    return self


def set_value(self: Tensor, value: Tensor | Array) -> None:
    """Take other elements, of the same shape and element type."""
    if not isinstance(value, Tensor):
        require(isinstance(value, np.ndarray), f"set_value takes an array or a tensor, got {type(value).__name__}")
        value = Tensor.wrap(np.array(value, order="C"))
    require(value._type == self._type, f"{self.name} is a {self._type}, and cannot be set to a {value._type}")
    with no_grad():
        rebind(self, to(value, self.place))


def to(self: Tensor, *targets: Any, device: Any = None, dtype: Any = None, blocking: bool | None = None) -> Tensor:
    """On another device, of another element type, or like another tensor in both. Gradients pass back.

    A converted function runs on one device, so there only the element type counts.
    """
    for target in targets:
        if isinstance(target, Tensor):
            device = target.place
            dtype = target.dtype
        elif isinstance(target, Device) or (isinstance(target, str) and not _NUMBER_TYPE.fullmatch(target)):
            device = target
        elif target is not None and not isinstance(target, bool):
            dtype = target
    result = self if device is None or is_tracing() else _moved(self, device)
    return result if dtype is None else cast(result, dtype)


def _moved(x: Tensor, device: Device | str) -> Tensor:
    array = on_device(x._array, device)
    if array is x._data:
        return x
    result = Tensor.wrap(array)
    source = x.place

    def backward(gradients: Gradients) -> Gradients:
        return [None if each is None else _moved(each, source) for each in gradients]

    record([result], [x], backward)
    return result


def _copy_to(self: Tensor, place: Device, blocking: bool = True) -> Tensor:
    return Tensor.wrap(on_device(self._array, place))


def cpu(self: Tensor) -> Tensor:
    return to(self, "cpu")


def cuda(self: Tensor, device_id: int | None = None, blocking: bool = True) -> Tensor:
    """By default on its own GPU, or else on that of `set_device`, or else on the first."""
    gpus = [place.gpu_id for place in (self.place, Device.of(get_device())) if place.device_type == "gpu"]
    return to(self, Device(gpu_id=next(iter(gpus), 0) if device_id is None else device_id))
