"""A legacy program, and its variables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from newir.ir.types import DType
from newir.support.errors import ModelFileError, OptionError
from newir.translator.export.demands import VERSION
from newir.translator.legacy.program import DTYPES, LegacyBlock, LegacyProgram
from newir.translator.legacy.program_desc import parse_program_desc, serialize_program_desc
from newir.translator.legacy.static import for_test as graph_for_test


@dataclass(frozen=True)
class Variable:
    """As it is declared. -1 is a dimension of any size."""

    name: str
    shape: tuple[int, ...]
    dtype: DType | None
    persistable: bool
    block: Block = field(repr=False, compare=False)


#: One variable or several, each of which may be given by name.
Variables: TypeAlias = str | Variable | Sequence[str | Variable] | None


class Block:
    def __init__(self, program: Program, idx: int) -> None:
        self.program = program
        self.idx = idx
        self.vars = {
            name: Variable(
                name,
                tuple(-1 if dim is None else dim for dim in var.shape),
                DTYPES.get(var.dtype_code),
                var.persistable,
                self,
            )
            for name, var in program._legacy.blocks[idx].vars.items()
        }

    def has_var(self, name: str) -> bool:
        return name in self.vars

    def var(self, name: str) -> Variable:
        if name not in self.vars:
            raise OptionError(f"block {self.idx} of the program has no variable {name!r}")
        return self.vars[name]


class Program:
    """A program never changes, and keeps the bytes that it was parsed from. `Program()` is the empty one."""

    def __init__(self) -> None:
        self._read(serialize_program_desc(LegacyProgram([LegacyBlock()], VERSION)))

    def _read(self, graph: bytes, source: str = "the string") -> Program:
        self._graph = graph
        self._legacy = parse_program_desc(graph, source)
        self.blocks = [Block(self, idx) for idx in range(len(self._legacy.blocks))]
        return self

    @staticmethod
    def parse_from_string(binary_str: bytes) -> Program:
        """From the contents of a .pdmodel."""
        if not isinstance(binary_str, (bytes, bytearray, memoryview)):
            raise ModelFileError(f"a program is parsed from bytes, got {type(binary_str).__name__}")
        return Program()._read(bytes(binary_str))

    def serialize_to_string(self) -> bytes:
        return self._graph

    @property
    def desc(self) -> Program:
        """For Paddle's spelling, `program.desc.serialize_to_string()`."""
        return self

    def clone(self, for_test: bool = False) -> Program:
        """`for_test` drops the backward and optimiser ops, and sets `is_test`."""
        return Program.parse_from_string(graph_for_test(self._graph) if for_test else self._graph)

    @property
    def num_blocks(self) -> int:
        return len(self.blocks)

    def global_block(self) -> Block:
        return self.blocks[0]

    def list_vars(self) -> Iterator[Variable]:
        for block in self.blocks:
            yield from block.vars.values()

    def to_string(self, throw_on_error: bool = True, with_details: bool = False) -> str:
        """`with_details` shows long lists of values too."""
        return self._legacy.text(None if with_details else 16)

    def __str__(self) -> str:
        return self.to_string()


def require_program(program: object) -> Program:
    if not isinstance(program, Program):
        raise OptionError(f"program must be a newir.static.Program, got {type(program).__name__}; there is no default")
    return program


def names_in(program: Program, variables: Variables) -> list[str]:
    listed: Sequence[Any] = (
        variables if isinstance(variables, (list, tuple)) else [] if variables is None else [variables]
    )
    if wrong := [each for each in listed if not isinstance(each, (str, Variable))]:
        raise OptionError(f"expected a Variable or its name, got {wrong[0]!r}")
    return [program.global_block().var(each if isinstance(each, str) else each.name).name for each in listed]
