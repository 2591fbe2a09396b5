"""Where an operation came from."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

_FRAME = r'\s*File "(.*)", line (\d+), in (.*)'
_NOT_THE_AUTHORS = r"^<|(-packages|python)[/\\](paddle[/\\]|decorator)"


@dataclass(frozen=True, slots=True)
class Location:
    """The op of the user's file that an operation came from.

    callstack: the lines of the Python traceback that made the op, where the file has it.
    fused:     the other ops that passes merged into the operation.
    """

    op_type: str
    block: int
    index: int
    inputs: Mapping[str, Sequence[str]]
    outputs: Mapping[str, Sequence[str]]
    callstack: Sequence[bytes] = field(default=(), compare=False, repr=False)
    fused: tuple[Location, ...] = ()

    def __str__(self) -> str:
        return f"block {self.block}, op {self.index} ({self.op_type})"

    def __reduce__(self) -> tuple[Any, ...]:
        """The callstack may be a view of a parsed file, which cannot be pickled."""
        return Location, (self.op_type, *self.position, self.inputs, self.outputs, (*self.callstack,), self.fused)

    @property
    def position(self) -> tuple[int, int]:
        return self.block, self.index

    @property
    def origins(self) -> list[Location]:
        """This op and those fused with it, in the file's order."""
        return sorted((self, *self.fused), key=lambda each: each.position)

    def fuse(self, others: Iterable[Location]) -> Location:
        found = {each.position: each for other in (self, *others) for each in (other, *other.fused)}
        del found[self.position]
        if len(found) == len(self.fused):
            return self
        fused = tuple(found.values())
        return Location(self.op_type, self.block, self.index, self.inputs, self.outputs, self.callstack, fused)

    @property
    def variables(self) -> str:
        """The op's inputs and outputs by slot, as in `X='a', Y='b' -> Out='c'`. Empty for a format with no slots."""
        inputs, outputs = (
            ", ".join(f"{slot}={' '.join(map(repr, names))}" for slot, names in slots.items() if names)
            for slots in (self.inputs, self.outputs)
        )
        return f"{inputs} -> {outputs}".strip() if inputs or outputs else ""

    @property
    def source(self) -> str | None:
        """The innermost line of the traceback that is not Paddle's own."""
        for line in reversed(self.callstack):
            if (frame := re.match(_FRAME, line.decode(errors="replace"))) and not re.search(_NOT_THE_AUTHORS, frame[1]):
                return f"{frame[1]}:{frame[2]}, in {frame[3]}"
        return None

    @property
    def comment(self) -> str:
        """The location and its author's line, as one printable line for a dump."""
        text = f"{self}, written at {source}" if (source := self.source) else str(self)
        return text if text.isprintable() else ascii(text)

    def details(self) -> list[str]:
        """The lines that follow this location in a message."""
        fused = ", ".join(f"op {each.index} ({each.op_type})" for each in self.origins if each is not self)
        lines = [self.variables, fused and f"fused with {fused}", self.source and f"written at {self.source}"]
        return [f"  {line}" for line in lines if line]
