"""The files that lie beside a graph, on disk or in an archive."""

from __future__ import annotations

import os
from pathlib import Path, PureWindowsPath
from typing import Protocol

from newir.support.errors import ModelFileError
from newir.translator.files.sources import FileSource, ReopenedFile, Source


class Folder(Protocol):
    name: str

    def names(self) -> list[str]:
        """The files directly in it."""

    def open(self, name: str) -> Source | None:
        """None if there is no such file."""

    def open_variable(self, name: str, graph: str) -> Source | None:
        """The same for a name that comes from the file `graph`, and so must not lead out of the folder."""


def is_hidden(name: str) -> bool:
    """macOS adds a `._*` file for each one that it archives."""
    return name.startswith("._") or name == "__MACOSX"


def require_confined(name: str, folder: Folder) -> None:
    path = PureWindowsPath(name)  # which takes either slash as a separator, and knows drives
    if path.anchor or ".." in path.parts or "\0" in name:
        raise _escapes(name, folder)


def _escapes(name: str, folder: Folder) -> ModelFileError:
    return ModelFileError(f"the parameter {name!r} names a file outside {folder.name}, which newir will not read")


class Directory:
    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._path = path

    def names(self) -> list[str]:
        try:
            names = sorted(os.listdir(self._path))
        except OSError as error:
            raise ModelFileError(f"cannot read {self.name}: {error.strerror}") from error
        return [name for name in names if not is_hidden(name) and self._is_readable(name)]

    def _is_readable(self, name: str) -> bool:
        return os.path.isfile(self._path / name) and os.access(self._path / name, os.R_OK)

    def open(self, name: str) -> Source | None:
        return FileSource(self._path / name) if os.path.isfile(self._path / name) else None

    def open_variable(self, name: str, graph: str) -> Source | None:
        require_confined(name, self)
        if not os.path.isfile(path := self._path / name):
            return None
        # A download cache links every file, the graph too, into one store.
        homes = self._path.resolve(), (self._path / graph).resolve().parent
        if not any(map(path.resolve().is_relative_to, homes)):
            raise _escapes(name, self)
        return ReopenedFile(path)
