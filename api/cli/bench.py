"""`newir bench`."""

from __future__ import annotations

import dataclasses
import time

import click

from newir.cli.options import (
    Feeding,
    Opening,
    takes_backend,
    takes_device,
    takes_feed,
    takes_json,
    takes_model,
    takes_precision,
    takes_threads,
)
from newir.executor.options import MODES, CompileOptions
from newir.executor.runtime.feeds import describe
from newir.tools.terminal import duration, echo_json, size, table
from newir.tools.timing import time_calls


@click.command()
@takes_model
@takes_feed
@takes_device
@takes_backend
@takes_precision
@takes_threads
@click.option("--mode", type=click.Choice(MODES), default="default", show_default=True)
@click.option(
    "--seconds", type=click.FloatRange(0, 86400), default=3.0, show_default=True, help="How long to keep calling."
)
@takes_json
def bench(
    opening: Opening,
    feeding: Feeding,
    device: str,
    backend: str,
    precision: str,
    threads: int | None,
    mode: str,
    seconds: float,
    as_json: bool,
) -> None:
    """Measure a model's latency, throughput and memory.

    Inputs that are not given are made up.

    \b
    Example:
      newir bench det.tar --shape x=1,3,640,640 --threads 2
    """
    started = time.perf_counter()
    options = CompileOptions(backend=backend, precision=precision, mode=mode, threads=threads)
    model = opening.load_to_run(device, options, new_ir=None)
    loading = time.perf_counter() - started
    feed = dataclasses.replace(feeding, random=True).feed(model, opening)
    timing = time_calls(lambda: model.run(feed), seconds)
    if as_json:
        echo_json({"load_s": loading, **dataclasses.asdict(timing)})
        return
    names = {0: "fastest", 100: "slowest"}
    rows = [
        *(("input", f"{name} {describe(array.dtype, array.shape)}") for name, array in feed.items()),
        ("load", duration(loading)),
        ("first call", duration(timing.first_call_s)),
        *((names.get(percent, f"p{percent}"), duration(value)) for percent, value in timing.latency_s.items()),
        ("throughput", f"{timing.calls_per_s:,.1f} calls a second, over {timing.calls:,}"),
        ("peak memory", "not known" if timing.peak_bytes is None else f"{size(timing.peak_bytes)}, the whole process"),
    ]
    table(["", ""], rows)
