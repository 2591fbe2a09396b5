"""The outer layer of a compiled file: sections that each have a checksum, and an index in JSON.

    the signature, and the format's version as a uint32
    the sections, each at a multiple of 64 bytes
    the index
    the index's offset and size as uint64, its CRC-32 as a uint32, and the signature again

Numbers are little-endian. Within the index and its sections, a section is named by its offset, size and CRC-32.
"""

from __future__ import annotations

import json
import mmap
import os
import struct
import zlib
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from newir.support.errors import ModelFileError

#: A transfer as text changes its first byte or its line ending.
SIGNATURE = b"\x89newir\r\n"
FORMAT_VERSION = 1

_HEADER = struct.Struct("<8sI")
_TRAILER = struct.Struct("<QQI8s")
_ALIGNMENT = 64


class Section(NamedTuple):
    offset: int
    size: int
    checksum: int


class ContainerWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = file.write(_HEADER.pack(SIGNATURE, FORMAT_VERSION))
        self._written: dict[bytes, Section] = {}

    def add(self, data: bytes | memoryview) -> Section:
        """Equal contents are stored once."""
        import hashlib  # a reader does without it

        digest = hashlib.sha256(data).digest()
        if digest not in self._written:
            self._size += self._file.write(bytes(-self._size % _ALIGNMENT))
            self._written[digest] = Section(self._size, len(data), zlib.crc32(data))
            self._size += self._file.write(data)
        return self._written[digest]

    def add_array(self, array: np.ndarray[Any, Any]) -> Section:
        return self.add(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)

    def finish(self, index: dict[str, Any]) -> None:
        self._file.write(_TRAILER.pack(*self.add(json.dumps(index).encode()), SIGNATURE))


class Container:
    """The file is mapped, so only what is read takes memory, and processes share that."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        try:
            with open(path, "rb") as file:
                self._require_header(file.read(_HEADER.size))
                self.memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except (OSError, ValueError) as error:
            raise ModelFileError(f"cannot read {self.name}: {getattr(error, 'strerror', None) or error}") from error
        if len(self.memory) < _HEADER.size + _TRAILER.size or self.memory[-len(SIGNATURE) :] != SIGNATURE:
            raise ModelFileError(f"{self.name} is damaged: its end is missing, as after an interrupted copy")
        *index, _ = _TRAILER.unpack(self.memory[-_TRAILER.size :])
        self.index: dict[str, Any] = json.loads(self.read(Section(*index), "its index"))

    def _require_header(self, header: bytes) -> None:
        if header.startswith(b"version http"):
            raise ModelFileError(f"{self.name} is a Git LFS pointer, which `git lfs pull` replaces with the real file")
        if not header.startswith(SIGNATURE) and b"newir" in header[1:]:
            raise ModelFileError(f"{self.name} is damaged: it was copied as text, which changes its bytes")
        if not header.startswith(SIGNATURE) or len(header) < _HEADER.size:
            raise ModelFileError(f"{self.name} is not a compiled model; `newir compile` makes one")
        if (version := _HEADER.unpack(header)[1]) > FORMAT_VERSION:
            raise ModelFileError(f"{self.name} has format {version}, and this release reads up to {FORMAT_VERSION}")

    def check(self, section: Section, what: str) -> None:
        """`what` names its contents, as in "its index"."""
        contents = memoryview(self.memory)[section.offset :][: section.size]
        if len(contents) != section.size or zlib.crc32(contents) != section.checksum:
            raise ModelFileError(f"{self.name} is damaged: the checksum of {what} is wrong; copy or compile it again")

    def read(self, section: Section, what: str) -> bytes:
        self.check(section, what)
        return self.memory[section.offset : section.offset + section.size]
