"""The commands that look inside a model. Each imports its tool when it runs, so that the others start quickly."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import click

from newir.cli.options import (
    Feeding,
    Opening,
    parse_names,
    takes_backend,
    takes_device,
    takes_feed,
    takes_json,
    takes_model,
    takes_precision,
    takes_threads,
)
from newir.debug.stages import ELIDE_ABOVE, STAGES, stage_text
from newir.executor.device import DEFAULT_DEVICE, place_for
from newir.executor.options import CompileOptions
from newir.executor.runtime.store import ParameterStore
from newir.model import Model
from newir.support.errors import OptionError
from newir.tools.terminal import echo_diff, echo_ir, echo_json, lines, say

_FILE = click.Path(dir_okay=False, path_type=Path)
#: What `diff --against` changes in the options of the second run.
_WAYS: dict[str, dict[str, Any]] = {
    "reference": {"backend": "reference"},
    "no-passes": {"enabled": False},
    "legacy": {},
    "cpu": {},
    "float32": {},
}


@click.command()
@takes_model
@click.option("--stage", type=click.Choice(list(STAGES)), help="How far to take it.  [default: ir]")
@click.option("--full", is_flag=True, help="Print large constants too, so that the IR parses back.")
@click.option("--locations", is_flag=True, help="Say which op of the file, and line of its author, each op came from.")
@click.option(
    "--after-each-pass",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write the program after each pass to numbered files.",
)
@click.option("--diff", "show_diff", is_flag=True, help="Show what each pass changed.")
@takes_device
@takes_backend
@takes_precision
def dump(
    opening: Opening,
    stage: str | None,
    full: bool,
    locations: bool,
    folder: Path | None,
    show_diff: bool,
    device: str,
    backend: str,
    precision: str,
) -> None:
    """Print a model's program at one stage, or pass by pass.

    The stages are Paddle's own program, the IR as translated, the IR after the passes, and the kernels chosen.
    A program for a GPU can be printed on a machine that has none.

    \b
    Examples:
      newir dump inference.pdmodel --stage kernel | less -S
      newir dump inference.pdmodel --after-each-pass passes
    """
    if stage and (folder or show_diff):
        raise click.UsageError("--after-each-pass and --diff go through all the stages, so they take no --stage")
    saved = opening.open()
    options = CompileOptions(backend=backend, precision=precision)
    place = place_for(device)
    if not (folder or show_diff):
        echo_ir(stage_text(saved, stage or "ir", options, None if full else ELIDE_ABOVE, locations, place))
        return
    from newir.debug.dumps import changes, pass_texts, write_texts

    texts = pass_texts(saved.to_ir(), options, place, full, locations, ParameterStore(saved.parameters))
    if folder:
        write_texts(folder, texts)
        say(f"Wrote {len(texts)} files to {folder}.", err=show_diff)
    if show_diff:
        echo_diff("".join(changes(texts)))


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option("--passes", multiple=True, metavar="NAME,...", callback=parse_names, help="Run these, in this order.")
def opt(file: BinaryIO, passes: list[str] | None) -> None:
    """Parse and verify IR text, run passes on it, and print it.

    FILE is text as `newir dump --full` writes it, or - for standard input.

    \b
    Example:
      newir opt model.ir --passes canonicalize,dce
    """
    from newir import debug
    from newir.translator.files.sources import BytesSource
    from newir.translator.ir_text import read_program

    program = read_program(BytesSource(getattr(file, "name", "-"), file.read()))
    echo_ir(str(debug.opt(program, passes or [])))


def _parse_against(ctx: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    if text is None or text in _WAYS or text.lower().endswith((".npz", ".npy")) or Path(text).is_file():
        return text
    raise click.BadParameter(f"expected one of {', '.join(_WAYS)}, or a .npz file, got {text!r}")


@click.command()
@takes_model
@click.argument("other", required=False)
@click.option(
    "--against",
    metavar=f"{'|'.join(_WAYS)}|FILE.npz",
    callback=_parse_against,
    help="How the second runs: on NumPy, on NumPy with no passes, on the legacy executor, on the CPU, or in float32 "
    "while the first is in a narrow type. Or a file of tensors "
    "saved from Paddle.  [default: for one model, reference, or cpu if it is on a GPU; as the first for two]",
)
@takes_feed
@click.option("--rtol", type=click.FloatRange(0), help="Of a tensor's largest magnitude.  [default: 1e-3]")
@click.option("--atol", type=click.FloatRange(0), help="Added to that.  [default: 1e-5]")
@click.option("--all", "every", is_flag=True, help="List every tensor, not only those where the error doubles.")
@takes_device
@takes_precision
@takes_threads
@takes_json
def diff(
    opening: Opening,
    other: str | None,
    against: str | None,
    feeding: Feeding,
    every: bool,
    device: str,
    precision: str,
    threads: int | None,
    as_json: bool,
    **tolerances: float | None,
) -> None:
    """Find the first tensor at which a model differs from another run, model or file.

    It exits with 1 if there is one. A file for --against holds outputs or inner tensors by name, and may hold the
    inputs too.

    \b
    Examples:
      newir diff inference.pdmodel -i x=in.npy --against paddle.npz
      newir diff inference.pdmodel --random --against legacy
      newir diff inference.pdmodel --random --device gpu
      newir diff inference.pdmodel -i x=in.npy --against float32
      newir diff old.pdmodel new.pdmodel -i x=in.npy
    """
    from newir import debug
    from newir.debug.precision import low_and_float32
    from newir.debug.saved_tensors import inputs_among, read_saved

    is_file = against is not None and against not in _WAYS
    if is_file and other:
        raise click.UsageError("compare with a second model or with a file of tensors, not with both")
    model = opening.load(device, CompileOptions(precision=precision, threads=threads))
    given = {name: value for name, value in tolerances.items() if value is not None}
    if against and is_file:
        saved = read_saved(against)
        result = debug.diff(model, saved, feeding.feed(model, opening, inputs_among(saved, model)), **given)
    elif against == "float32":
        second_model = _baseline(replace(opening, path=other, params=None), against, model) if other else None
        low, exact = low_and_float32(model, second_model)
        result = debug.diff(low, exact, feeding.feed(model, opening), **given)
    else:
        second = replace(opening, path=other, params=None) if other else opening
        way = against or (None if other else "reference" if model.device == DEFAULT_DEVICE else "cpu")
        result = debug.diff(model, _baseline(second, way, model), feeding.feed(model, opening), **given)
    if as_json:
        echo_json(
            {"first": result.first, "tensors": result.tensors, "outputs": result.outputs, "unsaved": result.unsaved}
        )
    else:
        click.echo(lines(result.text(every)))
    if result.first:
        sys.exit(1)


def _baseline(opening: Opening, way: str | None, first: Model) -> Model:
    """The second model of a comparison. It runs as the first does, but for what `way` changes; any way is float32."""
    if way == "legacy" and opening.open().legacy is None:
        raise OptionError(f"{opening.path} has no legacy form for the legacy executor to run; try --against no-passes")
    options = replace(first.options, **{"precision": "float32", **_WAYS[way]}) if way else first.options
    return opening.load("cpu" if way == "cpu" else first.device, options, way != "legacy")


@click.command()
@takes_model
@takes_feed
@click.option("--runs", type=click.IntRange(1), default=10, show_default=True, metavar="N", help="How many to time.")
@click.option("--top", type=click.IntRange(0), default=15, show_default=True, metavar="N", help="Rows; 0 is all.")
@click.option("--trace", type=_FILE, help="Write a Chrome trace, which Perfetto opens, to this .json.")
@takes_device
@takes_backend
@takes_precision
@takes_threads
@takes_json
def profile(
    opening: Opening,
    feeding: Feeding,
    runs: int,
    top: int,
    trace: Path | None,
    device: str,
    backend: str,
    precision: str,
    threads: int | None,
    as_json: bool,
) -> None:
    """Time each kernel of a run, and measure its memory.

    \b
    Example:
      newir profile det.tar --random --shape x=1,3,640,640 --trace trace.json
    """
    from newir import debug

    opening.spare(trace)
    model = opening.load(device, CompileOptions(backend=backend, precision=precision, threads=threads))
    result = debug.profile(model, feeding.feed(model, opening), runs=runs)
    if as_json:
        echo_json({name: getattr(result, name) for name in ("seconds", "peak_bytes", "weight_bytes", "kernels")})
    else:
        click.echo(lines(result.text(top or None)))
    if trace:
        result.save_trace(trace)
        say(f"Wrote {trace}.", err=as_json)


@click.command()
@takes_model
@click.option("-o", "--output", type=_FILE, help="Write it to this file, and not to standard output.")
@click.option("--format", "form", type=click.Choice(["html", "dot"]), help="[default: dot for a .dot file, else html]")
@takes_feed
@takes_device
@takes_backend
@takes_precision
@takes_threads
def view(
    opening: Opening,
    output: Path | None,
    form: str | None,
    feeding: Feeding,
    device: str,
    backend: str,
    precision: str,
    threads: int | None,
) -> None:
    """Draw a model, as one HTML page that works offline.

    With inputs, the model is run too: the page then has the real shapes, and colours the fused ops by their time.

    \b
    Examples:
      newir view inference.pdmodel -o model.html
      newir view det.tar -i x=page.png -o model.html
    """
    from newir import debug

    form = form or ("dot" if output and output.suffix == ".dot" else "html")
    if form == "html" and not output and sys.stdout.isatty():
        raise click.UsageError("name the page to write, as in -o model.html")
    opening.spare(output)
    model = opening.load(device, CompileOptions(backend=backend, precision=precision, threads=threads))
    if feeding.files or feeding.random:
        with redirect_stdout(sys.stdout if output else sys.stderr):
            feed = feeding.feed(model, opening)
    else:
        feeding.require_unused()
        feed = None
    text = debug.view(model, output, format=form, feed=feed)
    if output:
        say(f"Wrote {output}.")
    else:
        click.echo(text.encode(), nl=False)


COMMANDS = (dump, opt, diff, profile, view)
