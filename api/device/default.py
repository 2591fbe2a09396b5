"""The device on which new tensors are made."""

from __future__ import annotations

from newir.executor.device import DEFAULT_DEVICE, DeviceLike, resolve_device
from newir.places import Place, as_place

_chosen = [DEFAULT_DEVICE]


def set_device(device: DeviceLike) -> Place:
    """For the whole process: new tensors and parameters go there, and so does an `Executor` that is given no place."""
    _chosen[0] = resolve_device(device)
    return as_place(_chosen[0])


def get_device() -> str:
    """Either "cpu" or "gpu:N"."""
    return _chosen[0]
