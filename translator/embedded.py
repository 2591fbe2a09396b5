"""An op of the IR inside a legacy program, which then lives in memory alone: no file can spell one.

The halves of a converted function need it for what Paddle has no op for, such as the tapes of a loop's gradient.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.types import ListType
from newir.support.errors import UnsupportedError
from newir.translator.reader import OpReader
from newir.translator.table import Entry, Outputs
from newir.translator.writer import Form, OpWriter

EMBEDDED = "newir_op"


class _Payload(NamedTuple):
    name: str
    attrs: Mapping[str, Any]
    #: For each operand, whether it is a list, or None if it is absent.
    lists: tuple[bool | None, ...]


def embed(op: OpWriter) -> Form:
    operands = op.operation.operands
    lists = tuple(None if value is None else isinstance(value.type, ListType) for value in operands)
    inputs = {
        f"X{index}": op.elements(value) if lists[index] else value for index, value in enumerate(operands) if value
    }
    attrs = {"op": _Payload(op.name, op.attrs, lists)}
    return Form(EMBEDDED, inputs, attrs, [f"Out{index}" for index in range(len(op.results))])


def _translate(b: Builder, op: OpReader) -> Outputs:
    if not isinstance(payload := op.legacy.attrs.get("op"), _Payload):
        raise UnsupportedError(f"{EMBEDDED} is not an op of Paddle's")
    operands = [
        None if is_list is None else op.inputs(f"X{index}") if is_list else op.input(f"X{index}")
        for index, is_list in enumerate(payload.lists)
    ]
    found = b.call(payload.name, *operands, **payload.attrs)
    return {
        f"Out{index}": b.elements(value, len(op.outputs(f"Out{index}"))) if isinstance(value.type, ListType) else value
        for index, value in enumerate([found] if isinstance(found, Value) else found)
    }


ENTRY = Entry(_translate, ["op"])
