"""Stands in for `paddle.device`: the device on which new tensors are made."""

from __future__ import annotations

from newir.executor.backends.gpu.card import namespace, wait_for
from newir.executor.device import DEFAULT_DEVICE, DeviceLike, resolve_device
from newir.places import Place, as_place
from newir.support.errors import DeviceError

__all__ = ["get_device", "is_compiled_with_cuda", "set_device", "synchronize"]

_chosen = [DEFAULT_DEVICE]


def set_device(device: DeviceLike) -> Place:
    """For the whole process: new tensors and parameters go there, and so does an `Executor` that is given no place."""
    _chosen[0] = resolve_device(device)
    return as_place(_chosen[0])


def get_device() -> str:
    """Either "cpu" or "gpu:N"."""
    return _chosen[0]


def is_compiled_with_cuda() -> bool:
    """Whether a GPU can be used, which is what scripts mean by it."""
    try:
        namespace("gpu:0")
    except DeviceError:
        return False
    return True


def synchronize(device: DeviceLike | None = None) -> None:
    """Wait until the card has done all that it was given."""
    wait_for(get_device() if device is None else resolve_device(device))
