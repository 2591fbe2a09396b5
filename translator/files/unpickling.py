"""Decode a pickle as plain data.

Python's unpickler is not safe on a stranger's file even with its globals confined: a few bytes make it fill gigabytes
with its memo, or overflow the C stack hashing a nested tuple. This one has only the instructions that data needs.
"""

from __future__ import annotations

import io
import pickletools
from collections.abc import Callable, Mapping
from typing import Any

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = frozenset(
    """INT BININT BININT1 BININT2 LONG1 BINFLOAT BINSTRING SHORT_BINSTRING BINBYTES SHORT_BINBYTES BINBYTES8
    BINUNICODE SHORT_BINUNICODE BINUNICODE8""".split()  # noqa: SIM905
)
#: How many items an instruction takes from the stack; None for all since the last mark.
_TAKES: dict[str, int | None] = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2, "BUILD": 1}
_TAKES |= {"REDUCE": 2, "STACK_GLOBAL": 2} | dict.fromkeys(("TUPLE", "APPENDS", "SETITEMS"))


class Recorded:
    """Stands for an object: the arguments that it was to be made from, and the state that it was to be given."""

    def __init__(self, *args: Any) -> None:
        self.args = args
        self.state: Any = None


class _Unescaped(io.BytesIO):
    """Only protocol 0 has escapes, and Python warns of those that it does not know."""

    def readline(self, size: int | None = -1, /) -> bytes:
        if b"\\" in (line := super().readline(size)):
            raise ValueError("a name has a backslash")
        return line


def unpickle(data: bytes, stand_ins: Mapping[str, Callable[..., Any]]) -> Any:
    """`stand_ins` has all that the pickle may call, by dotted name. A damaged one raises one of `formats.DAMAGE`."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}

    def stand_in(module: Any, name: Any) -> Callable[..., Any]:
        if (dotted := ".".join((module, name))) not in stand_ins:
            raise ValueError(f"it refers to {dotted[:200]!r}, and newir runs no code from a file")
        return stand_ins[dotted]

    argument: Any
    for opcode, argument, _ in pickletools.genops(_Unescaped(data)):
        name = opcode.name
        count = _TAKES.get(opcode.name, 0)
        items = [stack.pop() for _ in range(len(stack) - marks.pop() if count is None else count)][::-1]
        if name in _LITERALS or name in _CONSTANTS:
            stack.append(_CONSTANTS.get(name, argument))
        elif name == "BYTEARRAY8":
            stack.append(bytes(argument))
        elif name in ("EMPTY_LIST", "EMPTY_DICT"):
            stack.append([] if name == "EMPTY_LIST" else {})
        elif name == "MARK":
            marks.append(len(stack))
        elif name in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name in ("BINGET", "LONG_BINGET"):
            stack.append(memo[argument])
        elif name.startswith("TUPLE"):
            stack.append(tuple(items))
        elif name.startswith("APPEND"):
            list.extend(stack[-1], items)
        elif name.startswith("SETITEM"):
            dict.update(stack[-1], table(list(zip(items[::2], items[1::2], strict=True))))
        elif name.endswith("GLOBAL"):
            stack.append(stand_in(*(items or argument.split(" ", 1))))
        elif name == "REDUCE":
            stack.append(items[0](*items[1]))
        elif name == "BUILD":
            if isinstance(stack[-1], Recorded):  # an OrderedDict may have attributes, which mean nothing here
                stack[-1].state = items[0]
        elif name not in ("PROTO", "FRAME", "STOP"):
            raise ValueError(f"it has the instruction {name}, which weights do not need")
    return stack.pop()


def table(pairs: Any = ()) -> dict[Any, Any]:
    """A dict whose keys are safe to hash."""
    if not all(isinstance(key, (str, bytes, int, float)) for key, _ in pairs):
        raise ValueError("a key is not a string or a number")
    return dict(pairs)
