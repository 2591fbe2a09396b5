"""Stands in for `paddle.device.cuda`: what scripts ask about GPUs. With no GPU, only `device_count` has an answer."""

from __future__ import annotations

from typing import Any, TypeAlias

from newir.device.default import get_device
from newir.executor.backends.gpu.card import card_name, current, namespace, wait_for
from newir.executor.device import Device, DeviceLike, DeviceType, resolve_device
from newir.support.errors import DeviceError

__all__ = [
    "device_count",
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "max_memory_allocated",
    "max_memory_reserved",
    "synchronize",
]

#: A GPU or its number. None is that of `set_device`, or else the first.
Gpu: TypeAlias = DeviceLike | int | None


def device_count() -> int:
    """0 if no GPU can be used."""
    try:
        return int(namespace("gpu:0").cuda.runtime.getDeviceCount())
    except DeviceError:
        return 0


def get_device_name(device: Gpu = None) -> str:
    return card_name(_place(device))


def get_device_capability(device: Gpu = None) -> tuple[int, int]:
    place = _place(device)
    properties = namespace(place).cuda.runtime.getDeviceProperties(Device.of(place).gpu_id)
    return properties["major"], properties["minor"]


def synchronize(device: Gpu = None) -> None:
    wait_for(_place(device))


def empty_cache() -> None:
    """Give the unused part of CuPy's pool back to the driver. Scripts call this on a CPU too, where it does nothing."""
    place = get_device()
    if Device.of(place).device_type == DeviceType.GPU:
        with current(place):
            _pool(place).free_all_blocks()


def max_memory_reserved(device: Gpu = None) -> int:
    """The bytes in CuPy's pool, which is its peak since it was last emptied."""
    place = _place(device)
    with current(place):
        return int(_pool(place).total_bytes())


def max_memory_allocated(device: Gpu = None) -> int:
    """An upper bound: CuPy records no peak of the bytes in use, so this is that of its pool."""
    return max_memory_reserved(device)


def _pool(place: str) -> Any:
    return namespace(place).get_default_memory_pool()


def _place(device: Gpu) -> str:
    if device is None:
        device = Device.of(get_device()).gpu_id
    gpu = Device(DeviceType.GPU, device) if isinstance(device, int) else Device.of(device)
    if gpu.device_type != DeviceType.GPU:
        raise DeviceError(f"device.cuda is about GPUs, got {gpu}")
    return resolve_device(gpu)
