"""Find a batch's input files, and name the result of each."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple, NoReturn, TypeAlias

from newir.pictures.files import SUFFIXES as _PICTURES
from newir.support.errors import FeedError, OptionError

#: Folders, globs and files.
Inputs: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_ARRAYS = (".npy", ".npz")


class Item(NamedTuple):
    """An input file and the file for its result, as absolute paths."""

    source: str
    result: str


def find_files(inputs: Inputs, out: str | None = None) -> tuple[str, list[str]]:
    """The folder that all of `inputs` are in, and their files in order. Those under `out` are left out."""
    patterns = [inputs] if isinstance(inputs, (str, os.PathLike)) else inputs
    if not (isinstance(patterns, Sequence) and patterns and all(isinstance(p, (str, os.PathLike)) for p in patterns)):
        raise OptionError(f"inputs must be a folder, a glob, a file, or a list of those, got {inputs!r}")
    roots = set()
    files = set()
    for pattern in [os.fspath(each) for each in patterns]:
        root, found = _expand(pattern)
        found = found if out is None else _outside(found, root, out)
        if not found:
            raise FeedError(f"found no .npy or .npz file, and no picture, at {pattern}")
        # Pictures that lie among arrays are what the arrays were made from, or previews of them.
        arrays = [path for path in found if path.lower().endswith(_ARRAYS)]
        roots.add(root)
        files.update(arrays or found)
    drives = sorted({os.path.splitdrive(root)[0].upper() for root in roots})
    if len(drives) > 1:
        raise OptionError(f"the inputs are on {' and '.join(drives)}, so in no one folder; run a batch for each")
    return os.path.commonpath(list(roots)), sorted(files)


def find_items(inputs: Inputs, out: str) -> list[Item]:
    """A result lies under `out` as its input lies under the folder that all of `inputs` are in."""
    root, files = find_files(inputs, out)
    sources = set(files)
    start = len(os.path.join(root, ""))
    items: dict[str, Item] = {}
    for source in files:
        result = os.path.join(out, f"{os.path.splitext(source[start:])[0]}.npz")
        if result in items:
            raise FeedError(f"{items[result].source} and {source} would both have the result {result}")
        if result in sources:
            raise OptionError(f"the result of {source} would replace the input {result}; choose another folder")
        items[result] = Item(source, result)
    return list(items.values())


def _expand(pattern: str) -> tuple[str, list[str]]:
    """The folder that a pattern starts from, and its files."""
    if os.path.isfile(pattern):
        path = os.path.abspath(pattern)
        return os.path.dirname(path), [path]
    if os.path.isdir(pattern):
        root = os.path.abspath(pattern)
        return root, list(_walk(root))
    before_wildcards = takewhile(lambda part: not re.search(r"[*?[]", part), Path(pattern).parts)
    root = os.path.abspath(Path(*before_wildcards))
    matches = map(os.path.abspath, glob.iglob(pattern, recursive=True))
    return root, [file for path in matches for file in (_walk(path) if os.path.isdir(path) else _if_input(path))]


def _if_input(path: str) -> list[str]:
    return [path] if path.lower().endswith((*_ARRAYS, *_PICTURES)) else []


def _walk(folder: str) -> Iterator[str]:
    """The input files below a folder, except hidden ones. A link to a folder is followed, unless it leads back up."""
    for parent, folders, files in os.walk(folder, onerror=_unreadable, followlinks=True):
        steps = Path(parent), *Path(parent).parents
        above = {step.resolve() for step in steps} if folders else ()
        folders[:] = [name for name in folders if name[0] != "." and Path(parent, name).resolve() not in above]
        yield from (path for name in files if name[0] != "." for path in _if_input(os.path.join(parent, name)))


def _unreadable(error: OSError) -> NoReturn:
    raise FeedError(f"cannot read {error.filename}: {error.strerror}") from error


def _outside(found: list[str], root: str, out: str) -> list[str]:
    """The files that are not under `out`. It may lie among the inputs, and results are never inputs."""
    real_root, real_out = Path(root).resolve(), Path(out).resolve()
    if real_root == real_out:
        raise OptionError(f"the results need a folder of their own, but {out} holds the inputs")
    if real_out.is_relative_to(real_root):
        prefix = os.path.join(root, real_out.relative_to(real_root), "")
        found = [path for path in found if not path.startswith(prefix)]
    return found
