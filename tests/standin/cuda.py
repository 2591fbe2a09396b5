"""`cupy.cuda`, and raw kernels."""

import math
from types import SimpleNamespace

import numpy as np

from tests.shim import cublas
from tests.standin.arrays import ndarray, operand
from tests.standin.driver import FUNCTIONS, graphDestroy, graphExecDestroy, graphInstantiate, graphLaunch
from tests.standin.machine import CUDARuntimeError, card, current, note, require_card


class OutOfMemoryError(MemoryError):
    pass


class CompileException(Exception):
    pass


class Device:
    def __init__(self, device=None):
        if device is None:
            require_card()
        self.id, self._earlier = current.device if device is None else int(device), []

    compute_capability = property(lambda self: f"{card.generation}0")

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def use(self):
        require_card(self.id)
        current.device = self.id
        return self

    def __enter__(self):
        earlier = current.device
        self.use()
        self._earlier.append(earlier)
        return self

    def __exit__(self, *details):
        current.device = self._earlier.pop()

    def synchronize(self):
        require_card(self.id)
        note("syncs", "synchronize")


class Stream:
    """Everything has happened by the time that a call returns, so streams differ only in name."""

    def __init__(self, null=False, non_blocking=False, ptds=False):
        self.ptr, self._earlier = 0 if null else id(self), []

    def __enter__(self):
        self._earlier.append(current.stream)
        current.stream = self
        return self

    def __exit__(self, *details):
        current.stream = self._earlier.pop()

    def synchronize(self):
        note("syncs", "synchronize")


Stream.null = Stream(null=True)


def get_current_stream(device_id=-1):
    return current.stream or Stream.null


def is_available():
    return card.count > 0


def getDeviceCount():
    require_card()
    return card.count


def getDevice():
    require_card()
    return current.device


def setDevice(device):
    Device(device).use()


def driverGetVersion():
    return 13000 if card.count else 0


def runtimeGetVersion():
    return 13000


def getDeviceProperties(device):
    require_card(device)
    facts = {"name": b"Stand-in", "major": card.generation, "minor": 0, "multiProcessorCount": 4}
    return facts | {"sharedMemPerBlockOptin": card.shared_bytes, "totalGlobalMem": 1 << 33}


def _extents(given, limits, what):
    if not isinstance(given, tuple):
        raise TypeError(f"Argument {what!r} has incorrect type (expected tuple)")
    extents = tuple(max(1, each) for each in (*given, 1, 1)[:3])  # CuPy launches an empty grid as one block
    if any(extent > limit for extent, limit in zip(extents, limits)):
        raise RuntimeError(f"CUDA_ERROR_INVALID_VALUE: the {what} {extents} is beyond the limits {limits}")
    return extents


def _argument(value):
    """A kernel is given an array's address alone, and a Python number in 64 bits, whatever it declares."""
    if isinstance(value, ndarray):
        return operand(value)
    if isinstance(value, np.ndarray):
        if value.size != 1:
            raise TypeError("Only numpy.ndarrays of size one can be passed by value")
        return value.ravel()[0]
    if value is None or isinstance(value, np.generic):
        return value
    if type(value) not in (bool, int, float, complex):
        raise TypeError(f"Unsupported type {type(value)}")
    return np.array(value)[()]


class RawKernel:
    def __init__(self, code, name, options=(), backend="nvrtc"):
        if not (isinstance(code, str) and isinstance(name, str) and isinstance(options, tuple)):
            raise TypeError("code and name must be str, and options a tuple")
        self.code, self.name, self.options, self._launch = code, name, options, None
        self.max_dynamic_shared_size_bytes = 48 << 10

    def compile(self, log_stream=None):
        require_card()
        if self._launch is None:
            self._launch = card.compiler(self.code, self.name, self.options)

    @property
    def kernel(self):
        self.compile()
        FUNCTIONS[id(self)] = self
        return SimpleNamespace(ptr=id(self))

    def __call__(self, grid, block, args, shared_mem=0, stream=None):
        self.compile()
        grid, block = _extents(grid, (2**31 - 1, 65535, 65535), "grid"), _extents(block, (1024, 1024, 64), "block")
        if math.prod(block) > 1024 or shared_mem > min(self.max_dynamic_shared_size_bytes, card.shared_bytes):
            raise RuntimeError(f"CUDA_ERROR_INVALID_VALUE: a block of {block} with {shared_mem} bytes is too large")
        note("launches", self.name)
        self._launch(grid, block, [_argument(each) for each in args], shared_mem)


def get_cublas_handle():
    require_card()
    return 1 + current.device


def gemmStridedBatchedEx(*arguments):
    note("launches", "cublas")
    cublas.gemmStridedBatchedEx(*arguments)


#: By the last part of the name.
OWN = {
    thing.__name__: thing
    for thing in (
        *(CompileException, CUDARuntimeError, Device, OutOfMemoryError, RawKernel, Stream, driverGetVersion),
        *(get_current_stream, getDevice, getDeviceCount, getDeviceProperties, is_available, runtimeGetVersion),
        *(get_cublas_handle, graphDestroy, graphExecDestroy, graphInstantiate, graphLaunch, setDevice),
    )
}
