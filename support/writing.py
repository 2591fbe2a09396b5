"""Write a file whole or not at all. Every file that newir writes goes through here."""

from __future__ import annotations

import errno
import os
import re
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_PARTIAL_NAME = re.compile(r"\.newir-[0-9a-f]{16}\.partial")
_ABANDONED_SECONDS = 3600  # a partial file that has not grown for this long is that of a killed process
_PAUSES = (0.01, 0.03, 0.1, 0.3, 0.6)  # seconds
_swept_folders: set[Path] = set()


@contextmanager
def whole_file(path: str | os.PathLike[str], *, follow_links: bool = True, durable: bool = True) -> Iterator[BinaryIO]:
    """Like `open(path, "wb")`, but after an error or a kill `path` is as it was before.

    The bytes go to a partial file beside it, which takes its name and its permissions once the block ends.
    follow_links: if false, the name is replaced as a rename would replace it, even if it is a link or read-only.
    durable:      if false, do not wait for the disk. That suits a file whose reader can tell if it is damaged.
    """
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device must not be replaced by a file
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(os.path.realpath(path) if follow_links else path)
    partial = target.with_name(f".newir-{os.urandom(8).hex()}.partial")  # containers share process ids
    _remove_abandoned(target.parent)
    try:
        if follow_links and target.is_file() and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
        with successor(target, partial, durable=durable) as file:
            yield file
        rename(partial, target)
    except OSError as error:
        if error.filename == os.fspath(partial):  # a name that the user has never seen
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        raise
    finally:
        with suppress(OSError):
            partial.unlink()


def rename(source: Path, target: Path) -> None:
    """`os.replace`. Windows refuses while either file is open, so there it waits a little for a reader or a scanner."""
    for pause in _PAUSES if sys.platform == "win32" else ():
        try:
            return os.replace(source, target)
        except PermissionError:
            time.sleep(pause)
    os.replace(source, target)


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """Write a whole file in UTF-8."""
    with whole_file(path) as file:
        file.write(text.encode())


@contextmanager
def successor(target: Path, path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Create the file `path`, which will be renamed to `target`, with the owner and permissions that `target` has."""
    with open(path, "xb") as file:
        with suppress(OSError):  # there is no target yet, or the file system keeps no permissions
            _copy_permissions(target.stat(), path)
        yield file
        file.flush()
        if durable:
            os.fsync(file.fileno())


def _copy_permissions(old: os.stat_result, path: Path) -> None:
    if hasattr(os, "chown"):
        with suppress(OSError):  # allowed to a member of the group
            os.chown(path, -1, old.st_gid)
        with suppress(OSError):  # allowed to root alone
            os.chown(path, old.st_uid, -1)
    os.chmod(path, stat.S_IMODE(old.st_mode))


def _remove_abandoned(folder: Path) -> None:
    """Remove the partial files of killed processes, the first time that this process writes into a folder."""
    if folder in _swept_folders:
        return
    _swept_folders.add(folder)
    with suppress(OSError):
        for name in filter(_PARTIAL_NAME.fullmatch, os.listdir(folder)):
            if time.time() - (folder / name).stat().st_mtime > _ABANDONED_SECONDS:
                (folder / name).unlink()
