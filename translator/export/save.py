"""Write a model's files, whole or not at all."""

from __future__ import annotations

import filecmp
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from newir.ir.core import Program
from newir.ir.types import Array, TensorType
from newir.support.errors import ModelFileError
from newir.support.writing import successor
from newir.translator.export.emit import to_legacy
from newir.translator.export.replacing import replacing
from newir.translator.files.params import serialize_params
from newir.translator.legacy.program_desc import serialize_program_desc


def prefix_of(path: str | os.PathLike[str]) -> Path:
    """The part that a model's files share."""
    if not isinstance(path, (str, os.PathLike)):
        raise ModelFileError(f"the path must be a string or a Path, got {type(path).__name__}")
    prefix = Path(text := os.fspath(path))
    if os.path.basename(text) in ("", ".", "..") or prefix.is_dir():
        raise ModelFileError(
            f"{text!r} is a folder; give the start of the files' names, as in {str(prefix / 'model')!r}"
        )
    if prefix.suffix == ".json":
        raise ModelFileError(f"newir writes .pdmodel and .pdiparams, not JSON; leave .json out of {text!r}")
    return prefix.with_suffix("") if prefix.suffix in (".pdmodel", ".pdiparams") else prefix


def save_program(program: Program, parameters: Mapping[str, Array], path: str | os.PathLike[str]) -> list[Path]:
    """`parameters` has a value for each of `parameter_names(program)`. Returns the files written."""
    prefix = prefix_of(path)
    legacy = to_legacy(program, {name: TensorType(array.dtype, array.shape) for name, array in parameters.items()})
    records = (serialize_params([parameters[name]]) for name in legacy.stored)
    return write_files(prefix, serialize_program_desc(legacy), {".pdiparams": records if legacy.stored else None})


def write_files(prefix: Path, graph: bytes, weights: Mapping[str, Iterable[bytes] | None]) -> list[Path]:
    """Write the .pdmodel, and a file for each suffix in `weights`. An older file is removed where that has None."""
    contents = {Path(f"{prefix}{suffix}"): chunks for suffix, chunks in {".pdmodel": [graph], **weights}.items()}
    try:
        if folders := [target for target in contents if target.is_dir()]:
            raise ModelFileError(f"cannot write {folders[0]}: it is a folder")
        with replacing(list(contents)) as staged:
            for target, chunks in contents.items():
                if chunks is not None:
                    with successor(target, staged[target]) as file:
                        file.writelines(chunks)
            _spare_json(prefix, dict(list(staged.items())[1:]))
    except OSError as error:
        raise ModelFileError(f"cannot write {prefix}.pdmodel: {error.strerror or error}") from error
    return [target for target, chunks in contents.items() if chunks is not None]


def _spare_json(prefix: Path, staged: Mapping[Path, Path]) -> None:
    """Paddle 3's graph of the same name shares the weights."""
    if not (json := Path(f"{prefix}.json")).is_file():
        return
    for target, new in staged.items():
        if target.is_file() and not (new.exists() and filecmp.cmp(target, new, shallow=False)):
            raise ModelFileError(f"saving would change {target}, which belongs to {json}; choose another name")
