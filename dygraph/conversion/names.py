"""The names that code may read and write, from its bytecode. They bound what it can reach."""

from __future__ import annotations

import dis
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType

from newir.dygraph.conversion.source import is_converted

#: These take an attribute's name as a string.
BY_NAME = frozenset({"getattr", "hasattr", "setattr", "delattr"})
#: These may read any attribute of their arguments. Most often they are just the methods of a string or a list.
READ_ARGUMENTS = frozenset({"asdict", "astuple", "replace", "copy", "deepcopy", "format", "format_map"})
#: These give access to any attribute, and conversion does not see to which.
_REFLECTION = frozenset({"vars", "dir", "__dict__", "__getattribute__", "attrgetter", "methodcaller"})
_GLOBAL_REFLECTION = frozenset({"globals", "eval", "exec"})

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")
_SIMPLE_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_ATTR", "PUSH_NULL")
#: Python 3.14 took small numbers and common constants out of the table.
_CONSTANT_LOADS = ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT")
_LOOKAHEAD = 12  # instructions


@dataclass
class Names:
    """The names that some code uses."""

    #: Attributes that are read, and those that are set or deleted.
    loads: set[str] = field(default_factory=set)
    stores: set[str] = field(default_factory=set)
    global_loads: set[str] = field(default_factory=set)
    global_stores: set[str] = field(default_factory=set)
    #: The attributes, globals and cells that are read for more than to append to them.
    used: set[str] = field(default_factory=set)
    #: The attributes and globals that are read by code which is not converted, so that no one sees when or what for.
    unconverted: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    #: What it uses to reach names that it does not spell.
    reflection: set[str] = field(default_factory=set)

    def add(self, other: Names) -> None:
        for mine, theirs in zip(vars(self).values(), vars(other).values()):
            mine |= theirs

    @property
    def reads_any_global(self) -> bool:
        return not self.reflection.isdisjoint(_GLOBAL_REFLECTION)


@lru_cache(maxsize=16384)
def names_in(code: CodeType) -> Names:
    """The names of a code object and of all that are nested in it. The result is shared, and must not be changed."""
    names = _own_names(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names.add(names_in(constant))
    return names


def _own_names(code: CodeType) -> Names:
    names = Names()
    sets = {
        **dict.fromkeys(_ATTRIBUTE_LOADS, names.loads),
        **dict.fromkeys(("STORE_ATTR", "DELETE_ATTR"), names.stores),
        **dict.fromkeys(_GLOBAL_LOADS, names.global_loads),
        **dict.fromkeys(("STORE_GLOBAL", "DELETE_GLOBAL"), names.global_stores),
        "IMPORT_NAME": names.imports,
    }
    reflection = _REFLECTION | _GLOBAL_REFLECTION
    if not is_converted(code):  # in converted code, the runtime sees the arguments of these
        reflection |= BY_NAME | READ_ARGUMENTS
    instructions = [instruction for instruction in dis.get_instructions(code) if instruction.opname != "EXTENDED_ARG"]
    for position, instruction in enumerate(instructions):
        name = instruction.argval
        if instruction.opname == "MATCH_CLASS":
            names.reflection.add("match")
        if instruction.opname in sets:
            sets[instruction.opname].add(name)
        if instruction.opname not in (*_ATTRIBUTE_LOADS, *_GLOBAL_LOADS, "LOAD_DEREF"):
            continue
        following = instructions[position + 1 : position + _LOOKAHEAD]
        if following[0].opname not in _ATTRIBUTE_LOADS or following[0].argval != "append":
            names.used.add(name)
        spelt = _spelt_attribute(following) if name in ("getattr", "hasattr") else None
        if spelt:
            names.loads.add(spelt)
            names.used.add(spelt)
        elif name in reflection:
            names.reflection.add(name)
    if not is_converted(code):
        names.unconverted = names.loads | names.global_loads
    return names


def _spelt_attribute(instructions: Sequence[dis.Instruction]) -> str | None:
    """The name in `getattr(a.b, "name")`, with or without a constant default."""
    rest = list(instructions)
    while rest and rest[0].opname.startswith(_SIMPLE_LOADS):
        rest.pop(0)
    for count in (1, 2):
        is_call = len(rest) > count and "CALL" in rest[count].opname and rest[count].arg == count + 1
        if (
            is_call
            and all(instruction.opname in _CONSTANT_LOADS for instruction in rest[:count])
            and isinstance(rest[0].argval, str)
        ):
            return rest[0].argval
    return None
