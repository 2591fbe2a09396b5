"""Find which device an array of eager mode is on, and move arrays between devices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from newir.device import get_device
from newir.executor.backends.gpu.card import current, move_to, namespace
from newir.executor.device import DeviceLike, resolve_device
from newir.ir.runtime import transfer
from newir.ir.runtime.transfer import HOST
from newir.ir.types import Array
from newir.places import Place, as_place


def device_of(arrays: Sequence[Array]) -> str:
    """The device for an op on these arrays: the first GPU that holds one. For no arrays, that of `set_device`."""
    for array in arrays:
        if type(array) is not np.ndarray and transfer.is_on_gpu(array):
            return transfer.place_of(array)
    return HOST if arrays else get_device()


def place_of(array: Array) -> Place:
    return as_place(transfer.place_of(array))


def to_host(array: Array) -> Array:
    """A NumPy array that is the caller's to keep."""
    return array.get() if transfer.is_on_gpu(array) else np.array(array, order="C")


def on_device(array: Array, device: DeviceLike | None = None) -> Array:
    """Move an array to a device, by default that of `set_device`. One that is there already is not copied."""
    return move_to(get_device() if device is None else resolve_device(device), array)


def moved_like(array: Array, like: Array) -> Array:
    """The array, on the device of another."""
    return move_to(transfer.place_of(like), array)


def filled_like(like: Array, value: float) -> Array:
    place = transfer.place_of(like)
    with current(place):
        return namespace(place).full(like.shape, value, like.dtype)
