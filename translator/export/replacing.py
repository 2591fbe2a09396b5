"""Replace several files of one folder at once, so that a kill at any moment leaves all the old ones or all the new.

A rename changes only one name. So each file first becomes a link to its own contents, by way of one link, `current`:

    model.pdmodel -> .newir-*/current/model.pdmodel        .newir-*/current -> old

One rename then points `current` at `new`, and the new files take the places of their links.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from newir.support.writing import rename


@contextmanager
def replacing(targets: Sequence[Path]) -> Iterator[dict[Path, Path]]:
    """Gives the path at which to write each target. One of several that is left unwritten is removed.

    The first target is the one without which the others are not used.
    """
    folder = targets[0].parent
    folder.mkdir(parents=True, exist_ok=True)
    stem = f".newir-{hashlib.sha256(os.fsencode(targets[0].name)).hexdigest()[:8]}-"
    scratch = folder / (stem + os.urandom(4).hex())
    with _turn(folder) as is_alone:
        try:
            for side in ("old", "new"):
                (scratch / side).mkdir(parents=True)
            yield {target: scratch / "new" / target.name for target in targets}
            if len(targets) == 1:
                rename(scratch / "new" / targets[0].name, targets[0])
            elif _link_old(targets, scratch):
                _switch(targets, scratch)
            else:
                _move(targets, scratch)
        finally:
            for each in folder.glob(stem + "[0-9a-f]" * 8) if is_alone else [scratch]:  # a killed save leaves its own
                if not _is_needed(each, targets[0]):
                    shutil.rmtree(each, ignore_errors=True)


@contextmanager
def _turn(folder: Path) -> Iterator[bool]:
    """Wait for other saves into the folder, from any process. Gives False where that cannot be done."""
    with ExitStack() as stack:
        is_alone = False
        with suppress(OSError):
            _lock(folder, stack)
            is_alone = True
        yield is_alone


if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    _TIMED_OUT = 0x102
    _FAILED = -1

    def _lock(folder: Path, stack: ExitStack) -> None:
        """With a mutex that is named after the folder. A killed process gives it up."""
        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.CreateMutexW.restype = wintypes.HANDLE
        digest = hashlib.sha256(os.fsencode(os.path.normcase(folder.resolve()))).hexdigest()
        mutex = wintypes.HANDLE(kernel.CreateMutexW(None, False, f"Global\\newir-{digest}"))
        if not mutex:
            raise ctypes.WinError(ctypes.get_last_error())
        stack.callback(kernel.CloseHandle, mutex)
        outcome = _TIMED_OUT
        while outcome == _TIMED_OUT:
            outcome = kernel.WaitForSingleObject(mutex, 100)  # milliseconds, since Ctrl-C does not end a wait
        if outcome == _FAILED:
            raise ctypes.WinError(ctypes.get_last_error())
        stack.callback(kernel.ReleaseMutex, mutex)

else:
    import fcntl

    def _lock(folder: Path, stack: ExitStack) -> None:
        handle = os.open(folder, os.O_RDONLY)
        stack.callback(os.close, handle)
        fcntl.flock(handle, fcntl.LOCK_EX)
        stack.callback(fcntl.flock, handle, fcntl.LOCK_UN)  # closing is not enough after a fork


def _is_needed(scratch: Path, first: Path) -> bool:
    """Whether a link still leads into it, or it has the only copy of the old files."""
    is_linked = any(_leads_into(entry, scratch) for entry in list(os.scandir(scratch.parent)) if entry.is_symlink())
    return is_linked or (not first.exists() and (scratch / "old" / first.name).exists())


def _leads_into(link: os.PathLike[str], scratch: Path) -> bool:
    return scratch.name in Path(os.readlink(link)).parts


def _link_old(targets: Sequence[Path], scratch: Path) -> bool:
    """Give each old file a second name. False if the file system has no links, or on Windows, which renames none."""
    if sys.platform == "win32":
        return False
    try:
        os.symlink("old", scratch / "current")
        os.symlink("new", scratch / "next")
        for target in filter(os.path.exists, targets):
            os.link(target.resolve(), scratch / "old" / target.name)
    except OSError:
        return False
    return True


def _switch(targets: Sequence[Path], scratch: Path) -> None:
    try:
        for target in targets:
            os.symlink(Path(scratch.name, "current", target.name), scratch / "link")
            os.replace(scratch / "link", target)
        os.replace(scratch / "next", scratch / "current")
    finally:
        # After an error this puts the old files back. If it fails itself, the links that are left serve as well.
        for target in targets:
            with suppress(OSError):
                if _leads_into(target, scratch):
                    kept = scratch / "current" / target.name
                    os.replace(kept, target) if kept.exists() else target.unlink()


def _move(targets: Sequence[Path], scratch: Path) -> None:
    """Without links, the first target goes first and comes back last: whenever it is there, the others are its own."""
    moves = [(target, scratch / "old" / target.name) for target in targets if os.path.lexists(target)]
    moves += [(new, target) for target in reversed(targets) if (new := scratch / "new" / target.name).exists()]
    done = []
    try:
        for source, target in moves:
            target.unlink(missing_ok=True)  # a rename does nothing if both are names of one file
            rename(source, target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            rename(target, source)
        raise
