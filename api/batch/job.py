"""What a worker does with its files.

A result is written whole or not at all. It ends in a stamp, the comment of its zip archive, that
says which model made it and from which state of its input. That is all that a later run needs to resume.
"""

from __future__ import annotations

import hashlib
import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from newir.batch.inputs import Item
from newir.batch.task import Task
from newir.pictures.files import is_picture
from newir.support.errors import Error, OptionError
from newir.support.writing import whole_file
from newir.tools.arrays import write_outputs
from newir.tools.inputs import read_feed

_INPUT_DIGITS = 16
_STAMP = re.compile(rb"newir [0-9a-f]{32} [0-9a-f]{16}")
_STAMP_BYTES = len("newir ") + 32 + len(" ") + _INPUT_DIGITS


class Outcome(NamedTuple):
    items: Sequence[Item]
    #: Why, by input file.
    failed: dict[str, str]
    seconds: float = 0


@dataclass(frozen=True)
class Job:
    task: Task
    #: A folder that the driver has made among the results. A worker that cannot see it has other files.
    marker: str

    def __call__(self, items: Sequence[Item]) -> Outcome:
        """Run some items. A bad input is recorded; it raises only for what would make every input fail."""
        if not os.path.isdir(self.marker):
            raise OptionError(f"a worker cannot see {self.marker}: all must have the files at the same paths")
        self.task._model()
        started = time.perf_counter()
        # A chunk that a dead worker began comes round again.
        problems = {item.source: self._run(item) for item in items if state(self.task, item) != "current"}
        return Outcome(items, {source: why for source, why in problems.items() if why}, time.perf_counter() - started)

    def _run(self, item: Item) -> str | None:
        """Write one result. Returns why the input failed, or None."""
        stamp = _stamp(self.task, item)  # first, so that an input which changes meanwhile is run again next time
        try:
            outputs = self.task(read_feed(item.source, self.task.inputs, self.task._pictures))
        except Exception as error:  # a subclass of Task may raise anything
            return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        try:
            os.makedirs(os.path.dirname(item.result), exist_ok=True)
            # A result that a power cut leaves short has no stamp, so there is no need to wait for the disk.
            with whole_file(item.result, follow_links=False, durable=False) as file:
                write_outputs(file, list(outputs.items()), stamp)
        except OSError as error:
            raise Error(f"cannot write {item.result}: {error.strerror or error}") from error
        return None


def state(task: Task, item: Item) -> Literal["missing", "current", "stale", "foreign"]:
    """Whether an item's result can be kept.

    A stale result is of an input that has changed since, or a picture that is now prepared otherwise.
    A foreign one is not this model's, or is cut short.
    """
    stamp = _stamp(task, item)
    try:
        found = _stamp_in(item.result)
    except FileNotFoundError:
        return "missing"
    except OSError:
        return "foreign"
    if found == stamp:
        return "current"
    is_same_model = found[:-_INPUT_DIGITS] == stamp[:-_INPUT_DIGITS]
    return "stale" if is_same_model else "foreign"


def remove_outdated(task: Task, item: Item) -> None:
    """Remove an earlier batch's result for an input that has now failed, lest it pass for this one's."""
    try:
        found = _stamp_in(item.result)
    except OSError:
        return
    if _STAMP.fullmatch(found) and found != _stamp(task, item):
        try:
            Path(item.result).unlink(missing_ok=True)
        except OSError as error:
            raise Error(f"cannot remove the outdated {item.result}: {error.strerror or error}") from error


def _stamp_in(result: str) -> bytes:
    with open(result, "rb") as file:
        file.seek(-_STAMP_BYTES, os.SEEK_END)
        return file.read()


def _stamp(task: Task, item: Item) -> bytes:
    """What a current result ends in: the model's digest, then one of the input's size and time of change."""
    try:
        status = os.stat(item.source)
        version = f"{status.st_size} {status.st_mtime_ns}"
    except OSError:  # reading it will say why
        version = ""
    if is_picture(item.source):
        version += task._pictures._digest
    return f"newir {task._digest} {hashlib.sha256(version.encode()).hexdigest()[:_INPUT_DIGITS]}".encode()
