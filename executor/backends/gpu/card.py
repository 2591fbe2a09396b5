"""CuPy and the cards that it sees. Nothing else imports it, and this module only when a GPU is asked for."""

from __future__ import annotations

import importlib
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from newir.ir.runtime.transfer import HOST, is_on_gpu, moved
from newir.ir.types import Array
from newir.support.errors import DeviceError
from newir.support.locks import in_forked_child

if TYPE_CHECKING:
    from newir.ir.runtime.reference import RunValue
    from newir.ir.signature import Xp
    from newir.kernels.gpu.grids import Card

_INSTALL = "pip install 'cupy-cuda13x[ctk]', or 'cupy-cuda12x[ctk]' for a driver older than 580"
_DLPACK_GPU = (2, 13)  # kDLCUDA and kDLCUDAManaged
#: What the loader, or CuPy for it, says of a CUDA library that is missing or of the wrong release.
_LIBRARY_FAILURE = r"(?i)cu(blas|solver|fft|rand|sparse|dnn|dart|tensor)|nvrtc|nvjitlink|libcuda|DLL load failed"

#: By the module and the place, whether this very process has seen the card work. False is a forked child's.
_tried: dict[tuple[ModuleType | None, str], bool] = {}
in_forked_child(lambda: _tried.update(dict.fromkeys(_tried, False)))


def namespace(place: str) -> Xp:
    """The array library of a place: NumPy for the host, and CuPy for a GPU, once that has been seen to work."""
    if place == HOST:
        return np
    cupy = sys.modules.get("cupy")
    if not _tried.get((cupy, place)):
        cupy = _imported(place)
        if reason := _why_unusable(cupy, _number(place)):
            raise DeviceError(f"{place} cannot be used: {reason}")
        _tried[cupy, place] = True
    return cupy


def _number(place: str) -> int:
    return int(place.partition(":")[2])


def _imported(place: str) -> Xp:
    try:
        return importlib.import_module("cupy")
    except Exception as error:  # one that was built for another NumPy raises ValueError
        reason = "is not installed" if getattr(error, "name", None) == "cupy" else f"does not load ({gist(error)})"
        raise DeviceError(f"{place} cannot be used: CuPy {reason}; {_INSTALL}") from error


def _why_unusable(cupy: Xp, number: int) -> str | None:
    """None if a kernel and a matrix product run on this GPU."""
    if not all(_tried.values()):
        return "CUDA does not survive a fork; start this process with multiprocessing's 'spawn' method"
    if int(cupy.__version__.partition(".")[0]) < 14:
        return f"CuPy is {cupy.__version__}, and newir needs 14 or later; uninstall it, then {_INSTALL}"
    runtime = cupy.cuda.runtime
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:  # its text blames an old driver even where there is none
        return gist(error) if runtime.driverGetVersion() else "there is no NVIDIA driver"
    if number >= count:
        return f"CUDA sees {count} card{'s' * (count != 1)}, numbered from 0"
    try:  # CuPy loads its compiler, headers and cuBLAS only when they are first needed
        with cupy.cuda.Device(number):
            twos = cupy.ones((2, 2), "float32") * 2
            cupy.matmul(twos, twos).get()
    except Exception as error:  # each library has errors of its own
        hint = "" if isinstance(error, (MemoryError, runtime.CUDARuntimeError)) else f"; {_INSTALL}"
        return f"a first kernel failed ({gist(error)}){hint}"
    return None


def gist(error: Exception) -> str:
    """An error's cause in one line. CuPy's own reports run to many."""
    cause = error.__cause__ or error
    return f"{type(cause).__name__}: {' '.join(str(cause).split())[:300]}"


def card_at(place: str) -> Card:
    from newir.kernels.gpu.grids import card_of  # a CPU's run imports this module too

    return card_of(namespace(place), _number(place))


def lacks_tensor_cores(place: str) -> bool:
    """False if there is no such card, since a program can be compiled and shown without one."""
    try:
        return not card_at(place).has_tensor_cores
    except DeviceError:
        return False


def card_name(place: str) -> str:
    name: bytes = namespace(place).cuda.runtime.getDeviceProperties(_number(place))["name"]
    return name.decode(errors="replace")


def current(place: str) -> AbstractContextManager[None]:
    """A context in which CuPy allocates and launches on this GPU."""
    return nullcontext() if place == HOST else _on_card(place)


@contextmanager
def _on_card(place: str) -> Iterator[None]:
    """Also reports a library that fails to load. CuPy loads one such as cuSOLVER for the first op that needs it."""
    with namespace(place).cuda.Device(_number(place)):
        try:
            yield
        except (ImportError, OSError, RuntimeError) as error:
            is_of_cupy = type(error).__module__.startswith("cupy")  # from a library that did load
            if is_of_cupy or not re.search(_LIBRARY_FAILURE, str(error)):
                raise
            raise DeviceError(f"{place} failed: a CUDA library does not load ({gist(error)}); {_INSTALL}") from error


def card_count() -> int:
    """How many cards CUDA sees. Asking takes no memory on any."""
    cupy = _imported("a GPU")
    try:
        return int(cupy.cuda.runtime.getDeviceCount())
    except cupy.cuda.runtime.CUDARuntimeError:
        return 0


def wait_for(place: str) -> None:
    if place != HOST:
        namespace(place).cuda.Device(_number(place)).synchronize()


def ready(value: Array | list[Array]) -> Array:
    """Wait until a value is filled, and return it. One that is kept for later runs may be read on other streams."""
    first: Array = value[0] if isinstance(value, list) and value else value
    if is_on_gpu(first):
        first.device.synchronize()
    return value


def move_to(place: str, value: RunValue) -> Array:
    if place == HOST:
        return moved(np, value)
    with current(place):
        return moved(namespace(place), value)


def place_of_foreign(value: object) -> str:
    """The place of a tensor of any library that speaks DLPack or CUDA's array interface. All else is on the host."""
    if hasattr(value, "__dlpack_device__"):
        kind, number = value.__dlpack_device__()
        return f"gpu:{number}" if kind in _DLPACK_GPU else HOST
    if hasattr(value, "__cuda_array_interface__"):  # it does not say which card, and CuPy brings it to the current one
        cupy = sys.modules.get("cupy")
        return f"gpu:{cupy.cuda.runtime.getDevice() if cupy else 0}"
    return HOST


def gpu_array(value: object) -> Array | None:
    """A tensor on a GPU as a CuPy array, over the same memory where that can be. None for anything on no GPU."""
    if is_on_gpu(value):
        return value
    place = place_of_foreign(value)
    if place == HOST:
        return None
    cupy = namespace(place)
    return cupy.from_dlpack(value) if hasattr(value, "__dlpack_device__") else cupy.asarray(value)
