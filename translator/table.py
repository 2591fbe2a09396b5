"""How legacy ops map to the IR: a row where it is only renaming, and a handler where there is a decision."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.registry import Registry
from newir.ir.schema import OPS, REQUIRED, Operand
from newir.ir.signature import split_optional
from newir.ir.types import DType, ListType
from newir.support.errors import OpError, TranslationError
from newir.translator.reader import OpReader

#: The value, or values, of each output slot. A slot that is left out has no value afterwards.
Outputs: TypeAlias = Mapping[str, Value | Sequence[Value]]
Handler: TypeAlias = Callable[[Builder, OpReader], Outputs]
H = TypeVar("H", bound=Handler)


class Entry(NamedTuple):
    translate: Handler
    ignore: Collection[str]
    #: It makes no choice by an input's element type, so it can be tried where only the run will tell that.
    any_dtype: bool = False


TABLE = Registry[Entry]()
#: For an IR op, the legacy op of its first row.
FIRST_ROWS: dict[str, str] = {}


def handler(*op_types: str, ignore: Collection[str] = (), any_dtype: bool = False) -> Callable[[H], H]:
    """Translate these legacy ops. `ignore` lists the attributes and input slots that cannot change the result."""

    def register(translate: H) -> H:
        for op_type in op_types:
            if TABLE.is_taken(op_type):
                raise TranslationError(f"{op_type} already has a translation")
            TABLE[op_type] = Entry(translate, ignore, any_dtype)
        return translate

    return register


class Attr(NamedTuple):
    """A legacy attribute, and its value in files that lack it."""

    name: str
    default: Any = REQUIRED


class Mutable(NamedTuple):
    """A tensor-or-attribute operand. See `OpReader.mutable`."""

    attr: str
    slots: Sequence[str] = ()
    default: Any = REQUIRED


@dataclass(frozen=True)
class Row:
    to: str
    sources: Mapping[str, str | Attr | Mutable | None]
    outputs: Sequence[str]

    def __call__(self, b: Builder, op: OpReader) -> Outputs:
        definition = OPS[self.to]
        operands = [self._operand(op, slot) for slot in definition.operands]
        attrs = {name: self._attribute(op, name) for name in definition.attributes if self.sources.get(name, name)}
        found = b.call(self.to, *operands, **attrs)
        return {
            slot: b.elements(value, len(op.outputs(slot))) if isinstance(value.type, ListType) else value
            for slot, value in zip(self.outputs, (found,) if definition.single else found)
        }

    def _operand(self, op: OpReader, slot: Operand) -> Any:
        source = self.sources.get(slot.name)
        if isinstance(source, Mutable):
            return op.mutable(*source.slots, attr=source.attr, default=source.default)
        if not isinstance(source, str):
            return None
        if slot.kind.form is ListType:
            if not (values := op.inputs(source)) and not slot.optional:
                raise OpError(f"the input {source} is missing")
            return values or None
        return op.optional(source) if slot.optional else op.input(source)

    def _attribute(self, op: OpReader, name: str) -> Any:
        declared = OPS[self.to].attributes[name]
        source = self.sources.get(name, name)
        attr = source if isinstance(source, Attr) else Attr(str(source), declared.default)
        if attr.name not in op.legacy.attrs:
            return op.attr(attr.name, attr.default)
        if split_optional(declared.annotation)[0] == DType:
            return op.dtype(attr.name)
        return op.layout(attr.name) if name in ("data_format", "data_layout") else op.attr(attr.name)


def row(
    op_type: str,
    to: str,
    /,
    *,
    outputs: Sequence[str] = ("Out",),
    ignore: Collection[str] = (),
    **sources: str | Attr | Mutable | None,
) -> None:
    """Translate a legacy op to one IR op, whose results fill the slots in `outputs`.

    Each keyword names an operand or attribute of the IR op, and says where it comes from: for an operand an input
    slot or a `Mutable`; for an attribute another name, an `Attr`, or None if the legacy op has no such thing.
    An attribute that is not mentioned has the same name, and the same default, on both sides.
    """
    definition = OPS[to]
    if unknown := sources.keys() - definition.positions.keys() - definition.attributes.keys():
        raise TranslationError(f"{to} has no operand or attribute {', '.join(sorted(unknown))}")
    handler(op_type, ignore=ignore, any_dtype=True)(Row(to, sources, outputs))
    FIRST_ROWS.setdefault(to, op_type)
