"""`newir batch`."""

from __future__ import annotations

import os
from collections.abc import Sequence

import click

from newir.cli.options import (
    Opening,
    Picturing,
    takes_backend,
    takes_device,
    takes_json,
    takes_model,
    takes_pictures,
    takes_precision,
)
from newir.executor.options import CompileOptions
from newir.tools.terminal import duration, echo_json, say


@click.command()
@takes_model
@click.argument("sources", metavar="INPUTS...", nargs=-1, required=True)
@click.argument("out", metavar="OUT")
@click.option("--workers", type=click.IntRange(1), metavar="N", help="Start a Dask cluster of N processes here.")
@click.option("--scheduler", metavar="ADDRESS", help="Use the Dask cluster of this scheduler.")
@takes_pictures
@takes_device
@takes_backend
@takes_precision
@click.option("--threads", type=click.IntRange(1), metavar="N", help="For each worker.  [default: its share of cores]")
@click.option("--overwrite", is_flag=True, help="Replace files in OUT that this model did not write.")
@takes_json
def batch(
    opening: Opening,
    sources: Sequence[str],
    out: str,
    workers: int | None,
    scheduler: str | None,
    picturing: Picturing,
    device: str,
    backend: str,
    precision: str,
    threads: int | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Run a model on many files, with a result file for each.

    INPUTS is a folder or a glob of .npy or .npz files, or of pictures. A second run does only what is left. A bad
    input is named and does not stop the rest, but makes the exit status 1.

    \b
    Examples:
      newir batch det.tar images/ results/
      newir batch det.tar 'images/**/*.npy' results/ --workers 4
      newir batch /data/det.tar /data/images /data/results --scheduler tcp://head:8786
    """
    from newir.batch import Task, run
    from newir.batch.inputs import find_files

    context = click.get_current_context()
    options = CompileOptions(backend=backend, precision=precision, threads=threads)
    plugins = context.find_root().params["plugins"]
    task = Task(device=device, options=options, plugins=plugins, pictures=picturing.reader(opening), **vars(opening))
    picturing.describe_first(task._pictures, find_files(sources, os.path.abspath(out))[1], task.inputs)
    report = run(task, sources, out, workers=workers, scheduler=scheduler, overwrite=overwrite, progress=True)
    if as_json:
        echo_json(report)
    else:
        counts = f"{report.done:,} done, {report.skipped:,} done before, {len(report.failed):,} failed"
        say(f"{counts}, in {duration(report.seconds)}. The results are in {out}.")
    context.exit(1 if report.failed else 0)
