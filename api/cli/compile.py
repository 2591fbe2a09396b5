"""`newir compile`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import click

from newir.cli.options import Opening, takes_model, takes_precision
from newir.executor.options import CompileOptions
from newir.executor.runtime.store import ParameterStore
from newir.tools.terminal import say, size


@click.command("compile")
@takes_model
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False, path_type=Path), help="FILE.newir.")
@click.option(
    "--cpu",
    multiple=True,
    metavar="CLASS,...",
    help="avx512, avx2, sse2 or neon, with any extensions, as in avx512+vnni.  [default: this machine's]",
)
@click.option("--system", multiple=True, metavar="NAME,...", help="linux, windows or macos.  [default: this one]")
@takes_precision
def compile_(opening: Opening, output: Path, cpu: Sequence[str], system: Sequence[str], precision: str) -> None:
    """Compile a model ahead of time, into one file that starts at once and needs no LLVM.

    newir.load_compiled opens the file. It works at every input size that the model declares.

    \b
    Examples:
      newir compile det.tar -o det.newir
      newir compile det.tar -o det.newir --cpu avx512,avx2,sse2 --system linux,windows
    """
    from newir.compiled.writing import write_compiled

    if not opening.is_compiled:  # that one may be brought up to date in place
        opening.spare(output)
    saved = opening.open()
    options = CompileOptions(precision=precision)
    builds = write_compiled(output, saved.to_ir(), ParameterStore(saved.parameters), options, cpu, system)
    held = ", ".join(f"{build.cpu} on {build.system}" for build in builds)
    say(f"Wrote {output} ({size(output.stat().st_size)}), for {held}.")
