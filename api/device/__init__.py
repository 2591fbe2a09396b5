"""Stands in for `paddle.device`: which devices there are, and which of them is in use."""

from __future__ import annotations

from newir.device import cuda
from newir.device.default import get_device, set_device
from newir.executor.backends.gpu.card import namespace, wait_for
from newir.executor.device import DeviceLike, resolve_device
from newir.support.errors import DeviceError

__all__ = [
    "cuda",
    "get_all_custom_device_type",
    "get_device",
    "is_compiled_with_cinn",
    "is_compiled_with_cuda",
    "is_compiled_with_custom_device",
    "is_compiled_with_ipu",
    "is_compiled_with_rocm",
    "is_compiled_with_xpu",
    "set_device",
    "synchronize",
]


def is_compiled_with_cuda() -> bool:
    """Whether a GPU can be used, which is what scripts mean by it."""
    try:
        namespace("gpu:0")
    except DeviceError:
        return False
    return True


def is_compiled_with_rocm() -> bool:
    """newir has kernels only for CPUs and NVIDIA's GPUs."""
    return False


is_compiled_with_xpu = is_compiled_with_ipu = is_compiled_with_cinn = is_compiled_with_rocm


def is_compiled_with_custom_device(device_type: str) -> bool:
    return device_type in get_all_custom_device_type()


def get_all_custom_device_type() -> list[str]:
    """newir loads none of Paddle's plug-ins for other devices."""
    return []


def synchronize(device: DeviceLike | None = None) -> None:
    """Wait until the card has done all that it was given."""
    wait_for(get_device() if device is None else resolve_device(device))
