"""Put machine code into this process. It needs no LLVM, so the cache and compiled files both load through it."""

from __future__ import annotations

import ctypes
import os
import struct
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from newir.support.errors import DeviceError

#: Of the start of an image, and so the most that anything in it can ask for.
IMAGE_ALIGNMENT = 64
ADDRESS = struct.Struct("<Q")

_HEADER = struct.Struct("<II")  # the entry, and the length of the imports' names
_READ_WRITE, _READ_EXECUTE = (0x04, 0x20) if sys.platform == "win32" else (0x3, 0x5)
_COMMIT_AND_RESERVE = 0x3000
#: Where the functions that generated code calls are, beside those that the process already has.
_LIBRARIES = {"win32": ("ucrtbase", "kernel32", "ntdll"), "darwin": (None,)}.get(
    sys.platform, (None, "libm.so.6", "libgcc_s.so.1")
)


class Image(NamedTuple):
    """A function and its constants, which run at any address. `code` ends with a slot for each import's address."""

    code: bytes
    entry: int
    imports: tuple[str, ...] = ()

    def to_bytes(self) -> bytes:
        names = " ".join(self.imports).encode()
        return _HEADER.pack(self.entry, len(names)) + names + self.code

    @staticmethod
    def from_bytes(data: bytes) -> Image:
        entry, length = _HEADER.unpack_from(data)
        start = _HEADER.size + length
        return Image(data[start:], entry, tuple(data[_HEADER.size : start].decode().split()))


_addresses: dict[Image, int] = {}


def load(images: Sequence[Image]) -> list[int]:
    """The address of each one's function. Code is loaded once and stays, since a worker may be inside it at exit."""
    memory = bytearray()
    entries: dict[Image, int] = {}
    for image in images:
        if image not in _addresses and image not in entries:
            memory += bytes(-len(memory) % IMAGE_ALIGNMENT)
            entries[image] = len(memory) + image.entry
            memory += image.code[: len(image.code) - ADDRESS.size * len(image.imports)]
            memory += b"".join(ADDRESS.pack(c_function(name)) for name in image.imports)
    if entries:
        start = _executable_copy(bytes(memory))
        for image, entry in entries.items():
            _addresses.setdefault(image, start + entry)
    return [_addresses[image] for image in images]


@cache
def c_function(name: str) -> int:
    """The address of a function of the system's C library."""
    for library in _LIBRARIES:
        with suppress(OSError, AttributeError):
            return ctypes.cast(_library(library)[name], ctypes.c_void_p).value or 0
    raise DeviceError(f"a kernel calls {name}, which this system's C library does not have")


@cache
def _library(name: str | None) -> ctypes.CDLL:
    return ctypes.CDLL(name)


def _system_call(name: str, *arguments: int) -> int:
    """Call a function that takes integers and addresses. The caller narrows a result that is a C `int`."""
    prototype = ctypes.CFUNCTYPE(ctypes.c_ssize_t, *[ctypes.c_ssize_t] * len(arguments), use_errno=True)
    return int(prototype(c_function(name))(*arguments))


def _executable_copy(code: bytes) -> int:
    """The pages are never writable and executable at once."""
    size = len(code)
    if sys.platform == "win32":
        start = _system_call("VirtualAlloc", 0, size, _COMMIT_AND_RESERVE, _READ_WRITE)
        if not start:
            raise MemoryError("there is no room for machine code")
        ctypes.memmove(start, code, size)
        earlier = ctypes.c_uint32()
        if not ctypes.c_int(_system_call("VirtualProtect", start, size, _READ_EXECUTE, ctypes.addressof(earlier))):
            raise DeviceError("this system does not let the process run generated code")
        _system_call("FlushInstructionCache", -1, start, size)  # -1 is this process
    else:
        import mmap

        start = _system_call("mmap", 0, size, _READ_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, 0)
        if start == -1:
            raise MemoryError("there is no room for machine code")
        ctypes.memmove(start, code, size)
        if ctypes.c_int(_system_call("mprotect", start, size, _READ_EXECUTE)):
            reason = os.strerror(ctypes.get_errno())
            raise DeviceError(f"this system does not let the process run generated code ({reason})")
        if sys.platform == "darwin":  # Linux does this itself for a page that becomes executable
            _system_call("sys_icache_invalidate", start, size)
    return start
