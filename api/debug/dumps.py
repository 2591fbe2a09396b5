"""A model as text, and what each pass does to it."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

from newir.debug.running import require_model
from newir.debug.stages import ELIDE_ABOVE, stage_text
from newir.executor.compiler.fusion.bfloat16 import use_bfloat16
from newir.executor.compiler.pipeline import backend_with, passes_for
from newir.executor.options import CompileOptions
from newir.executor.runtime.store import ParameterStore
from newir.ir.core import Program
from newir.ir.parser import parse_program
from newir.ir.passes.manager import Pass, PassManager
from newir.ir.printer import Printer
from newir.model import Model
from newir.support.errors import OptionError
from newir.support.writing import write_text

_LOWER = "lower"


def dump(model: Model, stage: str = "ir", *, full: bool = False, locations: bool = False) -> str:
    """The program at one stage: legacy, ir, optimized or kernel.

    full:      print large constants too, so that the text parses back.
    locations: say which op of the file each op came from, and which line of the author's code.
    """
    require_model(model)
    return stage_text(model._saved, stage, model.options, None if full else ELIDE_ABOVE, locations, model.device)


def dump_passes(
    model: Model, folder: str | os.PathLike[str] | None = None, *, full: bool = False, locations: bool = False
) -> str:
    """What each pass changed, as a unified diff. `folder` gets the whole program after each, in numbered files."""
    require_model(model)
    texts = pass_texts(model.program, model.options, model.device, full, locations, model._store)
    if folder is not None:
        write_texts(Path(folder), texts)
    return "".join(changes(texts))


def pass_texts(
    program: Program, options: CompileOptions, device: str, full: bool, locations: bool, parameters: ParameterStore
) -> dict[str, str]:
    """The text of the program after each pass, by the name of the file that it is written to."""
    printer = Printer(None if full else ELIDE_ABOVE, locations)
    texts: dict[str, str] = {}

    def keep(first: str, each: Pass | None, program: Program) -> None:
        texts[f"{len(texts):02}-{each.__name__ if each else first}.ir"] = printer.program(program)

    backend = backend_with(options, device)
    optimized = PassManager(passes_for(options, device, parameters), True, partial(keep, "input")).run(program)
    PassManager(backend.scheduling, True, partial(keep, _LOWER)).edit(backend.lower(optimized))
    return texts


def write_texts(folder: Path, texts: Mapping[str, str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        write_text(folder / name, text)


def changes(texts: Mapping[str, str]) -> Iterator[str]:
    """The lines of a unified diff for each pass. Lowering changes every line, so it is left out."""
    for (old_name, old), (name, new) in pairwise(texts.items()):
        if not name.endswith(f"-{_LOWER}.ir"):
            yield from difflib.unified_diff(old.splitlines(True), new.splitlines(True), old_name, name, n=0)


def opt(program: str | Program, passes: Sequence[str]) -> Program:
    """Run the named passes on IR text or on a copy of a program, and verify it after each."""
    options = CompileOptions()
    known = {each.__name__: each for each in (*passes_for(options), use_bfloat16, *backend_with(options).scheduling)}
    if isinstance(passes, str):
        raise OptionError(f"passes must be a list of names, got {passes!r}")
    if unknown := [repr(name) for name in passes if name not in known]:
        raise OptionError(f"there is no pass {' or '.join(unknown)}; the passes are {', '.join(known)}")
    parsed = parse_program(program) if isinstance(program, str) else program
    return PassManager([known[name] for name in passes], verify_each=True).run(parsed)
