"""`newir quantize`."""

from __future__ import annotations

from collections.abc import Sequence

import click

from newir.cli.options import Opening, Picturing, takes_json, takes_model, takes_pictures, takes_threads
from newir.executor.device import DEFAULT_DEVICE
from newir.executor.options import CompileOptions
from newir.tools.terminal import duration, echo_json, heading, say, size, table


@click.command()
@takes_model
@click.argument("samples", metavar="SAMPLES...", nargs=-1, required=True)
@click.argument("out", metavar="OUT")
@click.option(
    "--max-error",
    type=click.FloatRange(0, min_open=True),
    metavar="E",
    help="The mean over held-out samples, by norm and relative to the float model's outputs.  [default: 0.02]",
)
@takes_pictures
@takes_threads
@takes_json
def quantize(
    opening: Opening,
    samples: Sequence[str],
    out: str,
    max_error: float | None,
    picturing: Picturing,
    threads: int | None,
    as_json: bool,
) -> None:
    """Quantise a model to int8, and write OUT.pdmodel and OUT.pdiparams.

    SAMPLES is a folder or a glob of at least 8 real inputs, as `newir batch` takes them. A quarter are held out, to
    measure the error. The layers that do the most harm stay in float32, until it is within --max-error.

    \b
    Examples:
      newir quantize inference.pdmodel samples/ int8/inference
      newir quantize det.tar 'samples/*.npy' det_int8 --max-error 0.05
    """
    from newir import quantizing
    from newir.batch.inputs import find_files

    model = opening.load(DEFAULT_DEVICE, CompileOptions(threads=threads))
    pictures = picturing.reader(opening)
    picturing.describe_first(pictures, find_files(samples)[1], model.inputs)
    limit = {} if max_error is None else {"max_error": max_error}
    report = quantizing.quantize(model, samples, out, pictures=pictures, progress=True, **limit)
    if as_json:
        echo_json(report)
        return
    kept = sorted((layer for layer in report.layers if not layer.is_quantized), key=lambda layer: -layer.harm)
    say(f"Calibrated on {report.calibrated_on:,} samples, and measured on {report.held_out:,} others.")
    say(f"{len(report.layers) - len(kept):,} of {len(report.layers):,} layers are in int8.")
    if kept:
        heading("Kept in float32")
        table(["layer", ">error if it alone were in int8"], [(layer.name, f"{layer.harm:.2%}") for layer in kept])
    say()
    errors = f"{report.error:.2%}, and at worst {report.worst_error:.2%}"
    rows = [("before", "-", report.before), ("after", errors, report.after)]
    table(
        ["", ">error", ">weights", ">time"],
        [(when, error, size(figures.bytes), duration(figures.seconds)) for when, error, figures in rows],
    )
    say()
    say(f"Wrote {' and '.join(report.files)}.")
