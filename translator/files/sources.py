"""Bytes that can be read again, so that a weight need not stay in memory beside its packed copy."""

from __future__ import annotations

import io
import os
import sys
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from newir.support.errors import ModelFileError
from newir.support.locks import Lock

_LONGEST_READ = 1 << 30  # bytes; macOS refuses a read of 2 GiB
_OPEN_FILES_ARE_LOCKED = sys.platform == "win32"


class Source(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def size(self) -> int: ...
    @property
    def is_on_disk(self) -> bool:
        """Whether another program could change it."""

    def read_into(self, offset: int, buffer: memoryview) -> None:
        """Fill the buffer. The caller keeps within `size`."""


def read(source: Source, offset: int = 0, count: int | None = None) -> bytes:
    """Up to `count` bytes, or all that remain."""
    remaining = max(source.size - offset, 0)
    buffer = bytearray(remaining if count is None else min(count, remaining))
    source.read_into(offset, memoryview(buffer))
    return bytes(buffer)


class BytesSource:
    is_on_disk = False

    def __init__(self, name: str, data: bytes | bytearray) -> None:
        self.name = name
        self.size = len(data)
        self._data = memoryview(data)

    def read_into(self, offset: int, buffer: memoryview) -> None:
        buffer[:] = self._data[offset : offset + len(buffer)]

    def __reduce__(self) -> tuple[Any, ...]:
        return BytesSource, (self.name, self._data.obj)


class Window(NamedTuple):
    """A stretch of another source: a member of an archive."""

    name: str
    whole: Source
    start: int
    size: int

    @property
    def is_on_disk(self) -> bool:
        return self.whole.is_on_disk

    def read_into(self, offset: int, buffer: memoryview) -> None:
        self.whole.read_into(self.start + offset, buffer)


class FileSource:
    """Keeps its file open, so renaming, replacing or deleting it does no harm. On Windows, see `unlock`."""

    is_on_disk = True

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        try:
            self._file: io.FileIO = io.FileIO(path)
        except (OSError, ValueError) as error:
            raise ModelFileError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error
        weakref.finalize(self, self._file.close)
        self._lock = Lock()
        self.size = os.fstat(self._file.fileno()).st_size

    def is_replaced(self) -> bool:
        """Whether its path now leads to another file, or to none."""
        try:
            return not os.path.samestat(os.fstat(self._file.fileno()), os.stat(self.name))
        except OSError:
            return True

    def switch_to_copy(self) -> None:
        """Close the file, and read from a temporary copy of it from now on."""
        import shutil
        import tempfile

        with self._lock:
            try:
                with tempfile.TemporaryFile() as copy:  # it lasts as long as any descriptor of it
                    self._file.seek(0)
                    shutil.copyfileobj(self._file, copy)
                    copy.flush()
                    kept = io.FileIO(os.dup(copy.fileno()))
            except OSError:  # with no room for one, the file stays open
                return
            weakref.finalize(self, kept.close)
            self._file.close()
            self._file = kept

    def read_into(self, offset: int, buffer: memoryview) -> None:
        while buffer and (count := self._read_some(offset, buffer[:_LONGEST_READ])):
            offset = offset + count
            buffer = buffer[count:]
        if buffer:
            raise changed(self)

    def _read_some(self, offset: int, buffer: memoryview) -> int:
        if hasattr(os, "preadv"):  # a forked process shares the file position, which this does not use
            return os.preadv(self._file.fileno(), [buffer], offset)
        with self._lock:
            self._file.seek(offset)
            return self._file.readinto(buffer) or 0


class ReopenedFile:
    """Opens its file for each read: a model with a file for each variable has more than a process may hold open."""

    is_on_disk = True

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self.size = FileSource(path).size
        self._path = path.absolute()

    def read_into(self, offset: int, buffer: memoryview) -> None:
        FileSource(self._path).read_into(offset, buffer)


def unlock(sources: Iterable[Source]) -> None:
    """For the sources that a model keeps. Windows lets nobody replace or delete a file that is open."""
    if not _OPEN_FILES_ARE_LOCKED:
        return
    files = set()
    for source in sources:
        while isinstance(source, Window):
            source = source.whole
        if isinstance(source, FileSource):
            files.add(source)
    for file in files:
        file.switch_to_copy()


def changed(source: Source) -> ModelFileError:
    return ModelFileError(f"{source.name} has changed since the model was loaded; load it again")


@dataclass(frozen=True)
class Absent:
    """Stands for the params file of a graph that has none."""

    #: Says what is missing.
    problem: str
    name: str = "no params file"
    size: int = 0
    is_on_disk = False

    def read_into(self, offset: int, buffer: memoryview) -> None:
        raise ModelFileError(self.problem)
