"""A batch from start to end."""

from __future__ import annotations

import os
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from newir.batch.inputs import Inputs, Item, find_items
from newir.batch.job import Job, Outcome, remove_outdated, state
from newir.batch.task import Task
from newir.support.errors import Error, OptionError

_MARKER = ".newir-running-"
_ABANDONED_SECONDS = 86400


@dataclass
class Report:
    #: How many inputs this run gave a result, and how many had one already.
    done: int = 0
    skipped: int = 0
    #: Why, by the absolute path of each input that failed.
    failed: dict[str, str] = field(default_factory=dict)
    seconds: float = 0


def run(
    model: Task | str | os.PathLike[str],
    inputs: Inputs,
    out: str | os.PathLike[str],
    *,
    workers: int | None = None,
    scheduler: object = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Report:
    """Write a `.npz` of outputs under `out` for each input file that lacks one. A bad input does not stop the rest.

    model:     a path, or a `Task` for a device, options or a cut.
    inputs:    a folder, a glob, a file, or a list of those. Each `.npy`, `.npz` or picture is one feed.
    workers:   start a Dask cluster of this many processes on this machine.
    scheduler: use a running Dask cluster, given by its scheduler's address or as a `distributed.Client`.
    overwrite: replace files in `out` that this model did not write. Without it, one in the way is an error.
    progress:  name each failure on the standard error as it happens, and draw a bar there if it is a terminal.
    """
    if workers is not None and (type(workers) is not int or workers < 1):
        raise OptionError(f"workers must be a positive integer or None, got {workers!r}")
    if workers is not None and scheduler is not None:
        raise OptionError("give workers to start a cluster, or scheduler to join one, but not both")
    if not isinstance(out, (str, os.PathLike)) or (os.path.exists(out) and not os.path.isdir(out)):
        raise OptionError(f"the results need a folder, which {out!s} is not")
    started = time.perf_counter()
    out = os.path.abspath(out)
    task = model if isinstance(model, Task) else Task(model)
    items = find_items(inputs, out)
    pending = _pending(task, items, overwrite)
    report = Report(skipped=len(items) - len(pending))
    if pending:
        with (
            _marker(out) as marker,
            _showing(progress, len(pending)) as show,
            closing(_outcomes(Job(task, marker), pending, workers, scheduler)) as outcomes,
        ):
            for outcome in outcomes:
                report.done += len(outcome.items) - len(outcome.failed)
                report.failed.update(outcome.failed)
                for item in outcome.items:
                    if item.source in outcome.failed:
                        remove_outdated(task, item)
                show(outcome)
    report.failed = dict(sorted(report.failed.items()))
    report.seconds = time.perf_counter() - started
    return report


def _pending(task: Task, items: Sequence[Item], overwrite: bool) -> list[Item]:
    """The items that have no current result."""
    states = [state(task, item) for item in items]
    foreign = [item.result for item, found in zip(items, states) if found == "foreign"]
    if foreign and not overwrite:
        files = foreign[0] + (f" and {len(foreign) - 1:,} more" if foreign[1:] else "")
        raise OptionError(
            f"{files} would be replaced, which this model did not write; "
            "choose another folder, or ask to overwrite (--overwrite)"
        )
    return [item for item, found in zip(items, states) if found != "current"]


def _outcomes(
    job: Job, items: Sequence[Item], workers: int | None, scheduler: object
) -> Generator[Outcome, None, None]:
    if workers is None and scheduler is None:
        yield from (job([item]) for item in items)
        return
    try:
        from newir.batch.cluster import joined, spread, started
    except ImportError as error:
        raise OptionError(f"a cluster needs Dask, which newir's extra `dask` installs ({error})") from error
    with joined(scheduler) if workers is None else started(min(workers, len(items))) as client:
        yield from spread(client, job, items)


@contextmanager
def _marker(out: str) -> Iterator[str]:
    """An empty folder by which a worker knows that it sees this `out`. That of a killed run goes a day later."""
    try:
        os.makedirs(out, exist_ok=True)
        marker = tempfile.mkdtemp(prefix=_MARKER, dir=out)
    except OSError as error:
        raise Error(f"cannot write in {out}: {error.strerror or error}") from error
    for other in Path(out).glob(f"{_MARKER}*"):
        with suppress(OSError):
            if time.time() - other.stat().st_mtime > _ABANDONED_SECONDS:
                other.rmdir()
    try:
        yield marker
    finally:
        with suppress(OSError):
            os.rmdir(marker)


@contextmanager
def _showing(wanted: bool, total: int) -> Iterator[Callable[[Outcome], None]]:
    if not wanted:
        yield lambda outcome: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    from newir.tools.terminal import lines

    console = Console(stderr=True)
    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        row = bar.add_task("", total=total)

        def show(outcome: Outcome) -> None:
            for source, why in outcome.failed.items():
                print(lines(f"Failed: {why if source in why else f'{source}: {why}'}"), file=sys.stderr)
            bar.advance(row, len(outcome.items))

        yield show
