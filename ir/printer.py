"""IR to text. `parser.py` reads it back; docs/ir.md has the grammar."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from newir.ir.formulas import Expression
from newir.ir.types import DTYPE_NAMES, TensorType

if TYPE_CHECKING:
    from newir.ir.core import Block, Operation, Program, Value

FORMAT_VERSION = 1
BARE_NAME = r"[A-Za-z0-9_.@/#]+"


def print_program(program: Program, *, elide_above: int | None = None, locations: bool = False) -> str:
    """The text of a program.

    Attributes at their defaults are left out. Text with elided constants is for reading, and does not parse.
    """
    return Printer(elide_above, locations).program(program)


class Printer:
    """Writes programs as text.

    A nameless value keeps its number from one call to the next, so that the texts of a changing program compare.
    """

    def __init__(self, elide_above: int | None = None, locations: bool = False) -> None:
        self.elide_above = elide_above
        self.locations = locations
        self.numbers: dict[Value, int] = {}
        self.names: dict[Value, str] = {}
        self.taken: set[str] = set()
        self.suffixes: dict[str, int] = {}

    def program(self, program: Program) -> str:
        self.names = {}
        self.taken = set()
        self.suffixes = {}
        return "\n".join([f"newir {FORMAT_VERSION}", *self.block(program.block, ""), ""])

    def block(self, block: Block, indent: str) -> Iterator[str]:
        if block.args:
            yield f"{indent}^({', '.join(f'{self.define(arg)}: {arg.type}' for arg in block.args)})"
        for op in block:
            if self.locations and op.location and not op.is_fixed:
                yield from (f"{indent}// {each.comment}" for each in op.location.origins)
            line = indent + self.head(op)
            for region in op.regions:
                yield f"{line} {{"
                yield from self.block(region.block, indent + "  ")
                line = f"{indent}}}"
            yield line

    def head(self, op: Operation) -> str:
        text = f"{', '.join(map(self.define, op.results))} = " if op.results else ""
        operands = ["none" if value is None else self.names.get(value, "%<undefined>") for value in op.operands]
        text += f"{op.name}({', '.join(operands)})"
        attrs = [
            f"{name} = {self.attribute(value)}"
            for name, value in op.attrs.items()
            if not op.definition.is_default(name, value, op.attrs)
        ]
        if attrs:
            text += f" {{{', '.join(attrs)}}}"
        return f"{text} : {', '.join(str(result.type) for result in op.results)}" if op.results else text

    def define(self, value: Value) -> str:
        name = stem = value.name or str(self.numbers.setdefault(value, len(self.numbers) + 1))
        while name in self.taken:
            number = self.suffixes[stem] = self.suffixes.get(stem, 0) + 1
            name = f"{stem}#{number}"
        self.taken.add(name)
        self.names[value] = "%" + (name if re.fullmatch(BARE_NAME, name) else _quote(name))
        return self.names[value]

    def attribute(self, value: Any) -> str:
        if value is None or isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, (str, Expression)):
            return _quote(str(value))
        if isinstance(value, tuple):
            return "[...]" if self.elides(len(value)) else f"[{', '.join(map(self.attribute, value))}]"
        if isinstance(value, np.dtype):
            return DTYPE_NAMES[value]
        if isinstance(value, np.ndarray):
            return f"{TensorType(value.dtype, value.shape)}[{self.elements(value)}]"
        return f"complex({value.real!r}, {value.imag!r})" if isinstance(value, complex) else repr(value)

    def elides(self, count: int) -> bool:
        return self.elide_above is not None and count > self.elide_above

    def elements(self, array: Any) -> str:
        if self.elides(array.size):
            return "..."
        flat = array.ravel()
        if flat.dtype.kind == "c":
            flat = flat.view(flat.real.dtype)
        return ", ".join(str(element).lower() for element in flat)  # NumPy prints the shortest exact form


def _quote(text: str) -> str:
    """A string in quotes. Control characters are escaped, so that a name from a file cannot drive the terminal."""
    return json.dumps(text, ensure_ascii=not text.isprintable())
