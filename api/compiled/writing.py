"""Compile a model ahead of time, into one file."""

from __future__ import annotations

import os
import zlib
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from newir.compiled.build import Build, Code, Constants, Host, stamp
from newir.compiled.objects import Details, ObjectWriter
from newir.executor.backends.cpu.encoded import Encoded
from newir.executor.backends.cpu.encoder import encode
from newir.executor.backends.cpu.launches import launches_of, specialization
from newir.executor.backends.protocol import Settings
from newir.executor.compiler.pipeline import compile_program
from newir.executor.options import CompileOptions
from newir.executor.runtime.frame import Weights
from newir.executor.runtime.lod_tensor import fetching_lods
from newir.executor.runtime.store import ParameterStore
from newir.ir.core import Program, Value
from newir.ir.rules.sequences import caller_inputs
from newir.ir.runtime.transfer import HOST
from newir.kernels.cpu import jit
from newir.kernels.cpu.processor import HOST_SYSTEM, SYSTEMS
from newir.kernels.cpu.system import usable_cores
from newir.kernels.cpu.target import Target, compiling_for, host_class, named_target
from newir.release import VERSION
from newir.support.container import ContainerWriter
from newir.support.errors import LimitError, ModelFileError, OpError, OptionError
from newir.support.limits import enough_memory
from newir.support.writing import whole_file
from newir.translator.embedded_source import write_source
from newir.translator.export.emit import parameter_names
from newir.translator.files.formats import MODEL_FILES, identify
from newir.translator.files.sources import FileSource

#: One name, several in a list, or several with commas between. None is this machine's.
Choice: TypeAlias = str | Sequence[str] | None


@enough_memory()
def write_compiled(
    path: str | os.PathLike[str],
    program: Program,
    store: ParameterStore,
    options: CompileOptions,
    cpu: Choice,
    system: Choice,
) -> list[Build]:
    """`program` is as translated."""
    if not options.is_native:
        raise OptionError("a compiled file holds generated kernels, so the options must not switch those off")
    own_class = host_class() if options.precision == "bfloat16" else host_class().removesuffix("+amx")  # few have it
    targets = {name: named_target(name, "cpu") for name in _names("cpu", cpu) or [own_class]}
    systems = _names("system", system) or [HOST_SYSTEM]
    if unknown := [name for name in systems if name not in SYSTEMS]:
        raise OptionError(f"system must be one of {', '.join(SYSTEMS)}, got {unknown[0]!r}")
    _require_replaceable(path)
    names = parameter_names(program)
    parameters = store.as_of_now(names)  # another thread may be training
    try:
        with whole_file(path) as file:
            container = ContainerWriter(file)
            builds = [
                build
                for name, target in targets.items()
                for build in _builds(container, program, parameters, options, name, target, systems)
            ]
            index = {
                "release": VERSION,
                "stamp": stamp(),
                "options": {"precision": options.precision, "mode": options.mode},
                "builds": [build._asdict() for build in builds],
                "source": write_source(container, program, ((name, parameters.read(name)) for name in names)),
            }
            container.finish(index)
    except OSError as error:
        raise ModelFileError(f"cannot write {os.fspath(path)}: {error.strerror or error}") from error
    return builds


def _names(argument: str, given: Choice) -> list[str]:
    listed = [] if given is None else [given] if isinstance(given, str) else given
    if not isinstance(listed, (list, tuple)) or not all(isinstance(each, str) for each in listed):
        raise OptionError(f"{argument} must be a name or a list of names, got {given!r}")
    return list(dict.fromkeys(name.strip().lower() for each in listed for name in each.split(",")))


def _require_replaceable(path: str | os.PathLike[str]) -> None:
    if not isinstance(path, (str, os.PathLike)):
        raise ModelFileError(f"the path must be a string or a Path, got {type(path).__name__}")
    if os.path.isdir(path):
        raise ModelFileError(f"{os.fspath(path)} is a folder; give the name of a file, as in model.newir")
    if os.path.isfile(path) and (form := identify(FileSource(Path(path)))) in MODEL_FILES:
        raise ModelFileError(f"{os.fspath(path)} is {form.value}, which would be lost; choose another file to write")


def _builds(
    container: ContainerWriter,
    program: Program,
    parameters: ParameterStore,
    options: CompileOptions,
    cpu: str,
    target: Target,
    systems: Sequence[str],
) -> Iterator[Build]:
    """Those for one class of processor. They differ only in their machine code."""
    translated = fetching_lods(program)
    with compiling_for(target):
        lowered = compile_program(translated, options, HOST, parameters=parameters)
    encoded = encode(lowered.block, Settings())
    objects = ObjectWriter(container)
    host = container.add(objects.dumps(_host(program, lowered, encoded, parameters)))
    constants = container.add(objects.dumps(_constants([*objects.values], encoded, parameters)))

    ops = [*objects.ops, *encoded.ops.values()]
    ops += [op.origin.op for op in ops if op.origin]
    provenance = {op: (op.location, op.origin) for op in ops}
    details = container.add(zlib.compress(objects.dumps(Details(provenance, encoded.ops, encoded.sizes, translated))))
    for system in systems:
        code = container.add(objects.dumps(_code(encoded, replace(target, system=system), options)))
        yield Build(cpu, system, target.architecture, target.features, host, constants, details, code)


def _host(program: Program, lowered: Program, encoded: Encoded, parameters: ParameterStore) -> Host:
    read = [op.attrs["name"] for op in lowered.walk() if op.name == "builtin.get_parameter"]
    return Host(
        encoded._replace(code=array("q", encoded.code), registers=array("q", encoded.registers), ops={}, sizes={}),
        caller_inputs(program.inputs),
        program.outputs,
        lowered.output_ops,
        {name: parameters.read(name) for name in read},
        any(op.name == "builtin.set_parameter" for op in lowered.walk()),
    )


def _constants(values: Sequence[Value], encoded: Encoded, parameters: ParameterStore) -> Constants:
    weights = Weights(parameters)
    known: dict[Value, Any] = {}
    failures: dict[Value, Exception] = {}
    for value in values:
        try:
            if value.fixed:
                known[value] = weights[value]
        except (OpError, LimitError) as error:
            if any(user.parent is None and not user.is_fixed for user in value.users):
                raise
            failures[value] = error
    return Constants(known, failures, {value: encoded.sizes[value] for value in values if value in encoded.sizes})


def _code(encoded: Encoded, target: Target, options: CompileOptions) -> Code:
    """With every kernel that a launch names, whichever branch it is in."""
    kernels = {place: specialization(launch) for place, launch in launches_of(encoded).items()}
    functions: list[jit.Function] = [*jit.RUNTIME, *dict.fromkeys(kernels.values())]
    numbers = {function: number for number, function in enumerate(functions)}
    images = jit.images(functions, target, options.threads or usable_cores())
    return Code(images, {place: numbers[kernel] for place, kernel in kernels.items()})
