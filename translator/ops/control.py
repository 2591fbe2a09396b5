"""Branches and loops. A sub-block reads and assigns outer variables by name; a region yields their new values."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.regions import build_if, build_while
from newir.ir.rules.sequences import LOD
from newir.ir.types import BOOL, F32, UNDEFINED, ArrayType, TensorType
from newir.support.errors import OpError
from newir.translator.legacy.blocks import BRANCH_OPS
from newir.translator.lod import LOD_SOURCES, lods_of, with_lod_names
from newir.translator.reader import OpReader
from newir.translator.table import Outputs, handler, row
from newir.translator.writer import Form, OpWriter, Written, writer

_BOOKKEEPING = ["sub_block", "skip_eager_deletion_vars"]
# What dygraph-to-static puts in a Python variable that is not yet assigned, by release and element type.
_NO_VALUE = (1.77113e279, 1.77113e27, float(np.float32(1.77113e27)))

row("assert", "pd.assert", cond="Cond", data="Data", message=None, outputs=[])


@handler(
    "print",
    ignore=["first_n", "print_phase", "is_forward"]
    + [f"print_tensor_{part}" for part in ("name", "type", "shape", "layout", "lod")],
)
def print_(b: Builder, op: OpReader) -> Outputs:
    return {"Out": b.print(op.input("In"), message=op.attr("message", ""), summarize=op.attr("summarize", 20))}


def _is_placeholder(value: Value) -> bool:
    while copy := value.producer("pd.assign"):
        value = copy.operand("x")
    if not isinstance(value.type, TensorType) or value.type.size != 1:
        return False
    # Some releases store the largest as a float32, where it overflows.
    return value.type.item in (*_NO_VALUE, *([math.inf] if (value.name or "").startswith("undefined_var") else []))


def _on_this_path(b: Builder, op: OpReader, name: str) -> Value:
    """What a variable brings to a place where paths meet.

    A placeholder would cost the other path's value its element type and rank, so it counts as no value. It is kept
    where nothing computes on the result, since exported functions return it for None.
    """
    if name.endswith(LOD):
        return op.translation.values.get(name) or _missing_lod(b, op, name.removesuffix(LOD))
    value = op.translation.find(name)
    if value is None or (_is_placeholder(value) and name in op.translation.blocks.computed_on):
        return b.undefined()
    return value


def _missing_lod(b: Builder, op: OpReader, name: str) -> Value:
    value = op.translation.find(name)
    if value is None or value.type == UNDEFINED:
        return b.undefined()
    return op.translation.empty_array if isinstance(value.type, ArrayType) else op.translation.no_lod


def _changed(op: OpReader) -> list[str]:
    """The variables that a branch or a loop changes and, if any may have LoD, the names of that."""
    translation = op.translation
    names = translation.blocks.changed(op.legacy)
    if translation.uses_lod and any(
        inner.type in (*LOD_SOURCES, "write_to_array") or any(map(translation.lod, (*inner.reads, *inner.writes)))
        for inner in translation.blocks.nested(op.legacy)
    ):
        return with_lod_names(names)
    return names


def _leave(op: OpReader, names: Sequence[str], values: Sequence[Value]) -> None:
    """Give the variables the values that they have after a branch or a loop."""
    for name in names:
        op.translation.values.pop(name + LOD, None)
    op.translation.assign(names, values)


def branch_condition(b: Builder, op: OpReader) -> Value:
    """A branch with no scalar condition is taken if none of its inputs is empty."""
    if op.attr("is_scalar_condition", False):
        return op.input("Cond")
    filled = [b.all(b.cast(b.shape(x), dtype=BOOL)) for x in op.inputs("Input")]
    return reduce(b.logical_and, filled, b.constant(True))


@handler(*BRANCH_OPS, ignore=["Cond", "Input", *_BOOKKEEPING])
def conditional_block(b: Builder, op: OpReader) -> Outputs:
    """Half of an if/else. The other half is another on the negated condition, and `select_input` joins them."""
    translation = op.translation
    names = _changed(op)

    def current(b: Builder) -> list[Value]:
        return [_on_this_path(b, op, name) for name in names]

    def taken(b: Builder) -> list[Value]:
        with translation.inside(op.legacy) as ops:
            translation.ops(b, ops)
            return current(b)

    _leave(op, names, build_if(b, branch_condition(b, op), taken, current))
    return {}


@handler("while", ignore=["X", *_BOOKKEEPING])
def while_(b: Builder, op: OpReader) -> Outputs:
    translation = op.translation
    names = _changed(op)

    def trip(b: Builder, *carried: Value) -> list[Value]:
        with translation.inside(op.legacy) as ops:
            translation.assign(names, carried)
            translation.ops(b, ops)
            again = op.input("Condition") if condition_name in names else condition
            return [again, *(_on_this_path(b, op, name) for name in names)]

    condition = op.input("Condition")
    (condition_name,) = op.names("Condition")
    initial = [_on_this_path(b, op, name) for name in names]
    _leave(op, names, build_while(b, condition, initial, trip, translation.loop_types[op.legacy]))
    return {}


@handler("select_input")
def select_input(b: Builder, op: OpReader) -> Outputs:
    if not (names := op.names("X")):
        raise OpError("the input X is missing")
    outputs = {"Out": _selected(b, op.input("Mask"), [_on_this_path(b, op, name) for name in names])}
    if any(lods_of(op, "X")) and op.translation.uses_lod:
        outputs["Out" + LOD] = _selected(b, op.input("Mask"), [_on_this_path(b, op, name + LOD) for name in names])
    return outputs


def _selected(b: Builder, mask: Value, choices: Sequence[Value]) -> Value:
    cast = mask.producer("pd.cast")
    if cast and cast.operand("x").tensor.kind == "b" and len(choices) == 2:
        return build_if(b, cast.operand("x"), lambda _: choices[1:], lambda _: choices[:1])[0]
    return b.select_input(mask, *choices)


@writer("pd.print")
def write_print(b: Builder, op: OpWriter) -> Written:
    return op.form("print", x="In", given={"first_n": -1})


@writer("pd.select_input")
def write_select_input(b: Builder, op: OpWriter) -> Written:
    mask, *choices = op.operation.inputs
    return Form("select_input", {"Mask": mask, "X": choices}, {})


@writer("pd.assert")
def write_assert(b: Builder, op: OpWriter) -> Written:
    """Paddle's op cannot be without data."""
    cond = b.reshape(op["cond"], [1])
    return op.as_row("assert", operands={"cond": cond, "data": op.optional("data") or [cond]}, ignore=["message"])


@writer("cf.fail")
def write_fail(b: Builder, op: OpWriter) -> Written:
    b.call("pd.assert", b.constant([False]), None)
    return []


@writer("builtin.undefined")
def write_undefined(b: Builder, op: OpWriter) -> Written:
    return b.constant([_NO_VALUE[1]], F32)
