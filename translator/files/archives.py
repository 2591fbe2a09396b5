"""Tar and zip archives, read in place: nothing is written to disk.

A member that is stored plainly is a window on the archive. What is compressed cannot be read from the middle, so it
is unpacked into memory.
"""

from __future__ import annotations

import importlib
import io
import posixpath
import struct
import tarfile
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeAlias

from newir.support.errors import Error, ModelFileError
from newir.support.limits import require_within
from newir.translator.files.folders import is_hidden, require_confined
from newir.translator.files.formats import Format, identify
from newir.translator.files.sources import BytesSource, Source, Window, read

_CHUNK = 1 << 22
_HARMLESS = 256 << 20  # bytes; up to here an archive may be as repetitive as it likes
_DECOMPRESSORS = {Format.GZIP: "gzip", Format.BZIP2: "bz2", Format.XZ: "lzma"}

Members: TypeAlias = dict[str, Callable[[], Source]]


@dataclass
class ArchiveFolder:
    name: str
    path: str
    files: list[str]
    members: Members  # of the whole archive

    def names(self) -> list[str]:
        return sorted(self.files)

    def open(self, name: str) -> Source | None:
        member = self.members.get(posixpath.join(self.path, name))
        return member() if member else None

    def open_variable(self, name: str, graph: str) -> Source | None:
        require_confined(name, self)
        return self.open(posixpath.normpath(name))


def archive_folders(archive: Source) -> list[ArchiveFolder]:
    """Every folder in it that has files. Links are left out."""
    require_within("file_bytes", archive.size, f"the size in bytes of {archive.name}")
    with _reading(archive.name):
        if module := _DECOMPRESSORS.get(identify(archive)):
            archive = _decompressed(archive, module)
        found = _zip_members(archive) if identify(archive) is Format.ZIP else _tar_members(archive)
    members = {
        posixpath.normpath(path).lstrip("/"): member
        for path, member in found.items()
        if not any(map(is_hidden, path.split("/")))
    }
    files = defaultdict(list)
    for folder, name in map(posixpath.split, members):
        files[folder].append(name)
    return [ArchiveFolder(_inside(archive, folder), folder, files[folder], members) for folder in sorted(files)]


def _tar_members(archive: Source) -> Members:
    with tarfile.open(fileobj=_Stream(archive), mode="r:") as tar:
        members: Members = {}
        for entry in tar:
            if entry.size < 0:  # it would lead back to an earlier member, for ever
                raise tarfile.HeaderError(f"{entry.name!r} has a negative size")
            if entry.isfile() and not entry.issparse():
                members[entry.name] = partial(_window, archive, entry.name, entry.offset_data, entry.size)
        return members


def _zip_members(archive: Source) -> Members:
    zip_file = zipfile.ZipFile(_Stream(archive))

    @cache
    def member(entry: zipfile.ZipInfo) -> Source:
        with _reading(name := _inside(archive, entry.filename)), zip_file.open(entry) as stream:
            if entry.compress_type == zipfile.ZIP_DEFLATED:
                data = bytearray()
                while chunk := stream.read(_CHUNK):
                    data += chunk
                return BytesSource(name, data)
            if entry.compress_type != zipfile.ZIP_STORED:  # zipfile puts no bound on what the others give
                raise ModelFileError(f"{name} is compressed by another method than deflate; unpack the archive first")
            while stream.read(_CHUNK):  # which compares the checksum at the end
                pass
            # The data follows a header of 30 bytes, which ends in the lengths of two further fields.
            start = entry.header_offset + 30 + sum(struct.unpack("<HH", read(archive, entry.header_offset + 26, 4)))
            return _window(archive, entry.filename, start, entry.file_size)

    entries = [entry for entry in zip_file.infolist() if not entry.is_dir()]
    _require_unpackable(archive, archive.size, sum(entry.file_size for entry in entries))
    return {entry.filename.replace("\\", "/"): partial(member, entry) for entry in entries}


def _inside(archive: Source, path: str) -> str:
    return f"{archive.name}/{posixpath.normpath(path)}" if path else archive.name


def _window(archive: Source, path: str, start: int, size: int) -> Source:
    if not 0 <= start <= start + size <= archive.size:
        raise ModelFileError(f"{archive.name} is cut short, in {path!r}")
    return Window(_inside(archive, path), archive, start, size)


def _decompressed(archive: Source, module: str) -> Source:
    """Its size is not recorded, so it is held to the limits as it grows."""
    data = bytearray()
    packed = _Stream(archive)
    with importlib.import_module(module).open(packed) as stream:
        while chunk := stream.read(_CHUNK):
            data += chunk
            _require_unpackable(archive, packed.tell(), len(data))
    return BytesSource(archive.name, data)


def _require_unpackable(archive: Source, packed: int, unpacked: int) -> None:
    require_within("unpacked_bytes", unpacked, f"the size in bytes that {archive.name} unpacks to")
    if unpacked > _HARMLESS:
        require_within("compression_ratio", unpacked // packed, f"the compression ratio of {archive.name}")


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:  # each library and each codec has errors of its own
        raise ModelFileError(f"cannot read the archive {name}: it is damaged or cut short ({error!r})") from error


class _Stream(io.RawIOBase):
    """A source as the file object that the standard library wants."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._position = 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        if (position := offset + (0, self._position, self._source.size)[whence]) < 0:
            raise OSError("a position before the start")
        self._position = position
        return position

    def read(self, size: int = -1, /) -> Any:
        data = read(self._source, self._position, None if size < 0 else size)
        self._position += len(data)
        return data
