"""An IR op as its writer sees it. A writer is a handler's inverse, and gives ops the meaning they have in 2.6.2."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from newir.ir.builder import Builder
from newir.ir.core import Operation, Value
from newir.ir.types import ListType
from newir.support.errors import UnsupportedError
from newir.translator.legacy.program import DTYPE_CODES
from newir.translator.table import FIRST_ROWS, TABLE, Attr, Mutable, Row

#: The one value of an input slot, or its several, or None.
Filling: TypeAlias = Value | Sequence[Value] | None


class Form(NamedTuple):
    """A legacy op. An attribute whose value is a `Value` refers to that variable.

    The IR op's results fill `outputs` in order ("" skips one), and further slots get variables that nothing reads.
    A result in the slot `Out@LOD` is the LoD that the op gives `Out`.
    `in_place` maps an output slot to the input slot whose variable it must be. A slot mapped to itself is no input.
    """

    type: str
    inputs: Mapping[str, Filling]
    attrs: Mapping[str, Any]
    outputs: Sequence[str] = ("Out",)
    in_place: Mapping[str, str] = {}


#: A legacy op; or values, built of other ops, to replace the results; or None, to leave it to the decomposition.
Written: TypeAlias = Form | Value | list[Value] | None
Writer: TypeAlias = Callable[[Builder, "OpWriter"], Written]
W = TypeVar("W", bound=Writer)

WRITERS: dict[str, Writer] = {}


def writer(*names: str) -> Callable[[W], W]:
    """Write these IR ops. An op with no writer is written by inverting its first row, or else is decomposed."""

    def register(write: W) -> W:
        WRITERS.update(dict.fromkeys(names, write))
        return write

    return register


def written_as(op_type: str, name: str, /, **settings: Any) -> None:
    """A row that is used only for writing. See `OpWriter.form`."""
    WRITERS[name] = lambda _, op: op.form(op_type, **settings)


def refuse(condition: object, what: str) -> None:
    if condition:
        raise UnsupportedError(f"Paddle 2.6 has no {what}")


class OpWriter:
    def __init__(self, operation: Operation, b: Builder) -> None:
        self.operation = operation
        self._b = b
        self.name = operation.name
        self.attrs = operation.attrs
        self.results = operation.results
        self.optional = operation.optional

    def __getitem__(self, operand: str) -> Value:
        return self.operation.operand(operand)

    def elements(self, value: Value) -> list[Value]:
        """The tensors of a list."""
        combine = value.producer("builtin.combine")
        return combine.inputs if combine else self._b.elements(value)

    def as_row(self, op_type: str, **settings: Any) -> Form:
        """The table's row for this legacy op, inverted."""
        row = TABLE[op_type].translate
        assert isinstance(row, Row)
        return self.form(op_type, **{"outputs": row.outputs, **row.sources, **settings})

    def form(
        self,
        op_type: str,
        /,
        *,
        outputs: Sequence[str] = ("Out",),
        given: Mapping[str, Any] | None = None,
        operands: Mapping[str, Filling] | None = None,
        ignore: Collection[str] = (),
        **sources: str | Attr | Mutable | None,
    ) -> Form:
        """The legacy op that `row`, with these sources, would translate to this one.

        `given` adds legacy attributes, `operands` replaces the op's own, and `ignore` lists what needs no writing.
        """
        inputs: dict[str, Filling] = {}
        attrs: dict[str, Any] = {}
        definition = self.operation.definition
        for slot, own in zip(definition.operands, self.operation.operands):
            value = (operands or {}).get(slot.name, own)
            source = sources.get(slot.name)
            if value is None or slot.name in ignore:
                continue
            if isinstance(source, Mutable):
                assert isinstance(value, Value)
                self._mutable(value, source, slot.kind.host == "ints", inputs, attrs)
            else:
                refuse(source is None, f"input for {slot.name} in {op_type}")
                is_list = isinstance(value, Value) and isinstance(value.type, ListType)
                inputs[str(source)] = self.elements(value) if is_list and isinstance(value, Value) else value
        for name, setting in self.attrs.items():
            if name in ignore:
                continue
            if (source := sources.get(name, name)) is None:
                default = definition.attributes[name].default
                refuse(repr(setting) != repr(default), f"{name} = {setting!r} in {op_type}")
            elif setting is not None:
                code = DTYPE_CODES[setting] if isinstance(setting, np.dtype) else setting
                attrs[source.name if isinstance(source, Attr) else str(source)] = code
        return Form(op_type, inputs, {**attrs, **(given or {})}, outputs)

    def _mutable(
        self, value: Value, to: Mutable, many: bool, inputs: dict[str, Filling], attrs: dict[str, Any]
    ) -> None:
        """What is known before the run goes in the attribute, which is what other tools understand best."""
        contents = value.tensor.contents
        if contents is not None and (many or not to.slots or self._fits_attribute(contents[0])):
            attrs[to.attr] = list(contents) if many else contents[0]
            return
        if not to.slots:
            attrs[to.attr] = value
            return
        # Beside a list of tensors, Paddle still checks the stale attribute's length.
        attrs[to.attr] = [-1 if item is None else item for item in value.tensor.items or ()] if many else 0
        whole = next((slot for slot in to.slots if not slot.endswith("[]")), None)
        each = next((slot[:-2] for slot in to.slots if slot.endswith("[]")), None)
        if each and (packed := value.producer("builtin.pack_ints")):
            inputs[each] = self.elements(packed.inputs[0])
        elif whole:
            attrs[to.attr] = [] if many else 0
            inputs[whole] = self._b.reshape(value, [-1]) if many and value.tensor.shape == () else value
        else:
            refuse(value.tensor.size is None, f"form for a {to.attr} whose length is not known before the run")
            parts = self._b.split_with_num(self._b.reshape(value, [-1]), 0, num=value.tensor.size)
            inputs[str(each)] = self._b.elements(parts)

    def _fits_attribute(self, number: float) -> bool:
        """A float32 holds it as exactly as the op needs."""
        dtype = self.operation.inputs[0].tensor.dtype if self.operation.definition.elementwise else None
        with np.errstate(over="ignore"):
            return dtype is None or dtype.name in ("float16", "float32") or float(np.float32(number)) == number


def written_form(b: Builder, operation: Operation) -> Written:
    """What the op's writer gives, or else the inverse of its first row."""
    _import_writers()
    op = OpWriter(operation, b)
    if op.name in WRITERS:
        return WRITERS[op.name](b, op)
    return op.as_row(op_type) if (op_type := FIRST_ROWS.get(op.name)) else None


@cache
def _import_writers() -> None:
    TABLE.import_all()  # they are beside the rows
