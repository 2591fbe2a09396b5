"""A legacy program as plain objects: blocks of ops that read and write variables by name."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from newir.ir.core import Location, TensorSpec
from newir.ir.rules.sequences import SequenceSpec
from newir.ir.types import F32, DType, Shape, TensorType
from newir.support.errors import UnsupportedError

EMPTY = "@EMPTY@"  # the name in a slot whose value is not wanted
GRAD = "@GRAD"  # ends the name of a gradient, and of its slot

_NAMES = {0: "bool", 1: "int16", 2: "int32", 3: "int64", 4: "float16", 5: "float32", 6: "float64", 20: "uint8"}
_NAMES |= {21: "int8", 23: "complex64", 24: "complex128", 36: "uint16", 37: "uint32", 38: "uint64"}
BFLOAT16 = 22
_UNSUPPORTED = {29: "string", 32: "float8_e4m3fn", 33: "float8_e5m2"}
DTYPES: dict[int, DType] = {code: np.dtype(name) for code, name in _NAMES.items()}
DTYPE_CODES = {dtype: code for code, dtype in DTYPES.items()}


def dtype_from_code(code: int) -> DType:
    """A bfloat16 is held, and computed with, as a float32."""
    if code == BFLOAT16:
        return F32
    if code not in DTYPES:
        raise UnsupportedError(f"the element type {_UNSUPPORTED.get(code, f'with code {code}')} is not supported")
    return DTYPES[code]


class VarKind(enum.IntEnum):
    TENSOR = 7
    SELECTED_ROWS = 8
    FEED_HOLDER = 9
    FETCH_HOLDER = 10
    STEP_SCOPES = 11
    RANK_TABLE = 12
    TENSOR_ARRAY = 13
    READER = 15
    RAW = 17


_NOT_STORED = {VarKind.SELECTED_ROWS, VarKind.FEED_HOLDER, VarKind.FETCH_HOLDER, VarKind.READER, VarKind.RAW}


@dataclass(slots=True)
class LegacyVar:
    name: str
    kind: int = VarKind.TENSOR
    dtype_code: int = 5
    shape: Shape = ()
    lod_level: int = 0
    persistable: bool = False

    @property
    def type(self) -> TensorType:
        """As declared. Real files declare wrong shapes, so this is trusted only for inputs and parameters."""
        return TensorType(dtype_from_code(self.dtype_code), self.shape)

    @property
    def is_stored(self) -> bool:
        return self.persistable and self.kind not in _NOT_STORED


@dataclass(frozen=True, slots=True)
class VarRef:
    """An attribute whose value is in one variable or, if `many`, in one for each element."""

    names: tuple[str, ...]
    many: bool = False


@dataclass(frozen=True, slots=True)
class BlockRef:
    index: int


@dataclass(slots=True, eq=False)
class LegacyOp:
    type: str
    inputs: dict[str, list[str]]
    outputs: dict[str, list[str]]
    attrs: dict[str, Any]
    block: int = 0
    index: int = 0
    callstack: Sequence[bytes] = field(default=(), repr=False)

    @property
    def reads(self) -> list[str]:
        referenced = [name for value in self.attrs.values() if isinstance(value, VarRef) for name in value.names]
        return [name for names in (*self.inputs.values(), referenced) for name in names if name != EMPTY]

    @property
    def writes(self) -> list[str]:
        return [name for names in self.outputs.values() for name in names if name != EMPTY]

    @property
    def location(self) -> Location:
        return Location(self.type, self.block, self.index, self.inputs, self.outputs, self.callstack)

    def __reduce__(self) -> tuple[Any, ...]:
        """The callstack is a view of the parsed file, which cannot be pickled."""
        return LegacyOp, (self.type, self.inputs, self.outputs, self.attrs, self.block, self.index, (*self.callstack,))

    def __str__(self) -> str:
        return self.text()

    def text(self, elide_above: int | None = None) -> str:
        def shown(value: Any) -> str:
            is_long = isinstance(value, list) and elide_above is not None and len(value) > elide_above
            return f"[... {len(value)} values]" if is_long else repr(value)

        inputs, outputs = (
            ", ".join(f"{slot}={names!r}" for slot, names in slots.items() if names)
            for slots in (self.inputs, self.outputs)
        )
        attrs = ", ".join(f"{name}={shown(value)}" for name, value in sorted(self.attrs.items()) if name[:3] != "op_")
        return f"{outputs} = {self.type}({inputs}){f' {{{attrs}}}' if attrs else ''}"


@dataclass(slots=True)
class LegacyBlock:
    parent: int = -1
    vars: dict[str, LegacyVar] = field(default_factory=dict)
    ops: list[LegacyOp] = field(default_factory=list)


@dataclass(slots=True)
class LegacyProgram:
    blocks: list[LegacyBlock]
    version: int = 0  # of the writer: major * 10**6 + minor * 10**3 + patch, or 0

    @property
    def release(self) -> int:
        """Whose meaning the ops have where releases disagree: 1 for 1.8.5's, 2 for 2.6.2's, 3 for 3.3.1's."""
        major = self.version // 10**6
        return major if major in (1, 3) else 2

    @property
    def writer(self) -> str:
        major = self.version // 10**6
        minor = self.version // 10**3 % 10**3
        patch = self.version % 10**3
        return f"Paddle {major}.{minor}.{patch}" if self.version else "Paddle, release not recorded"

    @property
    def stored(self) -> dict[str, LegacyVar]:
        """The variables of the params file, in its order."""
        found = {name: var for block in self.blocks for name, var in block.vars.items() if var.is_stored}
        return dict(sorted(found.items()))

    def ops(self) -> Iterator[LegacyOp]:
        for block in self.blocks:
            yield from block.ops

    def var(self, name: str, block: int = 0) -> LegacyVar | None:
        """Look in the block, then in those around it."""
        while block >= 0:
            if name in self.blocks[block].vars:
                return self.blocks[block].vars[name]
            block = self.blocks[block].parent
        return None

    def with_shapes(self, shapes: Mapping[str, Shape]) -> LegacyProgram:
        """A copy in which these variables of the first block are declared with other shapes."""
        top, *others = self.blocks
        changed = {name: replace(var, shape=shapes[name]) for name, var in top.vars.items() if name in shapes}
        return replace(self, blocks=[replace(top, vars=top.vars | changed), *others])

    def with_lod_levels(self, depths: Mapping[str, int]) -> LegacyProgram:
        """A copy in which these variables of the first block are declared with other numbers of LoD levels."""
        top, *others = self.blocks
        changed = {name: replace(var, lod_level=depths[name]) for name, var in top.vars.items() if name in depths}
        return replace(self, blocks=[replace(top, vars=top.vars | changed), *others])

    def spec(self, name: str) -> TensorSpec:
        var = self.var(name)
        if var and var.lod_level > 0:
            return SequenceSpec(name, DTYPES.get(var.dtype_code), var.shape, var.lod_level)
        return TensorSpec(name, DTYPES.get(var.dtype_code), var.shape) if var else TensorSpec(name, None, None)

    def __str__(self) -> str:
        return self.text()

    def text(self, elide_above: int | None = None, locations: bool = False) -> str:
        lines = []
        for index, block in enumerate(self.blocks):
            lines.append(f"block {index}" + (f", inside {block.parent}" if block.parent >= 0 else ""))
            for op in block.ops:
                lines += [f"  // {op.location.comment}"] if locations else []
                lines.append(f"  {op.text(elide_above)}")
        return "".join((line if line.isprintable() else ascii(line)) + "\n" for line in lines)
