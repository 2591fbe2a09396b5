"""Programs and their parameters, to files and back. The values come from the global scope, and go to it."""

from __future__ import annotations

import os
import pickle
from pathlib import Path
from typing import TypeAlias

from newir.ir.types import TensorType
from newir.static.executor import Executor
from newir.static.program import Program, Variable, Variables, names_in, require_program
from newir.static.scope import global_scope
from newir.support.errors import ModelFileError, OptionError
from newir.translator.export.emit import to_legacy
from newir.translator.export.save import prefix_of, save_program, write_files
from newir.translator.files.layouts import layout_at
from newir.translator.files.params import StoredTensor, require_match
from newir.translator.files.pickles import read_weights
from newir.translator.files.sources import FileSource, read
from newir.translator.legacy.program_desc import serialize_program_desc
from newir.translator.legacy.prune import is_checkpoint, prune
from newir.translator.legacy.static import required_inputs, used_state, with_boundary, without_sources
from newir.translator.opening import open_model
from newir.translator.translate import input_ops, output_ops, translate

FilePath: TypeAlias = str | os.PathLike[str]


def _path(path: FilePath) -> Path:
    if not isinstance(path, (str, os.PathLike)):
        raise ModelFileError(f"the path must be a string or a Path, got {type(path).__name__}")
    return Path(path)


def load_inference_model(
    path_prefix: FilePath,
    executor: Executor | None = None,
    *,
    model_filename: str | None = None,
    params_filename: str | None = None,
) -> tuple[Program, list[str], list[Variable]]:
    """The program, its inputs' names and its outputs. Any layout will do; Paddle 3's JSON is converted."""
    folder = _path(path_prefix)
    path = folder / model_filename if model_filename else folder
    saved = open_model(path, folder / params_filename if params_filename else None)
    if saved.legacy is None:
        graph = serialize_program_desc(to_legacy(saved.to_ir(), saved.parameter_types))
    else:
        graph = read(layout_at(path).graph)
    program = Program()._read(graph, saved.name)
    if is_checkpoint(legacy := program._legacy):
        raise ModelFileError(f"{saved.name} is a checkpoint: read it with Program.parse_from_string and static.load")
    global_scope()._store.update({name: saved.parameters[name]() for name in legacy.stored if name in saved.parameters})
    feeds = dict.fromkeys(name for op in input_ops(legacy) for name in op.writes)
    return program, list(feeds), [program.global_block().var(name) for op in output_ops(legacy) for name in op.reads]


def save_inference_model(
    path_prefix: FilePath,
    feed_vars: Variables,
    fetch_vars: Variables,
    executor: Executor | None = None,
    *,
    program: Program | None = None,
) -> None:
    """Write what computes `fetch_vars` from `feed_vars`, in test mode. The default program is the variables' own."""
    first = next(iter(fetch_vars), None) if isinstance(fetch_vars, (list, tuple)) else fetch_vars
    program = require_program(first.block.program if program is None and isinstance(first, Variable) else program)
    feeds = names_in(program, feed_vars)
    fetches = names_in(program, fetch_vars)
    if not fetches:
        raise OptionError("fetch_vars must name at least one variable")
    forward = without_sources(program.clone(for_test=True)._legacy, feeds)
    legacy = prune(with_boundary(forward, feeds, fetches), fetches)
    if missing := [repr(name) for name in required_inputs(legacy) if name not in feeds]:
        raise OptionError(f"fetch_vars also need {' and '.join(missing)}, which feed_vars lacks")
    values = global_scope()._values(used_state(legacy))
    types = {name: TensorType(value.dtype, value.shape) for name, value in values.items()}
    save_program(translate(legacy, types), values, path_prefix)


def save(program: Program, model_path: FilePath, protocol: int = 4) -> None:
    """Write a checkpoint: the whole program, .pdparams for its forward part, and .pdopt for the optimiser."""
    if protocol not in (2, 3, 4):
        raise OptionError(f"protocol must be 2, 3 or 4, got {protocol!r}")
    values = global_scope()._values(used_state(require_program(program)._legacy))
    forward = set(used_state(program.clone(for_test=True)._legacy))
    pickles = {
        suffix: [pickle.dumps({n: v for n, v in values.items() if (n in forward) == is_forward}, protocol)]
        for suffix, is_forward in ((".pdparams", True), (".pdopt", False))
    }
    # An older .pdiparams would be taken for this graph's.
    write_files(prefix_of(model_path), program.serialize_to_string(), {**pickles, ".pdiparams": None})


def load(program: Program, model_path: FilePath, executor: Executor | None = None, var_list: Variables = None) -> None:
    """Read the program's persistable variables, or those listed, from a checkpoint: all of them, or none."""
    path = _path(model_path)
    legacy = require_program(program)._legacy
    prefix = path.with_suffix("") if path.suffix in (".pdmodel", ".pdparams", ".pdopt") else path
    names = used_state(legacy) if var_list is None else names_in(program, var_list)
    tensors: dict[str, StoredTensor] = read_weights(FileSource(Path(f"{prefix}.pdparams")))
    if any(name not in tensors for name in names) and (state := Path(f"{prefix}.pdopt")).is_file():
        tensors = read_weights(FileSource(state)) | tensors
    stored = legacy.stored
    for name in names:
        if name not in tensors or name not in stored:
            raise ModelFileError(f"neither {prefix}.pdparams nor {prefix}.pdopt has the variable {name!r}")
        tensors[name] = tensors[name].read_as(stored[name].type)
        require_match(name, tensors[name], stored[name].type)
    global_scope()._store.update({name: tensors[name]() for name in names})
