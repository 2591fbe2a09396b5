"""Open a model: its graph and its parameters, from what a user gives.

Each rarer format has a module that is imported only when a file needs it, to keep start-up short.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from newir.support.errors import ModelFileError, OptionError
from newir.support.limits import enough_memory
from newir.translator.files.formats import Format, identify
from newir.translator.files.layouts import layout_at, layout_of
from newir.translator.files.params import StoredTensor
from newir.translator.files.sources import BytesSource, FileSource, Source
from newir.translator.legacy.model import open_legacy
from newir.translator.saved import SavedModel

#: A path, or the contents of a file.
File: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview


class TrustedPath(str):
    """The path of a file that the user vouches for. If that is a compiled model, the IR in it is opened."""


def is_trusted_compiled(file: File) -> bool:
    return (
        isinstance(file, TrustedPath) and os.path.isfile(file) and identify(FileSource(Path(file))) is Format.COMPILED
    )


@enough_memory()
def open_model(
    model: File, params: File | None = None, outputs: Sequence[str] | None = None, *, needs_params: bool = True
) -> SavedModel:
    """Read a model's graph, and find its parameters.

    params:       the params file, where it cannot be found from `model`.
    outputs:      replaces the graph's own.
    needs_params: if false, a graph with no params file opens too, to be looked at. Reading a parameter then raises.
    """
    if is_trusted_compiled(model):
        from newir.translator.embedded_source import open_source

        if params is not None:
            raise OptionError(f"{model!s} is compiled, and holds its own parameters")
        saved = open_source(Path(str(model)))
        return saved if outputs is None else saved.with_outputs(outputs)
    if isinstance(model, (str, os.PathLike)):
        layout = layout_at(Path(model))
    else:
        layout = layout_of(source_of(model, "the model"))
    layout = replace(layout, needs_params=needs_params)
    form = identify(layout.graph)
    lender = _parameters_of_model(params) if form is Format.IR_TEXT and params is not None else None
    if params is not None and lender is None:
        layout = replace(layout, weights=source_of(params, "the params"))
    if form is Format.IR_TEXT:
        from newir.translator.ir_text import open_text

        return open_text(layout, outputs, lender)
    if form is Format.PIR_JSON:
        from newir.translator.pir.model import open_pir

        return open_pir(layout, outputs)
    return open_legacy(layout, outputs)


def _parameters_of_model(file: File) -> dict[str, StoredTensor] | None:
    """The parameters by name of the model that IR text was dumped from. None if `file` is a params file alone.

    A params file has no names, so only its own graph can find those that an edit of the text has left.
    """
    try:
        return open_model(file).parameters
    except ModelFileError:
        if isinstance(file, (str, os.PathLike)) and not Path(file).is_file():
            raise
        return None


def source_of(file: File, role: str) -> Source:
    if isinstance(file, (bytes, bytearray, memoryview)):
        return BytesSource(f"{role} in memory", bytes(file))
    if not isinstance(file, (str, os.PathLike)):
        raise ModelFileError(f"{role} must be given as a path or as bytes, got {type(file).__name__}")
    return FileSource(Path(file))
