"""The model that a compiled file was made from, as IR text and parameters. Every later release can read this part."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from newir.ir.core import Program
from newir.ir.parser import parse_program
from newir.ir.printer import print_program
from newir.ir.types import Array
from newir.support.container import Container, ContainerWriter, Section
from newir.translator.files.params import StoredTensor
from newir.translator.files.sources import FileSource, unlock
from newir.translator.ir_text import TextModel, TextProgram


def write_source(writer: ContainerWriter, program: Program, parameters: Iterable[tuple[str, Array]]) -> Section:
    stored = {}
    for name, array in parameters:
        section = writer.add_array(array)
        stored[name] = {"dtype": array.dtype.name, "shape": array.shape, "data": section}
    source = {"text": print_program(program), "parameters": stored}
    return writer.add(zlib.compress(json.dumps(source).encode()))


def open_source(path: Path) -> TextModel:
    container = Container(path)
    source = json.loads(zlib.decompress(container.read(Section(*container.index["source"]), "its IR")))
    file = FileSource(path)
    parameters = {}
    for name, stored in source["parameters"].items():
        section = Section(*stored["data"])
        container.check(section, f"the parameter {name!r}")
        parameters[name] = StoredTensor(file, section.offset, np.dtype(stored["dtype"]), (*stored["shape"],)).sealed()
    unlock([file])
    return TextModel(str(path), TextProgram(parse_program(source["text"])), parameters)
