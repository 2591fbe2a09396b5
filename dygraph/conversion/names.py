"""The names that code may read and write, from its bytecode. They bound what it can reach."""

from __future__ import annotations

import dis
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType

from newir.dygraph.conversion.source import CONSTANT_LOADS, nested_code

#: These reach attributes whose names the code does not spell.
_REFLECTION = frozenset(
    """getattr hasattr setattr delattr vars globals dir eval exec __dict__ __getattribute__ attrgetter methodcaller
    asdict astuple replace copy deepcopy format format_map""".split()  # noqa: SIM905
)
_SIMPLE_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_ATTR", "PUSH_NULL")


@dataclass
class Names:
    #: Attributes that are read, and those that are set or deleted.
    loads: set[str] = field(default_factory=set)
    stores: set[str] = field(default_factory=set)
    global_loads: set[str] = field(default_factory=set)
    global_stores: set[str] = field(default_factory=set)
    #: The attributes, globals and cells that are read for more than to append to them.
    used: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    reflection: set[str] = field(default_factory=set)

    def add(self, other: Names) -> None:
        for mine, theirs in zip(vars(self).values(), vars(other).values()):
            mine |= theirs


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    found = Names()
    kinds = {
        **dict.fromkeys(("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"), found.loads),
        **dict.fromkeys(("STORE_ATTR", "DELETE_ATTR"), found.stores),
        **dict.fromkeys(("LOAD_GLOBAL", "LOAD_NAME"), found.global_loads),
        **dict.fromkeys(("STORE_GLOBAL", "DELETE_GLOBAL"), found.global_stores),
        "IMPORT_NAME": found.imports,
    }
    for each in nested_code(code):
        steps = [step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG"]
        for position, step in enumerate(steps):
            name, following = step.argval, steps[position + 1 : position + 12]
            kinds.get(step.opname, set()).add(name) if isinstance(name, str) else None
            is_load = step.opname.startswith(("LOAD_", "IMPORT_FROM")) and step.opname not in (
                *CONSTANT_LOADS,
                "LOAD_CLOSURE",
            )
            if is_load and isinstance(name, str):
                if following[0].opname not in ("LOAD_ATTR", "LOAD_METHOD") or following[0].argval != "append":
                    found.used.add(name)
                if name in ("getattr", "hasattr") and (spelt := _spelt_attribute(following)):
                    found.loads.add(spelt)
                    found.used.add(spelt)
                elif name in _REFLECTION:
                    found.reflection.add(name)
            elif step.opname == "MATCH_CLASS":
                found.reflection.add("match")
    return found


def _spelt_attribute(steps: Sequence[dis.Instruction]) -> str | None:
    """The name in `getattr(a.b, "name")`, with or without a constant default."""
    rest = list(steps)
    while rest and rest[0].opname.startswith(_SIMPLE_LOADS):
        rest.pop(0)
    for count in (1, 2):
        is_call = len(rest) > count and "CALL" in rest[count].opname and rest[count].arg == count + 1
        if is_call and all(step.opname in CONSTANT_LOADS for step in rest[:count]) and isinstance(rest[0].argval, str):
            return rest[0].argval
    return None
