"""The `newir` command."""

from __future__ import annotations

import runpy
import time
import warnings
from collections.abc import Sequence
from itertools import starmap
from pathlib import Path
from typing import Any

import click
import numpy as np

from newir.cli.batch import batch
from newir.cli.bench import bench
from newir.cli.compile import compile_
from newir.cli.debug import COMMANDS
from newir.cli.inspection import inspect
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
from newir.cli.quantize import quantize
from newir.cli.selftest import selftest
from newir.executor.options import CompileOptions
from newir.executor.runtime.feeds import describe
from newir.ir.types import Array
from newir.release import VERSION
from newir.support.errors import Error, FeedError, OptionError
from newir.support.flags import CHECK_NAN, flag, flags_guard
from newir.support.writing import whole_file
from newir.tools.arrays import name_and_type, named, write_outputs
from newir.tools.terminal import duration, echo_json, escape_unencodable, heading, lines, say, size, table

_STATISTICS = "min", "mean", "max"
#: OUT is the start of two names, but one that ends like this is meant as a file of another format.
_OTHER_FORMATS = (
    *(".onnx", ".nb", ".tflite", ".pb", ".pt", ".pth", ".h5", ".safetensors", ".mlmodel", ".engine", ".trt", ".xml"),
    *(".ir", ".npz", ".pdparams", ".tar", ".tgz", ".gz", ".zip"),
)


class _Group(click.Group):
    def main(self, *args: Any, **settings: Any) -> Any:
        """On Windows click would expand globs, and `batch` would not see the folder that they start from."""
        return super().main(*args, **{**settings, "windows_expand_args": False})

    def invoke(self, ctx: click.Context) -> Any:
        """Run a command. An error that a user can cause is reported in a few lines, with no traceback."""
        escape_unencodable()
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_: click.echo(lines(f"Warning: {message}"), err=True)
                return super().invoke(ctx)
        except BrokenPipeError:  # click ends quietly
            raise
        except (Error, OSError, MemoryError) as error:
            names_python_argument = isinstance(error, FeedError) and "shapes=" in str(error)
            hint = "\nHere, that is --shape NAME=SIZES." if names_python_argument else ""
            raise click.ClickException(lines(str(error) or "out of memory") + hint) from error


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(VERSION)
@click.option(
    "--plugin",
    "plugins",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="Run this Python file first, to add ops.",
)
def main(plugins: Sequence[str]) -> None:
    """Run PaddlePaddle models without Paddle.

    A MODEL is a graph or params file, their common prefix, a folder, or a tar or zip archive.

    \b
    Examples:
      newir demo
      newir run inference.pdmodel -i x=in.npy -o out.npz
    """
    for plugin in plugins:
        runpy.run_path(plugin)


for _command in COMMANDS:
    main.add_command(_command)
main.add_command(batch)
main.add_command(bench)
main.add_command(compile_)
main.add_command(inspect)
main.add_command(quantize)
main.add_command(selftest)


@main.command()
@takes_model
@takes_feed
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Save the outputs to this .npz.")
@takes_device
@takes_backend
@takes_precision
@takes_threads
@click.option(
    "--new-ir/--no-new-ir", default=None, help="The executor.  [default: as FLAGS_enable_new_ir_in_executor says]"
)
@click.option("--check-nan", is_flag=True, help="Stop at the first op that gives a NaN or an infinity.")
@click.option("--timeout", type=float, metavar="SECONDS", help="Stop a run that takes longer.")
@takes_json
def run(
    opening: Opening,
    feeding: Feeding,
    output: Path | None,
    device: str,
    backend: str,
    precision: str,
    threads: int | None,
    new_ir: bool | None,
    check_nan: bool,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Run a model once, and summarise its outputs.

    \b
    Examples:
      newir run inference.pdmodel -i x=in.npy -o out.npz
      newir run det.tar -i x=page.png --resize 640,640 --mean 0.5 --std 0.5
      newir run det.tar --random --shape x=1,3,640,640 --device gpu
    """
    opening.spare(output)
    started = time.perf_counter()
    options = CompileOptions(backend=backend, precision=precision, threads=threads)
    check_nan = check_nan or flag(CHECK_NAN)
    model = opening.load(device, options, new_ir) if check_nan else opening.load_to_run(device, options, new_ir)
    loading = time.perf_counter() - started
    feed = feeding.feed(model, opening)
    check_nan = check_nan or flag(CHECK_NAN)
    started = time.perf_counter()
    with flags_guard({CHECK_NAN: check_nan}):
        results = list(named(model.outputs, model.run(feed, timeout=timeout)))
    running = time.perf_counter() - started
    if output:
        with whole_file(output) as file:
            write_outputs(file, results)

    summaries = {"input": [*starmap(_summary, feed.items())], "output": [*starmap(_summary, results)]}
    if as_json:
        echo_json({"inputs": summaries["input"], "outputs": summaries["output"], "load_s": loading, "run_s": running})
        return
    rows = [(role, *_cells(each)) for role, group in summaries.items() for each in group]
    table(["", "name", "type", ">min", ">mean", ">max", ""], rows)
    how = f"{backend} backend" if model.executor == "new_ir" else "legacy executor"
    how = "op by op, with no NaN or infinity" if check_nan else how
    say(f"Loaded in {duration(loading)}; the first run took {duration(running)} ({how}, {model.device}).")
    if output:
        say(f"Wrote {output}.")


def _summary(name: str, array: Array) -> dict[str, Any]:
    """A tensor's name, type, and the statistics of its finite elements."""
    values = np.abs(array) if array.dtype.kind == "c" else array
    finite = values[np.isfinite(values)].astype("float64")
    with np.errstate(all="ignore"):
        statistics = {key: getattr(finite, key)() if finite.size else None for key in _STATISTICS}
    return name_and_type(name, array) | statistics | {"not_finite": array.size - finite.size}


def _cells(summary: dict[str, Any]) -> list[str]:
    numbers = ["" if summary[key] is None else f"{summary[key]:.6g}" for key in _STATISTICS]
    note = f"{summary['not_finite']} NaN or infinite" if summary["not_finite"] else ""
    return [summary["name"], describe(np.dtype(summary["dtype"]), summary["shape"]), *numbers, note]


@main.command()
@takes_model
@click.argument("out", metavar="OUT")
def convert(opening: Opening, out: str) -> None:
    """Write a model as OUT.pdmodel and OUT.pdiparams, which Paddle 2.6 runs.

    \b
    Examples:
      newir convert inference.json out/model
      newir convert det.tar out/head --outputs conv2d_3.tmp_0 --shape x=1,3,320,320
    """
    from newir.translator.export.emit import parameter_names
    from newir.translator.export.save import save_program

    if (suffix := Path(out).suffix.lower()) in _OTHER_FORMATS:
        hint = "; paddle2onnx makes ONNX from those" if suffix == ".onnx" else ""
        raise OptionError(f"convert writes .pdmodel and .pdiparams, not {suffix}{hint}. Leave {suffix} out of {out!r}")
    saved = opening.open()
    program = saved.to_ir()
    for file in save_program(program, {name: saved.parameters[name]() for name in parameter_names(program)}, out):
        say(f"Wrote {file} ({size(file.stat().st_size)}).")


@main.command()
def demo() -> None:
    """Take a small trained classifier through every stage.

    \b
    Example:
      newir demo
    """
    from newir.demo.tour import tour

    tour()


@main.command()
@click.argument("word", default="")
@click.option("--markdown", is_flag=True, help="Print the page docs/ops.md.")
@takes_json
def ops(word: str, markdown: bool, as_json: bool) -> None:
    """List the supported ops, or those with WORD in their names.

    \b
    Example:
      newir ops interp
    """
    from newir.cli import catalog
    from newir.translator.pir.translate import supported_ops

    if markdown:
        click.echo(catalog.markdown(), nl=False)
        return
    sections = {
        "In a .pdmodel": [(name, to and f"is {to}") for name, to in catalog.legacy_ops().items() if word in name],
        "In Paddle 3's JSON": [(name, "") for name in supported_ops() if word in name],
        "In the IR": [(catalog.signature(each), "") for each in catalog.ir_ops() if word in each.name],
    }
    if not any(sections.values()):
        raise click.ClickException(f"no supported op has {word!r} in its name")
    if as_json:
        echo_json({key: [name for name, _ in rows] for key, rows in zip(("legacy", "json", "ir"), sections.values())})
        return
    for title, rows in sections.items():
        heading(title)
        for name, note in rows:
            say(f"  {name:<32} {note}".rstrip())
