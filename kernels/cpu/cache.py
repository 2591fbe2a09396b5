"""Compiled kernels on disk.

They get run, so only a folder that no other user can write is used, and each entry's digest is checked. The folder may
hold a user's own files too: nothing is removed unless its name and its digest both show that it is an entry.
Any failure here only means compiling again, with one warning that says why.
"""

from __future__ import annotations

import hashlib
import os
import re
import sys
import warnings
from contextlib import suppress
from pathlib import Path

from newir.kernels.cpu.system import cache_folder, is_root, why_untrusted
from newir.support.writing import whole_file

MAX_BYTES = 256 << 20
_DIGEST_BYTES = hashlib.sha256().digest_size
_KEY = re.compile(r"k[0-9a-f]{40}")
_bytes_since_trim: dict[Path, int] = {}
_warned_folders: set[Path] = set()


def key_for(description: str) -> str:
    """The name of the entry that holds what `description` identifies. It is also a valid symbol."""
    return "k" + hashlib.sha256(description.encode()).hexdigest()[:40]


def load(key: str) -> bytes | None:
    folder = _folder()
    try:
        return _read_entry(folder / key) if _is_trusted(folder) else None
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        _warn_once(folder, f"cannot be read ({error.strerror})")
        return None


def store(key: str, code: bytes) -> None:
    folder = _folder()
    try:
        # Root fills a cache when an image is built, for a service that runs as another user.
        folder.mkdir(mode=0o755 if is_root() else 0o700, parents=True, exist_ok=True)
        if _is_trusted(folder):
            _make_room(folder, len(code))
            with whole_file(folder / key, follow_links=False, durable=False) as file:
                _keep_others_from_writing(file.name)
                file.write(_digest(key, code) + code)
    except OSError as error:
        _warn_once(folder, f"cannot be written ({error.strerror})")


def _folder() -> Path:
    return cache_folder() / "kernels"


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _read_entry(path: Path) -> bytes | None:
    """The code in an entry. None if the file is damaged, or is not an entry."""
    data = path.read_bytes()
    digest, code = data[:_DIGEST_BYTES], data[_DIGEST_BYTES:]
    return code if digest == _digest(path.name, code) else None


def _keep_others_from_writing(path: str) -> None:
    """A lax umask must not open an entry to the users who can look into its folder."""
    with suppress(OSError):  # the file system keeps no permissions
        os.chmod(path, 0o644)


def _is_trusted(folder: Path) -> bool:
    reason = why_untrusted(folder)
    if reason:
        _warn_once(folder, f"is ignored, since it holds machine code and {reason}")
    return reason is None


def _warn_once(folder: Path, problem: str) -> None:
    if folder in _warned_folders:
        return
    _warned_folders.add(folder)
    try:
        warnings.warn(
            f"the kernel cache {folder} {problem}. Kernels will be compiled again at each start; "
            "NEWIR_CACHE_DIR chooses another folder",
            stacklevel=2,
        )
    except UserWarning as warning:  # under `-W error` too, no state of the cache may stop a run
        print(f"newir: {warning}", file=sys.stderr)


def _make_room(folder: Path, size: int) -> None:
    """Trim at a process's first write, and then each time that it has written a sixteenth of the limit."""
    if folder not in _bytes_since_trim or _bytes_since_trim[folder] >= MAX_BYTES // 16:
        _bytes_since_trim[folder] = 0
        _trim(folder)
    _bytes_since_trim[folder] += size


def _trim(folder: Path) -> None:
    """Keep the newest entries that fit. Other processes may be renaming and removing them meanwhile."""
    statuses: dict[Path, os.stat_result] = {}
    for name in filter(_KEY.fullmatch, os.listdir(folder)):
        with suppress(OSError):
            statuses[folder / name] = (folder / name).stat()
    room = MAX_BYTES
    for path in sorted(statuses, key=lambda path: statuses[path].st_mtime, reverse=True):
        room -= statuses[path].st_size
        with suppress(OSError):
            if room < 0 and _read_entry(path) is not None:
                path.unlink()
